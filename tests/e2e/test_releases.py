"""What users stored with an earlier release still opens.

stored/format-N.zip is a workspace of release 0.N.0, less its generated images and all that DVC can make again.
"""

import shutil
import sys

import pandas as pd
import pytest
from support import REPOSITORY, ocuflow, run_stages, shell

from ocuflow.core.storage import read_json


@pytest.mark.parametrize("format", [1, 2])
def test_a_stored_workspace_and_its_model(tmp_path, monkeypatch, format):
    monkeypatch.syspath_prepend(tmp_path)
    sys.modules.pop("tiny_network", None)  # each workspace has its own
    shutil.unpack_archive(REPOSITORY / f"tests/stored/format-{format}.zip", tmp_path)
    ocuflow("init", tmp_path)
    run_stages(tmp_path, "generate", "validate", "preprocess", "label")

    image = "data/sample/images/S00000_left.jpg"
    ocuflow("predict", "sample", image, "--heatmaps", "maps", "--report", "page.html", cwd=tmp_path)
    now, then = (pd.read_csv(tmp_path / name) for name in ("results.csv", "answered.csv"))
    assert now.probability[0] == pytest.approx(then.probability[0], abs=1e-4)
    assert "heat on the rim or outside" in ocuflow("promote", "sample", 1, cwd=tmp_path).out

    shell('python -c "import pipeline, retrain, score"', tmp_path / "flows")  # its own, which import from the package

    run_stages(tmp_path, "evaluate", "promote", "report")  # its own dvc.yaml and its old weights
    assert read_json(tmp_path / "results/verdicts/sample.json")["champion"] == 1
    assert "Version 2 against version 1" in (tmp_path / "work/report.html").read_text()

    add = "data", "add", "sample-more", "data/sample", "--format", "table"
    if format == 1:
        assert "--upgrade" in ocuflow(*add, cwd=tmp_path, code=1).err
    (tmp_path / ".gitignore").write_text("/work/\nnotes.txt\n")
    ocuflow("init", tmp_path, "--upgrade")
    ignored = shell("git check-ignore notes.txt maps/a.jpg results/today.csv results/runs/a/roc.csv", tmp_path).out
    assert ignored.split() == ["notes.txt", "maps/a.jpg", "results/today.csv"]
    assert all(name in (tmp_path / "params.yaml").read_text() for name in ("blends:", "frozen:", "tiny_network:tiny"))
    assert "sample: " in run_stages(tmp_path, "report")
