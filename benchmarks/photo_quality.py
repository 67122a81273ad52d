"""How the quality score judges real photographs, and degraded copies of healthy ones:

    python benchmarks/photo_quality.py DATA [--package FOLDER]

DATA has the folders that the tests on real data use. Patients are halved by a hash of their number, and the score's
limits were set on the first half. With a package, the tables also give its decisions.
"""

import argparse
import re
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from ocuflow.core.parallel import parallel_map
from ocuflow.inference import photo_quality
from ocuflow.inference.decoding.images import ImageSource, decode
from ocuflow.inference.model import Model
from ocuflow.inference.preprocessing import Preprocessing

SIZE = 448
EYEQ = {0: "EyeQ good", 1: "EyeQ usable", 2: "EyeQ rejected"}
MOST_IN_GROUP = 400
DEGRADED = 50  # healthy eyes of the second half


def scaled(gain: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda pixels: cv2.convertScaleAbs(pixels, alpha=gain)


def blurred(sigma: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda pixels: cv2.GaussianBlur(pixels, (0, 0), sigma)


def shrunk(side: int) -> Callable[[np.ndarray], np.ndarray]:
    return lambda pixels: cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)


def compressed(pixels: np.ndarray) -> np.ndarray:
    return cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 60])[1], cv2.IMREAD_COLOR)


def greyed(pixels: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


def covered(pixels: np.ndarray) -> np.ndarray:
    return pixels * (np.arange(len(pixels)) > len(pixels) / 3)[:, None, None]


# Each is applied to a photograph of 512 pixels, and has the reason that it should get.
DEGRADATIONS = {
    "as it is": (np.copy, ""),
    "JPEG quality 60": (compressed, ""),
    "256 pixels": (shrunk(256), ""),
    "light x 0.5": (scaled(0.5), photo_quality.TOO_DARK),
    "light x 0.35": (scaled(0.35), photo_quality.TOO_DARK),
    "light x 0.2": (scaled(0.2), photo_quality.TOO_DARK),
    "light x 1.5": (scaled(1.5), photo_quality.OVER_EXPOSED),
    "light x 2": (scaled(2), photo_quality.OVER_EXPOSED),
    "light x 3": (scaled(3), photo_quality.OVER_EXPOSED),
    "blur, sigma 2": (blurred(2), photo_quality.BLURRED),
    "blur, sigma 4": (blurred(4), photo_quality.BLURRED),
    "blur, sigma 8": (blurred(8), photo_quality.BLURRED),
    "grey": (greyed, photo_quality.NO_COLOUR),
    "128 pixels": (shrunk(128), photo_quality.TOO_FEW_PIXELS),
    "a third covered": (covered, photo_quality.HIDDEN),
}


def photographs(data: Path) -> pd.DataFrame:
    """Return the `path`, `group` and `half` of a sample of each kind of photograph."""
    eyeq = pd.read_csv(data / "eyepacs-quality.csv")
    rows = [(data / "eyepacs" / "train" / row.image, EYEQ[row.quality]) for row in eyeq.itertuples()]
    for eye in pd.read_csv(data / "odir5k" / "full_df.csv").to_dict("records"):
        keywords = eye["Left-Diagnostic Keywords" if "left" in eye["filename"] else "Right-Diagnostic Keywords"]
        group = "ODIR healthy" if keywords == "normal fundus" else "ODIR other"
        if "cataract" in keywords:
            group = "ODIR cataract"
        rows.append((data / "odir5k" / "preprocessed_images" / eye["filename"], group))
    rows += [(path, "IDRiD") for path in sorted((data / "idrid-grades").rglob("*.jpg"))]
    rows += [(path, "Mexican clinic") for path in sorted((data / "mexico-fundus").rglob("*.jpg"))]

    table = pd.DataFrame(rows, columns=["path", "group"])
    table = table[table.path.map(Path.exists)].sample(frac=1, random_state=0).groupby("group").head(MOST_IN_GROUP)
    return table.assign(half=table.path.map(half_of)).reset_index(drop=True)


def half_of(path: Path) -> str:
    patient = re.findall(r"\d+", path.stem)[0]
    return "second" if zlib.crc32(patient.encode()) % 2 else "first"


def judge(sources: Iterable[ImageSource], model: Model | None) -> pd.DataFrame:
    """Return a row for each image: its reasons, and whether each verdict applies to it."""

    def assess(source: ImageSource) -> dict[str, object]:
        quality = photo_quality.assess_photo(Preprocessing("fundus", SIZE).frame(source), "fundus", SIZE)
        row = {
            "reasons": quality.reasons,
            "not good": not quality.is_good,
            "not usable": not quality.is_usable,
            "nor for cataract": not quality.is_usable and not quality.may_be_opaque_lens,
        }
        if model:
            answers = model.table(["image"], [model.read(source)])
            row |= {decision: answers.decision[0] == decision for decision in ("retake", "clear", "refer")}
            row["retinal finding"] = answers.positive[answers.finding != "cataract"].any()
        return row

    return pd.DataFrame(parallel_map(assess, sources))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--package", type=Path)
    arguments = parser.parse_args()
    model = Model(arguments.package) if arguments.package else None

    table = photographs(arguments.data)
    verdicts = judge(table.path, model).drop(columns="reasons")
    groups = verdicts.groupby([table.group, table.half])
    print((100 * groups.mean()).round().assign(photographs=groups.size()).to_string(), end="\n\n")

    is_chosen = (table.group == "ODIR healthy") & (table.half == "second") & ~verdicts["not good"]
    healthy = [decode(path, 512).pixels for path in table.path[is_chosen].head(DEGRADED)]
    shares = {}
    for name, (degrade, reason) in DEGRADATIONS.items():
        degraded = judge(map(degrade, healthy), model)
        degraded["with its reason"] = [reason in reasons for reasons in degraded.pop("reasons")]
        shares[name] = 100 * degraded.mean()
    print(pd.DataFrame(shares).T.round().to_string())


if __name__ == "__main__":
    main()
