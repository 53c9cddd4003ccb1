"""A faster forward pass for PEFT's plain LoRA layers."""

from typing import Any

import torch
from torch import Tensor, nn


def lora_factors(layer: Any) -> tuple[Tensor, Tensor, float]:
    (name,) = layer.scaling
    return layer.lora_A[name].weight, layer.lora_B[name].weight, layer.scaling[name]


def lora_forward(layer: Any, x: Tensor) -> Tensor:
    """PEFT's sum, without its further passes over the wide output."""
    rows, base = x.reshape(-1, x.shape[-1]), layer.base_layer
    down, up, scale = lora_factors(layer)
    output: Tensor
    if torch.is_grad_enabled() and type(base) is nn.Linear and len(rows) > 2 * base.in_features:
        output = _Folded.apply(rows, base.weight, base.bias, down, scale * up)  # type: ignore[no-untyped-call]
    else:
        narrow = nn.functional.linear(rows, down)
        output = base(rows).addmm_(narrow, up.T.to(narrow.dtype), alpha=scale)
    return output.view(*x.shape[:-1], -1)


class _Folded(torch.autograd.Function):
    """With far more rows than the weight has columns, adding the update to the weight is the smaller job."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None, *factors: Tensor) -> Tensor:
        rows, down, up = (each.to(weight.dtype) for each in (rows, *factors))
        ctx.save_for_backward(rows, weight, down, up)
        return nn.functional.linear(rows, weight.addmm(up, down), bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight, down, up = ctx.saved_tensors
        to_rows = gradient @ weight.addmm(up, down) if ctx.needs_input_grad[0] else None
        return to_rows, None, None, (gradient @ up).T @ rows, ((rows @ down.T).T @ gradient).T
