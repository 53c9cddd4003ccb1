"""Plain LoRA, `W x + scale B A x`, saved under PEFT's names so that stock PEFT loads it."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from voicefit.adapter_targets import Site
from voicefit.adapters.method import PEFT_PREFIX, Attachment, Method, peft_alpha
from voicefit.recipe import Plan


class LoRALinear(nn.Module):
    def __init__(self, base_layer: nn.Linear, down: Tensor, up: Tensor, scale: float) -> None:
        """`down` is A, (rank, inputs), and `up` is B, (outputs, rank)."""
        super().__init__()
        self.base_layer, self.scale = base_layer, scale
        self.in_features, self.out_features = base_layer.in_features, base_layer.out_features
        self.down, self.up = nn.Parameter(down), nn.Parameter(up)

    @classmethod
    def from_linear(cls, linear: Any, rank: int, alpha: float) -> "LoRALinear":
        """Starts as PEFT's does: A at random and B at zero."""
        bound, device = 1 / math.sqrt(linear.in_features), linear.weight.device
        down = torch.empty(rank, linear.in_features).uniform_(-bound, bound).to(device)
        return cls(linear, down, torch.zeros(linear.out_features, rank, device=device), alpha / rank)

    def low_rank(self) -> tuple[Tensor, Tensor, float]:
        return self.down, self.up, self.scale

    def merged_weight(self) -> Tensor:
        return self.base_layer.weight.float().addmm(self.up.float(), self.down.float(), alpha=self.scale)

    def forward(self, x: Tensor) -> Tensor:
        rows, base = x.reshape(-1, x.shape[-1]), self.base_layer
        output: Tensor
        if torch.is_grad_enabled() and len(rows) > 2 * base.in_features:
            faster = base.gradient_product() if hasattr(base, "gradient_product") else None  # type: ignore[operator]
            output = _Folded.apply(rows, base.weight, base.bias, faster, self.down, self.scale * self.up)  # type: ignore[no-untyped-call]
        else:
            narrow = nn.functional.linear(rows, self.down)
            output = base(rows).addmm_(narrow, self.up.T.to(narrow.dtype), alpha=self.scale)
        return output.view(*x.shape[:-1], -1)


class _Folded(torch.autograd.Function):
    """With far more rows than the weight has columns, adding the update to the weight is the smaller job."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None, faster: Any, *factors: Tensor
    ) -> Tensor:
        ctx.faster = faster  # the base's own product of a gradient and its weight, or None
        rows, down, up = (each.to(weight.dtype) for each in (rows, *factors))
        ctx.save_for_backward(rows, weight, down, up)
        return nn.functional.linear(rows, weight.addmm(up, down), bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight, down, up = ctx.saved_tensors
        to_rows, narrow = None, gradient @ up
        if ctx.needs_input_grad[0]:
            to_rows = (
                ctx.faster(gradient).addmm_(narrow, down) if ctx.faster else gradient @ weight.addmm(up, down)
            )
        return to_rows, None, None, None, narrow.T @ rows, ((rows @ down.T).T @ gradient).T


class LoRA(Method):
    def __init__(self, network: nn.Module, sites: Sequence[Site], plan: Plan) -> None:
        self.sites, self._plan = sites, plan
        self._layers: dict[str, LoRALinear] = {}
        for site in sites:
            layer = LoRALinear.from_linear(network.get_submodule(site.path), plan.rank, plan.alpha)
            network.set_submodule(site.path, layer)
            self._layers[site.path] = layer

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{PEFT_PREFIX}{path}.{name}.weight": factor
            for path, layer in self._layers.items()
            for name, factor in (("lora_A", layer.down), ("lora_B", layer.up))
        }

    def scale(self, strength: float) -> None:
        for layer in self._layers.values():
            layer.up.mul_(strength)

    def merged(self) -> dict[str, Tensor]:
        return {f"{path}.weight": layer.merged_weight().detach() for path, layer in self._layers.items()}

    def cast_for_decoding(self, dtype: torch.dtype) -> None:
        for factor in self.tensors().values():
            factor.data = factor.data.to(dtype)

    def peft_config(self) -> dict[str, Any]:
        return {
            "peft_type": "LORA",
            "task_type": None,
            "r": self._plan.rank,
            "lora_alpha": peft_alpha(self._plan),
            "lora_dropout": 0.0,
            "bias": "none",
            "target_modules": list(self._layers),
            "inference_mode": True,
        }


def lora(to: Attachment) -> list[Method]:
    return [LoRA(to.network, to.targets(), to.plan)]
