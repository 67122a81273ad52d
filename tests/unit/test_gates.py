from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulation import passes, promotion_rate, trial
from support import BINARY, make_predictions

from ocuflow.core.task_spec import TaskSpec
from ocuflow.evaluation import gates
from ocuflow.evaluation.gate_settings import Floor, Gates
from ocuflow.evaluation.slices import slices


def outcomes(checks):
    return {check.name: check.outcome for check in checks}


def test_an_equal_challenger_seldom_wins():
    assert promotion_rate(0.88, 0.88, trials=400) <= 0.05


def test_a_clearly_worse_challenger_does_not_win():
    assert promotion_rate(0.88, 0.85, trials=300) < 0.01


def test_a_clearly_better_challenger_mostly_wins():
    assert promotion_rate(0.88, 0.93, trials=100) >= 0.8


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_default_floors_turn_away_a_model_with_auc_058(seed):
    weak = trial(np.random.default_rng(seed), 0.58, 0.58, patients=230)[0]
    assert outcomes(gates.floors(weak, Gates().floors_for(BINARY), 0.95))["auc"] == "fail"


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_no_model_beats_itself_and_no_two_beat_each_other(seed):
    one, other, images = trial(np.random.default_rng(seed), 0.9, 0.92, patients=150)
    assert not passes(one, one, images)
    assert not (passes(one, other, images) and passes(other, one, images))


@pytest.mark.parametrize("truth", [[], [0, 0, 0], [1, 1, 1]])
def test_a_gate_that_cannot_be_computed_fails(truth):
    answers = make_predictions([0, 1, *truth], np.full(2 + len(truth), 0.5))[np.arange(2, 2 + len(truth))]
    floors = [
        Floor(metric="auc", min=0),
        Floor(metric="auc", max=1, on="bound"),
        Floor(metric="auc", finding="each", min=0),
    ]
    assert [check.outcome for check in gates.floors(answers, floors, 0.95)] == ["fail"] * 3
    assert next(gates.compare_to_champion(answers, answers, [], Gates())).outcome == "fail"


def test_a_bound_is_stricter_than_the_estimate():
    answers = trial(np.random.default_rng(0), 0.85, 0.85, patients=100)[0]
    [found] = gates.floors(answers, [Floor(metric="auc", min=0)], 0.95)
    floors = [Floor(metric="auc", min=found.value - 0.01, on=on) for on in ("estimate", "bound")]
    assert outcomes(gates.floors(answers, floors, 0.95)) == {"auc": "pass", "auc, lower bound": "fail"}


def test_patients_are_counted_not_images():
    answers = make_predictions([1] * 30 + [0] * 30, np.zeros(60), patients=[0, 1, 2] * 10 + list(range(3, 33)))
    assert outcomes(gates.enough_patients(answers, 10)) == {
        "patients with disease": "fail",
        "patients without disease": "pass",
    }


def test_better_overall_but_worse_for_one_group_is_rejected():
    rng = np.random.default_rng(0)
    challenger, champion, images = trial(rng, 0.8, 0.97, patients=1500)
    images["site"] = np.repeat(["north", "south", "east"], [2700, 290, 10])
    south = (images.site == "south").to_numpy()
    challenger.probabilities[south] = rng.random((290, 1))
    found = outcomes(gates.compare_to_champion(challenger, champion, slices(images), Gates(), resamples=300))
    assert found["gain in auc, lower bound"] == "pass"
    assert [name for name, outcome in found.items() if outcome == "fail"] == ["gain in site south, upper bound"]
    assert found["gain in site east"] == "too small"


def test_better_overall_but_worse_on_one_finding_is_rejected():
    rng = np.random.default_rng(0)
    pairs = [trial(rng, *aucs)[:2] for aucs in [(0.7, 0.98), (0.7, 0.98), (0.95, 0.8)]]

    def joined(side):
        columns = {
            name: np.hstack([getattr(pair[side], name) for pair in pairs])
            for name in ("y_true", "probabilities", "y_pred")
        }
        return replace(pairs[0][side], spec=TaskSpec("multilabel", ("a", "b", "c")), **columns)

    found = outcomes(gates.compare_to_champion(joined(0), joined(1), [], Gates(), resamples=300))
    assert [name for name, outcome in found.items() if outcome == "fail"] == ["gain in auc/c, upper bound"]
