"""Layouts like those of public datasets, each with the manifest that it should give."""

import openpyxl
import pandas as pd

N = range(48)


def write(root, name, rows, separator=","):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".xlsx"):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(root / name)
    else:
        (root / name).write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))


def by_image(columns, images, values):
    return pd.DataFrame(values, index=list(images), columns=columns.split())


# Each layout writes its tables, and returns the values that the manifest should have for each image.


def healthy_is_npdr(root):
    names = ["Normal", "Non-proliferative DR", "Proliferative DR"]
    write(root, "l.csv", [["image", "patient", "label"], *([f"p{i}.jpg", i, names[i % 3]] for i in N)])
    return by_image("labels", (f"p{i}.jpg" for i in N), [names[i % 3].lower() for i in N])


def healthy_not_found(root):
    names = ["1 - No DR", "2 - Mild", "3 - Severe"]
    return by_image("labels", (f"{names[i % 3]}/{i}_left.jpg" for i in N), [names[i % 3].lower() for i in N])


def patients_in_names(root):
    names = [["healthy", "sick"][i // 2 % 2] for i in N]
    return by_image("labels", (f"{names[i]}/Case{i // 2:03d}_{'LR'[i % 2]}.jpg" for i in N), names)


def mixed_names(root):
    names = [["normal", "dr"][i % 2] for i in N]
    images = [f"{names[i]}/{i}_left.jpg" for i in N] + [f"dr/photo_{i}.jpg" for i in range(16)]
    return by_image("labels", images, names + ["dr"] * 16)


def pairs_table(root):
    write(root, "grades.csv", [["image", "label"], *([f"p{i}.jpg", i // 2 % 2] for i in N)])
    write(root, "pairs.csv", [["left", "right"], *([f"p{i}.jpg", f"p{i + 1}.jpg"] for i in N[::2])], ";")
    values = [[f"pair-p{i - i % 2}", ["left", "right"][i % 2]] for i in N]
    return by_image("patient eye", (f"p{i}.jpg" for i in N), values)


def table_per_split(root):
    images, values = [], []
    for name, split, count, shift in ("a. Training", "train", 48, 0), ("b. Testing", "test", 12, 1):
        rows = [[f"x{i}", (i + shift) % 2, "", ""] for i in range(count)]
        write(root, f"labels/{name} Labels.csv", [["Image name", "label", "", ""], *rows])
        images += [f"images/{name} Set/x{i}.jpg" for i in range(count)]
        values += [["positive" * row[1], split] for row in rows]
    return by_image("labels split", images, values)


def headerless_list(root):
    write(root, "train.txt", [[f"p{i}.jpg", i % 3] for i in N], " ")
    return by_image("labels", (f"train/p{i}.jpg" for i in N), [f"label_{i % 3}" for i in N])


def ungradable_code(root):
    write(root, "l.csv", [["image", "label"], *([f"p{i}.jpg", i % 6] for i in N)])
    values = [[f"label_{i % 6}", "ok"] if i % 6 < 5 else ["", "unlabelled"] for i in N]
    return by_image("labels status", (f"p{i}.jpg" for i in N), values)


def grades_unordered(root):
    write(root, "l.csv", [["image", "level"], *([f"{i}_left", i % 5] for i in N)])
    return by_image("labels", (f"{i}_left.jpg" for i in N), [f"level_{i % 5}" for i in N])


def grade_column_per_eye(root):
    rows = [["patient_id", "image_id", "left_eye_grade", "right_eye_grade", "patient_grade", "Overall quality"]]
    values = []
    for i in range(30):
        rows += [[i, f"{i}_l1", i % 3, "", 2, 1], [i, f"{i}_r1", "", (i + 1) % 3, 1, 0]]
        values += [[str(i), "left", f"grade_{i % 3}"], [str(i), "right", f"grade_{(i + 1) % 3}"]]
    write(root, "l.csv", rows)
    return by_image("patient eye labels", (f"{row[1]}.jpg" for row in rows[1:]), values)


def workbook_per_eye(root, header=(("patient_id", "diagnosis"),), extra=()):
    images, values = [], []
    for side, eye, every in ("od", "right", 2), ("os", "left", 3):
        rows = [[f"#{i:03d}", *extra, int(i % every == 0)] for i in range(24)]
        write(root, f"clinic_{side}.xlsx", [*header, *rows])
        images += [f"photos/EYE{i:03d}{side.upper()}.jpg" for i in range(24)]
        values += [[row[0], eye, "positive" * row[-1]] for row in rows]
    return by_image("patient eye labels", images, values)


def two_renditions(root):
    write(root, "l.csv", [["image", "label"], *([f"p{i}.jpg", i % 2] for i in N)])
    (root / "Images_Square").mkdir()
    for i in N:
        (root / f"Images_Square/p{i}.jpg").touch()
    return by_image("labels", (f"Images/p{i}.jpg" for i in N), ["positive" * (i % 2) for i in N])


def deep_colour(root):
    names = [["normal", "dr"][i % 2] for i in N]
    return by_image("labels", [*(f"{names[i]}/p{i}.jpg" for i in N), "dr/odd.tif"], [*names, "dr"])


def header_of_three_rows(root):
    header = [None, "Age", "Refractive_Defect", None, "Diagnosis"], [None, None, "dioptre_1", "dioptre_2"], ["ID"]
    (root / "contours").mkdir(parents=True)
    for i in range(24):
        (root / f"contours/cont_EYE{i:03d}OD.jpg").touch()
        (root / f"contours/cont_EYE{i:03d}OS.jpg").touch()
    return workbook_per_eye(root, header, extra=(12, 0.75, -1.5)).assign(age="12")


def list_per_split(root):
    images, values = [], []
    for name, split in ("train", "train"), ("valid", "val"), ("test", "test"):
        write(root, f"DR/{name}.txt", [[f"007-{i}.jpg", (i + len(name)) % 6] for i in range(12)], " ")
        images += [f"DR/{name}/007-{i}.jpg" for i in range(12)]
        values += [[split, f"label_{(i + len(name)) % 6}".replace("label_5", "")] for i in range(12)]
    write(root, "README.txt", [["Grades 0 to 5"]])
    return by_image("split labels", images, values)


def competition(root):
    write(root, "train.csv", [["id_code", "diagnosis"], *([f"a{i}f", i % 5] for i in N)])
    write(root, "test.csv", [["id_code"], ["b1f"]])
    write(root, "sample_submission.csv", [["id_code", "diagnosis"], ["b1f", 0]])
    (root / "test_images").mkdir()
    (root / "test_images/b1f.png").touch()
    return by_image("labels split", (f"train_images/a{i}f.png" for i in N), [[f"label_{i % 5}", ""] for i in N])


def numbered_files_and_many_flags(root):
    header = ["ID", "Disease_Risk", *["MH", "DN", "MYA", "BRVO", "TSLN"]]
    images, values = [], []
    for name, split, shift in ("Training", "train", 0), ("Validation", "val", 1):
        rows = [[i, 1, *(int((i + shift) % 5 == k) for k in range(5))] for i in range(1, 21)]
        write(root, f"{name}_Set/{name}_Labels.csv", [header, *rows])
        images += [f"{name}_Set/{name}/{i}.png" for i in range(1, 21)]
        values += [[split, f"disease_risk;{header[2 + (i + shift) % 5].lower()}"] for i in range(1, 21)]
    return by_image("split labels", images, values)


def row_per_patient(root):
    rows = [[f"P{i}", f"a{i}.jpg", f"b{i}.jpg", i % 2, int(i % 3 == 0)] for i in range(24)]
    write(root, "l.csv", [["patient", "Left photo", "Right photo", "Glaucoma OS", "Glaucoma OD"], *rows])
    values = [[row[0], eye, "glaucoma" * row[3 + k]] for row in rows for k, eye in enumerate(("left", "right"))]
    return by_image("patient eye labels", (name for row in rows for name in row[1:3]), values)


def row_per_patient_without_files(root):
    write(root, "l.csv", [["ID", "LE_DME", "RE_DME"], *([i, i % 2, int(i % 3 == 0)] for i in range(24))])
    values = [[str(i), "dme" * flag] for i in range(24) for flag in (i % 2, i % 3 == 0)]
    return by_image("patient labels", (f"{i:03d}_{eye}.jpg" for i in range(24) for eye in ("left", "right")), values)


def table_per_clinic(root):
    for clinic, shift in ("north", 0), ("south", 1):
        write(root, f"{clinic}/l.csv", [["image", "label"], *([f"{i}.jpg", (i + shift) % 2] for i in range(9))])
    labels = ["positive" * ((i + shift) % 2) for shift in (0, 1) for i in range(9)]
    return by_image("labels", (f"{clinic}/{i}.jpg" for clinic in ("north", "south") for i in range(9)), labels)


def patients_in_another_table(root):
    write(root, "labels.csv", [["imageID", "binaryLabels"], *([f"{i}.jpg", i % 2] for i in N)])
    write(root, "people.xlsx", [["file", "subject", "age"], *([f"{i}.jpg", f"s{i // 2}", 60] for i in N)])
    write(root, "visits.csv", [["number", "sex"], *([i, "f"] for i in N)])
    return by_image("patient age sex", (f"{i}.jpg" for i in N), [[f"s{i // 2}", "60", ""] for i in N])


def split_without_its_images(root):
    write(root, "Training Labels.csv", [["image", "label"], *([f"x{i}", i % 2] for i in N)])
    write(root, "Testing Labels.csv", [["image", "label"], *([f"x{i}", 1] for i in range(9))])
    values = [["positive" * (i % 2), "ok"] for i in N]
    return by_image("labels status", (f"Training Set/x{i}.jpg" for i in N), values)


GRADES = "ordinal, label_0 < label_1 < label_2 < label_3 < label_4. The healthy class is label_0"
# A layout, the option that its first message names, and a part of what is then said to be understood.
END_TO_END = [
    (healthy_is_npdr, "", "The healthy class is normal"),
    (healthy_not_found, "", "The healthy class is 1 - no dr"),
    (patients_in_names, "", "sick against healthy"),
    (mixed_names, "", "dr against normal"),
    (pairs_table, "", "one patient's eyes"),
    (table_per_split, "", "48 train, 12 test"),
    (headerless_list, "--kind ordinal", "ordinal, label_0 < label_1 < label_2."),
    (ungradable_code, "--unknown 5", GRADES),
    (grades_unordered, "", "ordinal, level_0 < level_1 < level_2 < level_3 < level_4."),
    (grade_column_per_eye, "", "Task: ordinal, grade_0 < grade_1 < grade_2."),
    (workbook_per_eye, "", "it is about left eyes"),
    (two_renditions, "--image-folder Images", "Images: in 'Images'"),
    (deep_colour, "", "dr against normal"),
]
LAYOUTS = [
    *END_TO_END,
    (header_of_three_rows, "--image-folder photos", "labels in column 'Diagnosis'"),
    (list_per_split, "--unknown 5", GRADES),
    (competition, "--kind ordinal", GRADES),
    (numbered_files_and_many_flags, "--labels Disease_Risk,MH,DN,MYA,BRVO,TSLN", "multilabel"),
    (row_per_patient, "", "image in columns 'Left photo' and 'Right photo'"),
    (row_per_patient_without_files, "", "found by the patient and eye in their names"),
    (table_per_clinic, "--tables north/l.csv,south/l.csv", "Table south/l.csv"),
    (patients_in_another_table, "", "patient in column 'subject'"),
    (split_without_its_images, "", "Not used: 1 other table"),
]


def make(root, layout, draw=None):
    """The format and the expected values of a layout, whose images are drawn or else left empty."""
    expected = layout(root)
    format = "table" if any(path.is_file() for path in root.rglob("*")) else "folder"
    for seed, name in enumerate(expected.index):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
        if draw:
            draw(root / name, seed)
    return format, expected


def assert_has(manifest, expected):
    found = manifest.set_index("image")[expected.columns]
    assert found.to_dict("index") == expected.to_dict("index")
