"""Embeddings on disk, by the sound that they are of. Each embedder has a folder, which only grows.

`vectors` holds rows of little-endian float32, and `keys` the SHA-256 of each row's decoded audio. A row
counts once its key is written, which is after the row is safely on disk; so a kill costs only the last few.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock

from voicefit.files import writing
from voicefit.progress import Update
from voicefit.selection.vectors import Matrix, Vectors
from voicefit.store.private import private_folder

_KEY_BYTES = 32
_SAVED_AT_ONCE = 64


class EmbeddingCache:
    def __init__(self, folder: Path, width: int) -> None:
        self._folder, self._width = folder, width
        self._keys, self._vectors = folder / "keys", folder / "vectors"
        self._places: dict[bytes, int] = {}
        self._count = 0
        with writing(private_folder(folder)):
            for path in (self._keys, self._vectors):
                path.touch(mode=0o600)  # an embedding can identify its speaker
        self._lock = FileLock(folder / "lock")

    def missing(self, digests: Sequence[str]) -> list[int]:
        """The places of those digests that have no vector yet."""
        with writing(self._folder), self._lock:
            self._catch_up()
        return [index for index, digest in enumerate(digests) if bytes.fromhex(digest) not in self._places]

    def vectors(self, digests: Sequence[str], embed: Callable[[int], Matrix], update: Update) -> Vectors:
        """A vector for each digest. `embed(i)` makes the one for `digests[i]`, where it is not yet stored."""
        missing = [(bytes.fromhex(digests[index]), index) for index in self.missing(digests)]
        for start in range(0, len(missing), _SAVED_AT_ONCE):
            self.add({key: embed(index) for key, index in missing[start : start + _SAVED_AT_ONCE]})
            update(min(start + _SAVED_AT_ONCE, len(missing)), len(missing))
        places = np.array([self._places[bytes.fromhex(digest)] for digest in digests], np.intp)
        stored = np.memmap(self._vectors, "<f4", "r", shape=(self._count, self._width))
        return Vectors(np.asarray(stored), places)

    def add(self, vectors: Mapping[bytes, Matrix]) -> None:
        rows = np.array(list(vectors.values()), "<f4").reshape(len(vectors), self._width)
        with writing(self._folder), self._lock:
            self._catch_up()  # another process may have added some
            _write_at(self._vectors, self._count * 4 * self._width, rows.tobytes())
            _write_at(self._keys, self._count * _KEY_BYTES, b"".join(vectors))
            self._catch_up()

    def _catch_up(self) -> None:
        whole = min(
            self._keys.stat().st_size // _KEY_BYTES, self._vectors.stat().st_size // (4 * self._width)
        )
        os.truncate(self._keys, whole * _KEY_BYTES)  # a key must never outlive its row
        with self._keys.open("rb") as file:
            file.seek(self._count * _KEY_BYTES)
            for place in range(self._count, whole):
                self._places[file.read(_KEY_BYTES)] = place
        self._count = whole


def _write_at(path: Path, offset: int, data: bytes) -> None:
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
