"""Layouts like those of public datasets read with no option, or with the one that the first message names."""

import shutil

import openpyxl
import pandas as pd
import pytest
from layouts import LAYOUTS, assert_has, grade_column_per_eye, make, split_without_its_images, write
from options import as_layout, options_in

from ocuflow.core.errors import OcuflowError
from ocuflow.data.settings import Layout
from ocuflow.data.sources import read_source


def first_message(root, format):
    try:
        return next(iter(read_source(root, format, Layout()).doubts), "")
    except OcuflowError as error:
        return str(error)


@pytest.mark.parametrize(("layout", "option", "sentence"), LAYOUTS)
def test_a_layout_and_its_copy_read_alike(tmp_path, layout, option, sentence):
    root, copy = tmp_path / "export", tmp_path / "copy"
    format, expected = make(root, layout)
    message = first_message(root, format)
    assert (options_in(message)[0] if message else []) == option.split()
    settings = Layout(**as_layout(option.split()) if option else {})
    source = read_source(root, format, settings)
    assert_has(source.manifest, expected)
    assert source.doubts == ()
    understood = "\n".join(source.understood)
    assert sentence in understood
    assert not [image for image in expected.index if image.rpartition("/")[2] in understood]

    for name in *source.manifest.image, *source.files:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / name, copy / name)
    again = read_source(copy, format, settings)
    pd.testing.assert_frame_equal(again.manifest, source.manifest)
    assert again.specs == source.specs


def test_a_test_table_is_not_silently_matched_with_training_images(tmp_path):
    make(tmp_path, split_without_its_images)
    doubts = read_source(tmp_path, "table", Layout(file="Testing Labels.csv")).doubts
    assert options_in(doubts[0]) == [["--image-folder", "Training Set"]]


def test_sheets_are_splits_once_their_workbook_is_named_as_tables(tmp_path):
    book = openpyxl.Workbook()
    for name, image in ("Train", "a.jpg"), ("Test", "b.jpg"):
        (tmp_path / image).touch()
        sheet = book.create_sheet(name)
        sheet.append(["image", "label"])
        sheet.append([image, 1])
    book.save(tmp_path / "l.xlsx")
    assert "without --tables l.xlsx" in "".join(read_source(tmp_path, "table", Layout()).understood)
    assert read_source(tmp_path, "table", Layout(tables=["l.xlsx"])).manifest.split.tolist() == ["train", "test"]


@pytest.mark.parametrize("header", [["ID", "left DME"], ["ID", "left DME", "right DME"]])
def test_one_eyes_label_is_never_given_to_the_other(tmp_path, header):
    write(tmp_path, "l.csv", [header, ["1.0", 1], ["2.0", 0], ["Total", 1]])
    for name in "1_left.jpg", "1_right.jpg", "2_left.jpg":
        (tmp_path / name).touch()
    manifest = read_source(tmp_path, "table", Layout()).manifest
    assert manifest.image[manifest.status == "ok"].tolist() == ["1_left.jpg", "2_left.jpg"]
    assert "missing" not in set(manifest.status)


def test_naming_both_eyes_columns_keeps_them_apart(tmp_path):
    make(tmp_path, grade_column_per_eye)
    source = read_source(tmp_path, "table", Layout(labels=["left_eye_grade", "right_eye_grade"]))
    assert source.manifest.labels[:2].tolist() == ["left_eye_grade_0", "right_eye_grade_1"]
