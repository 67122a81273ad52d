"""Scores of whether a model's heatmaps can be believed, and whether they point at the eye."""

import copy
import math
from itertools import islice
from typing import TYPE_CHECKING

import cv2
import numpy as np
from scipy.stats import rankdata

from ocuflow.core.parallel import parallel_map
from ocuflow.evaluation.summary import HeatmapScores, Localisation
from ocuflow.explain.explained_images import ExplainedImages
from ocuflow.explain.heatmaps import HOT_SHARE, resize_map
from ocuflow.inference.card import Card
from ocuflow.inference.preprocessing import GRID, brightest_channel, resize

if TYPE_CHECKING:
    from torch import nn

FAITHFULNESS_IMAGES = 14  # in all
SANITY_IMAGES = 4  # in all
SHORTCUT_IMAGES = 12  # of each finding
LOCALISATION_IMAGES = 100  # of each finding
DELETED_SHARES = (0.03, 0.1, 0.25)  # of the field of view
RANDOM_MAP_SIDE = 12
BLACK_LEVEL = 10  # a brighter pixel is in the field of view
RIM_SHARE = 0.1  # of the radius

Sample = tuple[int, int]  # an image's row and a finding's column


def score_heatmaps(explained: ExplainedImages, lesion_masks: dict[str, dict[int, np.ndarray]]) -> HeatmapScores:
    """Return all the scores. `lesion_masks` has the annotated cells by finding, then by row."""
    spec = explained.predictions.spec
    per_finding = math.ceil(FAITHFULNESS_IMAGES / len(spec.abnormal))
    samples: list[Sample] = []
    for column in spec.abnormal:
        samples += [(row, column) for row in explained.sample_positives(column, per_finding)]
    stride = max(1, len(samples) // SANITY_IMAGES)
    sanity_samples = samples[::stride][:SANITY_IMAGES]

    localisations = {}
    for column, finding in enumerate(spec.findings):
        if lesion_masks.get(finding):
            masks = dict(islice(lesion_masks[finding].items(), LOCALISATION_IMAGES))
            localisations[finding] = localisation(explained, column, masks)
    return HeatmapScores(
        method=explained.explainer.method,
        faithfulness=faithfulness(explained, samples),
        sanity=sanity(explained, sanity_samples),
        shortcuts=shortcuts(explained),
        localisation=localisations,
    )


def faithfulness(explained: ExplainedImages, samples: list[Sample]) -> float:
    """Return how much further the probability falls when the hottest regions are blurred than when random ones are."""
    # Computed first, so that the threads below only read the cache.
    heatmaps = {(row, column): explained.heatmaps([row], column)[0] for row, column in samples}
    gaps = parallel_map(lambda sample: _deletion_gap(explained, sample, heatmaps[sample]), samples)
    return _mean(list(gaps))


def _deletion_gap(explained: ExplainedImages, sample: Sample, heatmap: np.ndarray) -> float:
    row, column = sample
    model = explained.explainer.model
    card = explained.explainer.card
    pixels = explained.images[row]
    in_field = brightest_channel(pixels) > BLACK_LEVEL
    blurred = _blur_within(pixels, in_field)
    rng = np.random.default_rng(row)

    def random_map() -> np.ndarray:
        return resize_map(rng.random((RANDOM_MAP_SIDE, RANDOM_MAP_SIDE)), len(pixels))

    def probability_after_deleting(importance: np.ndarray) -> float:
        importance = importance + 1e-4 * random_map()  # breaks the ties among cold regions
        ranked = importance[in_field] if in_field.any() else importance
        logits = []
        for threshold in np.quantile(ranked, 1 - np.array(DELETED_SHARES)):
            is_deleted = (importance >= threshold) & in_field
            edited = np.where(is_deleted[..., None], blurred, pixels).astype(np.uint8)
            logits.append(model.network(edited)[0])
        return card.calibration.probabilities(card.spec, np.stack(logits))[:, column].mean()

    without_random = probability_after_deleting(random_map())
    without_hottest = probability_after_deleting(resize_map(heatmap, len(pixels)))
    return without_random - without_hottest


def _blur_within(pixels: np.ndarray, in_field: np.ndarray) -> np.ndarray:
    """Return a blurred image into which the black surround has not bled."""
    weight = in_field.astype(np.float32)
    return _blur(pixels * weight[..., None]) / _blur(weight)[..., None].clip(min=1e-3)


def _blur(image: np.ndarray) -> np.ndarray:
    height, width = image.shape[:2]
    small = cv2.resize(image, (32, 32), interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(small, (0, 0), 3), (width, height))


def sanity(explained: ExplainedImages, samples: list[Sample]) -> float:
    """Return one less the absolute rank correlation with the heatmaps of the network with its weights shuffled."""
    from ocuflow.explain.cams import heatmaps  # it imports PyTorch, which the other scores can do without

    explainer = explained.explainer
    shuffled = _with_shuffled_weights(explainer.network)
    differences = []
    for row, column in samples:
        pixels = explained.pixels(row)
        # A random network's activations are often all against the finding, so both signs count.
        both_signs = explainer.contrasts[:, [column]] * [1, -1]
        [(positive, negative)] = heatmaps(shuffled, both_signs, np.stack([pixels]), explainer.method)
        [heatmap] = explained.heatmaps([row], column)
        inside = interior(pixels, explainer.card)
        ranks = rankdata(resize_map(heatmap)[inside])
        shuffled_ranks = rankdata(resize_map(positive - negative)[inside])
        if not inside.any() or np.ptp(ranks) == 0:
            continue
        correlation = np.corrcoef(ranks, shuffled_ranks)[0, 1] if np.ptp(shuffled_ranks) else 0.0
        differences.append(1 - abs(correlation))
    return _mean(differences)


def _with_shuffled_weights(network: "nn.Module") -> "nn.Module":
    """Return a copy of `network` with the values of each weight matrix and kernel permuted."""
    import torch

    generator = torch.Generator().manual_seed(0)
    shuffled = copy.deepcopy(network)
    for parameter in shuffled.parameters():
        if parameter.ndim > 1:
            order = torch.randperm(parameter.numel(), generator=generator)
            parameter.data.copy_(parameter.data.flatten()[order].view(parameter.shape))
    return shuffled


def shortcuts(explained: ExplainedImages) -> dict[str, float]:
    """Return, for each finding, the share of the hot regions' heat that lies outside the fundus or on its rim."""
    spec = explained.predictions.spec
    by_finding = {}
    for column in spec.abnormal:
        rows = explained.sample_positives(column, SHORTCUT_IMAGES)
        shares = []
        for row, coarse in zip(rows, explained.heatmaps(rows, column), strict=True):
            heatmap = resize_map(coarse)
            hot = heatmap * (heatmap >= HOT_SHARE * heatmap.max())
            if hot.sum() > 0:
                outside = ~interior(explained.images[row], explained.explainer.card)
                shares.append(hot[outside].sum() / hot.sum())
        by_finding[spec.findings[column]] = _mean(shares)
    return by_finding


def interior(pixels: np.ndarray, card: Card) -> np.ndarray:
    """Return which cells are inside a fundus's rim. A scan or a crop has no rim, and loses a border as wide."""
    y, x = np.abs(np.mgrid[-1 : 1 : GRID * 1j, -1 : 1 : GRID * 1j])
    if "round" not in card.traits:
        return np.maximum(x, y) < 1 - RIM_SHARE
    in_circle = np.hypot(x, y) < 1 - RIM_SHARE
    # A camera may cut the circle off at the top and bottom, and then its rim is there.
    _, top, _, height = cv2.boundingRect(brightest_channel(resize(pixels, GRID)))
    margin = RIM_SHARE * GRID / 2
    rows = np.arange(GRID)[:, None]
    return in_circle & (rows >= top + margin) & (rows < top + height - margin)


def localisation(explained: ExplainedImages, column: int, masks: dict[int, np.ndarray]) -> Localisation:
    """Return how often the peak is on a lesion, and how often a random interior point is. An empty map misses."""
    hits = []
    chances = []
    for row, coarse in zip(masks, explained.heatmaps(masks, column), strict=True):
        heatmap = resize_map(coarse)
        is_hit = heatmap.max() > 0 and masks[row].flat[heatmap.argmax()]
        hits.append(float(is_hit))
        inside = interior(explained.images[row], explained.explainer.card)
        chances.append(masks[row][inside].mean())
    return Localisation(_mean(hits), _mean(chances), len(hits))


def _mean(values: list[float]) -> float:
    return float(np.mean(values)) if values else math.nan
