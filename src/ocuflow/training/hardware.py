"""The device and precision that suit this machine."""

import ctypes
import os
import platform
from dataclasses import dataclass

import torch

from ocuflow.core.errors import OcuflowError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

# Parameters of glibc's mallopt, from malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


@dataclass(frozen=True)
class Hardware:
    """A device, and the precision in which networks run on it."""

    device: torch.device
    precision: str

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.precision != "fp32")

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type
        return f"{name}, {self.precision}"


def choose_hardware(device: str = "auto", precision: str = "auto") -> Hardware:
    """Return the device and precision asked for, where `auto` is the fastest, and tune the process for them."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if device == "auto":
        device = os.environ.get("OCUFLOW_DEVICE", "auto")  # GPU workers set it, so as never to fall back to a CPU
    if device == "auto":
        device = next(name for name, is_available in available.items() if is_available)
    if not available.get(device):
        raise OcuflowError(f"the run requires device {device!r}, but PyTorch finds none on this machine")
    if precision == "auto":
        precision = native_precision(device)
    torch.backends.cudnn.benchmark = True
    _keep_freed_memory()
    return Hardware(torch.device(device), precision)


def native_precision(device: str) -> str:
    """Return the lowest precision that `device` has in hardware. Emulated bf16 is slower than fp32."""
    if device == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    if device == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return "bf16"
    return "fp32"


def _keep_freed_memory() -> None:
    """Stop glibc from returning large blocks to the kernel, which would zero every activation's pages anew."""
    libc_name, _ = platform.libc_ver()
    if libc_name == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(M_MMAP_MAX, 0)
