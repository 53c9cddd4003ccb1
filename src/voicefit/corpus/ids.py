"""Ids for rows that have none. They stay the same when the corpus is moved."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from voicefit.corpus.folders import without_suffix
from voicefit.corpus.utterance import Utterance


def with_made_ids(rows: list[Utterance], root: Path) -> Iterator[Utterance]:
    """The rows, each with an id of its own. Empties `rows` as it goes, so that a large corpus is never held twice."""
    taken = {row.id for row in rows if row.id}
    short_ids = [row.id or _made_id(row, root, in_full=False) for row in rows]
    uses = Counter(short_ids)
    repeats: Counter[str] = Counter()
    rows.reverse()
    for made in short_ids:
        row = rows.pop()
        if not row.id:
            if uses[made] > 1:
                made = stem = _made_id(row, root, in_full=True)
                while made in taken or (made != stem and made in uses):
                    repeats[stem] += 1
                    made = f"{stem}~{repeats[stem] + 1}"
            while made in taken:
                made += "~"
            taken.add(made)
            row = replace(row, id=made)
        yield row


def _made_id(row: Utterance, root: Path, in_full: bool) -> str:
    """The audio's path within the corpus, then its times and channel: "anna/001", "talk_3.2-5"."""
    parts, depth = row.audio.parts, len(root.parts)
    kept = parts[depth:] if parts[:depth] == root.parts else parts[-4 if in_full else -2 :]
    name = "/".join(kept).lstrip("/")
    if row.embedded:
        name = f"{name.removesuffix('.parquet')}/{row.embedded.row}"
    elif not in_full:
        name = without_suffix(name)
    if row.is_span:
        end = "end" if row.duration_s is None else _plain(row.offset_s + row.duration_s)
        name += f"_{_plain(row.offset_s)}-{end}"
    if in_full and row.channel is not None:
        name += f"_ch{row.channel}"
    return "_".join(unicodedata.normalize("NFC", name).split())


def _plain(seconds: float) -> str:
    return f"{seconds:.3f}".rstrip("0").rstrip(".")
