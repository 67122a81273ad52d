"""How many edited copies are found: python benchmarks/copies.py FOLDER fundus|oct

The audit has both files. The record has only the descriptors of the originals, among which it must pick the right one.
"""

import io
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from ocuflow.core.parallel import parallel_map
from ocuflow.data import duplicates
from ocuflow.inference.listing import find_files
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.inference.refusal import SIDE

NUM_ORIGINALS = 300


@dataclass(frozen=True)
class Edit:
    width: float = 1
    height: float = 1
    brightness: float = 1
    quality: int = 90
    mirror: Image.Transpose | None = None

    def __call__(self, path: Path) -> bytes:
        image = Image.open(path).convert("RGB")
        image = image.resize((round(image.width * self.width), round(image.height * self.height)))
        image = ImageEnhance.Brightness(image).enhance(self.brightness)
        if self.mirror is not None:
            image = image.transpose(self.mirror)
        copy = io.BytesIO()
        image.save(copy, "JPEG", quality=self.quality)
        return copy.getvalue()


EDITS = {
    "JPEG quality 90": Edit(),
    "JPEG quality 40": Edit(quality=40),
    "half size": Edit(width=0.5, height=0.5),
    "another aspect ratio": Edit(width=0.75),
    "30% brighter": Edit(brightness=1.3),
    "mirrored left to right, 30% darker": Edit(brightness=0.7, mirror=Image.Transpose.FLIP_LEFT_RIGHT),
    "mirrored top to bottom": Edit(mirror=Image.Transpose.FLIP_TOP_BOTTOM),
    "half size, 30% brighter, quality 40": Edit(width=0.5, height=0.5, brightness=1.3, quality=40),
}


def describe(images: list, modality: str) -> duplicates.Descriptors:
    frame = Preprocessing(modality, SIDE).frame
    return duplicates.Descriptors.of(parallel_map(lambda image: duplicates.describe(frame(image), modality), images))


def audit_finds(original: Path, copy: bytes, modality: str) -> bool:
    if not len(duplicates.candidates(describe([original, copy], modality).signatures, 0)):
        return False
    details = map(Preprocessing(modality, duplicates.DETAIL_SIDE), (original, copy))
    return duplicates.detailed_similarity(*details, modality) > duplicates.MIN_COPY_SIMILARITY


def main() -> None:
    folder = Path(sys.argv[1])
    modality = sys.argv[2]
    paths = list(np.random.default_rng(0).permutation(find_files(folder).files))
    originals = paths[:NUM_ORIGINALS]
    known = describe(paths, modality)

    def is_right_match(row: int, match: int) -> bool:
        if match < 0:
            return False
        # A dataset may hold a picture twice, and then either is right.
        return match == row or audit_finds(paths[row], paths[match].read_bytes(), modality)

    for name, edit in EDITS.items():
        copies = list(parallel_map(edit, originals))
        found = [audit_finds(original, copy, modality) for original, copy in zip(originals, copies, strict=True)]
        matches = duplicates.recognise(describe(copies, modality), known)
        recognised = [is_right_match(row, match) for row, match in enumerate(matches)]
        print(f"{name}: the audit finds {np.mean(found):.1%} and the record {np.mean(recognised):.1%} of {len(copies)}")
    false_matches = duplicates.recognise(describe(originals, modality), describe(paths[NUM_ORIGINALS:], modality))
    print(f"Originals that the record takes for another of the images: {(false_matches >= 0).sum()}")


if __name__ == "__main__":
    main()
