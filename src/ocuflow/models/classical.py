"""Classical learners on simple image features, as the ODIR paper compares.

scikit-learn fits them. Their result is kept in tensors, so that they are packaged like any network.
"""

from typing import Any

import numpy as np
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from torch import Tensor, nn
from torch.nn import functional as F

from ocuflow.core.task_spec import UNKNOWN

GRID = 6
MAPS = 7


class Features(nn.Module):
    """For each cell of a grid: the mean of each colour, the strength of its edges, and the spread of green."""

    def forward(self, x: Tensor) -> Tensor:
        edges = (x[..., 1:, 1:] - x[..., :-1, 1:]).abs() + (x[..., 1:, 1:] - x[..., 1:, :-1]).abs()
        maps = torch.cat([x[..., 1:, 1:], edges, x[:, 1:2, 1:, 1:] ** 2], dim=1)
        cell = maps.shape[-1] // GRID
        cells = F.avg_pool2d(maps, cell)[..., :GRID, :GRID]
        return torch.cat([cells[:, :-1], cells[:, -1:] - cells[:, 1:2] ** 2], dim=1)


class Scorer(nn.Module):
    """One finding's fitted tensors, whose shapes are known only once it is fitted or loaded."""

    def keep(self, **arrays: Any) -> None:
        for name, array in arrays.items():
            tensor = torch.as_tensor(array)
            self.register_buffer(name, (tensor.float() if tensor.is_floating_point() else tensor).clone())

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        self.keep(**{key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)})

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        raise NotImplementedError


class Logistic(Scorer):
    weight: Tensor
    bias: Tensor

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        fitted = LogisticRegression(C=0.05, max_iter=1000).fit(x, y)
        self.keep(weight=fitted.coef_[0], bias=fitted.intercept_)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight + self.bias


class SupportVectors(Scorer):
    vectors: Tensor
    weight: Tensor
    bias: Tensor

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        fitted = SVC(gamma=1 / x.shape[1], class_weight="balanced").fit(x, y)
        self.keep(vectors=fitted.support_vectors_, weight=fitted.dual_coef_[0], bias=fitted.intercept_)

    def forward(self, x: Tensor) -> Tensor:
        distances = (x * x).sum(1, keepdim=True) - 2 * x @ self.vectors.T + (self.vectors**2).sum(1)
        return (-distances / x.shape[1]).exp() @ self.weight + self.bias


class Forest(Scorer):
    TREES, DEPTH = 100, 10
    roots: Tensor
    feature: Tensor
    threshold: Tensor
    branches: Tensor
    share: Tensor

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        fitted = RandomForestClassifier(self.TREES, max_depth=self.DEPTH, random_state=torch.initial_seed() % 2**32)
        trees = [tree.tree_ for tree in fitted.fit(x, y).estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        branches = []
        for root, tree in zip(roots, trees, strict=True):  # a leaf leads to itself
            children = np.column_stack([tree.children_left, tree.children_right])
            branches.append(root + np.where(children < 0, np.arange(tree.node_count)[:, None], children))
        self.keep(
            roots=roots,
            feature=np.concatenate([tree.feature for tree in trees]).clip(0),
            threshold=np.concatenate([tree.threshold for tree in trees]),
            branches=np.concatenate(branches).ravel(),
            share=np.concatenate([tree.value[:, 0, 1] for tree in trees]),
        )

    def forward(self, x: Tensor) -> Tensor:
        nodes = self.roots.expand(x.shape[0], -1)
        for _ in range(self.DEPTH):
            nodes = self.branches[2 * nodes + (x.gather(1, self.feature[nodes]) > self.threshold[nodes]).long()]
        return (0.005 + 0.99 * self.share[nodes].mean(dim=1)).logit()


class Classical(nn.Module):
    """A scorer per finding, against all other images."""

    mean: Tensor
    spread: Tensor

    def __init__(self, scorer: type[Scorer], num_classes: int, image_size: int) -> None:
        super().__init__()
        self.features = Features()
        self.scorers = nn.ModuleList(scorer() for _ in range(num_classes))
        self.register_buffer("mean", torch.zeros(MAPS * GRID**2))
        self.register_buffer("spread", torch.ones(MAPS * GRID**2))

    def fit(self, features: np.ndarray, targets: np.ndarray) -> None:
        """From the output of `self.features`, and a column of targets per class."""
        flat = torch.from_numpy(features).flatten(1)
        self.mean, self.spread = flat.mean(dim=0), flat.std(dim=0) + 1e-3
        x = ((flat - self.mean) / self.spread).numpy()
        for scorer, y in zip(self.scorers, targets.T, strict=True):
            scorer.fit(x[y != UNKNOWN], y[y != UNKNOWN])  # type: ignore[operator]

    def forward(self, x: Tensor) -> Tensor:
        x = (self.features(x).flatten(1) - self.mean) / self.spread
        return torch.stack([scorer(x) for scorer in self.scorers], dim=1)
