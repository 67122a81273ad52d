"""The size of a network, and the work of one forward pass."""

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from ocuflow.models.classical import Classical


def count_parameters_and_macs(network: nn.Module, image_size: int) -> tuple[int, int] | None:
    """Return the number of parameters, and of multiply-adds for one image.

    A classical learner's size depends on its data, so it gets None.
    """
    if isinstance(network, Classical):
        return None
    image = torch.zeros(1, 3, image_size, image_size, device=next(network.parameters()).device)
    # The counter does not see inside fused attention on a CPU.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network.eval()(image)
    num_parameters = sum(parameter.numel() for parameter in network.parameters())
    return num_parameters, counter.get_total_flops() // 2
