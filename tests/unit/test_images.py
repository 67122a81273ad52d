import io

import cv2
import numpy as np
import pytest
from photographs import GREY, PHOTO, SAVED
from PIL import Image
from support import fundus, oct_scan, save, save_dicom

from ocuflow.inference.decoding.images import UnreadableImage, decode
from ocuflow.inference.listing import find_files
from ocuflow.inference.preprocessing import Preprocessing, resize


@pytest.mark.parametrize("name", SAVED)
def test_however_it_is_saved_a_photograph_is_the_same(tmp_path, name):
    SAVED[name](tmp_path / name)
    prepare = Preprocessing("fundus", 96)
    assert np.abs(prepare(tmp_path / name).astype(int) - prepare(PHOTO)).mean() < 2.5


@pytest.mark.parametrize(
    "write",
    [
        lambda path: save(path, GREY, format="PNG"),
        lambda path: save(path, GREY.astype(np.uint16) * 257, format="PNG"),
        lambda path: save(path, GREY.astype(np.uint16) * 16, format="TIFF"),
        lambda path: save(path, GREY.astype(np.float32) / 255, format="TIFF"),
        lambda path: save(path, Image.fromarray(GREY).convert("LA"), format="PNG"),
        lambda path: save_dicom(path, GREY.astype(np.uint16) * 4, bits=10),
        lambda path: save_dicom(path, 255 - GREY, "MONOCHROME1"),
    ],
)
def test_grey_images_of_any_depth(tmp_path, write):
    assert np.array_equal(decode(write(tmp_path / "image"), 500).pixels, np.dstack([GREY] * 3))


def test_a_circle_cut_off_at_top_and_bottom_is_not_stretched():
    framed = Preprocessing("fundus", 176).frame(PHOTO[28:-28])
    assert framed.box == pytest.approx((8, -20, 176, 176), abs=1.5)
    assert not framed.pixels[:18].any()
    assert np.abs(framed.pixels[24:-24].astype(int) - Preprocessing("fundus", 176)(PHOTO)[24:-24]).mean() < 3


def test_an_oct_scan_is_never_cropped():
    scan = np.pad(oct_scan(0), ((0, 64), (0, 0)))
    assert np.array_equal(Preprocessing("oct", 160)(scan)[..., 0], scan)


def test_a_slight_reduction_is_all_but_an_average():
    averaged = cv2.resize(PHOTO, (164, 164), interpolation=cv2.INTER_AREA)
    assert np.abs(resize(PHOTO, 164).astype(int) - averaged).mean() < 0.3
    stripes = np.tile(np.uint8([0, 0, 255]), (192, 64))
    assert set(resize(stripes, 64).ravel()) == {85}  # a larger one must not skip pixels


def test_clahe_raises_local_contrast():
    plain, enhanced = (Preprocessing("fundus", 128, clahe)(fundus(0))[40:90, 40:90, 1] for clahe in (False, True))
    assert enhanced.std() > 1.1 * plain.std()


def encoded(format, image=None, **options):
    (image or Image.fromarray(PHOTO)).save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty file"),
        (b"<html>" * 50, "not a JPEG"),
        (encoded("EPS"), "PostScript, which cannot be read"),
        (encoded("PDF"), "PDF, which cannot be read"),
        (b"\0\0\0\x18ftypheic" + bytes(40), "HEIC, which cannot be read"),
        (encoded("GIF", save_all=True, append_images=[Image.fromarray(fundus(1))]), "2 frames"),
        (encoded("JPEG")[:3000], "truncated"),
        (encoded("PNG")[:20_000], "truncated"),
        (bytes(128) + b"DICM" + bytes(50), "damaged"),
        (encoded("PNG", Image.new("1", (9000, 9000))), "more than 80,000,000 pixels"),
        (encoded("PNG", Image.new("L", (4, 400))), "shorter than 16"),
        (encoded("TIFF", save_all=True, append_images=[Image.fromarray(PHOTO)]), "2 frames"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gives_its_reason(content, reason):
    with pytest.raises(UnreadableImage, match=reason):
        decode(content, 32)


def test_litter_is_ignored_and_linked_folders_are_followed_once(tmp_path):
    for name in "a/x.JPG", "a/._x.JPG", "__MACOSX/a/x.JPG", ".hidden/y.png", "@eaDir/z.jpg":
        save(tmp_path / name, PHOTO, format="JPEG")
    for name in "Thumbs.db", ".DS_Store", "README", "notes.txt":
        (tmp_path / name).write_text("litter")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert find_files(tmp_path).files == [tmp_path / "a/x.JPG"]
