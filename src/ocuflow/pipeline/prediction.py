"""What `ocuflow predict` does: from paths to tables, heatmaps and a page, with every file accounted for."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ocuflow.core.console import progress
from ocuflow.core.errors import OcuflowError
from ocuflow.core.frames import write_csv
from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.fetching import delivered, fetch
from ocuflow.explain.explainer import Explainer
from ocuflow.explain.explanations import Explanations, check_overlays, earlier_overlays
from ocuflow.explain.methods import Method
from ocuflow.inference import patients
from ocuflow.inference.card import Card
from ocuflow.inference.files import IMAGE_SUFFIXES, file_kind
from ocuflow.inference.headers import Header, read_header
from ocuflow.inference.listing import as_text, find_files
from ocuflow.inference.model import Model
from ocuflow.inference.people import describe
from ocuflow.pipeline.acceleration import accelerate
from ocuflow.pipeline.loading import load_model, user_networks
from ocuflow.pipeline.outputs import check_folder, check_outputs
from ocuflow.pipeline.workspace import Workspace

MAX_PAGE_IMAGES = 10_000  # a page holds its images, and a browser holds the page


@dataclass(frozen=True)
class Outputs:
    """Files or s3:// addresses, and a folder for heatmaps."""

    results: str
    per_patient: str | None = None
    odir_submission: str | None = None
    report: str | None = None
    heatmaps: Path | None = None

    @property
    def files(self) -> dict[str, str]:
        """Return the files that are wanted, by the option that names them."""
        options = {
            "--out": self.results,
            "--per-patient": self.per_patient,
            "--odir-submission": self.odir_submission,
            "--report": self.report,
        }
        return {option: location for option, location in options.items() if location is not None}


def predict(
    model_name: str,
    paths: Sequence[str],
    outputs: Outputs,
    scratch: Path,
    method: Method | None = None,
    patient_pattern: str | None = None,
    endpoint_url: str | None = None,
    grade: Callable[[Model, Mapping[str, Path]], pd.DataFrame] | None = None,
) -> list[str]:
    """Grade the images at `paths`, write `outputs`, and return a summary. Objects on S3 are fetched to `scratch`.

    `grade` makes the table in place of the model alone, for a caller that knows some rows. It gives no heatmaps.
    """
    check_outputs(outputs.files, endpoint_url=endpoint_url)
    if outputs.heatmaps:
        check_folder("--heatmaps", outputs.heatmaps, outputs.files.values())
    files, skipped = _find(paths, outputs, scratch, endpoint_url)
    model = load_model(model_name)
    card = model.card
    spec = card.spec
    for name in earlier_overlays(files, spec.findings):
        skipped.append(files.pop(name))
    _check_request(paths, files, outputs, spec)

    needs_patients = bool(outputs.per_patient or outputs.odir_submission)
    headers = _read_headers(files) if needs_patients or outputs.report else {}
    if needs_patients:
        _require_patients_early(model, files, patients.find_people(headers, patient_pattern, spec))

    explained = None
    if outputs.heatmaps or outputs.report:
        explainer = Explainer(model, method, user_networks(Workspace.find()))
        explained = Explanations(explainer, outputs.heatmaps, bool(outputs.report))
    else:  # heatmaps come from the packaged network, which would then run anyway
        model = accelerate(model)
    if grade:
        table = grade(model, files)
    else:
        results = explained.read_all(files) if explained else model.read_all(files.values())
        table = model.table(list(files), progress(results, "Grading", len(files)))
    if explained:
        table = explained.add_to(table)
    _write_table(table, outputs.results, endpoint_url)

    images = table.drop_duplicates("image")
    summary = [f"{model.name}: {_counts(images.status)}.", f"Decisions: {_counts(images.decision)}."]
    unfamiliar = (~images.familiar).sum()
    if unfamiliar:
        summary.append(f"From an unfamiliar camera, and so not cleared: {unfamiliar:,}; see `ocuflow calibrate`.")
    if needs_patients or outputs.report:
        unreadable = set(table.image[table.status == "unreadable"])
        people = patients.find_people(headers, patient_pattern, spec, unreadable)
        summary += _write_patients(table, people, card, explained, outputs, endpoint_url)
    if skipped:
        summary.append(
            f"Skipped as not being pictures to grade: {len(skipped):,} of {len(files) + len(skipped):,} files."
        )
    written = ", ".join(map(as_text, outputs.files.values()))
    return [" ".join([*summary, f"Wrote {written}"]), *card.caveats, *card.calibration.caveats]


def _find(
    paths: Sequence[str], outputs: Outputs, scratch: Path, endpoint_url: str | None
) -> tuple[dict[str, Path], list[Path]]:
    """Return the files that get a row, by the name that the row shows, and the files that are skipped."""
    mirrors = {fetch(path, scratch, endpoint_url): path for path in paths if path.startswith("s3://")}
    folders = {url: folder for folder, url in mirrors.items()}
    local = [folders.get(path, Path(path)) for path in paths]
    for path in local:  # an absent image is one unreadable row, but an absent folder is a mistake
        if not path.exists() and (len(paths) == 1 or path.suffix.lower() not in IMAGE_SUFFIXES):
            raise OcuflowError(f"{as_text(path)}: no such file or folder")

    listing = find_files(local)
    # When a command is run again, `*` names what it wrote the first time.
    written = {os.path.abspath(location) for location in outputs.files.values()}
    again = {path for path in local if os.path.abspath(path) in written}
    files = {_shown_name(file, mirrors): file for file in listing.files if file not in again}
    return files, [*listing.skipped, *again]


def _shown_name(file: Path, mirrors: Mapping[Path, str]) -> str:
    for folder, url in mirrors.items():
        if file.is_relative_to(folder):
            name = file.relative_to(folder).as_posix()
            is_one_object = url.removeprefix("s3://").endswith(f"/{name}")
            return url if is_one_object else f"{url.rstrip('/')}/{name}"
    return as_text(file)


def _check_request(paths: Sequence[str], files: Mapping[str, Path], outputs: Outputs, spec: TaskSpec) -> None:
    if not files:
        raise OcuflowError(f"no images in {', '.join(map(as_text, paths))}")
    if outputs.report and len(files) > MAX_PAGE_IMAGES:
        raise OcuflowError(f"--report takes at most {MAX_PAGE_IMAGES:,} images, found {len(files):,}")
    if outputs.odir_submission:
        patients.require_odir(spec)
    if outputs.heatmaps:
        check_overlays(outputs.heatmaps, files, spec.findings)


def _read_headers(files: Mapping[str, Path]) -> dict[str, Header]:
    """Return the header of each file that may be an eye. A table among the paths makes nobody incomplete."""
    return {name: read_header(path) for name, path in files.items() if file_kind(path) != "other"}


def _require_patients_early(model: Model, files: Mapping[str, Path], people: pd.DataFrame) -> None:
    """If no file has a patient, stop at the first that can be graded, and not after the last."""
    if (people.patient == "").all():
        for name in people.index:
            if model.read(files[name]).status == "ok":
                patients.require_patients(people.patient[[name]])


def _write_patients(
    table: pd.DataFrame,
    people: pd.DataFrame,
    card: Card,
    explained: Explanations | None,
    outputs: Outputs,
    endpoint_url: str | None,
) -> list[str]:
    """Write the outputs that go by patient, and return sentences on how patients were told."""
    eyes = table[table.image.isin(people.index)]
    patient_of_row = eyes.image.map(people.patient).astype(str)
    side_of_row = eyes.image.map(people.eye).astype(str)
    both_eyes = card.calibration.both_eyes
    rows = patients.per_patient(eyes, patient_of_row, card.spec, side_of_row, both_eyes)
    notes = []
    if outputs.report and explained:
        from ocuflow.reporting.worklist import build_worklist, write_worklist  # slow to import

        notes = write_worklist(outputs.report, build_worklist(card, table, people, rows), explained.files, endpoint_url)
    if outputs.per_patient or outputs.odir_submission:
        patients.require_patients(people.patient[people.index.isin(eyes.image[eyes.status == "ok"])])
    if outputs.per_patient:
        _write_table(rows, outputs.per_patient, endpoint_url)
    if outputs.odir_submission:
        submission = patients.odir_submission(eyes, patient_of_row, card.spec, side_of_row, both_eyes)
        _write_table(submission, outputs.odir_submission, endpoint_url)
    if people.empty:
        return notes
    counts = [f"By patient: {_counts(rows.status)}.", f"Their decisions: {_counts(rows.decision)}."]
    return [*describe(people), *counts, *notes]


def _write_table(table: pd.DataFrame, location: str, endpoint_url: str | None) -> None:
    with delivered(location, endpoint_url) as path:
        write_csv(table.round(6), path)


def _counts(values: pd.Series) -> str:
    return ", ".join(f"{count:,} {value}" for value, count in values.value_counts().items())
