import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

from ocuflow.core.errors import OcuflowError
from ocuflow.core.task_spec import TaskSpec
from ocuflow.models import create_model, restore_model
from ocuflow.models.ensembles import join_networks
from ocuflow.pipeline.out_of_fold import NO_FOLD, task_folds
from ocuflow.training.batches import Batches, ImageDataset
from ocuflow.training.folds import assign_folds

TINY = {"backbone": "vit_tiny_patch16_224", "blocks": 1, "width": 8}


def cohort(patients):
    """Return two eyes of each patient, with a common finding, a rarer one and a very rare one."""
    targets = np.random.default_rng(0).random((2 * patients, 3)) < [0.3, 0.05, 0.005]
    return pd.Series(np.arange(patients).repeat(2)).map("p{}".format), targets.astype(np.int8)


def test_folds_keep_patients_whole_and_share_out_rare_findings():
    groups, targets = cohort(2000)
    folds = assign_folds(groups, targets, 5)
    assert (pd.Series(folds).groupby(groups).nunique() == 1).all()
    assert np.ptp(np.bincount(folds)) <= 10
    for column, most_apart in (2, 2), (1, 5):
        patients = groups[targets[:, column] == 1].groupby(folds[targets[:, column] == 1]).nunique()
        assert len(patients) == 5
        assert np.ptp(patients) <= most_apart


def test_few_patients_change_folds_when_others_are_added_and_none_when_rows_are_shuffled():
    groups, targets = cohort(2100)
    before = assign_folds(groups[:4000], targets[:4000], 5)
    after = assign_folds(groups, targets, 5)
    assert (before != after[:4000]).mean() < 0.02
    order = np.random.default_rng(1).permutation(4200)
    assert np.array_equal(assign_folds(groups[order], targets[order], 5), after[order])


def test_too_few_patients_are_an_error():
    with pytest.raises(OcuflowError, match="3 patients are too few for 5 folds"):
        assign_folds(*cohort(3), 5)


def test_a_dataset_that_is_only_trained_on_is_in_no_fold():
    images = pd.DataFrame({"group": list("abcdef"), "labels": "x", "unknown": "", "train_only": [True, False] * 3})
    folds = task_folds(images, TaskSpec("binary", ("x",)), 3)
    assert folds[::2].tolist() == [NO_FOLD] * 3
    assert sorted(folds[1::2]) == [0, 1, 2]


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_subset_keeps_each_image_with_all_its_targets(is_cached):
    numbers = np.arange(9)[:, None]
    images = np.broadcast_to(numbers[..., None, None], (9, 4, 4, 3)).astype(np.uint8)
    cache = torch.from_numpy(images) if is_cached else None
    dataset = ImageDataset(images, numbers, 4, cache, auxiliary_targets=10 + numbers, teacher_logits=numbers / 2)
    subset = dataset.subset(np.array([8, 2, 5, 3])).subset(np.array([2, 0]))
    [(pixels, targets)] = Batches(subset, np.arange(2), 2).on(torch.device("cpu"))
    assert pixels[:, 0, 0, 0].tolist() == [5, 8]
    assert targets.tolist() == [[5, 15, 2.5], [8, 18, 4]]


@pytest.mark.parametrize(
    ("name", "options", "architecture"),
    [
        ("standard_cnn", {}, "blend"),
        ("foundation", TINY, "foundation"),
        ("foundation", TINY | {"heads": 2}, "foundation"),
    ],
)
def test_the_folds_networks_are_restored_as_their_mean(tmp_path, name, options, architecture):
    networks = [create_model(name, 3, 32, **options).eval() for _ in range(3)]
    if name == "foundation":
        for network in networks:
            network.frozen = networks[0].frozen
    images = torch.randn(2, 3, 32, 32)
    expected = torch.stack([network(images) for network in networks]).mean(dim=0)

    ensemble = join_networks(networks, name, 32, options)
    save_file(ensemble.network.state_dict(), tmp_path / "weights")
    restored = restore_model(ensemble.architecture, 3, 32, ensemble.options, tmp_path / "weights")
    assert ensemble.architecture == architecture
    assert torch.allclose(restored(images), expected, atol=1e-5)
