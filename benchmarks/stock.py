"""The usual PyTorch script, which ocuflow is timed against: Pillow, torchvision, loader workers and eager fp32.

python benchmarks/stock.py PACKAGE FOLDER OUT.csv [HEATMAPS] predicts with an exported model's weights.
"""

import csv
import json
import sys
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

BATCH = 32


class Pictures(Dataset):
    def __init__(self, images: Sequence[Path] | np.ndarray, size: int, *augment: Callable) -> None:
        steps = transforms.Resize((size, size)), *augment, transforms.ToTensor(), transforms.Normalize(MEAN, STD)
        self.images, self.transform = images, transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = self.images[index]
        return self.transform((Image.open if isinstance(image, Path) else Image.fromarray)(image).convert("RGB")), index


def loader(pictures: Pictures, batch: int = BATCH) -> DataLoader:
    gpu = torch.cuda.is_available()
    return DataLoader(pictures, batch, num_workers=min(CORES, 8), persistent_workers=True, pin_memory=gpu)


def predict(package: Path, folder: Path, out: Path, heatmaps: Path | None = None) -> None:
    card, paths = json.loads((package / "model.json").read_text()), sorted(folder.iterdir())
    outputs, size = max(2, len(card["question"]["findings"])), card["image_size"]
    network = restore_model(card["architecture"], outputs, size, card["options"], package / "weights.safetensors")
    explain = _explainer(network, heatmaps) if heatmaps else None
    with out.open("w") as file:
        for images, rows in loader(Pictures(paths, size)):
            with torch.set_grad_enabled(bool(explain)):
                logits = explain(images, rows) if explain else network(images)
            csv.writer(file).writerows([paths[row], *p] for row, p in zip(rows, logits.sigmoid().tolist(), strict=True))


def _explainer(network: torch.nn.Module, folder: Path) -> Callable:
    """One heatmap an image, for its likeliest finding. ocuflow draws one for every finding."""
    from pytorch_grad_cam import GradCAM
    from pytorch_grad_cam.utils.image import show_cam_on_image

    cam = GradCAM(network, [network.layer4])
    folder.mkdir(exist_ok=True)

    def explain(images: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        for image, heat, row in zip(images, cam(images, targets=None), rows, strict=True):
            picture = (image.permute(1, 2, 0).numpy() * STD + MEAN).clip(0, 1)
            Image.fromarray(show_cam_on_image(picture, heat, use_rgb=True)).save(folder / f"{row}.jpg")
        return cam.outputs.detach()

    return explain


if __name__ == "__main__":
    predict(*map(Path, sys.argv[1:]))
