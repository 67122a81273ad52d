"""Finding the picture among a TIFF's pages, and reading it at its full depth."""

from typing import BinaryIO

import numpy as np
import tifffile
from PIL import ExifTags, Image
from tifffile import PHOTOMETRIC

from ocuflow.inference.decoding.depth import eight_bit
from ocuflow.inference.decoding.limits import UnreadableImage, check_shape


def open_tiff(file: BinaryIO) -> Image.Image:
    """Return the largest page. Smaller ones are previews; several of that size are the slices of a volume."""
    with tifffile.TiffFile(file, name="TIFF") as tiff:
        pages = [page.aspage() for page in tiff.pages]
        nested = []
        for outer in pages:
            nested += [inner.aspage() for inner in outer.pages or ()]
        pictures = [page for page in pages + nested if not page.is_mask]
        if not pictures:
            raise UnreadableImage("truncated or damaged (a TIFF without pages)")
        if any(page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW) for page in pictures):
            raise UnreadableImage("camera raw, which cannot be read; export it as JPEG, PNG, TIFF or DICOM")
        page = max(pictures, key=_area)
        if page.is_reduced:
            raise UnreadableImage("truncated or damaged (a TIFF with only a preview)")
        frames = page.imagedepth * sum(other.shape == page.shape for other in pictures)
        check_shape(page.imagewidth, page.imagelength, frames, page.samplesperpixel)
        if page.is_subifd or page.bitspersample > 8 or page.sampleformat != tifffile.SAMPLEFORMAT.UINT:
            return _read(page)
        index = pages.index(page)
    image = Image.open(file, formats=["TIFF"])  # which knows more colour spaces, but only in 8 bits
    image.seek(index)
    return image


def _area(page: tifffile.TiffPage) -> int:
    return page.imagewidth * page.imagelength


def _read(page: tifffile.TiffPage) -> Image.Image:
    is_jpeg = page.compression == tifffile.COMPRESSION.JPEG  # whose decoder turns YCbCr into RGB
    if page.photometric not in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) and not is_jpeg:
        raise UnreadableImage(f"TIFF in the colour space {PHOTOMETRIC(page.photometric).name}; export it as RGB")
    pixels = page.asarray(maxworkers=1)
    if page.axes.startswith("S"):
        pixels = np.moveaxis(pixels, 0, -1)
    white = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    states_depth = white >= 255 and white & (white + 1) == 0  # some writers put the brightest pixel there
    pixels = eight_bit(pixels, white.bit_length() if states_depth else page.bitspersample)
    image = Image.fromarray(255 - pixels if page.photometric == PHOTOMETRIC.MINISWHITE else pixels)
    image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    return image
