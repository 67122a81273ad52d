"""From what a source lists to the manifest: each image checked, each patient in one split."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow.data import manifest as m
from ocuflow.data.inspection import inspect_images
from ocuflow.data.sample import GENERATED_MARK
from ocuflow.data.settings import Modality, SplitRule
from ocuflow.data.sources import Source
from ocuflow.data.split import assign_splits
from ocuflow.runtime.quality import Quality

NEARLY_ALL = 0.9  # a trait that this share of a dataset has is required of the rest
SAMPLE = "Sample: the images are generated, so results say nothing about real eyes."
ANONYMOUS = "The data has no patient identifiers: one patient may be in several splits, and scores may be too high."


@dataclass(frozen=True)
class Intake:
    source: Source
    modality: Modality
    manifest: pd.DataFrame
    copies: np.ndarray  # pairs of manifest rows
    traits: tuple[str, ...]
    has_patients: bool
    given_split: bool
    decoded: int

    @property
    def generated(self) -> bool:
        return (self.source.root / GENERATED_MARK).exists()

    @property
    def caveats(self) -> list[str]:
        """What every result from this data must say."""
        return [text for text, applies in ((SAMPLE, self.generated), (ANONYMOUS, not self.has_patients)) if applies]


def take_in(source: Source, modality: Modality, rule: SplitRule, memory: Path | None = None) -> Intake:
    manifest = source.manifest.copy()
    inspection = inspect_images(source.root, m.usable(manifest).image.tolist(), modality, memory)
    facts = inspection.facts.reindex(manifest.image).fillna("").set_axis(manifest.index)
    for column in "patient", "eye", "age", "sex", "camera", "width", "height", "digest":
        manifest[column] = manifest[column].where(manifest[column] != "", facts[column])

    manifest = m.leave_out(manifest, facts.error != "", f"{m.UNREADABLE}: " + facts.error)
    shares = m.indicators(facts.traits[(manifest.status == m.OK) & (facts.fault == "")]).mean()
    traits = tuple(shares.index[shares >= NEARLY_ALL])
    qualities = map(Quality, facts.fault, (tuple(cell.split(";")) for cell in facts.traits))
    refusals = pd.Series([quality.refusal(traits) for quality in qualities], manifest.index, dtype=str)
    manifest = m.leave_out(manifest, refusals != "", f"{m.UNGRADABLE}: " + refusals)

    if has_patients := bool((manifest.patient != "").any()):
        manifest = m.leave_out(manifest, manifest.patient == "", m.NO_PATIENT)
    else:  # by content, so that moving a file to another class or folder keeps its split
        manifest["patient"] = ("image-" + manifest.digest.str[:16]).where(manifest.digest != "", "")
    copies = _copies(facts[manifest.status == m.OK])
    given_split = bool((manifest.split != "").any())
    manifest = assign_splits(manifest, rule, copies)
    return Intake(source, modality, manifest, copies, traits, has_patients, given_split, inspection.decoded)


def _copies(facts: pd.DataFrame) -> np.ndarray:
    first: dict[str, int] = {}
    for row, digest in zip(facts.index, facts.digest, strict=True):
        first.setdefault(digest, row)
    pairs = {
        (min(row, first[other]), max(row, first[other]))
        for row, digest, copy_of in zip(facts.index, facts.digest, facts.copy_of, strict=True)
        for other in ([digest] if first[digest] != row else copy_of.split(";"))
        if other in first
    }
    return np.array(sorted(pairs), int).reshape(-1, 2)
