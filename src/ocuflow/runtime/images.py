"""The one decoder: any supported file to upright 8-bit RGB."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

ImageSource: TypeAlias = Path | bytes | np.ndarray

FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
MAX_PIXELS = 80_000_000
MAX_BYTES = 500_000_000
MIN_SIDE = 16


class UnreadableImage(ValueError):
    """The message is the reason, and never holds the file's name."""


@dataclass(frozen=True)
class Decoded:
    pixels: np.ndarray
    scale: float  # original pixels per decoded pixel
    size: tuple[int, int]  # the original's width and height, upright


def decode(source: ImageSource, min_side: int) -> Decoded:
    """Decode the whole image, reduced as far as leaves its longer side at least `min_side`."""
    try:
        if isinstance(source, np.ndarray):
            return _to_rgb(Image.fromarray(source), min_side)
        with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
            return _to_rgb(_open(file), min_side)
    except UnreadableImage:
        raise
    except UnidentifiedImageError:
        raise UnreadableImage("not a JPEG, PNG, TIFF, BMP, WebP or DICOM image") from None
    except Image.DecompressionBombError:
        raise UnreadableImage(f"more than {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # decoders raise many types on damaged input, and no file may end a batch
        reason = getattr(error, "strerror", None) or f"truncated or damaged ({error})"
        raise UnreadableImage(reason.splitlines()[0]) from None


def is_dicom(file: IO[bytes]) -> bool:
    file.seek(128)
    magic = file.read(4)
    file.seek(0)
    return magic == b"DICM"


def _open(file: IO[bytes]) -> Image.Image:
    length = file.seek(0, io.SEEK_END)
    if not 0 < length <= MAX_BYTES:
        raise UnreadableImage(f"larger than {MAX_BYTES // 10**6} MB" if length else "empty file")
    if is_dicom(file):
        return _open_dicom(file)
    image = Image.open(file, formats=FORMATS)
    _check_shape(*image.size, frames=1)
    if image.format == "TIFF":
        _check_shape(*image.size, frames=_full_size_pages(image))
    return image


def _full_size_pages(image: Image.Image) -> int:
    """Smaller pages of a TIFF are previews; pages of one size are the slices of a volume."""
    size, pages = image.size, 0
    for page in range(getattr(image, "n_frames", 1)):
        image.seek(page)
        pages += image.size == size
    image.seek(0)
    return pages


def _open_dicom(file: IO[bytes]) -> Image.Image:
    import pydicom  # slow to import, and few images need it

    dicom = pydicom.dcmread(file)
    _check_shape(dicom.Columns, dicom.Rows, frames=int(dicom.get("NumberOfFrames") or 1))
    pixels, bits = dicom.pixel_array, dicom.BitsStored
    if dicom.PhotometricInterpretation == "PALETTE COLOR":
        pixels = pydicom.pixels.apply_color_lut(pixels, dicom)
        bits = 8 * pixels.itemsize
    pixels = _eight_bit(pixels, bits)
    return Image.fromarray(255 - pixels if dicom.PhotometricInterpretation == "MONOCHROME1" else pixels)


def _check_shape(width: int, height: int, frames: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableImage(f"more than {MAX_PIXELS:,} pixels ({width}x{height})")
    if min(width, height) < MIN_SIDE:
        raise UnreadableImage(f"a side shorter than {MIN_SIDE} pixels ({width}x{height})")
    if frames > 1:
        raise UnreadableImage(f"{frames} frames in one file; save each as its own image")


def _eight_bit(pixels: np.ndarray, bits: int = 16) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    peak = pixels.max()
    if pixels.dtype.kind == "f" and peak <= 1:
        return (pixels.clip(0) * 255).round().astype(np.uint8)
    if bits == 16:  # a 16-bit container often holds fewer
        bits = 8 if peak < 2**8 else 12 if peak < 2**12 else 16
    return (pixels.clip(0, 2**bits - 1) // 2 ** (bits - 8)).astype(np.uint8)


def _to_rgb(image: Image.Image, min_side: int) -> Decoded:
    width, height = image.size
    factor = max(1, max(width, height) // min_side)
    image.draft(None, (max(1, width // factor), max(1, height // factor)))  # JPEG decodes at 1/2, 1/4 or 1/8
    scale = round(width / image.width)
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if (image.width > image.height) != (width > height):
        width, height = height, width
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these to white
        image = Image.fromarray(_eight_bit(np.asarray(image)))
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size)
        image.paste(layer, mask=layer)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if (excess := max(image.size) // (2 * min_side)) > 1:
        image, scale = image.reduce(excess), scale * excess
    return Decoded(np.asarray(image), scale, (width, height))
