"""Rows of cells from CSV, TSV, a list or a spreadsheet. With no header, the cells show their roles."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from pathlib import Path

from rapidfuzz.fuzz import ratio

from voicefit.corpus.collect import Collector, row_labels
from voicefit.corpus.columns import fold, no_audio_column
from voicefit.corpus.folders import is_audio_name, without_suffix
from voicefit.corpus.plain_text import from_coraal
from voicefit.corpus.utterance import Origin
from voicefit.corpus.values import MAYBE_THOUSANDS, parse_tag, parse_times
from voicefit.errors import VoicefitError

Row = tuple[int, list[str]]  # its number in the file, and its cells
IsClip = Callable[[str], bool]  # whether a cell names a recording

HEADER_WITHIN_ROWS = 50

_CORAAL_NAMES = {"spkr": "speaker", "sttime": "start", "content": "text", "entime": "end"}
_TIME = re.compile(r"\d+[.,:][\d.,:]+")
_NAME = re.compile(r"[\w.@-]+( [\w.-]+){0,2}(?<!\.)")
_LJSPEECH = ["audio", "original_text", "text"]
_MAX_BARE_COLUMNS = 12  # of a table with no header
_SAMPLE_CHARS = 300  # of a cell, to tell its role by
_ALIKE = 70  # of 100: a text and its normalised form


def header_roles(cells: Sequence[str], into: Collector) -> set[str]:
    """The roles that these cells name, if they are a header: of audio, of ids with texts, or of timed texts."""
    roles = into.named_roles(_usual_names(cells))
    return roles if "audio" in roles or ("text" in roles and roles & {"id", "offset"}) else set()


def clips_beside(path: Path, into: Collector) -> IsClip:
    return lambda cell: is_audio_name(cell) or (bool(cell) and into.locator(path.parent).holds(cell))


def read_table(
    path: Path, rows: Iterable[Row], into: Collector, separator: str = "\t", audio: Path | None = None
) -> None:
    """`audio` is the recording of a table that has times and names none. Its ids are not used."""
    filled = ((number, cells) for number, cells in rows if any(cell.strip() for cell in cells))
    top = list(islice(filled, HEADER_WITHIN_ROWS))
    if not top:
        return
    first_clip = next(
        (n for n, (_, cells) in enumerate(top) if any(is_audio_name(c.strip()) for c in cells)), None
    )
    scores = [len(header_roles(cells, into)) for _, cells in top[:first_clip]]
    if not any(scores):
        _read_headless(path, top, filled, into, separator)
        return
    best = [index for index, score in enumerate(scores) if score == max(scores)]
    index = best[0] if max(scores) > 1 else best[-1]  # a title above the header may be "Audio"
    _read_headed(path, top[index][1], top[index + 1 :], filled, into, separator, audio)


def _usual_names(cells: Sequence[str]) -> list[str]:
    is_coraal = {fold(cell) for cell in cells if len(cell) < 20} >= _CORAAL_NAMES.keys()
    return [_CORAAL_NAMES.get(fold(cell), cell) if is_coraal else cell for cell in cells]


def _read_headed(
    path: Path,
    header: list[str],
    top: list[Row],
    rest: Iterable[Row],
    into: Collector,
    separator: str,
    audio: Path | None,
) -> None:
    header = [cell.strip() for cell in header]
    while not header[-1]:
        header.pop()
    names = [name or f"column {index}" for index, name in enumerate(_usual_names(header), 1)]
    roles = into.roles(names, path)
    if "audio" not in roles and not audio:
        ids = (
            cell.strip()
            for _, cells in top
            for name, cell in zip(names, cells, strict=False)
            if name == roles.get("id")
        )
        if "id" not in roles or (into.needs_audio and not any(map(clips_beside(path, into), ids))):
            raise no_audio_column(path, names)
        roles["audio"] = roles["id"]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise VoicefitError(f"{path} has two columns named {twice[0]!r}. Rename one of them.")
    further = set(names) - set(roles.values())
    times = [roles[role] for role in ("offset", "end", "duration") if role in roles]
    has_points = False
    for number, cells in chain(top, rest):
        if cells[0].strip() == header[0] and [cell.strip() for cell in cells[: len(header)]] == header:
            continue  # the header again, where two files were joined
        origin = Origin(path, number)
        with into.row(origin):
            row = _named(cells, names)
            for cell in (row.get(name, "").strip() for name in times):
                has_points = has_points or "." in cell
                if has_points and MAYBE_THOUSANDS.fullmatch(cell):
                    raise ValueError(
                        f"The time {cell} could be a fraction or thousands. Write it with no comma."
                    )
            tags = {
                name: parse_tag(cell, decimal_comma=separator == ";")
                for name, cell in row.items()
                if name in further and cell.strip()
            }
            if audio is None:
                into.add_cells(row, roles, tags, origin)
                continue
            cell_of = {role: row.get(name, "") for role, name in roles.items()}
            text = from_coraal(cell_of["text"]) if _usual_names(header) != header else cell_of["text"]
            into.add_span(audio, *_span(row, roles), text, origin=origin, tags=tags, **row_labels(cell_of))


def _named(cells: list[str], names: Sequence[str]) -> dict[str, str]:
    if any(cell.strip() for cell in cells[len(names) :]):
        raise ValueError(
            f"The row has more cells than the table's {len(names)} columns. "
            "Put quotes round text that holds the separator, or name the further column in a header."
        )
    return dict(zip(names, cells, strict=False))


def _span(row: dict[str, str], roles: dict[str, str]) -> tuple[float, float]:
    start_s, end_s, duration_s = parse_times(row, roles)
    if start_s is not None and end_s is not None:
        return start_s, end_s
    if start_s is None or duration_s is None:
        raise ValueError("The row lacks its start or its end. Give both, in seconds.")
    return start_s, start_s + duration_s


def _read_headless(path: Path, top: list[Row], rest: Iterable[Row], into: Collector, separator: str) -> None:
    """`clip,text`, LJSpeech's `clip|original text|text`, and lists with a speaker before or after the text."""
    is_clip = clips_beside(path, into)
    sample = [_trimmed(cells) for _, cells in top]
    clips = Counter(
        place for cells in sample for place, cell in enumerate(cells[:_MAX_BARE_COLUMNS]) if is_clip(cell)
    )
    if not clips and separator != "|":
        raise no_audio_column(path, sample[0])
    place = max(sorted(clips), key=clips.__getitem__, default=0)
    # Above the first recording there may be rows whose audio is missing, a title, or an unknown header.
    first = next((n for n, cells in enumerate(sample) if _is_row(cells, place, is_clip)), 0)
    widths = Counter(len(cells) for cells in sample[first:])
    width = max(widths) if separator in "\t|" else widths.most_common(1)[0][0]  # a text may hold a comma
    for (number, _), cells in zip(top[:first], sample, strict=False):
        if len(cells) >= max(2, width) and separator != " ":
            raise no_audio_column(path, cells)
        into.warn("unread-line", "It names no recording, so it is taken for a title.", Origin(path, number))
    names = _roles_by_content(
        path, [cells for cells in sample[first:] if len(cells) == width], place, separator
    )
    roles = into.roles(["id", *names], path)
    for number, cells in chain(top[first:], rest):
        origin = Origin(path, number)
        with into.row(origin):
            row = _named([cell.strip() for cell in cells], names)
            clip = row.get("audio", "")
            row["id"] = without_suffix(clip) if separator == "|" or not is_audio_name(clip) else ""
            if "original_text" in row and not row.get("text"):
                row["text"] = row["original_text"]
            further = (name for name in names if name not in roles.values())
            tags = {name: row[name] for name in further if row.get(name) and row[name] != row.get("text")}
            into.add_cells(row, roles, tags, origin)


def _is_row(cells: list[str], place: int, is_clip: IsClip) -> bool:
    clip = cells[place] if place < len(cells) else ""
    return is_clip(clip) or (len(cells) > 1 and any(map(str.isdigit, clip)))


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip()[:_SAMPLE_CHARS] if not is_audio_name(cell) else cell.strip() for cell in cells]
    while not cells[-1]:
        cells.pop()
    return cells


def _roles_by_content(path: Path, rows: list[list[str]], audio: int, separator: str) -> list[str]:
    """The text is the column that reads most like speech. Of any others, the first with names is the speaker."""
    columns = dict(enumerate(zip(*rows, strict=True)))
    names = ["audio" if place == audio else f"column {place + 1}" for place in columns]
    others = [place for place in columns if place != audio]
    is_three = len(others) == 2 and audio == 0
    if is_three and _mostly_repeats(columns[1], columns[2]):
        return _LJSPEECH
    if len(others) > 2 and (first := _text_given_twice(columns, others)) is not None:
        names[first : first + 2] = _LJSPEECH[1:]
        return names
    ranked = sorted(others, key=lambda place: _like_speech(columns[place]), reverse=True)
    are_names = all(
        _NAME.fullmatch(cell) and not _TIME.fullmatch(cell) for n in ranked[1:] for cell in columns[n] if cell
    )
    if not are_names and is_three and path.stem.lower() == "metadata" and _like_speech(columns[2])[0]:
        return _LJSPEECH
    is_tie = len(ranked) > 1 and _like_speech(columns[ranked[0]]) == _like_speech(columns[ranked[1]])
    # Between bars a tie is no doubt: the text comes first.
    if not are_names or len(ranked) > 3 or (is_tie and separator != "|"):
        raise VoicefitError(
            f"{path} has no header, and it is not plain what its {len(names)} columns hold. "
            "Name the columns in a first line, such as audio|text|speaker or audio,start,end,text."
        )
    if ranked:
        names[ranked[0]] = "text"
    if speakers := [place for place in sorted(ranked[1:]) if place > audio]:
        names[speakers[0]] = "speaker"
    return names


def _text_given_twice(columns: dict[int, tuple[str, ...]], others: list[int]) -> int | None:
    """The first of two columns of sentences, as written and as normalised, as in FLEURS. Two times may be a span."""
    if sum(all(map(_TIME.fullmatch, columns[place])) for place in others) > 1:
        return None
    sentences = [place for place in others if all(_like_speech(columns[place])[:2])]
    return next(
        (n for n in sentences if n + 1 in others and _mostly_repeats(columns[n], columns[n + 1])), None
    )


def _mostly_repeats(originals: Sequence[str], texts: Sequence[str]) -> bool:
    return sum(map(_repeats, originals, texts)) * 2 >= len(texts)


def _repeats(original: str, text: str) -> bool:
    """Whether the second is the first again, perhaps with its numbers and signs spelt out."""
    words, spelt = (re.findall(r"\w+", each.casefold()) for each in (original, text))
    kept = [word for word in words if word.isalpha()]
    if kept and len(kept) < len(words) <= len(spelt) and set(kept) <= set(spelt):
        return True
    return ratio(" ".join(words), " ".join(spelt)) >= _ALIKE


def _like_speech(cells: Sequence[str]) -> tuple[bool, bool, bool, int, int]:
    """Greater for a column with letters and no codes, then: sentences, no full names, more variety, more words."""
    return (
        any(re.search(r"[^\W\d_]", cell) and not re.fullmatch(r"[!-~]*[\d_][!-~]*", cell) for cell in cells),
        not all(_NAME.fullmatch(cell) for cell in cells if cell),
        not all(" " in cell and all(word.istitle() for word in cell.split()) for cell in cells),
        len(set(cells)),
        sum(len(cell.split()) for cell in cells),
    )
