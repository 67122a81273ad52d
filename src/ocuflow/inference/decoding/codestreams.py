"""JPEG of any depth, lossless JPEG, JPEG-LS and JPEG 2000: what DICOM wraps, and Pillow cannot read in full."""

import struct
from dataclasses import dataclass

import cv2
import imagecodecs
import numpy as np

from ocuflow.inference.decoding.depth import subsample
from ocuflow.inference.decoding.limits import UnreadableImage, check_shape

# Markers, from ITU-T T.81 (JPEG), T.87 (JPEG-LS) and T.800 (JPEG 2000).
LOSSY = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)
LOSSLESS = 0xC3
JPEG_LS = 0xF7
JFIF = 0xE0
ADOBE = 0xEE
START_OF_SCAN = 0xDA
END_OF_IMAGE = b"\xff\xd9"
JPEG_2000_START = b"\xff\x4f\xff\x51"
CODING_STYLE = b"\xff\x52"

YCBCR_TO_RGB = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]])


@dataclass(frozen=True)
class Samples:
    """Decoded components, whose colours have not been converted."""

    pixels: np.ndarray
    bits: int
    is_ycbcr: bool | None  # None if the stream does not say


def decode_jpeg(content: bytes) -> Samples:
    """Return the samples of a JPEG, lossless JPEG or JPEG-LS stream."""
    segments, scan = _segments(content)
    process = next((marker for marker in (*LOSSY, LOSSLESS, JPEG_LS) if marker in segments), None)
    if process is None or END_OF_IMAGE not in content[scan:]:  # libjpeg would fill the rest with grey
        raise UnreadableImage("truncated or damaged (an incomplete JPEG stream)")
    bits, height, width, channels = struct.unpack_from(">BHHB", segments[process])
    check_shape(width, height, channels=channels)
    if process == JPEG_LS:
        return Samples(imagecodecs.jpegls_decode(content), bits, None)
    unconverted = "RGB" if channels == 3 else "GRAYSCALE"
    pixels = imagecodecs.jpeg8_decode(content, colorspace=unconverted, outcolorspace=unconverted)
    return Samples(pixels, bits, None if process == LOSSLESS else _says_ycbcr(segments, segments[process]))


def decode_jpeg_2000(content: bytes) -> Samples:
    """Return the samples of a JPEG 2000 stream, bare or in a JP2 file."""
    start = content.index(JPEG_2000_START)
    right, bottom, left, top, channels, precision = struct.unpack_from(">4I16xHB", content, start + 8)
    check_shape(right - left, bottom - top, channels=channels)
    style = content.index(CODING_STYLE, start + 42 + 3 * channels)
    is_transformed = content[style + 8]  # the decoder undoes this, which gives RGB
    return Samples(imagecodecs.jpeg2k_decode(content), (precision & 0x7F) + 1, False if is_transformed else None)


def true_colours(pixels: np.ndarray, bits: int, said_ycbcr: bool) -> np.ndarray:
    """Return three components as RGB, and grey as it is.

    Converters often change the pixels and not the header, or the reverse. A picture of an eye has black in it, which
    differs plainly between RGB and YCbCr, so that is believed before what the file says.
    """
    if pixels.ndim != 3 or pixels.shape[2] != 3 or pixels.dtype not in (np.uint8, np.uint16):
        return pixels
    neutral = 2 ** (bits - 1)
    matrix = np.column_stack([YCBCR_TO_RGB, -neutral * YCBCR_TO_RGB[:, 1:].sum(axis=1)])
    for claim in said_ycbcr, False:  # twice, since YCbCr is at times compressed as if it were RGB
        if not _is_ycbcr(pixels, neutral, claim):
            break
        pixels = np.minimum(cv2.transform(pixels, matrix), min(2**bits - 1, np.iinfo(pixels.dtype).max))
    return pixels


def _is_ycbcr(pixels: np.ndarray, neutral: int, claim: bool) -> bool:
    sample = subsample(pixels).astype(np.int32)
    rgb_black = _share_near(sample, (0, 0, 0), neutral / 6)
    ycbcr_black = _share_near(sample, (0, neutral, neutral), neutral / 6)
    return ycbcr_black > rgb_black if max(rgb_black, ycbcr_black) > 0.005 else claim


def _share_near(sample: np.ndarray, colour: tuple[int, int, int], tolerance: float) -> float:
    centre = np.array(colour, np.float64)
    return float(cv2.inRange(sample, centre - tolerance, centre + tolerance).mean() / 255)


def _segments(content: bytes) -> tuple[dict[int, bytes], int]:
    """Return a JPEG's header segments by marker, and where its first scan starts."""
    segments: dict[int, bytes] = {}
    position = 2
    while position + 4 <= len(content) and content[position] == 0xFF and content[position + 1] != START_OF_SCAN:
        marker, length = struct.unpack_from(">BH", content, position + 1)
        if marker == 0xFF:  # padding
            position += 1
            continue
        segments.setdefault(marker, content[position + 4 : position + 2 + length])
        position += 2 + length
    return segments, position


def _says_ycbcr(segments: dict[int, bytes], frame: bytes) -> bool | None:
    """Return what a lossy JPEG's segments and components say of its colours, or None if they say nothing."""
    names = frame[6::3]
    sampling = frame[7::3]
    adobe = segments.get(ADOBE, b"")
    if adobe.startswith(b"Adobe") and len(adobe) >= 12:
        return adobe[11] != 0
    if names.upper() == b"RGB":
        return False
    if segments.get(JFIF, b"").startswith(b"JFIF") or len(set(sampling)) > 1:
        return True
    return None
