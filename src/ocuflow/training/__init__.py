"""Losses, batches, the loop, checkpoints, and the choice of device and precision."""
