from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ocuflow.core.storage import bytes_digest, fingerprint
from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.task import TaskData, TaskInfo
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.pipeline.jobs import Job
from ocuflow.pipeline.learned import Learned, all_targets
from ocuflow.pipeline.warm_start import FreshStart, LastTraining, may_warm_start, plan_warm_start

SPEC = TaskSpec("multilabel", ("common", "rare"))


def images(count=1000):
    """Return a validation image, a test image and `count` training images, of which 500 and 20 have the findings."""
    labels = ["rare" if number < 20 else "common" if number < 520 else "" for number in range(count)]
    train = pd.DataFrame({"digest": np.arange(count).astype(str), "split": "train", "labels": labels})
    others = pd.DataFrame({"digest": ["v", "t"], "split": ["val", "test"], "labels": ""})
    return pd.concat([train, others], ignore_index=True).assign(unknown="")


def edited(rows, count=1000, **cells):
    table = images(count)
    for column, value in cells.items():
        table.loc[rows, column] = value
    return table


def job_for(table, spec=SPEC, **parameters):
    data_hash = fingerprint(table.to_numpy().tolist())
    info = TaskInfo("d", spec, "auc", Preprocessing("fundus", 64, False), "", data_hash, None, (), (), False)
    return Job(TaskData(info, table), {"model": "pcrnet18", "batch_size": 4} | parameters, Path(), Path(), None)


def trained(table, warm_start=None):
    job = job_for(table)
    targets = all_targets(job.data)
    corrected = warm_start.corrected if warm_start else np.zeros(targets.shape, bool)
    learned = Learned(job.data.split("train").digest.to_numpy(str), targets, corrected, np.array(job.seen_digests))
    lineage = {"data_hash": job.data.info.data_hash, "warm_start": warm_start and warm_start.lineage}
    training = {"setup": job.setup_fingerprint, "weights_digest": bytes_digest(b"w"), "lineage": lineage}
    return LastTraining(training, learned, b"w")


def retrained(*tables):
    """Return the warm start of the last of several retrainings."""
    last = trained(images())
    for table in tables:
        warm_start = plan_warm_start(job_for(table), last)
        last = trained(table, warm_start)
    return warm_start


def test_new_and_relabelled_images_are_shown_twice_among_a_replay_of_old_ones():
    table = edited([600], 1050, labels="common").iloc[::-1]
    warm_start = retrained(table)
    shown = table[table.split == "train"].digest.iloc[warm_start.rows].astype(int).value_counts()
    assert sorted(shown.index[shown == 2]) == [600, *range(1000, 1050)]
    assert (shown == 1).sum() == warm_start.lineage["replayed_images"] == 6 * 51
    assert warm_start.lineage["data_hash"] == job_for(images()).data.info.data_hash


def test_one_new_image_comes_with_many_old_ones_and_with_others_next_time():
    first = retrained(images(1001))
    second = retrained(images(1001), images(1002))
    assert len(first.rows) == len(second.rows) == 2 + 20 * 4
    assert len(set(first.rows) & set(second.rows)) < 20


def test_a_change_outside_the_training_split_takes_no_step():
    warm_start = retrained(edited([1001], labels="rare"))
    assert (len(warm_start.rows), warm_start.lineage["count"]) == (0, 0)


def test_a_label_that_was_unknown_is_new_and_not_corrected():
    warm_start = plan_warm_start(job_for(images()), trained(edited(range(100), unknown="rare")))
    assert warm_start.lineage["new_images"] == 100
    assert not warm_start.corrected.any()


@pytest.mark.parametrize(
    ("tables", "reason"),
    [
        ([images()], "this very data"),
        ([images(1010), images(1010)], "this very data"),
        ([images(999)], "left the training split"),
        ([edited([5], split="val")], "left the training split"),
        ([edited([5], split="test")], "left the training split"),
        ([edited([1000], split="test")], "now in the test split"),
        ([images(1200), images(1301)], "grown by over 30%"),
        ([images(1001 + number) for number in range(5)], "last 4 trainings were warm starts"),
        ([edited(range(100, 115), labels=""), edited(range(100, 121), labels="")], "over 2%"),
        ([edited([0, 1], labels="")], "many labels of rare"),
        ([edited([0, 1], unknown="rare")], "many labels of rare"),
    ],
)
def test_what_calls_for_a_fresh_start(tables, reason):
    if len(tables) > 1:
        retrained(*tables[:-1])
    with pytest.raises(FreshStart, match=reason):
        retrained(*tables)


def test_other_settings_findings_or_weights_call_for_a_fresh_start():
    last = trained(images())
    for job in job_for(images(1010), lr=0.1), job_for(images(1010), TaskSpec("multilabel", ("rare", "common"))):
        with pytest.raises(FreshStart, match="settings"):
            plan_warm_start(job, last)
    with pytest.raises(FreshStart, match="not written whole"):
        plan_warm_start(job_for(images(1010)), replace(last, weights=b"other"))


def test_heads_folds_and_classical_learners_always_start_afresh():
    assert may_warm_start(job_for(images()))
    for parameters in {"model": "foundation"}, {"model": "svm"}, {"folds": 5}, {"warm_start": False}:
        assert not may_warm_start(job_for(images(), **parameters))
