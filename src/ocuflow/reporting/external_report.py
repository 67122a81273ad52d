"""What `ocuflow evaluate` shows: a summary in the terminal, and a page."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ocuflow.core.console import out
from ocuflow.core.parallel import parallel_map
from ocuflow.core.spellings import counted
from ocuflow.data.archives import locate
from ocuflow.evaluation.conditions import finding_conditions, referred
from ocuflow.evaluation.external_results import Results, WithinSources
from ocuflow.evaluation.predictions import Predictions
from ocuflow.explain.overlays import encode_jpeg, shrink_to_fit
from ocuflow.inference.card import Card
from ocuflow.inference.decisions import CLEAR, DECISIONS, REFER, judged_diseases
from ocuflow.inference.decoding.images import UnreadableImage, decode
from ocuflow.inference.model import Model
from ocuflow.reporting.external_figures import condition_figures
from ocuflow.reporting.pages import percent_interval, write_page
from ocuflow.reporting.photographs import Photograph
from ocuflow.reporting.readings import read_promise
from ocuflow.reporting.tables import print_table

MAX_PICTURES = 15  # of each kind of mistake
MAX_NAMES = 2000  # in one list
PICTURE_SIDE = 768
REFERRED = "Referred"
NOT_CLEARED = "Not cleared"
NAMED = "Named"
COLUMNS = [f"{reading}, by {level}" for reading in (REFERRED, NOT_CLEARED) for level in ("eye", "patient")]


@dataclass(frozen=True)
class Account:
    """Which images were judged and how they were read."""

    export: str
    root: Path
    left_out: dict[str, list[str]]  # the images, by the reason
    labelled: tuple[str, ...]
    assumptions: tuple[str, ...]
    caveats: tuple[str, ...]


@dataclass(frozen=True)
class Mistakes:
    title: str
    cases: list[dict[str, object]]  # the worst first
    photographs: list[Photograph | None]  # of the first few


def print_results(model: Model, results: Results, caveats: tuple[str, ...]) -> None:
    """Print the main figures. They name no patient and no image."""
    out.print(
        f"\n{model.name} on {counted(results.images, 'image')} of {counted(results.patients, 'patient')}, "
        f"{results.refused:,} of them refused, with 95% intervals.\n"
    )
    for title, rows in _accuracy_tables(results).items():
        print_table((title, *COLUMNS), rows)
    if len(model.card.spec.findings) > 1:
        findings = []
        for name, levels in results.findings.items():
            found = levels.per_eye
            rates = map(percent_interval, (found.sensitivity, found.specificity))
            findings.append((name, f"{found.positives:,}", found.auc, *rates))
        print_table(("Finding", "Eyes with it", "AUC", "Sensitivity", "Specificity"), findings)
    by_truth = results.decisions["per_eye"].items()
    print_table(("Eyes", *DECISIONS), [(name, *counts.values()) for name, counts in by_truth if any(counts.values())])
    for caveat in caveats:
        out.print(caveat)


def write_report(path: Path, model: Model, predictions: Predictions, results: Results, account: Account) -> None:
    card = model.card
    limits = card.calibration.promises.limits if card.calibration.promises else {}
    measured = {name: limit for name, limit in limits.items() if name in results.metrics}
    write_page(
        path,
        "external.html",
        model=model,
        results=results,
        account=account,
        columns=COLUMNS,
        accuracy=_accuracy_tables(results),
        promises={name: (limit, read_promise(results.metrics[name], limit)) for name, limit in measured.items()},
        figures=_screening_figures(card, predictions, results),
        finding_figures=_finding_figures(card, predictions, results, account.labelled),
        mistakes=_mistakes(predictions, account.root),
        max_names=MAX_NAMES,
    )


def _accuracy_tables(results: Results) -> dict[str, list[list[str]]]:
    """Return the tables of accuracy by their titles. With a confound, that within sources comes first."""
    if results.within_sources is None:
        return {"Any disease": _accuracy_rows(results, results.prevalence)}
    return {
        "Within sources": _accuracy_rows(results.within_sources, results.prevalence),
        "Sources pooled": _accuracy_rows(results, results.prevalence),
    }


def _accuracy_rows(results: Results | WithinSources, prevalence: float | None) -> list[list[str]]:
    """Return a row for each measure, with a cell for each of COLUMNS."""
    readings = results.referred, results.not_cleared
    tests = [test for levels in readings for test in (levels.per_eye, levels.per_patient)]
    shares = {"Sensitivity": "sensitivity", "Specificity": "specificity", "PPV": "ppv", "NPV": "npv"}
    if prevalence:
        stated = f"at a prevalence of {100 * prevalence:g}%"
        shares |= {f"PPV {stated}": "ppv_at_prevalence", f"NPV {stated}": "npv_at_prevalence"}
    return [
        ["Diseased found", *(f"{test.true_positives:,} of {test.positives:,}" for test in tests)],
        ["Healthy passed", *(f"{test.true_negatives:,} of {test.negatives:,}" for test in tests)],
        *([title, *(percent_interval(getattr(test, key)) for test in tests)] for title, key in shares.items()),
        ["AUC", *(str(test.auc) for test in tests)],
    ]


def _screening_figures(card: Card, predictions: Predictions, results: Results) -> dict[str, bytes]:
    calibration = card.calibration
    thresholds = {NOT_CLEARED: calibration.clear_below} if calibration.promises else {}
    own = set(np.array(calibration.thresholds)[judged_diseases(card.spec, calibration)].tolist())
    # Findings add up to one threshold on the risk only if they all have the same, and are not judged one by one.
    add_up = calibration.promises and not calibration.promises.sensitivity
    if len(own) == 1 and (add_up or card.spec.kind == "binary"):
        thresholds[REFERRED] = own.pop()
    tests = {REFERRED: results.referred.per_eye, NOT_CLEARED: results.not_cleared.per_eye}
    return condition_figures(referred(predictions), tests, thresholds, results.prevalence)


def _finding_figures(
    card: Card, predictions: Predictions, results: Results, labelled: tuple[str, ...]
) -> dict[str, dict[str, bytes]]:
    """Return each finding's figures. Those of a binary task's one finding would repeat the screening's."""
    spec = card.spec
    if spec.kind == "binary":
        return {}
    thresholds = dict(zip(spec.findings, card.calibration.thresholds, strict=True))
    figures = {}
    for name, condition in finding_conditions(predictions, labelled).items():
        test = results.findings[name].per_eye
        own = {} if spec.exclusive or name in card.calibration.unjudged else {NAMED: thresholds[name]}
        prevalence = results.prevalence if test.ppv_at_prevalence else None
        figures[name] = condition_figures(condition, {NAMED: test}, own, prevalence)
    return figures


def _mistakes(predictions: Predictions, root: Path) -> list[Mistakes]:
    """Return the images of each kind of mistake, with the surest first."""
    spec = predictions.spec
    screening = referred(predictions)
    diseased = screening.y_true[:, 0] == 1
    healthy = screening.y_true[:, 0] == 0
    is_referred = predictions.decision == REFER
    names_own_disease = (predictions.positive & (predictions.y_true == 1)).any(axis=1)
    cases = predictions.images[["image", "patient", "eye", "export_labels"]].assign(
        risk=screening.probabilities[:, 0],
        named=[", ".join(np.array(spec.findings)[row]) for row in predictions.positive],
        status=predictions.status,
    )
    kinds = {
        "Diseased eyes that were cleared": cases[diseased & (predictions.decision == CLEAR)].sort_values("risk"),
        "Healthy eyes that were referred": cases[healthy & is_referred].sort_values("risk", ascending=False),
    }
    if spec.kind in ("multilabel", "multiclass"):
        misnamed = cases[diseased & is_referred & ~names_own_disease]
        kinds["Diseased eyes referred only for another finding"] = misnamed.sort_values("risk", ascending=False)
    kinds["Images that were refused"] = cases[predictions.refused]

    found = []
    for title, rows in kinds.items():
        photographs = parallel_map(lambda image: _photograph(root, image), rows.image[:MAX_PICTURES])
        found.append(Mistakes(title, rows.to_dict("records"), list(photographs)))
    return found


def _photograph(root: Path, image: str) -> Photograph | None:
    try:
        decoded = decode(locate(root, image), PICTURE_SIDE)
    except UnreadableImage:
        return None
    return Photograph(encode_jpeg(shrink_to_fit(decoded.pixels, PICTURE_SIDE)), decoded.size)
