from math import exp, log

import pytest
import torch

from ocuflow.core.task_spec import TaskSpec
from ocuflow.training.losses import Loss, distillation_loss

SAMPLED = torch.eye(3, dtype=torch.int8)[[0] * 16 + [1, 1, 2]]  # 16 : 2 : 1
# For the first class, with logits log 1, log 2 and log 3.
PLAIN = -log(1 / 6)
BALANCED = -log(16 / (16 + 4 + 3))


@pytest.mark.parametrize(
    ("name", "balanced_weight", "expected"),
    [
        ("cross_entropy", 0.5, PLAIN),
        ("balanced_softmax", 0.5, BALANCED),
        ("integrated", 0, PLAIN),
        ("integrated", 1, BALANCED),
        ("integrated", 0.2, 0.8 * PLAIN + 0.2 * BALANCED),
        ("focal", 0.5, (5 / 6) ** 2 * PLAIN),
        ("ldam", 0.5, -log(exp(-0.25) / (exp(-0.25) + 5))),  # a margin of 0.5 / 16 ** 0.25
    ],
)
def test_multiclass_by_hand(name, balanced_weight, expected):
    loss = Loss(TaskSpec("multiclass", ("a", "b", "c")), SAMPLED, name, balanced_weight)
    assert loss(torch.tensor([[1.0, 2, 3]]).log(), SAMPLED[:1]).item() == pytest.approx(expected)


def test_binary_by_hand():
    loss = Loss(TaskSpec("binary", ("a",)), torch.tensor([[0], [0], [0], [1]]))
    assert loss(torch.zeros(1, 2), torch.tensor([[1]])).item() == pytest.approx((log(2) + log(4)) / 2)


def test_multilabel_by_hand_and_an_unknown_label_teaches_nothing():
    sampled = torch.tensor([[1, 1], [0, -1], [0, -1], [0, 0]])  # odds 1 : 3 and 1 : 1
    loss = Loss(TaskSpec("multilabel", ("a", "b")), sampled)
    assert loss(torch.zeros(1, 2), torch.tensor([[1, 0]])).item() == pytest.approx((3 * log(2) + log(4)) / 4)
    logits = torch.tensor([[0.3, 2.0]], requires_grad=True)
    loss(logits, torch.tensor([[1, -1]])).backward()
    assert logits.grad[0, 0] < 0
    assert logits.grad[0, 1] == 0


def test_ordinal_by_hand():
    loss = Loss(TaskSpec("ordinal", ("a", "b", "c")), SAMPLED, "cross_entropy", ordinal_weight=0.5)
    logits = torch.tensor([[1.0, 2, 3]]).log()
    assert loss(logits, SAMPLED[:1]).item() == pytest.approx(PLAIN - 0.5 * (log(1 / 6) + log(3 / 6)))
    assert loss(logits, SAMPLED[16:17]).item() == pytest.approx(-log(2 / 6) - 0.5 * (log(5 / 6) + log(3 / 6)))


@pytest.mark.parametrize("name", ["integrated", "cross_entropy", "balanced_softmax", "focal", "ldam"])
def test_a_far_grade_costs_more_than_a_near_one_only_in_an_ordinal_task(name):
    def costs(kind):
        loss = Loss(TaskSpec(kind, ("a", "b", "c")), torch.eye(3), name)
        return [loss(torch.tensor([logits]), SAMPLED[:1]).item() for logits in ([0, 200.0, 0], [0, 0, 200.0])]

    near, far = costs("ordinal")
    assert near < far < float("inf")
    near, far = costs("multiclass")
    assert near == far


def test_an_image_without_a_class_teaches_no_class():
    logits = torch.zeros(1, 3, requires_grad=True)
    Loss(TaskSpec("ordinal", ("a", "b", "c")), SAMPLED)(logits, torch.full((1, 3), -1)).backward()
    assert not logits.grad.any()


def test_distillation_by_hand():
    divergence = 0.75 * log(0.75 / 0.5) + 0.25 * log(0.25 / 0.5)  # odds of 9 become odds of 3 at a temperature of 2
    teacher = torch.tensor([[0, log(9)]])
    assert distillation_loss(torch.zeros(1, 2), teacher, "binary", 2).item() == pytest.approx(4 * divergence)
    assert distillation_loss(torch.zeros(1, 2), teacher, "multilabel", 2).item() == pytest.approx(2 * divergence)
