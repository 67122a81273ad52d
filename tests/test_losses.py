from math import log

import pytest
import torch

from ocuflow.runtime.question import Question
from ocuflow.training.losses import IntegratedLoss


@pytest.mark.parametrize("mix", [0, 0.5, 1])
def test_multiclass_by_hand(mix):
    sampled = torch.eye(3, dtype=torch.int8)[[0, 0, 0, 0, 0, 1, 1, 2]]  # priors 5 : 2 : 1
    loss = IntegratedLoss(Question("multiclass", ("a", "b", "c")), sampled, mix)
    logits = torch.tensor([[1.0, 2, 3]]).log()
    plain, balanced = -log(3 / 6), -log(3 / (5 + 4 + 3))
    assert loss(logits, sampled[-1:]).item() == pytest.approx((1 - mix) * plain + mix * balanced)


def test_binary_by_hand():
    loss = IntegratedLoss(Question("binary", ("a",)), torch.tensor([[0], [0], [0], [1]]), 0.5)
    assert loss(torch.zeros(1, 2), torch.tensor([[1]])).item() == pytest.approx((log(2) + log(4)) / 2)


def test_multilabel_by_hand_and_an_unknown_label_teaches_nothing():
    sampled = torch.tensor([[1, 1], [0, -1], [0, -1], [0, 0]])  # odds 1 : 3 and 1 : 1
    loss = IntegratedLoss(Question("multilabel", ("a", "b")), sampled, 0.5)
    assert loss(torch.zeros(1, 2), torch.tensor([[1, 0]])).item() == pytest.approx((3 * log(2) + log(4)) / 4)
    logits = torch.tensor([[0.3, 2.0]], requires_grad=True)
    loss(logits, torch.tensor([[1, -1]])).backward()
    assert logits.grad[0, 0] < 0
    assert logits.grad[0, 1] == 0
