"""What every adaptation method provides, once attached to a network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from voicefit.adapter_targets import Part, Role, Site
from voicefit.errors import some
from voicefit.recipe import Plan

PEFT_PREFIX = "base_model.model."  # before a module's path, in PEFT's files
Saved = tuple[Mapping[str, Tensor], Mapping[str, Any]]  # an adapter's tensors, and PEFT's configuration
_TARGETS: dict[str, tuple[Role, ...]] = {
    "output": ("output",),
    "query-value": ("query", "value"),
    "attention": ("query", "key", "value", "output"),
    "attention-ff": ("query", "key", "value", "output", "feed-forward"),
}


class Mismatch(Exception):
    """Saved tensors are not those of the method that is to take them."""


@dataclass(frozen=True)
class Attachment:
    """What a method's builder is given. It changes `network`, which is a view's, in place."""

    network: nn.Module
    sites: Sequence[Site]
    part_of: Callable[[str], Part | None]  # of a parameter; None for one that is never trained
    plan: Plan
    steps: int  # of training, for a method that has a schedule
    dtype: torch.dtype
    saved: Saved | None = None  # for a plan whose files give its shape

    def targets(self) -> list[Site]:
        """The projections that the plan names."""
        return self._in_parts(_TARGETS[self.plan.targets])

    def layers(self) -> list[Site]:
        return self._in_parts(("layer",))

    def _in_parts(self, roles: Sequence[Role]) -> list[Site]:
        return [site for site in self.sites if self.plan.parts in (site.part, "both") and site.role in roles]


class Method(ABC):
    sites: Sequence[Site]
    needs_config = False  # True: its tensors cannot be restored without its `peft_config`

    @abstractmethod
    def tensors(self) -> dict[str, Tensor]:
        """What an adapter file holds."""

    def restore(self, tensors: Mapping[str, Tensor], config: Mapping[str, Any]) -> None:
        """Takes exactly what `tensors()` gave."""
        own = self.tensors()
        require_same(own, tensors)
        for name, tensor in own.items():
            tensor.data.copy_(tensors[name])

    def merged(self) -> dict[str, Tensor]:
        """The base's tensors that the method changes, with the change folded in. Only if its row `merges`."""
        raise NotImplementedError

    def cast_for_decoding(self, dtype: torch.dtype) -> None:  # noqa: B027
        """It will only decode from now on, so it may keep its weights in the type they are multiplied in."""

    @abstractmethod
    def scale(self, strength: float) -> None:
        """Keeps this share of what the method changes in the base. Call it without gradients."""

    def undo_scale(self) -> None:  # noqa: B027
        """Undoes the last `scale` in weights that are not trained. The caller puts the trained ones back."""

    def peft_config(self) -> dict[str, Any] | None:
        """`adapter_config.json`, if stock PEFT can load this method."""
        return None

    def penalty(self) -> Tensor | None:
        """Added to each step's loss."""
        return None

    def after_step(self, step: int) -> None:  # noqa: B027
        """Called after the optimiser's step, while the gradients are still there. Steps count from 1."""

    def can_stop(self, step: int) -> bool:
        """Whether the weights after this step make a whole adapter."""
        return True

    def training_state(self) -> dict[str, Tensor]:
        """What, beyond the trained weights, a resumed run needs."""
        return {}

    def resume(self, state: Mapping[str, Tensor]) -> None:  # noqa: B027
        """Takes what `training_state` gave."""


def peft_alpha(plan: Plan) -> float:
    """An int where it is whole, as PEFT's configurations declare it."""
    return int(plan.alpha) if plan.alpha.is_integer() else plan.alpha


def require_same(expected: Mapping[str, Tensor], found: Mapping[str, Tensor]) -> None:
    if missing := sorted(expected.keys() - found.keys()):
        raise Mismatch(f"it lacks {some(missing, 2)}")
    if extra := sorted(found.keys() - expected.keys()):
        raise Mismatch(f"it has no place for {some(extra, 2)}")
    if reshaped := [name for name, tensor in expected.items() if tensor.shape != found[name].shape]:
        raise Mismatch(f"the shape is wrong in {some(reshaped, 2)}")
