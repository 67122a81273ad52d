"""What changes from epoch to epoch: the learning rate, and the size of the images."""

import math

WARMUP_SHARE = 0.1  # of a cosine schedule
GROWTH_SHARE = 0.75  # of the epochs, before images reach their full size
SIZE_STEP = 32  # every stage of a ResNet divides it
PAPER_LR = 0.0025
PAPER_FINAL_LR = 0.00035


def lr_factor(schedule: str, epoch: float, epochs: int) -> float:
    """Return the multiple of the recipe's learning rate that applies at `epoch`, which may be fractional."""
    if schedule == "constant":
        return 1
    if schedule == "paper":
        # PCRNet's rate is divided by 5 every 20 epochs, and does rise again for the last 50.
        return 5.0 ** -(epoch // 20) if epoch < 100 else PAPER_FINAL_LR / PAPER_LR
    progress = epoch / epochs
    if progress < WARMUP_SHARE:
        return progress / WARMUP_SHARE
    angle = math.pi * (progress - WARMUP_SHARE) / (1 - WARMUP_SHARE)
    return (1 + math.cos(angle)) / 2


def image_size_schedule(start_size: int | None, full_size: int, epochs: int) -> list[int]:
    """Return each epoch's image size, for progressive resizing. The last epoch is always at the full size."""
    sizes = [full_size] * epochs
    if start_size is None:
        return sizes
    growing_epochs = int(GROWTH_SHARE * epochs)
    for epoch in range(growing_epochs):
        growth = epoch / growing_epochs * (full_size - start_size)
        sizes[epoch] = min(full_size, start_size + int(growth / SIZE_STEP) * SIZE_STEP)
    return sizes
