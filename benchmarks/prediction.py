"""Reading, predicting and explaining, beside stock PyTorch and ONNX Runtime.

python benchmarks/prediction.py WORKSPACE MODEL [--small FOLDER] [--large FOLDER], where MODEL is a PCRNet.
"""

import argparse
import base64
import contextlib
import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image
from stock import Pictures, loader
from timing import Work, command, ocuflow, photographs, show, take_turns

from ocuflow import load
from ocuflow.core.parallel import parallel_map
from ocuflow.data.task import TaskData
from ocuflow.explain.explainer import Explainer
from ocuflow.inference.model import Model
from ocuflow.inference.network import Network
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.inference.quality import assess
from ocuflow.packaging.assembly import write_and_open
from ocuflow.packaging.graphs import export_onnx
from ocuflow.pipeline.orchestration.processes import stop_tree
from ocuflow.pipeline.precision import quantisation_error
from ocuflow.pipeline.scoring import predict_images, split_images
from ocuflow.pipeline.workspace import Workspace

STOCK = Path(__file__).with_name("stock.py")
SIZES = {"small": (512, 512), "large": (4288, 2848)}


def reading(paths: list[Path], rounds: int) -> None:
    pictures, prepare = Pictures(paths, 224), Preprocessing("fundus", 224)
    batches = loader(pictures, 4)

    def drafted(path: Path) -> object:
        (image := Image.open(path)).draft("RGB", (224, 224))
        return pictures.transform(image)

    contenders = {
        "stock, with loader workers": lambda: deque(batches, 0),
        "stock, in one process": lambda: deque(map(pictures.__getitem__, range(len(paths))), 0),
        "tuned: Pillow's draft mode, in threads": lambda: deque(parallel_map(drafted, paths), 0),
        "ocuflow, cropped and checked": lambda: deque(parallel_map(lambda p: assess(prepare(p), "fundus"), paths), 0),
    }
    show("Reading full-size photographs to 224 px", take_turns(contenders, rounds), len(paths))


def networks(model: Model, paths: list[Path], scratch: Path, rounds: int) -> None:
    """fp32 with a batch on all cores and with an image on each: the better of the two is the peer."""
    export_onnx(Explainer(model).network, model.card.image_size, scratch / "network.onnx")
    pixels = np.stack([model.network_input(model.frame(path)) for path in paths])
    session, single = onnxruntime.InferenceSession(scratch / "network.onnx"), Network(scratch / "network.onnx")
    contenders = {
        "ONNX Runtime fp32, an image a core": lambda: deque(parallel_map(single, pixels), 0),
        "ONNX Runtime fp32, batches of 32": lambda: [
            session.run(["logits"], {"pixels": batch}) for batch in np.split(pixels, len(pixels) // 32)
        ],
        f"ocuflow's network ({model.card.precision})": lambda: deque(parallel_map(model.network, pixels), 0),
        "ocuflow.load().predict(), from files": lambda: model.predict(paths),
    }
    with served(model, paths) as request:
        show("In one process", take_turns(contenders | {"mlflow models serve": request}, rounds), len(paths))
    data = TaskData.read((workspace := Workspace.here()).task(model.card.task))
    val = split_images(workspace, data, "val")
    fp32 = predict_images(write_and_open(model.card, scratch), val, workspace.cache)
    loss, shift = quantisation_error(fp32, predict_images(model, val, workspace.cache), data.info.metric)
    print(f"  On validation it loses {loss:.4f} of {data.info.metric} to fp32, and moves probabilities by {shift:.4f}")


@contextlib.contextmanager
def served(model: Model, paths: list[Path]) -> Iterator[Work]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    body = json.dumps({"dataframe_records": [{"image": base64.b64encode(p.read_bytes()).decode()} for p in paths]})
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/invocations", body.encode(), {"Content-Type": "application/json"}
    )
    words = ["mlflow", "models", "serve", "-m", model.folder.parents[1], "--env-manager", "local", "--port", str(port)]
    server = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while server.poll() is None and socket.socket().connect_ex(("127.0.0.1", port)):
            time.sleep(0.5)
        yield lambda: urllib.request.urlopen(request).read()
    finally:
        stop_tree(server.pid)


def commands(name: str, package: Path, folder: Path, title: str, rounds: int, heatmaps: bool = False) -> None:
    out, maps = folder.with_suffix(".csv"), [folder.with_suffix(".maps")] * heatmaps
    contenders = {
        "stock" + ", one finding" * heatmaps: command(sys.executable, STOCK, package, folder, out, *maps),
        "ocuflow predict" + " --heatmaps, all findings" * heatmaps: ocuflow(
            "predict", name, folder, "--out", out, *(f"--heatmaps={path}" for path in maps)
        ),
    }
    if heatmaps:
        contenders["ocuflow predict --report"] = ocuflow(
            "predict", name, folder, "--out", out, "--report", f"{out}.html"
        )
    show(title, take_turns(contenders, rounds), len(list(folder.iterdir())))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("model")
    parser.add_argument("--small", type=Path, help="photographs of about 512 px; by default, generated ones")
    parser.add_argument("--large", type=Path, help="full-size photographs; likewise")
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=["reading", "networks", *SIZES, "heatmaps"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch, rounds = Path(folder), options.rounds
        paths = {
            key: photographs(vars(options)[key], options.images, size, scratch / key) for key, size in SIZES.items()
        }
        few = photographs(options.small, options.images // 8, SIZES["small"], scratch / "few")
        with contextlib.chdir(options.workspace):
            model = load(options.model)
            print(f"{model.name}: {model.card.architecture} at {model.card.image_size} px")
            if "reading" in options.only:
                reading(paths["large"][:58], rounds)
            if "networks" in options.only:
                networks(model, paths["small"][:64], scratch, rounds)
            for key in (key for key in SIZES if key in options.only):
                commands(options.model, model.folder, scratch / key, f"Whole command, {key} photographs", rounds)
            if "heatmaps" in options.only:
                commands(options.model, model.folder, few[0].parent, "Whole command, heatmaps", rounds, heatmaps=True)
