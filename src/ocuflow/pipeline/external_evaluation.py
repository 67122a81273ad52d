"""What `ocuflow evaluate` does: from a model and a labelled export to metrics.json, predictions.csv and a page."""

from collections.abc import Collection
from pathlib import Path

from ocuflow.core.console import private
from ocuflow.core.errors import OcuflowError
from ocuflow.core.frames import write_csv
from ocuflow.core.spellings import counted
from ocuflow.core.storage import write_json
from ocuflow.data.confounds import Confound, describe_confounds
from ocuflow.data.mapping import LabelMap
from ocuflow.evaluation.conditions import risks
from ocuflow.evaluation.external_results import Results, external_results
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.within_sources import is_evidence
from ocuflow.inference.model import Model
from ocuflow.pipeline.acceleration import accelerate
from ocuflow.pipeline.datasets.exports import Export
from ocuflow.pipeline.external import REASON_KEYS, predict_export
from ocuflow.pipeline.loading import load_model
from ocuflow.pipeline.outputs import EVALUATION_MARK, check_folder, check_outputs
from ocuflow.pipeline.workspace import Workspace
from ocuflow.reporting.external_report import Account, print_results, write_report
from ocuflow.reporting.pages import percent
from ocuflow.reporting.predictions_csv import PREDICTIONS_CSV, predictions_frame

METRICS = "metrics.json"
REPORT = "report.html"
FEW_PATIENTS = 30  # on a side; even 30 right of 30 shows no more than 88%


def evaluate(model_name: str, export: Export, label_map: LabelMap, folder: Path, prevalence: float | None) -> None:
    """Score a model on an export, write the three files into `folder`, and print a summary."""
    if prevalence is not None and not 0 < prevalence < 1:
        raise OcuflowError(f"--prevalence: expected a share between 0 and 1, as in 0.05, found {prevalence:g}")
    check_folder("--out", folder)
    for name in METRICS, PREDICTIONS_CSV, REPORT:
        check_outputs({"--out": folder / name})
    model = load_model(model_name)
    if folder.resolve().is_relative_to(model.folder.resolve()):
        raise OcuflowError(f"--out {folder}: the results name patients, and must stay out of the model's folder")

    predictions, cohort = predict_export(accelerate(model), export, label_map, Workspace.find())
    results = external_results(predictions, cohort.findings, prevalence)
    own_caveats = (*model.card.caveats, *model.card.calibration.caveats)
    caveats = tuple(dict.fromkeys([*_caveats(predictions, results, cohort.findings), *cohort.caveats, *own_caveats]))
    root = cohort.image_set.root
    names = {reason: cohort.left_out.image[cohort.left_out.reason == reason].tolist() for reason in cohort.reasons}
    account = Account(root.resolve().name, root, names, cohort.findings, cohort.assumptions, caveats)

    write_report(folder / REPORT, model, predictions, results, account)
    confounds = results.within_sources.confounds if results.within_sources else ()
    _write_predictions(folder / PREDICTIONS_CSV, model, predictions, confounds)
    left_out = {key: cohort.reasons.get(reason, 0) for reason, key in REASON_KEYS.items()}
    notes = {"left_out": left_out, "assumptions": cohort.assumptions, "caveats": caveats}
    write_json(folder / METRICS, EVALUATION_MARK | {"model": model.name} | vars(results) | notes)
    print_results(model, results, caveats)
    private.print(f"Wrote {METRICS}, {PREDICTIONS_CSV} and {REPORT} in {folder}")


def _write_predictions(path: Path, model: Model, predictions: Predictions, confounds: tuple[Confound, ...]) -> None:
    by_image = predictions.images[["export_labels"]].assign(risk=risks(predictions))
    repeated = by_image.loc[by_image.index.repeat(len(predictions.spec.findings))]
    frame = predictions_frame(predictions, model.card.calibration, model.name)
    frame["evidence"] = is_evidence(predictions, confounds).ravel()
    write_csv(frame.assign(**{name: values.to_numpy() for name, values in repeated.items()}), path)


def _caveats(predictions: Predictions, results: Results, labelled: Collection[str]) -> list[str]:
    """Return what limits the figures from these very images."""
    caveats = []
    if results.unfamiliar:
        caveats.append(
            f"The model is not calibrated for the camera of {results.unfamiliar:,} of the {results.images:,} images "
            f"({percent(results.unfamiliar / results.images)}). There it clears no eye and refers only plain cases, "
            "which changes no AUC. `ocuflow calibrate` fits it to this site."
        )
    if results.within_sources:
        caveats.append(
            f"{describe_confounds(results.within_sources.confounds)} in these images, so pooled figures may reflect "
            "the camera. Go by those within sources, for which each source keeps cases and other eyes in one ratio."
        )
    patients = results.referred.per_patient
    eyes = results.referred.per_eye
    if not eyes.positives:
        caveats.append("No eye is diseased, so sensitivity, predictive values and AUC cannot be measured.")
    elif patients.positives < FEW_PATIENTS:
        caveats.append(f"Sensitivity rests on only {counted(patients.positives, 'patient')}: read its interval.")
    if not eyes.negatives:
        caveats.append("No eye is healthy, so specificity, predictive values and AUC cannot be measured.")
    elif patients.negatives < FEW_PATIENTS:
        caveats.append(
            f"Only {counted(patients.negatives, 'patient')} had no diseased eye: read specificity's interval."
        )

    spec = predictions.spec
    unlabelled = [spec.findings[column] for column in spec.abnormal if spec.findings[column] not in labelled]
    if unlabelled and not spec.exclusive and spec.against not in labelled:
        caveats.append(
            f"An eye that counts as healthy here may have {', '.join(unlabelled)}, which have no labels. "
            "So some false alarms may be right referrals; each finding's own figures do not depend on that."
        )

    sided = predictions.images[predictions.images.eye != ""]
    repeats = int(sided.duplicated(["patient", "eye"]).sum())
    if repeats:
        caveats.append(f"Some eyes have several images, {repeats:,} more in all. Figures by eye count each image.")
    return caveats
