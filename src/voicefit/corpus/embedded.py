"""Audio with no file of its own: in the caller's memory, or inside Parquet files.

Parquet can only be read a row group at a time, and training asks for clips at random. So a group's audio
is streamed once into a nameless scratch file, which the system removes when the process ends.
"""

import os
import tempfile
import threading
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

from voicefit.audio.in_memory import Waveform
from voicefit.corpus.limits import MIB
from voicefit.corpus.utterance import Embedded, Utterance
from voicefit.errors import VoicefitError
from voicefit.files import cache_folder

SOURCE_FILE = "source_file"  # a column: the name that embedded audio had as a file
MAX_SCRATCH_BYTES = 4096 * MIB  # past this, the scratch file starts afresh
_BATCH_ROWS = 8
_IN_MEMORY = "(in memory)"  # what a manifest has for the column of such a recording


class InMemory(Embedded):
    """A recording that the caller holds. It equals only itself, and a manifest gets its row but not its sound."""

    _sound: bytes | memoryview | Waveform
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, row: int, sound: bytes | memoryview | Waveform) -> None:
        super().__init__(_IN_MEMORY, row)
        object.__setattr__(self, "_sound", sound)  # no field, so that no manifest gets it

    def __reduce__(self) -> tuple[Any, ...]:
        return InMemory, (self.row, self.content())

    def content(self) -> bytes:
        return self._sound.as_wav() if isinstance(self._sound, Waveform) else bytes(self._sound)


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with path.open("rb") as raw:
            yield pyarrow.parquet.ParquetFile(raw, buffer_size=MIB, pre_buffer=False)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise VoicefitError(
            f"Could not read {path} as Parquet: {error}. Check that the file is whole and the disk not full."
        ) from error


def place_in_file(row: Utterance) -> tuple[str, int]:
    """A sort key under which embedded audio is read straight through."""
    return str(row.audio), row.embedded.row if row.embedded else 0


def embedded_audio(path: Path, cell: Embedded) -> bytes:
    if isinstance(cell, InMemory):
        return cell.content()
    if cell.column == _IN_MEMORY:
        raise VoicefitError(
            f"The audio of {path.name}[{cell.row}] was given in memory, and voicefit kept no copy. "
            "To have it as files, use voicefit.convert."
        )
    if not path.is_file():
        raise VoicefitError(f"There is no file {path}. Check the path.")
    data = _scratch(os.getpid()).read(path, path.stat().st_mtime_ns, cell)
    if not data:
        raise VoicefitError(f"{path}, row {cell.row + 1}, holds no audio in {cell.column!r}. Remove the row.")
    return data


@lru_cache(maxsize=4096)
def _group_starts(path: Path, changed_ns: int) -> list[int]:
    with open_parquet(path) as file:
        sizes = (file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
        return list(accumulate(sizes, initial=0))


class _Scratch:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._bounds: dict[tuple[Path, int, str, int], list[int]] = {}  # where a group's rows begin and end

    def read(self, path: Path, changed_ns: int, cell: Embedded) -> bytes:
        starts = _group_starts(path, changed_ns)
        if not 0 <= cell.row < starts[-1]:
            return b""
        group = bisect_right(starts, cell.row) - 1
        key = (path, changed_ns, cell.column, group)
        with self._lock:
            if self._file is None or key not in self._bounds:
                with open_parquet(path) as parquet:
                    self._file = self._with_room()
                    sizes = map(self._file.write, _recordings(parquet, cell.column, group))
                    self._bounds[key] = list(accumulate(sizes, initial=self._file.tell()))
                    self._file.flush()
            row = cell.row - starts[group]
            start, end = self._bounds[key][row : row + 2]
            self._file.seek(start)
            return self._file.read(end - start)

    def _with_room(self) -> IO[bytes]:
        if self._file is None:
            cache_folder().mkdir(parents=True, exist_ok=True)  # the temporary folder may itself be memory
            return tempfile.TemporaryFile(dir=cache_folder())
        if self._file.seek(0, os.SEEK_END) > MAX_SCRATCH_BYTES:
            self._bounds.clear()
            self._file.truncate(self._file.seek(0))
        return self._file


@cache
def _scratch(process: int) -> _Scratch:
    """One for each process, since a forked worker would share its parent's place in the file."""
    return _Scratch()


def _recordings(parquet: Any, column: str, group: int) -> Iterator[bytes]:
    for batch in parquet.iter_batches(_BATCH_ROWS, row_groups=[group], columns=[column], use_threads=False):
        for row in batch.to_pylist():
            value = row.get(column)
            data = value.get("bytes") if isinstance(value, dict) else value
            yield data if isinstance(data, bytes) else b""
