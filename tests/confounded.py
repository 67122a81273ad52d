"""Generated photographs from several cameras, and exports in which the camera gives the label away."""

import cv2
import numpy as np
import pandas as pd
from support import fundus, save

from ocuflow.data.sample import GENERATED_MARK, RADIUS, SIDE

CAMERAS = {"plain": "round, 190 px", "notched": "round, notch top right, 190 px", "cut": "wide, 190 px"}


def photograph(camera, seed, *findings):
    pixels = fundus(seed, *findings)
    if camera == "notched":
        offset = round(RADIUS / np.sqrt(2))
        colour = pixels[SIDE // 2 - offset + 5, SIDE // 2 + offset - 5].tolist()
        cv2.circle(pixels, (SIDE // 2 + offset, SIDE // 2 - offset), 5, colour, -1)
    if camera == "cut":
        pixels[:24] = 0
        pixels[-24:] = 0
    return pixels


def write_export(folder, counts, lesions=True):
    """Write a patient for each image. `counts` has each camera's numbers without and with exudates."""
    rows = []
    for camera, sides in counts.items():
        for label, count in zip(("normal", "exudates"), sides, strict=True):
            for _ in range(count):
                patient = f"P{len(rows):04d}"
                drawn = ["exudates"] if lesions and label == "exudates" else []
                save(folder / f"{patient}.jpg", photograph(camera, len(rows), *drawn), quality=95)
                rows.append({"image": f"{patient}.jpg", "patient": patient, "labels": label})
    pd.DataFrame(rows).to_csv(folder / "labels.csv", index=False)
    (folder / GENERATED_MARK).touch()
    return folder
