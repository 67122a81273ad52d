"""Training speed beside stock PyTorch, data loading included: python benchmarks/training.py [PHOTOGRAPHS]

It uses a GPU if there is one, and needs none of DVC, MLflow or Prefect. Each workload runs in a process of its
own, since ours changes the allocator.
"""

import argparse
import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from stock import BATCH_SIZE, StockDataset, create_loader
from timing import Workload, link_photographs, print_throughput, time_in_turns
from torch.nn import functional as F
from torchvision import transforms

from ocuflow.core.parallel import CORES, parallel_map
from ocuflow.core.task_spec import TaskSpec
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.models import create_model
from ocuflow.training.batches import ImageDataset
from ocuflow.training.hardware import choose_device, choose_hardware, native_precision
from ocuflow.training.recipe import Recipe
from ocuflow.training.setup import set_up_training

# The dataset's images, by their size. At 28 px it is as large as OCTMNIST's training split.
DATASET_IMAGES = {28: 97_477, 224: 8192}
# A network, its image size, and the images in a round on a CPU. A round on a GPU is the whole dataset.
CASES = (("pcrnet18", 224, 96), ("standard_cnn", 224, 96), ("pcrnet18", 28, 256), ("standard_cnn", 28, 4096))
AUGMENT = {"HorizontalFlip": {"p": 0.5}, "Affine": {"rotate": [-15, 15], "p": 1}}


def load_images(folder: Path, size: int) -> list[Path] | np.ndarray:
    if size == 28:
        return np.random.default_rng(0).integers(256, size=(DATASET_IMAGES[28], 28, 28, 3), dtype=np.uint8)
    return sorted(folder.iterdir())


def stock_epoch(model: str, size: int, count: int, folder: Path, tuned: bool = False) -> Workload:
    """Return a function that trains on `count` images in the usual way.

    `tuned` turns on the ready-made switches: channels-last, bf16 where the hardware has it, a fused optimiser,
    and copies that do not block.
    """
    device = choose_device().type
    memory_format = torch.channels_last if tuned else torch.contiguous_format
    use_bf16 = tuned and native_precision(device) == "bf16"
    does_not_wait = tuned and device == "cuda"
    torch.backends.cudnn.benchmark = tuned
    network = create_model(model, 2, size).to(device, memory_format=memory_format)
    optimizer = torch.optim.AdamW(network.parameters(), fused=tuned or None)
    augment = transforms.RandomHorizontalFlip(), transforms.RandomAffine(15)
    loader = create_loader(StockDataset(load_images(folder, size)[:count], size, *augment))

    def epoch() -> float:
        for images, rows in loader:
            with torch.autocast(device, torch.bfloat16, enabled=use_bf16):
                logits = network(images.to(device, non_blocking=does_not_wait, memory_format=memory_format))
                loss = F.cross_entropy(logits, rows.to(device, non_blocking=does_not_wait) % 2)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return loss.item()

    return epoch


def tuned_epoch(model: str, size: int, count: int, folder: Path) -> Workload:
    return stock_epoch(model, size, count, folder, tuned=True)


def ocuflow_epoch(model: str, size: int, count: int, folder: Path) -> Workload:
    """Return a function that trains on `count` images as `fit` does.

    Every layer is trained, as in `stock_epoch`, though the default recipes freeze the stem.
    """
    hardware = choose_hardware()
    images = load_images(folder, size)
    if size != 28:
        images = list(parallel_map(Preprocessing("fundus", size), images[:count]))
    targets = (np.arange(len(images)) % 2).astype(np.int8)[:, None]
    dataset = ImageDataset(images, targets, size)
    recipe = Recipe(epochs=10_000, batch_size=BATCH_SIZE, augment=AUGMENT)
    setup = set_up_training(create_model(model, 2, size), TaskSpec("binary", ("a",)), dataset, recipe, hardware)
    whole_epoch = setup.batches(epoch=0)
    batches = replace(whole_epoch, order=whole_epoch.order[:count])
    return lambda: setup.trainer.train_on(batches.on(hardware.device))


@cache
def cached_workload(create: Callable[..., Workload], *arguments: object) -> Workload:
    return create(*arguments)


def run_in_worker(create: Callable[..., Workload], *arguments: object) -> None:
    cached_workload(create, *arguments)()


def submit_and_wait(pool: ProcessPoolExecutor, *arguments: object) -> None:
    pool.submit(run_in_worker, *arguments).result()


def use_fork() -> None:
    """Start loader workers by forking, as a script run by hand on Linux does."""
    multiprocessing.set_start_method("fork", force=True)


def variants_of(model: str) -> dict[str, tuple[Callable[..., Workload], str]]:
    """Return each way to train, with the network that it trains."""
    variants = {"stock": (stock_epoch, model), "tuned": (tuned_epoch, model), "ocuflow": (ocuflow_epoch, model)}
    if model == "pcrnet18":
        variants["plain ResNet18, tuned as ours"] = (ocuflow_epoch, "resnet18")
    return variants


def compare(model: str, size: int, count: int, folder: Path, rounds: int) -> None:
    with ExitStack() as stack:
        workloads = {}
        for name, (create, network_name) in variants_of(model).items():
            pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), use_fork))
            workloads[name] = partial(submit_and_wait, pool, create, network_name, size, count, folder)
        time_in_turns(workloads, 1)  # to warm up
        print_throughput(f"Training {model} at {size} px", time_in_turns(workloads, rounds), count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", nargs="?", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--size", type=int, choices=DATASET_IMAGES)
    parser.add_argument("--model", choices=sorted({model for model, _, _ in CASES}))
    options = parser.parse_args()
    hardware = choose_hardware()
    print(f"{hardware}, {CORES} cores")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "photographs"
        link_photographs(options.photographs, DATASET_IMAGES[224], (512, 512), folder)
        for model, size, cpu_count in CASES:
            if options.size in (None, size) and options.model in (None, model):
                count = DATASET_IMAGES[size] if hardware.device.type == "cuda" else cpu_count
                compare(model, size, count, folder, options.rounds)


if __name__ == "__main__":
    main()
