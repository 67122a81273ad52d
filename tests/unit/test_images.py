import io
import sys

import cv2
import numpy as np
import pytest
from PIL import Image
from support import fundus, oct_scan, save, save_dicom, shell

import ocuflow
from ocuflow.inference.decoding.images import UnreadableImage, decode
from ocuflow.inference.files import list_images
from ocuflow.inference.preprocessing import Preprocessing, resize

PHOTO = fundus(0, "exudates")
GREY = cv2.cvtColor(PHOTO, cv2.COLOR_RGB2GRAY)


def rotated(path):
    exif = Image.Exif()
    exif[274] = 6
    return save(path, np.rot90(np.pad(PHOTO, ((0, 0), (30, 0), (0, 0)))), exif=exif, quality=98)


def sixteen_bit_colour(path):
    cv2.imwrite(str(path), PHOTO[..., ::-1].astype(np.uint16) * 257)


def margins(level):
    return np.pad(PHOTO, ((40, 10), (200, 90), (0, 0)), constant_values=level)


def captioned():
    return cv2.putText(margins(0), "OD 45", (5, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 2)


def white_around():
    return np.where(PHOTO.max(axis=2, keepdims=True) > 0, PHOTO, 255).astype(np.uint8)


SAVED = {
    "plain.png": lambda path: save(path, PHOTO),
    "photo.JPG": lambda path: save(path, PHOTO, quality=98, subsampling=0),
    "progressive.jpeg": lambda path: save(path, PHOTO, quality=98, progressive=True),
    "Глаз 左.TIFF": lambda path: save(path, PHOTO, compression="tiff_lzw"),
    "photo.bmp": lambda path: save(path, PHOTO),
    "photo.webp": lambda path: save(path, PHOTO, lossless=True),
    "photo.jp2": lambda path: save(path, PHOTO),
    "photo.gif": lambda path: save(path, PHOTO),
    "photo.ppm": lambda path: save(path, PHOTO),
    "photo.avif": lambda path: save(path, PHOTO, quality=95, subsampling="4:4:4"),
    "no ending": lambda path: save(path, PHOTO, format="PNG"),
    "thumbnail first.tif": lambda path: save(
        path, fundus(1)[::4, ::4], save_all=True, append_images=[Image.fromarray(PHOTO)]
    ),
    "photo.dcm": lambda path: save_dicom(path, PHOTO),
    "IM0001": lambda path: save_dicom(path, PHOTO),
    "palette.png": lambda path: save(path, Image.fromarray(PHOTO).quantize(256)),
    "alpha.png": lambda path: save(path, np.dstack([white_around(), np.uint8(255) * (PHOTO.max(axis=2) > 0)])),
    "cmyk.jpg": lambda path: save(path, Image.fromarray(PHOTO).convert("CMYK"), quality=98),
    "cmyk.tif": lambda path: save(path, Image.fromarray(PHOTO).convert("CMYK")),
    "deep.png": sixteen_bit_colour,
    "deep.tif": sixteen_bit_colour,
    "rotated.jpg": rotated,
    "black margins.png": lambda path: save(path, margins(0)),
    "white margins.png": lambda path: save(path, margins(255)),
    "white around.png": lambda path: save(path, white_around()),
    "caption.png": lambda path: save(path, captioned()),
    "large.jpg": lambda path: save(
        path, cv2.resize(margins(0), None, fx=7, fy=7, interpolation=cv2.INTER_CUBIC), quality=95
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_however_it_is_saved_a_photograph_is_the_same(tmp_path, name):
    SAVED[name](tmp_path / name)
    prepare = Preprocessing("fundus", 96)
    assert np.abs(prepare(tmp_path / name).astype(int) - prepare(PHOTO)).mean() < 2.5


@pytest.mark.xdist_group("trained")
def test_however_it_is_saved_a_photograph_gets_the_same_prediction(tmp_path, trained, monkeypatch):
    for name, write in SAVED.items():
        write(tmp_path / name)
    monkeypatch.chdir(trained)
    table = ocuflow.load("sample").predict(tmp_path)
    assert len(table) == len(SAVED)
    assert set(table.status) == {"ok"}
    assert np.ptp(table.probability) < 0.03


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


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's memory limits")
def test_the_limits_hold_under_a_memory_cap(tmp_path):
    Image.fromarray(PHOTO).resize((8900, 8900), 0).save(tmp_path / "largest.png", compress_level=1)
    Image.new("1", (30_000, 30_000)).save(tmp_path / "bomb.png")
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(600_000_000)
    (tmp_path / "largest.csv").write_text("image,label\n" + "".join(f"{i}.jpg,a\n" for i in range(200_000)))
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(300_000_000)
    (tmp_path / "try.py").write_text(
        "from pathlib import Path\n"
        "from ocuflow.data.sources.tables import read_tables\n"
        "from ocuflow.inference.preprocessing import Preprocessing\n"
        "for path in sorted(Path().glob('*.[cjp][snp][gv]')):\n"
        "    try:\n"
        "        is_table = path.suffix == '.csv'\n"
        "        print((read_tables(path, [['image']])[0] if is_table else Preprocessing('fundus', 64)(path)).shape)\n"
        "    except Exception as error:\n"
        "        print(error)\n"
    )
    assert shell("ulimit -d 2000000 && python try.py", tmp_path).out.splitlines() == [
        "more than 80,000,000 pixels",
        "huge.csv: a table may have at most 200 MB",
        "larger than 500 MB",
        "(200000, 2)",
        "(64, 64, 3)",
    ]


def test_litter_is_ignored_and_linked_folders_are_followed_once(tmp_path):
    for name in "a/x.JPG", "a/._x.JPG", "__MACOSX/a/x.JPG", ".hidden/y.png", "@eaDir/z.jpg":
        save(tmp_path / name, PHOTO, format="JPEG")
    for name in "Thumbs.db", ".DS_Store", "README", "notes.txt":
        (tmp_path / name).write_text("litter")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert list_images(tmp_path) == ["a/x.JPG"]
