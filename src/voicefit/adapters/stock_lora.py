"""A LoRA that stock PEFT made, in whatever shape its files have.

On a site it is our own LoRA or DoRA, and can be trained on. All else that it holds (LoRA on a convolution, an
embedding or a head, `modules_to_save`, biases) becomes a fixed weight of the view. A family may read such a weight
without calling its module, so a wrapper there would be bypassed.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from voicefit.adapters.lora import LoRA
from voicefit.adapters.method import PEFT_PREFIX, Attachment, Method, Mismatch
from voicefit.errors import VoicefitError, some
from voicefit.store.peft_config import MERGE_INSTEAD, LoraConfig, checked_lora_config

_FACTOR = re.compile(r"(?P<path>.+)\.lora_(?:embedding_)?(?P<kind>A|B|magnitude_vector)(?:\.weight)?")
_MAGNITUDE = "magnitude_vector"


class StockLoRA(Method):
    def __init__(self, to: Attachment, tensors: Mapping[str, Tensor], config: Mapping[str, Any]) -> None:
        self._values, self._config = config, checked_lora_config(config)
        self._base = dict(to.network.named_parameters(remove_duplicate=False))
        self._factors: dict[str, dict[str, str]] = defaultdict(dict)  # by module and kind, a name in the file
        self._whole: dict[str, str] = {}  # by parameter, the name in the file that takes its place
        for key, tensor in tensors.items():
            self._sort(key, tensor, to.network)
        if not self._factors:
            raise Mismatch("it holds no LoRA")
        for path in self._factors:
            self._check(path, tensors)

        self.sites = [site for site in to.sites if site.path in self._factors]
        trained = {key for site in self.sites for key in self._factors.pop(site.path).values()}
        self._fixed = {key: tensor for key, tensor in tensors.items() if key not in trained}
        self._share = self._last_share = 1.0  # of the fixed weights' change
        self._own = self._install(to.network)
        self._write_fixed()
        self._inner = _on_sites(replace(to, sites=self.sites), self._config)
        for method in self._inner:
            method.restore({key: tensors[key] for key in method.tensors().keys() & tensors.keys()}, {})

    def _sort(self, key: str, tensor: Tensor, network: nn.Module) -> None:
        name = key.removeprefix(PEFT_PREFIX).replace(".base_layer.", ".")
        if ".original_module." in name or ".modules_to_save." in name:
            return  # with `bias`, PEFT also saves a copied module's biases under names that it then ignores
        if factor := _FACTOR.fullmatch(name):
            self._factors[factor["path"]][factor["kind"]] = key
            return
        own = self._base[name] if name in self._base else dict(network.named_buffers()).get(name)
        if own is None or own.shape != tensor.shape:
            raise _no_place(name)
        if torch.equal(tensor.to(own), own):
            return
        if name not in self._base:
            raise VoicefitError(
                f"The adapter changes the statistic {name}, which stays frozen. {MERGE_INSTEAD}"
            )
        is_copy = self._config.copies(name)
        # PEFT loads any but a copy into the base's own tensor, and so into all that are tied to it.
        for other in [name] if is_copy else self._tied(name):
            if is_copy or not self._config.copies(other):
                self._whole[other] = key

    def _check(self, path: str, tensors: Mapping[str, Tensor]) -> None:
        config, keys = self._config, self._factors[path]
        if f"{path}.weight" not in self._base:
            raise _no_place(path)
        if keys.keys() != {"A", "B", *[_MAGNITUDE] * config.use_dora} or not config.targets(path):
            raise Mismatch(f"its tensors for {path} are not those that its configuration describes")
        shape, rank = self._base[f"{path}.weight"].shape, config.rank(path)
        if _is_embedding(keys):
            if config.use_dora:
                raise VoicefitError(f"The adapter has DoRA on the embedding {path}. {MERGE_INSTEAD}")
            shape = torch.Size(reversed(shape))
        if len(tensors[keys["A"]]) != rank:
            raise Mismatch(f"the rank of {path} is not {rank}, as its configuration says")
        sizes = {"A": rank * shape[1:].numel(), "B": rank * shape[0], _MAGNITUDE: shape[0]}
        if any(tensors[key].numel() != sizes[kind] for kind, key in keys.items()):
            raise _no_place(path)

    def _tied(self, name: str) -> list[str]:
        return [other for other, parameter in self._base.items() if parameter is self._base[name]]

    def _install(self, network: nn.Module) -> dict[str, nn.Parameter]:
        """Gives the view a parameter of its own for each fixed weight."""
        names = sorted({*self._whole, *(f"{path}.weight" for path in self._factors)})
        own = {name: _frozen(torch.empty_like(self._base[name])) for name in names}
        for name, parameter in own.items():
            path, _, attribute = name.rpartition(".")
            module = network.get_submodule(path)
            setattr(module, attribute, parameter)
            if isinstance(module, nn.Linear) and f"{path}.weight" not in own:
                # With the base's own weight, a packed layer would go on using the base's bias.
                module.weight = _frozen(module.weight.data)
        return own

    def _fixed_tensors(self) -> dict[str, Tensor]:
        """As a file holds them at the present strength."""
        tensors, share = dict(self._fixed), self._share
        if share == 1:
            return tensors
        for name, key in self._whole.items():
            tensors[key] = self._base[name].cpu().float().lerp(self._fixed[key].float(), share)
        for path, keys in self._factors.items():
            tensors[keys["B"]] = share * tensors[keys["B"]].float()
            if _MAGNITUDE in keys:
                key = keys[_MAGNITUDE]
                lengths = self._base[f"{path}.weight"].cpu().float().flatten(1).norm(dim=1)
                tensors[key] = lengths.view_as(tensors[key]).lerp(tensors[key].float(), share)
        return tensors

    def _write_fixed(self) -> None:
        tensors = self._fixed_tensors()
        for name, parameter in self._own.items():
            value = (tensors[self._whole[name]] if name in self._whole else self._base[name]).cpu().float()
            path, _, attribute = name.rpartition(".")
            if attribute == "weight" and (keys := self._factors.get(path)):
                down, up = (tensors[keys[kind]].float().flatten(1) for kind in "AB")
                change = self._config.scale(path) * up @ down
                rows = value.flatten(1) + (change.T if _is_embedding(keys) else change)
                if key := keys.get(_MAGNITUDE):
                    rows *= tensors[key].float().view(-1, 1) / rows.norm(dim=1, keepdim=True)
                value = rows.view_as(value)
            parameter.data.copy_(value)

    def tensors(self) -> dict[str, Tensor]:
        return self._fixed_tensors() | {k: v for method in self._inner for k, v in method.tensors().items()}

    def restore(self, tensors: Mapping[str, Tensor], config: Mapping[str, Any]) -> None:
        """It was built from them."""

    def scale(self, strength: float) -> None:
        for method in self._inner:
            method.scale(strength)
        self._last_share, self._share = self._share, self._share * strength
        self._write_fixed()

    def undo_scale(self) -> None:
        self._share = self._last_share
        self._write_fixed()

    def cast_for_decoding(self, dtype: torch.dtype) -> None:
        for method in self._inner:
            method.cast_for_decoding(dtype)

    def merged(self) -> dict[str, Tensor]:
        for name, parameter in self._own.items():
            if apart := [
                n for n in self._tied(name) if not torch.equal(self._own.get(n, self._base[n]), parameter)
            ]:
                raise VoicefitError(
                    f"The adapter changes {name} and not {some(apart)} alike, and its base keeps them as one "
                    "tensor. So it cannot be merged: run it in voicefit, or export it to ONNX."
                )
        return {**self._own, **{k: v for method in self._inner for k, v in method.merged().items()}}

    def peft_config(self) -> dict[str, Any]:
        return {**self._values, "task_type": None, "init_lora_weights": True, "inference_mode": True}


def _on_sites(to: Attachment, config: LoraConfig) -> list[Method]:
    ranks = {site.path: config.rank(site.path) for site in to.sites}
    alphas = {path: float(config.scale(path) * rank) for path, rank in ranks.items()}
    if config.use_dora and to.sites:
        from voicefit.adapters.peft_methods import dora

        every = to.plan.model_copy(update={"parts": "both", "targets": "attention-ff"})
        return dora(replace(to, plan=every), rank_pattern=ranks, alpha_pattern=alphas)
    shapes = ({"rank": ranks[site.path], "alpha": alphas[site.path]} for site in to.sites)
    return [
        LoRA(to.network, [site], to.plan.model_copy(update=shape))
        for site, shape in zip(to.sites, shapes, strict=True)
    ]


def _is_embedding(keys: Mapping[str, str]) -> bool:
    return "lora_embedding" in keys["A"]


def _frozen(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor, requires_grad=False)


def _no_place(name: str) -> VoicefitError:
    return VoicefitError(
        f"The adapter changes {name}, and the base has no such weight of that size. Give the base that it was "
        f"trained on. If its training changed the vocabulary or the head: {MERGE_INSTEAD}"
    )
