"""What a site's labelled patients are enough for, how many more it takes, and whether the result may be used."""

import math

import numpy as np

from ocuflow.core.errors import OcuflowError
from ocuflow.core.spellings import counted
from ocuflow.evaluation.health import can_be_healthy, diseased_eyes, healthy_eyes
from ocuflow.evaluation.intervals import Interval
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.site_calibration import SitePlan
from ocuflow.inference.calibration import Calibration, Promises
from ocuflow.inference.decisions import RETAKE

MIN_PATIENTS = 20
MIN_CASES = 5  # patients on either side; fewer cannot show that a model works at all
PRECISE_FROM = 35  # patients; a rate of 0.9 then has a standard error of 0.05
MAX_UNFAMILIAR = 0.1  # the share of images above which it is pointed out
WEAK_AUC = 0.8  # the gates' default floor


def plan_site(site: Predictions, original: Calibration, promises: Promises, labelled: tuple[str, ...]) -> SitePlan:
    """Return what can be fitted of the `labelled` findings, or raise an error that says how many patients it takes."""
    spec = site.spec
    graded = site[~site.refused]
    columns = np.flatnonzero(original.judged(spec) & np.isin(spec.findings, labelled)).tolist()
    diseases = [column for column in columns if column in spec.abnormal]
    if not diseases:
        raise OcuflowError(f"the model cannot judge {', '.join(labelled)}, so there is nothing to calibrate")
    _require_enough(graded, promises, diseases)

    def can_be_fitted(column: int) -> bool:
        cases = graded.patients_with(column)
        if spec.exclusive:
            return cases > 0
        if promises.sensitivity and column in diseases and cases < _cases_for(promises):
            return False
        return graded.patients_with(column, 0) >= MIN_CASES

    findings = tuple(spec.findings[column] for column in columns if can_be_fitted(column))
    clears = _count(graded, diseased_eyes(spec, graded.y_true)) >= _patients_for(promises.max_missed)
    return SitePlan(promises, findings, clears)


def caveats_of(site: Predictions, original: Calibration, plan: SitePlan) -> list[str]:
    """Return what every user of the calibrated model's answers must know."""
    spec = site.spec
    graded = site[~site.refused]
    judged = [spec.findings[column] for column in spec.abnormal if original.judged(spec)[column]]
    left = ", ".join(finding for finding in judged if finding not in plan.findings)
    caveats = []
    if left and spec.exclusive:
        caveats.append(f"The site had no case of {left}, whose probability moved with those of the other diseases.")
    elif left:
        fitted = ", ".join(finding for finding in judged if finding in plan.findings)
        caveats.append(
            f"It is calibrated for {fitted} alone, and not for {left}. Those still count towards a referral, so more "
            "healthy eyes may be referred than promised, and `clear` does not rule them out."
        )
    if can_be_healthy(spec) and not plan.clears:
        cases = _count(graded, diseased_eyes(spec, graded.y_true))
        shortfall = _shortfall(graded, "diseased patients", cases, _patients_for(plan.promises.max_missed))
        caveats.append(
            f"It clears no eye, since it cannot promise to miss at most {plan.promises.max_missed:.0%}: {shortfall}."
        )
    return caveats


def advice_on(site: Predictions, plan: SitePlan, after: dict[str, Interval]) -> list[str]:
    """Return what whoever calibrated should know of cross-validated predictions, whose figures are `after`."""
    spec = site.spec
    graded = site[~site.refused]
    advice = []
    for kind, count in _sides(graded).items():
        if count < PRECISE_FROM:
            advice.append(
                f"The rates among {count} {kind} are rough. To know them within about 10 points, "
                f"label {_more_patients(graded, count, PRECISE_FROM)}."
            )
    unfamiliar = np.mean(~graded.familiar)
    if unfamiliar > MAX_UNFAMILIAR:
        advice.append(
            f"{unfamiliar:.0%} of the images come from cameras that too few of these patients share. Those stay "
            "unfamiliar and lean to review, until more of their patients are labelled."
        )
    diseases = _fitted_diseases(site, plan)
    rare = [finding for finding in diseases if graded.patients_with(spec.findings.index(finding)) < MIN_CASES]
    if rare:
        advice.append(f"Fewer than {MIN_CASES} patients have {', '.join(rare)}, so how often it is found is not known.")
    weak = [finding for finding in diseases if finding not in rare and after[f"auc/{finding}"].value < WEAK_AUC]
    if weak and not spec.exclusive:
        advice.append(
            f"The AUC for {', '.join(weak)} is below {WEAK_AUC} here. Calibration cannot raise that; training on this "
            "site's images may."
        )
    return advice


def require_sound(site: Predictions, plan: SitePlan, after: dict[str, Interval]) -> None:
    """Raise an error if cross-validated predictions, whose figures are `after`, show the result to be wrong."""
    aucs = {finding: after[f"auc/{finding}"] for finding in _fitted_diseases(site, plan)}
    found = "; ".join(f"{finding} {auc}" for finding, auc in aucs.items())
    is_reversed = any(auc.high < 0.5 for auc in aucs.values()) and not site.spec.exclusive
    if is_reversed or not any(auc.low > 0.5 for auc in aucs.values()):
        raise OcuflowError(
            f"the model is not clearly better than chance on these labels (AUC: {found}), and no threshold mends that. "
            "Check the labels and --map, and look at its mistakes with `ocuflow evaluate`",
            private=False,
        )
    if plan.promises.sensitivity:
        _require_reachable(site, list(aucs), plan.promises.sensitivity)


def _require_reachable(site: Predictions, diseases: list[str], wanted: float) -> None:
    for finding in diseases:
        retakes = np.mean(site.decision[site.y_true[:, site.spec.findings.index(finding)] == 1] == RETAKE)
        if retakes > 1 - wanted:
            raise OcuflowError(
                f"{retakes:.0%} of the eyes with {finding} are sent for a retake, so no threshold reaches a "
                f"sensitivity of {wanted:g}. Ask for less, or give --max-false-alarms instead",
                private=False,
            )


def _require_enough(graded: Predictions, promises: Promises, diseases: list[int]) -> None:
    spec = graded.spec
    found = {"graded patients": _count(graded, np.ones(len(graded), bool))} | _sides(graded)
    needed = {"graded patients": MIN_PATIENTS, "diseased patients": MIN_CASES, "healthy patients": MIN_CASES}
    cases = sorted((graded.patients_with(column) for column in diseases), reverse=True)
    if promises.sensitivity:  # which is each disease's own
        found["diseased patients"] = cases[0]
        needed["diseased patients"] = _cases_for(promises)
    else:
        needed["healthy patients"] = _patients_for(promises.max_false_alarms)
    if not can_be_healthy(spec):
        found["patients of a second class"] = [*cases, 0][1]
        needed["patients of a second class"] = MIN_CASES

    short = [_shortfall(graded, kind, count, needed[kind]) for kind, count in found.items() if count < needed[kind]]
    if short:
        raise OcuflowError(f"too few patients to calibrate: {'; '.join(short)}", private=False)


def _sides(graded: Predictions) -> dict[str, int]:
    """Return how many patients have a diseased eye, and how many a healthy one."""
    spec = graded.spec
    sides = {"diseased patients": _count(graded, diseased_eyes(spec, graded.y_true))}
    if can_be_healthy(spec):
        sides["healthy patients"] = _count(graded, healthy_eyes(spec, graded.y_true))
    return sides


def _shortfall(graded: Predictions, kind: str, found: int, needed: int) -> str:
    """Return in words how many of a kind are lacking, and how many patients like these it takes to find them."""
    text = f"it takes {needed} {kind} and there are {found}, so {needed - found} more are needed"
    if 0 < found < len(set(graded.patients)):
        text += f" (label {_more_patients(graded, found, needed)})"
    return text


def _more_patients(graded: Predictions, found: int, needed: int) -> str:
    patients = math.ceil((needed - found) * len(set(graded.patients)) / found)
    return f"about {counted(patients, 'more patient')}"


def _fitted_diseases(site: Predictions, plan: SitePlan) -> list[str]:
    spec = site.spec
    return [spec.findings[column] for column in spec.abnormal if spec.findings[column] in plan.findings]


def _patients_for(rate: float) -> int:
    """Return the fewest patients among whom one error is no more than `rate`."""
    return max(MIN_CASES, math.ceil(round(1 / rate, 6)))


def _cases_for(promises: Promises) -> int:
    return _patients_for(1 - (promises.sensitivity or 0))


def _count(graded: Predictions, rows: np.ndarray) -> int:
    return len(set(graded.patients[rows]))
