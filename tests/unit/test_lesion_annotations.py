import cv2
import numpy as np
import pytest
from support import fundus, save

from ocuflow.core.errors import OcuflowError
from ocuflow.data.lesions import annotations_for, read_lesion_annotations
from ocuflow.data.settings import Layout
from ocuflow.data.sources import read_source
from ocuflow.inference.preprocessing import GRID, Preprocessing


def read_annotations(root, format="table"):
    source = read_source(root, format, Layout())
    manifest = source.manifest.assign(split="test", digest=source.manifest.image)
    annotations = read_lesion_annotations(source, manifest, Preprocessing("fundus", 96))
    return annotations_for(annotations, manifest.digest), source


@pytest.fixture
def clinic(tmp_path):
    for number in range(2):
        save(tmp_path / f"images/{number}.png", np.pad(fundus(number), ((0, 0), (100, 0), (0, 0))))
    (tmp_path / "labels.csv").write_text("image,label\n0.png,exudates\n1.png,normal\n")
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        "image,finding,left,top,right,bottom\nimages/0.png,exudates,196,52,240,96\n",
        "Boxes\n\nImage;Finding;Left;Top;Right;Bottom\n0;Exudates ;196,0;52,0;240,0;96,0\n;;;;;\n1.png;;;;;\n",
        "image,finding,left,top,right,bottom\n-,-,-,-,-,-\n0.png,exudates,\uff11\uff19\uff16,52,240,96\nTotal,,9,9,99,99\n",
        None,
    ],
)
def test_boxes_and_masks_land_on_the_same_cells(clinic, text):
    if text:
        (clinic / "boxes.csv").write_text(text)
    else:
        mask = np.zeros((192, 292), np.uint8)
        mask[52:96, 196:240] = 1
        save(clinic / "masks/exudates/0.png", mask)
    masks, source = read_annotations(clinic)
    assert (len(source.manifest), source.unlisted, len(source.files)) == (2, (), 2)
    expected = np.zeros((GRID, GRID), bool)
    expected[32:64, 64:96] = True
    assert (masks["exudates"][0] != expected).sum() < 70


def test_boxes_in_other_units_are_an_error(clinic):
    (clinic / "boxes.csv").write_text("image,finding,left,top,right,bottom\n0.png,exudates,0.1,0.1,0.3,0.3\n")
    with pytest.raises(OcuflowError, match=r"row 2: expected left, top, right, bottom in the image's pixels"):
        read_annotations(clinic)


def test_lags_attention_maps_are_annotations(tmp_path):
    for group in "suspicious_glaucoma", "non_glaucoma":
        save(tmp_path / group / "image/1.jpg", fundus(0))
    save(
        tmp_path / "suspicious_glaucoma/attention_map/1.jpg",
        cv2.circle(np.zeros((192, 192), "u1"), (140, 96), 9, 255, -1),
    )
    [(row, cells)] = read_annotations(tmp_path, "lag")[0]["glaucoma"].items()
    assert row == 1
    assert np.argwhere(cells).mean(axis=0) == pytest.approx([64, 96], abs=2)
