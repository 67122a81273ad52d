import cv2
import pandas as pd
import pytest
from support import fundus, ocuflow, read_csv, run_stages, save

from ocuflow.core.storage import read_json


@pytest.mark.parametrize("listed", [True, False])
def test_eighty_unlabelled_photographs_from_a_darker_camera_are_drift(workspace, listed):
    data = workspace / "data/sample"
    rows = [(f"images/N{number // 2}_{('left', 'right')[number % 2]}.jpg", f"N{number // 2}") for number in range(80)]
    for seed, (image, _) in enumerate(rows):
        save(data / image, cv2.convertScaleAbs(fundus(seed), alpha=0.7))
    (data / "images/broken.jpg").write_bytes(b"\xff\xd8\xff")
    if listed:
        new = pd.DataFrame(rows, columns=["image", "patient"]).assign(labels="?")
        pd.concat([read_csv(data / "labels.csv"), new]).to_csv(data / "labels.csv", index=False)
        run_stages(workspace, "validate")

    ocuflow("step", "drift", "sample", cwd=workspace)
    text = read_json(workspace / "work/cache/drift/sample.json")["text"]
    assert text.startswith("sample: drift in median brightness")
    assert "(40 new patients" in text
    assert "share with" not in text


def test_without_new_images_nothing_is_judged(workspace):
    ocuflow("step", "drift", "sample", cwd=workspace)
    assert "0 patients with new images" in read_json(workspace / "work/cache/drift/sample.json")["text"]
