"""How often a model agrees with graders, estimated for all the eyes that it answered and not only the graded ones.

Graders see every referral but few cleared eyes, so plain counts would flatter the model. The eyes are put in strata,
by decision and by whether they were sure to be queued, and each stratum's graded eyes stand for all of it. A stratum's
size and its share of healthy or diseased eyes get exact intervals, with patients as the unit. These are joined by the
method of variance estimates recovery (MOVER), in its form for a ratio.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from ocuflow.evaluation.health import effective_count
from ocuflow.evaluation.intervals import Interval, exact_interval
from ocuflow.inference.decisions import CLEAR, REFER, REVIEW

HEALTHY = "healthy"
DISEASED = "diseased"
UNGRADABLE = "ungradable"
# Each rate is the share of one kind of eye that got one of some decisions.
RATES = {
    "false_alarms": (HEALTHY, (REFER,)),
    "missed": (DISEASED, (CLEAR,)),
    "sensitivity": (DISEASED, (REFER,)),
    "specificity": (HEALTHY, (REVIEW, CLEAR)),
}
COLUMNS = ["patient", "chance", "queued", "blind_sample", "blind"]
MAX_UNREPRESENTED = 0.05  # the share of eyes that may lie in strata without a grade, if a rate is to be given


@dataclass(frozen=True)
class Agreement:
    """`rates` takes the eyes that wait to be like those graded. `extremes` has them all go one way, and the other."""

    queued: int
    graded: int
    blind: int  # of the graded
    rates: dict[str, Interval]
    extremes: dict[str, tuple[float, float]]


@dataclass(frozen=True)
class Stratum:
    decision: str
    eyes: int
    represented: int  # the eyes for which its graded ones stand
    all_patients: int
    patients: float  # that its graded eyes are worth
    shares: dict[str, float]  # of healthy and of diseased eyes among the graded
    waiting: float  # the share of its queued eyes that have no grade

    def count(self, truth: str, confidence: float) -> Interval:
        """Return how many of the stratum's eyes are healthy, or diseased."""
        if not self.patients:
            return Interval(0, 0, self.represented)
        share = exact_interval(self.shares[truth], self.patients, confidence)
        # Another week would not bring as many such eyes, so the stratum's size is uncertain too.
        size = _poisson(self.all_patients, confidence)
        below = np.hypot(share.value - share.low, share.value * (1 - size.low / size.value))
        above = np.hypot(share.high - share.value, share.value * (size.high / size.value - 1))
        return Interval(
            *(self.represented * float(part) for part in (share.value, share.value - below, share.value + above))
        )

    def extreme_count(self, truth: str, waiting_are_such: bool) -> float:
        """Return that count if all the eyes that wait were of that kind, or if none were."""
        return self.eyes * (self.shares[truth] * (1 - self.waiting) + self.waiting * waiting_are_such)


def agreement(answers: pd.DataFrame, confidence: float = 0.95, only_blind: bool = False) -> Agreement:
    """Return the agreement on the answers that could have been queued, or on their blind sample. Retakes are left out.

    `chance` is an eye's probability of being queued, and `queued` whether it was. The `blind_sample` is queued whatever
    the model says. `truth` is null without a grade. The grade of an eye that was not queued does not count, since
    somebody chose it.
    """
    eyes = answers[COLUMNS].to_records(index=False)
    truths = {truth: (answers.truth == truth).to_numpy() for truth in (HEALTHY, DISEASED)}
    decisions = {decision: (answers.decision == decision).to_numpy() for decision in (REFER, REVIEW, CLEAR)}
    is_counted = ~np.isnan(eyes.chance) & np.any(list(decisions.values()), axis=0)
    is_graded = is_counted & eyes.queued & answers.truth.notna().to_numpy()
    if only_blind:
        is_counted &= eyes.blind_sample
        is_graded &= eyes.blind_sample & eyes.blind

    strata = []
    for decision, has_decision in decisions.items():
        for same_chance in eyes.chance == 1, eyes.chance < 1:
            rows = np.flatnonzero(is_counted & has_decision & same_chance)
            if len(rows):
                own_truths = {truth: is_such[rows] for truth, is_such in truths.items()}
                strata.append(_stratum(decision, eyes[rows], is_graded[rows], own_truths))
    return Agreement(
        queued=int((is_counted & eyes.queued).sum()),
        graded=int(is_graded.sum()),
        blind=int((is_graded & eyes.blind).sum()),
        rates={name: _rate(strata, name, confidence) for name in RATES},
        extremes={name: (_extreme(strata, name, False), _extreme(strata, name, True)) for name in RATES},
    )


def _stratum(decision: str, eyes: Any, is_graded: np.ndarray, truths: dict[str, np.ndarray]) -> Stratum:
    # The blind sample is drawn from all decisions alike, so its ungraded part needs no other eyes to stand for it.
    represented = int((is_graded | ~eyes.blind_sample).sum())
    if not is_graded.any():
        return Stratum(decision, len(eyes), represented, 0, 0, dict.fromkeys(truths, 0), waiting=1)
    weights = 1 / eyes.chance[is_graded]  # they differ with a visit's size, and where the sampling rate was changed
    shares = {truth: float(np.average(is_such[is_graded], weights=weights)) for truth, is_such in truths.items()}
    patients = effective_count(eyes.patient[is_graded], weights)
    waiting = 1 - weights.sum() / (1 / eyes.chance[eyes.queued]).sum()
    all_patients = len(pd.unique(eyes.patient))
    return Stratum(decision, len(eyes), represented, all_patients, patients, shares, max(waiting, 0))


def _rate(strata: list[Stratum], name: str, confidence: float) -> Interval:
    """Return a rate with its interval. The interval holds even where too little is graded to give a value."""
    truth, decisions = RATES[name]
    hits = _total([one.count(truth, confidence) for one in strata if one.decision in decisions], confidence)
    others = _total([one.count(truth, confidence) for one in strata if one.decision not in decisions], confidence)
    unrepresented = sum(one.represented for one in strata if not one.patients)
    is_known = unrepresented <= MAX_UNREPRESENTED * sum(one.represented for one in strata)
    value = _share(hits.value, others.value) if is_known else np.nan
    return Interval(value, _lowest_share(hits, others), 1 - _lowest_share(others, hits))


def _extreme(strata: list[Stratum], name: str, highest: bool) -> float:
    truth, decisions = RATES[name]
    hits = sum(one.extreme_count(truth, highest) for one in strata if one.decision in decisions)
    others = sum(one.extreme_count(truth, not highest) for one in strata if one.decision not in decisions)
    return _share(hits, others)


def _share(part: float, rest: float) -> float:
    return float(part / (part + rest)) if part + rest else np.nan


def _poisson(count: int, confidence: float) -> Interval:
    """Return the exact interval of the mean behind a count."""
    tail = (1 - confidence) / 2
    return Interval(count, gammaincinv(count, tail) if count else 0, gammaincinv(count + 1, 1 - tail))


def _total(parts: list[Interval], confidence: float) -> Interval:
    """Return the sum of independent counts. Even a sum of none leaves room for a few eyes."""
    value = sum(part.value for part in parts)
    below = float(np.linalg.norm([part.value - part.low for part in parts]))
    above = float(np.linalg.norm([part.high - part.value for part in parts]))
    return Interval(value, max(value - below, 0), value + max(above, _poisson(0, confidence).high))


def _lowest_share(part: Interval, rest: Interval) -> float:
    """Return the lower limit of part / (part + rest), from that of the odds part / rest."""
    if not part.low:
        return 0.0
    product = part.value * rest.value
    lower = part.low * (2 * part.value - part.low)
    upper = rest.high * (2 * rest.value - rest.high)
    return _share(lower, product + np.sqrt(max(product**2 - lower * upper, 0)))
