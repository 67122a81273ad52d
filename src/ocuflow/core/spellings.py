"""The many spellings of a few values."""

import re
import unicodedata

import pandas as pd

from ocuflow.core.errors import OcuflowError

BLANKS = {"", "-", "--", "\u2013", "\u2014", "?", "na", "n/a", "#n/a", "nan", "null", "unknown"}
EYES = dict.fromkeys(("l", "left", "os", "oi", "le"), "left") | dict.fromkeys(("r", "right", "od", "re"), "right")
SEXES = dict.fromkeys(("f", "female", "woman", "w"), "female") | dict.fromkeys(("m", "male", "man"), "male")
WHOLE_NUMBER = re.compile(r"^(-?\d+)[.,]0{1,2}$")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def plain(text: str) -> str:
    """Lower case, single spaces, and a whole number without the decimals that spreadsheets add."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
    return "" if text in BLANKS else whole(text)


def whole(text: str) -> str:
    return WHOLE_NUMBER.sub(r"\1", text) if text.endswith("0") else text


def eye(cell: str) -> str:
    return EYES.get(plain(cell).removesuffix(" eye"), "")


def eyes(cells: pd.Series) -> pd.Series:
    return cells.map(eye)


def sexes(cells: pd.Series) -> pd.Series:
    return cells.map(lambda cell: SEXES.get(plain(cell), plain(cell)))


def ages(cells: pd.Series) -> pd.Series:
    numbers = cells.map(lambda cell: re.sub(r"\s*y[a-z]*$", "", plain(cell)).replace(",", "."))
    years = pd.to_numeric(numbers, errors="coerce")
    return years.map(lambda age: str(int(age)) if 0 <= age < 130 else "").astype(str)


def patients(cells: pd.Series) -> pd.Series:
    if (rounded := cells[cells.str.fullmatch(r"\d[.,]\d+[eE]\+\d+")]).size:
        raise OcuflowError(
            f"{rounded.index[0]}: a spreadsheet has rounded the patient identifier to {rounded.iloc[0]}; "
            "export that column as text"
        )
    return cells.map(lambda cell: whole(cell) if plain(cell) else "")


def splits(cells: pd.Series) -> pd.Series:
    named = cells.map(lambda cell: (SPLIT_NAMES | {"": ""}).get(plain(cell)))
    if (strange := cells[named.isna()]).size:
        raise OcuflowError(f"{strange.index[0]}: expected a split of train, val or test, found {strange.iloc[0]!r}")
    return named
