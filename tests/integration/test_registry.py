import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import QUICK, free_port, ocuflow, read_csv, run_stages, sample_workspace

from ocuflow.core.storage import read_json
from ocuflow.data.sample import generate
from ocuflow.data.task import TaskData
from ocuflow.pipeline.external import external_images
from ocuflow.pipeline.image_sets import split_images, unseen_test
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.scoring import predict_images
from ocuflow.pipeline.versions import open_version
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.params import editing
from ocuflow.registry import lock
from ocuflow.registry.history import ChampionChanged, history, move_champion, rollback

pytestmark = pytest.mark.xdist_group("trained")
AFTER_DATA = ("validate", "preprocess", "label", "train", "evaluate", "promote")


def registry_of(root):
    return open_registry(Workspace(root))


def verdict_of(root):
    return read_json(root / "results/verdicts/sample.json")


def failed(root):
    return [name for name, check in verdict_of(root)["checks"].items() if check["outcome"] == "fail"]


def patients_in(root, split):
    manifest = pd.read_parquet(root / "work/datasets/sample/manifest.parquet")
    return set(manifest.patient[manifest.split == split])


def relabel(root, change):
    table = read_csv(root / "data/sample/labels.csv")
    table.assign(labels=change(table.labels)).to_csv(root / "data/sample/labels.csv", index=False)


def test_three_months(tmp_path):
    root = sample_workspace(tmp_path, epochs=2, lr=0.0005)
    registry = registry_of(root)

    run_stages(root)
    assert (verdict_of(root)["outcome"], registry.champion("sample")) == ("promoted", 1)

    with editing(root / "params.yaml") as params:  # more patients, and a better model
        params["samples"]["sample"]["patients"] = 400
        params["runs"]["sample-cnn"].update(epochs=6, lr=0.002)
    run_stages(root)
    assert (verdict_of(root)["outcome"], registry.champion("sample")) == ("promoted", 2)
    assert verdict_of(root)["checks"]["gain in auc, lower bound"]["value"] > 0
    comparison = json.loads(ocuflow("compare", "sample", "--json", cwd=root).out)
    old, new = comparison["versions"]
    assert (comparison["reference"], new["aliases"]) == (2, ["champion", "cnn"])
    assert old["gain"]["high"] < 0
    assert old["delong"]["exudates"] < 0.05
    assert comparison["differences"]["parameters.lr"] == {"1": "0.0005", "2": "0.002"}
    assert "data_hash" in comparison["differences"]
    assert "code_hash" not in comparison["differences"]

    clean = read_csv(root / "data/sample/labels.csv").labels
    relabel(root, np.random.default_rng(0).permutation)
    run_stages(root, *AFTER_DATA)
    assert (verdict_of(root)["outcome"], registry.aliases("sample")) == ("rejected", {"champion": 2, "cnn": 3})
    assert "auc" in failed(root)

    assert "version 1 is champion again" in ocuflow("rollback", "sample", "--reason", "audit", cwd=root).out
    relabel(root, lambda _: clean)  # the pipeline now arrives at version 2 again
    run_stages(root, *AFTER_DATA)
    assert (failed(root), registry.champion("sample"), len(registry.versions("sample"))) == (
        ["never rolled back"],
        1,
        3,
    )
    assert "no earlier champion" in ocuflow("rollback", "sample", cwd=root, code=1).err

    ocuflow("promote", "sample", 3, cwd=root, code=1)
    assert "--reason" in ocuflow("promote", "sample", 3, "--force", cwd=root, code=1).err
    ocuflow("promote", "sample", 3, "--force", "--reason", "a drill", cwd=root)
    ocuflow("promote", "sample", 2, cwd=root)
    assert [(r.action, r.version, r.previous, r.reason) for r in history(registry, "sample")] == [
        ("promoted", 1, None, "passed every gate"),
        ("promoted", 2, 1, "passed every gate"),
        ("rolled back", 1, 2, "audit"),
        ("forced", 3, 1, "a drill"),
        ("promoted", 2, 3, "passed every gate"),
    ]
    shown = ocuflow("compare", "sample", cwd=root).out
    assert all(text in shown for text in ("DeLong p, exudates", "a drill", "consulted 12 times"))


def test_a_version_names_its_lineage_and_verdict_but_no_patient(trained):
    registry = registry_of(trained)
    version = registry.version("sample", "champion")
    assert len(version.tags["git_commit"]) == 40
    assert version.tags["data_hash"] == read_json(trained / "work/tasks/sample/task.json")["data_hash"]
    assert "torch==" in version.tags["libraries"]
    assert (version.tags["sample"], version.tags["verdict"]) == ("true", "promoted")
    assert any(tag.startswith("pass: auc is") for tag in version.tags.values())
    run = registry.client.get_run(version.run_id)
    assert run.data.params["lr"] == "0.002"
    assert run.data.metrics["test_low/auc"] <= run.data.metrics["test/auc"]
    assert len(run.inputs.dataset_inputs) == 3
    assert {"figures", "heatmaps", "verdicts"} <= {
        item.path for item in registry.client.list_artifacts(run.info.run_id)
    }

    published = [path for folder in ("registry", "results") for path in (trained / folder).rglob("*") if path.is_file()]
    assert b"S00017" in (trained / "data/sample/labels.csv").read_bytes()
    assert not [path for path in published if b"S000" in path.read_bytes() or "S000" in path.name]
    assert not [path for path in published if path.suffix in (".pkl", ".pt", ".pth")]


def test_running_again_registers_nothing_twice(workspace):
    (workspace / "work/cache/checkpoints/sample-cnn.pt").unlink()
    run_stages(workspace, "train", "evaluate", "promote")
    registry = registry_of(workspace)
    assert (list(registry.versions("sample")), verdict_of(workspace)["outcome"]) == ([1], "champion stays")
    assert len(history(registry, "sample")) == 1


def test_test_labels_choose_nothing(workspace, trained):
    test_patients = patients_in(workspace, "test")
    table = read_csv(workspace / "data/sample/labels.csv")
    flipped = table.labels.map(lambda labels: "normal" if "exudates" in labels else "exudates")
    relabel(workspace, lambda labels: labels.mask(table.patient.isin(test_patients), flipped))
    run_stages(workspace, *AFTER_DATA[:-1])
    before, after = (root / "work/models/sample/sample-cnn/package" for root in (trained, workspace))
    assert (before / "weights.safetensors").read_bytes() == (after / "weights.safetensors").read_bytes()
    assert read_json(before / "model.json")["calibration"] == read_json(after / "model.json")["calibration"]
    one, other = read_json(before / "evaluation.json"), read_json(after / "evaluation.json")
    assert one["selection"] == other["selection"]
    assert other["test"]["auc"]["value"] == pytest.approx(1 - one["test"]["auc"]["value"])


def test_two_models_meet_only_patients_that_neither_has_seen_each_with_its_own_preprocessing(workspace):
    first_test = patients_in(workspace, "test")
    with editing(workspace / "params.yaml") as params:
        params["datasets"]["sample"].update(split={"seed": 1, "test": 0.4}, preprocess={"size": 40, "clahe": True})
        params["runs"]["sample-weak"] = {"task": "sample", **QUICK, "epochs": 1, "lr": 1e-6}
    run_stages(workspace, *AFTER_DATA)
    registry, space = registry_of(workspace), Workspace(workspace)
    assert verdict_of(workspace)["run"] == "cnn"  # the better on validation data
    assert registry.aliases("sample") == {"champion": 1, "cnn": 2, "weak": 3}
    both = [open_version(registry, registry.version("sample", number)) for number in (1, 2)]
    common = unseen_test(space, "sample", both)
    assert set(common.images.patient) == first_test & patients_in(workspace, "test")
    assert [(one.model.card.image_size, one.model.card.preprocessing.clahe) for one in both] == [
        (48, False),
        (40, True),
    ]
    assert "patients with exudates, unseen by both" in verdict_of(workspace)["checks"]


def test_a_champion_is_never_scored_on_what_it_saw_however_that_is_exported_again(workspace):
    space, registry = Workspace(workspace), registry_of(workspace)
    champion = open_version(registry, registry.version("sample", 1))
    tested = set(unseen_test(space, "sample", [champion]).images.image)
    for path in (workspace / "data/sample/images").iterdir():
        Image.open(path).save(path, quality=80)
    table = read_csv(workspace / "data/sample/labels.csv")
    table.assign(patient="MRN-" + table.patient).to_csv(workspace / "data/sample/labels.csv", index=False)
    run_stages(workspace, "validate")
    assert set(unseen_test(space, "sample", [champion]).images.image) == tested

    with editing(workspace / "params.yaml") as params:  # even a new split leaves its pictures seen
        params["datasets"]["sample"]["split"] = {"seed": 5, "test": 0.8}
    run_stages(workspace, "validate")
    unseen = set(unseen_test(Workspace(workspace), "sample", [champion]).images.image)
    assert unseen
    assert unseen <= tested


def test_an_external_dataset_loses_its_copies_of_training_images(workspace, tmp_path):
    generate(tmp_path / "elsewhere", 60, seed=3)
    for patient in sorted(patients_in(workspace, "train") & {f"S{number:05d}" for number in range(60)})[:10]:
        original = Image.open(workspace / f"data/sample/images/{patient}_left.jpg")
        original.resize((160, 160)).save(tmp_path / f"elsewhere/images/{patient}_left.jpg", quality=80)
    ocuflow("data", "add", "sample-elsewhere", tmp_path / "elsewhere", "--format", "table", "--no-tasks", cwd=workspace)
    space, registry = Workspace(workspace), registry_of(workspace)
    champion = open_version(registry, registry.version("sample", 1))
    seen = champion.seen_images.seen.astype(str).tolist()
    assert len(external_images(space, "sample-elsewhere", champion.card.spec, seen).images) == 100


def test_two_identifiers_that_share_a_picture_are_resampled_as_one(workspace):
    one, other = sorted(patients_in(workspace, "test"))[:2]
    images = workspace / "data/sample/images"
    Image.open(images / f"{one}_left.jpg").save(images / f"{other}_left.jpg", quality=80)
    run_stages(workspace, "validate", "preprocess", "label")
    space, registry = Workspace(workspace), registry_of(workspace)
    champion = open_version(registry, registry.version("sample", 1))
    data = TaskData.read(space.task("sample"))
    packaged = predict_images(champion.model, split_images(space, data, "test"), space.cache)
    gated = predict_images(champion.model, unseen_test(space, "sample", [champion]), space.cache)
    assert len(set(packaged.patients)) == len(set(gated.patients)) == len(patients_in(workspace, "test")) - 1


def test_a_package_that_answers_differently_is_rejected(workspace):
    registry = registry_of(workspace)
    registry.client.delete_registered_model_alias("sample", "champion")
    path = registry.package(registry.version("sample", 1)) / "model.json"
    assert path.is_relative_to(workspace)  # a copied workspace uses its own artifacts
    card = read_json(path)
    card["preprocessing"]["clahe"] = True
    path.write_text(json.dumps(card))
    assert "packaged against evaluated probabilities is" in ocuflow("promote", "sample", 1, cwd=workspace, code=1).out


def test_gates_on_latency_and_an_external_dataset(workspace, tmp_path):
    generate(tmp_path / "elsewhere", 60, seed=3)
    ocuflow("data", "add", "sample-elsewhere", tmp_path / "elsewhere", "--format", "table", "--no-tasks", cwd=workspace)
    floors = [{"metric": "auc", "min": 0.9}, {"metric": "brier", "max": 0.0}]
    with editing(workspace / "params.yaml") as params:
        params["tasks"]["sample"]["gates"] = {"max_latency_ms": 0.001, "outside": {"sample-elsewhere": floors}}
    run_stages(workspace, "promote")
    assert failed(workspace) == ["milliseconds an image", "brier on sample-elsewhere"]
    assert verdict_of(workspace)["checks"]["auc on sample-elsewhere"]["outcome"] == "pass"


def test_with_the_server_down_the_model_is_kept_for_the_next_run(workspace, monkeypatch):
    shutil.rmtree(workspace / "registry")
    with monkeypatch.context() as down:
        down.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
        down.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        assert "Trained models are kept" in ocuflow("step", "promote", "sample", cwd=workspace, code=os.EX_TEMPFAIL).out
    run_stages(workspace, "promote")
    assert registry_of(workspace).champion("sample") == 1


@pytest.fixture
def registry(workspace):
    """With versions 1 to 5, of which 1 is champion."""
    registry = registry_of(workspace)
    first = registry.version("sample", 1)
    for _ in range(4):
        registry.client.create_model_version("sample", first.source, tags=first.tags)
    return registry


def test_of_promotions_at_once_exactly_one_wins(registry, workspace):
    def attempt(version):
        with suppress(ChampionChanged):
            move_champion(registry_of(workspace), "sample", "promoted", version, 1, "")
            return version

    with ThreadPoolExecutor(4) as pool:
        [winner] = filter(None, pool.map(attempt, [2, 3, 4, 5]))
    assert [record.version for record in history(registry, "sample")] == [1, winner]
    assert registry.champion("sample") == winner


@pytest.mark.parametrize("calls", range(5))
def test_a_kill_between_any_two_steps_leaves_a_true_history(registry, monkeypatch, calls):
    monkeypatch.setattr(lock, "LEASE", 0.5)
    with monkeypatch.context() as dying:
        made = []
        for name in (
            "create_registered_model",
            "set_registered_model_tag",
            "set_registered_model_alias",
            "delete_registered_model",
        ):

            def call(*arguments, real=getattr(registry.client, name), **options):  # noqa: B008
                if len(made) >= calls:  # and no clean-up runs either
                    raise KeyboardInterrupt
                made.append(real(*arguments, **options))

            dying.setattr(registry.client, name, call)
        with pytest.raises(KeyboardInterrupt):
            move_champion(registry, "sample", "promoted", 2, 1, "")
    line = [1, 2] if calls >= 3 else [1]
    assert ([record.version for record in history(registry, "sample")], registry.champion("sample")) == (line, line[-1])
    move_champion(registry, "sample", "promoted", 3, line[-1], "")
    assert [record.version for record in history(registry, "sample")] == [*line, 3]
    assert [model.name for model in registry.client.search_registered_models()] == ["sample"]


def test_rollback_steps_back_through_champions_set_any_way(registry):
    move_champion(registry, "sample", "promoted", 2, 1, "")
    registry.client.set_registered_model_alias("sample", "champion", "4")
    assert [rollback(registry, "sample", "").version for _ in range(2)] == [2, 1]
    assert history(registry, "sample")[2].action == "set outside ocuflow"
