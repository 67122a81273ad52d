import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocuflow.monitoring.agreement import RATES, agreement

TRUE_RATES = {"false_alarms": 0.1, "missed": 0.2, "sensitivity": 0.6, "specificity": 0.9}


def eyes(*groups):
    """Return a table from groups of `count, decision, truth, chance, queued`. Each eye is a patient."""
    rows = [row for count, *row in groups for _ in range(count)]
    table = pd.DataFrame(rows, columns=["decision", "truth", "chance", "queued"])
    return table.assign(patient=table.index, blind=False, blind_sample=False)


def clinic(rng, patients, chance=0.1):
    """Return eyes with `TRUE_RATES`. A patient's two always agree, which is the hardest case for an interval."""
    diseased = rng.random(patients) < 0.3
    kinds = ["refer", "review", "clear"]
    decision = np.where(
        diseased, rng.choice(kinds, patients, p=[0.6, 0.2, 0.2]), rng.choice(kinds, patients, p=[0.1, 0.2, 0.7])
    )
    chances = np.where(decision == "clear", chance, 1.0)
    queued = rng.random(patients) < chances
    truth = np.where(queued, np.where(diseased, "diseased", "healthy"), None)
    table = pd.DataFrame({"decision": decision, "truth": truth, "chance": chances, "queued": queued})
    return pd.concat([table.assign(patient=table.index, blind=False, blind_sample=False)] * 2, ignore_index=True)


GRADED = [
    (60, "refer", "diseased", 1.0, True),
    (20, "refer", "healthy", 1.0, True),
    (2, "clear", "diseased", 0.1, True),
    (18, "clear", "healthy", 0.1, True),
    (180, "clear", None, 0.1, False),
]


def test_each_sampled_eye_stands_for_those_that_were_not():
    found = agreement(eyes(*GRADED))
    assert (found.queued, found.graded, found.blind) == (100, 100, 0)
    values = {name: rate.value for name, rate in found.rates.items()}
    assert values == pytest.approx({"false_alarms": 0.1, "missed": 0.25, "sensitivity": 0.75, "specificity": 0.9})
    assert found.extremes["missed"] == pytest.approx((0.25, 0.25))


def test_grades_of_eyes_that_somebody_chose_and_of_retakes_change_nothing():
    chosen = [*GRADED[:-1], (180, "clear", "diseased", 0.1, False), (50, "retake", "diseased", 1.0, True)]
    assert agreement(eyes(*chosen)) == agreement(eyes(*GRADED))


def test_cleared_fellow_eyes_do_not_stand_for_other_cleared_eyes():
    found = agreement(eyes(*GRADED, (20, "clear", "diseased", 1.0, True)))
    assert found.rates["missed"].value == pytest.approx(0.4)


def test_without_a_grade_of_a_cleared_eye_no_miss_rate_is_given():
    found = agreement(eyes(*GRADED[:2], (20, "clear", None, 0.1, True), GRADED[-1]))
    assert np.isnan(found.rates["missed"].value)
    assert found.rates["missed"].low == 0
    assert found.rates["missed"].high > 200 / 260


def test_eyes_that_wait_show_in_the_extremes():
    found = agreement(eyes(*GRADED, (20, "refer", None, 1.0, True)))
    assert (found.queued, found.graded) == (120, 100)
    assert found.rates["false_alarms"].value == pytest.approx(25 / 205)
    assert found.extremes["false_alarms"] == pytest.approx((20 / 200, 40 / 220))


def test_no_miss_in_a_small_sample_proves_little():
    found = agreement(eyes(GRADED[0], (5, "clear", "healthy", 0.1, True), (45, "clear", None, 0.1, False)))
    assert found.rates["missed"].value == 0
    assert found.rates["missed"].high > 0.25


def test_five_right_answers_prove_no_perfect_model():
    assert agreement(eyes((5, "refer", "diseased", 1.0, True))).rates["sensitivity"].low < 0.6


def test_the_blind_sample_is_judged_by_itself():
    blind = eyes((5, "refer", "diseased", 1.0, True), (5, "clear", "diseased", 1.0, True))
    table = pd.concat([eyes(*GRADED), blind.assign(blind=True, blind_sample=True)], ignore_index=True)
    found = agreement(table, only_blind=True)
    assert (found.queued, found.graded, found.blind, found.rates["missed"].value) == (10, 10, 10, 0.5)


def test_an_ungraded_blind_sample_withholds_no_rate():
    waiting = eyes((40, "clear", None, 1.0, True)).assign(blind_sample=True)
    found = agreement(pd.concat([eyes(*GRADED), waiting], ignore_index=True))
    assert found.rates == agreement(eyes(*GRADED)).rates
    assert found.queued == 140


@pytest.mark.parametrize("patients", [150, 1500])
def test_intervals_cover_the_true_rates_and_are_not_needlessly_wide(patients):
    rng = np.random.default_rng(patients)
    found = [agreement(clinic(rng, patients)).rates for _ in range(150)]
    for name, truth in TRUE_RATES.items():
        rates = pd.DataFrame([vars(rates[name]) for rates in found])
        assert ((rates.low <= truth) & (truth <= rates.high)).mean() >= 0.92, name
        assert rates.value.mean() == pytest.approx(truth, abs=0.03), name
        assert (rates.high - rates.low).mean() < 6 * rates.value.std(), name


GROUP = st.tuples(
    st.integers(1, 30),
    st.sampled_from(["refer", "review", "clear", "retake"]),
    st.sampled_from(["healthy", "diseased", "ungradable", None]),
    st.sampled_from([0.1, 0.19, 1.0]),
    st.booleans(),
)


@given(st.lists(GROUP, min_size=1, max_size=12))
def test_every_rate_lies_in_its_interval(groups):
    found = agreement(eyes(*groups))
    for name in RATES:
        rate = found.rates[name]
        assert 0 <= rate.low <= rate.high <= 1
        assert np.isnan(rate.value) or rate.low - 1e-9 <= rate.value <= rate.high + 1e-9
    assert found.rates["specificity"].high == pytest.approx(1 - found.rates["false_alarms"].low)
