"""Heatmaps of the default OCT PCRNet, beside the `grad-cam` library: python benchmarks/oct_heatmaps.py SCANS

The network is not trained, which changes nothing in its speed.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from prediction import heatmap_commands
from safetensors.torch import save_file
from timing import link_photographs, ocuflow, print_throughput, time_in_turns

from ocuflow.core.task_spec import TaskSpec
from ocuflow.inference.calibration import Calibration, Promises
from ocuflow.inference.card import Card
from ocuflow.inference.package import HEATMAPS, NETWORK, WEIGHTS
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.models import create_model
from ocuflow.packaging.backward_graph import export_backward_graph
from ocuflow.packaging.graphs import export_onnx
from ocuflow.packaging.int8 import quantised
from ocuflow.pipeline.datasets.defaults import SIZES

SIZE = SIZES["oct"]
SPEC = TaskSpec("binary", ("oedema",))
CALIBRATION = Calibration((1.0,), (0.0,), (0.5,), promises=Promises(), clear_below=0.2)
CARD = Card("oct", "pcrnet18", SPEC, Preprocessing("oct", SIZE), SIZE, (), CALIBRATION, "pcrnet18", {}, (), {})


def write_package(folder: Path, scan: Path) -> None:
    """Package a PCRNet18 in int8, as the evaluate stage does."""
    folder.mkdir()
    network = create_model(CARD.architecture, CARD.outputs, SIZE).eval()
    for name, parameter in network.named_parameters():
        if "bn2.weight" in name:  # they start at zero, which would empty every block
            parameter.data.fill_(0.5)
    save_file(network.state_dict(), folder / WEIGHTS)
    export_onnx(network, SIZE, folder / NETWORK)
    export_backward_graph(network, SIZE, folder / HEATMAPS)
    next(quantised(folder / NETWORK, folder / NETWORK, [CARD.preprocessing(scan)]))
    CARD.write(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path)
    parser.add_argument("--images", type=int, default=125)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        scans = scratch / "scans"
        package = scratch / "package"
        first, *_ = link_photographs(options.scans, options.images, (SIZE, SIZE), scans)
        write_package(package, first)
        without_graph = shutil.copytree(package, scratch / "without", ignore=shutil.ignore_patterns(HEATMAPS))
        outputs = "--out", scratch / "results.csv", "--heatmaps", scratch / "heatmaps"
        workloads = heatmap_commands(str(package), package, scans)
        workloads[f"--heatmaps without {HEATMAPS}"] = ocuflow("predict", without_graph, scans, *outputs)
        print_throughput("Whole command, OCT heatmaps", time_in_turns(workloads, options.rounds), options.images)


if __name__ == "__main__":
    main()
