"""Classical learners on simple image features, as baselines like those of the ODIR Grad-CAM paper.

scikit-learn fits them. What it learns is copied into tensors, so that they are stored, exported and explained like
any network. The features are our own. scikit-learn is imported only to fit, since every stage would wait for it.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ocuflow.core.task_spec import UNKNOWN

GRID_SIDE = 6
FEATURES_PER_CELL = 7


class GridFeatures(nn.Module):
    """Describes each cell of a grid by each colour's mean and edge strength, and the variance of green."""

    def forward(self, x: Tensor) -> Tensor:
        pixels = x[..., 1:, 1:]
        edges = (pixels - x[..., :-1, 1:]).abs() + (pixels - x[..., 1:, :-1]).abs()
        green_squared = pixels[:, 1:2] ** 2
        maps = torch.cat([pixels, edges, green_squared], dim=1)
        cell_size = maps.shape[-1] // GRID_SIDE
        means = F.avg_pool2d(maps, cell_size)[..., :GRID_SIDE, :GRID_SIDE]
        green_variance = means[:, -1:] - means[:, 1:2] ** 2
        return torch.cat([means[:, :-1], green_variance], dim=1)


class Scorer(nn.Module):
    """Maps features to one finding's logit. Its buffers have no shape until it is fitted or loaded."""

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        raise NotImplementedError

    def register_arrays(self, **arrays: Any) -> None:
        for name, array in arrays.items():
            tensor = torch.as_tensor(array)
            if tensor.is_floating_point():
                tensor = tensor.float()
            self.register_buffer(name, tensor.clone())

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        own = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
        self.register_arrays(**own)


class LogisticScorer(Scorer):
    weight: Tensor
    bias: Tensor

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        from sklearn.linear_model import LogisticRegression

        fitted = LogisticRegression(C=0.05, max_iter=1000).fit(x, y)
        self.register_arrays(weight=fitted.coef_[0], bias=fitted.intercept_)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight + self.bias


class SvmScorer(Scorer):
    """A support vector machine with a radial basis kernel."""

    vectors: Tensor
    weight: Tensor
    bias: Tensor

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        from sklearn.svm import SVC

        fitted = SVC(gamma=1 / x.shape[1], class_weight="balanced").fit(x, y)
        self.register_arrays(vectors=fitted.support_vectors_, weight=fitted.dual_coef_[0], bias=fitted.intercept_)

    def forward(self, x: Tensor) -> Tensor:
        squared_distances = (x * x).sum(1, keepdim=True) - 2 * x @ self.vectors.T + (self.vectors**2).sum(1)
        kernel = (-squared_distances / x.shape[1]).exp()
        return kernel @ self.weight + self.bias


class ForestScorer(Scorer):
    """A random forest whose nodes are numbered across its trees, so that all trees are walked at once."""

    NUM_TREES = 100
    MAX_DEPTH = 10

    roots: Tensor  # each tree's first node
    feature: Tensor  # which feature each node tests
    threshold: Tensor
    branches: Tensor  # each node's left child, then its right
    share: Tensor  # of positive training images, at each node

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        from sklearn.ensemble import RandomForestClassifier

        seed = torch.initial_seed() % 2**32
        fitted = RandomForestClassifier(self.NUM_TREES, max_depth=self.MAX_DEPTH, random_state=seed).fit(x, y)
        trees = [estimator.tree_ for estimator in fitted.estimators_]
        node_counts = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *node_counts[:-1]])
        branches = []
        for root, tree in zip(roots, trees, strict=True):
            children = np.column_stack([tree.children_left, tree.children_right])
            # A leaf leads to itself, so every walk can take the same number of steps.
            itself = np.arange(tree.node_count)[:, None]
            branches.append(root + np.where(children < 0, itself, children))
        self.register_arrays(
            roots=roots,
            feature=np.concatenate([tree.feature for tree in trees]).clip(0),
            threshold=np.concatenate([tree.threshold for tree in trees]),
            branches=np.concatenate(branches).ravel(),
            share=np.concatenate([tree.value[:, 0, 1] for tree in trees]),
        )

    def forward(self, x: Tensor) -> Tensor:
        nodes = self.roots.expand(x.shape[0], -1)
        for _ in range(self.MAX_DEPTH):
            goes_right = x.gather(1, self.feature[nodes]) > self.threshold[nodes]
            nodes = self.branches[2 * nodes + goes_right.long()]
        probability = self.share[nodes].mean(dim=1)
        return (0.005 + 0.99 * probability).logit()  # kept off 0 and 1, whose logits are infinite


class Classical(nn.Module):
    """Standardised grid features, and a one-against-the-rest scorer for each class."""

    mean: Tensor
    spread: Tensor  # the standard deviation

    def __init__(self, scorer: type[Scorer], num_classes: int, image_size: int) -> None:
        super().__init__()
        num_features = FEATURES_PER_CELL * GRID_SIDE**2
        self.features = GridFeatures()
        self.scorers = nn.ModuleList(scorer() for _ in range(num_classes))
        self.register_buffer("mean", torch.zeros(num_features))
        self.register_buffer("spread", torch.ones(num_features))

    def fit(self, features: np.ndarray, targets: np.ndarray) -> None:
        """Fit the scorers to the output of `self.features`, given a column of targets for each class."""
        flat = torch.from_numpy(features).flatten(1)
        self.mean = flat.mean(dim=0)
        self.spread = flat.std(dim=0) + 1e-3
        x = self._standardise(flat).numpy()
        for scorer, y in zip(self.scorers, targets.T, strict=True):
            known = y != UNKNOWN
            if len(set(y[known])) == 2:
                scorer.fit(x[known], y[known])  # type: ignore[operator]
            else:
                # An auxiliary label may lack a class. Two equal images of opposite classes give a constant logit.
                scorer.fit(np.zeros_like(x[:2]), np.array([0, 1]))  # type: ignore[operator]

    def forward(self, x: Tensor) -> Tensor:
        features = self._standardise(self.features(x).flatten(1))
        return torch.stack([scorer(features) for scorer in self.scorers], dim=1)

    def _standardise(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.spread
