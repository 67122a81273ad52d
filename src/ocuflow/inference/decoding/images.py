"""The one decoder: any supported file to upright 8-bit RGB.

The libraries for DICOM, TIFF and deep images are slow to import, so each waits until a file needs it.
"""

import io
import re
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeAlias

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ocuflow.inference.decoding.depth import eight_bit, from_fractions
from ocuflow.inference.decoding.formats import HEAD, READABLE, identify
from ocuflow.inference.decoding.limits import MAX_BYTES, MAX_PIXELS, UnreadableImage, check_shape

ImageSource: TypeAlias = Path | bytes | np.ndarray | Image.Image

# Pillow is offered no other format, since for some it would start another program.
PILLOW_FORMATS = {
    "JPEG": "JPEG",
    "PNG": "PNG",
    "BMP": "BMP",
    "WebP": "WEBP",
    "GIF": "GIF",
    "PNM": "PPM",
    "AVIF": "AVIF",
}
PILLOW_LOCK = threading.Lock()  # an image reads its file when first used, and may be given twice
PNG_DEPTH = 24  # the position of that byte


@dataclass(frozen=True)
class Decoded:
    pixels: np.ndarray
    scale: float  # original pixels per decoded pixel
    size: tuple[int, int]  # the original's width and height, upright


def decode(source: ImageSource, min_side: int) -> Decoded:
    """Return the whole image, reduced as far as leaves its longer side at least `min_side`."""
    try:
        if isinstance(source, np.ndarray):
            _check_array(source)
            return _to_rgb(_from_array(source), min_side)
        if isinstance(source, Image.Image):
            return _to_rgb(_from_pillow(source), min_side)
        if isinstance(source, Path) and source.is_fifo():  # opening it would wait for ever
            raise UnreadableImage("a pipe, not a file")
        with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
            return _to_rgb(_open(file), min_side)
    except UnreadableImage:
        raise
    except UnidentifiedImageError:  # whose message would name the file
        raise UnreadableImage("truncated or damaged (its header cannot be read)") from None
    except Image.DecompressionBombError:
        raise UnreadableImage(f"more than {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # decoders raise many types on damaged input, and no file may end a batch
        reason = getattr(error, "strerror", None) or f"truncated or damaged ({error})"
        raise UnreadableImage(reason.splitlines()[0]) from None


def decode_once(content: bytes) -> ImageSource:
    """Return a source to decode at several sizes, each with the pixels that the file would give.

    A JPEG stays a file, since it is read reduced at a small part of the cost. So does a damaged one, for its reason.
    """
    if identify(content[:HEAD]) == "JPEG":
        return content
    try:
        image = _open(io.BytesIO(content))
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    except Exception:  # decoders raise many types on damaged input
        return content
    return content if image.mode.startswith(("I", "F")) else image  # a caller's deep image is scaled in another way


def _open(file: BinaryIO) -> Image.Image:
    head = file.read(HEAD)
    format = identify(head)
    if not head:
        raise UnreadableImage("empty file")
    if format and format not in READABLE:
        raise UnreadableImage(f"{format}, which cannot be read; export it as JPEG, PNG, TIFF or DICOM")
    if file.seek(0, io.SEEK_END) > MAX_BYTES:
        raise UnreadableImage(f"larger than {MAX_BYTES // 10**6} MB")
    if not format:
        raise UnreadableImage(f"not a {', '.join(READABLE[:-1])} or {READABLE[-1]} image")
    file.seek(0)

    if format == "DICOM":
        from ocuflow.inference.decoding.dicom import read_dicom

        return Image.fromarray(read_dicom(file))
    if format == "TIFF":
        from ocuflow.inference.decoding.tiff import open_tiff

        return open_tiff(file)
    if format == "JPEG 2000":
        return _open_codestream(file, format)
    try:
        image = Image.open(file, formats=[PILLOW_FORMATS[format]])
    except UnidentifiedImageError:
        if format != "JPEG":
            raise
        return _open_codestream(file, format)  # of more than 8 bits, or JPEG-LS

    check_shape(*image.size, frames=getattr(image, "n_frames", 1) if format in ("GIF", "AVIF") else 1)
    if format == "JPEG" and not getattr(image, "quantization", None):  # lossless, which Pillow cannot reduce
        return _open_codestream(file, format)
    if format == "PNG" and head[PNG_DEPTH] == 16:
        return _open_deep_png(file, image)
    if format == "PNM" and _pnm_white(head) > 255:
        return _open_deep_pnm(file, _pnm_white(head))
    return image


def _open_codestream(file: BinaryIO, format: str) -> Image.Image:
    from ocuflow.inference.decoding.codestreams import decode_jpeg, decode_jpeg_2000, true_colours

    file.seek(0)
    samples = decode_jpeg(file.read()) if format == "JPEG" else decode_jpeg_2000(file.read())
    return _from_array(true_colours(samples.pixels, samples.bits, bool(samples.is_ycbcr)), samples.bits)


def _open_deep_png(file: BinaryIO, header: Image.Image) -> Image.Image:
    """Return the picture from all 16 bits; Pillow would keep the upper 8, which may be unused."""
    import imagecodecs

    file.seek(0)
    content = file.read()
    pixels = imagecodecs.png_decode(content)
    significant = re.search(rb"\0\0\0[\1-\4]sBIT(.)", content[: content.index(b"IDAT")], re.DOTALL)
    bits = significant[1][0] if significant else None
    if bits and np.percentile(pixels[::8, ::8], 95) >= 2**bits:  # scaled up to fill the 16, as the format asks
        pixels = (pixels >> 8).astype(np.uint8)
        bits = 8
    image = _from_array(pixels, bits)
    if "exif" in header.info:
        image.getexif()[ExifTags.Base.Orientation] = header.getexif().get(ExifTags.Base.Orientation, 1)
    return image


def _pnm_white(head: bytes) -> int:
    return int(re.sub(rb"#[^\n]*", b"", head).split()[3])


def _open_deep_pnm(file: BinaryIO, white: int) -> Image.Image:
    file.seek(0)
    pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise UnreadableImage("truncated or damaged (an incomplete PNM file)")
    if pixels.ndim == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    return _from_array(pixels if white == 2**16 - 1 else from_fractions(pixels / np.float32(white)))


def _check_array(pixels: np.ndarray) -> None:
    channels = pixels.shape[2] if pixels.ndim == 3 else 1
    if pixels.ndim not in (2, 3) or not 1 <= channels <= 4 or pixels.dtype.kind not in "uif":
        raise UnreadableImage(f"expected numbers as height x width x RGB or grey, found {pixels.dtype} {pixels.shape}")
    check_shape(pixels.shape[1], pixels.shape[0])


def _from_pillow(image: Image.Image) -> Image.Image:
    """Return an 8-bit copy, since the caller's image must not be changed."""
    check_shape(*image.size)
    with PILLOW_LOCK:
        copy = image.copy()
    is_deep = copy.mode.startswith(("I", "F"))
    return _from_array(np.asarray(copy)) if is_deep else copy


def _from_array(pixels: np.ndarray, bits: int | None = None) -> Image.Image:
    pixels = eight_bit(pixels, bits)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _to_rgb(image: Image.Image, min_side: int) -> Decoded:
    width, height = image.size
    factor = max(1, max(width, height) // min_side)
    image.draft(None, (max(1, width // factor), max(1, height // factor)))  # JPEG decodes at 1/2, 1/4 or 1/8
    scale = round(width / image.width)
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if (image.width > image.height) != (width > height):
        width, height = height, width
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size)
        image.paste(layer, mask=layer)
    if image.mode != "RGB":
        image = image.convert("RGB")
    excess = max(image.size) // (2 * min_side)
    if excess > 1:
        image = image.reduce(excess)
        scale *= excess
    return Decoded(np.asarray(image), scale, (width, height))
