from dataclasses import replace
from math import log

import numpy as np
import pytest
import torch
from support import fundus

from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.models import create_model
from ocuflow.training.batches import ImageDataset
from ocuflow.training.checkpoint import Checkpoint
from ocuflow.training.hardware import choose_hardware
from ocuflow.training.loop import fit
from ocuflow.training.objective import Objective
from ocuflow.training.recipe import Recipe
from ocuflow.training.setup import set_up_training
from ocuflow.training.trainer import predict_logits

BINARY = TaskSpec("binary", ("a",))
ROWS = np.arange(24)
IS_DARK = ROWS % 4 < 2
IMAGES = [fundus(row) // (3 if IS_DARK[row] else 1) for row in ROWS]
ONE_HOT = np.eye(2, dtype=np.int8)[ROWS % 2]
# Whether the image is dark, which half of the rows do not say, and a label that no row gives.
AUXILIARY = np.column_stack([np.where(ROWS < 12, IS_DARK, UNKNOWN), np.full(24, UNKNOWN)]).astype(np.int8)


def dataset_for(spec):
    return ImageDataset(IMAGES, ONE_HOT[:, -len(spec.findings) :], 32, auxiliary_targets=AUXILIARY)


def test_auxiliary_labels_add_a_weighted_loss_and_unknown_ones_nothing():
    loss = Objective(BINARY, dataset_for(BINARY), Recipe(loss="cross_entropy", auxiliary_weight=3))
    logits = torch.zeros(1, 4, requires_grad=True)
    value = loss(logits, torch.tensor([[1, 1, UNKNOWN]]))
    assert value.item() == pytest.approx(log(2) + 3 * log(2) / 2)
    value.backward()
    assert logits.grad[0].tolist() == pytest.approx([0.5, -0.5, -0.75, 0])


@pytest.mark.parametrize(
    ("model", "spec"),
    [
        ("standard_cnn", BINARY),
        ("logistic_regression", TaskSpec("multilabel", ("a", "b"))),
        ("svm", TaskSpec("ordinal", ("a", "b"))),
        ("random_forest", BINARY),
    ],
)
def test_every_learner_learns_auxiliary_labels_and_is_scored_without_them(tmp_path, model, spec):
    torch.manual_seed(0)
    network = create_model(model, spec.outputs + 2, 32)
    dataset = dataset_for(spec)
    shapes = []

    def score(logits):
        shapes.append(logits.shape)
        return len(shapes)

    recipe = Recipe(epochs=8, batch_size=8, device="cpu")
    fit(network, spec, dataset, dataset, recipe, score, Checkpoint(tmp_path / "c.pt", "a"))
    assert set(shapes) == {(24, spec.outputs)}
    logits = predict_logits(network, dataset, choose_hardware("cpu"))
    assert np.isfinite(logits).all()
    assert logits[IS_DARK, spec.outputs].min() > logits[~IS_DARK, spec.outputs].max()


def test_balanced_sampling_goes_by_the_findings_alone():
    def order(dataset):
        recipe = Recipe(balance=True, device="cpu")
        setup = set_up_training(torch.nn.Linear(1, 1), BINARY, dataset, recipe, choose_hardware("cpu"))
        return setup.batches(epoch=0).order.tolist()

    assert order(dataset_for(BINARY)) == order(ImageDataset(IMAGES, ONE_HOT[:, 1:], 32))


def test_a_teacher_speaks_where_labels_are_unknown():
    teacher_logits = np.tile(np.float32([0, 0, 0, 3]), (24, 1))
    dataset = replace(dataset_for(BINARY), teacher_logits=teacher_logits)
    loss = Objective(BINARY, dataset, Recipe(loss="cross_entropy"))
    logits = torch.zeros(1, 4, requires_grad=True)
    loss(logits, torch.from_numpy(dataset.loss_targets[13:14])).backward()
    assert logits.grad[0, :3].tolist() == pytest.approx([0.5, -0.5, 0])
    assert logits.grad[0, 3].item() == pytest.approx(0.5 - 1 / (1 + np.exp(-1.5)))
