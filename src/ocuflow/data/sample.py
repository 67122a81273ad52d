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


def generate(folder: Path, patients: int, seed: int = 0) -> None:
    """Write images/, labels.csv and boxes.csv. A patient looks the same however many others there are."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    (folder / GENERATED_MARK).write_text("These images are generated. They show no patient.\n")
    rows, boxes = [], []
    for number in range(patients):
        rng = np.random.default_rng([seed, number])
        diseases = [name for name, share in PREVALENCE.items() if rng.random() < share]
        person = {"patient": f"S{number:05d}", "age": rng.integers(30, 86), "sex": rng.choice(["female", "male"])}
        for eye in "left", "right":
            image = f"images/{person['patient']}_{eye}.jpg"
            pixels, lesions = draw_eye(rng, eye, [name for name in diseases if rng.random() < 0.75])
            cv2.imwrite(str(folder / image), pixels[..., ::-1])
            rows.append({"image": image, "labels": join(lesions) or "normal", "eye": eye, **person})
            boxes += [(image, name, x - LESION, y - LESION, x + LESION, y + LESION) for name, (x, y) in lesions.items()]
    write_csv(pd.DataFrame(rows), folder / "labels.csv")
    write_csv(pd.DataFrame(boxes, columns=["image", "finding", "left", "top", "right", "bottom"]), folder / "boxes.csv")


def draw_eye(rng: np.random.Generator, eye: str, findings: list[str]) -> tuple[np.ndarray, dict[str, tuple[int, int]]]:
    """The picture, and the centre of each lesion."""
    centre = np.full(2, SIDE // 2)
    distance = np.hypot(*(np.mgrid[:SIDE, :SIDE] - SIDE // 2)) / RADIUS
    mottling = cv2.resize(rng.normal(1, 0.04, (14, 14)), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
    colour = np.array([190, 95, 45]) * rng.uniform(0.8, 1.15) * rng.uniform(0.92, 1.08, 3)
    pixels = (((1 - 0.3 * distance**2) * mottling)[..., None] * colour).clip(0, 255).astype(np.uint8)

    disc = centre + np.array([52 if eye == "right" else -52, 0]) + rng.integers(-8, 9, 2)
    cv2.circle(pixels, disc.tolist(), 11, (235, 175, 120), -1, cv2.LINE_AA)
    for _ in range(9):
        heading = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(rng.normal(0, 0.05), 0.12, 24))
        vessel = disc + np.cumsum(5 * np.column_stack([np.cos(heading), np.sin(heading)]), axis=0)
        cv2.polylines(pixels, [vessel.astype(np.int32)], False, (colour * 0.65).tolist(), 1, cv2.LINE_AA)

    lesions, angle = {}, rng.uniform(0, 2 * np.pi)
    for finding in findings:
        angle += np.pi  # so that one does not cover the other
        place = (centre + rng.uniform(20, 55) * np.array([np.cos(angle), np.sin(angle)])).astype(int)
        for spot in place + rng.integers(-10, 11, (7, 2)):
            cv2.circle(pixels, spot.tolist(), int(rng.integers(3, 6)), COLOURS[finding], -1, cv2.LINE_AA)
        lesions[finding] = (int(place[0]), int(place[1]))
    noisy = cv2.GaussianBlur(pixels, (0, 0), 0.8) + rng.normal(0, 1.5, pixels.shape)
    return (noisy * (distance < 1)[..., None]).clip(0, 255).astype(np.uint8), lesions
