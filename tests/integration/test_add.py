"""`ocuflow data add`: a change to a dataset is compared by content, summarised, and whole or absent."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from exports import encoded, photos, splits_by_picture, write_export
from support import oct_scan, ocuflow, run_stages, shell, wait_for

from ocuflow.data.sample import generate
from ocuflow.data.settings import SplitRule
from ocuflow.data.split import split_of
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.dvc import environment
from ocuflow.pipeline.workspace.params import editing

FIRST = photos(range(60))


def add(root, export, *options, name="clinic", code=0):
    folder = write_export(root.parent / name, export)
    return ocuflow("data", "add", name, folder, "--format", "table", *options, cwd=root, code=code)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def validated(root, export):
    run_stages(root, "validate")
    return splits_by_picture(pd.read_parquet(root / "work/datasets/clinic/manifest.parquet"), export)


@pytest.fixture(scope="module")
def added(tmp_path_factory):
    root = tmp_path_factory.mktemp("added") / "workspace"
    ocuflow("init", root)
    add(root, FIRST)
    return root


@pytest.fixture
def root(added, tmp_path):
    return shutil.copytree(added, tmp_path / "workspace", symlinks=True)


def test_a_change_is_summarised(root):
    export = FIRST[2:] + photos(range(60, 63))
    export[:5] = [photo.but(label="cataract" if photo.label == "normal" else "normal") for photo in export[:5]]
    export[10:14] = [photo.but(patient=f"new {photo.patient}", encoding="png") for photo in export[10:14]]
    export[20] = export[20].but(label="-")
    assert (
        "Patients: 3 added, 2 changed, 1 gone.\n"
        "Images: 6 added, 4 changed, 2 gone.\n"
        "Labels: 0 added, 5 changed, 1 gone.\n"
    ) in add(root, export, "--replace").out
    assert contents(root / "data/clinic") == contents(root.parent / "clinic")
    assert shell("dvc status --json data/clinic.dvc", root).out.strip() == "{}"
    assert "Labels: 1 added, 5 changed, 0 gone." in add(root, FIRST, "--replace").out


@pytest.mark.parametrize(
    "export",
    [FIRST[1:], [photo.but(picture=photo.picture + 500, patient=f"other {photo.patient}") for photo in FIRST]],
    ids=["one is lacking", "others have their names"],
)
def test_no_picture_is_lost_unasked(root, export):
    before = contents(root / "data/clinic")
    assert "such as IMG0000.jpg" in add(root, export, code=1).err
    assert contents(root / "data/clinic") == before
    add(root, export, "--replace")
    assert contents(root / "data/clinic") == contents(root.parent / "clinic")


def test_pictures_saved_again_under_other_names_are_not_lost_and_do_not_move(root):
    before = validated(root, FIRST)
    export = [photo.but(name=f"x{photo.name}", encoding="compressed", patient=f"x{photo.patient}") for photo in FIRST]
    assert "Images: 0 added, 120 changed, 0 gone." in add(root, export).out
    assert validated(root, export) == before


def test_a_folder_that_dvc_does_not_have_loses_nothing(root):
    (root / "data/other").mkdir()
    (root / "data/other/notes.txt").write_text("nowhere else")
    assert "such as notes.txt" in add(root, FIRST, name="other", code=1).err


def test_a_clone_without_the_data_replaces_nothing_unasked(root):
    add(root, FIRST, "--watch")
    shutil.rmtree(root / "data/clinic")
    assert "dvc pull" in add(root, FIRST[2:], code=1).err
    assert "dvc pull" in ocuflow("step", "fetch", "clinic", cwd=root, code=1).err


def test_a_file_of_the_same_size_and_time_is_copied(root):
    table = write_export(root.parent / "clinic", FIRST) / "labels.csv"
    command = "data", "add", "clinic", table.parent, "--format", "table"
    ocuflow(*command, cwd=root)
    status = table.stat()
    version = (root / "data/clinic.dvc").read_text()
    table.write_text(table.read_text().replace("cataract", "normal  ", 1))
    os.utime(table, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "Labels: 0 added, 1 changed" in ocuflow(*command, cwd=root).out
    assert (root / "data/clinic/labels.csv").read_bytes() == table.read_bytes()
    assert (root / "data/clinic.dvc").read_text() != version


def test_a_new_label_stops_it(root):
    export = [
        photo.but(label="cataracts") if photo.label == "cataract" and photo.picture > 60 else photo for photo in FIRST
    ]
    before = contents(root / "data/clinic")
    result = add(root, export, code=1)
    assert "the new label 'cataracts'" in result.text
    assert "--rename cataracts=cataract" in result.text
    assert contents(root / "data/clinic") == before
    assert "Labels: 0 added, 0 changed" in add(root, export, "--rename", "cataracts=cataract").out
    export[3] = export[3].but(label="glaucoma")
    add(root, export, code=1)
    add(root, export, "--new-labels")


def test_scheduled_fetches_are_as_careful(root):
    add(root, FIRST, "--watch")
    before = contents(root / "data/clinic")
    for export in FIRST[1:], [FIRST[0].but(label="glaucoma"), *FIRST[1:]]:
        write_export(root.parent / "clinic", export)
        ocuflow("step", "fetch", "clinic", cwd=root, code=1)
        assert contents(root / "data/clinic") == before
    write_export(root.parent / "clinic", photos(range(61)))
    assert "Patients: 1 added" in ocuflow("step", "fetch", "clinic", cwd=root).out
    assert contents(root / "data/clinic") == contents(root.parent / "clinic")


def test_a_scheduled_fetch_from_a_bucket_keeps_the_column_of_labels(root, s3, monkeypatch):
    for name, value in s3.keys.items():
        monkeypatch.setenv(name, value)
    folder = write_export(root.parent / "clinic", FIRST)
    s3.upload(folder, "watched")
    place = "s3://ocuflow/watched", "--endpoint-url", s3.url
    ocuflow("data", "add", "clinic", *place, "--format", "table", "--watch", cwd=root)
    before = contents(root / "data/clinic")

    table = pd.read_csv(folder / "labels.csv").assign(labels="normal").to_csv(index=False)
    s3.client.put_object(Bucket="ocuflow", Key="watched/labels.csv", Body=table.encode())
    result = ocuflow("step", "fetch", "clinic", cwd=root, code=1)
    assert "would now come from 'labels', and not from 'label'" in result.text
    assert contents(root / "data/clinic") == before


def test_a_class_folder_that_is_renamed_is_the_same_class_once_the_user_says_so(root):
    folder = root.parent / "folders"
    for photo in FIRST:
        path = folder / photo.label / f"{photo.patient}_{'LR'[photo.picture % 2]}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encoded(photo.picture, "original"))
    command = "data", "add", "folders", folder, "--format", "folder"
    ocuflow(*command, cwd=root)
    (folder / "cataract").rename(folder / "2_cataract")
    assert "--rename 2_cataract=cataract" in ocuflow(*command, cwd=root, code=1).text
    assert (
        "Patients: 0 added, 0 changed, 0 gone.\n"
        "Images: 0 added, 40 changed, 0 gone.\n"
        "Labels: 0 added, 0 changed, 0 gone.\n"
    ) in ocuflow(*command, "--rename", "2_cataract=cataract", cwd=root).out
    assert {path.parent.name for path in root.glob("data/folders/*/*")} == {"normal", "2_cataract"}


def test_an_archive_is_compared_by_its_pictures(root):
    def add_archive(*options, code=0, **splits):
        arrays = {}
        for split, numbers in splits.items():
            arrays[f"{split}_images"] = np.stack([oct_scan(number) for number in numbers])
            arrays[f"{split}_labels"] = np.array(numbers) % 4
        path = root.parent / "export" / "scans.npz"
        path.parent.mkdir(exist_ok=True)
        np.savez(path, **arrays)
        os.utime(path, ns=(0, 0))
        return ocuflow("data", "add", "scans", path, "--format", "medmnist", *options, cwd=root, code=code)

    add_archive(train=range(16), val=range(16, 24), test=range(24, 32))
    moved = add_archive(train=range(1, 16), val=range(23, 15, -1), test=[0, *range(24, 34)]).text
    assert "Images: 2 added" in moved
    assert "test_images/000000: would leak" in moved
    assert "such as scans.npz" in add_archive(train=range(8), val=range(16, 24), test=range(24, 32), code=1).err


def test_the_record_outlasts_the_loss_of_work_and_an_older_checkout(root):
    shell("dvc repro validate@clinic", root)
    before = validated(root, FIRST)
    respelt = [photo.but(patient=f"x{photo.patient}", encoding="png") for photo in FIRST]
    add(root, respelt)
    shutil.rmtree(root / "work")
    assert validated(root, respelt) == before

    more = photos(range(80))
    add(root, more)
    before = validated(root, more)
    shell("dvc checkout --force work/identities/clinic.parquet", root)
    respelt = [photo.but(patient=f"y{photo.patient}") for photo in more]
    write_export(root / "data/clinic", respelt)
    assert validated(root, respelt) == before


KILLED = """
import os, sys
from ocuflow.cli import main

event, place = os.environ["KILL_AT"].split()
def kill(name, arguments):
    if name == event and place in f"{arguments[0]}>{arguments[1]}":
        os.kill(os.getpid(), 9)
sys.addaudithook(kill)
main()
"""


@pytest.mark.parametrize(
    ("moment", "is_new"),
    [
        ("shutil.copyfile IMG0130.jpg", False),
        ("os.rename /committed", False),
        ("os.rename /old", True),
        ("os.rename /new>", True),
        ("os.rename workspace/params.yaml", True),
        ("os.rename .dvc/cache", True),
    ],
)
def test_a_kill_leaves_the_old_version_or_the_new(root, moment, is_new):
    old = contents(root / "data/clinic")
    export = write_export(root.parent / "clinic", photos(range(70)))
    (export / "labels.csv").write_text((export / "labels.csv").read_text().replace("label", "verdict"))
    arguments = ["data", "add", "clinic", str(export), "--format", "table", "--labels", "verdict"]
    env = environment() | {"KILL_AT": moment}
    assert subprocess.run([sys.executable, "-c", KILLED, *arguments], cwd=root, env=env).returncode == -9

    assert not (root / "data/clinic").exists() or contents(root / "data/clinic") in (old, contents(export))
    run_stages(root, "validate")  # which fails if the settings do not go with the files
    assert contents(root / "data/clinic") == (contents(export) if is_new else old)
    ocuflow(*arguments, cwd=root)
    assert contents(root / "data/clinic") == contents(export)
    assert not list(root.glob("data/.*.partial"))


def start(command, root):
    output = (root.parent / f"{command.split()[0]} {hash(command)}.log").open("w+")
    return subprocess.Popen(command, shell=True, cwd=root, env=environment(), stdout=output, stderr=output), output.name


def test_two_at_once_are_both_added(root):
    write_export(root.parent / "export", FIRST)
    processes = [start(f"ocuflow data add {name} ../export --format table", root)[0] for name in ("one", "two")]
    assert [process.wait() for process in processes] == [0, 0]
    assert set(Workspace(root).config.datasets) == set(Workspace(root).config.tasks) == {"clinic", "one", "two"}


def test_it_waits_for_a_running_stage(root):
    (root / "slow").mkdir()
    stage = "stages: {slow: {cmd: 'touch started; until test -e finish; do sleep 0.1; done', deps: [../params.yaml]}}"
    (root / "slow/dvc.yaml").write_text(stage)
    repro, _ = start("dvc repro slow/dvc.yaml", root)
    try:
        wait_for((root / "slow/started").exists)
        write_export(root.parent / "export", photos(range(61)))
        adding, log = start("ocuflow data add clinic ../export --format table", root)
        wait_for(lambda: "Waiting for another command" in (root.parent / log).read_text())
        assert not (root / "data/clinic/IMG0121.jpg").exists()
    finally:
        (root / "slow/finish").touch()
    assert (repro.wait(), adding.wait()) == (0, 0)
    assert (root / "data/clinic/IMG0121.jpg").read_bytes() == encoded(121, "original")


def test_a_small_dataset_takes_a_seed_that_leaves_no_split_with_one_class(root):
    export = [
        photo.but(label="normal" if split_of(photo.patient, SplitRule()) == "val" else photo.label) for photo in FIRST
    ]
    export = [photo.but(picture=photo.picture + 500) for photo in export]
    assert "Split: seed 1" in add(root, export, name="small").out
    assert Workspace(root).config.datasets["small"].split.seed == 1
    run_stages(root, "validate")


def test_the_splits_of_a_workspace_without_a_record_are_kept(root):
    """0.2.1 kept only its manifest, and split images without a patient by the digest of their file."""
    export = [photo.but(patient="") for photo in FIRST]
    write_export(root / "data/clinic", export)
    shell("dvc repro validate@clinic", root)
    path = root / "work/datasets/clinic/manifest.parquet"
    manifest = pd.read_parquet(path).drop(columns="identifier")
    manifest["split"] = [split_of(patient, SplitRule()) for patient in manifest.patient]
    manifest["group"] = manifest.patient
    manifest.to_parquet(path)
    shell("dvc commit --force validate@clinic", root)
    lock = root / "dvc.lock"
    lock.write_text(lock.read_text().replace("work/identities/", "work/nothing/"))
    for folder in "work/identities", "work/cache":
        shutil.rmtree(root / folder)
    before = splits_by_picture(manifest, export)

    twin = shutil.copytree(root, root.parent / "twin", symlinks=True)
    assert validated(twin, export) == before
    export = [photo.but(encoding="compressed", name=f"x{photo.name}") for photo in export]
    add(root, export)
    assert validated(root, export) == before


def test_a_dataset_keeps_its_settings(root):
    with editing(root / "params.yaml") as params:
        params["datasets"]["clinic"]["limits"] = {"max_bad_share": 0.2}
    add(root, FIRST, "--max-missing-share", "0.1")
    assert vars(Workspace(root).config.datasets["clinic"].limits) == {"max_bad_share": 0.2, "max_missing_share": 0.1}


def test_generated_images_cannot_pass_for_real_ones(root):
    generate(root.parent / "generated", patients=60)
    result = ocuflow("data", "add", "real", root.parent / "generated", "--format", "table", cwd=root, code=1)
    assert "start with 'sample'" in result.err
    assert not (root / "data/real").exists()
