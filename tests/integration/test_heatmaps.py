import cv2
import pandas as pd
import pytest
from support import fundus, ocuflow, read_csv, run_stages, sample_workspace, save

from ocuflow.core.storage import read_json
from ocuflow.data.sample import RADIUS, SIDE
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.workspace import Workspace


@pytest.mark.xdist_group("trained")
def test_an_honest_models_heatmaps_score_well_and_are_logged(trained):
    registry = open_registry(Workspace(trained))
    logged = registry.client.get_run(registry.version("sample", 1).run_id).data.metrics
    located = read_json(trained / "work/models/sample/sample-cnn/package/evaluation.json")["heatmaps"]["localisation"]
    assert logged["heatmaps/localisation"] >= 0.9
    assert located["exudates"]["chance"] < 0.1
    assert logged["heatmaps/faithfulness"] > 0.2
    assert logged["heatmaps/sanity"] > 0.3
    assert logged["heatmaps/shortcuts"] < 0.1


def stamp(pixels, kind):
    if kind == "corner":
        cv2.rectangle(pixels, (14, 14), (28, 28), (255, 255, 255), -1)
    else:
        cv2.ellipse(pixels, (SIDE // 2,) * 2, (RADIUS - 3,) * 2, 0, 200, 340, (255, 255, 255), 5)
    return pixels


@pytest.mark.parametrize("kind", ["corner", "rim"])
def test_a_model_that_reads_a_stamp_scores_well_and_is_rejected(tmp_path, kind):
    root = sample_workspace(tmp_path, patients=110, epochs=3)
    run_stages(root, "generate")
    table = read_csv(root / "data/sample/labels.csv")
    for image in table.image[table.labels.str.contains("exudates")]:
        path = str(root / "data/sample" / image)
        cv2.imwrite(path, stamp(cv2.imread(path), kind))
    run_stages(root, "validate", "preprocess", "label", "train", "evaluate", "promote", "report")
    verdict = read_json(root / "results/verdicts/sample.json")
    assert verdict["checks"]["auc"]["value"] > 0.98
    failed = [name for name, check in verdict["checks"].items() if check["outcome"] == "fail"]
    assert (verdict["outcome"], failed) == ("rejected", ["share of exudates heat on the rim or outside"])
    assert "may have learned a mark" in (root / "work/report.html").read_text()


@pytest.mark.xdist_group("trained")
def test_predict_gives_boxes_around_the_peak_by_any_method(trained, tmp_path):
    image = save(tmp_path / "eye.png", fundus(1, "exudates"))
    overlays = set()
    for method in "hirescam", "grad-cam++":
        outputs = "--out", tmp_path / "r.csv", "--heatmaps", tmp_path / method
        ocuflow("predict", "sample", image, *outputs, "--method", method, cwd=trained)
        row = pd.read_csv(tmp_path / "r.csv").iloc[0]
        left, top, right, bottom = map(int, row.boxes.split(";")[0].split())
        assert left <= row.peak_x <= right
        assert top <= row.peak_y <= bottom
        overlays.add((tmp_path / row.heatmap).read_bytes())
    assert len(overlays) == 2
