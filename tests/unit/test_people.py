"""The one rule for who is who."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocuflow.inference.file_names import Name, read_name
from ocuflow.inference.people import describe, doubts, identify


def people(paths, pattern=None, labels=(), **columns):
    return identify(pd.DataFrame({"image": paths, **columns}), pattern, labels)


def patients(*arguments, **options):
    return people(*arguments, **options).patient.tolist()


@pytest.mark.parametrize(
    ("file_name", "patient", "eye"),
    [
        ("17_left.jpg", "17", "left"),
        ("0736_OI_f_1.jpg", "0736", "left"),
        ("Patient001_L.png", "Patient001", "left"),
        ("17_LeftEye.jpg", "17", "left"),
        ("17_macula_OD.jpg", "17", "right"),
        ("RET002OD.jpg", "RET002", "right"),
        ("12_r2.jpg", "12", "right"),
        ("Image_01L.jpg", "Image_01", "left"),
        ("smith_r_left.jpg", "smith_r", "left"),
        ("cataract_17_right.jpg", "17", "right"),
        ("CNV-0123-1.jpeg", "0123", ""),
        ("amd_1047099_2.jpg", "1047099", ""),
        ("IMG_OD_0001.dcm", "", "right"),
        ("20240131_OS_0007.jpg", "", "left"),
        ("fundus_left.jpg", "", "left"),
        ("IMG_2024_17.jpg", "", ""),
        ("IDRiD_001.jpg", "", ""),
        ("000c1434d8d7.png", "", ""),
        ("photos.jpg", "", ""),
    ],
)
def test_what_a_name_suggests(file_name, patient, eye):
    assert read_name(file_name, ["cataract"]) == Name(patient, eye)


def test_a_header_outranks_a_name():
    found = people(["00004_OS.dcm", "00005_OS.dcm"], header_patient="P2", header_eye=["left", "right"])
    assert found[["patient", "eye"]].to_numpy().tolist() == [["P2", "left"], ["P2", "right"]]
    assert patients(["IMG_OD_0001.dcm", "IMG_OS_0002.dcm"], header_patient=["a", "b"]) == ["a", "b"]


def test_zeros_in_a_header_are_a_patient_only_where_patients_are_counted_from_zero():
    assert patients(["IM1", "IM2"], header_patient=["0000", "0000"]) == ["", ""]
    assert patients(["IM1", "IM2"], header_patient=["0000", "0001"]) == ["0000", "0001"]


def test_a_table_outranks_a_pattern_and_a_pattern_a_header():
    stated = {"patient": ["t", "", ""], "header_patient": "h"}
    assert patients(["p1-a.dcm", "p1-b.dcm", "c.dcm"], r"^(p\d)-", **stated) == ["t", "p1", "h"]


def test_names_fill_no_gap_in_a_table():
    assert patients(["1_left.jpg", "2_left.jpg"], patient=["2", ""]) == ["2", ""]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["/in/alice/fundus_left.jpg", "/in/bob/fundus_left.jpg", "/in/bob/OD.jpg"], ["alice", "bob", "bob"]),
        (["alice/OD_1.jpg", "bob/images/OD_1.jpg"], ["alice", "bob"]),
        (["/in/siteA/17_left.jpg", "/in/siteB/17_right.jpg", "/in/siteB/3_left.jpg"], ["siteA/17", "siteB/17", "3"]),
        (["train/normal/17_left.jpg", "test/Cataract/17_right.jpg"], ["17", "17"]),
        (["left/17_left.jpg", "right eye/17_right.jpg"], ["17", "17"]),
        (["monday/IMG_OD_0001.jpg", "monday/IMG_OS_0002.jpg"], ["", ""]),
        (["007_left.jpg", "7_right.jpg", "A1_left.jpg", "a1_right.jpg"], ["007", "007", "A1", "A1"]),
        (["1_left.jpg", "photo1.jpg", "photo2.jpg"], ["1", "", ""]),
        ([f"p{number}/cam1_left.jpg" for number in range(7)], [f"p{number}" for number in range(7)]),
    ],
)
def test_patients_from_paths(paths, expected):
    assert patients(paths, labels=["normal", "cataract"]) == expected


def test_an_identifier_belongs_to_its_site_or_issuer():
    files = ["a", "b", "c", "d", "e"]
    identifiers = ["0001", "0001", "1", "2", "2"]
    scopes = ["north", "south", "North", "north", ""]
    expected = ["north/0001", "south/0001", "north/0001", "2", "2"]
    assert patients(files, patient=identifiers, site=scopes) == expected
    assert patients(files, header_patient=identifiers, header_issuer=scopes) == expected
    assert patients(["x/1.jpg", "y/1.jpg"], r"(?P<site>\w)/(?P<patient>\d)") == ["x/1", "y/1"]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["17_left.dcm", "17_right.dcm"], "MRN9"),
        (["x/IM1", "x/IM2"], "MRN9"),
        (["x/00004_OS.dcm", "x/00005_OD.dcm"], "MRN9"),
        (["x/MRN9_OS.dcm", "x/MRN10_OD.dcm"], "MRN10"),
        (["x/IM1", "y/IM2"], ""),
    ],
)
def test_an_unreadable_file_takes_its_patient_from_its_neighbours(paths, expected):
    assert patients(paths, header_patient=["MRN9", ""], unreadable=[False, True]) == ["MRN9", expected]


def test_a_guess_never_joins_a_stated_patient_by_accident():
    assert patients(["00004_OS.dcm", "5_OD.jpg"], header_patient=["5", ""]) == ["5", "5 (by name)"]


def test_numbers_that_may_count_images_or_visits_are_doubted():
    eyes = ["left", "right"] * 10
    assert doubts(people([f"{number}_{eye}.jpg" for number, eye in enumerate(eyes)]))
    assert doubts(people(["20240131_17_left.jpg"]))
    assert doubts(people(["17/2023/left.jpg", "18/2024/left.jpg"]))
    assert not doubts(people([f"{number // 2}_{eye}.jpg" for number, eye in enumerate(eyes)]))


def test_what_was_understood_names_nobody():
    assert describe(people(["a/S1_left.jpg", "b/S1_right.jpg", "x.jpg"])) == [
        "Patients: 2 from file names (a guess), none for 1 image.",
        "Used by a patient at each of several sites, issuers or folders: 1 identifier.",
        "Eyes: 1 left, 1 not known, 1 right.",
    ]


@given(st.lists(st.text("ab01_/LR.", min_size=1, max_size=9), max_size=12, unique=True), st.randoms())
def test_the_order_of_files_changes_nobody(paths, random):
    shuffled = random.sample(paths, len(paths))
    assert dict(zip(paths, patients(paths), strict=True)) == dict(zip(shuffled, patients(shuffled), strict=True))
