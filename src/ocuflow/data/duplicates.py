"""Finding copies of an image: resized, recompressed, brightened or mirrored.

Fundus photographs all look alike, so there are two passes. Short signatures of every image are compared
with each other; then the few close pairs are compared in detail, where only the same vessels or the same
speckle can agree.
"""

import cv2
import numpy as np

from ocuflow.runtime.preprocessing import resize

BANDS = 24  # a signature holds the lowest BANDS x BANDS spatial frequencies
CANDIDATE = 0.7
NEIGHBOURS = 3
DETAIL_SIDE = 256
SAME = 0.7
SHIFT = 4  # pixels by which an edit may move the crop
BLOCK = 1024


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
    kept, negated = (np.ascontiguousarray(half, np.float32) for half in np.hsplit(signatures, 2))
    pairs = [np.empty((0, 2), int)]
    for start in range(first_new, len(signatures), BLOCK):
        rows = slice(start, min(start + BLOCK, len(signatures)))
        close = []
        for offset in range(0, rows.stop, BLOCK):
            columns = slice(offset, min(offset + BLOCK, rows.stop))
            similarity = kept[rows] @ kept[columns].T + np.abs(negated[rows] @ negated[columns].T)
            found = np.flatnonzero(similarity > CANDIDATE)
            later, earlier = np.divmod(found, similarity.shape[1])
            close.append(np.column_stack([later + start, earlier + offset, similarity.ravel()[found]]))
        pairs.append(_closest(np.concatenate(close)))
    return np.concatenate(pairs)


def _closest(close: np.ndarray) -> np.ndarray:
    close = close[close[:, 1] < close[:, 0]]
    close = close[np.lexsort((-close[:, 2], close[:, 0]))]
    place = np.arange(len(close)) - np.searchsorted(close[:, 0], close[:, 0])
    return close[place < NEIGHBOURS, :2].astype(int)


def likeness(first: np.ndarray, second: np.ndarray, modality: str) -> float:
    """The mean of two correlations: of signatures, which survive compression, and of fine texture, which
    tells eyes apart. Both allow for a mirror, and the second for a small shift."""
    halves = (signature(first, modality).astype(float) * signature(second, modality)).reshape(2, -1).sum(axis=1)
    one, other = (_texture(resize(framed, DETAIL_SIDE), modality, 1.2, 3) for framed in (first, second))
    patch = (other if halves[1] >= 0 else cv2.flip(other, 1))[SHIFT:-SHIFT, SHIFT:-SHIFT]
    return float(halves[0] + abs(halves[1]) + cv2.matchTemplate(one, patch, cv2.TM_CCOEFF_NORMED).max()) / 2
