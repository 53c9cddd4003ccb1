"""The contract between a model family and a method: where to attach, and whose frames are whose."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Literal, Protocol, runtime_checkable

if TYPE_CHECKING:
    from torch import Tensor

Part = Literal["encoder", "decoder"]
Role = Literal["query", "key", "value", "output", "feed-forward", "layer"]


@dataclass(frozen=True)
class Site:
    """A linear projection or, with the role "layer", a whole block whose output is `width` wide."""

    path: str
    part: Part
    role: Role
    width: int


@runtime_checkable
class LowRankUpdate(Protocol):
    """A frozen projection plus `scale * up @ down`. Decoding can batch it with other adapters' on the same base."""

    def low_rank(self) -> tuple["Tensor", "Tensor", float]:
        """(down, up, scale)"""


@dataclass(frozen=True)
class Frames:
    """Where each clip lies among an encoder's activations, once those are flattened to (rows, width).

    This describes padded and packed batches alike. Rows outside every clip are padding.
    """

    starts: tuple[int, ...]
    lengths: tuple[int, ...]
    real: "Tensor | None" = None  # in their place, in an export: (clips, longest), false on padding

    @classmethod
    def packed(cls, lengths: Sequence[int]) -> "Frames":
        return cls((0, *accumulate(lengths[:-1])), tuple(lengths))

    @classmethod
    def padded(cls, lengths: Sequence[int], padded_length: int) -> "Frames":
        return cls(tuple(index * padded_length for index in range(len(lengths))), tuple(lengths))


# The frames pass through Transformers' own forward methods, which have no argument for them.
# A context variable keeps concurrent calls apart.
_frames: ContextVar[Frames | None] = ContextVar("frames", default=None)


@contextmanager
def using_frames(frames: Frames | None) -> Iterator[None]:
    token = _frames.set(frames)
    try:
        yield
    finally:
        _frames.reset(token)


def current_frames() -> Frames | None:
    return _frames.get()
