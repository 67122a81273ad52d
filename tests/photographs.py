"""One photograph, saved in every way that ocuflow reads."""

import cv2
import numpy as np
from PIL import Image
from support import fundus, save, save_dicom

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
