"""The usual PyTorch script, which ocuflow is timed against: Pillow, torchvision, loader workers and eager fp32.

python benchmarks/stock.py PACKAGE FOLDER OUT.csv [HEATMAPS] predicts with an exported model's weights.
"""

import argparse
import csv
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from ocuflow.core.parallel import CORES
from ocuflow.models import restore_model
from ocuflow.models.inputs import MEAN, STD
from ocuflow.training.hardware import Hardware, choose_hardware

BATCH_SIZE = 32
TUNED_BATCH_SIZE = 4  # whose activations stay in the processor's cache


class StockDataset(Dataset):
    """Gives each image, from a file or an array, as a normalised tensor with its index."""

    def __init__(self, images: Sequence[Path] | np.ndarray, size: int, *augment: Callable) -> None:
        self.images = images
        self.transform = transforms.Compose(
            [transforms.Resize((size, size)), *augment, transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
        )

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        source = self.images[index]
        image = Image.open(source) if isinstance(source, Path) else Image.fromarray(source)
        return self.transform(image.convert("RGB")), index


def create_loader(dataset: StockDataset, batch_size: int = BATCH_SIZE) -> DataLoader:
    on_gpu = torch.cuda.is_available()
    return DataLoader(dataset, batch_size, num_workers=min(CORES, 8), persistent_workers=True, pin_memory=on_gpu)


def predict(package: Path, folder: Path, out: Path, heatmaps: Path | None, tuned: bool, global_attention: bool) -> None:
    card = json.loads((package / "model.json").read_text())
    size = card["image_size"]
    num_classes = max(2, len(card["calibration"]["readout"] or card["question"]["findings"]))
    options = card["options"] | {"windows": 1} if global_attention else card["options"]
    network = restore_model(card["architecture"], num_classes, size, options, package / "weights.safetensors")
    hardware = choose_hardware("cpu") if tuned else Hardware(torch.device("cpu"), "fp32")
    explain = _create_explainer(network, heatmaps) if heatmaps else None
    paths = sorted(folder.iterdir())
    with out.open("w") as file:
        writer = csv.writer(file)
        for images, rows in create_loader(StockDataset(paths, size), TUNED_BATCH_SIZE if tuned else BATCH_SIZE):
            if explain:
                logits = explain(images, rows)
            else:
                with torch.no_grad(), hardware.autocast():
                    logits = network(images)
            for row, probabilities in zip(rows, logits.sigmoid().tolist(), strict=True):
                writer.writerow([paths[row], *probabilities])


def _create_explainer(network: torch.nn.Module, folder: Path) -> Callable:
    """Return a function that writes one heatmap an image, for its likeliest finding, and returns the logits.

    ocuflow draws one for every finding.
    """
    from pytorch_grad_cam import GradCAM
    from pytorch_grad_cam.utils.image import show_cam_on_image

    cam = GradCAM(network, [network.layer4])
    folder.mkdir(exist_ok=True)

    def explain(images: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        for image, heatmap, row in zip(images, cam(images, targets=None), rows, strict=True):
            picture = (image.permute(1, 2, 0).numpy() * STD + MEAN).clip(0, 1)
            Image.fromarray(show_cam_on_image(picture, heatmap, use_rgb=True)).save(folder / f"{row}.jpg")
        return cam.outputs.detach()

    return explain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "package", "folder", "out":
        parser.add_argument(name, type=Path)
    parser.add_argument("heatmaps", type=Path, nargs="?")
    parser.add_argument("--tuned", action="store_true", help="small batches, and bf16 where the processor has it")
    parser.add_argument("--global-attention", action="store_true", help="a foundation model without windows")
    predict(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
