"""Clips' embeddings, read from disk a block at a time, as directions from the middle of the pool."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]
Indices = NDArray[np.intp]

_BLOCK_BYTES = 2**19  # stays in the processor's cache while it is worked on
CENTRE_SAMPLE = 10_000  # clips


@dataclass(frozen=True)
class Vectors:
    """Clip `i` is row `places[i]` of `stored`, less `centre`, at unit length."""

    stored: Matrix  # usually a memory map
    places: Indices
    centre: Matrix | float = 0.0

    def __len__(self) -> int:
        return len(self.places)

    def centred(self) -> "Vectors":
        """What all clips share says nothing, and would make every cosine nearly 1."""
        sample = self.stored[self.places[spread(len(self), CENTRE_SAMPLE)]]
        return Vectors(self.stored, self.places, sample.mean(0, dtype=np.float64).astype(np.float32))

    def rows(self, clips: Indices | slice = slice(None)) -> Matrix:
        return unit(self._shifted(clips))

    def similarities(self, directions: Matrix) -> Matrix:
        """The cosine of each of these unit vectors with every clip: (directions, clips)."""
        found = np.empty((len(directions), len(self)), np.float32)
        size = max(64, _BLOCK_BYTES // self.stored[:1].nbytes)
        for start in range(0, len(self), size):
            block = self._shifted(slice(start, start + size))
            np.divide(directions @ block.T, _lengths(block), out=found[:, start : start + size])
        return found

    def _shifted(self, clips: Indices | slice) -> Matrix:
        block = self.stored.take(self.places[clips], axis=0)
        block -= self.centre
        return block


def unit(rows: Matrix) -> Matrix:
    return rows / _lengths(rows)[:, None]


def spread(count: int, most: int) -> Indices:
    """At most `most` of `count` places, drawn evenly and the same every time."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def _lengths(rows: Matrix) -> Matrix:
    lengths: Matrix = np.sqrt(np.vecdot(rows, rows)).clip(min=1e-12)
    return lengths
