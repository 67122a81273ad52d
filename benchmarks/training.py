"""Training speed beside stock PyTorch, data loading included: python benchmarks/training.py [PHOTOGRAPHS]

It uses a GPU if there is one, and needs none of DVC, MLflow or Prefect. Each contender runs in a process of its
own, since ours changes the allocator.
"""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from stock import BATCH, Pictures, loader
from torch.nn import functional as F
from torchvision import transforms
from turns import Work, photographs, show, take_turns

from ocuflow.core.parallel import CORES
from ocuflow.core.task_spec import TaskSpec
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.models import create_model
from ocuflow.training.augmentation import Augmentation
from ocuflow.training.batches import Batches, ImageDataset
from ocuflow.training.hardware import choose_hardware, native_precision
from ocuflow.training.input_cache import cache_inputs
from ocuflow.training.losses import Loss
from ocuflow.training.recipe import Recipe
from ocuflow.training.trainer import Trainer

GPU = torch.cuda.is_available()
SMALL_SET = 97_477  # OCTMNIST's training images
# A network, its image size, and the images in a round on a CPU.
CASES = (("pcrnet18", 224, 96), ("standard_cnn", 224, 96), ("pcrnet18", 28, 256), ("standard_cnn", 28, 4096))


def images_of(folder: Path, size: int) -> list[Path] | np.ndarray:
    if size == 28:
        return np.random.default_rng(0).integers(256, size=(SMALL_SET, 28, 28, 3), dtype=np.uint8)
    return sorted(folder.iterdir())


def stock(model: str, size: int, count: int, folder: Path, tuned: bool = False) -> Work:
    """Tuned is with the ready-made switches: channels-last, bf16 where the hardware has it, and a fused optimiser."""
    device, layout = "cuda" if GPU else "cpu", torch.channels_last if tuned else torch.contiguous_format
    torch.backends.cudnn.benchmark, low = tuned, tuned and native_precision(device) == "bf16"
    network = create_model(model, 2, size).to(device, memory_format=layout)
    optimizer = torch.optim.AdamW(network.parameters(), fused=tuned or None)
    augment = transforms.RandomHorizontalFlip(), transforms.RandomAffine(15)
    batches = loader(Pictures(images_of(folder, size)[:count], size, *augment))

    def epoch() -> float:
        for images, rows in batches:
            with torch.autocast(device, torch.bfloat16, enabled=low):
                loss = F.cross_entropy(network(images.to(device, memory_format=layout)), rows.to(device) % 2)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return loss.item()

    return epoch


def ours(model: str, size: int, count: int, folder: Path) -> Work:
    """Every layer is trained, as in `stock`; the default recipes also freeze the stem."""
    hardware, network, images = choose_hardware(), create_model(model, 2, size), images_of(folder, size)
    stored = images if size == 28 else list(map(Preprocessing("fundus", size), images[:count]))
    targets = (np.arange(len(stored)) % 2).astype(np.int8)[:, None]
    augment = Augmentation({"HorizontalFlip": {"p": 0.5}, "Affine": {"rotate": [-15, 15], "p": 1}})
    examples = cache_inputs(network, ImageDataset(stored, targets, size), augment, hardware, None)
    batches = Batches(examples, np.random.default_rng(0).permutation(len(stored))[:count], BATCH, augment)
    trainer = Trainer(network, Recipe(), hardware, steps=10**6)
    loss = Loss(TaskSpec("binary", ("a",)), torch.from_numpy(targets)).to(hardware.device)
    return lambda: trainer.train_on(batches.on(hardware.device), loss)


@cache
def prepared(kind: str, *case: object) -> Work:
    return {"stock": stock, "tuned": partial(stock, tuned=True), "ours": ours}[kind](*case)


def run_epoch(*contender: object) -> None:
    prepared(*contender)()


def compare(model: str, size: int, count: int, folder: Path, rounds: int) -> None:
    entries = {"stock": ("stock", model), "tuned": ("tuned", model), "ocuflow": ("ours", model)}
    if model == "pcrnet18":
        entries["plain ResNet18, tuned as ours"] = ("ours", "resnet18")
    with ExitStack() as stack:
        contenders = {}
        for name, entry in entries.items():
            process = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), use_fork))
            contenders[name] = lambda p=process, e=entry: p.submit(run_epoch, *e, size, count, folder).result()
        take_turns(contenders, 1)  # to warm up
        show(f"Training {model} at {size} px", take_turns(contenders, rounds), count)


def use_fork() -> None:
    """For loader workers, as a script started by hand does on Linux."""
    multiprocessing.set_start_method("fork", force=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", nargs="?", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--size", type=int, choices=(28, 224))
    options = parser.parse_args()
    print(f"{choose_hardware()}, {CORES} cores")
    with tempfile.TemporaryDirectory() as scratch:
        folder = photographs(options.photographs, 8192, (512, 512), Path(scratch) / "photographs")[0].parent
        for model, size, count in (case for case in CASES if options.size in (None, case[1])):
            compare(model, size, (SMALL_SET if size == 28 else 8192) if GPU else count, folder, options.rounds)
