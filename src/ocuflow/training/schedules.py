"""Learning-rate schedules, as factors on `lr`."""

import math

WARMUP = 0.1  # share of a cosine schedule
PAPER_LR, PAPER_FLOOR = 0.0025, 0.00035


def lr_factor(schedule: str, epoch: float, epochs: int) -> float:
    if schedule == "paper":  # PCRNet's, which does rise again for its last 50 epochs
        return 5.0 ** -(epoch // 20) if epoch < 100 else PAPER_FLOOR / PAPER_LR
    if schedule == "constant":
        return 1
    done = epoch / epochs
    return done / WARMUP if done < WARMUP else (1 + math.cos(math.pi * (done - WARMUP) / (1 - WARMUP))) / 2
