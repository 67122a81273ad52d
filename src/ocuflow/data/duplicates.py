"""Finding copies of an image: resized, recompressed, brightened or mirrored.

Fundus photographs all look alike, so there are two passes. Short signatures of every image are compared
with each other; then the few close pairs are compared in detail, where only the same vessels or the same
speckle can agree.
"""

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from ocuflow.runtime.parallel import parallel_map
from ocuflow.runtime.preprocessing import resize

BANDS = 24  # a signature holds the lowest BANDS x BANDS spatial frequencies
CANDIDATE = 0.7
SKETCH_STEP = 5
SKETCH = 0.55
NEIGHBOURS = 3
DETAIL_SIDE = 256
SAME = 0.7
SHIFT = 4  # pixels by which an edit may move the crop
BLOCK = 512


def _texture(framed: np.ndarray, modality: str, fine: float, coarse: float) -> np.ndarray:
    """The green channel between two scales, without the rim that every photograph shares."""
    side = len(framed)
    green = framed[..., 1].astype(np.float32)
    if modality == "oct":  # likewise the horizontal layers of every scan
        smooth = cv2.GaussianBlur(green, (0, 0), fine)
        return smooth - cv2.GaussianBlur(smooth, (0, 0), sigmaX=coarse, sigmaY=0.01)
    inside = np.zeros((side, side), np.uint8)
    cv2.circle(inside, (side // 2, side // 2), int(0.43 * side), 1, -1)
    inside[cv2.erode(framed[..., 0] | framed[..., 1], np.ones((side // 16,) * 2, np.uint8)) == 0] = 0
    texture = cv2.GaussianBlur(green, (0, 0), fine) - cv2.GaussianBlur(green, (0, 0), coarse)
    limit = 2 * cv2.mean(np.abs(texture), inside)[0]
    return texture.clip(-limit, limit) * inside  # clipped, or the bright optic disc would outweigh the vessels


def signature(framed: np.ndarray, modality: str) -> np.ndarray:
    """Two halves: what a left-right mirror keeps, and what it negates."""
    spectrum = cv2.dct(_texture(resize(framed, 96), modality, 0.8, 3))[:BANDS, :BANDS]
    halves = np.concatenate([spectrum[:, ::2].ravel(), spectrum[:, 1::2].ravel()])
    halves = np.sign(halves) * np.sqrt(np.abs(halves))  # so that no few frequencies decide
    return (halves / max(np.linalg.norm(halves), 1e-6)).astype(np.float16)


def candidates(signatures: np.ndarray, first_new: int) -> np.ndarray:
    """Pairs (later, earlier): each row from `first_new` on, with its closest earlier rows."""
    # All pairs are the one cost that grows with the square, so a fifth of each signature screens them.
    sketches = signatures[:, ::SKETCH_STEP].astype(np.float32)
    sketches /= np.linalg.norm(sketches, axis=1, keepdims=True).clip(min=1e-6)
    middle = -(-signatures.shape[1] // (2 * SKETCH_STEP))
    kept, negated = np.ascontiguousarray(sketches[:, :middle]), np.ascontiguousarray(sketches[:, middle:])

    def search(start: int) -> np.ndarray:
        rows, close = slice(start, min(start + BLOCK, len(signatures))), [np.empty((0, 3))]
        for offset in range(0, rows.stop, BLOCK):
            columns = slice(offset, min(offset + BLOCK, rows.stop))
            rough = negated[rows] @ negated[columns].T
            np.abs(rough, out=rough)
            rough += kept[rows] @ kept[columns].T
            if (found := np.flatnonzero(rough > SKETCH)).size:
                later, earlier = np.divmod(found, rough.shape[1])
                similarity = _similarity(signatures[later + start], signatures[earlier + offset])
                close.append(np.column_stack([later + start, earlier + offset, similarity])[similarity > CANDIDATE])
        return _closest(np.concatenate(close))

    with threadpool_limits(1):  # a block for each core, which then stays in its cache
        return np.concatenate([np.empty((0, 2), int), *parallel_map(search, range(first_new, len(signatures), BLOCK))])


def _similarity(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Of signatures, row by row, mirrored or not."""
    kept, negated = (half.sum(axis=-1) for half in np.split(ones.astype(np.float32) * others, 2, axis=-1))
    return kept + np.abs(negated)


def _closest(close: np.ndarray) -> np.ndarray:
    close = close[close[:, 1] < close[:, 0]]
    close = close[np.lexsort((-close[:, 2], close[:, 0]))]
    place = np.arange(len(close)) - np.searchsorted(close[:, 0], close[:, 0])
    return close[place < NEIGHBOURS, :2].astype(int)


def likeness(first: np.ndarray, second: np.ndarray, modality: str) -> float:
    """The mean of two correlations: of signatures, which survive compression, and of fine texture, which
    tells eyes apart. Both allow for a mirror, and the second for a small shift."""
    coarse = _similarity(signature(first, modality), signature(second, modality))
    one, other = (_texture(resize(framed, DETAIL_SIDE), modality, 1.2, 3) for framed in (first, second))
    patch = other[SHIFT:-SHIFT, SHIFT:-SHIFT]
    fine = max(cv2.matchTemplate(one, side, cv2.TM_CCOEFF_NORMED).max() for side in (patch, cv2.flip(patch, 1)))
    return float(coarse + fine) / 2
