"""`ocuflow data suspects`, from planted mistakes to the graders' queue and back into the labels."""

import json
import re

import pandas as pd
from feedback import grade
from sqlalchemy import select
from support import ocuflow, read_csv, run_stages

from ocuflow.data.task import TaskData
from ocuflow.records.grading_tables import Case
from ocuflow.records.schema import Photograph
from ocuflow.records.store import open_records


def queue(root):
    """Return the id of each suspect that waits for a grader, by the name of its image."""
    with open_records(root).read() as session:
        query = select(Photograph.name, Photograph.id).join(Case).where(Case.queue == "suspects")
        return dict(session.execute(query).all())


def test_planted_mistakes_come_first_and_their_corrections_reach_the_task(workspace):
    train = TaskData.read(workspace / "work/tasks/sample").split("train")
    planted = set(train.image[train.labels == "exudates"][:3]) | set(train.image[train.labels == ""][:3])
    table = read_csv(workspace / "data/sample/labels.csv").set_index("image")
    truth = table.labels.copy()
    table.loc[list(planted), "labels"] = ["normal" if "exudates" in truth[image] else "exudates" for image in planted]
    table.to_csv(workspace / "data/sample/labels.csv")
    run_stages(workspace, "validate", "label")

    result = ocuflow("data", "suspects", "sample", "--out", "suspects.csv", "--queue", 20, cwd=workspace)
    assert "S000" not in result.out
    ranking = pd.read_csv(workspace / "suspects.csv")
    assert list(ranking)[:3] == ["image", "labels", "score"]
    assert sorted(ranking.image) == sorted(train.image)
    assert ranking.score.is_monotonic_decreasing
    found = planted & set(ranking.image[:20])
    assert len(found) >= 5
    assert set(queue(workspace)) == set(ranking.image[:20])

    image = min(found)
    label = "exudates" if "exudates" in truth[image] else ""
    grade(workspace, queue(workspace)[image], label, task="sample")
    again = ocuflow("data", "suspects", "sample", "--out", "suspects.csv", "--queue", 20, cwd=workspace)
    assert "Epoch" not in again.out
    assert set(queue(workspace)) == set(ranking.image[:21]) - {image}

    assert "1 image relabelled, 0 graded photographs added" in run_stages(workspace, "annotate", "validate", "label")
    assert TaskData.read(workspace / "work/tasks/sample").images.set_index("image").labels[image] == label

    run_stages(workspace, "train", "evaluate", "promote")
    comparison = json.loads(ocuflow("compare", "sample", "--json", cwd=workspace).out)
    [counts] = [version["labels"] for version in comparison["versions"] if version["labels"]]
    assert counts == {"changed": len(planted) - 1, "changed_in_test": 0, "added": 0, "gone": 0}
    assert re.search(rf"\n *labels changed +{len(planted) - 1}", ocuflow("compare", "sample", cwd=workspace).out)


def test_bad_arguments_stop_it_before_it_trains(workspace):
    assert "did you mean 'sample'" in ocuflow("data", "suspects", "sampel", cwd=workspace, code=1).err
    assert "--run" in ocuflow("data", "suspects", "sample", "--run", "other", cwd=workspace, code=1).err
    result = ocuflow("data", "suspects", "sample", "--out", "data/sample/labels.csv", cwd=workspace, code=1)
    assert "ocuflow did not write it" in result.err
