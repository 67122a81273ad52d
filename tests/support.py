"""Helpers that tests share: commands, workspaces, generated images and servers."""

import contextlib
import io
import itertools
import os
import secrets
import shlex
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from ocuflow.cli import main
from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.sample import draw_eye
from ocuflow.evaluation.predictions import Predictions
from ocuflow.inference.cameras import SIGNATURE_LENGTH
from ocuflow.inference.decisions import CLEAR, GOOD, REFER, RETAKE, is_disease
from ocuflow.pipeline.workspace.dvc import environment
from ocuflow.pipeline.workspace.params import editing

REPOSITORY = Path(__file__).parents[1]
PORTS = itertools.count(20_000 + os.getpid() % 100 * 100)
BINARY = TaskSpec("binary", ("disease",))
# Small enough to train in seconds, and still able to see the planted lesions.
QUICK = {"model": "standard_cnn", "recipe": "standard", "epochs": 5, "lr": 0.002, "augment": {}, "batch_size": 16}


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err


def ocuflow(*arguments, cwd=".", code=0):
    """Run the command line in this process, and return its exit code and output."""
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        patch.object(sys, "argv", ["ocuflow", *map(str, arguments)]),
    ):
        try:
            main()
        except SystemExit as stop:
            result = Result(stop.code or 0, out.getvalue(), err.getvalue())
    assert code in (None, result.code), result.text
    return result


def shell(command, cwd, env=None, code=0):
    done = subprocess.run(command, shell=True, cwd=cwd, env=environment() | (env or {}), capture_output=True, text=True)
    assert code in (None, done.returncode), done.stdout + done.stderr
    return Result(done.returncode, done.stdout, done.stderr)


def run_stages(root, *only):
    """The stages of dvc.yaml in DVC's order, in this process: `dvc repro` without its start-up costs or skipping."""
    from dvc.repo import Repo
    from networkx import dfs_postorder_nodes

    with Repo(str(root)) as repo:
        stages = [stage for stage in dfs_postorder_nodes(repo.index.graph) if stage.cmd]
        text = ""
        for stage in stages:
            if not only or stage.name.split("@")[0] in only:
                for out in stage.outs:
                    if not out.persist:
                        out.remove()
                text += ocuflow(*shlex.split(stage.cmd)[1:], cwd=root).text
    return text


def sample_workspace(root, patients=200, **run):
    """Return a new workspace with one quick binary task, `sample`."""
    ocuflow("init", root)
    with editing(root / "params.yaml") as params:
        params["samples"] = {"sample": {"patients": patients}}
        dataset = {"format": "table", "path": "data/sample", "modality": "fundus", "preprocess": {"size": 48}}
        params["datasets"] = {"sample": dataset | {"split": {"val": 0.15, "test": 0.35}}}
        params["tasks"] = {"sample": {"dataset": "sample", "kind": "binary", "findings": ["exudates"]}}
        params["runs"] = {"sample-cnn": {"task": "sample", **QUICK, **run}}
    return root


def offline(log):
    """Return the environment in which any connection beyond loopback is refused, and written to `log`."""
    log.touch()
    return {"PYTHONPATH": str(REPOSITORY / "tests" / "offline"), "OFFLINE_LOG": str(log)}


def fundus(seed, *findings):
    return draw_eye(np.random.default_rng([99, seed]), "left", list(findings))[0]


def oct_scan(seed, lesion=False, size=(160, 96)):
    """Return speckled, curved layers on a dark ground."""
    rng = np.random.default_rng([98, seed])
    y, x = np.mgrid[0:1:96j, 0:1:160j]
    depth = (
        y - rng.uniform(0.35, 0.5) - sum(rng.normal(0, 0.02) * np.cos(k * 3 * x + rng.uniform(0, 6)) for k in (1, 2, 3))
    )
    layers = sum(level * np.exp(-(((depth - at) / 0.03) ** 2)) for at, level in ((0, 150), (0.1, 90), (0.2, 190)))
    speckle = cv2.GaussianBlur(rng.normal(1, 0.7, y.shape), (0, 0), 1.2)
    pixels = ((12 + layers) * speckle).clip(0, 255).astype(np.uint8)
    if lesion:
        cv2.ellipse(pixels, (int(rng.integers(50, 110)), 48), (22, 9), 0, 0, 360, 230, -1)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def save_dicom(path, pixels, photometric=None, bits=8, compressed=None, **attributes):
    """`compressed` is a transfer syntax and the stream that stands in for `pixels`."""
    import pydicom

    dicom = pydicom.Dataset()
    dicom.SOPClassUID = pydicom.uid.OphthalmicPhotography8BitImageStorage
    dicom.set_pixel_data(pixels, photometric or ("RGB" if pixels.ndim == 3 else "MONOCHROME2"), bits)
    if compressed:
        dicom.file_meta.TransferSyntaxUID, stream = compressed
        dicom.PixelData = pydicom.encaps.encapsulate([bytes(stream)], fragments_per_frame=2)
        dicom["PixelData"].VR = "OB"
    dicom.update(attributes)
    path.parent.mkdir(parents=True, exist_ok=True)
    dicom.save_as(path, enforce_file_format=True)
    return path


def read_csv(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def make_predictions(truth, probabilities, patients=None, spec=BINARY, threshold=0.5, **columns):
    """Return a table of predictions. An image whose probabilities are all NaN was refused.

    `columns` are those of the images, such as `site`.
    """
    y_true = np.asarray(truth, np.int8).reshape(len(truth), len(spec.findings))
    probabilities = np.asarray(probabilities, float).reshape(y_true.shape)
    if spec.exclusive:
        threshold = probabilities.max(axis=1, keepdims=True)
    if patients is None:
        patients = np.arange(len(y_true))
    blank = dict.fromkeys(("image", "digest", "split", "site", "eye", "age", "sex"), "")
    images = pd.DataFrame({"patient": patients, "group": patients} | blank | columns)
    status = np.where(np.isnan(probabilities).all(axis=1), "ungradable", "ok")
    logits = np.zeros((len(y_true), spec.outputs))
    y_pred = probabilities >= threshold
    positive = y_pred & is_disease(spec)
    decision = np.select([status != "ok", positive.any(axis=1)], [RETAKE, REFER], CLEAR)
    return Predictions(
        spec=spec,
        images=images,
        status=status,
        logits=logits,
        quality=np.ones(len(y_true)),
        photos=np.full(len(y_true), GOOD),
        signatures=np.full((len(y_true), SIGNATURE_LENGTH), np.nan),
        familiar=np.ones(len(y_true), bool),
        decision=decision,
        decision_if_good=decision,
        y_true=y_true,
        probabilities=probabilities,
        patient_probabilities=probabilities,
        positive=positive,
        y_pred=y_pred,
        withheld=np.zeros_like(y_pred),
    )


def free_port():
    """Return a port from this test process's own range, below those that outgoing connections take at any moment."""
    for port in PORTS:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def wait_for(condition, seconds=120, what="the condition"):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if result := condition():
                return result
        time.sleep(0.25)
    raise TimeoutError(f"waited {seconds} s for {what}")


def listening(port):
    socket.create_connection(("127.0.0.1", port), 1).close()
    return True


class Service:
    """A server in a process group of its own, with its output in a file."""

    def __init__(self, command, log, env=None, **options):
        self.command, self.log, self.options = list(map(str, command)), log, options
        self.env = environment() | {name: str(value) for name, value in (env or {}).items()}
        self.start()

    def start(self):
        with self.log.open("a") as output:
            self.process = subprocess.Popen(
                self.command, env=self.env, stdout=output, stderr=output, start_new_session=True, **self.options
            )

    def kill(self):
        import psutil

        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.process.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, 9)
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class S3(Service):
    def __init__(self, folder):
        import boto3
        from botocore.config import Config

        ports = {f"S3_{name}PORT": free_port() for name in ("", "MASTER_", "VOLUME_", "FILER_")}
        ports |= {f"{name}_GRPC": free_port() for name in ports}
        self.url = f"http://127.0.0.1:{ports['S3_PORT']}"
        self.keys = {"AWS_ACCESS_KEY_ID": secrets.token_hex(8), "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
        (folder / "data").mkdir(parents=True)
        super().__init__(
            ["sh", REPOSITORY / "docker" / "s3.sh"], folder / "s3.log", ports | self.keys | {"S3_DATA": folder / "data"}
        )
        self.client = boto3.client(
            "s3",
            endpoint_url=self.url,
            region_name="us-east-1",
            config=Config(retries={"max_attempts": 1}),
            **{name.lower(): value for name, value in self.keys.items()},
        )
        self.wait()

    def wait(self):
        def writable():
            try:
                return self.client.put_object(Bucket="ocuflow", Key="probe", Body=b"x" * 4096)
            except Exception:
                return False

        wait_for(writable, what="SeaweedFS")

    def upload(self, folder, prefix):
        for path in folder.rglob("*"):
            if path.is_file():
                self.client.put_object(
                    Bucket="ocuflow", Key=f"{prefix}/{path.relative_to(folder)}", Body=path.read_bytes()
                )
