"""Losses, batches, the training loop, checkpoints, and the choice of device and precision."""
