"""JSON Lines and JSON lists: our manifest, NeMo's, SegLST, and an audiofolder's metadata.jsonl."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from voicefit.corpus.collect import Collector
from voicefit.corpus.columns import no_audio_column
from voicefit.corpus.limits import read_lines, read_start, read_whole
from voicefit.corpus.utterance import Embedded, Origin
from voicefit.errors import VoicefitError

EMBEDDED_KEY = "embedded"  # {"column": ..., "row": ...} where the audio is a Parquet file's cell
TAGS_KEY = "tags"  # holds the further columns whose names would be taken for a role
_OUR_FIRST_KEYS = ("id", "audio_filepath")
_SEGLST_NAMES = {"session_id": "audio", "words": "text"}

# NaN, which pandas writes for an empty cell, is no value.
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)


def read_jsonl(path: Path, into: Collector) -> None:
    layouts: dict[tuple[str, ...], tuple[dict[str, str], list[str]]] = {}
    for origin, row in json_objects(path, into):
        if isinstance(row.get("audio"), dict):  # as the datasets library writes it
            row["audio"] = row["audio"].get("path")
        is_stored = tuple(row)[:2] == _OUR_FIRST_KEYS
        is_seglst = isinstance(row.get("words"), str) and "session_id" in row
        if is_seglst and "audio_filepath" not in row:
            row = {_SEGLST_NAMES.get(key, key): value for key, value in row.items()}
        keys = tuple(row)
        if keys not in layouts:
            roles = into.roles(list(keys), path)
            layouts[keys] = roles, [key for key in keys if key not in roles.values()]
        roles, further = layouts[keys]
        tags = {key: row[key] for key in further}
        with into.row(origin):
            embedded = _embedded(tags)
            if isinstance(tags.get(TAGS_KEY), dict):
                tags.update(tags.pop(TAGS_KEY))
            into.add_cells(
                row, roles, tags, origin, embedded=embedded, empty_is_silence=True, is_stored=is_stored
            )
    if into.needs_audio and layouts and not any("audio" in roles for roles, _ in layouts.values()):
        raise no_audio_column(path, next(iter(layouts)))


def first_object(path: Path) -> dict[str, Any]:
    """The first object, to tell the kind of manifest by; empty if the file does not start with one."""
    try:
        value = _DECODER.raw_decode(read_start(path, None).removeprefix("[").lstrip())[0]
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def json_objects(path: Path, into: Collector) -> Iterator[tuple[Origin, dict[str, Any]]]:
    """The objects of a file, one to a line or all in a list. Anything else in it is a fault."""
    for origin, value in _values(path, into):
        if isinstance(value, dict):
            yield origin, value
        else:
            into.error("bad-row", 'The row is not a JSON object such as {"audio_filepath": ...}.', origin)


def _values(path: Path, into: Collector) -> Iterator[tuple[Origin, Any]]:
    if read_start(path, None).startswith("["):
        try:
            values = decode_json(read_whole(path, None))
        except ValueError as error:
            raise VoicefitError(f"{path} is not valid JSON: {error}. Correct it.") from error
        yield from ((Origin(path, number), value) for number, value in enumerate(values, 1))
        return
    for number, line in enumerate(read_lines(path, None), 1):
        if line := line.strip().lstrip("\ufeff"):
            try:
                value = decode_json(line)
            except ValueError as error:
                reason = (
                    f"{error.msg}, character {error.colno}"
                    if isinstance(error, json.JSONDecodeError)
                    else error
                )
                message = f"The line is not valid JSON ({reason}). Write one whole object on each line."
                into.error("bad-row", message, Origin(path, number))
            else:
                yield Origin(path, number), value


def decode_json(text: str) -> Any:
    try:
        value = _DECODER.decode(text)
        if "\\ud" in text or "\\uD" in text:  # half of a surrogate pair could never be written again
            json.dumps(value, ensure_ascii=False).encode()
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return value


def _embedded(tags: dict[str, Any]) -> Embedded | None:
    match tags.get(EMBEDDED_KEY):
        case {"column": str(column), "row": int(row)}:
            del tags[EMBEDDED_KEY]
            return Embedded(column, row)
    return None
