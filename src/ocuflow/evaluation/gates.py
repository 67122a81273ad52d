"""The checks that are computed from tables of predictions. A check that cannot be computed fails."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.confounds import Confound
from ocuflow.evaluation.bootstrap import RESAMPLES
from ocuflow.evaluation.checks import Check, CheckKind, above, at_least, at_most, holds
from ocuflow.evaluation.gate_settings import EACH, Floor, Gates
from ocuflow.evaluation.health import can_be_healthy
from ocuflow.evaluation.intervals import NOT_COMPUTABLE, Interval, estimates, gain
from ocuflow.evaluation.metrics import estimate
from ocuflow.evaluation.names import DECISION_RATES
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.slices import finding_metric, slice_estimates, slices
from ocuflow.evaluation.within_sources import confound_check, within_sources
from ocuflow.inference.calibration import Calibration

ONE_SIDED_GAINS = ("gain in sensitivity", "gain in specificity")  # how `_slice_checks` names those at thresholds


def confidence_for(attempt: int, confidence: float) -> float:
    """Return the confidence that is asked of the first, second or later challenger on one test set.

    Each gets half of the last one's chance to pass by luck, so all later ones together get less than the first.
    """
    return 1 - (1 - confidence) / 2 ** (attempt - 1)


def enough_patients(predictions: Predictions, min_patients: int) -> Iterator[Check]:
    """Yield the count of patients with each disease and, where it could be short, without it."""
    spec = predictions.spec
    for column in spec.diseases:
        yield _patients(predictions, column, 1, min_patients)
        without = _patients(predictions, column, 0, min_patients)
        if spec.kind == "binary" or without.outcome == "fail":
            yield without


def floors(
    predictions: Predictions, wanted: Sequence[Floor], confidence: float, resamples: int = RESAMPLES
) -> Iterator[Check]:
    """Yield a check for each floor, or one for each disease if the floor is on `each`."""
    spec = predictions.spec
    found = estimates(predictions, {floor.metric for floor in wanted}, confidence, resamples)
    for floor in wanted:
        names = [floor.metric]
        if floor.finding:
            names = [f"{floor.metric}/{spec.findings[column]}" for column in _columns(floor, spec)]
        for name in names:
            yield _floor(floor, name, found[name].interval if name in found else NOT_COMPUTABLE)


def refusals(predictions: Predictions, max_refused: float, share_left_out: float = 0) -> Check:
    """Return the check on the share of images that get no answer.

    `share_left_out` is that of the dataset's images which were refused before it was split, and so are in no table.
    """
    refused = int(predictions.refused.sum())
    share_here = refused / len(predictions) if len(predictions) else np.nan
    share = share_left_out + (1 - share_left_out) * share_here
    detail = f"{refused:,} of {len(predictions):,} images"
    if share_left_out:
        detail += f", after {share_left_out:.1%} of the dataset was left out as ungradable"
    return at_most("refusals", "share of images refused", share, max_refused, detail)


def decision_checks(predictions: Predictions, calibration: Calibration, gates: Gates) -> Iterator[Check]:
    """Yield the checks that a model does not clearly break a promise, or leave too much to graders and photographers.

    A model that keeps a promise exactly is over it on half of all test sets, so it is the lower bound that is held.
    """
    found = estimates(predictions, DECISION_RATES, gates.confidence, resamples=0)
    rates = {name: found[name].interval if name in found else NOT_COMPUTABLE for name in DECISION_RATES}

    def not_clearly_above(kind: CheckKind, name: str, limit: float) -> Check:
        title = f"share of {DECISION_RATES[name].lower()}, lower bound"
        return at_most(kind, title, rates[name].low, limit, str(rates[name]))

    if calibration.promises and can_be_healthy(predictions.spec):
        for name, promised in calibration.promises.limits.items():
            yield not_clearly_above("promise", name, promised + gates.margin)

    review = not_clearly_above("review", "review", gates.review_limit)
    clears_none = calibration.promises is not None and calibration.clear_below == 0
    if review.outcome == "fail" and clears_none and gates.max_review is None:
        review = replace(review, outcome="too small")  # no model could do better on so few validation patients
    yield review
    yield not_clearly_above("retakes", "retake", gates.max_retakes)


def external_checks(
    predictions: Predictions, dataset: str, gates: Gates, confidence: float, confounds: Sequence[Confound] = ()
) -> Iterator[Check]:
    """Yield the checks on one of the datasets in `gates.outside`: its size, its floors and its refusals."""
    within = within_sources(predictions, confounds)
    wanted = gates.outside[dataset]
    sides: set[tuple[int, int]] = set()
    for floor in wanted:
        targets = {"sensitivity": [1], "specificity": [0]}.get(floor.metric, [1, 0])
        for column in _columns(floor, predictions.spec):
            sides.update((column, target) for target in targets)

    checks = [confound_check(within, confounds, data=dataset)] if confounds else []
    checks += [_patients(within, column, target, gates.min_patients) for column, target in sorted(sides)]
    checks += [replace(check, kind="external floor") for check in floors(within, wanted, confidence)]
    checks.append(refusals(predictions, gates.max_refused))
    for check in checks:
        yield replace(check, name=f"{check.name} on {dataset}")


def compare_to_champion(
    challenger: Predictions, champion: Predictions, gates: Gates, attempt: int = 1, resamples: int = RESAMPLES
) -> Iterator[Check]:
    """Yield the checks that a challenger is clearly better on the main metric, and nowhere clearly worse.

    Both tables have the same rows.
    """
    spec = challenger.spec
    metric = gates.metric_for(spec)
    if not len(challenger):
        yield holds("patients", "patients unseen by both models", False)
        return

    def gains(name: str, confidence: float) -> dict[str, Interval]:
        new = estimates(challenger, [name], confidence, resamples)
        old = estimates(champion, [name], confidence, resamples)
        return {key: gain(new[key], old[key], confidence) for key in new}

    confidence = confidence_for(attempt, gates.confidence)
    main_gains = gains(metric, confidence)
    detail = _mistakes(challenger, champion, spec.abnormal)
    if attempt > 1:
        detail += f"; at {100 * confidence:g}% confidence, for challenger {attempt}"
    yield above("gain", f"gain in {metric}, lower bound", main_gains[metric].low, 0, detail)

    # A wider interval would hide a regression, so these keep the usual confidence.
    if len(spec.diseases) > 1:
        by_finding = main_gains
        if attempt > 1 or finding_metric(metric) != metric:
            by_finding = gains(finding_metric(metric), gates.confidence)
        for column in spec.diseases:
            name = f"{finding_metric(metric)}/{spec.findings[column]}"
            yield _no_regression(name, by_finding[name], gates.margin, _mistakes(challenger, champion, [column]))
    for part in slices(challenger.images):
        yield from _slice_checks(part.name, challenger[part.rows], champion[part.rows], gates, resamples)


def ranks_as_well(challenger: Predictions, champion: Predictions, gates: Gates) -> Iterator[Check]:
    """Yield the checks on a challenger whose gain is that it makes promises, which the champion does not.

    Their thresholds cannot be compared, so it is their ranking that must be no worse: overall, and clearly nowhere.
    """
    yield replace(same_ranking(challenger, champion, gates.margin), kind="gain", name="change in auc")
    if not len(challenger):
        return
    for check in compare_to_champion(challenger, champion, gates.model_copy(update={"metric": "auc"})):
        if check.kind == "regression" and not check.name.startswith(ONE_SIDED_GAINS):
            yield check


def same_ranking(challenger: Predictions, champion: Predictions, margin: float) -> Check:
    """Return the check that the champion's weights, packaged again, rank the same images no worse."""
    change = np.nan
    if len(challenger):
        change = estimate(challenger, ["auc"])["auc"] - estimate(champion, ["auc"])["auc"]
    detail = _mistakes(challenger, champion, challenger.spec.abnormal)
    return at_least("package", "change in auc with the same weights", change, -margin, detail)


def reaches_sensitivity(predictions: Predictions, wanted: float, gates: Gates) -> Iterator[Check]:
    """Yield, for each disease, the check that its threshold is not clearly short of the `wanted` sensitivity."""
    spec = predictions.spec
    found = estimates(predictions, ["sensitivity"], gates.confidence)
    for column in spec.diseases:
        name = f"sensitivity/{spec.findings[column]}"
        interval = found[name].interval if name in found else NOT_COMPUTABLE
        detail = f"{interval} on {predictions.patients_with(column):,} patients"
        yield _not_below("operating point", f"{name} for a wanted {wanted:g}", interval, wanted - gates.margin, detail)


def _columns(floor: Floor, spec: TaskSpec) -> list[int]:
    """Return the findings that a floor is about."""
    if floor.finding is None or floor.finding == EACH:
        return spec.diseases
    return [spec.findings.index(floor.finding)]


def _patients(predictions: Predictions, column: int, target: int, min_patients: int) -> Check:
    side = "with" if target else "without"
    name = f"patients {side} {predictions.spec.findings[column]}"
    return at_least("patients", name, predictions.patients_with(column, target), min_patients)


def _floor(floor: Floor, name: str, interval: Interval) -> Check:
    if floor.min is not None:
        if floor.on == "bound":
            return at_least("floor", f"{name}, lower bound", interval.low, floor.min, str(interval))
        return at_least("floor", name, interval.value, floor.min, str(interval))
    assert floor.max is not None
    if floor.on == "bound":
        return at_most("floor", f"{name}, upper bound", interval.high, floor.max, str(interval))
    return at_most("floor", name, interval.value, floor.max, str(interval))


def _slice_checks(
    name: str, challenger: Predictions, champion: Predictions, gates: Gates, resamples: int
) -> Iterator[Check]:
    metric = finding_metric(gates.metric_for(challenger.spec))
    new = slice_estimates(challenger, metric, gates.min_patients, gates.confidence, resamples)
    old = slice_estimates(champion, metric, gates.min_patients, gates.confidence, resamples)
    detail = _mistakes(challenger, champion, challenger.spec.abnormal)
    if not new:
        yield Check(
            "regression", f"gain in {name}", np.nan, f"{gates.min_patients} patients a side", "too small", detail
        )
    for judged_on in new:
        subject = name if judged_on == metric else f"{judged_on} in {name}"
        yield _no_regression(subject, gain(new[judged_on], old[judged_on], gates.confidence), gates.margin, detail)


def _no_regression(subject: str, gained: Interval, margin: float, counts: str) -> Check:
    return _not_below("regression", f"gain in {subject}", gained, -margin, f"{gained}; {counts}")


def _not_below(kind: CheckKind, name: str, interval: Interval, limit: float, detail: str) -> Check:
    """Return a check that fails if the whole interval is below `limit`, and passes only if none of it is."""
    check = at_least(kind, f"{name}, upper bound", interval.high, limit, detail)
    if check.outcome == "pass" and not interval.low >= limit:
        return replace(check, outcome="not shown to be worse")
    return check


def _mistakes(challenger: Predictions, champion: Predictions, columns: list[int]) -> str:
    """Return the count of patients, and each model's misses and false alarms on some findings, in words."""
    y_true = challenger.y_true[:, columns]
    patients = f"{len(set(challenger.patients)):,} patients"
    if len(columns) == 1:
        patients += f", {challenger.patients_with(columns[0]):,} positive"
    parts = [patients]
    for mistake, target in ("misses", 1), ("false alarms", 0):
        cells = y_true == target
        new = np.sum(cells & ~challenger.correct[:, columns])
        old = np.sum(cells & ~champion.correct[:, columns])
        parts.append(f"{mistake} {new:,} (champion {old:,}) of {cells.sum():,}")
    return "; ".join(parts)
