"""What an image file says of itself."""

import contextlib
import io
import re
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, BinaryIO

from PIL import ExifTags, Image

from ocuflow.core.spellings import EYES, SEXES
from ocuflow.inference.decoding.formats import HEAD, identify

# What anonymisers and cameras write where there is no identifier. A numbered one, such as ANON17, is real.
PLACEHOLDER = re.compile(
    r"(patient)?(anon|anonym|anonymous|anonymi[sz]ed|deidentified|removed|redacted|unknown|unk|unspecified|"
    r"undefined|none|null|nan|na|no|notavailable|empty|default|dummy|x+)?(patient)?(id)?"
)
UNITS_PER_YEAR = {"Y": 1, "": 1, "M": 12, "W": 52, "D": 365}
OLDEST = 120
PLACEHOLDER_BIRTH = date(1900, 1, 1)
EXAM_DATES = ("AcquisitionDate", "AcquisitionDateTime", "StudyDate", "ContentDate", "SeriesDate")
LAST_TAG = 0x0020_0062  # ImageLaterality


@dataclass(frozen=True)
class Header:
    patient: str = ""
    issuer: str = ""  # of the patient's identifier
    eye: str = ""
    age: str = ""  # in whole years
    sex: str = ""
    camera: str = ""


def read_header(source: Path | bytes) -> Header:
    """Return as much as the file's header states, even if its picture cannot be decoded. This never raises."""
    try:
        with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
            format = identify(file.read(HEAD))
            file.seek(0)
            return _dicom_header(file) if format == "DICOM" else _exif_header(file)
    except Exception:  # parsers raise many types on damaged input
        return Header()


def _exif_header(file: BinaryIO) -> Header:
    image = Image.open(file, formats=("JPEG", "PNG", "TIFF", "WEBP"))
    if image.format == "PNG" and "exif" not in image.info:  # to look further, Pillow would decode it
        return Header()
    exif = image.getexif()
    return Header(camera=_words(exif.get(ExifTags.Base.Make), exif.get(ExifTags.Base.Model)))


def _dicom_header(file: BinaryIO) -> Header:
    stated = _dicom_texts(file)
    patient = stated.get("PatientID", "")
    if PLACEHOLDER.fullmatch(re.sub(r"[\W_]", "", patient.lower())):
        patient = ""
    eye = stated.get("ImageLaterality") or stated.get("Laterality", "")
    return Header(
        patient=patient,
        issuer=stated.get("IssuerOfPatientID", "") if patient else "",
        eye=EYES.get(eye.lower(), ""),
        age=_stated_age(stated.get("PatientAge", "")) or _age_from_dates(stated),
        sex=SEXES.get(stated.get("PatientSex", "").lower(), ""),
        camera=_words(stated.get("Manufacturer"), stated.get("ManufacturerModelName")),
    )


def _dicom_texts(file: BinaryIO) -> dict[str, str]:
    """Return the values that a `Header` needs by keyword, without those that are damaged."""
    from pydicom.filereader import read_partial  # slow to import, and few images need it

    from ocuflow.inference.decoding.dicom import with_preamble

    keywords = (
        *("PatientID", "IssuerOfPatientID", "PatientAge", "PatientBirthDate", "PatientSex", *EXAM_DATES),
        *("ImageLaterality", "Laterality", "Manufacturer", "ManufacturerModelName"),
    )
    dataset = read_partial(with_preamble(file), stop_when=lambda tag, *_: tag > LAST_TAG, force=True)
    texts = {}
    for keyword in keywords:
        with contextlib.suppress(Exception):
            raw: Any = dataset.get_item(keyword)
            if len(raw.value) == raw.length:  # half an identifier may be somebody else's
                texts[keyword] = _words(dataset.get(keyword))
    return texts


def _stated_age(text: str) -> str:
    found = re.fullmatch(r"(\d+) ?([YMWD]?)", text.upper())
    if not found or not int(found[1]):  # anonymisers write 000Y
        return ""
    years = int(found[1]) // UNITS_PER_YEAR[found[2]]
    return str(years) if years <= OLDEST else ""


def _age_from_dates(stated: dict[str, str]) -> str:
    born = _date(stated.get("PatientBirthDate", ""))
    exams = [_date(stated.get(keyword, "")) for keyword in EXAM_DATES]
    seen = next(filter(None, exams), None)
    if not born or not seen or not PLACEHOLDER_BIRTH < born < seen:
        return ""
    before_birthday = (seen.month, seen.day) < (born.month, born.day)
    years = seen.year - born.year - before_birthday
    return str(years) if years <= OLDEST else ""


def _date(text: str) -> date | None:
    try:
        return date.fromisoformat(re.sub(r"[.-]", "", text)[:8])
    except ValueError:
        return None


def _words(*values: object) -> str:
    return " ".join(str(value).strip("\0 ") for value in values if value)
