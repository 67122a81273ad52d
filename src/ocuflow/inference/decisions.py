"""From probabilities and a photograph's quality to a decision: refer, review, clear or retake.

`predict`, the metrics and the gates all go through `decide`. The fitting is in `evaluation.thresholds`.
"""

from dataclasses import dataclass, fields, replace

import numpy as np

from ocuflow.core.task_spec import TaskSpec
from ocuflow.inference.calibration import Calibration
from ocuflow.inference.familiarity import cautious
from ocuflow.inference.photo_quality import TOO_DARK, PhotoQuality

REFER = "refer"
RETAKE = "retake"
REVIEW = "review"
CLEAR = "clear"
DECISIONS = (REFER, RETAKE, REVIEW, CLEAR)  # the most urgent first

# What a photograph is good for.
GOOD = "good"  # any decision
USABLE = "usable"  # naming a finding, but not ruling one out
HAZY = "hazy"  # naming a cataract, which may be why the retina cannot be seen
POOR = "poor"  # probabilities, but no decision
BLANK = "blank"  # nothing: it is nearly black
BLANK_BELOW = 0.05  # the quality score

LIKELY = 0.5  # more probable than not
OPAQUE_FROM = 0.25  # the probability of cataract from which it may be called on a poor photograph
TINY = 1e-12  # keeps logarithms and quotients of probabilities finite
BEHIND_LENS = "the lens hides the retina, so this finding is neither named nor ruled out"


@dataclass(frozen=True)
class Decisions:
    """Every field has a row for each image. `positive`, `predicted` and `hidden` have a column for each finding."""

    decision: np.ndarray
    risk: np.ndarray  # the probability of any disease
    positive: np.ndarray  # the diseases that a referral names
    predicted: np.ndarray  # the best of exclusive classes; otherwise `positive`, or the healthy label if cleared
    hidden: np.ndarray  # behind an opaque lens


def image_probabilities(spec: TaskSpec, calibration: Calibration, logits: np.ndarray, photos: np.ndarray) -> np.ndarray:
    """Return each image's calibrated probabilities.

    A network finds diseases even in a black frame, which is evidence of none. So that gets the base rates.
    """
    probabilities = calibration.probabilities(spec, logits)
    if calibration.base_rates and calibration.checks_quality:
        probabilities[photos == BLANK] = calibration.base_rates
    return probabilities


def decide(
    spec: TaskSpec,
    calibration: Calibration,
    probabilities: np.ndarray,
    photos: np.ndarray | None = None,
    familiar: np.ndarray | None = None,
) -> Decisions:
    """Return the decision on each row of `probabilities`. By default, photographs are GOOD and cameras familiar."""
    if not calibration.promises:
        decisions = _without_promises(spec, calibration, probabilities)
    elif familiar is None or familiar.all():
        decisions = _by_promises(spec, calibration, probabilities)
    else:
        decisions = _by_camera(spec, calibration, probabilities, familiar)
    if photos is None or not calibration.checks_quality:
        return decisions
    return _as_photographs_allow(spec, decisions, probabilities, photos)


def any_disease(spec: TaskSpec, probabilities: np.ndarray, diseases: np.ndarray) -> np.ndarray:
    """Return the probability of at least one of the findings that the mask `diseases` selects.

    Findings that may occur together are taken as independent, which is the noisy-OR.
    """
    if spec.exclusive:
        return probabilities[:, diseases].sum(axis=1).clip(max=1)
    return -np.expm1(-_hazard(probabilities[:, diseases]).sum(axis=1))


def judged_diseases(spec: TaskSpec, calibration: Calibration) -> np.ndarray:
    """Return, for each finding, whether a referral can name it."""
    return is_disease(spec) & calibration.judged(spec)


def is_disease(spec: TaskSpec) -> np.ndarray:
    """Return, for each finding, whether it is other than the healthy class or the mildest grade."""
    return np.isin(np.arange(len(spec.findings)), spec.abnormal)


def is_lens(spec: TaskSpec) -> np.ndarray:
    """Return, for each finding, whether it is an opacity of the lens."""
    return is_disease(spec) & np.array(["cataract" in finding.casefold() for finding in spec.findings])


def may_be_opaque(spec: TaskSpec, probabilities: np.ndarray, photos: np.ndarray) -> np.ndarray:
    """Return which photographs are poor in a way that a cataract explains, and may well show one."""
    return np.isin(photos, (USABLE, HAZY)) & (any_disease(spec, probabilities, is_lens(spec)) >= OPAQUE_FROM)


def photo_grade(quality: PhotoQuality) -> str:
    """Return what a photograph of this quality is good for."""
    if quality.is_good:
        return GOOD
    if quality.is_usable:
        return USABLE
    if quality.may_be_opaque_lens:
        return HAZY
    return BLANK if TOO_DARK in quality.reasons and quality.score < BLANK_BELOW else POOR


def expected_grade(probabilities: np.ndarray) -> np.ndarray:
    """Return the mean grade of each row, counting the mildest as 0."""
    return probabilities @ np.arange(probabilities.shape[1])


def _by_promises(spec: TaskSpec, calibration: Calibration, probabilities: np.ndarray) -> Decisions:
    positive = _named_findings(spec, calibration, probabilities)
    referred = positive.any(axis=1)
    risk = _risk(spec, calibration, probabilities)
    cleared = ~referred & (risk < calibration.clear_below)

    predicted = positive | (cleared[:, None] & ~is_disease(spec))
    if spec.exclusive:
        undecided = ~referred & ~cleared
        predicted[undecided] = _best_class(spec, calibration, probabilities[undecided], calibration.judged(spec))
    decision = np.select([referred, cleared], [REFER, CLEAR], REVIEW)
    return Decisions(decision, risk, positive, predicted, np.zeros_like(positive))


def _by_camera(spec: TaskSpec, calibration: Calibration, probabilities: np.ndarray, familiar: np.ndarray) -> Decisions:
    """Return the usual decisions where the camera is `familiar`, and cautious ones elsewhere."""
    decisions = _by_promises(spec, calibration, probabilities)
    elsewhere = _by_promises(spec, cautious(calibration), probabilities[~familiar])
    for field in fields(Decisions):
        getattr(decisions, field.name)[~familiar] = getattr(elsewhere, field.name)
    return decisions


def _named_findings(spec: TaskSpec, calibration: Calibration, probabilities: np.ndarray) -> np.ndarray:
    """Return the findings that each eye is referred for.

    Each disease goes part of the way to its threshold, and an eye is referred once the parts add up to the whole.
    With equal thresholds, that is when the probability of any disease reaches them.
    """
    diseases = judged_diseases(spec, calibration)
    thresholds = np.array(calibration.thresholds)
    reaches_threshold = (probabilities >= thresholds) & diseases
    if calibration.promises and calibration.promises.sensitivity:
        return reaches_threshold

    if spec.exclusive:
        parts = probabilities / thresholds.clip(min=TINY)
    else:
        parts = _hazard(probabilities) / _hazard(thresholds).clip(min=TINY)
    referred = parts[:, diseases].sum(axis=1) >= 1

    named = _best_class(spec, calibration, probabilities, diseases)
    if not spec.exclusive:
        named |= reaches_threshold | ((probabilities >= LIKELY) & diseases)
    return named & referred[:, None]


def _best_class(spec: TaskSpec, calibration: Calibration, probabilities: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return a mask of each row's most probable finding `among` some or, of grades, the one nearest to its own."""
    columns = np.arange(len(spec.findings))
    merit = probabilities
    if calibration.grade_cuts:
        grades = np.searchsorted(calibration.grade_cuts, expected_grade(probabilities))
        merit = -np.abs(columns - grades[:, None]) + probabilities / 2  # probability only breaks ties
    best = np.where(among, merit, -np.inf).argmax(axis=1)
    return (columns == best[:, None]) & among


def _risk(spec: TaskSpec, calibration: Calibration, probabilities: np.ndarray) -> np.ndarray:
    """Return the probability of any disease. Of exclusive classes, an unjudged one still speaks against health."""
    diseases = is_disease(spec) if spec.exclusive else judged_diseases(spec, calibration)
    return any_disease(spec, probabilities, diseases)


def _without_promises(spec: TaskSpec, calibration: Calibration, probabilities: np.ndarray) -> Decisions:
    """Return the decisions of a package of release 0.2.1, which clears no eye that it flagged then.

    Its thresholds were set for each finding alone, and several together flag most healthy eyes. So where there are
    several, a flagged finding is referred only if it is likely, and is otherwise left for review.
    """
    judged = calibration.judged(spec)
    diseases = judged_diseases(spec, calibration)
    thresholds = np.array(calibration.thresholds)
    if spec.exclusive:
        predicted = _best_class(spec, calibration, probabilities / thresholds.clip(min=TINY), judged)
    else:
        predicted = (probabilities >= thresholds) & judged
    flagged = (predicted & diseases).any(axis=1)
    predicted[flagged] &= diseases

    positive = predicted & diseases
    if not spec.exclusive and diseases.sum() > 1:
        positive &= probabilities >= LIKELY
    cleared = ~flagged & diseases.any()
    decision = np.select([positive.any(axis=1), cleared], [REFER, CLEAR], REVIEW)
    return Decisions(decision, _risk(spec, calibration, probabilities), positive, predicted, np.zeros_like(positive))


def _as_photographs_allow(
    spec: TaskSpec, decisions: Decisions, probabilities: np.ndarray, photos: np.ndarray
) -> Decisions:
    """Return the decisions, with a retake wherever a photograph is not good enough for the one that was made."""
    lens = is_lens(spec)
    is_opaque = may_be_opaque(spec, probabilities, photos) & (decisions.positive & lens).any(axis=1)
    stands = (photos == GOOD) | ((photos == USABLE) & (decisions.decision == REFER)) | is_opaque

    hidden = is_opaque[:, None] & ~lens
    allowed = stands[:, None] & ~hidden
    return replace(
        decisions,
        decision=np.where(stands, decisions.decision, RETAKE),
        positive=decisions.positive & allowed,
        predicted=decisions.predicted if spec.exclusive else decisions.predicted & allowed,
        hidden=hidden,
    )


def _hazard(probabilities: np.ndarray) -> np.ndarray:
    """Return -log(1 - p), which adds up over independent findings."""
    return -np.log1p(-probabilities.clip(max=1 - TINY))
