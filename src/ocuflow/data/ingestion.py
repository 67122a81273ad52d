"""From what a source lists to the manifest: each image checked, each patient in one split."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow.data.graded_patients import with_graded_patients
from ocuflow.data.identities import Identities
from ocuflow.data.inspection import PACKED_FIELDS, inspect_images
from ocuflow.data.manifest import MISSING, NO_PATIENT, OK, UNGRADABLE, UNREADABLE, causes, indicators, leave_out
from ocuflow.data.sample import GENERATED_MARK
from ocuflow.data.settings import Modality
from ocuflow.data.sources import Source
from ocuflow.data.split import leave_out_leaks, propose_splits
from ocuflow.data.visits import split_identifiers
from ocuflow.inference import people
from ocuflow.inference.cameras import SIGNATURE_LENGTH
from ocuflow.inference.refusal import Quality
from ocuflow.inference.sources import find_cameras, name_sources

NEARLY_ALL = 0.9  # a trait that this share of a dataset has is required of the rest
ANONYMOUS_PREFIX = "image-"  # of the patient that an image without one stands for

SAMPLE = "Sample: the images are generated, so results say nothing about real eyes."
MAY_LEAK = "one patient may be in several splits, and scores may be too high."
ANONYMOUS = f"The data has no patient identifiers: {MAY_LEAK}"
PARTLY_ANONYMOUS = f"Some of the data has no patient identifiers: {MAY_LEAK}"
DOUBTFUL = f"Patients are guessed from names that may count images or visits: {MAY_LEAK}"


@dataclass(frozen=True)
class IngestedDataset:
    """A source whose images have all been opened, given to patients and split."""

    source: Source
    modality: Modality
    manifest: pd.DataFrame
    pictures: pd.Series  # of the manifest's rows, as `identities` names them
    signatures: np.ndarray  # of the rows' cameras; NaN for an image that could not be read
    copies: np.ndarray  # pairs of manifest rows
    identities: Identities  # with this source in it
    traits: tuple[str, ...]  # what nearly all of its images look like, which a model then requires
    understood: tuple[str, ...]  # of patients and eyes
    caveats: tuple[str, ...]  # what every result from this data must say
    decoded: int  # how many images were not in the cache

    @property
    def generated(self) -> bool:
        return SAMPLE in self.caveats

    @property
    def given_split(self) -> bool:
        return bool((self.source.manifest.split != "").any())


def build_manifest(
    source: Source,
    modality: Modality,
    pattern: str | None = None,
    identities: Identities | None = None,
    cache: Path | None = None,
) -> IngestedDataset:
    """Return the source with its images checked and split. `identities` has the split rule and earlier exports."""
    identities = identities or Identities()
    manifest = source.manifest.copy()
    is_there = causes(manifest) != MISSING
    inspection = inspect_images(source.root, manifest.image[is_there].tolist(), modality, cache)
    metadata = inspection.metadata.reindex(manifest.image).set_axis(manifest.index)
    metadata = metadata.fillna(dict.fromkeys(PACKED_FIELDS, b"")).fillna("")
    for column in "age", "sex", "camera", "width", "height", "digest":
        manifest[column] = manifest[column].where(manifest[column] != "", metadata[column])
    manifest, traits = _leave_out_bad_images(manifest, metadata)
    signatures = _unpack_signatures(metadata.camera_signature)
    manifest["source"] = name_sources(manifest, find_cameras(signatures, modality))

    found = identify_patients(source, metadata, pattern)
    manifest, caveats = _name_patients(manifest, found, metadata)
    if (source.root / GENERATED_MARK).exists():
        caveats.insert(0, SAMPLE)

    copies = _copies(metadata[manifest.status == OK])
    # An image that is left out now may have been trained on, and so ties its copies to its split.
    all_copies = _copies(metadata[(metadata.digest != "") & (metadata.fault == "")])
    images = manifest[["digest", "patient", "identifier"]].assign(
        descriptor=metadata.descriptor,
        picture=identities.pictures(metadata).where(metadata.fault == "", ""),  # black frames are all alike
        scope=found.scope.where(~found.basis.isin(people.GUESSES), ""),
        given=manifest.split,
    )
    persons, past = identities.recall(images, all_copies)
    splits = propose_splits(manifest, identities.rule, past)
    manifest = leave_out_leaks(manifest, splits, persons, past)
    manifest["group"] = manifest.patient.map(people.patient_key).groupby(persons).transform("first")
    images = images.assign(person=persons, split=splits, used=manifest.status == OK)

    return IngestedDataset(
        source=source,
        modality=modality,
        manifest=manifest,
        pictures=images.picture,
        signatures=signatures,
        copies=copies,
        identities=identities.extended(images[(images.picture != "") & (images.patient != "")]),
        traits=traits,
        understood=tuple(people.describe(found[is_there])),
        caveats=tuple(caveats),
        decoded=inspection.decoded,
    )


def _unpack_signatures(packed: pd.Series) -> np.ndarray:
    signatures = np.full((len(packed), SIGNATURE_LENGTH), np.nan, np.float32)
    signatures[packed.map(len) > 0] = np.frombuffer(b"".join(packed), np.float32).reshape(-1, SIGNATURE_LENGTH)
    return signatures


def _leave_out_bad_images(manifest: pd.DataFrame, metadata: pd.DataFrame) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Return the manifest, and the traits that nearly all of its images have."""
    manifest = leave_out(manifest, metadata.error != "", f"{UNREADABLE}: " + metadata.error)
    shares = indicators(metadata.traits[(manifest.status == OK) & (metadata.fault == "")]).mean()
    traits = tuple(shares.index[shares >= NEARLY_ALL])
    qualities = [Quality(row.fault, tuple(row.traits.split(";"))) for row in metadata[["fault", "traits"]].itertuples()]
    refusals = pd.Series([quality.refusal(traits) for quality in qualities], manifest.index, dtype=str)
    return leave_out(manifest, refusals != "", f"{UNGRADABLE}: " + refusals), traits


def identify_patients(source: Source, metadata: pd.DataFrame, pattern: str | None) -> pd.DataFrame:
    """Return `people.identify`'s table for a source. `metadata` has what was found in each row's file."""
    statements = source.manifest[["image", "patient", "site", "eye"]].assign(
        header_patient=metadata.patient,
        header_issuer=metadata.issuer,
        header_eye=metadata.eye,
        unreadable=metadata.error != "",
    )
    is_graded = statements.image.isin(source.graded)
    found = people.identify(statements[~is_graded], pattern, indicators(source.manifest.labels).columns)
    return with_graded_patients(found, statements[is_graded])


def _name_patients(
    manifest: pd.DataFrame, found: pd.DataFrame, metadata: pd.DataFrame
) -> tuple[pd.DataFrame, list[str]]:
    """Return the manifest with its patients and eyes, and the caveats that they call for."""
    manifest = manifest.assign(patient=found.patient, identifier=split_identifiers(found), eye=found.eye)
    is_usable = manifest.status == OK
    is_nameless = found.patient == ""
    caveats = [DOUBTFUL] if people.doubts(found[is_usable]) else []
    if found.basis.isin([people.TABLE, people.PATTERN]).any():  # then a gap is a fault, and could hide a leak
        return leave_out(manifest, is_nameless, NO_PATIENT), caveats

    # Each stands for a patient, split by its pixels, so that neither its name nor its tags decide.
    stands_alone = is_nameless & (metadata.digest != "")
    manifest["patient"] = manifest.patient.mask(stands_alone, ANONYMOUS_PREFIX + metadata.digest.str[:16])
    manifest["identifier"] = manifest.identifier.mask(stands_alone, ANONYMOUS_PREFIX + metadata.pixels.str[:16])
    if is_nameless[is_usable].any():
        caveats.append(ANONYMOUS if is_nameless[is_usable].all() else PARTLY_ANONYMOUS)
    return manifest, caveats


def _copies(metadata: pd.DataFrame) -> np.ndarray:
    """Return the pairs of rows that are the same file or were found to be copies."""
    rows = list(zip(metadata.index.tolist(), metadata.digest.tolist(), metadata.copy_of.tolist(), strict=True))
    first_rows: dict[str, int] = {}
    for row, digest, _ in rows:
        first_rows.setdefault(digest, row)
    pairs = set()
    for row, digest, copy_of in rows:
        is_repeated_file = first_rows[digest] != row
        originals = [digest] if is_repeated_file else copy_of.split(";")
        for original in originals:
            if original in first_rows:
                pairs.add(tuple(sorted((row, first_rows[original]))))
    return np.array(sorted(pairs), int).reshape(-1, 2)
