"""Generated fundus-like photographs with planted lesions, for trying the pipeline without patients."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from ocuflow.core.frames import write_csv
from ocuflow.data.manifest import join

GENERATED_MARK = "GENERATED.txt"
SIDE = 192
RADIUS = 88
PREVALENCE = {"exudates": 0.35, "haemorrhage": 0.25}  # among patients; either eye then has it three times in four
COLOURS = {"exudates": (250, 240, 130), "haemorrhage": (60, 5, 5)}
LESION = 16  # half the side of a lesion's box
BOX_COLUMNS = ["image", "finding", "left", "top", "right", "bottom"]


def generate(folder: Path, patients: int, seed: int = 0) -> None:
    """Write images/, labels.csv and boxes.csv. A patient looks the same however many others there are."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    (folder / GENERATED_MARK).write_text("These images are generated. They show no patient.\n")
    rows = []
    boxes = []
    for number in range(patients):
        rng = np.random.default_rng([seed, number])
        diseases = [name for name, share in PREVALENCE.items() if rng.random() < share]
        person = {"patient": f"S{number:05d}", "age": rng.integers(30, 86), "sex": rng.choice(["female", "male"])}
        for eye in "left", "right":
            image = f"images/{person['patient']}_{eye}.jpg"
            findings = [name for name in diseases if rng.random() < 0.75]
            pixels, lesions = draw_eye(rng, eye, findings)
            cv2.imwrite(str(folder / image), pixels[..., ::-1])
            rows.append({"image": image, "labels": join(lesions) or "normal", "eye": eye, **person})
            for finding, (x, y) in lesions.items():
                boxes.append((image, finding, x - LESION, y - LESION, x + LESION, y + LESION))
    write_csv(pd.DataFrame(rows), folder / "labels.csv")
    write_csv(pd.DataFrame(boxes, columns=BOX_COLUMNS), folder / "boxes.csv")


def draw_eye(rng: np.random.Generator, eye: str, findings: list[str]) -> tuple[np.ndarray, dict[str, tuple[int, int]]]:
    """Return a photograph, and the centre of each finding's lesion."""
    distance = np.hypot(*(np.mgrid[:SIDE, :SIDE] - SIDE // 2)) / RADIUS
    mottling = cv2.resize(rng.normal(1, 0.04, (14, 14)), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
    brightness = (1 - 0.3 * distance**2) * mottling
    colour = np.array([190, 95, 45]) * rng.uniform(0.8, 1.15) * rng.uniform(0.92, 1.08, 3)
    pixels = (brightness[..., None] * colour).clip(0, 255).astype(np.uint8)

    _draw_disc_and_vessels(pixels, rng, eye, vessel_colour=colour * 0.65)
    lesions = _draw_lesions(pixels, rng, findings)

    noisy = cv2.GaussianBlur(pixels, (0, 0), 0.8) + rng.normal(0, 1.5, pixels.shape)
    in_field = distance < 1
    return (noisy * in_field[..., None]).clip(0, 255).astype(np.uint8), lesions


def _draw_disc_and_vessels(pixels: np.ndarray, rng: np.random.Generator, eye: str, vessel_colour: np.ndarray) -> None:
    towards_nose = 52 if eye == "right" else -52
    disc = SIDE // 2 + np.array([towards_nose, 0]) + rng.integers(-8, 9, 2)
    cv2.circle(pixels, disc.tolist(), 11, (235, 175, 120), -1, cv2.LINE_AA)
    for _ in range(9):
        first_heading = rng.uniform(0, 2 * np.pi)
        curvature = rng.normal(0, 0.05)
        headings = first_heading + np.cumsum(rng.normal(curvature, 0.12, 24))
        steps = 5 * np.column_stack([np.cos(headings), np.sin(headings)])
        vessel = disc + np.cumsum(steps, axis=0)
        cv2.polylines(pixels, [vessel.astype(np.int32)], False, vessel_colour.tolist(), 1, cv2.LINE_AA)


def _draw_lesions(pixels: np.ndarray, rng: np.random.Generator, findings: list[str]) -> dict[str, tuple[int, int]]:
    """Draw a cluster of spots for each finding, and return their centres."""
    centres = {}
    angle = rng.uniform(0, 2 * np.pi)
    for finding in findings:
        angle += np.pi  # so that one does not cover the other
        centre = (SIDE // 2 + rng.uniform(20, 55) * np.array([np.cos(angle), np.sin(angle)])).astype(int)
        for spot in centre + rng.integers(-10, 11, (7, 2)):
            cv2.circle(pixels, spot.tolist(), int(rng.integers(3, 6)), COLOURS[finding], -1, cv2.LINE_AA)
        centres[finding] = (int(centre[0]), int(centre[1]))
    return centres
