"""Reading and checking an export, as `ocuflow data check` and `ocuflow data add` both begin."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError
from ocuflow.core.frames import write_csv
from ocuflow.data.fetching import delivered
from ocuflow.data.identities import Identities
from ocuflow.data.ingestion import IngestedDataset, build_manifest
from ocuflow.data.inspection import detect_modality
from ocuflow.data.manifest import SPLITS, usable
from ocuflow.data.settings import Dataset, Format, Layout, Limits, Modality, SplitRule
from ocuflow.data.sources import MODALITIES, Source, read_source
from ocuflow.pipeline.datasets.records import read_identities
from ocuflow.pipeline.outputs import check_outputs
from ocuflow.pipeline.workspace import Workspace

if TYPE_CHECKING:
    from ocuflow.data.checking import CheckResult

# Among few images, chance may leave a split with one class. A new dataset then takes another seed.
MAX_RESEEDED_IMAGES = 500
SEEDS = 10


@dataclass(frozen=True)
class Export:
    """A folder of labelled images, with what the user has said about it."""

    root: Path
    format: Format
    layout: Layout
    modality: Modality | None
    limits: Limits

    @classmethod
    def at(cls, path: Path, format: Format, layout: Layout, modality: Modality | None, **limits: float | None) -> Self:
        """Return the export at `path`, which is its folder, or the table or archive in that."""
        if path.is_file():
            layout = layout.model_copy(update={"file": path.name})
        given = {name: share for name, share in limits.items() if share is not None}
        return cls(path.parent if path.is_file() else path, format, layout, modality, Limits(**given))

    def with_defaults_of(self, dataset: Dataset) -> Self:
        """Return the export with a dataset's settings wherever the user has given none. Its table may be renamed."""
        stored = dataset.layout
        if self.layout.tables or not (stored.file and (self.root / stored.file).is_file()):
            stored = stored.model_copy(update={"file": None})
        layout = stored.model_copy(update=self.layout.model_dump(exclude_defaults=True))
        limits = dataset.limits.model_copy(update=self.limits.model_dump(exclude_unset=True))
        return replace(self, layout=layout, modality=self.modality or dataset.modality, limits=limits)

    def read(self, needs_tasks: bool) -> Source:
        """Print what the tables and folders are taken to mean. A doubtful task stops it, if tasks are needed."""
        source = read_source(self.root, self.format, self.layout)
        for line in source.understood:
            out.print(line)
        if source.doubts and needs_tasks:
            raise OcuflowError("\n".join(source.doubts), private=False)
        return source

    def check(self, source: Source, identities: Identities, cache: Path, is_new: bool) -> "CheckResult":
        """Open every image, split, validate, and print the audit."""
        from ocuflow.data.checking import check  # slow to import, and a faulty table is to be reported at once
        from ocuflow.reporting.audit import print_audit

        modality = self.modality or MODALITIES.get(self.format)
        modality = modality or detect_modality(self.root, usable(source.manifest).image.tolist())

        def split_by(rule: SplitRule) -> IngestedDataset:
            return build_manifest(source, modality, self.layout.patient_pattern, replace(identities, rule=rule), cache)

        ingested = split_by(identities.rule)
        if is_new and not _splits_have_classes(ingested) and len(ingested.manifest) <= MAX_RESEEDED_IMAGES:
            reseeded = (split_by(SplitRule(seed=seed)) for seed in range(1, SEEDS))
            ingested = replace(next(filter(_splits_have_classes, reseeded), ingested), decoded=ingested.decoded)
            seed = ingested.identities.rule.seed
            if seed:
                out.print(f"Split: seed {seed}, the first that puts two classes in every split of so few patients.")
        result = check(ingested, self.limits)
        print_audit(result)
        return result


def _splits_have_classes(ingested: IngestedDataset) -> bool:
    classes = usable(ingested.manifest).groupby("split").labels.nunique()
    return bool((classes.reindex(SPLITS, fill_value=0) >= 2).all())


def check_export(export: Export, manifest: str | None, report: str | None, endpoint_url: str | None) -> None:
    """Check an export, and write its manifest and audit page if asked. Pictures on record keep their split."""
    from ocuflow.reporting.audit import write_audit_page

    source = export.read(needs_tasks=True)
    inputs = [export.root / file for file in (*source.files, *source.manifest.image)]
    check_outputs({"--out": manifest, "--report": report}, inputs, endpoint_url)
    workspace = Workspace.find()
    identities = read_identities(workspace, "", SplitRule()) if workspace else Identities()
    with tempfile.TemporaryDirectory() as cache:
        result = export.check(source, identities, Path(cache), is_new=True)
    if manifest:
        with delivered(manifest, endpoint_url) as path:
            write_csv(result.ingested.manifest, path)
    if report:
        with delivered(report, endpoint_url) as path:
            write_audit_page(result, export.root.resolve().name, path)
    result.require_valid()
