"""A base with an adapter on it: made fresh, saved, loaded strictly, or merged."""

import json
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from voicefit.adapter_targets import Part
from voicefit.adapters import (
    PEFT_PREFIX,
    Attachment,
    Method,
    Mismatch,
    Saved,
    attach,
    can_merge,
    quantization,
    require_same,
)
from voicefit.errors import VoicefitError
from voicefit.files import atomic_folder, file_digest, read_text, write_json
from voicefit.models import SpeechModel, find_checkpoint
from voicefit.recipe import Plan, Window
from voicefit.store.card import OWN_WEIGHTS, BaseIdentity, Card, damaged, note_location, read_card, write_card
from voicefit.store.hub import is_hub_id
from voicefit.store.model_card import write_model_card
from voicefit.store.peft_config import MERGE_INSTEAD, PEFT_CONFIG, PEFT_WEIGHTS
from voicefit.tensors import read_tensors, write_tensors

_seeding = threading.Lock()  # PyTorch has one generator for all threads


@dataclass(frozen=True)
class Adapted:
    model: SpeechModel  # a view of the base
    plan: Plan
    methods: tuple[Method, ...]

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: p for name, p in self.model.network.named_parameters() if p.requires_grad}

    def tensors(self) -> dict[str, Tensor]:
        own = {name: tensor for method in self.methods for name, tensor in method.tensors().items()}
        return own | self.model.new_parameters()

    @property
    def can_scale(self) -> bool:
        """New weights, such as a head, have no base to go back to."""
        return not self.model.new_parameters()

    @torch.no_grad()
    def scale(self, strength: float) -> None:
        """Multiplies the adapter's change to the base, which it would be at 0."""
        if strength != 1:
            for method in self.methods:
                method.scale(strength)
            self.model.refresh()

    @contextmanager
    def scaled(self, strength: float) -> Iterator[None]:
        """At that strength for a while, and then exactly as it was."""
        weights = list(self.trainable().values()) if strength != 1 else []
        kept = [weight.detach().to("cpu", copy=True) for weight in weights]
        self.scale(strength)
        yield
        for weight, values in zip(weights, kept, strict=True):
            weight.data.copy_(values)
        for method in self.methods if strength != 1 else ():
            method.undo_scale()
        self.model.refresh()

    def merged(self) -> dict[str, Tensor]:
        """The base's tensors that differ under this adapter. Load the base in fp32 to keep every digit."""
        if not can_merge(self.plan):
            raise VoicefitError(
                f"What the method {self.plan.method} trains cannot be merged into its base's weights. "
                "Keep it as an adapter, or train with --method lora."
            )
        own = {name: tensor for method in self.methods for name, tensor in method.merged().items()}
        return own | self.model.new_parameters()


def fresh_adapter(
    base: SpeechModel,
    plan: Plan,
    window: Window,
    vocabulary: tuple[str, ...] | None = None,
    seed: int = 0,
    steps: int = 2,
    saved: Saved | None = None,
) -> Adapted:
    """`saved` gives a LoRA of stock PEFT's its shape."""
    with _seeding, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = base.view(window, vocabulary)
        new = model.new_parameters()

        def part_of(parameter: str) -> Part | None:
            return None if parameter in new else model.part_of(parameter)

        methods = attach(
            Attachment(model.network, model.sites(), part_of, plan, steps, model.compute.dtype, saved)
        )
    for parameter in new.values():
        parameter.requires_grad_(True)
    model.network.eval()
    return Adapted(model, plan, tuple(methods))


def save_adapter(
    adapted: Adapted,
    folder: Path,
    language: str | None,
    recipe: Mapping[str, Any],
    data_digest: str,
    strength: float = 1.0,
) -> None:
    """`strength` is the one that the weights are at."""
    model, tensors = adapted.model, adapted.tensors()
    base = model.identity.model_copy(update={"name": model.identity.shared_name})
    note_location(base.name, model.identity.name)
    pure = len(adapted.methods) == 1 and not model.new_parameters()
    config = adapted.methods[0].peft_config() if pure or adapted.methods[0].needs_config else None
    with atomic_folder(folder) as scratch:
        write_tensors(scratch / (PEFT_WEIGHTS if pure and config else OWN_WEIGHTS), tensors)
        if config:
            write_json(scratch / PEFT_CONFIG, config | _origin(model.identity))
        card = Card(
            voicefit_version=metadata.version("voicefit"),
            base=base,
            plan=adapted.plan,
            sites=tuple(site.path for method in adapted.methods for site in method.sites),
            quantization=quantization(adapted.plan),
            window=model.window,
            language=language,
            vocabulary=model.vocabulary,
            files={path.name: file_digest(path) for path in sorted(scratch.iterdir())},
            recipe=_without_names({**recipe, "base": base.name}),
            data_digest=data_digest,
            strength=strength,
            verdict=None,
        )
        write_card(scratch, card)
        write_model_card(scratch, card)


def _origin(base: BaseIdentity) -> dict[str, Any]:
    """What `AutoPeftModel` needs to load the base."""
    classes = find_checkpoint(base.name, base.revision).config.get("architectures")
    mapping = classes and {"base_model_class": classes[0], "parent_library": "transformers"}
    return {"base_model_name_or_path": base.shared_name, "revision": base.revision, "auto_mapping": mapping}


def _without_names(recipe: dict[str, Any]) -> dict[str, Any]:
    """The target's file and an embedder's folder are the recipe's only other paths. A filter may name speakers."""
    select = dict(recipe.get("select", {}))
    select.pop("target", None)
    select.pop("where", None)
    if Path(select.get("embedding", "")).expanduser().is_dir():
        select.pop("embedding", None)
    return recipe | ({"select": select} if select else {})


def read_adapter(base: SpeechModel, folder: Path) -> tuple[Card, dict[str, Tensor], dict[str, Any]]:
    """The card, the tensors and PEFT's configuration, once they are found whole and to be for this base."""
    card = read_card(folder)
    if not card.base.digest:
        card = _bound(card, base, folder)
    if card.base.digest != base.identity.digest:
        raise VoicefitError(
            f"The adapter {folder} was trained on {card.base.public_name} (weights {card.base.digest[:12]}), and "
            f"{base.identity.public_name} has other weights ({base.identity.digest[:12]}). Give the base it was "
            "trained on, or leave the base out so that the adapter's own is loaded."
        )
    note_location(card.base.name, base.identity.name)  # a base that has moved need be given only once
    tensors, _ = read_tensors(folder / (PEFT_WEIGHTS if PEFT_WEIGHTS in card.files else OWN_WEIGHTS))
    if not all(tensor.float().sum().isfinite() for tensor in tensors.values()):
        raise damaged(folder, "it holds values that are not numbers")
    try:
        config = dict(json.loads(read_text(folder / PEFT_CONFIG))) if PEFT_CONFIG in card.files else {}
    except (ValueError, TypeError) as error:
        raise damaged(folder, f"{PEFT_CONFIG} is not a JSON object") from error
    return card, tensors, config


def _bound(card: Card, base: SpeechModel, folder: Path) -> Card:
    """PEFT keeps only a base's name, so a hub id can be compared with a hub id, and a folder with a folder."""
    named, own = card.base.name, base.identity
    if own.revision is None:
        is_other = bool(named) and os.path.isdir(named) and not Path(named).samefile(own.name)  # noqa: PTH112
    else:
        is_other = is_hub_id(named) and named.lower() != own.name.lower()
    if is_other:
        raise VoicefitError(
            f"The adapter {folder} was made for {named}, not {own.public_name}. Give that base. If they are the "
            f"same model, correct base_model_name_or_path in its {PEFT_CONFIG}."
        )
    if not base.can_decode:
        raise VoicefitError(f"{own.public_name} has no head, so {folder} has no alphabet. {MERGE_INSTEAD}")
    public = own.model_copy(update={"name": own.public_name})
    version = metadata.version("voicefit")
    return card.model_copy(update={"base": public, "language": base.language, "voicefit_version": version})


def load_adapter(base: SpeechModel, folder: Path, window: str | None = None) -> tuple[Adapted, Card]:
    """`window` is "short" or "full", in place of the kind that the adapter was trained with."""
    card, tensors, config = read_adapter(base, folder)
    policy = card.window.model_copy(update={"kind": window or card.window.kind})
    try:
        adapted = fresh_adapter(base, card.plan, policy, card.vocabulary, saved=(tensors, config))
    except Mismatch as error:
        raise damaged(folder, str(error)) from error
    except torch.OutOfMemoryError:
        raise
    except (ValueError, ArithmeticError, RuntimeError) as error:
        raise damaged(folder, "its card describes no adapter that fits the base") from error
    restore(adapted, folder, tensors, config)
    adapted.model.network.eval().requires_grad_(False)
    for method in adapted.methods:
        method.cast_for_decoding(base.compute.dtype)
    return adapted, card


def restore(adapted: Adapted, folder: Path, tensors: dict[str, Tensor], config: Mapping[str, Any]) -> None:
    """Puts what `read_adapter` gave into a fresh adapter of the same plan."""
    try:
        new = adapted.model.new_parameters()
        require_same(new, {name: tensors[name] for name in new if name in tensors})
        for name, parameter in new.items():
            parameter.data.copy_(tensors.pop(name))
        *others, last = adapted.methods
        for method in others:  # LoRA's half of a combined adapter
            method.restore({n: tensors.pop(n) for n in list(tensors) if n.startswith(PEFT_PREFIX)}, config)
        last.restore(tensors, config)
    except Mismatch as error:
        raise damaged(folder, str(error)) from error
