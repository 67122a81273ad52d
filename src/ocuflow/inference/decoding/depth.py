"""Samples of any depth to the 8-bit picture that they stand for."""

import cv2
import numpy as np

SAMPLE_SIDE = 256


def eight_bit(pixels: np.ndarray, bits: int | None = None) -> np.ndarray:
    """Return grey or RGB pixels as 8-bit, with any alpha channel laid over black.

    `bits` is the depth that the file states. One that merely fills the array's type says nothing, since cameras put
    10, 12 or 14 bits in 16, and the depth is then worked out from the pixels.
    """
    if pixels.ndim == 3 and pixels.shape[2] in (2, 4):
        alpha = pixels[..., -1:] / np.float32(pixels[..., -1].max() or 1)
        return (eight_bit(pixels[..., :-1], bits) * alpha).round().astype(np.uint8)
    if bits and bits < 8:
        return from_fractions(pixels / np.float32(2**bits - 1))
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind == "f":
        pixels = np.nan_to_num(pixels, posinf=0, neginf=0)
    if bits == 8 * pixels.itemsize:
        bits = None

    sample = subsample(pixels)
    low = float(np.percentile(sample, 1))
    peak = _peak(sample)
    if pixels.dtype.kind == "f" and peak < 2:
        return from_fractions(pixels)
    if low < 0 and -low > peak / 4:  # signed, with black at the bottom of the range and not at zero
        bits = bits or _even_depth(2 * max(-low - 1, peak))
        pixels = pixels.astype(np.int64) + 2 ** (bits - 1)
    # Samples that were scaled up from 8 bits lie a step apart, which tells their depth however dark they are.
    bits = bits or _even_depth(max(peak, 128 * _step(sample)))
    if pixels.dtype.kind == "f":
        pixels = pixels.clip(0, 2**bits).astype(np.int64)
    return (pixels >> (bits - 8)).clip(0, min(255, np.iinfo(pixels.dtype).max)).astype(np.uint8)


def from_fractions(pixels: np.ndarray) -> np.ndarray:
    """Return as 8-bit the pixels whose black is 0 and whose white is 1."""
    return (pixels.clip(0, 1) * 255).round().astype(np.uint8)


def subsample(pixels: np.ndarray) -> np.ndarray:
    """Return enough of the pixels to judge them by, with their values unchanged."""
    stride = max(1, max(pixels.shape[:2]) // SAMPLE_SIDE)
    return pixels[::stride, ::stride]


def _peak(sample: np.ndarray) -> float:
    """Return the picture's highest value, passing over hot pixels and captions, which are thin or of one value."""
    values = sample.astype(np.float64)
    values[values == values.max()] = values.min()
    return float(cv2.erode(values, np.ones((3, 3), np.uint8)).max())


def _step(sample: np.ndarray) -> float:
    """Return the usual distance between neighbouring values, or 1 if there are too few to tell."""
    gaps = np.diff(np.unique(sample).astype(np.float64))
    return float(np.median(gaps)) if gaps.size >= 8 else 1


def _even_depth(peak: float) -> int:
    """Return the least of 8, 10, 12 and so on that holds `peak`."""
    bits = max(8, int(peak).bit_length())
    return bits + bits % 2
