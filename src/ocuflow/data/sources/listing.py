"""One sheet of a table as a row per image, however it lays its images and eyes out."""

from dataclasses import dataclass, field
from itertools import chain
from posixpath import basename, dirname, join, splitext

import pandas as pd

from ocuflow.core.spellings import SPLIT_NAMES, parse_eyes, plain
from ocuflow.data.settings import Layout
from ocuflow.data.sources import columns
from ocuflow.data.sources.messages import NONE, listed, option, single_option
from ocuflow.data.sources.names import SourceFiles, eye_in
from ocuflow.data.sources.tables import column_key

# Columns that are added to a sheet. No cell begins with a space, so no header can.
EYE = " eye"
PAIR = " pair"
IMAGES = " images"
SIDES = ("left", "right")

Pairs = dict[str, dict[str, str]]  # columns by what their names share, and then by eye


@dataclass(frozen=True)
class Listing:
    file: str
    place: str  # the file, and the sheet in it
    rows: pd.DataFrame  # a column of cells per role; without `image`, the files are found by patient and eye
    labels: pd.DataFrame  # a column per label, or none in a table that only says who is who
    label_columns: tuple[str, ...]  # as the sheet spells them
    titles: dict[str, str]  # what to call each role and label in a message; empty if no column states it
    guessed: bool  # whether the columns of labels were chosen without a usual name or an option
    label_doubt: str = ""  # asks which columns hold labels, if that is not clear
    may_have_labels: bool = False  # whether that doubt has an answer to suggest
    understood: list[str] = field(default_factory=list)
    doubts: dict[str, str] = field(default_factory=dict)  # by the role that an unused column may have


def read_listing(file: str, sheet: pd.DataFrame, layout: Layout, pictures: SourceFiles) -> Listing | None:
    """Return the sheet's images with their roles and labels, or None if it names neither images nor patients."""
    place = join(dirname(file), sheet.attrs["file"])
    understood = ["It has no header."] if sheet.attrs.get("headerless") else []
    named = columns.find_roles(sheet, layout)
    pairs = {} if "image" in named and columns.find_labels(sheet, layout) else _pairs(sheet)
    roles, pairs = _find_images(sheet, named, pairs, layout, pictures)
    if not roles:
        return None
    if "image" not in roles:
        understood.append("It names no files, so they are found by the patient and eye in their names.")
    is_told_by_cells = roles.get("image") not in (named.get("image"), None, IMAGES)
    if is_told_by_cells:
        understood.append(f"The cells of {roles['image']!r} name files.")

    titles = {name: f"column {name!r}" for name in sheet.columns}
    titles |= {shared: f"columns {pair['left']!r} and {pair['right']!r}" for shared, pair in pairs.items()}
    if pairs:
        sheet = _by_eye(sheet, pairs, roles, pictures)
    shared_names: dict[str, str] = {}
    for shared, pair in pairs.items():
        shared_names |= {column_key(name): shared for name in pair.values()}
    wanted = tuple(dict.fromkeys(shared_names.get(column_key(name), name) for name in layout.labels))
    free = columns.free_columns(sheet, [*roles.values(), *_paired_columns(pairs), EYE, PAIR])
    labels = columns.find_labels(sheet, layout.model_copy(update={"labels": wanted}))
    guessed = not labels and not wanted
    likely, possible = columns.possible_labels(sheet, free) if guessed else ([], [])
    if likely and not possible:
        labels = {name: name for name in likely}
    unused = [name for name in free if name not in labels.values()]

    if not labels and is_told_by_cells and sheet[roles["image"]].str.fullmatch(r"\d*").all():
        roles = {"image": roles["image"]}  # any table may have such numbers, so what else it says is not believed
    if layout.patient_pattern and not layout.patient and "image" in roles and "patient" in roles:
        unused.append(roles.pop("patient"))
    doubts = _role_doubts(sheet, roles, unused, layout)
    described = [f"{role} in {titles[name]}" for role, name in roles.items()]
    if labels:
        described.append("labels in " + " and ".join(titles[name] for name in labels.values()))

    if "image" not in roles and "eye" not in roles and EYE not in sheet:
        eye = eye_in(" ".join(labels.values())) or eye_in(place)
        sheet = sheet.assign(**{EYE: eye})
        understood.append(f"By its names, it is about {eye} eyes." if eye else "A row holds for both eyes.")
    if EYE in sheet:
        roles.setdefault("eye", EYE)
    if PAIR in sheet and "patient" not in roles and not layout.patient_pattern:
        roles["patient"] = PAIR
        understood.append("The two images in a row are one patient's eyes.")
    if unused:
        understood.append(f"Not used: {listed(unused)}.")

    return Listing(
        file,
        place,
        rows=pd.DataFrame({role: sheet[name] for role, name in roles.items()}),
        labels=pd.DataFrame({label: sheet[name] for label, name in labels.items()}, sheet.index),
        label_columns=tuple(labels.values()),
        titles={key: titles.get(name, "") for key, name in (roles | labels).items()},
        guessed=guessed,
        label_doubt=_which_labels(place, likely, possible, free) if guessed else "",
        may_have_labels=bool(possible),
        understood=[" ".join([f"Table {place}: {', '.join(described)}.", *understood])],
        doubts=doubts,
    )


def _pairs(sheet: pd.DataFrame) -> Pairs:
    """Return the left and right columns, by a name that no other column has."""
    pairs = {shared or "label": pair for shared, pair in columns.eye_pairs(sheet).items()}
    return {shared: pair for shared, pair in pairs.items() if columns.column_name(sheet, [shared]) is None}


def _paired_columns(pairs: Pairs) -> list[str]:
    return list(chain.from_iterable(pair.values() for pair in pairs.values()))


def _find_images(
    sheet: pd.DataFrame, roles: dict[str, str], pairs: Pairs, layout: Layout, pictures: SourceFiles
) -> tuple[dict[str, str], Pairs]:
    """Return the roles with the column of images, or else of patients; or no roles if neither is there.

    Among the pairs that come back, one that names files is called IMAGES.
    """
    if layout.image or _names_files(sheet, roles.get("image"), pictures):
        return (roles if "image" in roles else {}), pairs
    for shared, pair in pairs.items():
        if _names_files(sheet, pair["left"], pictures):
            others = {name: other for name, other in pairs.items() if name != shared}
            return roles | {"image": IMAGES}, others | {IMAGES: pair}

    taken = _paired_columns(pairs)
    taken += [name for role, name in roles.items() if role != "patient"]
    image = columns.find_image_column(sheet, columns.free_columns(sheet, taken), pictures) or roles.get("image")
    if image:
        return roles | {"image": image}, pairs
    patient = roles.get("patient") or _find_patient_column(sheet)
    if patient and any(map(pictures.by_patient.find, sheet[patient].unique())):
        return roles | {"patient": patient}, pairs
    return {}, pairs


def _names_files(sheet: pd.DataFrame, name: str | None, pictures: SourceFiles) -> bool:
    """Return whether a column names files. Grades do not, even where files are numbered."""
    if name is None:
        return False
    return any(map(pictures.index.find, sheet[name])) and not _is_few_numbers(sheet[name])


def _is_few_numbers(column: pd.Series) -> bool:
    values = column[column != ""]
    return bool(values.str.fullmatch(r"\d").all()) and 2 * values.nunique() < len(values)


def _find_patient_column(sheet: pd.DataFrame) -> str | None:
    names = columns.free_columns(sheet, ())
    return next((name for name in names if columns.is_patient_name(name) or column_key(name) == "id"), None)


def _by_eye(sheet: pd.DataFrame, pairs: Pairs, roles: dict[str, str], pictures: SourceFiles) -> pd.DataFrame:
    """Return the sheet with a row per eye, and with one column in place of each left and right pair."""
    sides = []
    for eye in SIDES:
        side = sheet.assign(**{shared: sheet[pair[eye]] for shared, pair in pairs.items()}, **{EYE: eye})
        sides.append(side)
    left, right = sides
    image = roles.get("image")
    if image is None or image in pairs:  # a row is a patient
        both = pd.concat([left.set_axis(left.index + ", left eye"), right.set_axis(right.index + ", right eye")])
        if image:
            first = left[image].where(left[image] != "", right[image])
            names = first.map(lambda name: splitext(basename(name.replace("\\", "/")))[0].casefold())
            both[PAIR] = 2 * [f"pair-{name}" for name in names]
        both.attrs = sheet.attrs
        return both

    # A row is an image, whose eye is stated, or has the only filled cells, or is in its name.
    has_left = (left[list(pairs)].map(plain) != "").any(axis=1)
    has_right = (right[list(pairs)].map(plain) != "").any(axis=1)
    eyes = parse_eyes(sheet[roles["eye"]]) if "eye" in roles else pd.Series("", sheet.index)
    eyes = eyes.mask((eyes == "") & (has_left != has_right), has_left.map({True: "left", False: "right"}))
    eyes = eyes.mask(eyes == "", sheet[image].map(lambda name: _eye_of_file(name, pictures)))
    merged = left.copy()
    for shared in pairs:
        merged[shared] = left[shared].where(eyes == "left", right[shared].where(eyes == "right", ""))
    return merged.assign(**{EYE: eyes})


def _eye_of_file(name: str, pictures: SourceFiles) -> str:
    found = [pictures.by_patient.names.get(file) for file in pictures.index.find(name)]
    return found[0].eye if found and found[0] else ""


def _which_labels(place: str, likely: list[str], possible: list[str], free: list[str]) -> str:
    """Return the question to ask unless the labels are just the columns that are named like labels."""
    if likely and not possible:
        return ""
    if not possible:
        others = f"; it has {listed(free)}" if free else ""
        return f"{place}: found no column of labels{others}. Name one with --labels"
    choices = [option("labels", *likely), option("labels", *[name for name in free if name in likely + possible])]
    if len(possible) > 4 * len(likely):  # a column per finding, most of them abbreviated
        choices.reverse()
    choices = choices if likely else choices[:1]
    return f"{place}: it is not clear which columns hold labels; name them, as in {' or '.join(choices)}"


def _role_doubts(sheet: pd.DataFrame, roles: dict[str, str], unused: list[str], layout: Layout) -> dict[str, str]:
    """Return a doubt for each role that has no column, if one that is not used looks the part."""
    candidates = {}
    for name in reversed(unused):
        filled = sheet[name][sheet[name] != ""]
        is_repeated_id = column_key(name) == "id" and filled.duplicated().any() and EYE not in sheet
        if (columns.is_patient_name(name) or is_repeated_id) and not layout.patient_pattern:
            candidates["patient"] = name
        values = {plain(cell) for cell in filled.unique()}
        if len(values) > 1 and values <= set(SPLIT_NAMES):
            candidates["split"] = name
    return {
        role: f"column {name!r} may hold each image's {role}; say so with {single_option(role, name)}, "
        f"or that it does not with {single_option(role, NONE)}"
        for role, name in candidates.items()
        if role not in roles and not getattr(layout, role)
    }
