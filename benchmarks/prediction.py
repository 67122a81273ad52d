"""Prediction beside stock PyTorch. In a workspace: python benchmarks/prediction.py MODEL FOLDER [IMAGES]

Times whole commands on the same network, in turns, and then reading and resizing alone.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from PIL import Image

import ocuflow
from ocuflow.runtime.files import list_images
from ocuflow.runtime.parallel import CORES, parallel_map
from ocuflow.runtime.quality import assess

ROUNDS = 3


def stock(package: Path, paths: list[Path]) -> None:
    import torch
    from torchvision import datasets, transforms

    from ocuflow.models import restore_model
    from ocuflow.models.inputs import MEAN, STD
    from ocuflow.runtime.card import Card

    card = Card.read(package)
    size, weights = card.image_size, package / "weights.safetensors"
    network = restore_model(card.architecture, card.question.outputs, size, card.options, weights)
    steps = transforms.Compose(
        [transforms.Resize((size, size)), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    )
    loader = torch.utils.data.DataLoader(
        paths,
        32,
        num_workers=CORES,
        collate_fn=lambda batch: torch.stack([steps(datasets.folder.pil_loader(p)) for p in batch]),
    )
    with torch.no_grad():
        torch.cat([network(images).sigmoid() for images in loader])


def race(title: str, count: int, theirs: Callable[[], object], ours: Callable[[], object]) -> None:
    seconds: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for times, contender in zip(seconds, (theirs, ours), strict=True):
            start = time.perf_counter()
            contender()
            times.append(time.perf_counter() - start)
    slow, quick = (count / statistics.median(times) for times in seconds)
    print(f"{title}, {count} images: stock {slow:.1f}, ours {quick:.1f} a second; {quick / slow:.2f}x")


if __name__ == "__main__" and sys.argv[1] == "--stock":
    stock(Path(sys.argv[2]), list(map(Path, sys.argv[3:])))
elif __name__ == "__main__":
    model, folder = ocuflow.load(sys.argv[1]), Path(sys.argv[2])
    paths = [folder / name for name in list_images(folder)][: int(sys.argv[3]) if sys.argv[3:] else None]
    size, modality = model.card.image_size, model.card.preprocessing.modality
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "ocuflow", "predict", sys.argv[1], *paths, f"--out={scratch}/results.csv"]
        race(
            "The whole command",
            len(paths),
            lambda: subprocess.run([sys.executable, __file__, "--stock", model.folder, *paths], check=True),
            lambda: subprocess.run(command, check=True, capture_output=True),
        )
    race(
        "Reading, with our crop and checks, on every core",
        len(paths),
        lambda: list(parallel_map(lambda path: Image.open(path).convert("RGB").resize((size, size), 2), paths)),
        lambda: list(parallel_map(lambda path: assess(model.frame(path).pixels, modality), paths)),
    )
