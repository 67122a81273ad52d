import shlex

import numpy as np
import pytest
from options import as_layout, options_in

from ocuflow.core.errors import OcuflowError
from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.settings import Layout
from ocuflow.data.sources import read_source
from ocuflow.data.sources.classes import near_duplicates
from ocuflow.data.sources.names import ImageIndex
from ocuflow.data.sources.odir_keywords import findings_of
from ocuflow.data.targets import select, targets_of

ODIR_HEADER = "ID,Left-Fundus,Right-Fundus,Left-Diagnostic Keywords,Right-Diagnostic Keywords,N,C\n"


def source(root, format, files, table=None, **layout):
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    if table:
        (root / "labels.csv").write_text(table)
    return read_source(root, format, Layout(**layout))


def table(root, header, *rows, **layout):
    text = f"image,{header}\n" + "".join(f"{i},{row}\n" for i, row in enumerate(rows))
    return source(root, "table", [f"{i}.jpg" for i in range(len(rows))], text, **layout)


@pytest.mark.parametrize(
    ("keywords", "findings"),
    [
        ("normal fundus", ["normal"]),
        ("lens dust\uff0cnormal fundus", ["normal"]),
        ("moderate non proliferative retinopathy", ["diabetes"]),
        ("mild nonproliferative retinopathy,hypertensive retinopathy", ["diabetes", "hypertension"]),
        ("suspected diabetic retinopathy\uff0claser spot", ["diabetes", "other"]),
        ("suspected glaucoma\uff0ccataract", ["glaucoma", "cataract"]),
        ("Dry Age\u2011related  Macular degeneration", ["amd"]),
        ("pathological myopia", ["myopia"]),
        ("myopic maculopathy", ["myopia"]),
        ("maculopathy", ["other"]),
        ("abnormal fundus", ["other"]),
        ("normal fundus\uff0cdrusen", ["other"]),
        ("lens dust,low image quality,optic disk photographically invisible", []),
        ("image offset\uff0canterior segment image\uff0cno fundus image", []),
        ("", []),
    ],
)
def test_odir_keywords(keywords, findings):
    assert findings_of(keywords) == findings


def test_odir_from_kaggles_archive(tmp_path):
    files = ["preprocessed_images/0_left.jpg", "preprocessed_images/0_right.jpg", "O/Training Images/0_left.jpg"]
    rows = "0,0_left.jpg,0_right.jpg,cataract,normal fundus,0,1\n" * 2 + "9,9_left.jpg,9_right.jpg,drusen,drusen,0,0\n"
    found = source(tmp_path, "odir", [*files, "O/Testing Images/9_left.jpg"], ODIR_HEADER + rows)
    assert found.manifest[["image", "labels", "status"]].to_numpy().tolist() == [
        ["9_left.jpg", "other", "missing"],
        ["9_right.jpg", "other", "missing"],
        ["O/Training Images/0_left.jpg", "cataract", "ok"],
        ["preprocessed_images/0_right.jpg", "normal", "ok"],
    ]
    assert found.unlisted == ()
    (tmp_path / "full_df.csv").write_text(ODIR_HEADER + "0,0_left.jpg,0_right.jpg,glaucoma,normal fundus,0,0\n")
    with pytest.raises(OcuflowError, match=r"glaucoma in full_df\.csv, row 2, but patient 0 with cataract in labels"):
        read_source(tmp_path, "odir", Layout())


@pytest.mark.parametrize(
    ("header", "rows", "layout", "spec"),
    [
        ("DME", ["Yes", "0", "1.0"], {"labels": ["dme"]}, TaskSpec("binary", ("dme",))),
        ("label", ["Normal", "AMD"], {}, TaskSpec("binary", ("amd",), "normal")),
        ("label", ["wet", "dry"], {}, TaskSpec("multiclass", ("dry", "wet"))),
        ("label", ["wet", "dry"], {"kind": "binary", "order": ["dry", "wet"]}, TaskSpec("binary", ("wet",), "dry")),
        ("label", ["dr+", "dr-", "x"], {}, TaskSpec("multiclass", ("dr+", "dr-", "x"))),
        ("label", ["a; b", "normal"], {}, TaskSpec("multilabel", ("a", "b", "normal"), "normal")),
        ("label", ['"a, b"', "a"], {"kind": "multilabel"}, TaskSpec("multilabel", ("a", "b"))),
        ("a,b", ["1,0", "0,1"], {"labels": ["a", "b"]}, TaskSpec("multilabel", ("a", "b"))),
        ("g", ["10", "9", "8"], {"labels": ["g"], "kind": "ordinal"}, TaskSpec("ordinal", ("g_8", "g_9", "g_10"))),
        ("level", ["2", "0", "1"], {}, TaskSpec("ordinal", ("level_0", "level_1", "level_2"), "level_0")),
        ("stage", ["2", "3", "1"], {}, TaskSpec("ordinal", ("stage_1", "stage_2", "stage_3"))),
        ("label", ["R2", "R0", "R1"], {}, TaskSpec("ordinal", ("r0", "r1", "r2"), "r0")),
        ("DR", ["PDR", "0", "NPDR"], {}, TaskSpec("ordinal", ("dr_0", "dr_npdr", "dr_pdr"), "dr_0")),
        (
            "label",
            ["Proliferate_DR", "Severe", "Mild", "No_DR", "Moderate"],
            {},
            TaskSpec("ordinal", ("no_dr", "mild", "moderate", "severe", "proliferate_dr"), "no_dr"),
        ),
        ("label", ["mild dr", "late amd", "no"], {}, TaskSpec("multiclass", ("late amd", "mild dr", "no"), "no")),
        ("label", ["1", "2"], {"healthy": ["2"]}, TaskSpec("binary", ("label_1",), "label_2")),
        ("label", ["1", "0"], {"healthy": ["1"]}, TaskSpec("binary", ("abnormal",), "normal")),
        ("label", ["1", "0"], {"order": ["0", "1"]}, TaskSpec("ordinal", ("label_0", "label_1"), "label_0")),
        ("label", ["1", "0", "9"], {"unknown": ["9"]}, TaskSpec("binary", ("positive",))),
        ("label", ["well", "ill"], {"healthy": ["Well"]}, TaskSpec("binary", ("ill",), "well")),
        ("label", ["normal", "amd"], {"healthy": ["-"]}, TaskSpec("multiclass", ("amd", "normal"))),
        ("normal,amd", ["1,0", "0,1"], {}, TaskSpec("multilabel", ("normal", "amd"), "normal")),
        ("dr,amd", ["1,0", "0,1"], {"kind": "multiclass"}, TaskSpec("multiclass", ("dr", "amd"))),
        (
            "label",
            ["severe", "mild", "normal", "moderate"],
            {"order": ["normal", "mild", "moderate", "severe"]},
            TaskSpec("ordinal", ("normal", "mild", "moderate", "severe"), "normal"),
        ),
    ],
)
def test_the_question_follows_the_labels(tmp_path, header, rows, layout, spec):
    found = table(tmp_path, header, *rows, **layout)
    assert found.specs == {"": spec}
    assert found.doubts == ()


@pytest.mark.parametrize(
    ("classes", "healthy"),
    [
        (["Non-proliferative DR", "Normal", "Proliferative DR"], "normal"),
        (["non-exudative AMD", "exudative AMD", "healthy"], "healthy"),
        (["non-exudative AMD", "exudative AMD"], None),
        (["nonproliferative", "proliferative"], None),
        (["normal-tension glaucoma", "not normal", "notching"], None),
        (["non-arteritic AION", "non-glaucomatous cupping", "control"], "control"),
        (["0_Normal", "1_Cataract", "2_Glaucoma"], "0_normal"),
        (["NO", "AMD", "DME"], "no"),
        (["Non-AMD", "AMD"], "non-amd"),
        (["non-referable", "referable"], "non-referable"),
        (["no pterygium", "pterygium"], "no pterygium"),
        (["no apparent retinopathy", "mild NPDR", "PDR"], "no apparent retinopathy"),
    ],
)
def test_the_healthy_class(tmp_path, classes, healthy):
    found = table(tmp_path, "label", *classes)
    assert (found.specs[""].against, found.doubts) == (healthy, ())


@pytest.mark.parametrize(
    ("header", "rows", "first_option", "spec"),
    [
        (
            "label",
            ["normal", "no dme", "x"],
            "--healthy 'no dme'",
            TaskSpec("multiclass", ("no dme", "normal", "x"), "no dme"),
        ),
        ("label", ["non-urgent", "urgent"], "--healthy non-urgent", TaskSpec("binary", ("urgent",), "non-urgent")),
        ("label", ["1", "2"], "--healthy 1", TaskSpec("binary", ("label_2",), "label_1")),
        ("healthy", ["1", "0"], "--healthy healthy", TaskSpec("binary", ("abnormal",), "healthy")),
        ("label", ["0", "1", "2"], "--kind ordinal", TaskSpec("ordinal", ("label_0", "label_1", "label_2"), "label_0")),
        ("label", ["0", "1", "9"], "--unknown 9", TaskSpec("binary", ("positive",))),
        ("dr", list("012345"), "--unknown 5", TaskSpec("ordinal", tuple(f"dr_{g}" for g in range(5)), "dr_0")),
        ("label", ["0", "1", "#DIV/0!"], "--unknown '#div/0!'", TaskSpec("binary", ("positive",))),
        ("grade", ["B", "A", "C"], "--order a,b,c", TaskSpec("ordinal", ("a", "b", "c"))),
        (
            "label",
            ["normal", "amd", "poor quality"],
            "--unknown 'poor quality'",
            TaskSpec("binary", ("amd",), "normal"),
        ),
        (
            "label",
            ["cataract", "cataract", "cataracts", "normal"],
            "--rename cataracts=cataract",
            TaskSpec("binary", ("cataract",), "normal"),
        ),
        (
            "label",
            ["glaucoma;dr", "glaucoma", "glacuoma;dr"],
            "--rename glacuoma=glaucoma",
            TaskSpec("multilabel", ("dr", "glaucoma")),
        ),
    ],
)
def test_a_doubt_names_options_that_each_settle_it(tmp_path, header, rows, first_option, spec):
    options = options_in(table(tmp_path, header, *rows).doubts[0])
    assert options[0] == shlex.split(first_option)
    settled = [table(tmp_path, header, *rows, **as_layout(option)) for option in options]
    assert settled[0].specs == {"": spec}
    assert [found.doubts for found in settled] == [()] * len(options)


def test_the_unknown_column_does_not_follow_the_guessed_task(tmp_path):
    manifest = table(tmp_path, "dr,amd", "severe,0", "normal,wet", "mild,0", ",").manifest
    assert manifest.unknown[3] == "dr_mild;dr_normal;dr_severe;amd_0;amd_wet"


def test_six_grades_are_doubted_even_as_an_ordinal_task(tmp_path):
    assert "--unknown 5" in table(tmp_path, "label", *"012345", kind="ordinal").doubts[0]


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("no_dr", "no dr", True),
        ("grade-1", "grade 1", True),
        ("macular oedema", "macular edema", True),
        ("nomral", "normal", True),
        ("normal", "abnormal", False),
        ("mild npdr", "mild pdr", False),
        ("brvo", "crvo", False),
        ("stage ii", "stage iii", False),
        ("grade 1", "grade 2", False),
        ("1.5", "15", False),
        ("typical", "atypical", False),
    ],
)
def test_near_duplicate_classes(one, other, alike):
    assert bool(near_duplicates([one, other])) == alike


def test_a_misspelt_healthy_class_is_not_ignored(tmp_path):
    assert "found 'nromal'" in table(tmp_path, "label", "a", "b", healthy=["nromal"]).doubts[0]


def test_an_unknown_code_and_an_order_may_hold_for_one_column(tmp_path):
    rows = ["0,low", "1,high", "2,mid", "3,3"]
    found = table(tmp_path, "dr,risk", *rows, unknown=["risk=3"], order=["low", "mid", "high"])
    assert found.specs["dr"].findings == ("dr_0", "dr_1", "dr_2", "dr_3")
    assert found.specs["risk"] == TaskSpec("ordinal", ("risk_low", "risk_mid", "risk_high"))


def test_values_that_cannot_be_used_are_counted(tmp_path):
    text = "image,normal,amd,eye,age,sex\n0,1,0,both,old,2\n1,1,1,OD,7,f\n2,0,?,OU,,m\n,0,1,OS,9,f\nTotal,,,,,\n"
    understood = "\n".join(source(tmp_path, "table", ["0.jpg", "1.jpg", "2.jpg"], text).understood)
    for sentence in (
        "column 'eye', for not being left or right: 2 rows, first in labels.csv, row 2",
        "column 'age', for not being an age in years: 1 row",
        "column 'sex', for being neither sex: 1 row",
        "Skipped for naming no image: 1 row, first in labels.csv, row 5",
        "neither a label nor a file: 1 row, first in labels.csv, row 6",
        "Read as unknown in column 'amd': 1 '?'",
        "1 row marked normal and diseased at once",
    ):
        assert sentence in understood


def test_columns_that_describe_the_image_or_the_person_are_not_labels(tmp_path):
    rows = ["1,10x10,good,white", "0,20x20,poor,black", "0,20x20,poor,black"]
    found = table(tmp_path, "glaucoma,size,image quality,ethnicity", *rows)
    assert found.specs == {"": TaskSpec("binary", ("glaucoma",))}
    assert "Not used: 'size', 'image quality', 'ethnicity'." in found.understood[0]
    with pytest.raises(OcuflowError, match="--labels glaucoma or --labels glaucoma,insulin"):
        table(tmp_path, "glaucoma,insulin", "1,1", "0,0", "0,1")


def test_a_column_that_may_hold_patients_is_asked_about(tmp_path):
    arguments = tmp_path, "label,Case No", "1,a", "0,a"
    assert options_in(table(*arguments).doubts[0]) == [["--patient", "Case No"], ["--patient", "-"]]
    assert table(*arguments, patient="Case No").manifest.patient.tolist() == ["a", "a"]
    assert table(*arguments, patient="-").doubts == ()


def test_a_column_that_may_hold_splits_is_asked_about(tmp_path):
    arguments = tmp_path, "label,subset", "1,Training", "0,Test"
    assert options_in(table(*arguments).doubts[0]) == [["--split", "subset"], ["--split", "-"]]
    assert table(*arguments, split="subset").manifest.split.tolist() == ["train", "test"]
    assert table(*arguments, split="-").doubts == ()


def test_a_column_of_names_outranks_one_of_row_numbers(tmp_path):
    found = source(tmp_path, "table", ["1.png", "2.png"], "No,photo,DR\n1,2.png,1\n2,1.png,0\n")
    assert found.manifest.labels.tolist() == ["", "dr"]


def test_a_pattern_outranks_only_a_column_that_was_found_by_its_name(tmp_path):
    arguments = tmp_path, "label,patient", "1,a"
    assert table(*arguments, patient_pattern="(.)").manifest.patient.tolist() == [""]
    assert table(*arguments, patient_pattern="(.)", patient="patient").manifest.patient.tolist() == ["a"]


def test_a_file_of_any_kind_keeps_its_row(tmp_path):
    files = ["dr/a.jpg", "dr/b.dat", "dr/c.jp2", "dr/c.xml", "normal/d.jpg", "normal/d.raw"]
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"<a/>" if name.endswith("xml") else bytes(range(256)))
    assert source(tmp_path, "folder", []).manifest.image.tolist() == [name for name in files if "xml" not in name]
    manifest = source(tmp_path, "table", [], "image,label\nb,1\nc,1\nd,0\nd.raw,0\nc.xml,1\n").manifest
    assert manifest.image.tolist() == files[1:]
    assert set(manifest.status) == {"ok"}


def test_an_unknown_label_is_not_a_negative(tmp_path):
    found = table(tmp_path, "DME,DR", "1,-", "0,NPDR", ",0", "?,", labels=["DME", "DR"])
    dme, dr = found.specs["dme"], found.specs["dr"]
    assert targets_of(found.manifest, dme).tolist() == [[1], [0], [-1], [-1]]
    assert found.manifest.status[3] == "unlabelled"
    assert select(found.manifest, dme).image.tolist() == ["0.jpg", "1.jpg"]
    assert select(found.manifest, dr).labels.tolist() == ["dr_npdr", "dr_0"]


def test_a_binary_task_against_normal_leaves_other_diseases_out(tmp_path):
    manifest = table(tmp_path, "label", "amd;drusen", "drusen", "normal").manifest
    assert select(manifest, TaskSpec("binary", ("amd",), "normal")).image.tolist() == ["0.jpg", "2.jpg"]
    assert targets_of(manifest, TaskSpec("binary", ("any disease",), "normal")).tolist() == [[1], [1], [0]]


@pytest.mark.parametrize(
    ("rows", "layout", "message"),
    [
        (["1", "0"] * 40 + ["11"], {}, "row 82: expected yes or no"),
        (["mild", "sever"], {"order": ["mild", "severe"]}, "row 3: expected one of mild, severe, found 'sever'"),
        (["mild", "severe"], {"kind": "ordinal"}, "--order"),
        (["a;b", "a"], {"kind": "multiclass"}, "some rows have several"),
    ],
)
def test_doubtful_labels_are_not_guessed(tmp_path, rows, layout, message):
    with pytest.raises(OcuflowError, match=message):
        table(tmp_path, "label", *rows, **layout)


def test_rows_that_disagree_or_fit_two_files_are_left_out(tmp_path):
    found = source(tmp_path, "table", ["a.jpg", "x/b.jpg", "y/b.jpg", "c.jpg"], "image,label\na,u\nA.jpg,v\nb,u\nc,v\n")
    assert [status.split(":")[0] for status in found.manifest.status] == ["conflicting rows", "conflicting rows", "ok"]
    assert found.unlisted == ("x/b.jpg", "y/b.jpg")


@pytest.mark.parametrize(
    ("name", "found"),
    [
        (r"C:\export\P1\Left.JPG", ["p1/left.jpg"]),
        ("p3/left.jpg", []),  # never another patient's
        ("left", ["p1/left.jpg", "p2/left.jpg"]),
        ("cafe\u0301", ["caf\xe9.png"]),
        ("1.2.840", ["1.2.840.dcm"]),
        ("7", ["7.jpg"]),
        ("8", ["008.jpg"]),
        ("07", ["007.jpg"]),
        ("7.png", ["7.jpg"]),
    ],
)
def test_which_file_a_cell_means(name, found):
    files = ["p1/left.jpg", "p2/left.jpg", "caf\xe9.png", "1.2.840.dcm", "7.jpg", "007.jpg", "008.jpg"]
    assert ImageIndex(files).find(name) == found


def test_kermanys_folders(tmp_path):
    files = ["OCT2017/train/CNV/CNV-0123-1.jpeg", "OCT2017/Test/NORMAL/NORMAL-9-2.jpeg", "OCT2017/cover.png"]
    found = source(tmp_path, "folder", files)
    assert found.manifest[["split", "labels"]].to_numpy().tolist() == [["test", "normal"], ["train", "cnv"]]
    assert found.unlisted == ("OCT2017/cover.png",)


def test_folders_named_loosely_for_splits(tmp_path):
    manifest = source(tmp_path, "folder", ["a. Training Set/dr/1.png", "b. Testing Set/normal/2.png"]).manifest
    assert manifest[["split", "labels"]].to_numpy().tolist() == [["train", "dr"], ["test", "normal"]]


def test_renditions_are_not_taken_for_classes(tmp_path):
    files = [f"{size}/{name}/1.png" for size in ("Full", "Small") for name in ("dr", "normal")]
    assert options_in(source(tmp_path, "folder", files).doubts[0])[0] == ["--image-folder", "Full"]
    found = source(tmp_path, "folder", files, image_folder="Full")
    assert found.manifest[["image", "labels"]].to_numpy().tolist() == [[files[0], "dr"], [files[1], "normal"]]
    with pytest.raises(OcuflowError, match="no files in 'Ful'"):
        source(tmp_path, "folder", files, image_folder="Ful")


def test_lags_attention_maps_are_never_photographs(tmp_path):
    groups, parts = ("suspicious_glaucoma", "non_glaucoma"), ("image", "attention_map", "label")
    files = [f"LAG/{group}/{part}/0001.jpg" for group in groups for part in parts]
    assert source(tmp_path, "lag", files).manifest[["image", "labels"]].to_numpy().tolist() == [
        ["LAG/non_glaucoma/image/0001.jpg", "non_glaucoma"],
        ["LAG/suspicious_glaucoma/image/0001.jpg", "glaucoma"],
    ]
    with pytest.raises(OcuflowError, match="--format lag"):
        read_source(tmp_path, "folder", Layout())


def test_another_medmnist_set_is_not_taken_for_oct(tmp_path):
    arrays = {"images": np.zeros((2, 28, 28), np.uint8), "labels": np.array([[0], [8]])}
    np.savez(tmp_path / "x.npz", **{f"{s}_{name}": a for s in ("train", "val", "test") for name, a in arrays.items()})
    with pytest.raises(OcuflowError, match="labels 0 to 3 in train_labels, found 8"):
        read_source(tmp_path, "medmnist", Layout())
