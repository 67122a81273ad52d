"""Reading, predicting and explaining, beside stock PyTorch and ONNX Runtime.

python benchmarks/prediction.py WORKSPACE MODEL [--small FOLDER] [--large FOLDER]

MODEL is a PCRNet, or with `--only small large` a foundation model.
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
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image
from stock import BATCH_SIZE, StockDataset, create_loader
from timing import Workload, command, link_photographs, ocuflow, print_throughput, time_in_turns

from ocuflow import load
from ocuflow.core.parallel import parallel_map
from ocuflow.data.task import TaskData
from ocuflow.explain.explainer import Explainer
from ocuflow.inference.model import Model
from ocuflow.inference.network import Network
from ocuflow.inference.photo_quality import assess_photo
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.inference.refusal import assess
from ocuflow.packaging.assembly import write_and_open
from ocuflow.packaging.graphs import export_onnx
from ocuflow.pipeline.image_sets import split_images
from ocuflow.pipeline.orchestration.processes import stop_tree
from ocuflow.pipeline.precision import quantisation_error
from ocuflow.pipeline.scoring import predict_images
from ocuflow.pipeline.workspace import Workspace

STOCK = Path(__file__).with_name("stock.py")
SIZES = {"small": (512, 512), "large": (4288, 2848)}
READING_SIZE = 224


def exhaust(items: Iterable[object]) -> None:
    for _ in items:
        pass


def time_reading(paths: list[Path], rounds: int) -> None:
    dataset = StockDataset(paths, READING_SIZE)
    loader = create_loader(dataset, batch_size=4)
    preprocess = Preprocessing("fundus", READING_SIZE)

    def read_as_draft(path: Path) -> object:
        image = Image.open(path)
        image.draft("RGB", (READING_SIZE, READING_SIZE))
        return dataset.transform(image)

    def read_and_check(path: Path) -> object:
        framed = preprocess.frame(path)
        return assess(framed.thumbnail, "fundus"), assess_photo(framed, "fundus", READING_SIZE)

    workloads = {
        "stock, with loader workers": lambda: exhaust(loader),
        "stock, in one process": lambda: exhaust(dataset[index] for index in range(len(dataset))),
        "tuned: Pillow's draft mode, in threads": lambda: exhaust(parallel_map(read_as_draft, paths)),
        "ocuflow, cropped and checked": lambda: exhaust(parallel_map(read_and_check, paths)),
    }
    title = f"Reading full-size photographs to {READING_SIZE} px"
    print_throughput(title, time_in_turns(workloads, rounds), len(paths))


def time_networks(model: Model, paths: list[Path], scratch: Path, rounds: int) -> None:
    """Time the network beside fp32, with a batch on all cores and with an image on each. The better is the peer."""
    fp32_path = scratch / "network.onnx"
    export_onnx(Explainer(model).network, model.card.image_size, fp32_path)
    pixels = np.stack([model.network_input(model.frame(path)) for path in paths])
    session = onnxruntime.InferenceSession(fp32_path)
    fp32_network = Network(fp32_path)

    def run_in_batches() -> None:
        for start in range(0, len(pixels), BATCH_SIZE):
            session.run(["logits"], {"pixels": pixels[start : start + BATCH_SIZE]})

    with mlflow_server(model, paths) as send_request:
        workloads = {
            "ONNX Runtime fp32, an image a core": lambda: exhaust(parallel_map(fp32_network, pixels)),
            f"ONNX Runtime fp32, batches of {BATCH_SIZE}": run_in_batches,
            f"ocuflow's network ({model.card.precision})": lambda: exhaust(parallel_map(model.network, pixels)),
            "ocuflow.load().predict(), from files": lambda: model.predict(paths),
            "mlflow models serve": send_request,
        }
        print_throughput("In one process", time_in_turns(workloads, rounds), len(paths))

    workspace = Workspace.here()
    data = TaskData.read(workspace.task(model.card.task))
    val = split_images(workspace, data, "val")
    fp32 = predict_images(write_and_open(model.card, scratch), val, workspace.cache)
    packaged = predict_images(model, val, workspace.cache)
    loss, shift = quantisation_error(fp32, packaged, data.info.metric, model.card.calibration.readout)
    print(f"  On validation it loses {loss:.4f} of {data.info.metric} to fp32, and moves probabilities by {shift:.4f}")


@contextlib.contextmanager
def mlflow_server(model: Model, paths: list[Path]) -> Iterator[Workload]:
    """Serve `model` on loopback, and yield a function that sends it `paths` in one request."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        _, port = probe.getsockname()
    records = [{"image": base64.b64encode(path.read_bytes()).decode()} for path in paths]
    body = json.dumps({"dataframe_records": records}).encode()
    url = f"http://127.0.0.1:{port}/invocations"
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    serve = ["mlflow", "models", "serve", "-m", model.folder.parents[1], "--env-manager", "local", "--port", str(port)]
    server = subprocess.Popen(serve, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while server.poll() is None and not is_listening(port):
            time.sleep(0.5)
        yield lambda: urllib.request.urlopen(request).read()
    finally:
        stop_tree(server.pid)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def predict_commands(name: str, model: Model, folder: Path) -> dict[str, Workload]:
    out = folder.with_suffix(".csv")
    stock = sys.executable, STOCK, model.folder, folder, folder.with_suffix(".stock")
    peers = {"stock": command(*stock)}
    if model.card.architecture == "foundation":
        peers = {
            "tuned PyTorch, global attention": command(*stock, "--tuned", "--global-attention"),
            "tuned PyTorch, the same windows": command(*stock, "--tuned"),
        }
    return peers | {"ocuflow predict": ocuflow("predict", name, folder, "--out", out)}


def heatmap_commands(name: str, package: Path, folder: Path) -> dict[str, Workload]:
    out = folder.with_suffix(".csv")
    heatmaps = folder.with_suffix(".maps")
    predict = "predict", name, folder, "--out", out
    return {
        "stock, one finding": command(sys.executable, STOCK, package, folder, folder.with_suffix(".stock"), heatmaps),
        "ocuflow predict --heatmaps, all findings": ocuflow(*predict, "--heatmaps", heatmaps),
        "ocuflow predict --report": ocuflow(*predict, "--report", folder.with_suffix(".html")),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("model")
    parser.add_argument("--small", type=Path, help="photographs of about 512 px; by default, generated ones")
    parser.add_argument("--large", type=Path, help="full-size photographs; likewise")
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=["reading", "networks", *SIZES, "heatmaps"])
    options = parser.parse_args()
    rounds = options.rounds
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        small = link_photographs(options.small, options.images, SIZES["small"], scratch / "small")
        large = link_photographs(options.large, options.images, SIZES["large"], scratch / "large")
        few = link_photographs(options.small, max(1, options.images // 8), SIZES["small"], scratch / "few")
        with contextlib.chdir(options.workspace):
            model = load(options.model)
            print(f"{model.name}: {model.card.architecture} at {model.card.image_size} px")
            if "reading" in options.only:
                time_reading(large[:58], rounds)
            if "networks" in options.only:
                time_networks(model, small[:64], scratch, rounds)
            for size in SIZES:
                if size in options.only:
                    times = time_in_turns(predict_commands(options.model, model, scratch / size), rounds)
                    print_throughput(f"Whole command, {size} photographs", times, options.images)
            if "heatmaps" in options.only:
                times = time_in_turns(heatmap_commands(options.model, model.folder, scratch / "few"), rounds)
                print_throughput("Whole command, heatmaps", times, len(few))


if __name__ == "__main__":
    main()
