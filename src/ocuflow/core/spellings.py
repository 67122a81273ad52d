"""Normalising the many spellings of eyes, sexes, ages, splits and missing values."""

import re
import unicodedata

import pandas as pd

from ocuflow.core.errors import OcuflowError

BLANKS = {"", "-", "--", "\u2013", "\u2014", "?", "na", "n/a", "#n/a", "nan", "null", "unknown"}
EYES = {
    **dict.fromkeys(("l", "left", "os", "oi", "le"), "left"),
    **dict.fromkeys(("r", "right", "od", "re"), "right"),
}
SEXES = {
    **dict.fromkeys(("f", "female", "woman", "w"), "female"),
    **dict.fromkeys(("m", "male", "man"), "male"),
}
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
WHOLE_NUMBER = re.compile(r"^(-?\d+)[.,]0{1,2}$")
SCIENTIFIC_NOTATION = r"\d[.,]\d+[eE]\+\d+"
MAX_AGE = 130


def plain(text: str) -> str:
    """Return the text in lower case with single spaces, or an empty string if it stands for a missing value."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
    return "" if text in BLANKS else without_zero_decimals(text)


def without_zero_decimals(text: str) -> str:
    """Return a whole number without the decimals that spreadsheets add, and any other text as it is."""
    return WHOLE_NUMBER.sub(r"\1", text) if text.endswith("0") else text


def parse_eye(cell: str) -> str:
    """Return "left", "right", or an empty string."""
    return EYES.get(plain(cell).removesuffix(" eye"), "")


def parse_eyes(cells: pd.Series) -> pd.Series:
    return cells.map(parse_eye)


def parse_sexes(cells: pd.Series) -> pd.Series:
    """Return "female" or "male" for each cell, or its own text if it is neither."""
    return cells.map(lambda cell: SEXES.get(plain(cell), plain(cell)))


def parse_ages(cells: pd.Series) -> pd.Series:
    """Return whole years as text, which is empty where a cell holds no age."""
    numbers = cells.map(lambda cell: re.sub(r"\s*y[a-z]*$", "", plain(cell)).replace(",", "."))
    years = pd.to_numeric(numbers, errors="coerce")
    return years.map(lambda age: str(int(age)) if 0 <= age < MAX_AGE else "").astype(str)


def parse_patients(cells: pd.Series) -> pd.Series:
    """Return the identifiers, which are empty where missing. One that a spreadsheet has rounded is an error."""
    rounded = cells[cells.str.fullmatch(SCIENTIFIC_NOTATION)]
    if len(rounded):
        raise OcuflowError(
            f"{rounded.index[0]}: a spreadsheet has rounded the patient identifier to {rounded.iloc[0]}; "
            "export that column as text"
        )
    return cells.map(lambda cell: without_zero_decimals(cell) if plain(cell) else "")


def parse_splits(cells: pd.Series) -> pd.Series:
    """Return "train", "val", "test" or an empty string for each cell. Any other value is an error."""
    meanings = SPLIT_NAMES | {"": ""}
    splits = cells.map(lambda cell: meanings.get(plain(cell)))
    invalid = cells[splits.isna()]
    if len(invalid):
        raise OcuflowError(f"{invalid.index[0]}: expected a split of train, val or test, found {invalid.iloc[0]!r}")
    return splits


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, which is plural unless there is one."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
