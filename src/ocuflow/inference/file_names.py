"""What a file's name suggests about its patient and eye. All of it is a guess, which any statement outranks."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from posixpath import splitext

from ocuflow.core.spellings import EYES

# The classes with which Kermany's and OCTDL's scans begin their names.
CLASS_PREFIXES = {"cnv", "dme", "drusen", "normal", "amd", "erm", "no", "rao", "rvo", "vid"}
# Words that cameras and people put in every file's name.
GENERIC_WORDS = {
    *("img", "im", "image", "images", "photo", "photos", "picture", "pic", "dsc", "scan", "scans", "capture", "export"),
    *("eye", "fundus", "retina", "oct", "cfp", "color", "colour", "macula", "disc", "anon", "anonymous", "patient"),
}

EYE_PATTERNS = [
    re.compile(rf"(?i)(?P<before>.*?)(?:^|[\W_]+|(?<=\d))(?P<eye>{eyes})(?:eye)?(?P<after>\d*(?:[\W_].*)?)")
    for eyes in ("left|right|od|os|oi", "le|re|l|r")  # a lone letter may be an initial, so words come first
]
CLASS_PATIENT_NUMBER = re.compile(r"(?i)(?P<label>[a-z]+)[-_](?P<patient>\d+)[-_]\d+")
FIELD_AFTER_NUMBER = re.compile(r"(?i)(?<=\d)[-_ ](macula|disc|fundus|cfp|colou?r)$")
DATE = re.compile(r"(19|20)\d\d[-_.]?(0[1-9]|1[0-2])[-_.]?(0[1-9]|[12]\d|3[01])")


@dataclass(frozen=True)
class Name:
    patient: str = ""
    eye: str = ""


def read_name(file_name: str, labels: Collection[str] = ()) -> Name:
    """Return the patient and eye in a name such as `17_left.jpg`, `RET002OD.jpg` or `CNV-0123-1.jpeg`.

    A name may begin with its class, which is one of `labels` and no part of the patient.
    """
    stem = splitext(file_name)[0]
    for pattern in EYE_PATTERNS:
        match = pattern.fullmatch(stem)
        if match:
            return Name(_patient(match["before"], match["after"], labels), EYES[match["eye"].lower()])
    match = CLASS_PATIENT_NUMBER.fullmatch(stem)
    if match and (match["label"].lower() in CLASS_PREFIXES or match["label"].lower() in labels):
        return Name(match["patient"])
    return Name()


def is_generic(text: str) -> bool:
    """Return whether `text` could stand in anybody's file name."""
    return set(re.findall(r"[^\W_]+", text.casefold())) <= GENERIC_WORDS


def _patient(before_eye: str, after_eye: str, labels: Collection[str]) -> str:
    first_word, *rest = re.split(r"[-_ ]", before_eye, maxsplit=1)
    if first_word.casefold() in labels:
        before_eye = "".join(rest)
    before_eye = FIELD_AFTER_NUMBER.sub("", before_eye)
    is_day_of_visit = DATE.fullmatch(before_eye) and re.search(r"\d{3}", after_eye)
    return "" if is_day_of_visit or is_generic(before_eye) else before_eye
