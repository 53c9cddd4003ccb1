"""One JSON document with its rows somewhere inside, as the Speech Accessibility Project and SpeechBrain write."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from voicefit.corpus.collect import Collector
from voicefit.corpus.columns import fold, usual_role
from voicefit.corpus.formats.jsonl import decode_json
from voicefit.corpus.limits import read_start, read_whole
from voicefit.corpus.utterance import Origin

Cells = dict[str, Any]
Record = tuple[tuple[str, ...], Cells]  # the keys that lead to a row, and its cells

_OTHER_NAMES = {"contributorid": "speaker", "words": "text", "wrd": "text"}
_INHERITED_ROLES = (None, "speaker", "language")  # what an enclosing object says of every row inside it
_GUESS = re.compile(r"\{g: ?([^{}]*)\}")  # the Accessibility Project's mark for words that were hard to hear
_MAX_DEPTH = 8


def nested_records(path: Path, into: Collector) -> list[Record]:
    """Objects that name their audio, or hold a text under a clip's name; failing those, names with texts."""
    try:
        document = decode_json(read_whole(path, None)) if read_start(path, None).startswith("{") else None
    except ValueError:
        return []
    return list(_objects(document, (), {}, into)) or list(_pairs(document, ()))


def clip_name(record: Record, into: Collector) -> str:
    """What the row calls its recording."""
    keys, cells = record
    names = (
        value for role in ("audio", "id") for key, value in cells.items() if role in into.named_roles([key])
    )
    return str(next(names, keys[-1] if keys else ""))


def read_nested(path: Path, records: list[Record], into: Collector) -> None:
    uses = Counter(keys[-1] for keys, _ in records if keys)
    for number, (keys, cells) in enumerate(records, 1):
        origin, named = Origin(path, number), into.named_roles(cells)
        if keys and keys[-1] and "id" not in named:
            cells["id"] = keys[-1] if uses[keys[-1]] == 1 else "/".join(keys)
        roles = into.roles(list(cells), path)
        if "audio" not in roles:  # the keys above a clip's name may be its folders
            folder = "/".join(filter(None, keys[:-1]))
            name = clip_name((keys, cells), into) if "id" in named else keys[-1]
            cells["audio"] = f"{folder}/{name}" if folder and (path.parent / folder).is_dir() else name
            roles["audio"] = "audio" if into.needs_audio else roles.get("id", "audio")
        with into.row(origin):
            if into.needs_audio and "text" in roles and isinstance(text := cells[roles["text"]], str):
                cells[roles["text"]] = into.plain_text(_GUESS.sub(r"\1", text), "", origin)
            tags = {key: value for key, value in cells.items() if key not in roles.values()}
            into.add_cells(cells, roles, tags, origin)


def _objects(value: Any, keys: tuple[str, ...], inherited: Cells, into: Collector) -> Iterator[Record]:
    """A row in a list has "" as its last key."""
    if len(keys) > _MAX_DEPTH:
        return
    if isinstance(value, list):
        for item in value:
            yield from _objects(item, (*keys[:-1], ""), inherited, into)
    elif isinstance(value, dict):
        own = _cells(value)
        roles = into.named_roles(own)
        has_rows = any(
            isinstance(each, list) and into.named_roles(_cells(each[0])) >= {"text"}
            for each in value.values()
            if each
        )
        if not has_rows and ("audio" in roles or ("text" in roles and ("id" in roles or any(keys[-1:])))):
            inner = {key: cell for each in value.values() for key, cell in _cells(each).items()}
            yield keys, inherited | inner | own
            return
        passed_down = (*_INHERITED_ROLES, "audio") if has_rows else _INHERITED_ROLES
        shared = {key: cell for key, cell in own.items() if usual_role(key) in passed_down}
        for key, each in value.items():
            yield from _objects(each, (*keys, key), inherited | shared, into)


def _pairs(value: Any, keys: tuple[str, ...]) -> Iterator[Record]:
    for key, each in value.items() if isinstance(value, dict) and len(keys) <= _MAX_DEPTH else ():
        yield from [((*keys, key), {"text": each})] if isinstance(each, str) else _pairs(each, (*keys, key))


def _cells(value: Any) -> Cells:
    """An object's plain values. Another name for a role counts where no key has a usual one."""
    if not isinstance(value, dict):
        return {}
    taken = set(map(usual_role, value))
    names = {name: role for name, role in _OTHER_NAMES.items() if role not in taken}
    return {
        names.get(fold(key), str(key)): cell
        for key, cell in value.items()
        if not isinstance(cell, dict | list)
    }
