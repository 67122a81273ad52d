"""How often a model agrees with graders, estimated for all the eyes that it answered and not only the graded ones.

Graders see every referral but few cleared eyes, so plain counts would flatter the model. The eyes are put in strata,
by decision and by whether they were sure to be queued, and each stratum's graded eyes stand for all of it. A stratum's
share of healthy or diseased eyes gets an exact interval, with patients as the unit. These are joined by the method of
variance estimates recovery (MOVER), in its form for a ratio.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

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
    patients: float  # that its graded eyes are worth
    shares: dict[str, float]  # of healthy and of diseased eyes among the graded
    waiting: float  # the share of its queued eyes that have no grade

    def count(self, truth: str, confidence: float) -> Interval:
        """Return how many of the stratum's eyes are healthy, or diseased."""
        if not self.patients:
            return Interval(0, 0, self.eyes)
        share = exact_interval(self.shares[truth], self.patients, confidence)
        return Interval(self.eyes * share.value, self.eyes * share.low, self.eyes * share.high)

    def extreme_count(self, truth: str, waiting_are_such: bool) -> float:
        """Return that count if all the eyes that wait were of that kind, or if none were."""
        return self.eyes * (self.shares[truth] * (1 - self.waiting) + self.waiting * waiting_are_such)


def agreement(answers: pd.DataFrame, confidence: float = 0.95, only_blind: bool = False) -> Agreement:
    """Return the agreement on the answers that could have been queued. Retakes are left out.

    `chance` is an eye's probability of being queued, and `queued` whether it was. `truth` is null without a grade.
    A grade of an eye that was not queued does not count, since somebody chose it.
    """
    columns = ["decision", "patient", "chance", "queued", "truth", "blind"]
    eyes = answers.loc[answers.chance.notna() & answers.decision.isin([REFER, REVIEW, CLEAR]), columns]
    is_graded = eyes.queued & eyes.truth.notna()
    if only_blind:
        is_graded &= eyes.blind
    eyes = eyes.assign(graded=is_graded)
    groups = eyes.groupby(["decision", eyes.chance == 1], observed=True)
    strata = [_stratum(str(decision), rows) for (decision, _), rows in groups]
    return Agreement(
        queued=int(eyes.queued.sum()),
        graded=int(is_graded.sum()),
        blind=int((is_graded & eyes.blind).sum()),
        rates={name: _rate(strata, name, confidence) for name in RATES},
        extremes={name: (_extreme(strata, name, False), _extreme(strata, name, True)) for name in RATES},
    )


def _stratum(decision: str, eyes: pd.DataFrame) -> Stratum:
    is_graded = eyes.graded.to_numpy()
    if not is_graded.any():
        return Stratum(decision, len(eyes), 0, {HEALTHY: 0, DISEASED: 0}, waiting=1)
    chances = eyes.chance.to_numpy()
    weights = 1 / chances[is_graded]  # they differ where the sampling rate has been changed
    truths = eyes.truth.to_numpy()[is_graded]
    shares = {truth: float(np.average(truths == truth, weights=weights)) for truth in (HEALTHY, DISEASED)}
    by_patient = np.bincount(pd.factorize(eyes.patient.to_numpy()[is_graded])[0], weights)
    patients = by_patient.sum() ** 2 / (by_patient**2).sum()  # Kish's formula
    waiting = 1 - weights.sum() / (1 / chances[eyes.queued.to_numpy()]).sum()
    return Stratum(decision, len(eyes), patients, shares, max(waiting, 0))


def _rate(strata: list[Stratum], name: str, confidence: float) -> Interval:
    """Return a rate with its interval. The interval holds even where too little is graded to give a value."""
    truth, decisions = RATES[name]
    hits = _total([one.count(truth, confidence) for one in strata if one.decision in decisions])
    others = _total([one.count(truth, confidence) for one in strata if one.decision not in decisions])
    unrepresented = sum(one.eyes for one in strata if not one.patients)
    is_known = unrepresented <= MAX_UNREPRESENTED * sum(one.eyes for one in strata)
    value = _share(hits.value, others.value) if is_known else np.nan
    return Interval(value, _lowest_share(hits, others), 1 - _lowest_share(others, hits))


def _extreme(strata: list[Stratum], name: str, highest: bool) -> float:
    truth, decisions = RATES[name]
    hits = sum(one.extreme_count(truth, highest) for one in strata if one.decision in decisions)
    others = sum(one.extreme_count(truth, not highest) for one in strata if one.decision not in decisions)
    return _share(hits, others)


def _share(part: float, rest: float) -> float:
    return float(part / (part + rest)) if part + rest else np.nan


def _total(parts: list[Interval]) -> Interval:
    """Return the sum of independent counts."""
    value = sum(part.value for part in parts)
    below = float(np.linalg.norm([part.value - part.low for part in parts]))
    above = float(np.linalg.norm([part.high - part.value for part in parts]))
    return Interval(value, max(value - below, 0), value + above)


def _lowest_share(part: Interval, rest: Interval) -> float:
    """Return the lower limit of part / (part + rest), from that of the odds part / rest."""
    if not part.low:
        return 0.0
    product = part.value * rest.value
    lower = part.low * (2 * part.value - part.low)
    upper = rest.high * (2 * rest.value - rest.high)
    return _share(lower, product + np.sqrt(max(product**2 - lower * upper, 0)))
