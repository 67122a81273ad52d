"""The device and precision that suit this machine."""

import ctypes
import platform
import re
from dataclasses import dataclass
from functools import cache

import torch

from ocuflow.core.console import private
from ocuflow.core.devices import requested_device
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
    chosen = choose_device(device)
    if precision == "auto":
        precision = native_precision(chosen.type)
    torch.backends.cudnn.benchmark = True
    _keep_freed_memory()
    return Hardware(chosen, precision)


def choose_device(setting: str = "auto") -> torch.device:
    """Return the device asked for. `auto` passes over a GPU that PyTorch cannot use, and says why."""
    name = requested_device(setting)  # GPU workers name theirs, so as never to fall back to a CPU
    if name == "auto":
        name = _fastest_device()
    if name == "cuda" and cuda_problem():
        raise OcuflowError(f"the run requires device 'cuda', but {cuda_problem()}")
    if name == "mps" and not torch.backends.mps.is_available():
        raise OcuflowError("the run requires device 'mps', but PyTorch finds none on this machine")
    return torch.device(name)


def _fastest_device() -> str:
    if torch.cuda.device_count():
        if not cuda_problem():
            return "cuda"
        _say_once(f"Using the CPU, since {cuda_problem()}.")
    return "mps" if torch.backends.mps.is_available() else "cpu"


@cache
def _say_once(message: str) -> None:
    private.print(message)


def cuda_problem() -> str:
    """Return why PyTorch cannot use the visible GPUs, or nothing if it can. Every rank of a run finds the same."""
    count = torch.cuda.device_count()  # from NVML, which also counts the GPUs behind a driver that is too old
    build = f"PyTorch {torch.__version__}"
    if not count:
        return f"{build} finds none on this machine"
    if not torch.cuda.is_available():
        return (
            f"{build} cannot start CUDA {torch.version.cuda}, which most often means that the NVIDIA driver is too "
            "old. Update it, or install a PyTorch for the CUDA version that `nvidia-smi` shows"
        )
    if torch.version.hip:  # AMD's architectures are named otherwise
        return ""
    for index in range(count):
        major, minor = torch.cuda.get_device_capability(index)
        if not any(_runs_on(architecture, major, minor) for architecture in torch.cuda.get_arch_list()):
            return (
                f"{build} has no kernels for GPU {index}, {torch.cuda.get_device_name(index)} (sm_{major}{minor}). "
                "Install a PyTorch that has, or hide the card with CUDA_VISIBLE_DEVICES"
            )
    return ""


def _runs_on(architecture: str, major: int, minor: int) -> bool:
    """Return whether code for, say, `sm_80` runs on a card. Machine code needs its own major version; PTX does not."""
    built = divmod(int(re.sub(r"\D", "", architecture)), 10)
    return built <= (major, minor) and (architecture.startswith("compute_") or built[0] == major)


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
