"""`ocuflow data forget`, on real DVC: every byte that remains is searched for the patient."""

import secrets
import shutil
import subprocess
import sys
import urllib.request
from contextlib import ExitStack, chdir, suppress

import numpy as np
import pandas as pd
import pytest
from cluster import Prefect, start_postgres
from dvc.repo import Repo
from exports import encoded, photos, write_export
from feedback import COMMIT, contents_below, forget, grade, holders, lock, middle, post, prepare, unpacked
from sqlalchemy import select
from support import S3, Service, free_port, ocuflow, run_stages, shell, wait_for

from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import array_digest, read_json
from ocuflow.data.task import TaskData
from ocuflow.inference.preprocessing import resize
from ocuflow.pipeline import forgetting
from ocuflow.pipeline.datasets.records import read_dataset, read_record
from ocuflow.pipeline.forgetting.objects import Objects
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.orchestration.clone import open_clone
from ocuflow.pipeline.orchestration.local import prefect_settings
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.dvc import environment
from ocuflow.records.photographs import PENDING, describe_photograph, keep_photograph
from ocuflow.records.schema import Answer, Photograph
from ocuflow.records.store import open_records
from ocuflow.registry.tracking import register


def at(site, numbers, offset=0):
    """Patients with bare numbers for identifiers, and files that are named for them."""
    return [
        one.but(picture=one.picture + offset, patient=number, site=site, name=f"{site}-{number}-{one.picture % 2}.jpg")
        for one in photos(numbers)
        for number in [one.patient.removeprefix("MRNZQ")]
    ]


FIRST = at("north", range(30)) + at("south", range(5, 10), offset=200)
SECOND = [one.but(encoding="compressed") if one.patient == "7" else one for one in FIRST] + at("north", [30])
THEIRS = [one for one in FIRST if one.name.startswith("north-7-")]
SERVED = 500
UNCOMMITTED = 700
DAMAGED = b"a file of theirs that nothing can decode"

KILLED = """
import os, sys
from ocuflow import cli
from ocuflow.pipeline import forgetting

forgetting.{step} = lambda *arguments: os._exit(9)
sys.argv[1:] = ["data", "forget", "north/7", "--yes"]
cli.main()
"""


def add(root, export, *options):
    folder = write_export(root.parent / "clinic", export)
    return ocuflow("data", "add", "clinic", folder, "--format", "table", *options, cwd=root)


def add_remote(root, name, url, is_default=True):
    with chdir(root), Repo() as repo, repo.config.edit() as config:
        config["remote"][name] = {"url": str(url)}
        if is_default:
            config["core"]["remote"] = name


def push(root, url):
    add_remote(root, "store", url)
    with chdir(root), Repo() as repo:
        repo.push()


def pulled(root, clone):
    """Return a fresh clone with all that the commit names. DVC raises an error if anything is lacking."""
    shell(f"{COMMIT} && git clone --quiet . {clone}", root)
    with chdir(clone), Repo() as repo:
        repo.pull([stage.addressing for stage in repo.index.stages if all(out.hash_info for out in stage.outs)])
    return clone


def files_of(root):
    with Repo(str(root)) as repo:
        return list(contents_below(root, repo.site_cache_dir))


def store_without_commit(records, content):
    """Leave what a kill just before the commit leaves, since nothing is undone outside the database."""
    with suppress(InterruptedError), records.write() as session:
        keep_photograph(records, session, describe_photograph(content, "fundus"), content)
        raise InterruptedError


def save_features(root, content):
    """Put features of a file, as a run at a smaller size would have them, into the cache."""
    pixels = resize(Workspace(root).config.datasets["clinic"].preprocessing(content), 56)
    path = root / "work/cache/features/abc" / f"{array_digest(pixels)}.npy"
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, pixels)
    return path


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """Three versions of a dataset, a graded photograph of north/7 and of south/7, features and a log."""
    root = tmp_path_factory.mktemp("prepared") / "workspace"
    ocuflow("init", root)
    add(root, FIRST)
    prepare(root)
    shell(COMMIT, root)
    (root / "data/clinic" / THEIRS[0].name).unlink()
    (root / "data/clinic" / THEIRS[0].name).write_bytes(DAMAGED)
    lock(root, "data/clinic.dvc")
    (root / "data/clinic" / THEIRS[0].name).write_bytes(encoded(THEIRS[0].picture, "original"))
    add(root, SECOND)
    for picture, site in (SERVED, "north"), (SERVED + 1, "south"):
        photograph = post(root, encoded(picture, "original"), name=f"{site}-7-9.jpg", patient="007", site=site)
        grade(root, photograph, "cataract")
    post(root, encoded(THEIRS[0].picture, "png"))
    prepare(root)
    shell(COMMIT, root)
    for picture in THEIRS[0].picture, SERVED, 0:
        save_features(root, encoded(picture, "original"))
    (root / "work/cache/logs").mkdir(exist_ok=True)
    (root / "work/cache/logs/validate.log").write_text("  north-7-0.jpg: odd\n  north-17-0.jpg: odd\n7 images\n")
    return root


@pytest.fixture
def root(prepared, tmp_path):
    return shutil.copytree(prepared, tmp_path / "workspace", symlinks=True)


@pytest.fixture(scope="module")
def needles(prepared):
    """Bytes that only north/7 has, by what they are."""
    workspace = Workspace(prepared)
    files = [encoded(one.picture, encoding) for one in THEIRS for encoding in ("original", "compressed")]
    files.append(encoded(SERVED, "original"))
    record = read_record(workspace).query("descriptor != b''").set_index("digest")
    found = {"name": b"north-7-", "patient": b"north/7", "nameless copy": middle(encoded(THEIRS[0].picture, "png"))}
    found["damaged file"] = DAMAGED
    for number, content in enumerate(files):
        digest = array_digest(np.frombuffer(content, np.uint8))
        found[f"file {number}"] = middle(content)
        found[f"pixels {number}"] = middle(workspace.config.datasets["clinic"].preprocessing(content).tobytes()[99:])
        found[f"descriptor {number}"] = record.descriptor[digest][-400:]
    everything = files_of(prepared)
    assert all(holders({name: needle}, everything) for name, needle in found.items())
    return found


def assert_only_they_are_gone(root, needles, *remote_files):
    assert holders(needles, [*files_of(root), *remote_files]) == {}
    others = [one for one in SECOND if not one.name.startswith("north-7-")]
    expected = write_export(root.parent / "expected", others)
    assert {path.name: path.read_bytes() for path in (root / "data/clinic").iterdir()} == {
        path.name: path.read_bytes() for path in expected.iterdir()
    }
    assert len(list((root / "records/photographs").rglob("*.*"))) == 1
    assert len(read_dataset(Workspace(root), "clinic").manifest) == len(others) + 1
    assert len(list(root.glob("work/cache/features/*/*"))) == 1
    assert (root / "work/cache/logs/validate.log").read_text() == "  north-17-0.jpg: odd\n7 images\n"


def test_nothing_is_deleted_unasked_or_in_doubt(root, monkeypatch):
    def kept():
        return dict(contents_below(root / "data", root / ".dvc/cache"))

    before = kept()
    said = forget(root, "7", "--yes", code=1).err
    assert "several patients fit '7'" in said
    assert "'north/7' at north in clinic (2 images)" in said
    assert "has a patient '77'" in forget(root, "77", "--yes", code=1).err

    monkeypatch.setattr(sys, "stdin", open("/dev/null"))  # noqa: SIM115
    result = forget(root, "7", "--site", "North", code=1)
    assert "pass --yes" in result.out
    assert all(line in result.err for line in ("clinic: north-7-1.jpg", "labels.csv, row 16", "Somebody else"))
    assert "Searched: this workspace, the service's records in" in result.err

    # With the rows alone or the files alone, the other half would stay, and nothing would lead to it any more.
    monkeypatch.setenv("OCUFLOW_RECORDS_URL", f"sqlite:///{root}/records/records.db")
    monkeypatch.setenv("OCUFLOW_RECORDS", str(root.parent / "elsewhere"))
    assert "lacks the recorded photographs" in forget(root, "north/7", "--yes", code=1).err
    monkeypatch.delenv("OCUFLOW_RECORDS_URL")
    (root.parent / "elsewhere/photographs").mkdir()
    assert "has photographs but no database" in forget(root, "north/7", "--yes", code=1).err
    assert kept() == before
    assert len(list((root / "records/photographs").rglob("*.*"))) == 3


def test_a_file_whose_row_was_never_committed_goes_with_the_next_photograph(tmp_path):
    records = open_records(tmp_path)

    def store(picture):
        content = encoded(picture, "original")
        with records.write() as session:
            keep_photograph(records, session, describe_photograph(content, "fundus"), content)

    def stored():
        return {path.read_bytes() for path in records.path("").rglob("*") if path.is_file()}

    store_without_commit(records, encoded(0, "original"))
    assert stored() == {encoded(0, "original")}
    store(1)
    assert stored() == {encoded(1, "original")}

    store_without_commit(records, encoded(2, "original"))
    store(2)  # sent again, so its note is still there although it now has a row
    store(3)
    assert stored() == {encoded(picture, "original") for picture in (1, 2, 3)}
    assert not list((records.folder / PENDING).iterdir())


def test_a_patient_is_gone_from_every_version_and_stays_out(root, needles, tmp_path):
    remote = tmp_path / "remote"
    push(root, remote)
    shutil.copytree(root / ".dvc/cache/files", remote / "files", dirs_exist_ok=True)
    shutil.copytree(root / "work/cache/features", remote / "features")
    store_without_commit(open_records(root), encoded(UNCOMMITTED, "original"))
    result = forget(root, "north/7", "--yes")
    assert "north" not in result.out
    assert "still has a file of theirs" not in result.out
    assert "Not reached:" in result.out
    assert_only_they_are_gone(root, needles, *contents_below(remote))
    assert len(list(remote.glob("features/*/*"))) == 1
    assert holders({"earlier": middle(encoded(FIRST[-6].picture, "original"))}, contents_below(remote))
    assert "was forgotten on" in forget(root, "north/7", "--yes").out

    # A colleague's clone keeps them out too: by picture under a new number, and by number with new pictures.
    clone = pulled(root, tmp_path / "clone")
    renumbered = [one.but(patient="99", name=f"x{one.name[-5:]}", encoding="smaller") for one in THEIRS]
    returning = THEIRS[0].but(picture=600, name="north-7-2.jpg")
    staying = [one for one in SECOND if not one.name.startswith("north-7-")] + at("north", [31])
    assert "Left out: 3 images of forgotten patients" in add(clone, [*staying, *renumbered, returning]).out
    assert set(read_dataset(Workspace(clone), "clinic").manifest.image[:-1]) == {one.name for one in staying}
    assert holders(needles, files_of(clone)) == {}

    grade(root, post(root, encoded(601, "original"), patient="7", site="north"), "normal")
    grade(root, post(root, encoded(SERVED, "png"), patient="98"), "normal")
    run_stages(root, "annotate")
    assert len(list(root.glob("work/annotations/clinic/photographs/*"))) == 1


def test_workers_get_the_list_and_somebody_who_is_given_their_number_stays(root, tmp_path):
    (tmp_path / "remote").mkdir()
    add_remote(root, "store", tmp_path / "remote")
    forget(root, "north/7", "--yes")
    [entry] = (root / "data/forgotten.list").iterdir()
    pushed = [path.read_bytes() for path in tmp_path.glob("remote/files/md5/*/*") if path.suffix != ".dir"]
    assert pushed == [entry.read_bytes()]

    export = [one.but(patient="7") if one.name.startswith("north-8-") else one for one in SECOND]
    export = [one for one in export if not one.name.startswith("north-7-")]
    assert "forgotten" not in add(root, export).out
    assert (root / "data/clinic/north-8-0.jpg").exists()


@pytest.fixture
def s3(program, tmp_path):
    """A server that may be stopped, unlike the one that tests share."""
    program("weed")
    with S3(tmp_path / "s3") as server:
        yield server


def test_s3_loses_them_once_it_answers_and_a_fetch_does_not_bring_them_back(root, needles, s3, monkeypatch, tmp_path):
    for name, value in (s3.keys | {"AWS_ENDPOINT_URL": s3.url, "AWS_MAX_ATTEMPTS": "1"}).items():
        monkeypatch.setenv(name, value)
    s3.upload(write_export(tmp_path / "origin", SECOND), "forget/origin")
    ocuflow("data", "add", "clinic", "s3://ocuflow/forget/origin", "--format", "table", "--watch", cwd=root)
    push(root, "s3://ocuflow/forget/dvc")
    s3.upload(root / ".dvc/cache/files", "forget/dvc/files")
    for listing in (root / ".dvc/cache").rglob("*.dir"):  # so that only the remote knows the earlier versions
        listing.unlink()
    lock(root, "data/clinic.dvc", "annotate", "validate", "preprocess")

    def on_s3():
        for entry in s3.client.list_objects_v2(Bucket="ocuflow", Prefix="forget/dvc/")["Contents"]:
            yield entry["Key"], unpacked(s3.client.get_object(Bucket="ocuflow", Key=entry["Key"])["Body"].read())

    s3.upload(root / "work/cache/features", "forget/dvc/features")
    shutil.rmtree(root / "work/cache/features/abc")
    before = dict(on_s3())
    assert holders(needles, before.items())

    s3.kill()
    receipt = forget(root, "north/7", "--yes", code=75).out
    assert "All that is in the DVC remote store, which could not be used" in receipt
    assert holders(needles, contents_below(root / "data", root / "records", root / "work/images")) == {}
    s3.start()
    s3.wait()
    wait_for(lambda: can_read(s3, before), what="the objects")
    assert "Run it again: ocuflow data forget north/7" in forget(root, "North/007", "--yes", code=75).err
    receipt = forget(root, "north/7", "--yes").out
    assert "2  Files of features on the DVC remote store" in receipt
    assert "the watched origin of clinic" in receipt
    save_features(root, encoded(0, "original"))
    version = (root / "data/clinic.dvc").read_text()
    ocuflow("step", "fetch", "clinic", cwd=root)
    assert (root / "data/clinic.dvc").read_text() == version
    assert_only_they_are_gone(root, needles, *on_s3())
    assert len(list((pulled(root, tmp_path / "clone") / "data/clinic").iterdir())) == len(SECOND) - 1


def can_read(s3, keys):
    try:
        return all(s3.client.get_object(Bucket="ocuflow", Key=key)["Body"].read() is not None for key in keys)
    except Exception:  # its volumes come back one by one
        return False


def test_a_killed_command_is_finished_by_the_next(root, needles, tmp_path, monkeypatch):
    def stop_at(owner, step):
        def stop(*_):
            raise InterruptedError

        with monkeypatch.context() as patched:
            patched.setattr(owner, step, stop)
            forget(root, "north/7", "--yes", code=75)

    push(root, tmp_path / "remote")
    stop_at(forgetting, "erase_from_dataset")
    killed = subprocess.run([sys.executable, "-c", KILLED.format(step="_renew_dvc")], cwd=root, env=environment())
    assert killed.returncode == 9
    stop_at(Objects, "delete")
    (tmp_path / "remote").rename(tmp_path / "unmounted")
    assert "All that is in the DVC remote store" in forget(root, "north/7", "--yes", code=75).out
    (tmp_path / "unmounted").rename(tmp_path / "remote")
    assert "2  Files of clinic" in forget(root, "north/7", "--yes").out
    assert_only_they_are_gone(root, needles, *contents_below(tmp_path / "remote"))
    pulled(root, tmp_path / "clone")


def test_a_picture_that_another_patient_has_too_stays_with_that_one(root):
    twin = [one.but(patient="40", name=f"twin{one.name[-5:]}") for one in SECOND if one.name.startswith("north-3-")]
    add(root, [*SECOND, *twin])
    result = forget(root, "3", "--yes")
    assert "stays unless you forget that patient as well: 40 in clinic" in result.err
    assert "also filed under 1 other patient" in result.out
    assert holders({"name": b"north-3-"}, files_of(root)) == {}
    add(root, [*SECOND, *twin])
    assert {path.name for path in (root / "data/clinic").glob("*")} >= {"twin0.jpg", "twin1.jpg"}
    assert not list((root / "data/clinic").glob("north-3-*"))


def test_a_misfiled_picture_and_a_namesake_in_another_dataset_cost_nobody_else_anything(root, tmp_path):
    def objects(folder):
        return {path.parent.name + path.name for path in folder.glob("files/md5/*/*")}

    misfiled = THEIRS[0].but(picture=610, name="late.jpg")
    add(root, [*SECOND, misfiled.but(patient="12")])
    add(root, [*SECOND, misfiled])

    # The other dataset lists a file that it lacks, under their very names. So no digest says whose row that is.
    before = objects(root / ".dvc/cache")
    others = [one.but(picture=one.picture + 300, site="") for one in at("north", range(20))]
    folder = write_export(tmp_path / "other", others)
    (folder / "north-3-0.jpg").unlink()
    ocuflow("data", "add", "other", folder, "--format", "table", cwd=root)
    run_stages(root, "watch", "annotate")
    ocuflow("step", "validate", "other", cwd=root)
    lock(root, "validate@other")
    of_other = objects(root / ".dvc/cache") - before

    partner = tmp_path / "partner"
    add_remote(root, "partner", partner, is_default=False)
    shutil.copytree(root / ".dvc/cache/files", partner / "files")
    on_partner = objects(partner)

    (root / "work/datasets/clinic/manifest.parquet").unlink()  # as after a failed validation
    result = forget(root, "north/7", "--yes")
    assert "Has one of their pictures too" not in result.err
    assert not (root / "work/datasets/clinic/audit.html").exists()
    assert objects(partner) < on_partner

    result = forget(root, "3", "--dataset", "clinic", "--yes")
    assert "Somebody else, who stays: '3' in other" in result.err
    assert "still has a file of theirs" not in result.out
    assert of_other <= objects(root / ".dvc/cache")
    assert "north-3-0.jpg" in (root / "work/datasets/other/left_out.csv").read_text()


def test_a_workers_clone_waits_for_the_commit_and_then_drops_them(root, needles, tmp_path, monkeypatch):
    monkeypatch.setenv("OCUFLOW_REPOSITORY", str(root))
    monkeypatch.setenv("OCUFLOW_WORKDIR", str(tmp_path / "worker"))
    with open_clone() as clone:
        clone.check_out_latest()
        clone.pull()
        add(clone.root, [*SECOND, *at("north", [33])])
        prepare(clone.root)
        clone.publish("Record the data")

    assert "earlier versions of clinic (2 images)" in forget(root, "33", "--yes").err
    assert holders({"file": middle(encoded(66, "original"))}, files_of(root)) == {}
    forget(root, "north/7", "--yes")
    with open_clone() as clone:
        clone.check_out_latest()
        with pytest.raises(OcuflowError, match="commit"):
            clone.require_forgetting_committed()
    shell(COMMIT, root)
    with open_clone() as clone:
        clone.check_out_latest()
        clone.require_forgetting_committed()
        clone.pull()
        assert holders(needles, files_of(clone.root)) == {}
        assert len(list((clone.root / "data/clinic").iterdir())) == len(SECOND) - 1


def test_versions_are_marked_and_no_page_or_prediction_keeps_a_test_patient(workspace):
    lock(workspace)
    images = TaskData.read(workspace / "work/tasks/sample").images.set_index("digest")
    [shown, *_] = read_json(workspace / "work/models/sample/sample-cnn/heatmaps/gallery.json")
    tested = images.patient[shown["digest"]]
    sheet = next(workspace.glob("work/models/sample/sample-cnn/heatmaps/*.jpg")).read_bytes()
    needles = {"name": tested.encode(), "sheet": middle(sheet), "photo": middle(shown["photo"].encode())}
    needles["original"] = middle((workspace / "data/sample" / images.image[shown["digest"]]).read_bytes())
    said = forget(workspace, tested, "--yes").out
    assert "No registered version has trained" in said
    assert "Sheets of heatmaps on a Prefect server elsewhere" in said
    assert holders(needles, files_of(workspace)) == {}
    predictions = pd.read_csv(workspace / "work/models/sample/sample-cnn/predictions.csv")
    assert set(predictions.patient) == set(images.patient[images.split != "train"]) - {tested}

    said = forget(workspace, images.patient[images.split == "train"].iloc[0], "--yes").out
    assert "tagged `forgotten`: sample/1 (champion)" in said
    assert open_registry(Workspace(workspace)).version("sample", 1).tags["forgotten"] in said
    assert "Version 1 has learned from a patient" in ocuflow("compare", "sample", cwd=workspace).out
    with chdir(workspace), Repo() as repo:
        status = repo.status()
    assert {"validate@sample", "preprocess@sample", "label@sample", "train@sample-cnn"} <= status.keys()
    assert "changed outs" not in str({stage: changes for stage, changes in status.items() if stage != "report"})
    run_stages(workspace, "report")
    assert holders(needles, files_of(workspace)) == {}


def test_postgresql_and_the_servers_of_mlflow_and_prefect_lose_them(workspace, program, tmp_path, monkeypatch):
    program("initdb")
    lock(workspace)
    model = workspace / "work/models/sample/sample-cnn"
    images = TaskData.read(workspace / "work/tasks/sample").images.set_index("digest")
    gallery = read_json(model / "heatmaps/gallery.json")
    tested = images.patient[gallery[0]["digest"]]
    sheet = next(model.glob("heatmaps/*.jpg")).read_bytes()
    needles = {"sheet": middle(sheet), "photo": middle(gallery[0]["photo"].encode()), "artifact": b"ZQ sheet"}

    with ExitStack() as stack:
        password = secrets.token_hex(8)
        address = start_postgres(stack, tmp_path, password)
        mlflow, mlflow_url = start_mlflow(stack, tmp_path)
        prefect = start_prefect(stack, workspace, tmp_path)
        monkeypatch.setenv("OCUFLOW_RECORDS_URL", f"postgresql://ocuflow:{password}@{address}/records")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        monkeypatch.setenv("PREFECT_API_URL", str(prefect.http.base_url))
        for picture, patient in enumerate([tested, "somebody else"]):
            grade(workspace, post(workspace, encoded(picture, "original"), "sample", patient=patient), "", "sample")
        for key in "heatmaps-sample-0-exudates", "heatmaps-sample-0-exudates", "verdict-sample":
            prefect.call("POST", "/artifacts/", key=key, data="ZQ sheet" if "heatmaps" in key else "passed")
        registry = open_registry(Workspace(workspace))
        register(registry, model)
        registry.client.create_registered_model("foreign")
        foreign = registry.client.create_run("0").info
        registry.client.create_model_version("foreign", foreign.artifact_uri, foreign.run_id)

        said = forget(workspace, images.patient[images.split == "train"].iloc[0], "--yes").out
        assert registry.version("sample", 1).tags["forgotten"] in said
        assert "heatmaps-sample-0-exudates" in prefect.artifacts()

        registry.client.delete_run(registry.version("sample", 1).run_id)  # which keeps its files
        registry.client.delete_model_version("sample", "1")
        assert set(holders(needles, contents_below(tmp_path / "artifacts")).values()) == {"sheet", "photo"}
        mlflow.kill()
        said = forget(workspace, tested, "--yes", code=75).out
        assert "All that is in MLflow" in said
        assert "No registered version" not in said
        mlflow.start()
        wait_for(lambda: urllib.request.urlopen(f"{mlflow_url}/health"), 240, "MLflow")
        said = forget(workspace, tested, "--yes").out
        assert "PostgreSQL's write-ahead log" in said
        assert password not in said

        assert prefect.artifacts() == {"verdict-sample": "passed"}
        records = open_records(workspace)
        stack.callback(records.engine.dispose)
        with records.read() as session:
            assert session.scalars(select(Photograph.patient).join(Answer)).all() == ["somebody else"]
        assert [path.read_bytes() for path in records.path("").rglob("*.jpg")] == [encoded(1, "original")]
    assert holders(needles, [*files_of(workspace), *contents_below(tmp_path / "artifacts")]) == {}
    [kept] = (tmp_path / "artifacts").rglob("gallery.json")
    assert read_json(kept) == [example for example in gallery if images.patient[example["digest"]] != tested]


def start_mlflow(stack, folder):
    """Return a server that passes artifacts through, as the stack's does, and its address."""
    port = free_port()
    command = ["mlflow", "server", "--port", port, "--workers", 1, "--artifacts-destination", folder / "artifacts"]
    command += ["--backend-store-uri", f"sqlite:///{folder}/server.db"]
    variables = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = stack.enter_context(Service(command, folder / "mlflow.log", variables, cwd=folder))
    wait_for(lambda: urllib.request.urlopen(f"http://127.0.0.1:{port}/health"), 240, "MLflow")
    return server, f"http://127.0.0.1:{port}"


def start_prefect(stack, root, folder):
    """Return a client of a server whose database is in the workspace, as that of `ocuflow up` is."""
    port = free_port()
    command = ["prefect", "server", "start", "--host=127.0.0.1", f"--port={port}", "--no-services", "--no-ui"]
    stack.enter_context(Service(command, folder / "prefect.log", prefect_settings(Workspace(root))))
    wait_for(lambda: urllib.request.urlopen(f"http://127.0.0.1:{port}/api/health"), 240, "Prefect")
    return Prefect(f"http://127.0.0.1:{port}")
