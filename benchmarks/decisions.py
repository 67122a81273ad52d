"""A model's decisions on ODIR patients: python benchmarks/decisions.py MODEL ODIR [--eyepacs DIR] [--workspace DIR]

ODIR is an export with its table. Patients of whom the model has seen a picture are left out, and so are those not
in `--patients`, a file with an identifier on each line. Healthy eyes are also degraded, to see what that makes of them.
"""

import argparse
import contextlib
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from ocuflow import load
from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.digests import content_digests
from ocuflow.data.sources.odir import findings_of
from ocuflow.evaluation.health import effective_count
from ocuflow.evaluation.intervals import exact_interval
from ocuflow.features.graphs import with_feature_cache
from ocuflow.inference.decisions import DECISIONS, is_lens
from ocuflow.inference.decoding.images import decode
from ocuflow.inference.model import Model
from ocuflow.packaging.seen_images import FILE, SeenImages

GRAVE = r"severe (?:non ?)?proliferative|(?<!non)(?<!non )proliferative|wet age-related"
EYEQ = {0: "Good", 1: "Usable", 2: "Rejected"}
SIDE = 512


def scaled(factor: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda pixels: cv2.convertScaleAbs(pixels, alpha=factor)


def blurred(sigma: float, keep_rim: bool = False) -> Callable[[np.ndarray], np.ndarray]:
    """Return a blur of the whole picture, or of the retina alone, as a lens that is out of focus leaves the rim."""

    def blur(pixels: np.ndarray) -> np.ndarray:
        if not keep_rim:
            return cv2.GaussianBlur(pixels, (0, 0), sigma)
        field = (pixels.max(axis=2, keepdims=True) > 10).astype(np.float32)
        share = cv2.GaussianBlur(field, (0, 0), sigma)[..., None].clip(min=0.01)
        return (cv2.GaussianBlur(pixels * field, (0, 0), sigma) / share * field).clip(0, 255).astype(np.uint8)

    return blur


DEGRADATIONS = {
    "as it is": lambda pixels: pixels,
    **{f"light x {factor}": scaled(factor) for factor in (0.5, 0.3, 0.1, 1.6, 2.5)},
    **{f"blur of {sigma} px": blurred(sigma) for sigma in (1.5, 3, 6)},
    **{f"defocus of {sigma} px": blurred(sigma, keep_rim=True) for sigma in (3, 6)},
    "grey": lambda pixels: cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY),
}


def read_eyes(root: Path) -> pd.DataFrame:
    """Return each photograph's `path`, `patient`, `keywords` and `findings`."""
    workbook = next(root.rglob("*.xlsx"), None)
    table = pd.read_excel(workbook, engine="openpyxl") if workbook else pd.read_csv(next(root.rglob("full_df.csv")))
    files = {path.name: path for path in root.rglob("*.jpg")}
    sides = []
    for side in "Left", "Right":
        columns = {"ID": "patient", f"{side}-Fundus": "name", f"{side}-Diagnostic Keywords": "keywords"}
        sides.append(table[list(columns)].rename(columns=columns))
    eyes = pd.concat(sides).drop_duplicates("name")
    eyes = eyes.assign(path=eyes["name"].map(files), findings=eyes.keywords.map(findings_of))
    return eyes[eyes.path.notna() & eyes.findings.map(bool)].reset_index(drop=True)


def unseen(eyes: pd.DataFrame, root: Path, model: Model) -> pd.DataFrame:
    if not (model.folder / FILE).exists():
        return eyes
    names = eyes.path.map(lambda path: path.relative_to(root).as_posix())
    is_seen = names.map(content_digests(root, names)).isin(SeenImages.read(model.folder).seen_digests)
    return eyes[~eyes.patient.isin(eyes.patient[is_seen])]


def decide_on(model: Model, images: list) -> pd.DataFrame:
    """Return each image's `decision`, and whether a `retinal` finding or a `cataract` is named."""
    table = model.table([str(number) for number in range(len(images))], model.read_all(images))
    is_positive = table.positive.fillna(False)
    is_cataract = table.finding.isin(lens_findings(model.card.spec))
    table = table.assign(retinal=is_positive & ~is_cataract, cataract=is_positive & is_cataract)
    return table.groupby("image", sort=False).agg({"decision": "first", "retinal": "any", "cataract": "any"})


def lens_findings(spec: TaskSpec) -> list[str]:
    return np.array(spec.findings)[is_lens(spec)].tolist()


def print_share(title: str, eyes: pd.DataFrame, decision: str) -> None:
    has_it = eyes.decision == decision
    interval = exact_interval(has_it.mean(), effective_count(eyes.patient.to_numpy()), 0.95)
    print(f"| {title} | {has_it.sum()} of {len(eyes)} | {interval} |")


def print_odir(eyes: pd.DataFrame) -> None:
    healthy = eyes[eyes.is_healthy]
    diseased = eyes[~eyes.is_healthy]
    print_share("Healthy eyes referred", healthy, "refer")
    print_share("Healthy eyes cleared", healthy, "clear")
    print_share("Diseased eyes referred", diseased, "refer")
    print_share("Diseased eyes cleared", diseased, "clear")
    for finding, rows in diseased.explode("findings").groupby("findings"):
        print_share(f"Eyes with {finding} referred", rows, "refer")
    grave = eyes[eyes.keywords.str.contains(GRAVE)]
    print_share("Severe or proliferative retinopathy, or wet AMD, cleared", grave, "clear")
    print_share("Eyes left for review", eyes, "review")
    print_share("Eyes sent for a retake", eyes, "retake")


def print_eyepacs(model: Model, root: Path) -> None:
    labels = pd.read_csv(next(root.parent.rglob("eyepacs-quality.csv")))
    files = {path.stem: path for path in root.rglob("*.jp*g")}
    names = labels.image.map(lambda name: Path(name).stem)
    labels = labels.assign(path=names.map(files), patient=names.str.split("_").str[0]).dropna(subset="path")
    labels["decision"] = decide_on(model, labels.path.tolist()).decision.to_numpy()
    for grade, photographs in labels.groupby("quality"):
        print_share(f"{EYEQ[grade]} photographs sent for a retake", photographs, "retake")
    print_share("Rejected photographs cleared", labels[labels.quality == 2], "clear")


def print_degradations(model: Model, paths: list[Path]) -> None:
    originals = [decode(path, SIDE).pixels for path in paths]
    print(f"\n| {len(paths)} healthy eyes | retinal finding | cataract | {' | '.join(DECISIONS)} |")
    print("|---" * (3 + len(DECISIONS)) + "|")
    for name, degrade in DEGRADATIONS.items():
        found = decide_on(model, [degrade(pixels) for pixels in originals])
        shares = [found.retinal.mean(), found.cataract.mean()]
        shares += [(found.decision == decision).mean() for decision in DECISIONS]
        print(f"| {name} | {' | '.join(f'{share:.0%}' for share in shares)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("odir", type=Path)
    parser.add_argument("--workspace", type=Path, default=Path(), help="in which MODEL is a task or version")
    parser.add_argument("--eyepacs", type=Path, help="photographs, with eyepacs-quality.csv in or beside the folder")
    parser.add_argument("--patients", type=Path)
    parser.add_argument("--degraded", type=int, default=60, help="how many healthy eyes")
    parser.add_argument("--cache", type=Path, help="a folder for features, such as a workspace's work/cache")
    arguments = parser.parse_args()
    with contextlib.chdir(arguments.workspace):
        model = load(arguments.model)
    if arguments.cache:
        model = with_feature_cache(model, arguments.cache)

    eyes = unseen(read_eyes(arguments.odir), arguments.odir, model)
    if arguments.patients:
        eyes = eyes[eyes.patient.astype(str).isin(arguments.patients.read_text().split())]
    eyes = eyes.assign(is_healthy=eyes.findings.map(lambda findings: findings == ["normal"]))
    eyes["decision"] = decide_on(model, eyes.path.tolist()).decision.to_numpy()
    print(f"| {model.name}, on {eyes.patient.nunique()} patients | Images | Share, with its 95% interval |")
    print("|---|---|---|")
    print_odir(eyes)
    if arguments.eyepacs:
        print_eyepacs(model, arguments.eyepacs)
    healthy = eyes.path[eyes.is_healthy].sample(frac=1, random_state=0)
    if arguments.degraded:
        print_degradations(model, healthy.head(arguments.degraded).tolist())


if __name__ == "__main__":
    main()
