"""Corpora as a Python program holds them: datasets, data frames, and lists of utterances, dicts or pairs.

No library is imported to recognise its types. The audio stays where the caller has it, and is never written to disk.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from voicefit.arguments import BadArgument, type_name
from voicefit.audio.in_memory import RATE_KEYS, Waveform, as_sound
from voicefit.corpus.collect import Collector, ReadOptions
from voicefit.corpus.columns import assign_roles, no_audio_column, usual_role, without_source_times
from voicefit.corpus.embedded import SOURCE_FILE, InMemory
from voicefit.corpus.folders import is_audio_name
from voicefit.corpus.formats.parquet import in_microseconds
from voicefit.corpus.locate import Locator, checked_path
from voicefit.corpus.utterance import Corpus, Origin, Utterance
from voicefit.corpus.values import is_blank
from voicefit.errors import VoicefitError, some

Data = object  # a corpus in any form: see `one_corpus`. Where several may be given, also a list of them

_SPLITS = {"train": ("train",), "dev": ("validation", "valid", "val", "dev"), "test": ("test",)}
_FORMS = "a path, a Dataset, a DataFrame, or a list of utterances, dicts or (audio, text) pairs"
_BATCH_ROWS = 256


@dataclass(frozen=True)
class Rows:
    """A corpus in memory, not yet read."""

    name: str  # stands for its path, in messages, ids and a run's files
    rows: Any
    sampling_rate: float | None = None  # of bare arrays


Source = Path | Corpus | Rows


def one_corpus(data: Data, name: str = "data", sampling_rate: float | None = None, use: str = "") -> Source:
    """Of a DatasetDict it takes the split for the `use`, or else the only one."""
    sources = corpora_of(data, name, sampling_rate, use)
    if len(sources) != 1:
        found = f"a list of {len(sources)} paths or corpora" if sources else "empty"
        raise BadArgument(f"`{name}` is {found}. Give one corpus: {_FORMS}.")
    return sources[0]


def corpora_of(
    data: Data, name: str = "data", sampling_rate: float | None = None, use: str = ""
) -> list[Source]:
    if data is None:
        return []
    if isinstance(data, str | os.PathLike):
        return [Path(data)]
    if isinstance(data, Corpus | Rows):
        return [data]
    if splits := splits_of(data):
        split = split_for(use or name, splits)
        if split is None and len(splits) > 1:
            raise BadArgument(
                f"`{name}` has the splits {some(list(splits))}. Choose one, as in {name}[{next(iter(splits))!r}]."
            )
        return corpora_of(splits[split or next(iter(splits))], name, sampling_rate)
    if not is_table(data) and not isinstance(data, Mapping):
        is_iterable = isinstance(data, Iterable) or hasattr(data, "__getitem__")
        if not is_iterable or isinstance(data, bytes) or hasattr(data, "read") or _is_samples(data):
            raise BadArgument(f"`{name}` is {type_name(data)}, which is not a corpus. Give {_FORMS}.")
        data = list(data)  # type: ignore[call-overload]
        if all(isinstance(each, str | os.PathLike | Corpus) or is_table(each) for each in data):
            names = chain([name], (f"{name}-{number}" for number in range(2, len(data) + 1)))
            return [one_corpus(each, own, sampling_rate) for each, own in zip(data, names, strict=False)]
    return [Rows(name, data, sampling_rate)]


def splits_of(data: Data) -> Mapping[str, Any]:
    """A DatasetDict, or a dict like one. Empty for anything else, such as a dict of columns."""
    if isinstance(data, Mapping) and ("train" in data or "test" in data or all(map(is_table, data.values()))):
        return data
    return {}


def split_for(use: str, splits: Mapping[str, Any]) -> str | None:
    return next((name for name in _SPLITS.get(use, ()) if name in splits), None)


def paths_of(sources: Iterable[Source]) -> list[Path]:
    """The files and folders among them, resolved: what an output may not replace."""
    paths = (source.path if isinstance(source, Corpus) else source for source in sources)
    return [path.resolve() for path in paths if isinstance(path, Path)]


def is_table(data: object) -> bool:
    return hasattr(data, "column_names") or hasattr(data, "columns")


def _is_samples(data: object) -> bool:
    return hasattr(data, "detach") or (isinstance(data, np.ndarray) and data.dtype.kind in "fiu")


class _Index(Origin):
    """A row as its caller would index it."""

    def __str__(self) -> str:
        return f"{self.file}[{(self.row or 1) - 1}]"


class _AsGiven(Locator):
    """A program's paths are exact, and relative to its working folder, so nothing is searched for."""

    def find(self, written: str, list_name: str = "") -> Path:
        return Path(checked_path(written)).absolute()


def read_rows(source: Rows, options: ReadOptions) -> Corpus:
    try:
        corpus = _Reader(source, options).read()
    except VoicefitError as error:
        raise type(error)(_for_python(str(error))) from error.__cause__
    return replace(corpus, faults=tuple(replace(f, message=_for_python(f.message)) for f in corpus.faults))


def _for_python(message: str) -> str:
    """The readers' cures name the command line's option."""
    message = re.sub(r"--column (\w+)=NAME", r'columns={"\1": NAME}', message)
    return re.sub(r"--column (\w+)=", r'columns={"\1": ""}', message)


class _Reader(Collector):
    def __init__(self, source: Rows, options: ReadOptions) -> None:
        super().__init__(Path(source.name), options)
        self.root, self._source = Path.cwd(), source
        self._paths = _AsGiven(self.root)
        self._layouts: dict[object, dict[str, str]] = {}

    def locator(self, base: Path, *roots: Path) -> Locator:
        return self._paths

    def read(self) -> Corpus:
        for index, row in enumerate(_records(self._source)):
            origin = _Index(self.path, index + 1)
            with self.row(origin):
                if isinstance(row, Utterance):
                    self._add_utterance(row, origin)
                else:
                    self._add_record(_as_record(row), origin, index)
        return self.finish()

    def _add_utterance(self, row: Utterance, origin: Origin) -> None:
        if not isinstance(row.audio, str | os.PathLike):
            raise ValueError("An Utterance's audio is a path. Give sound in memory as a dict or a pair.")
        text = _checked_text(row.text)
        row = replace(row, id=str(row.id), audio=Path(row.audio).absolute(), text=text)
        self.add(replace(row, origin=row.origin or origin), is_stored=row.origin is not None)

    def _add_record(self, row: dict[str, Any], origin: Origin, index: int) -> None:
        roles = self._roles_in(row)
        cell, embedded = row[roles["audio"]], None
        tags = {
            name: value
            for name, value in row.items()
            if name not in roles.values() and isinstance(value, str | int | float) and not is_blank(value)
        }
        if not _is_missing(cell):
            rate = next((tags[key] for key in RATE_KEYS if key in tags), self._source.sampling_rate)
            try:
                sound = as_sound(cell, rate, self._channel)
            except VoicefitError as error:
                raise ValueError(str(error)) from error
            if isinstance(sound, Waveform) and sound.stated_rate is None:
                raise BadArgument(
                    f"{origin} has samples and no sampling rate. Give the audio as "
                    '{"array": …, "sampling_rate": …}, or pass sampling_rate= to adapt, evaluate or transcribe_all.'
                )
            embedded = None if isinstance(sound, Path) else InMemory(index, sound)
            # A path is passed on as it was written: `Path` would drop a slash of a URL.
            written = cell.get("path") if isinstance(cell, Mapping) else cell
            if embedded and isinstance(written, str):
                tags[SOURCE_FILE] = written
            cell = self.path if embedded else written if isinstance(written, str) else sound
        if "text" in roles:
            row[roles["text"]] = _checked_text(row[roles["text"]])
        self.add_cells(row | {roles["audio"]: cell}, roles, tags, origin, embedded=embedded)

    def _roles_in(self, row: Mapping[str, Any]) -> dict[str, str]:
        """A column of sound beats one of paths: Common Voice and FLEURS have both."""
        names = tuple(row)
        heavy = tuple(name for name in names if not _is_missing(row[name]) and not _is_plain(row[name]))
        if (names, heavy) not in self._layouts:
            column = assign_roles(heavy, self.columns, self.path).get("audio")
            sounds = [name for name in heavy if _is_audio_cell(row[name])]
            if column is None and len(sounds) == 1 and "audio" not in self.columns:
                column = sounds[0]  # whatever its name
            roles = self.roles([name for name in names if name != column], self.path, audio=column)
            if "audio" not in roles:
                raise no_audio_column(self.path, names)
            self._layouts[names, heavy] = without_source_times(roles, self.columns) if column else roles
        return self._layouts[names, heavy]


def _is_plain(value: object) -> bool:
    return isinstance(value, str | os.PathLike | int | float)


def _is_audio_cell(cell: object) -> bool:
    """As a dataset's Audio column has it. An Image column's cell has the same keys."""
    if not isinstance(cell, Mapping):
        return False
    return cell.get("array") is not None or ("bytes" in cell and is_audio_name(str(cell.get("path"))))


def _is_missing(cell: object) -> bool:
    return cell is None or (isinstance(cell, str | float) and is_blank(cell))


def _checked_text(text: object) -> Any:
    """A number may be what was said: pandas makes one of a column of digits."""
    if text is None or isinstance(text, str | int | float):
        return text
    raise ValueError(f"The text is {type_name(text)}. Give a string; in a pair, it follows the audio.")


def _as_record(row: object) -> dict[str, Any]:
    if hasattr(row, "_asdict"):
        row = row._asdict()
    if isinstance(row, Mapping) and "array" not in row and "bytes" not in row:
        return {str(key): v.item() if isinstance(v, np.generic) else v for key, v in row.items()}
    if isinstance(row, Mapping):  # the audio's own keys, perhaps with the text beside them
        return {"audio": row} | {k: v for k, v in row.items() if usual_role(str(k)) not in (None, "audio")}
    if isinstance(row, np.ndarray) and row.dtype.kind in "OU":  # a row of DataFrame.values
        row = row.tolist()
    if not isinstance(row, tuple | list) or all(isinstance(each, int | float) for each in row):
        return {"audio": row}
    if len(row) != 2:
        raise ValueError(f"The row has {len(row)} items. Give an (audio, text) pair, or a dict of columns.")
    is_with_rate = any(map(_is_samples, row)) and any(isinstance(each, Real) for each in row)
    return {"audio": tuple(row)} if is_with_rate else {"audio": row[0], "text": row[1]}


def _records(source: Rows) -> Any:
    """An iterable of its rows."""
    data = source.rows
    if isinstance(data, Mapping):  # of columns, as a slice of a Dataset is
        lengths = {len(each) if hasattr(each, "__len__") else -1 for each in data.values()}
        if len(lengths) > 1 or -1 in lengths or any(isinstance(v, str | Mapping) for v in data.values()):
            raise BadArgument(
                f"`{source.name}` is a dict, but not of splits or of columns of one length. "
                "Give a list of rows, or for a dict from audio to text, its items()."
            )
        return (dict(zip(data, cells, strict=True)) for cells in zip(*data.values(), strict=True))
    if hasattr(data, "with_format"):
        return _dataset_records(data, source.name)
    if hasattr(data, "to_batches"):  # Arrow
        return _arrow_records(data)
    if hasattr(data, "iter_rows"):  # Polars
        return data.iter_rows(named=True)
    if hasattr(data, "to_dict") and hasattr(data, "columns"):  # pandas
        if repeated := list(data.columns[data.columns.duplicated()]):
            raise BadArgument(
                f"`{source.name}` has several columns named {some(repeated)}. Keep one of each."
            )
        return data.to_dict("records")
    return data


def _dataset_records(dataset: Any, name: str) -> Iterator[Any]:
    """From the Arrow tables under it, so that the library decodes no audio and needs no torchcodec."""
    kinds = (dataset.features or {}).items()  # a ClassLabel is stored as a number
    labels = {key: dict(enumerate(kind.names)) for key, kind in kinds if hasattr(kind, "names")}
    if getattr(dataset, "format", {}).get("type") == "custom":  # its transform says what the rows are
        rows, labels = iter(dataset), {}
    else:
        rows = chain.from_iterable(map(_arrow_records, dataset.with_format("arrow").iter(_BATCH_ROWS)))
    try:
        for row in rows:
            yield row | {key: names.get(row[key]) for key, names in labels.items() if key in row}
    except ImportError as error:
        raise VoicefitError(
            f"The datasets library could not give the rows of `{name}`: {error} "
            'Or leave the decoding to voicefit, with cast_column("audio", Audio(decode=False)).'
        ) from error


def _arrow_records(table: Any) -> Iterator[dict[str, Any]]:
    for cells in zip(*in_microseconds(table).columns, strict=True):
        yield dict(zip(table.column_names, map(_of_arrow, cells), strict=True))


def _of_arrow(cell: Any) -> Any:
    """Bytes and samples are not copied, so a dataset that is mapped from disk may be larger than memory."""
    import pyarrow as pa

    if not cell.is_valid:
        return None
    if isinstance(cell, pa.StructScalar):
        return {key: _of_arrow(cell[key]) for key in cell}
    if isinstance(cell, pa.BinaryScalar) and not isinstance(cell, pa.StringScalar):
        return memoryview(cell.as_buffer())
    if isinstance(cell, pa.ListScalar) and pa.types.is_primitive(cell.values.type):
        return cell.values.to_numpy(zero_copy_only=False)
    return cell.as_py()
