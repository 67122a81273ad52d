"""How many edited copies a package knows again: python benchmarks/sketches.py FOLDER fundus|oct"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from copies import EDITS, NUM_ORIGINALS

from ocuflow.core.parallel import parallel_map
from ocuflow.data.duplicates import describe
from ocuflow.data.sketches import find_copies, sketches_of
from ocuflow.inference.listing import find_files
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.inference.refusal import SIDE


def record_of(images: list, modality: str) -> pd.DataFrame:
    frame = Preprocessing(modality, SIDE).frame
    descriptors = list(parallel_map(lambda image: describe(frame(image), modality), images))
    return pd.DataFrame({"digest": map(str, range(len(images))), "descriptor": descriptors})


def main() -> None:
    folder = Path(sys.argv[1])
    modality = sys.argv[2]
    paths = list(np.random.default_rng(0).permutation(find_files(folder).files))
    record = record_of(paths, modality)
    sketches = list(sketches_of(record, record.digest).values())

    for name, edit in EDITS.items():
        copies = record_of(list(parallel_map(edit, paths[:NUM_ORIGINALS])), modality)
        found = find_copies(copies, copies.digest, sketches[:NUM_ORIGINALS])
        print(f"{name}: {len(found) / len(copies):.1%} of {len(copies)}")
    matched = find_copies(record, record.digest[:NUM_ORIGINALS], sketches[NUM_ORIGINALS:])
    print(f"Originals that match another of the images, perhaps because the folder has them twice: {len(matched)}")
    for number in matched:
        print(f"  {paths[int(number)]}", file=sys.stderr)


if __name__ == "__main__":
    main()
