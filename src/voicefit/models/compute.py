"""The device and the precision that a model runs in."""

import ctypes
import os
import platform
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from voicefit.errors import VoicefitError, unknown

# On a processor, PyTorch keeps a compiled kernel for each shape it has seen, 1,024 by default. Clips come in
# every length, so these pile up to gigabytes, and are quick to make again. It reads these at first use.
for _cache in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
    os.environ.setdefault(_cache, "96")


@dataclass(frozen=True)
class Compute:
    device: torch.device
    dtype: torch.dtype  # of matrix products; norms, residuals and trained weights stay in fp32

    def __str__(self) -> str:
        return f"{self.device.type}, {self.precision}"

    @property
    def precision(self) -> str:
        return "bf16" if self.dtype == torch.bfloat16 else "fp32"

    @property
    def is_fp32_cpu(self) -> bool:
        """Elsewhere, padding a clip to its neighbours' length can change its rounding enough to change its text."""
        return (self.device.type, self.dtype) == ("cpu", torch.float32)

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def reuse_freed_memory(self) -> None:
        """glibc hands each step's activations back to the system, and the next step pays to map them again."""
        if self.device.type == "cpu" and platform.libc_ver()[0] == "glibc":
            trim_threshold, top_pad, most_mappings = -1, -2, -4
            for option, size in ((trim_threshold, 2**31 - 1), (top_pad, 2**26), (most_mappings, 0)):
                ctypes.CDLL(None).mallopt(option, size)

    def used_bytes(self) -> int:
        """What this process holds on the device just now."""
        if self.device.type == "cuda":
            return torch.cuda.memory_reserved(self.device)
        if self.device.type == "mps":
            return torch.mps.driver_allocated_memory()
        return int(psutil.Process().memory_info().rss)

    def memory_bytes(self) -> int:
        if self.device.type == "cuda":
            return int(torch.cuda.get_device_properties(self.device).total_memory)
        return int(psutil.virtual_memory().total)


def sent(values: torch.Tensor | Sequence[Any], device: torch.device) -> torch.Tensor:
    """A plain copy to a GPU would wait for all the work that is queued on it."""
    tensor = torch.as_tensor(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def choose_compute(device: str = "auto", precision: str = "auto") -> Compute:
    """The fastest device present, in bf16 where its hardware has instructions for that."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if device == "auto":
        device = next(kind for kind, found in present.items() if found)
    kind, _, index = device.partition(":")
    if kind not in present or not (index or "0").isdigit():
        raise unknown("device", device, ["auto", *present, "cuda:N"])
    if not present[kind] or (kind == "cuda" and int(index or 0) >= torch.cuda.device_count()):
        raise VoicefitError(f"PyTorch finds no {device} device on this machine. Choose the device 'auto'.")
    if precision not in ("auto", "bf16", "fp32"):
        raise unknown("precision", precision, ["auto", "bf16", "fp32"])
    bf16 = _is_fast_in_bf16(kind) if precision == "auto" else precision == "bf16"
    return Compute(torch.device(device), torch.bfloat16 if bf16 else torch.float32)


def _is_fast_in_bf16(kind: str) -> bool:
    if kind == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return kind == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
