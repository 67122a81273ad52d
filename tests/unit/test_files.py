"""Which files are images, and what their headers say."""

import os

import numpy as np
import pydicom
import pytest
from support import fundus, save, save_dicom

from ocuflow.inference.files import HEATMAP_MARK, file_kind, is_image
from ocuflow.inference.headers import Header, read_header
from ocuflow.inference.listing import find_files

PHOTO = fundus(0)
PATIENT = {"PatientID": "P0017", "IssuerOfPatientID": "North", "ImageLaterality": "L", "PatientSex": "F"}


def without_pixels(path, sop_class):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = sop_class
    dataset.SOPInstanceUID = pydicom.uid.generate_uid()
    dataset.save_as(path, implicit_vr=True, enforce_file_format=True)


def cut(path, start=0, stop=None):
    path.write_bytes(save_dicom(path, PHOTO, **PATIENT).read_bytes()[start:stop])


def bare(path):
    dataset = pydicom.dcmread(save_dicom(path, PHOTO, **PATIENT))
    pydicom.Dataset(dict(dataset.items())).save_as(path, implicit_vr=True)


def holding(content):
    return lambda path: path.write_bytes(content)


KINDS = {
    "eye.dat": ("image", cut),
    "eye.txt": ("image", cut),
    "1.2.840.5": ("image", cut),
    "no preamble": ("image", lambda path: cut(path, 128)),
    "no prefix.img": ("image", lambda path: cut(path, 132)),
    "no file meta": ("image", bare),
    "truncated.dcm": ("image", lambda path: cut(path, stop=200)),
    "empty.dcm": ("image", holding(b"")),
    "jpeg": ("image", lambda path: save(path, PHOTO, format="JPEG")),
    "eye_20240131.jpg": ("image", lambda path: save(path, PHOTO)),
    "eye_0a1b2c3d.jpg": ("other", lambda path: save(path, PHOTO, comment=HEATMAP_MARK)),
    "report.dcm": ("other", lambda path: without_pixels(path, pydicom.uid.BasicTextSRStorage)),
    "state.dcm": ("other", lambda path: without_pixels(path, pydicom.uid.ColorSoftcopyPresentationStateStorage)),
    "INDEX": ("other", lambda path: without_pixels(path, pydicom.uid.MediaStorageDirectoryStorage)),
    "labels.xlsx": ("other", holding(b"PK\3\4" + bytes(40))),
    "boxes.txt": ("other", holding(b"")),
    "README": ("other", holding("BMI, âge\r\n".encode("cp1252"))),
    "notes.rst": ("other", holding("notes".encode("utf-16"))),
    "printout.dcm": ("unknown", lambda path: without_pixels(path, pydicom.uid.EncapsulatedPDFStorage)),
    "eye.heic": ("unknown", holding(b"\0\0\0\x18ftypheic" + bytes(40))),
    "eye.nef": ("unknown", lambda path: save(path, PHOTO, format="TIFF")),
    "eye.pdf": ("unknown", holding(b"%PDF-1.4\n")),
    "eyes.zip": ("unknown", holding(b"PK\3\4" + bytes(40))),
    "eye.vendor": ("unknown", holding(bytes(range(256)))),
    "empty": ("unknown", holding(b"")),
    "broken link": ("unknown", lambda path: path.symlink_to("gone")),
}


@pytest.mark.parametrize("name", KINDS)
def test_a_file_is_known_by_its_content(tmp_path, name):
    kind, write = KINDS[name]
    write(tmp_path / name)
    assert file_kind(tmp_path / name) == kind
    assert find_files(tmp_path).files == ([] if kind == "other" else [tmp_path / name])


@pytest.mark.skipif(os.name != "posix" or os.geteuid() == 0, reason="needs a folder that this user cannot list")
def test_a_folder_that_cannot_be_listed_does_not_vanish(tmp_path):
    save(tmp_path / "locked" / "eye.jpg", PHOTO)
    (tmp_path / "locked").chmod(0)
    try:
        assert find_files(tmp_path).files == [tmp_path / "locked"]
        assert is_image(tmp_path, "locked")
    finally:
        (tmp_path / "locked").chmod(0o700)


@pytest.mark.parametrize("write", [cut, bare, lambda path: cut(path, 128), lambda path: cut(path, stop=2000)])
def test_a_header_is_read_even_if_the_picture_cannot_be(tmp_path, write):
    write(tmp_path / "eye")
    assert read_header(tmp_path / "eye") == Header("P0017", "North", "left", "", "female")


@pytest.mark.filterwarnings("ignore")
def test_a_header_cut_anywhere_gives_the_whole_identifier_or_none(tmp_path):
    content = save_dicom(tmp_path / "eye", PHOTO, **PATIENT).read_bytes()
    whole = content.index(b"P0017") + 6
    for length in range(whole + 100):
        assert read_header(content[:length]).patient == ("P0017" if length >= whole else ""), length


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_or_absent_header_never_raises(tmp_path):
    content = np.frombuffer(save_dicom(tmp_path / "eye", PHOTO, **PATIENT).read_bytes()[:800], np.uint8)
    random = np.random.default_rng(0)
    for _ in range(200):
        damaged = np.where(random.random(content.size) < 0.01, ~content, content)
        assert read_header(damaged.tobytes()).eye in ("left", "")
    assert read_header(tmp_path / "absent") == read_header(tmp_path) == Header()


@pytest.mark.parametrize(
    ("stated", "patient"),
    [("ANONYMOUS", ""), ("Anonymized", ""), ("no_id", ""), ("N/A", ""), ("ANON17", "ANON17")],
)
def test_a_placeholder_is_no_identifier(tmp_path, stated, patient):
    assert read_header(save_dicom(tmp_path / "eye", PHOTO, PatientID=stated)).patient == patient


@pytest.mark.parametrize(
    ("stated", "age"),
    [
        ({"PatientAge": "061Y", "PatientBirthDate": "19500101", "StudyDate": "20200101"}, "61"),
        ({"PatientAge": "030M"}, "2"),
        ({"PatientAge": "006W"}, "0"),
        ({"PatientBirthDate": "19600615", "StudyDate": "20200614"}, "59"),
        ({"PatientBirthDate": "19600615", "AcquisitionDateTime": "20200615093000"}, "60"),
        ({"PatientBirthDate": "19000101", "StudyDate": "20100101"}, ""),
        ({"PatientBirthDate": "19600615"}, ""),
    ],
)
def test_age_is_stated_or_worked_out(tmp_path, stated, age):
    assert read_header(save_dicom(tmp_path / "eye", PHOTO, **stated)).age == age
