"""Reading DICOM files as cameras and converters write them. Sections named here are of the standard's PS3.3."""

import io
from typing import BinaryIO

import numpy as np
import pydicom
from pydicom import Dataset, uid

from ocuflow.inference.decoding.codestreams import Samples, decode_jpeg, decode_jpeg_2000, true_colours
from ocuflow.inference.decoding.depth import eight_bit, from_fractions, subsample
from ocuflow.inference.decoding.formats import identify
from ocuflow.inference.decoding.limits import UnreadableImage, check_shape

GREY = ("MONOCHROME1", "MONOCHROME2")
YCBCR = ("YBR_FULL", "YBR_FULL_422")
COLOUR = ("RGB", "YBR_ICT", "YBR_RCT", *YCBCR)
PALETTE = "PALETTE COLOR"
COMPRESSIONS = {*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes}


def with_preamble(file: BinaryIO) -> BinaryIO:
    """Return the file as pydicom can read it: with the preamble and the "DICM" after it, or with neither."""
    head = file.read(132)
    file.seek(0)
    if head.startswith(b"DICM") and not head.endswith(b"DICM"):
        return io.BytesIO(bytes(128) + file.read())
    return file


def read_dicom(file: BinaryIO) -> np.ndarray:
    """Return the file's one picture as 8-bit grey or RGB, as a viewer would show it."""
    dataset = pydicom.dcmread(with_preamble(file), force=True)
    if "PixelData" not in dataset:
        kind = getattr(dataset.get("SOPClassUID"), "keyword", "")
        if kind and "Image" not in kind:
            raise UnreadableImage(f"a DICOM object without pixels ({dataset.SOPClassUID.name})")
        raise UnreadableImage("truncated or damaged (a DICOM file without pixels)")
    check_shape(dataset.Columns, dataset.Rows, int(dataset.get("NumberOfFrames") or 1), dataset.SamplesPerPixel)
    photometric = dataset.PhotometricInterpretation
    if photometric not in (*GREY, *COLOUR, PALETTE):
        raise UnreadableImage(f"DICOM in the colour space {photometric}; export it as RGB")

    samples = _samples(dataset)
    if photometric == PALETTE:
        colours = pydicom.pixels.apply_color_lut(samples.pixels, dataset)
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
    bits = min(samples.bits, dataset.BitsStored)
    if samples.pixels.ndim == 2:
        grey = _displayed(samples.pixels, bits, dataset)
        return 255 - grey if photometric == "MONOCHROME1" else grey
    said_ycbcr = photometric in YCBCR if samples.is_ycbcr is None else samples.is_ycbcr
    rgb = true_colours(samples.pixels, bits, said_ycbcr)
    # The standard has no window for colour, but on a deep picture one says which values are in use.
    return rgb if rgb.dtype == np.uint8 else _displayed(rgb, bits, dataset)


def _samples(dataset: Dataset) -> Samples:
    if not dataset.file_meta.get("TransferSyntaxUID"):
        _, is_little_endian = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = (
            uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
        )
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in COMPRESSIONS:
        return _decompressed(dataset)
    if syntax not in (*uid.UncompressedTransferSyntaxes, uid.RLELossless):
        raise UnreadableImage(f"DICOM compressed as {syntax.name}; export it uncompressed or as JPEG")

    is_subsampled = syntax != uid.RLELossless and len(dataset.PixelData) < _full_length(dataset)
    if dataset.PhotometricInterpretation == "YBR_FULL_422" and not is_subsampled:  # left over from a JPEG
        dataset.PhotometricInterpretation = "YBR_FULL"
    dataset.PlanarConfiguration = dataset.get("PlanarConfiguration") or 0
    pixels = pydicom.pixels.pixel_array(dataset, raw=True, allow_excess_frames=False)
    return Samples(pixels.astype(pixels.dtype.newbyteorder("="), copy=False), dataset.BitsStored, None)


def _full_length(dataset: Dataset) -> int:
    return dataset.Rows * dataset.Columns * dataset.SamplesPerPixel * dataset.BitsAllocated // 8


def _decompressed(dataset: Dataset) -> Samples:
    stream = next(pydicom.encaps.generate_frames(dataset.PixelData, number_of_frames=1))
    samples = decode_jpeg_2000(stream) if identify(stream[:16]) == "JPEG 2000" else decode_jpeg(stream)
    if not dataset.PixelRepresentation or samples.pixels.dtype.kind == "i":
        return samples
    # JPEG has no sign, so negative values arrive in two's complement.
    unused = 8 * samples.pixels.itemsize - min(samples.bits, dataset.BitsStored)
    signed = (samples.pixels << unused).view(f"i{samples.pixels.itemsize}") >> unused
    return Samples(signed, samples.bits, samples.is_ycbcr)


def _displayed(stored: np.ndarray, bits: int, dataset: Dataset) -> np.ndarray:
    """Return 8-bit pixels, through the modality LUT or rescale (C.11.1) and then the VOI LUT or window (C.11.2)."""
    slope = _number(dataset, "RescaleSlope") or 1
    intercept = _number(dataset, "RescaleIntercept") or 0
    if dataset.get("ModalityLUTSequence"):
        stored = pydicom.pixels.apply_modality_lut(stored, dataset)
        bits = dataset.ModalityLUTSequence[0].LUTDescriptor[2]
        slope = 1
        intercept = 0

    if dataset.get("VOILUTSequence"):
        values = (stored * np.float32(slope) + intercept).round().astype(np.int32)
        white = 2 ** dataset.VOILUTSequence[0].LUTDescriptor[2] - 1
        return from_fractions(pydicom.pixels.apply_voi(values, dataset) / np.float32(white))
    centre = _number(dataset, "WindowCenter")
    width = _number(dataset, "WindowWidth") or 0
    function = dataset.get("VOILUTFunction") or "LINEAR"
    if centre is not None and width > (1 if function == "LINEAR" else 0):
        values = stored * np.float32(slope) + intercept
        return from_fractions(_windowed(values, centre, width, function))

    # With no window the whole range is shown, whatever its unit. What matters is where black lies, and which way up.
    black = round(-intercept / slope)
    if slope > 0 and 0 < black <= np.percentile(subsample(stored), 1):
        return eight_bit(stored.astype(np.int64) - black)
    shown = eight_bit(stored, bits)
    return shown if slope > 0 else 255 - shown


def _windowed(values: np.ndarray, centre: float, width: float, function: str) -> np.ndarray:
    """Return brightness, from 0 to 1 within the window (C.11.2.1.2 and C.11.2.1.3)."""
    if function == "SIGMOID":
        return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
    if function == "LINEAR_EXACT":
        return 0.5 + (values - centre) / width
    return 0.5 + (values - centre + 0.5) / (width - 1)


def _number(dataset: Dataset, keyword: str) -> float | None:
    """Return an attribute's first value, or None if it is absent or empty."""
    value = dataset.get(keyword)
    if isinstance(value, pydicom.multival.MultiValue):
        value = value[0]
    return None if value in (None, "") else float(value)
