"""Finding copies of an image: resized, stretched, recompressed, brightened or mirrored either way.

Fundus photographs all look alike, so there are two passes. Short signatures of every image are compared
with each other; then the few close pairs are compared in detail, where only the same vessels or the same
speckle can agree. A picture whose file is gone is recognised by its signature and a thumbnail instead.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Self

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from ocuflow.core.parallel import parallel_map
from ocuflow.inference.preprocessing import Framed, brightest_channel, resize

SIGNATURE_SIDE = 96
BANDS = 24  # a signature holds the lowest BANDS x BANDS spatial frequencies
QUARTER = BANDS**2 // 4
THUMBNAIL_SIDE = 16
BLOCK = 256

# Among the images of a dataset.
SKETCH_STEP = 5
MIN_SKETCH_SIMILARITY = 0.55
MIN_SIGNATURE_SIMILARITY = 0.7
NEIGHBOURS = 3
DETAIL_SIDE = 256
SHIFT = 4  # pixels by which an edit may move the crop
MIN_COPY_SIMILARITY = 0.7

# Against pictures whose files are gone.
SAME_SIGNATURE = 0.85
SIMILAR_SIGNATURE = 0.4  # enough where the thumbnails agree, since compression wipes out a hazy picture's texture
SAME_THUMBNAIL = 2.5  # grey levels, as a root mean square


@dataclass(frozen=True)
class Descriptors:
    """What is kept of some pictures in order to know them again."""

    signatures: np.ndarray  # pictures x 4 x QUARTER
    thumbnails: np.ndarray

    @classmethod
    def of(cls, described: Iterable[bytes]) -> Self:
        """Unpack the results of `describe`."""
        layout = [("signature", np.float16, (4, QUARTER)), ("thumbnail", np.uint8, 3 * THUMBNAIL_SIDE**2)]
        rows = np.frombuffer(b"".join(described), layout)
        return cls(rows["signature"], rows["thumbnail"])


def describe(framed: Framed, modality: str) -> bytes:
    """Return a picture's signature and thumbnail, packed together."""
    return signature(framed.pixels, modality).tobytes() + _thumbnail(framed).tobytes()


def signature(framed: np.ndarray, modality: str) -> np.ndarray:
    """Return the texture's spectrum in four quarters, each of which a mirror either keeps or negates."""
    texture = _texture(framed, modality, SIGNATURE_SIDE, fine=0.8)
    spectrum = cv2.dct(texture)[:BANDS, :BANDS]
    quarters = np.stack([spectrum[down::2, across::2].ravel() for down, across in product((0, 1), repeat=2)])
    quarters = np.sign(quarters) * np.sqrt(np.abs(quarters))  # so that no few frequencies decide
    return (quarters / (np.linalg.norm(quarters) + 1e-6)).astype(np.float16)


def candidates(signatures: np.ndarray, first_new: int) -> np.ndarray:
    """Return pairs (later, earlier): each row from `first_new` on, with its closest earlier rows."""
    # All pairs are the one cost that grows with the square, so a fifth of each signature screens them.
    sketches = _by_quarter(signatures[..., ::SKETCH_STEP])

    def search(start: int) -> np.ndarray:
        stop = min(start + BLOCK, len(signatures))
        close = [np.empty((0, 3))]
        for offset in range(0, stop, BLOCK):
            rough = _all_similarities(sketches[:, start:stop], sketches[:, offset : offset + BLOCK])
            if rough.max() > MIN_SKETCH_SIMILARITY:
                later, earlier = np.divmod(np.flatnonzero(rough > MIN_SKETCH_SIMILARITY), rough.shape[1])
                similarity = _similarity(signatures[later + start], signatures[earlier + offset])
                pairs = np.column_stack([later + start, earlier + offset, similarity])
                close.append(pairs[similarity > MIN_SIGNATURE_SIMILARITY])
        return _closest(np.concatenate(close))

    with threadpool_limits(1):  # a block for each core, which then stays in its cache
        return np.concatenate([np.empty((0, 2), int), *parallel_map(search, range(first_new, len(signatures), BLOCK))])


def detailed_similarity(first: np.ndarray, second: np.ndarray, modality: str) -> float:
    """Return the mean correlation of two pictures' signatures and of their fine texture.

    Signatures survive compression, and fine texture tells eyes apart. Both allow for a mirror, and the second for a
    small shift.
    """
    coarse = _similarity(signature(first, modality), signature(second, modality))
    whole = _texture(first, modality, DETAIL_SIDE, fine=1.2)
    patch = _texture(second, modality, DETAIL_SIDE, fine=1.2)[SHIFT:-SHIFT, SHIFT:-SHIFT]
    mirrored = [patch, *(cv2.flip(patch, axis) for axis in (1, 0, -1))]
    fine = max(cv2.matchTemplate(whole, version, cv2.TM_CCOEFF_NORMED).max() for version in mirrored)
    return float(coarse + fine) / 2


def recognise(new: Descriptors, known: Descriptors, attainable: float = 1) -> np.ndarray:
    """Return, for each new picture, the place of the known picture that it is, or -1.

    `attainable` is a picture's similarity to itself, which is below 1 if the known signatures have been coarsened.
    """
    if not len(known.signatures):
        return np.full(len(new.signatures), -1)
    known_quarters = _by_quarter(known.signatures)
    step = max(1, 16 * BLOCK**2 // len(known.signatures))
    nearest = min(NEIGHBOURS, len(known.signatures))

    def search(start: int) -> np.ndarray:
        rows = slice(start, start + step)
        similarities = _all_similarities(_by_quarter(new.signatures[rows]), known_quarters)
        places = np.argpartition(similarities, -nearest, axis=1)[:, -nearest:]
        similarity = np.take_along_axis(similarities, places, axis=1) / attainable
        gaps = known.thumbnails[places].astype(np.float32) - new.thumbnails[rows, None]
        thumbnails_agree = np.sqrt((gaps**2).mean(axis=2)) < SAME_THUMBNAIL
        is_same = (similarity > SAME_SIGNATURE) | (thumbnails_agree & (similarity > SIMILAR_SIGNATURE))
        best = np.where(is_same, similarity + thumbnails_agree, -np.inf).argmax(axis=1)
        return np.where(is_same.any(axis=1), places[np.arange(len(places)), best], -1)

    with threadpool_limits(1):
        return np.concatenate([np.empty(0, int), *parallel_map(search, range(0, len(new.signatures), step))])


def _texture(framed: np.ndarray, modality: str, side: int, fine: float, coarse: float = 3) -> np.ndarray:
    """Return the green channel between two scales, without the rim that every photograph shares."""
    if modality == "oct":  # likewise the horizontal layers of every scan
        smooth = cv2.GaussianBlur(resize(framed, side)[..., 1].astype(np.float32), (0, 0), fine)
        return smooth - cv2.GaussianBlur(smooth, (0, 0), sigmaX=coarse, sigmaY=0.01)

    # Without its padding and stretched to the square, a picture is the same whatever aspect ratio it was given.
    left, top, width, height = cv2.boundingRect(brightest_channel(framed))
    pixels = resize(framed[top : top + height, left : left + width] if width else framed, side)
    inside = np.zeros((side, side), np.uint8)
    cv2.circle(inside, (side // 2, side // 2), int(0.43 * side), 1, -1)
    inside[cv2.erode(pixels[..., 0] | pixels[..., 1], np.ones((side // 16,) * 2, np.uint8)) == 0] = 0
    green = pixels[..., 1].astype(np.float32)
    texture = cv2.GaussianBlur(green, (0, 0), fine) - cv2.GaussianBlur(green, (0, 0), coarse)
    limit = 2 * cv2.mean(np.abs(texture), inside)[0]
    return texture.clip(-limit, limit) * inside  # clipped, or the bright optic disc would outweigh the vessels


def _thumbnail(framed: Framed) -> np.ndarray:
    """Return the picture where it lies in its file, since compression can move a crop but not the frame."""
    side = SIGNATURE_SIDE
    left, top, width, height = np.array(framed.box) * np.tile(side / np.array(framed.size), 2)
    across = width / len(framed.pixels)
    down = height / len(framed.pixels)
    placement = np.array([[across, 0, left + (across - 1) / 2], [0, down, top + (down - 1) / 2]])
    return resize(cv2.warpAffine(framed.pixels, placement, (side, side)), THUMBNAIL_SIDE)


def _by_quarter(signatures: np.ndarray) -> np.ndarray:
    """Return signatures of unit length as 4 x pictures x frequencies, ready to be multiplied."""
    quarters = signatures.transpose(1, 0, 2).astype(np.float32, order="C")
    quarters /= np.sqrt(np.einsum("qpf,qpf->p", quarters, quarters)).clip(min=1e-6)[:, None]
    return quarters


def _all_similarities(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    return _best_mirror(ones @ others.transpose(0, 2, 1))


def _similarity(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the similarity of signatures, row by row."""
    return _best_mirror((ones.astype(np.float32) * others).sum(axis=-1).T)


def _best_mirror(products: np.ndarray) -> np.ndarray:
    """Return the highest correlation under any mirror, from the products of each of the four quarters."""
    even, odd_across, odd_down, odd_both = products
    return even + np.maximum(np.abs(odd_down + odd_both) + odd_across, np.abs(odd_down - odd_both) - odd_across)


def _closest(close: np.ndarray) -> np.ndarray:
    """Return the best few pairs for each later image, from rows of (later, earlier, similarity)."""
    close = close[close[:, 1] < close[:, 0]]
    close = close[np.lexsort((-close[:, 2], close[:, 0]))]
    place = np.arange(len(close)) - np.searchsorted(close[:, 0], close[:, 0])
    return close[place < NEIGHBOURS, :2].astype(int)
