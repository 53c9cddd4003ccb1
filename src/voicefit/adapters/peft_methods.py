"""The methods that PEFT implements, saved in PEFT's own format."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from voicefit.adapters.method import Attachment, Method, Mismatch, peft_alpha, require_same
from voicefit.adapters.nf4 import import_bitsandbytes_offline, quantize
from voicefit.errors import VoicefitError

import_bitsandbytes_offline()
import peft  # noqa: E402

_NAME = "default"


class PeftMethod(Method):
    def __init__(self, to: Attachment, kind: Any, linear_in: Sequence[str], **settings: Any) -> None:
        """`linear_in` names the weights that the update is linear in. All but DoRA's magnitudes start at zero."""
        self.sites, self._network, self._linear_in = to.targets(), to.network, linear_in
        self._config = kind(target_modules=[site.path for site in self.sites], **settings)
        network: Any = to.network
        self._peft: Any = peft.get_peft_model(network, self._config)  # changes the network in place
        for site in self.sites:  # autocast would only undo that cast
            network.get_submodule(site.path).cast_input_dtype_enabled = to.dtype != torch.bfloat16
        self._magnitudes = {n: p.detach().clone() for n, p in network.named_parameters() if "magnitude" in n}

    def tensors(self) -> dict[str, Tensor]:
        state: dict[str, Tensor] = peft.get_peft_model_state_dict(
            self._peft, self._peft.state_dict(), save_embedding_layers=False
        )
        return state

    def restore(self, tensors: Mapping[str, Tensor], config: Mapping[str, Any]) -> None:
        require_same(self.tensors(), tensors)  # PEFT only warns
        peft.set_peft_model_state_dict(self._peft, dict(tensors))

    def scale(self, strength: float) -> None:
        for name, weight in self._network.named_parameters():
            if any(f".{kind}." in name for kind in self._linear_in):
                weight.mul_(strength).add_(self._magnitudes.get(name, 0), alpha=1 - strength)

    def merged(self) -> dict[str, Tensor]:
        weights = {}
        for site in self.sites:
            layer: Any = copy.deepcopy(self._network.get_submodule(site.path)).float()
            layer.merge()
            weights[f"{site.path}.weight"] = layer.get_base_layer().weight.detach()
        return weights

    def peft_config(self) -> dict[str, Any]:
        return dict(self._config.to_dict()) | {
            "target_modules": [site.path for site in self.sites],
            "inference_mode": True,
        }


class AdaLora(PeftMethod):
    """Starts at one and a half times the rank, and prunes to that rank on average."""

    needs_config = True
    _SCORES = ("ipt", "exp_avg_ipt", "exp_avg_unc")

    def penalty(self) -> Tensor:
        """The orthogonality term. PEFT adds it only inside a forward method that is never reached."""
        norms = []
        for site in self.sites:
            layer: Any = self._network.get_submodule(site.path)
            for factor in (layer.lora_A[_NAME], layer.lora_B[_NAME].T):
                norms.append((factor @ factor.T - torch.eye(len(factor), device=factor.device)).norm())
        penalty: Tensor = self._config.orth_reg_weight * torch.stack(norms).mean()
        return penalty

    def after_step(self, step: int) -> None:
        self._peft.base_model.update_and_allocate(step)

    def can_stop(self, step: int) -> bool:
        return bool(step >= self._config.total_step - self._config.tfinal)  # the ranks are settled

    def restore(self, tensors: Mapping[str, Tensor], config: Mapping[str, Any]) -> None:
        self._config.rank_pattern = config.get("rank_pattern")
        try:
            super().restore(tensors, config)
        except (KeyError, IndexError, AttributeError) as error:
            raise Mismatch("its ranks do not fit its tensors") from error

    def training_state(self) -> dict[str, Tensor]:
        allocator = self._peft.base_model.rankallocator
        state = {f"{kind}:{k}": v for kind in self._SCORES for k, v in getattr(allocator, kind).items()}
        return state | {f"ranks:{k}": torch.tensor(v) for k, v in (self._config.rank_pattern or {}).items()}

    def resume(self, state: Mapping[str, Tensor]) -> None:
        device, ranks = next(self._network.parameters()).device, {}
        for key, tensor in state.items():
            kind, _, name = key.partition(":")
            if kind == "ranks":
                ranks[name] = tensor.tolist()
            else:
                getattr(self._peft.base_model.rankallocator, kind)[name] = tensor.to(device)
        self._config.rank_pattern = ranks or None


class VbLora(PeftMethod):
    def scale(self, strength: float) -> None:
        for name, weight in self._network.named_parameters():
            if "vblora_vector_bank" in name:  # both factors are drawn from it
                weight.mul_(math.sqrt(strength))


def dora(to: Attachment, **patterns: Mapping[str, float]) -> list[Method]:
    settings = {"r": to.plan.rank, "lora_alpha": peft_alpha(to.plan), "use_dora": True, **patterns}
    return [PeftMethod(to, peft.LoraConfig, ["lora_B", "lora_magnitude_vector"], **settings)]


def qlora(to: Attachment) -> list[Method]:
    quantize(to.network, to.sites, to.dtype)
    return [PeftMethod(to, peft.LoraConfig, ["lora_B"], r=to.plan.rank, lora_alpha=peft_alpha(to.plan))]


def adalora(to: Attachment) -> list[Method]:
    if to.steps < 2:
        raise VoicefitError("AdaLoRA needs at least two steps to choose its ranks. Give more epochs.")
    settled = max(2, to.steps // 2)  # the step after which ranks no longer change
    settings = {
        "init_r": math.ceil(1.5 * to.plan.rank),
        "target_r": to.plan.rank,
        "lora_alpha": peft_alpha(to.plan),
        "total_step": to.steps,
        "tinit": min(max(2, settled // 5), settled - 1),
        "tfinal": to.steps - settled,
        "deltaT": max(1, min(10, to.steps // 20)),
    }
    return [AdaLora(to, peft.AdaLoraConfig, ["lora_E"], **settings)]


def loha(to: Attachment) -> list[Method]:
    return [PeftMethod(to, peft.LoHaConfig, ["hada_w2_b"], r=to.plan.rank, alpha=peft_alpha(to.plan))]


def vera(to: Attachment) -> list[Method]:
    return [PeftMethod(to, peft.VeraConfig, ["vera_lambda_b"], r=to.plan.rank)]


def vb_lora(to: Attachment) -> list[Method]:
    layers: list[Any] = [to.network.get_submodule(site.path) for site in to.targets()]
    length = math.gcd(256, *(n for layer in layers for n in (layer.in_features, layer.out_features)))
    method = VbLora(to, peft.VBLoRAConfig, [], r=to.plan.rank, vector_length=length, num_vectors=60)
    _start_at_zero(to.network)
    return [method]


@torch.no_grad()
def _start_at_zero(network: nn.Module) -> None:
    """VB-LoRA draws both factors from one random bank, so it would not start as the base. Let B draw zeros."""
    for name, weight in network.named_parameters():
        if "vblora_vector_bank" in name:
            weight[: len(weight) // 2] = 0
        elif "vblora_logits" in name:
            zeros, others = weight.chunk(2, dim=-1)
            (zeros if "logits_B" in name else others).add_(1.0)
