"""A clinic's export, which tests save again in many ways."""

import functools
import io
import shutil
from dataclasses import dataclass, replace

import pandas as pd
from PIL import Image
from support import fundus


@dataclass(frozen=True)
class Photo:
    picture: int
    patient: str
    name: str
    encoding: str = "original"
    label: str = ""
    split: str = ""
    site: str = ""

    def but(self, **changes):
        return replace(self, **changes)


ENCODINGS = {
    "original": (192, {"format": "JPEG", "quality": 95}),
    "comment": (192, {"format": "JPEG", "quality": 95, "comment": b"exported again"}),
    "compressed": (192, {"format": "JPEG", "quality": 60}),
    "smaller": (150, {"format": "JPEG", "quality": 85}),
    "larger": (300, {"format": "JPEG", "quality": 85}),
    "png": (192, {"format": "PNG", "compress_level": 1}),
}


def photos(patients):
    """Both eyes of each patient. Every third has a cataract."""
    return [
        Photo(2 * number + eye, f"MRNZQ{number}", f"IMG{2 * number + eye:04d}.jpg", label=label)
        for number in patients
        for label in ["normal" if number % 3 else "cataract"]
        for eye in range(2)
    ]


@functools.cache
def encoded(picture, encoding):
    side, options = ENCODINGS[encoding]
    buffer = io.BytesIO()
    Image.fromarray(fundus(picture)).resize((side, side)).save(buffer, **options)
    return buffer.getvalue()


def write_export(folder, export):
    """Replace `folder` by these photographs and their table. Columns that are empty are left out."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for photo in export:
        (folder / photo.name).write_bytes(encoded(photo.picture, photo.encoding))
    table = pd.DataFrame(map(vars, export)).rename(columns={"name": "image"}).drop(columns=["picture", "encoding"])
    table.loc[:, (table != "").any()].to_csv(folder / "labels.csv", index=False)
    return folder


def splits_by_picture(manifest, export):
    splits = dict(zip(manifest.image, manifest.split, strict=True))
    return {photo.picture: splits[photo.name] for photo in export}
