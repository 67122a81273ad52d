import numpy as np
import pytest

from ocuflow.data.settings import Layout
from ocuflow.data.sources import read_source
from ocuflow.data.sources.names import ImageIndex
from ocuflow.data.sources.odir import findings_of
from ocuflow.data.targets import select, targets_of
from ocuflow.errors import OcuflowError
from ocuflow.runtime.question import Question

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
    ("header", "rows", "layout", "question"),
    [
        ("DME", ["Yes", "0", "1.0"], {"labels": ["dme"]}, Question("binary", ("dme",))),
        ("label", ["Normal", "AMD"], {}, Question("binary", ("amd",), "normal")),
        ("label", ["wet", "dry"], {}, Question("multiclass", ("dry", "wet"))),
        ("label", ["wet", "dry"], {"kind": "binary", "order": ["dry", "wet"]}, Question("binary", ("wet",), "dry")),
        ("label", ["dr+", "dr-", "x"], {}, Question("multiclass", ("dr+", "dr-", "x"))),
        ("label", ["a; b", "normal"], {}, Question("multilabel", ("a", "b", "normal"), "normal")),
        ("label", ['"a, b"', "a"], {"kind": "multilabel"}, Question("multilabel", ("a", "b"))),
        ("a,b", ["1,0", "0,1"], {"labels": ["a", "b"]}, Question("multilabel", ("a", "b"))),
        ("g", ["10", "2", "0"], {"labels": ["g"], "kind": "ordinal"}, Question("ordinal", ("g_0", "g_2", "g_10"))),
        (
            "label",
            ["severe", "mild", "normal", "moderate"],
            {"order": ["normal", "mild", "moderate", "severe"]},
            Question("ordinal", ("normal", "mild", "moderate", "severe"), "normal"),
        ),
    ],
)
def test_the_question_follows_the_labels(tmp_path, header, rows, layout, question):
    assert table(tmp_path, header, *rows, **layout).questions == {"": question}


def test_an_unknown_label_is_not_a_negative(tmp_path):
    found = table(tmp_path, "DME,DR", "1,-", "0,NPDR", ",0", "?,", labels=["DME", "DR"])
    dme, dr = found.questions["dme"], found.questions["dr"]
    assert targets_of(found.manifest, dme).tolist() == [[1], [0], [-1], [-1]]
    assert found.manifest.status[3] == "unlabelled"
    assert select(found.manifest, dme).image.tolist() == ["0.jpg", "1.jpg"]
    assert select(found.manifest, dr).labels.tolist() == ["dr_npdr", "dr_0"]


def test_a_binary_task_against_normal_leaves_other_diseases_out(tmp_path):
    manifest = table(tmp_path, "label", "amd;drusen", "drusen", "normal").manifest
    assert select(manifest, Question("binary", ("amd",), "normal")).image.tolist() == ["0.jpg", "2.jpg"]
    assert targets_of(manifest, Question("binary", ("any disease",), "normal")).tolist() == [[1], [1], [0]]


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
    assert found.manifest[["patient", "split", "labels"]].to_numpy().tolist() == [
        ["9", "test", "normal"],
        ["0123", "train", "cnv"],
    ]
    assert found.unlisted == ("OCT2017/cover.png",)


def test_a_pattern_finds_patients_in_names_or_folders(tmp_path):
    files = ["wet/P01/scan.png", "dry/P02/scan.png"]
    assert source(tmp_path, "folder", files).manifest.patient.tolist() == ["", ""]
    assert source(tmp_path, "folder", files, patient_pattern=r"/(P\d+)/").manifest.patient.tolist() == ["P02", "P01"]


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
