from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulation import models, passes, promotion_rate
from support import BINARY, make_predictions

from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.evaluation import gates
from ocuflow.evaluation.checks import CheckKind, at_least, holds
from ocuflow.evaluation.gate_settings import Floor, Gates
from ocuflow.evaluation.operating_point import OperatingPoint
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.summary import slice_results
from ocuflow.evaluation.verdict import Verdict
from ocuflow.inference.calibration import Calibration, Promises
from ocuflow.reporting.wording import REASONS, explain_verdict

TWO = TaskSpec("multilabel", ("a", "b"))
PROMISING = Calibration((1,), (0,), (0.8,), promises=Promises(), clear_below=0.2)


def outcomes(checks):
    return {check.name: check.outcome for check in checks}


def by_name(checks):
    return {check.name: check for check in checks}


def rejected(*checks):
    return Verdict("eyes", 2, "cnn", 1, "rejected", list(checks), 3)


def test_an_equal_challenger_seldom_wins():
    assert promotion_rate(0.88, 0.88, trials=150) <= 0.05


def test_a_clearly_worse_challenger_does_not_win():
    assert promotion_rate(0.88, 0.85, trials=101) < 0.01


def test_a_clearly_better_challenger_mostly_wins():
    assert promotion_rate(0.88, 0.93, trials=40) >= 0.8


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_default_floors_reject_a_model_with_auc_058(seed):
    [weak] = models(np.random.default_rng(seed), [0.58], patients=230)
    assert outcomes(gates.floors(weak, Gates().floors_for(BINARY), 0.95, resamples=100))["auc"] == "fail"


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_no_model_beats_itself_and_no_two_beat_each_other(seed):
    one, other = models(np.random.default_rng(seed), [0.9, 0.92], patients=150)
    assert not passes(one, one)
    assert not (passes(one, other) and passes(other, one))


@pytest.mark.parametrize("truth", [[], [0, 0, 0], [1, 1, 1]])
def test_a_gate_that_cannot_be_computed_fails(truth):
    predictions = make_predictions(truth, np.full(len(truth), 0.5))
    floors = [
        Floor(metric="auc", min=0),
        Floor(metric="auc", max=1, on="bound"),
        Floor(metric="auc", finding="each", min=0),
    ]
    assert [check.outcome for check in gates.floors(predictions, floors, 0.95)] == ["fail"] * 3
    assert next(gates.compare_to_champion(predictions, predictions, Gates())).outcome == "fail"
    assert gates.same_ranking(predictions, predictions, 0.02).outcome == "fail"


def test_ten_of_ten_pass_a_floor_of_099_but_not_on_the_bound():
    truth = np.arange(50) < 10
    floors = [Floor(metric="sensitivity", min=0.99, on=on) for on in ("estimate", "bound")]
    estimate, bound = gates.floors(make_predictions(truth, truth), floors, 0.95)
    assert (estimate.value, estimate.outcome) == (1, "pass")
    assert (bound.name, round(bound.value, 2), bound.outcome) == ("sensitivity, lower bound", 0.69, "fail")


def test_patients_are_counted_not_images():
    predictions = make_predictions([1] * 30 + [0] * 30, np.zeros(60), patients=[0, 1, 2] * 10 + list(range(3, 33)))
    assert outcomes(gates.enough_patients(predictions, 10)) == {
        "patients with disease": "fail",
        "patients without disease": "pass",
    }


def test_an_external_set_is_scored_with_its_refusals():
    probabilities = [0.9] * 4 + [np.nan] * 3 + [0.1] * 5 + [np.nan] * 10 + [0.1] * 78
    predictions = make_predictions(np.arange(100) < 12, probabilities)
    rules = Gates(outside={"north": (Floor(metric="sensitivity", min=0.5),)})
    checks = gates.external_checks(predictions, "north", rules, 0.95)
    assert [(check.name, check.value, check.outcome) for check in checks] == [
        ("patients with disease on north", 12, "pass"),
        ("sensitivity on north", 4 / 12, "fail"),
        ("share of images refused on north", 0.13, "fail"),
    ]


def test_an_external_set_needs_patients_for_the_findings_of_its_floors_only():
    y_true = np.column_stack([np.arange(40) < 3, np.full(40, UNKNOWN)])
    predictions = make_predictions(y_true, y_true.clip(0), spec=TWO)
    rules = Gates(outside={"north": (Floor(metric="auc", finding="a", min=0.9),)})
    assert outcomes(gates.external_checks(predictions, "north", rules, 0.95)) == {
        "patients with a on north": "fail",
        "patients without a on north": "pass",
        "auc/a on north": "pass",
        "share of images refused on north": "pass",
    }


def test_better_overall_but_worse_for_one_group_is_rejected():
    rng = np.random.default_rng(0)
    challenger, champion = models(rng, [0.97, 0.8], patients=1500)
    challenger.images["site"] = np.repeat(["north", "south", "east"], [2700, 290, 10])
    south = (challenger.images.site == "south").to_numpy()
    challenger.probabilities[south] = rng.random((290, 1))
    found = outcomes(gates.compare_to_champion(challenger, champion, Gates(), resamples=300))
    assert found["gain in auc, lower bound"] == found["gain in site north, upper bound"] == "pass"
    assert [name for name, outcome in found.items() if outcome == "fail"] == ["gain in site south, upper bound"]
    assert found["gain in site east"] == "too small"


def test_better_overall_but_worse_on_one_finding_is_rejected():
    rng = np.random.default_rng(0)
    by_finding = [models(rng, aucs) for aucs in ([0.98, 0.7], [0.98, 0.7], [0.8, 0.95])]
    pair = []
    for tables in zip(*by_finding, strict=True):
        y_true = np.hstack([table.y_true for table in tables])
        probabilities = np.hstack([table.probabilities for table in tables])
        pair.append(
            make_predictions(y_true, probabilities, tables[0].patients, TaskSpec("multilabel", ("a", "b", "c")))
        )
    found = outcomes(gates.compare_to_champion(*pair, Gates(), resamples=300))
    assert [name for name, outcome in found.items() if outcome == "fail"] == ["gain in auc/c, upper bound"]


def test_weak_evidence_in_a_slice_is_not_a_pass():
    truth = np.arange(200) % 4 == 0
    site = np.where(np.arange(200) < 48, "east", "west")
    right = np.where(truth, 0.9, 0.1)
    wrong_twice = np.concatenate([[0.05, 0.95], right[2:]])
    pair = [make_predictions(truth, probabilities, site=site) for probabilities in (wrong_twice, right)]
    check = by_name(gates.compare_to_champion(*pair, Gates(), resamples=300))["gain in site east, upper bound"]
    assert check.outcome == "not shown to be worse"
    assert "48 patients, 12 positive; misses 1 (champion 0) of 12; false alarms 1 (champion 0) of 36" in check.detail
    assert "For 1 of its checks there are too few" in replace(rejected(check), outcome="promoted").summary


@pytest.mark.parametrize(("label", "rate"), [(1, "sensitivity"), (0, "specificity")])
def test_a_site_with_one_class_is_judged_on_the_rate_that_it_has(label, rate):
    truth = np.concatenate([np.full(132, label), np.arange(100) % 2])
    site = np.repeat(["east", "west"], [132, 100])
    champion = make_predictions(truth, truth, site=site)
    challenger = make_predictions(truth, np.where(np.arange(232) < 33, 1 - truth, truth), site=site)
    found = outcomes(gates.compare_to_champion(challenger, champion, Gates(), resamples=300))
    assert found[f"gain in {rate} in site east, upper bound"] == "fail"
    assert "too small" not in found.values()
    east = slice_results(challenger, "auc")[0]
    assert (east.name, east.patients, east.metric, east.score.value) == ("site east", 132, rate, 0.75)


def test_a_later_challenger_needs_more_evidence_of_a_gain_but_no_more_of_a_loss():
    pair = models(np.random.default_rng(0), [0.92, 0.88])
    first, second = (list(gates.compare_to_champion(*pair, Gates(), attempt, resamples=400)) for attempt in (1, 2))
    assert second[0].value < first[0].value
    assert "97.5% confidence" in second[0].detail
    assert second[1:] == first[1:]
    assert sum(1 - gates.confidence_for(attempt, 0.95) for attempt in range(2, 20)) < 0.05


@pytest.mark.parametrize(
    ("failed", "expected"),
    [
        ([], False),
        (["gain"], False),
        (["gain", "regression"], False),
        (["floor", "patients"], False),
        (["rollback"], False),
        (["shortcuts"], True),
        (["regression"], True),
        (["gain", "external floor"], True),
    ],
)
def test_the_next_best_challenges_only_after_a_fault_of_the_first(failed, expected):
    assert rejected(*(holds(kind, kind, False) for kind in failed)).lets_next_challenge == expected


@pytest.mark.parametrize(("hits", "outcome"), [(200, "pass"), (180, "not shown to be worse"), (150, "fail")])
def test_an_operating_point_must_not_fall_clearly_short(hits, outcome):
    predictions = make_predictions(np.arange(300) < 200, np.arange(300) < hits)
    assert [check.outcome for check in gates.reaches_sensitivity(predictions, 0.9, Gates())] == [outcome]


def test_operating_points_are_told_apart_by_what_was_wanted_or_else_by_their_thresholds():
    point = OperatingPoint((0.97, 1.0), Promises(sensitivity=0.9))
    assert point.matches(replace(point, thresholds=(0.9, 1.0)))
    for other in Promises(), Promises(sensitivity=0.9, max_missed=0.05), None:
        assert not point.matches(replace(point, promises=other))
    old = OperatingPoint((0.97, 1.0), None)
    assert old.matches(OperatingPoint((0.9701, 1.0), None))
    assert not old.matches(OperatingPoint((0.98, 1.0), None))


def screened(false_alarms=0, missed=0, review=0, retakes=0):
    """Return the decisions on 500 healthy and 500 diseased patients, with so many of each kind of outcome."""
    healthy = np.repeat([5, 0, -5], [false_alarms, review, 500 - false_alarms - review])
    diseased = np.repeat([-5, 0, 5], [missed, review, 500 - missed - review])
    logits = np.column_stack([np.zeros(1000), np.r_[healthy, diseased]])
    photos = np.where(np.arange(1000) < retakes, "poor", "good")
    y_true = np.repeat([[0], [1]], 500, axis=0)
    return Predictions.from_logits(
        BINARY, PROMISING, pd.DataFrame({"group": range(1000)}), y_true, logits, photos=photos
    )


@pytest.mark.parametrize(
    ("counts", "rules", "failed"),
    [
        ({"false_alarms": 65, "missed": 65, "review": 300, "retakes": 300}, {}, []),
        ({"false_alarms": 80}, {}, ["share of healthy eyes referred"]),
        ({"false_alarms": 80, "retakes": 80}, {}, ["share of healthy eyes referred"]),
        ({"missed": 80}, {}, ["share of diseased eyes cleared"]),
        ({"review": 330}, {}, ["share of images left for review"]),
        ({"review": 330}, {"floors": ()}, []),
        ({"review": 100}, {"floors": (), "max_review": 0.1}, ["share of images left for review"]),
        ({"retakes": 350}, {}, ["share of images sent for a retake"]),
    ],
)
def test_promises_and_the_shares_for_review_and_retake_are_gated(counts, rules, failed):
    checks = list(gates.decision_checks(screened(**counts), PROMISING, Gates(**rules)))
    assert len(checks) == 4
    assert [check.name.removesuffix(", lower bound") for check in checks if check.outcome == "fail"] == failed


def test_a_model_is_not_held_to_what_it_could_not_promise():
    cautious = replace(PROMISING, clear_below=0.0, promises=Promises(sensitivity=0.9))
    checks = gates.decision_checks(screened(false_alarms=100, review=400), cautious, Gates())
    assert [check.outcome for check in checks] == ["pass", "too small", "pass"]


@pytest.mark.parametrize(("auc", "promoted"), [(0.88, True), (0.8, False)])
def test_a_champion_without_promises_gives_way_to_a_challenger_that_ranks_as_well(auc, promoted):
    challenger, champion = models(np.random.default_rng(0), [auc, 0.88], patients=1000)
    checks = list(gates.ranks_as_well(challenger, champion, Gates()))
    assert all(check.outcome != "fail" for check in checks) == promoted
    assert {check.kind for check in checks} == {"gain", "regression"}


def test_a_rejection_is_explained_by_the_kind_of_check_whatever_its_name():
    verdict = rejected(at_least("floor", "patients gain in share of", 0.1, 0.8))
    assert (
        explain_verdict(verdict)
        == "version 2 (cnn) was rejected because it is not accurate enough. Version 1 was kept."
    )
    assert set(REASONS) == set(get_args(CheckKind))
    assert Verdict.from_json(verdict.as_json()) == verdict
    assert verdict.as_metrics() == {"version": 2, "failed checks": 1, "patients gain in share of": 0.1}


def test_a_check_without_a_value_is_not_explained_as_the_models_fault():
    verdict = rejected(at_least("shortcuts", "share of heat on the rim", np.nan, 0.5))
    assert "rejected because some checks cannot be computed." in explain_verdict(verdict)


def test_a_verdict_of_release_021_is_still_explained():
    summary = "version 2 (cnn) was rejected: auc is not computable, expected at least 0.8. Version 1 stays champion."
    stored = {"task": "eyes", "version": 2, "run": "cnn", "champion": 1, "outcome": "rejected", "consulted": 4}
    stored |= {"checks": {"auc": {"value": None, "limit": "at least 0.8", "outcome": "fail"}}}
    stored |= {"caveats": "", "summary": summary}
    verdict = Verdict.from_json(stored)
    assert explain_verdict(verdict) == summary
    assert stored.keys() <= verdict.as_json().keys()
