"""Faster products of few rows, in fp32 on a processor, where the time goes into reading the matrix.

Whisper was trained in fp16, so its matrices can be read at half the size with no change of value. FBGEMM widens
them as it multiplies, and adds in fp32.
"""

from collections.abc import Iterable
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from voicefit.models.compute import Compute

IS_AVAILABLE = torch.backends.quantized.engine in ("x86", "fbgemm")
_MOST_ROWS = 256  # with more, the arithmetic takes the time, and the usual kernel is better at that
# By the frozen weight, which every view shares. One that a method trains is another tensor, and is not here.
_packed: Any = WeakIdKeyDictionary()
_NOT_YET = object()


def halve(modules: Iterable[nn.Module], compute: Compute) -> None:
    """Lets those that are frozen linear layers use a half-size copy, which is made at its first use."""
    if compute.is_fp32_cpu and IS_AVAILABLE:
        for module in modules:
            if type(module) is nn.Linear:
                _packed[module.weight] = _NOT_YET
                module.forward = MethodType(_forward, module)  # type: ignore[method-assign]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    packed = None if torch.is_grad_enabled() or torch.compiler.is_exporting() else _packed.get(weight)
    if packed is None or x.numel() > _MOST_ROWS * x.shape[-1]:
        return nn.functional.linear(x, weight, bias)
    if packed is _NOT_YET:
        is_exact = torch.equal(weight.half().float(), weight)
        _packed[weight] = torch.ops.quantized.linear_prepack_fp16(weight, None) if is_exact else None
        return linear(x, weight, bias)
    output: Tensor = torch.ops.quantized.linear_dynamic_fp16(x, packed)
    return output if bias is None else output.add_(bias)


def _forward(layer: nn.Linear, x: Tensor) -> Tensor:
    return linear(x, layer.weight, layer.bias)
