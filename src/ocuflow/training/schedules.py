"""What changes from epoch to epoch: the learning rate, and the size of the images."""

import math

WARMUP = 0.1  # share of a cosine schedule
GROWTH = 0.75  # share of the epochs before images reach their full size
PAPER_LR, PAPER_FLOOR = 0.0025, 0.00035


def lr_factor(schedule: str, epoch: float, epochs: int) -> float:
    if schedule == "paper":  # PCRNet's, which does rise again for its last 50 epochs
        return 5.0 ** -(epoch // 20) if epoch < 100 else PAPER_FLOOR / PAPER_LR
    if schedule == "constant":
        return 1
    done = epoch / epochs
    return done / WARMUP if done < WARMUP else (1 + math.cos(math.pi * (done - WARMUP) / (1 - WARMUP))) / 2


def grown_size(start: int | None, full: int, epoch: int, epochs: int) -> int:
    """In steps of 32, which every stage of a ResNet divides."""
    done = epoch / max(1, int(GROWTH * epochs))
    if start is None or done >= 1 or epoch == epochs - 1:
        return full
    return min(full, start + int(done * (full - start) / 32) * 32)
