import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import BINARY, make_predictions

from ocuflow.core.errors import OcuflowError
from ocuflow.core.schema import parse
from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.data.balancing import balancing_weights
from ocuflow.data.confounds import Confound, held_out_confounds
from ocuflow.evaluation import gates
from ocuflow.evaluation.gate_settings import Floor, Gates
from ocuflow.evaluation.metrics import estimate
from ocuflow.evaluation.slices import slices
from ocuflow.evaluation.within_sources import camera_checks, confounds_in, within_sources
from ocuflow.inference.sources import UNCLEAR
from ocuflow.training.batches import ImageDataset
from ocuflow.training.objective import Objective
from ocuflow.training.recipe import Recipe

CONFOUNDED = (Confound("disease", 0.9),)
COUNTS = st.lists(st.tuples(st.integers(0, 200), st.integers(0, 200)), min_size=1, max_size=5)


def table(counts, skill=0.0, names="abcdefghijklmnopqrstuvwxyz"):
    """Return the answers of a model that knows each source's rate, and adds `skill` for the disease itself."""
    sources = np.repeat(list(names)[: len(counts)], [sum(sides) for sides in counts])
    truth = np.concatenate([np.repeat([0, 1], sides) for sides in counts])
    rates = pd.Series(truth).groupby(sources).transform("mean").to_numpy()
    return make_predictions(truth, (rates + skill * truth) / (1 + skill), source=sources)


def counts_of(predictions):
    return pd.crosstab(predictions.images.source, predictions.y_true[:, 0]).to_numpy().tolist()


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([(400, 45), (0, 400)], True),
        ([(180, 20), (20, 180)], True),
        ([(500, 200), (1, 60)], True),  # too small a source for a high AUC, but a quarter of the cases
        ([(500, 200), (240, 30)], False),
        ([(500, 200), (0, 4), (12, 0), (0, 1)], False),
        ([(300, 0), (900, 0)], False),
    ],
)
def test_a_confound_is_a_source_that_gives_much_away(counts, expected):
    assert bool(confounds_in(table(counts))) == expected


def test_many_small_sources_of_unconfounded_data_keep_their_evidence():
    rng = np.random.default_rng(0)
    for _ in range(100):
        patients = rng.integers(20, 300)
        truth = (rng.random(patients) < rng.uniform(0.05, 0.5)).repeat(2)
        sources = rng.integers(rng.integers(2, 40), size=patients).astype(str).repeat(2)
        assert not confounds_in(make_predictions(truth, truth, np.arange(patients).repeat(2), source=sources))


def test_a_confound_of_the_test_split_alone_counts_and_one_of_a_training_dataset_does_not():
    predictions = table([(900, 900), (40, 0), (0, 40)])
    is_small = predictions.images.source != "a"
    images = predictions.images.assign(split=np.where(is_small, "test", "train"), train_only=False)
    assert held_out_confounds(images, predictions.y_true, ["disease"])
    predictions = table([(200, 100), (0, 300)])
    images = predictions.images.assign(split="train", train_only=predictions.images.source == "b")
    assert not held_out_confounds(images, predictions.y_true, ["disease"])


@given(COUNTS.filter(lambda counts: np.sum(counts)))
def test_within_sources_the_camera_alone_ranks_no_better_than_chance(counts):
    within = within_sources(table(counts), CONFOUNDED)
    assert bool(len(within)) == any(min(sides) for sides in counts)
    if len(within):
        assert np.min(counts_of(within)) > 0
        rounding = len(counts) / (2 * np.sum(counts_of(within), axis=0).min())
        assert estimate(within, ["auc"])["auc"] == pytest.approx(0.5, abs=rounding)
        assert not any(check.outcome == "pass" for check in camera_checks(within, CONFOUNDED, 0.95))


def test_a_source_with_one_class_or_an_unclear_outline_is_no_evidence():
    predictions = table([(80, 20), (0, 100), (3, 9)], skill=2, names=["a", "b", UNCLEAR])
    within = within_sources(predictions, CONFOUNDED)
    assert counts_of(within) == [[80, 20]]
    assert [check.outcome for check in camera_checks(within, CONFOUNDED, 0.95)] == ["pass"]
    assert counts_of(within_sources(table([(95, 5), (5, 95)]), CONFOUNDED)) == [[5, 5], [5, 5]]


def test_a_model_must_also_beat_a_source_that_only_hints():
    counts = [(600, 200), (400, 400)]
    assert not confounds_in(table(counts))
    assert [check.outcome for check in camera_checks(table(counts), (), 0.95)] == ["fail"]
    assert [check.outcome for check in camera_checks(table(counts, skill=1), (), 0.95)] == ["pass"]


@pytest.mark.parametrize(("finding", "rows", "labels_of_b"), [("a", 8, 8), ("normal", 4, 4)])
def test_other_findings_keep_their_evidence_unless_healthy_eyes_are_confounded(finding, rows, labels_of_b):
    truth = [[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]] + [[0, 1, 1], [0, 1, 0]] * 2
    spec = TaskSpec("multilabel", ("normal", "a", "b"), "normal")
    predictions = make_predictions(truth, truth, spec=spec, source=list("xxxxyyyy"))
    within = within_sources(predictions, [Confound(finding, 0.9)])
    assert len(within) == rows
    assert (within.y_true != UNKNOWN).sum(axis=0)[1:].tolist() == [4, labels_of_b]


def test_a_confounded_external_dataset_is_judged_within_sources():
    predictions = table([(180, 20), (20, 180)])
    settings = Gates(outside={"other": (Floor(metric="auc", min=0.8),)})
    checks = list(gates.external_checks(predictions, "other", settings, 0.95, confounds_in(predictions)))
    assert "predicts disease (AUC 0.90) in other" in checks[0].detail
    failed = {check.name: check.value for check in checks if check.outcome == "fail"}
    assert failed == {"auc on other": pytest.approx(0.5, abs=0.01)}


@given(COUNTS.filter(lambda counts: any(min(sides) for sides in counts)))
def test_weights_make_a_finding_equally_common_in_every_source(counts):
    predictions = table(counts)
    truth = predictions.y_true[:, 0]
    weights = balancing_weights(predictions.images, predictions.y_true, BINARY, CONFOUNDED)[:, 0]
    totals = pd.crosstab(predictions.images.source, truth, weights, aggfunc="sum").fillna(0).to_numpy()
    assert totals.sum(axis=0) == pytest.approx(np.sum(counts, axis=0), rel=1e-4)
    shares = totals / totals.sum(axis=0)
    assert shares[:, 0] == pytest.approx(shares[:, 1], abs=1e-4)


@pytest.mark.parametrize("spec", [BINARY, TaskSpec("ordinal", ("a", "b", "c")), TaskSpec("multilabel", ("a", "b"))])
def test_an_image_without_weight_teaches_nothing_even_through_a_teacher(spec):
    targets = np.eye(3, dtype=np.int8)[:, : len(spec.findings)]
    weights = np.ones((3, len(spec.findings) + 1), np.float32)
    weights[0] = 0
    weights[1, -1] = 0
    teacher = np.arange(3 * (spec.outputs + 1), dtype=np.float32).reshape(3, -1)
    dataset = ImageDataset([], targets, 8, auxiliary_targets=targets[:, :1], teacher_logits=teacher, weights=weights)
    dataset = dataset.subset(np.array([2, 1, 0]))
    logits = torch.zeros(teacher.shape, requires_grad=True)
    Objective(spec, dataset, Recipe())(logits, torch.from_numpy(dataset.loss_targets)).backward()
    outputs = spec.outputs
    assert (logits.grad != 0).tolist() == [[True] * (outputs + 1), [True] * outputs + [False], [False] * (outputs + 1)]


def test_sources_are_slices_unless_they_are_tiny_or_just_a_site():
    images = table([(20, 20), (10, 10), (10, 10), (2, 2)]).images
    images["site"] = np.where(images.source == "a", "north", "south")
    assert [part.name for part in slices(images)] == ["site north", "site south", "source b", "source c"]


@pytest.mark.parametrize("reason", [True, 1, "", " ", "yes"])
def test_a_waiver_needs_a_reason(reason):
    with pytest.raises(OcuflowError, match="waive_confound: expected the reason"):
        parse(Gates, {"waive_confound": reason})
