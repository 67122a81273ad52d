"""Whether a model's heatmaps can be believed, and whether they point at the eye."""

import copy
import math

import cv2
import numpy as np
from scipy.stats import rankdata

from ocuflow.core.parallel import parallel_map
from ocuflow.evaluation.summary import HeatScores, Located
from ocuflow.explain.explained_images import ExplainedImages
from ocuflow.explain.heatmaps import HOT, smooth
from ocuflow.inference.card import Card
from ocuflow.inference.preprocessing import GRID, brightest_channel, resize

SHORTCUT_IMAGES = 12  # of each finding
REMOVAL_IMAGES = 14  # in all
SANITY_IMAGES = 4
REMOVED = (0.03, 0.1, 0.25)  # shares of the field of view
RIM = 0.1  # of the radius
MARKED_IMAGES = 100  # of each finding


def score_heatmaps(cases: ExplainedImages, marks: dict[str, dict[int, np.ndarray]]) -> HeatScores:
    spec = cases.predictions.spec
    each = math.ceil(REMOVAL_IMAGES / len(spec.marked))
    pairs = [(row, column) for column in spec.marked for row in cases.diseased(column, each)]
    located = {
        finding: localisation(cases, column, dict(list(marks[finding].items())[:MARKED_IMAGES]))
        for column, finding in enumerate(spec.findings)
        if marks.get(finding)
    }
    few = pairs[:: max(1, len(pairs) // SANITY_IMAGES)][:SANITY_IMAGES]
    return HeatScores(cases.explainer.method, faithfulness(cases, pairs), sanity(cases, few), shortcuts(cases), located)


def faithfulness(cases: ExplainedImages, pairs: list[tuple[int, int]]) -> float:
    """How much further the probability falls when the hottest regions are blurred away than when random ones are."""
    model, card = cases.explainer.model, cases.explainer.card

    def lead(case: tuple[int, int, np.ndarray]) -> float:
        row, column, heat = case
        pixels, rng = cases.images[row], np.random.default_rng(row)
        side, lit = len(pixels), brightest_channel(pixels) > 10
        weight = lit.astype(np.float32)  # so that the black surround does not bleed into the blur
        blurred = _blur(pixels * weight[..., None]) / _blur(weight)[..., None].clip(min=1e-3)
        means = []
        for order in smooth(rng.random((12, 12)), side), smooth(heat, side):
            order = order + 1e-4 * smooth(rng.random((12, 12)), side)  # cold regions tie
            cuts = np.quantile(order[lit] if lit.any() else order, 1 - np.array(REMOVED))
            edited = (np.where(((order >= cut) & lit)[..., None], blurred, pixels).astype(np.uint8) for cut in cuts)
            logits = np.stack([model.network(picture)[0] for picture in edited])
            means.append(card.calibration.probabilities(card.spec, logits)[:, column].mean())
        return means[0] - means[1]

    return _mean(list(parallel_map(lead, [(row, column, cases.maps([row], column)[0]) for row, column in pairs])))


def _blur(image: np.ndarray) -> np.ndarray:
    small = cv2.GaussianBlur(cv2.resize(image, (32, 32), interpolation=cv2.INTER_AREA), (0, 0), 3)
    return cv2.resize(small, image.shape[1::-1])


def sanity(cases: ExplainedImages, pairs: list[tuple[int, int]]) -> float:
    """How little the maps agree, by rank, with those of the same network with each layer's weights shuffled."""
    import torch

    from ocuflow.explain.cams import heatmaps

    explainer, generator = cases.explainer, torch.Generator().manual_seed(0)
    shuffled = copy.deepcopy(explainer.network)
    for weights in (parameter.data for parameter in shuffled.parameters() if parameter.ndim > 1):
        weights.copy_(weights.flatten()[torch.randperm(weights.numel(), generator=generator)].view(weights.shape))
    changes = []
    for row, column in pairs:
        pixels = cases.pixels(row)
        # A random network's evidence is often all against the finding, so both signs count.
        both = heatmaps(shuffled, explainer.contrasts[:, [column]] * [1, -1], np.stack([pixels]), explainer.method)[0]
        inside = interior(pixels, explainer.card)
        ranks = [rankdata(smooth(heat)[inside]) for heat in (cases.maps([row], column)[0], both[0] - both[1])]
        if inside.any() and np.ptp(ranks[0]):
            changes.append(1 - abs(np.corrcoef(ranks)[0, 1]) if np.ptp(ranks[1]) else 1.0)
    return _mean(changes)


def shortcuts(cases: ExplainedImages) -> dict[str, float]:
    """For each finding, the share of the hot regions' heat that lies outside the fundus or on its rim."""
    shares = {}
    for column in cases.predictions.spec.marked:
        rows, found = cases.diseased(column, SHORTCUT_IMAGES), []
        for row, heat in zip(rows, map(smooth, cases.maps(rows, column)), strict=True):
            if (hot := heat * (heat >= HOT * heat.max())).sum() > 0:
                found.append(hot[~interior(cases.images[row], cases.explainer.card)].sum() / hot.sum())
        shares[cases.predictions.spec.findings[column]] = _mean(found)
    return shares


def interior(pixels: np.ndarray, card: Card) -> np.ndarray:
    """The cells inside a fundus's rim. A scan or a crop has no rim, and loses a border as wide."""
    y, x = np.abs(np.mgrid[-1 : 1 : GRID * 1j, -1 : 1 : GRID * 1j])
    if "round" not in card.traits:
        return np.maximum(x, y) < 1 - RIM
    # A camera may cut the circle off at the top and bottom, and then its rim is there.
    _, top, _, height = cv2.boundingRect(brightest_channel(resize(pixels, GRID)))
    rows, margin = np.arange(GRID)[:, None], RIM * GRID / 2
    return (np.hypot(x, y) < 1 - RIM) & (rows >= top + margin) & (rows < top + height - margin)


def localisation(cases: ExplainedImages, column: int, marks: dict[int, np.ndarray]) -> Located:
    """How often the peak lands on a mark, and how often a random point of the interior would. An empty map misses."""
    hits, chances = [], []
    for (row, marked), heat in zip(marks.items(), map(smooth, cases.maps(marks, column)), strict=True):
        hits.append(float(heat.max() > 0 and marked.flat[heat.argmax()]))
        chances.append(marked[interior(cases.images[row], cases.explainer.card)].mean())
    return Located(_mean(hits), _mean(chances), len(hits))


def _mean(values: list[float]) -> float:
    return float(np.mean(values)) if values else math.nan
