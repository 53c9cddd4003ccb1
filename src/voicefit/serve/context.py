"""What the server's routes share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from voicefit.models import NoiseGate
from voicefit.serve.access import Access
from voicefit.serve.limits import Limits
from voicefit.store.library import Library

if TYPE_CHECKING:
    from voicefit.serve.engine import Engine


def _no_words(name: str) -> Sequence[str]:
    return ()


@dataclass
class Context:
    root: Path  # the store; a speaker's enrolment lies in `library.enrolment_folder(name)`
    base: str  # a hub id or a folder's absolute path
    library: Library
    engine: "Engine"
    access: Access
    limits: Limits
    device: str = "auto"
    precision: str = "auto"
    beam_size: int | None = None  # None: the model's default
    gate: NoiseGate | None = None
    words_for: Callable[[str], Sequence[str]] = _no_words  # a speaker's personal words; called in a thread

    @property
    def base_id(self) -> str:
        """The base's id as a `model`. It holds no path."""
        return self.engine.base.identity.public_name
