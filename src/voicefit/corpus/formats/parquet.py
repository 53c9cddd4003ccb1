"""Parquet, with the audio embedded as the datasets library writes it, or named by a path."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from voicefit.corpus import limits
from voicefit.corpus.collect import Collector
from voicefit.corpus.columns import assign_roles, no_audio_column, without_source_times
from voicefit.corpus.embedded import SOURCE_FILE, open_parquet
from voicefit.corpus.utterance import Embedded, Origin
from voicefit.corpus.values import is_blank
from voicefit.errors import VoicefitError

_BATCH_ROWS = 256


def read_parquet(shards: Sequence[Path], into: Collector) -> None:
    for path in shards:
        with open_parquet(path) as file:
            if file.metadata.num_rows > limits.MAX_ROWS:
                raise limits.too_large(path, f"{limits.MAX_ROWS:,} rows")
            _read_shard(path, file, into)


def in_microseconds(table: Any) -> Any:
    """An Arrow table whose times Python's own types can hold. pandas and Polars write nanoseconds."""
    import pyarrow as pa

    for index, field in enumerate(table.schema):
        if getattr(field.type, "unit", None) == "ns":
            if pa.types.is_timestamp(field.type):
                kind = pa.timestamp("us", field.type.tz)
            else:
                kind = pa.duration("us") if pa.types.is_duration(field.type) else pa.time64("us")
            table = table.set_column(index, field.name, table.column(index).cast(kind, safe=False))
    return table


def _read_shard(path: Path, file: Any, into: Collector) -> None:
    leaves = [file.schema.column(index) for index in range(file.metadata.num_columns)]
    binary = [
        leaf.path
        for leaf in leaves
        if leaf.physical_type == "BYTE_ARRAY" and leaf.logical_type.type == "NONE"
    ]
    sound = _sound_leaf(path, binary, into)
    column = sound and sound.removesuffix(".bytes")
    heavy = {name.split(".")[0] for name in binary} | {
        leaf.path.split(".")[0] for leaf in leaves if leaf.path.split(".")[1:2] == ["array"]
    }
    names = [name for name in file.schema_arrow.names if name not in heavy]
    if unread := sorted(heavy - {column}):
        into.warn("unread-column", f"Columns of raw data are not kept: {', '.join(unread)}.", Origin(path))
    roles = into.roles(names, path, audio=column)
    if "audio" not in roles:
        if samples := assign_roles(unread, into.columns, path).get("audio"):
            raise VoicefitError(
                f"{path} has bare samples, or several recordings to a row, in {samples!r}. "
                "Store one path or one file's bytes in each row, as the datasets library's Audio type does."
            )
        raise no_audio_column(path, file.schema_arrow.names)
    if column:
        roles = without_source_times(roles, into.columns)
    wanted = names + [leaf.path for leaf in leaves if leaf.path == f"{column}.path"]
    has_sound = _has_sound(file, sound)
    for index, row in enumerate(_rows(path, file, wanted)):
        origin = Origin(path, index + 1)
        embedded = Embedded(column, index) if column and next(has_sound) else None
        tags = {name: row[name] for name in names if name not in roles.values() and not is_blank(row[name])}
        if column:
            written = (row.get(column) or {}).get("path")
            row[column] = path.name if embedded else written
            if embedded and written:
                tags[SOURCE_FILE] = written
        elif isinstance(cell := row[roles["audio"]], dict):  # an Audio column in which no row has bytes
            row[roles["audio"]] = cell.get("path")
        with into.row(origin):
            into.add_cells(row, roles, tags, origin, embedded=embedded)


def _sound_leaf(path: Path, binary: list[str], into: Collector) -> str | None:
    """The column of bytes, or a struct's field `bytes`, that holds the recordings."""
    leaves = {leaf.removesuffix(".bytes"): leaf for leaf in binary if "." not in leaf.removesuffix(".bytes")}
    name = assign_roles(leaves, into.columns, path).get("audio")
    return leaves[name] if name else None


def _has_sound(file: Any, leaf: str | None) -> Iterator[bool]:
    """Whether each row has bytes. The file's statistics nearly always say, so that none are read."""
    for group in range(file.num_row_groups):
        layout = file.metadata.row_group(group)
        chunks = (layout.column(index) for index in range(layout.num_columns))
        counts = next(chunk for chunk in chunks if chunk.path_in_schema == leaf).statistics
        if counts is not None and counts.has_null_count and counts.null_count in (0, layout.num_rows):
            yield from [counts.null_count == 0] * layout.num_rows
            continue
        for batch in file.iter_batches(8, row_groups=[group], columns=[leaf], use_threads=False):
            cells = batch.column(0).flatten()[0] if leaf and leaf.endswith(".bytes") else batch.column(0)
            yield from cells.is_valid().to_pylist()


def _rows(path: Path, file: Any, columns: list[str]) -> Iterator[dict[str, Any]]:
    if not columns:
        yield from ({} for _ in range(file.metadata.num_rows))
        return
    labels = _class_labels(file)
    size = 0
    for batch in file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
        if (size := size + batch.nbytes) > limits.MAX_LINED_BYTES:
            raise limits.too_large(path, f"{limits.MAX_LINED_BYTES // limits.MIB:,} MiB besides the audio")
        for row in in_microseconds(batch).to_pylist():
            yield row | {name: labels[name].get(row[name]) for name in labels if name in row}


def _class_labels(file: Any) -> dict[str, dict[int, str]]:
    """The datasets library stores a column such as language or gender as numbers, and their names apart."""
    try:
        features = json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        named = {name: spec for name, spec in features.items() if isinstance(spec, dict) and "names" in spec}
        return {name: dict(enumerate(spec["names"])) for name, spec in named.items()}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}
