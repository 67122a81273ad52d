"""Deep images and DICOM give the same picture as their 8-bit twin."""

import io
import os
import struct
import zlib

import cv2
import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom import uid
from support import fundus, save_dicom

from ocuflow.inference.decoding.images import UnreadableImage, decode

PHOTO = fundus(0, "exudates")
GREY = cv2.cvtColor(PHOTO, cv2.COLOR_RGB2GRAY)
YCBCR = np.asarray(Image.fromarray(PHOTO).convert("YCbCr"))
FULL_FRAME = np.ascontiguousarray(PHOTO[40:-40, 40:-40])  # has no black to tell its colour space by


def deep(pixels, bits):
    """As a sensor gives it: the lower bits are noise."""
    noise = np.random.default_rng(0).integers(2 ** (bits - 8), size=pixels.shape)
    return (pixels.astype(np.uint16) << (bits - 8)) + noise.astype(np.uint16)


def difference(source, twin):
    twin = twin if twin.ndim == 3 else twin[..., None]
    return np.abs(decode(source, 500).pixels.astype(int) - twin).mean()


def tiff(pixels, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, **{"photometric": "rgb" if pixels.ndim == 3 else "minisblack"} | options)
    return file.getvalue()


def pnm(pixels, white=65535):
    header = f"P{6 if pixels.ndim == 3 else 5}\n# camera 2\n{pixels.shape[1]} {pixels.shape[0]}\n{white}\n"
    return header.encode() + pixels.astype(">u2").tobytes()


def png(pixels, significant_bits=None):
    content = bytes(imagecodecs.png_encode(pixels))
    if not significant_bits:
        return content
    chunk = b"sBIT" + bytes([significant_bits] * 3)
    return content[:33] + struct.pack(">I7sI", 3, chunk, zlib.crc32(chunk)) + content[33:]


def jpeg(pixels, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=98, **options)
    return file.getvalue()


def unmarked(stream):
    """Without the JFIF or Adobe segment that comes first."""
    return stream[:2] + stream[4 + int.from_bytes(stream[4:6]) :]


@pytest.fixture
def dicom(tmp_path):
    return lambda *arguments, **attributes: save_dicom(tmp_path / "eye", *arguments, **attributes).read_bytes()


CONTAINERS = {
    "png": png,
    "tiff": tiff,
    "big-endian lzw tiff": lambda pixels: tiff(pixels, compression="lzw", byteorder=">"),
    "jpeg 2000": lambda pixels: imagecodecs.jpeg2k_encode(pixels, level=0, reversible=True),
    "pnm": pnm,
}


@pytest.mark.parametrize("twin", [PHOTO, GREY], ids=["colour", "grey"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("container", [*CONTAINERS, "dicom"])
def test_any_depth_in_sixteen_bits_is_its_twin(dicom, container, bits, twin):
    write = CONTAINERS.get(container) or (lambda pixels: dicom(pixels, bits=16))
    assert difference(write(deep(twin, bits)), twin) == 0


@pytest.mark.parametrize("white", [4096, 65535])
def test_hot_pixels_and_captions_do_not_darken_a_picture(white):
    pixels = deep(PHOTO, 12)
    pixels[100, 100] = white
    pixels[50, 120] = white // 2 + 2048
    pixels[:12, :60] = white
    assert np.array_equal(decode(tiff(pixels), 500).pixels[12:50], PHOTO[12:50])


def test_a_dark_photograph_stays_dark_where_its_depth_is_known(dicom):
    dark = PHOTO // 5
    pixels = deep(dark, 12)
    for content in (
        dicom(pixels, bits=12),
        dicom(pixels, bits=16, WindowCenter=2048, WindowWidth=4096),
        tiff(pixels, extratags=[(281, "H", 3, (4095,) * 3)]),
        png(pixels, significant_bits=12),
        png(pixels << 4, significant_bits=12),
        pnm(pixels, 4095),
        imagecodecs.jpeg2k_encode(pixels, level=0, reversible=True, bitspersample=12),
        png(dark.astype(np.uint16) * 257),
    ):
        assert difference(content, dark) < 0.6


def test_signed_planar_float_and_transparent_images(dicom):
    for bits in 12, 16:
        signed = (deep(GREY, bits).astype(int) - 2 ** (bits - 1)).astype(np.int16)
        assert difference(tiff(signed), GREY) == difference(dicom(signed, bits=bits), GREY) == 0
    assert difference(tiff(deep(GREY, 12).astype(np.int16) - 3), GREY) < 0.5
    assert difference(tiff(np.moveaxis(deep(PHOTO, 12), -1, 0), planarconfig="separate"), PHOTO) == 0
    assert difference(tiff(PHOTO / np.float32(255)), PHOTO) == 0
    assert difference(tiff(4095 - deep(GREY, 12), photometric="miniswhite"), GREY) == 0
    assert difference(png(np.dstack([deep(PHOTO, 12), np.full(GREY.shape, 65535, np.uint16)])), PHOTO) == 0
    assert difference(deep(PHOTO, 12), PHOTO) == 0


def test_a_deep_image_is_turned_upright():
    assert difference(tiff(np.rot90(deep(PHOTO[30:], 12)), extratags=[(274, "H", 1, 6)]), PHOTO[30:]) == 0
    exif = Image.Exif()
    exif[274] = 6
    file = io.BytesIO()
    Image.fromarray(np.rot90(deep(GREY[30:], 12))).save(file, "PNG", exif=exif)
    assert difference(file.getvalue(), GREY[30:]) == 0


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("pixels", [PHOTO, deep(PHOTO, 12)], ids=["8", "12"])
def test_a_tiffs_thumbnail_is_passed_over(pixels, nested):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(fundus(1)[::4, ::4], subfiletype=1, subifds=int(nested))
        writer.write(pixels)
    assert difference(file.getvalue(), PHOTO) == 0


def lookup_table(entries, first=0):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [len(entries), first, 8 * entries.itemsize])
    table.add_new("LUTData", "US", entries.tolist())
    return [table]


LEVELS = GREY.astype(np.uint16)
DISPLAYS = {
    "window": (LEVELS * 3 + 1000, {"WindowCenter": 1383, "WindowWidth": 766}),
    "first of two windows": (LEVELS * 3 + 1000, {"WindowCenter": [1383, 9], "WindowWidth": [766, 9]}),
    "rescale and window": (
        LEVELS * 4 + 2000,
        {"RescaleSlope": 0.5, "RescaleIntercept": -1000, "WindowCenter": 255.5, "WindowWidth": 511},
    ),
    "rescale alone": (LEVELS * 4 + 1024, {"RescaleSlope": 1, "RescaleIntercept": -1024}),
    "negative slope": (1023 - LEVELS * 4, {"RescaleSlope": -1, "RescaleIntercept": 1023}),
    "empty window": (LEVELS * 4, {"WindowCenter": "", "WindowWidth": 0}),
    "voi lut": (755 - LEVELS, {"VOILUTSequence": lookup_table(np.arange(255, -1, -1, np.uint16) * 257, 500)}),
    "sigmoid": (
        (2000 + 250 * np.log((LEVELS + 0.01) / (255.01 - LEVELS))).clip(0).round().astype(np.uint16),
        {"WindowCenter": 2000, "WindowWidth": 1000, "VOILUTFunction": "SIGMOID"},
    ),
}


@pytest.mark.parametrize("name", DISPLAYS)
def test_dicom_is_shown_as_its_header_says(dicom, name):
    stored, attributes = DISPLAYS[name]
    assert difference(dicom(stored, bits=16, **attributes), GREY) == 0


def lossless_jpeg(pixels, bits):
    space = "RGB" if pixels.ndim == 3 else "GRAYSCALE"
    return imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=bits, colorspace=space, outcolorspace=space)


ENCODERS = {
    uid.JPEGLosslessSV1: lossless_jpeg,
    uid.JPEGExtended12Bit: lambda pixels, bits: imagecodecs.jpeg8_encode(pixels, level=99, bitspersample=bits),
    uid.JPEGLSLossless: lambda pixels, bits: imagecodecs.jpegls_encode(pixels),
    uid.JPEG2000Lossless: lambda pixels, bits: imagecodecs.jpeg2k_encode(
        pixels, level=0, reversible=True, bitspersample=bits, codecformat="J2K"
    ),
}


@pytest.mark.parametrize("twin", [PHOTO, GREY], ids=["colour", "grey"])
@pytest.mark.parametrize("bits", [8, 12])
@pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)
def test_compressed_dicom_and_the_bare_stream(dicom, syntax, bits, twin):
    pixels = twin if bits == 8 else deep(twin, bits)
    stream = bytes(ENCODERS[syntax](pixels, bits))
    allowed = 2 if syntax == uid.JPEGExtended12Bit else 0
    assert difference(dicom(pixels, bits=bits, compressed=(syntax, stream)), twin) <= allowed
    assert difference(stream, twin) <= allowed
    assert decode(stream, 40).pixels.mean() == pytest.approx(twin.mean(), abs=1)


def test_run_length_and_signed_compressed_dicom(dicom):
    dataset = pydicom.dcmread(io.BytesIO(dicom(PHOTO)))
    dataset.compress(uid.RLELossless)
    file = io.BytesIO()
    dataset.save_as(file)
    assert difference(file.getvalue(), PHOTO) == 0
    signed = deep(GREY, 12).astype(np.int16) - 2048
    stream = lossless_jpeg(signed.view(np.uint16) & 4095, 12)
    assert difference(dicom(signed, bits=12, compressed=(uid.JPEGLosslessSV1, stream)), GREY) == 0


@pytest.mark.parametrize("twin", [PHOTO, FULL_FRAME], ids=["circle", "full frame"])
@pytest.mark.parametrize("header", ["RGB", "YBR_FULL", "YBR_FULL_422"])
@pytest.mark.parametrize("is_marked", [True, False])
@pytest.mark.parametrize("options", [{}, {"keep_rgb": True, "subsampling": 0}], ids=["YCbCr", "RGB"])
def test_a_jpeg_stream_gives_true_colours_whatever_the_header_says(dicom, twin, header, is_marked, options):
    stream = jpeg(twin, **options) if is_marked else unmarked(jpeg(twin, **options))
    content = dicom(twin, compressed=(uid.JPEGBaseline8Bit, stream), PhotometricInterpretation=header)
    assert difference(content, twin) < 2


@pytest.mark.parametrize("header", ["RGB", "YBR_FULL", "YBR_FULL_422"])
@pytest.mark.parametrize("stored", [PHOTO, YCBCR], ids=["RGB", "YCbCr"])
def test_a_black_margin_tells_the_colour_space(dicom, header, stored):
    assert difference(dicom(stored, PhotometricInterpretation=header), PHOTO) < 1
    compressed = uid.JPEGBaseline8Bit, jpeg(stored, subsampling=0)
    assert difference(dicom(stored, compressed=compressed, PhotometricInterpretation=header), PHOTO) < 2


def test_planes_halved_chroma_colour_transforms_and_palettes(dicom):
    assert difference(dicom(PHOTO, PlanarConfiguration=1, PixelData=np.moveaxis(PHOTO, -1, 0).tobytes()), PHOTO) == 0
    halved = np.dstack([YCBCR[:, ::2, 0], YCBCR[:, 1::2, 0], YCBCR[:, ::2, 1:]])
    assert difference(dicom(PHOTO, PhotometricInterpretation="YBR_FULL_422", PixelData=halved.tobytes()), PHOTO) < 2
    full_frame = np.ascontiguousarray(YCBCR[40:-40, 40:-40])
    assert difference(dicom(full_frame, "YBR_FULL"), FULL_FRAME) < 1.5
    compressed = uid.JPEG2000, imagecodecs.jpeg2k_encode(FULL_FRAME, level=0, mct=True, codecformat="J2K")
    for header in "YBR_RCT", "YBR_ICT", "YBR_FULL":
        assert difference(dicom(FULL_FRAME, compressed=compressed, PhotometricInterpretation=header), FULL_FRAME) < 1

    indexed = Image.fromarray(PHOTO).quantize(256)
    palette = {}
    for name, entries in zip(("Red", "Green", "Blue"), np.reshape(indexed.getpalette(), (-1, 3)).T, strict=True):
        palette[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        palette[f"{name}PaletteColorLookupTableData"] = (entries * 257).astype("<u2").tobytes()
    assert difference(dicom(np.asarray(indexed), "PALETTE COLOR", **palette), np.asarray(indexed.convert("RGB"))) == 0


def test_dicom_without_its_preamble_or_file_meta(dicom):
    content = dicom(PHOTO)
    bare = io.BytesIO()
    pydicom.Dataset(dict(pydicom.dcmread(io.BytesIO(content)).items())).save_as(bare, implicit_vr=True)
    assert [difference(form, PHOTO) for form in (content[128:], content[132:], bare.getvalue())] == [0, 0, 0]


def test_what_cannot_be_shown_truly_gives_the_cause(dicom):
    huge = bytearray(jpeg(PHOTO))
    struct.pack_into(">HH", huge, huge.index(b"\xff\xc0") + 5, 60_000, 60_000)
    for content, reason in (
        (dicom(PHOTO, PhotometricInterpretation="HSV"), "colour space HSV"),
        (dicom(PHOTO, compressed=(uid.MPEG4HP41, bytes(64))), "compressed as MPEG-4"),
        (dicom(np.stack([PHOTO, PHOTO]), "RGB"), "2 frames"),
        (dicom(PHOTO, compressed=(uid.JPEGBaseline8Bit, jpeg(PHOTO)[:4000])), "incomplete JPEG"),
        (dicom(PHOTO, compressed=(uid.JPEGBaseline8Bit, huge)), "more than 80,000,000 pixels"),
        (tiff(deep(GREY, 12), photometric="cfa"), "camera raw"),
    ):
        with pytest.raises(UnreadableImage, match=reason):
            decode(content, 32)


@pytest.mark.skipif(os.name != "posix", reason="makes a named pipe")
def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "eye.jpg")
    with pytest.raises(UnreadableImage, match="pipe"):
        decode(tmp_path / "eye.jpg", 32)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", [*CONTAINERS, *ENCODERS])
def test_a_cut_file_is_refused_and_a_damaged_one_ends_no_batch(dicom, form):
    pixels = deep(PHOTO[::3, ::3], 12)
    if form in CONTAINERS:
        content = bytes(CONTAINERS[form](pixels))
    else:
        content = dicom(pixels, bits=12, compressed=(form, ENCODERS[form](pixels, 12)))
    random = np.random.default_rng(0)
    for length in random.integers(0.98 * len(content), size=20):
        with pytest.raises(UnreadableImage):
            decode(content[:length], 32)
    for _ in range(40):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[random.integers(random.choice([200, 900, len(content)]), size=3)] = random.integers(256, size=3)
        try:
            picture = decode(damaged.tobytes(), 32).pixels
        except UnreadableImage:
            continue
        assert (picture.dtype, picture.shape[2]) == (np.uint8, 3)
