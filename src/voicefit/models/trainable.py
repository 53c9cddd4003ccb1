"""What training needs of a model: `collate` on the CPU, then a pure `forward` on the device."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from voicefit.adapter_targets import current_frames, using_frames
from voicefit.audio import SAMPLE_RATE, Samples
from voicefit.models.compute import Compute, to_device

_CACHED_LOGITS = 2**18


@dataclass(frozen=True)
class Example:
    """A clip to learn from. `mask(bins, frames)` gives the features that SpecAugment hides."""

    samples: Samples
    text: str
    language: str | None = None
    mask: Callable[[int, int], NDArray[np.bool_]] | None = None
    cut_window: bool = False  # Whisper hears it with no silence after its window


@dataclass(frozen=True)
class Batch:
    """A family's features and labels. `to` moves tensors, lists and batches; a tuple stays on the CPU."""

    def to(self, device: torch.device) -> Self:
        def moved(value: Any) -> Any:
            if isinstance(value, list):
                return [moved(item) for item in value]
            if isinstance(value, Batch):
                return value.to(device)
            return to_device(value, device) if isinstance(value, Tensor) else value

        return replace(self, **{name: moved(value) for name, value in vars(self).items()})

    def for_teacher(self) -> Self:
        """The batch as the teacher takes it, without the distortions that are only for the student."""
        return self


class Trainable(Protocol):
    compute: Compute
    max_clip_s: float
    refresh_steps: int = 1  # training steps between calls of `refresh`

    @abstractmethod
    def label_count(self, text: str, language: str | None) -> int:
        """The number of terms that this text adds to the loss."""

    @abstractmethod
    def label_fault(self, text: str, language: str | None, duration_s: float) -> str | None:
        """Why a clip of this length cannot be trained on this text, if it cannot."""

    @abstractmethod
    def collate(self, examples: Sequence[Example], training: bool = False) -> Batch:
        """Features and tokens, on the CPU. It reads no weight, so another thread may run it during a step."""

    @abstractmethod
    def forward(self, batch: Any) -> Tensor:
        """Each clip's negative log-likelihood, summed over its labels: shape (clips,), whatever its batch."""

    @abstractmethod
    def activation_bytes_per_s(self) -> float:
        """A rough upper estimate of what training keeps for one second of audio."""

    def loss(self, examples: Sequence[Example]) -> Tensor:
        return self.forward(self.collate(examples).to(self.compute.device))

    def text_losses(self, samples: Samples, texts: Sequence[str], language: str | None) -> Tensor:
        """The `loss` of one clip with each of many texts. A family may encode the clip only once for them."""
        return torch.cat([self.loss([Example(samples, text, language)]) for text in texts])

    def computed_s(self, samples: int) -> float:
        """The audio that the encoder computes for a clip, with any padding of its own."""
        return samples / SAMPLE_RATE + 0.5

    def set_training(self, training: bool) -> None:
        """A pretrained base stays in evaluation mode: no LayerDrop, and no drift in BatchNorm."""

    def trained_buffers(self) -> dict[str, Tensor]:
        """Statistics that training changes. Only a model trained from scratch has any."""
        return {}

    def refresh(self) -> None:
        """Forgets whatever was computed from weights that have since changed."""


@runtime_checkable
class TokenModel(Trainable, Protocol):
    """A model that predicts each token from those before it."""

    tokens: Any  # with `encode(text)`

    @abstractmethod
    def label_logits(self, batch: Any) -> Tensor:
        """What `forward` scores: (labels, tokens), by clip. Each clip's last are its text and the end."""


@dataclass(frozen=True)
class Labels(Batch):
    """The tokens that a `TokenModel` must predict, for all clips of a batch."""

    ids: Tensor  # (labels,)
    clips: Tensor  # (clips, labels): 1 where the label is that clip's

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> Self:
        owners = torch.tensor([clip for clip, row in enumerate(rows) for _ in row])
        ids = torch.tensor([token for row in rows for token in row])
        return cls(ids, (torch.arange(len(rows))[:, None] == owners).float())

    def losses(self, logits: Tensor) -> Tensor:
        """Each clip's summed cross-entropy."""
        return (self.clips * token_losses(logits, self.ids)).sum(1)


def token_losses(logits: Tensor, targets: Tensor) -> Tensor:
    """Each row's cross-entropy for a token's id or, where `targets` are a teacher's logits, its KL divergence."""
    losses: Tensor = _TokenLosses.apply(logits, targets, torch.is_grad_enabled())  # type: ignore[no-untyped-call]
    return losses


class _TokenLosses(torch.autograd.Function):
    """The gradient is the difference of two distributions, so it is taken along with the loss. A few rows at a
    time are widened to fp32, and stay in a CPU's cache: a vocabulary has 50,000 tokens or more."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, wants_gradient: bool) -> Tensor:
        size = max(1, _CACHED_LOGITS // logits.shape[1]) if logits.is_cpu else len(logits)
        gradient, losses = torch.empty_like(logits), []
        for block, target, out in zip(
            *(each.split(size) for each in (logits, targets, gradient)), strict=True
        ):
            wide = block.float()
            own = wide.log_softmax(1)
            if target.is_floating_point():
                taught = target.float()
                chances = taught.softmax(1)
                losses.append(taught.log_softmax(1).sub_(own).mul_(chances).sum(1))
                out.copy_(wide.softmax(1).sub_(chances))
            else:
                chosen = own.gather(1, target[:, None])
                losses.append(-chosen[:, 0])
                if wants_gradient:
                    out.copy_(wide.softmax(1)).scatter_(1, target[:, None], chosen.expm1().to(out.dtype))
        ctx.save_for_backward(gradient)
        return torch.cat(losses)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (to_logits,) = ctx.saved_tensors
        return to_logits * gradient[:, None].to(to_logits.dtype), None, None


_checkpointing: ContextVar[Compute | None] = ContextVar("checkpointing", default=None)


@contextmanager
def activation_checkpointing(compute: Compute) -> Iterator[None]:
    """Layers that run within this compute their activations again in the backward pass, instead of keeping them."""
    token = _checkpointing.set(compute)
    try:
        yield
    finally:
        _checkpointing.reset(token)


def run_layer(layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
    """How every family calls its layers, so that `activation_checkpointing` reaches them."""
    if not torch.is_grad_enabled() or (compute := _checkpointing.get()) is None:
        return layer(*args, **kwargs)
    frames = current_frames()  # gone by the time of the backward pass

    def run(*inputs: Any) -> Any:
        compute.follow_cpu_seed()
        with using_frames(frames):
            return layer(*inputs, **kwargs)

    return checkpoint(run, *args, use_reentrant=False)
