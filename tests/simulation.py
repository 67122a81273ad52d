"""Models of known quality, put through the real intervals and gates. Run this file for the tables in the docs."""

import numpy as np
from scipy import special, stats
from support import BINARY, make_predictions

from ocuflow.core.task_spec import TaskSpec
from ocuflow.evaluation import gates
from ocuflow.evaluation.gate_settings import Floor, Gates
from ocuflow.evaluation.intervals import estimates, gain
from ocuflow.evaluation.verdict import Verdict

PREVALENCE = 0.15
SHARED = 0.7  # of two models' errors, by variance; and half of every error is common to a patient's two eyes
RESAMPLES = 400
TWO_DISEASES = TaskSpec("multilabel", ("rare", "common"))


def noise(rng, patients):
    return (rng.normal(size=patients).repeat(2) + rng.normal(size=2 * patients)) / np.sqrt(2)


def probabilities(rng, diseased, aucs):
    """Return a model's probabilities for both eyes of each patient, for each of the true AUCs."""
    common = noise(rng, len(diseased))
    found = []
    for auc in aucs:
        gap = np.sqrt(2) * stats.norm.ppf(auc)
        errors = np.sqrt(SHARED) * common + np.sqrt(1 - SHARED) * noise(rng, len(diseased))
        found.append(special.expit(gap * (diseased.repeat(2) - 0.5) + errors))
    return found


def models(rng, aucs, patients=400):
    """Return a table of predictions on the same patients for each of the true AUCs."""
    diseased = rng.random(patients) < PREVALENCE
    columns = {
        "sex": rng.choice(["female", "male"], patients).repeat(2),
        "age": rng.integers(35, 85, patients).repeat(2).astype(str),
        "eye": ["left", "right"] * patients,
    }
    owners = np.arange(patients).repeat(2)
    return [make_predictions(diseased.repeat(2), p, owners, **columns) for p in probabilities(rng, diseased, aucs)]


def checks(challenger, champion, rules, attempt=1):
    """Yield the checks that can decide what happens. After a lack of gain, the slices cannot."""
    confidence = gates.confidence_for(attempt, rules.confidence)
    for check in gates.compare_to_champion(challenger, champion, rules, attempt, RESAMPLES):
        yield check
        if check.outcome == "fail":
            break
    yield from gates.enough_patients(challenger, rules.min_patients)
    yield from gates.floors(challenger, rules.floors_for(BINARY), confidence, RESAMPLES)


def passes(challenger, champion):
    return all(check.outcome != "fail" for check in checks(challenger, champion, Gates()))


def promotion_rate(champion_auc, challenger_auc, trials, patients=400):
    rng = np.random.default_rng(0)
    return np.mean([passes(*models(rng, [challenger_auc, champion_auc], patients)) for _ in range(trials)])


def false_promotion_rate(challengers, trials, patients=400):
    """Return how often one of several challengers is promoted, though none is better than the champion.

    The floor is at their true AUC, so that half of them fail it and let the next one try.
    """
    rng = np.random.default_rng(0)
    rules = Gates(floors=(Floor(metric="auc", min=0.88),))
    promoted = 0
    for _ in range(trials):
        champion, *queue = models(rng, [0.88] * (challengers + 1), patients)
        for attempt, challenger in enumerate(queue, start=1):
            verdict = Verdict("", 2, "", 1, "rejected", list(checks(challenger, champion, rules, attempt)), 0)
            promoted += not verdict.failures
            if not verdict.lets_next_challenge:
                break
    return promoted / trials


def coverage(auc, cases, trials, healthy=100):
    """Return how often each 95% interval holds the truth, with `cases` patients who have the rarer of two diseases."""
    rng = np.random.default_rng(0)
    patients = np.arange(cases + healthy)
    diseased = [patients < cases, patients % 2 == 0]
    weaker = auc - 0.03
    rate = stats.norm.cdf(stats.norm.ppf(auc) / np.sqrt(2))  # both sensitivity and specificity
    prevalence = cases / len(patients)
    predicted = prevalence * rate + (1 - prevalence) * (1 - rate)
    by_chance = prevalence * predicted + (1 - prevalence) * (1 - predicted)
    truths = {
        "sensitivity/rare": rate,
        "f1/rare": 2 * prevalence * rate / (prevalence + predicted),
        "auc/rare": auc,
        "balanced_accuracy/rare": rate,
        "kappa/rare": (rate - by_chance) / (1 - by_chance),
        "auc": auc,
        "sensitivity": rate,
        "gain in auc": auc - weaker,
    }
    metrics = {name.partition("/")[0] for name in truths}

    covered = {name: [] for name in truths}
    for _ in range(trials):
        by_disease = [probabilities(rng, truth, [auc, weaker]) for truth in diseased]
        found = []
        for columns in zip(*by_disease, strict=True):
            y_true = np.column_stack(diseased).repeat(2, axis=0)
            table = make_predictions(y_true, np.column_stack(columns), patients.repeat(2), TWO_DISEASES)
            found.append(estimates(table, metrics, resamples=RESAMPLES))
        intervals = {name: estimate.interval for name, estimate in found[0].items()}
        intervals["gain in auc"] = gain(found[0]["auc/rare"], found[1]["auc/rare"], 0.95)
        for name, truth in truths.items():
            covered[name].append(intervals[name].low <= truth <= intervals[name].high)
    return {name: np.mean(hits) for name, hits in covered.items()}


if __name__ == "__main__":
    for size in 400, 100:
        for auc in 0.85, 0.88, 0.9, 0.93:
            print(f"{size} patients, AUC {auc} against 0.88: promoted in {promotion_rate(0.88, auc, 500, size):.1%}")
    print(f"Four challengers equal to the champion: one is promoted in {false_promotion_rate(4, 500):.1%}")
    for auc, cases in (0.88, 10), (0.99, 10), (0.88, 60), (0.99, 60):
        shares = ", ".join(f"{name} {share:.1%}" for name, share in coverage(auc, cases, 500).items())
        print(f"Coverage at AUC {auc} with {cases} cases: {shares}")
