"""Training speed beside stock PyTorch, data loading included: python benchmarks/training.py [FOLDER OF PHOTOGRAPHS]

Each contender runs in a process of its own, since ours changes the allocator, and they take turns.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchvision import transforms

from ocuflow.models import create_model
from ocuflow.models.inputs import MEAN, STD
from ocuflow.runtime.files import list_images
from ocuflow.runtime.parallel import CORES
from ocuflow.runtime.preprocessing import Preprocessing
from ocuflow.runtime.question import Question
from ocuflow.training.augmentation import Augmentation
from ocuflow.training.batches import Batches, Examples
from ocuflow.training.hardware import choose_hardware
from ocuflow.training.losses import Loss
from ocuflow.training.recipe import Recipe
from ocuflow.training.trainer import Trainer

SIZE, BATCH = 224, 32
CONTENDERS = ("stock pcrnet18", "ours pcrnet18", "ours resnet18", "stock standard_cnn", "ours standard_cnn")
GPU = torch.cuda.is_available()


class Photographs(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths
        steps = [transforms.Resize((SIZE, SIZE)), transforms.RandomHorizontalFlip(), transforms.RandomAffine(15)]
        self.transform = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.open(self.paths[index]).convert("RGB")), index % 2


def stock(model: str, paths: list[Path]) -> Callable[[], object]:
    device = "cuda" if GPU else "cpu"
    network = create_model(model, 2, SIZE).to(device)
    optimizer = torch.optim.AdamW(network.parameters())
    loader = DataLoader(Photographs(paths), BATCH, num_workers=min(CORES, 8), persistent_workers=True, pin_memory=GPU)

    def epoch() -> float:
        for images, labels in loader:
            loss = F.cross_entropy(network(images.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return loss.item()

    return epoch


def ours(model: str, paths: list[Path]) -> Callable[[], object]:
    """Every layer is trained, as in `stock`; the default recipes also freeze the stem."""
    hardware, targets = choose_hardware(), (np.arange(len(paths)) % 2).astype(np.int8)[:, None]
    examples = Examples(list(map(Preprocessing("fundus", SIZE), paths)), targets, SIZE)
    augment = Augmentation({"HorizontalFlip": {"p": 0.5}, "Affine": {"rotate": [-15, 15], "p": 1}})
    batches = Batches(examples, np.arange(len(paths)), BATCH, augment)
    trainer = Trainer(create_model(model, 2, SIZE), Recipe(), hardware, steps=1000)
    loss = Loss(Question("binary", ("a",)), torch.from_numpy(targets)).to(hardware.device)
    return lambda: trainer.train_on(batches.on(hardware.device), loss)


def serve(contender: str, folder: Path, count: int) -> None:
    """Time an epoch for each line that comes in."""
    kind, model = contender.split()
    names = list_images(folder)
    epoch = {"stock": stock, "ours": ours}[kind](model, [folder / names[i % len(names)] for i in range(count)])
    for _ in sys.stdin:
        start = time.perf_counter()
        epoch()
        print(count / (time.perf_counter() - start), flush=True)


def compare(folder: Path, count: int, rounds: int) -> None:
    command = [sys.executable, __file__, str(folder), f"--images={count}", "--serve"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    processes = {name: subprocess.Popen([*command, name], **pipes) for name in CONTENDERS}
    speeds: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    for _ in range(1 + rounds):
        for name, process in processes.items():
            process.stdin.write("\n")
            speeds[name].append(float(process.stdout.readline()))
    print(f"{choose_hardware()}, {CORES} cores; images a second over {rounds} rounds of {count}, after one to warm up")
    medians = {name: statistics.median(found[1:]) for name, found in speeds.items()}
    for name, found in speeds.items():
        processes[name].communicate()
        baseline = medians.get(f"stock {name.split()[1]}")
        ratio = f"{medians[name] / baseline:.2f}x stock" if baseline else ""
        print(f"{name:20}{medians[name]:7.1f} ({min(found[1:]):.1f} to {max(found[1:]):.1f})  {ratio}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--images", type=int, default=8192 if GPU else 192)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.serve, options.folder, options.images)
    elif options.folder:
        compare(options.folder, options.images, options.rounds)
    else:
        from ocuflow.data.sample import draw_eye

        with tempfile.TemporaryDirectory() as generated:
            for seed in range(64):
                eye = Image.fromarray(draw_eye(np.random.default_rng(seed), "left", [])[0])
                eye.resize((512, 512)).save(f"{generated}/{seed}.jpg")
            compare(Path(generated), options.images, options.rounds)
