"""A table as people save it gives the same manifest as a clean one, or a message that names the cause."""

import csv
import io

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocuflow.core.errors import OcuflowError
from ocuflow.data.settings import Layout
from ocuflow.data.sources import read_source

TABLES = {
    "table": [
        ["image", "patient", "label", "eye", "age", "site"],
        ["001", "007", "normal", "OD", "57", "Zürich, Süd"],
        ["002", "007", "drusen", "OS", "57", "Zürich, Süd"],
        ["003", "12", "drusen", "left", "", "Genève"],
    ],
    "odir": [
        ["ID", "Patient Age", "Left-Fundus", "Right-Fundus", "Left-Diagnostic Keywords", "Right-Diagnostic Keywords"],
        ["0", "69", "0_left.jpg", "0_right.jpg", "cataract\uff0cdrusen", "normal fundus"],
        ["1", "1", "1_left.jpg", "1_right.jpg", "lens dust,glaucoma", "lens dust"],
    ],
}
FILES = ["001.jpg", "002.PNG", "sub/003.jpg", "0_left.jpg", "0_right.jpg", "1_left.jpg", "1_right.jpg"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("tables")
    (root / "sub").mkdir()
    for name in FILES:
        (root / name).touch()
    return root


def read(root, format, rows, name="t.csv", encoding="utf-8", **dialect):
    if name.endswith(".xlsx"):
        book = openpyxl.Workbook()
        book.active.append(["Read me first"])
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        book.save(root / name)
    else:
        csv.writer(text := io.StringIO(), **dialect).writerows(rows)
        (root / name).write_bytes(text.getvalue().encode(encoding))
    return read_source(root, format, Layout(file=name)).manifest


@given(
    format=st.sampled_from(list(TABLES)),
    name=st.sampled_from(["t.csv", "t.CSV", "t.tsv", "t.txt", "t.xlsx"]),
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    lineterminator=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    case=st.sampled_from([str, str.upper, str.title]),
    pad=st.sampled_from(["", " ", "\xa0"]),
    above=st.sampled_from([[], [["Export of 3 May; all patients"], []], [["sep=;"]], [["", ""]]]),
    below=st.sampled_from([[], [[], ["", "", ""]], [["Total", "3"]]]),
    random=st.randoms(),
)
def test_any_way_of_saving_gives_the_same_manifest(root, format, name, case, pad, above, below, random, **saving):
    header, *body = ([pad + case(cell) + pad for cell in row] for row in TABLES[format])
    body += [[], body[0], header]
    random.shuffle(body)
    found = read(root, format, [*above, header, *body, *below], name, **saving)
    pd.testing.assert_frame_equal(found, read(root, format, TABLES[format]))


def test_the_clean_tables(root):
    assert read(root, "table", TABLES["table"])[["image", "patient", "labels", "eye", "age"]].to_numpy().tolist() == [
        ["001.jpg", "007", "normal", "right", "57"],
        ["002.PNG", "007", "drusen", "left", "57"],
        ["sub/003.jpg", "12", "drusen", "left", ""],
    ]
    odir = read(root, "odir", TABLES["odir"])
    assert odir.labels.tolist() == ["cataract;other", "normal", "glaucoma", ""]
    assert odir.age.tolist() == ["69", "69", "", ""]
    assert odir.status[3].startswith("unlabelled")


def test_odir_saved_by_a_chinese_excel(root):
    assert read(root, "odir", TABLES["odir"], encoding="gbk").labels[0] == "cataract;other"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("label", ["œdème", "créée", "degeneração", "catarata señil", "ödem"])
def test_a_short_table_keeps_its_accents(root, encoding, label):
    for count in 1, 2, 3, 5, 8, 13, 24:
        rows = [["image", "label"], *[["001", label]] * count]
        assert read(root, "table", rows, encoding=encoding).labels.tolist() == [label]


@pytest.mark.parametrize(("encoding", "label"), [("gbk", "青光眼"), ("cp1251", "глаукома"), ("shift_jis", "緑内障")])
def test_another_encoding_can_be_named(root, encoding, label):
    (root / "other.csv").write_text(f"image,label\n001,{label}\n", encoding)
    assert read_source(root, "table", Layout(file="other.csv", encoding=encoding)).manifest.labels[0] == label


@given(
    name=st.sampled_from(["t.csv", "t.txt", "t.xlsx"]),
    delimiter=st.sampled_from(",;\t|"),
    header=st.sampled_from([[], [["Photo", "Label"]], [["", "label"]]]),
    above=st.sampled_from([[], [["Export of 3 May"], []]]),
    swapped=st.booleans(),
    random=st.randoms(),
)
def test_the_column_of_images_is_told_by_its_cells(root, name, delimiter, header, above, swapped, random):
    body = [["001.jpg", "normal"], ["002", "drusen"], ["003", "drusen"], ["004", "normal"]]
    random.shuffle(body)
    rows = [row[::-1] if swapped else row for row in header + body]
    manifest = read(root, "table", above + rows, name, delimiter=delimiter)
    assert manifest[["image", "labels", "status"]].to_numpy().tolist() == [
        ["001.jpg", "normal", "ok"],
        ["002.PNG", "drusen", "ok"],
        ["004", "", "missing"],
        ["sub/003.jpg", "drusen", "ok"],
    ]


def test_a_merged_cell_holds_for_all_its_rows(root):
    book = openpyxl.Workbook()
    for row in ["image", "patient", "label"], ["001", "a", 1], ["002", None, 0]:
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(root / "merged.xlsx")
    assert read_source(root, "table", Layout(file="merged.xlsx")).manifest.patient.tolist() == ["a", "a"]


def test_typed_values(root):
    rows = [
        ["image", "label", "age", "sex", "eye"],
        ["1", "Drusen.", "\uff15\uff17", "M.", "OD."],
        ["2", "drusen", "5.7E+01", "male", "R"],
    ]
    manifest = read(root, "table", [*rows, ["3", "DRUSEN", "57,5 years", "m", "right eye"]])
    assert set(map(tuple, manifest[["labels", "age", "sex", "eye"]].to_numpy())) == {("drusen", "57", "male", "right")}


def test_numbers_in_a_workbook(root):
    manifest = read(root, "table", [["image", "patient", "label"], [1, 7.0, 1], [2, 8, 0.0]], "t.xlsx")
    assert manifest[["image", "patient", "labels"]].to_numpy().tolist() == [
        ["001.jpg", "7", "positive"],
        ["002.PNG", "8", ""],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("image,label\n", "has no rows"),
        ("imgae,label\nx,a\n", "no column 'image'; did you mean 'imgae'"),
        ("a,b,label\n001,002,x\n002,001,y\n", "choose with --image a or --image b"),
        ("image,size\n001,9x9\n", "found no column of labels; it has 'size'"),
        ("image,label,Label\n001,a,b\n", "expected one column 'label', found 2"),
        ("image,label\n001,a\n002,a,b\n", "row 3: expected 2 cells, found 3"),
        ('image,label\n001,"a\n002,b\n003,b\n', "quotation mark"),
        ("image,label\nx,a\n", "row 2 names 'x'"),
        ("image,label,split\n001,a,trian\n", "row 2: expected a split of train, val or test, found 'trian'"),
        ("image,label,patient\n001,a,1.23457E+11\n", "row 2: a spreadsheet has rounded"),
        ('image,label\n001,a\n002,"a, b"\n', "may be one class or several findings"),
        ("image,label\n001,-\n", "no image that was found has one"),
    ],
)
def test_a_faulty_table_is_explained(root, text, message):
    (root / "faulty.csv").write_text(text)
    with pytest.raises(OcuflowError, match=message):
        read_source(root, "table", Layout(file="faulty.csv"))


def test_a_stray_cell_far_away_is_refused_before_it_fills_the_memory(root):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1000000"] = "image", "oops"
    book.save(root / "vast.xlsx")
    with pytest.raises(OcuflowError, match="reaches XFD1000000"):
        read_source(root, "table", Layout(file="vast.xlsx"))
