"""Champions and challengers of known quality, put through the real gates."""

import numpy as np
import pandas as pd
from scipy import special, stats
from support import BINARY, make_predictions

from ocuflow.evaluation import gates
from ocuflow.evaluation.gate_settings import Gates
from ocuflow.evaluation.slices import slices

PREVALENCE = 0.15
SHARED = 0.7  # of two models' errors, by variance; and half of every error is common to a patient's two eyes


def trial(rng, champion_auc, challenger_auc, patients=400):
    """Two models' answers for both eyes of each patient, and those images' attributes."""
    truth = (rng.random(patients) < PREVALENCE).repeat(2)

    def noise():
        return (rng.normal(size=patients).repeat(2) + rng.normal(size=2 * patients)) / np.sqrt(2)

    common = noise()

    def answers(auc):
        gap = np.sqrt(2) * stats.norm.ppf(auc)
        scores = gap * (truth - 0.5) + np.sqrt(SHARED) * common + np.sqrt(1 - SHARED) * noise()
        return make_predictions(truth, special.expit(scores), np.arange(patients).repeat(2))

    images = pd.DataFrame(
        {
            "sex": rng.choice(["female", "male"], patients).repeat(2),
            "age": rng.integers(35, 85, patients).repeat(2).astype(str),
            "site": "",
            "eye": ["left", "right"] * patients,
        }
    )
    return answers(challenger_auc), answers(champion_auc), images


def passes(challenger, champion, images):
    rules = Gates()

    def checks():
        yield from gates.compare_to_champion(challenger, champion, slices(images), rules, resamples=400)
        yield from gates.enough_patients(challenger, rules.min_patients)
        yield from gates.floors(challenger, rules.floors_for(BINARY), rules.confidence)

    return all(check.outcome != "fail" for check in checks())


def promotion_rate(champion_auc, challenger_auc, trials, patients=400):
    rng = np.random.default_rng(0)
    return np.mean([passes(*trial(rng, champion_auc, challenger_auc, patients)) for _ in range(trials)])


if __name__ == "__main__":
    for size in 100, 400:
        for auc in 0.85, 0.88, 0.9, 0.93:
            print(f"{size} patients, AUC {auc} against 0.88: promoted in {promotion_rate(0.88, auc, 500, size):.1%}")
