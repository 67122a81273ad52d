"""What an image file says of itself."""

import io
from dataclasses import dataclass

from PIL import ExifTags, Image

from ocuflow.data.sources.cells import EYES, SEXES
from ocuflow.runtime.images import is_dicom


@dataclass(frozen=True)
class Header:
    patient: str = ""
    eye: str = ""
    age: str = ""
    sex: str = ""
    camera: str = ""


def read_header(content: bytes) -> Header:
    """For a file that has been decoded already."""
    file = io.BytesIO(content)
    if not is_dicom(file):
        image = Image.open(file)
        exif = image.getexif() if "exif" in image.info else {}  # to look further, a PNG is decoded again
        return Header(camera=_words(exif.get(ExifTags.Base.Make), exif.get(ExifTags.Base.Model)))
    import pydicom

    dicom = pydicom.dcmread(file, stop_before_pixels=True)
    age = _words(dicom.get("PatientAge"))
    return Header(
        patient=_words(dicom.get("PatientID")),
        eye=EYES.get(_words(dicom.get("ImageLaterality") or dicom.get("Laterality")).lower(), ""),
        age=str(int(age[:-1])) if age.endswith("Y") and age[:-1].isdecimal() else "",
        sex=SEXES.get(_words(dicom.get("PatientSex")).lower(), ""),
        camera=_words(dicom.get("Manufacturer"), dicom.get("ManufacturerModelName")),
    )


def _words(*values: object) -> str:
    return " ".join(str(value).strip("\0 ") for value in values if value)
