"""How many edited copies the audit finds: python benchmarks/copies.py FOLDER fundus|oct"""

import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from ocuflow.data import duplicates
from ocuflow.runtime.files import list_images
from ocuflow.runtime.parallel import parallel_map
from ocuflow.runtime.preprocessing import Preprocessing
from ocuflow.runtime.quality import SIDE

EDITS = {  # scale, brightness, JPEG quality, mirrored
    "half size": (0.5, 1, 90, False),
    "JPEG quality 40": (1, 1, 40, False),
    "30% brighter": (1, 1.3, 90, False),
    "mirrored, 30% darker": (1, 0.7, 90, True),
    "half size, 30% brighter, quality 40": (0.5, 1.3, 40, False),
}


def is_found(path: Path, modality: str, scale: float, brightness: float, quality: int, mirrored: bool) -> bool:
    image = ImageEnhance.Brightness(ImageOps.scale(Image.open(path), scale)).enhance(brightness)
    (ImageOps.mirror(image) if mirrored else image).save(copy := io.BytesIO(), "JPEG", quality=quality)
    pair = path, copy.getvalue()
    signatures = np.stack([duplicates.signature(Preprocessing(modality, SIDE)(one), modality) for one in pair])
    details = map(Preprocessing(modality, duplicates.DETAIL_SIDE), pair)
    return bool(len(duplicates.candidates(signatures, 0))) and duplicates.likeness(*details, modality) > duplicates.SAME


if __name__ == "__main__":
    folder, modality = Path(sys.argv[1]), sys.argv[2]
    paths = [folder / name for name in np.random.default_rng(0).permutation(list_images(folder))[:300]]
    for name, edit in EDITS.items():
        found = list(parallel_map(lambda path, edit=edit: is_found(path, modality, *edit), paths))
        print(f"{name}: {np.mean(found):.1%} of {len(found)}")
