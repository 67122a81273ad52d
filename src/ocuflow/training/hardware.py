"""The device and precision that suit this machine."""

import ctypes
import os
import platform
from dataclasses import dataclass

import torch

from ocuflow.core.errors import OcuflowError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, DTYPES[self.precision], enabled=self.precision != "fp32")

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type
        return f"{name}, {self.precision}"


def choose_hardware(device: str = "auto", precision: str = "auto") -> Hardware:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = os.environ.get("OCUFLOW_DEVICE", device) if device == "auto" else device  # set on GPU workers
    if device == "auto":
        device = next(name for name, found in present.items() if found)
    if not present.get(device):
        raise OcuflowError(f"the run requires device {device!r}, but PyTorch finds none on this machine")
    torch.backends.cudnn.benchmark = True
    _keep_freed_memory()
    return Hardware(torch.device(device), native_precision(device) if precision == "auto" else precision)


def native_precision(device: str) -> str:
    """Emulated bf16 is slower than fp32, so it is chosen only where the hardware has it."""
    if device == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if device == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, which must then zero every activation's pages anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_max, 0)
