"""Cutting a text file into cells: CSV and TSV with any usual separator, and lists of an id and a text."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from voicefit.corpus.collect import Collector
from voicefit.corpus.folders import AUDIO_SUFFIXES, is_audio_name
from voicefit.corpus.formats.table import (
    HEADER_WITHIN_ROWS,
    IsClip,
    Row,
    clips_beside,
    header_roles,
    read_table,
)
from voicefit.corpus.limits import MAX_LINE_CHARS, read_lines, read_start
from voicefit.corpus.utterance import Origin

_SEPARATORS = "\t|;,"  # the earlier is the less likely to be part of a text
_AFTER_ID = " "  # stands for whatever parts a line once, into an id and a text
_SUFFIXES = "|".join(re.escape(suffix) for suffix in sorted(AUDIO_SUFFIXES))
_ID_LINES = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r'\( ?(?P<id>\S+) +"(?P<text>.*)" ?\)',  # Festival's and CMU ARCTIC's
        rf"(?P<id>.{{1,300}}?(?:{_SUFFIXES}))(?:\s*[:：=]|\s+[-–]\s|\s|$)(?P<text>.*)",
        r"(?P<id>\S+?)(?:\s*:(?![\\/\d])|：|\s+[-–=]\s|\s|$)(?P<text>.*)",
    )
)
_NUMBERED_LINE = re.compile(r"(?P<id>[\w-]+)[:.)](?P<text>.*)")  # "1. Go on" and "001:7 cats"
_ID_LAST = re.compile(r"(?:<s> )?(?P<text>.*?)(?:</s> ?)?\((?P<id>[^()\s]+)\)")  # sclite's and Sphinx's
_SPEAKER_FIRST = re.compile(r"([A-Za-z]+[-_]?\d\w*):?\s+(\S.*)")  # spk01 we walked
_EXCEL_HINT = re.compile(r'"?sep=.?"?\s*')


class Layout:
    """What the first lines of a file show: its separator, and either a header or the names of recordings."""

    def __init__(self, path: Path, into: Collector, is_clip: IsClip) -> None:
        lines = (line for line in read_start(path, into.encoding).split("\n") if line.strip(" ,;|\t"))
        self.lines = list(islice(lines, HEADER_WITHIN_ROWS))
        cut = {separator: [_roughly(line, separator) for line in self.lines] for separator in _SEPARATORS}
        headers = {
            each: max((header_roles(cells, into) for cells in rows), key=len, default=set())
            for each, rows in cut.items()
        }
        self.separator = max(
            cut, key=lambda each: (len(headers[each]), _count_clips(cut[each], is_audio_name))
        )
        self.roles = headers[self.separator]  # the header's, if there is one
        if len(self.roles) < 2:
            if not self.roles:
                cut[_AFTER_ID] = [split_id_line(line, is_clip) for line in self.lines]
            self.separator = max(
                cut, key=lambda each: (len(headers.get(each, ())), *_fit(cut[each], each, is_clip))
            )
        self.rows = cut[self.separator]

    @property
    def has_bars(self) -> bool:
        """As LJSpeech has, with or without its audio."""
        return not self.roles and sum("|" in line for line in self.lines) * 2 > len(self.lines)

    @property
    def has_bare_commas(self) -> bool:
        """As a list typed by hand has, `a1,Yes, please`: with a space after it, the separator is text."""
        is_typed = not self.roles and self.separator in ",;" and not any('"' in line for line in self.lines)
        return is_typed and all(
            re.match(f"[^{self.separator}]+{self.separator}[^ ]", line) for line in self.lines
        )

    @property
    def has_speaker_codes(self) -> bool:
        """As a list of an id, a speaker and a text has, with only spaces between them."""
        codes = [match[1] for cells in self.rows if (match := _SPEAKER_FIRST.fullmatch(cells[-1]))]
        return len(self.rows) == len(codes) > len({re.sub(r"\d.*", "", code) for code in codes})

    @property
    def is_timed(self) -> bool:
        """Whether this is the transcript of one recording, with a row for each span."""
        return {"text", "offset"} <= self.roles and "audio" not in self.roles


def read_delimited(path: Path, into: Collector, audio: Path | None = None) -> None:
    """`audio` is the recording of a table that has times and names none."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    is_clip = clips_beside(path, into)
    layout = Layout(path, into, is_clip)
    separator = layout.separator
    lines = ((n, line.rstrip("\n")) for n, line in enumerate(read_lines(path, into.encoding), 1))
    rows: Iterator[Row]
    if separator == _AFTER_ID:
        rows = ((number, split_id_line(line, is_clip)) for number, line in lines)
        if layout.has_speaker_codes:
            rows = ((number, _with_speaker(cells)) for number, cells in rows)
    elif layout.has_bare_commas:
        rows = ((number, re.split(f"{separator}(?! )", line)) for number, line in lines)
    elif separator in ",;" or _is_quoted(path, layout, into):
        rows = _whole_rows(path, separator, into)
    else:
        rows = ((number, line.split(separator)) for number, line in lines)
    rows = (row for row in rows if row[0] > 1 or not _EXCEL_HINT.fullmatch("".join(row[1])))
    read_table(path, rows, into, separator, audio)


def split_id_line(line: str, is_clip: IsClip) -> list[str]:
    """The id and the text of `id text`, `id: text`, `text (id)` and their like."""
    line = line.strip()
    last = _ID_LAST.fullmatch(line) if line.endswith(")") else None
    matches = (pattern.fullmatch(line) for pattern in _ID_LINES)
    match = last if last and is_clip(last["id"]) else next(filter(None, matches), None)
    numbered = _NUMBERED_LINE.fullmatch(line)
    if (
        numbered
        and match
        and numbered["id"] != match["id"]
        and not is_clip(match["id"])
        and is_clip(numbered["id"])
    ):
        match = numbered
    if not match:
        return [line]
    text = match["text"].strip()
    return [match["id"], text[1:-1] if re.fullmatch(r'"[^"]*"', text) else text]


def _with_speaker(cells: list[str]) -> list[str]:
    match = _SPEAKER_FIRST.fullmatch(cells[-1])
    return [cells[0], *(match.groups() if match else ("", *cells[1:]))]


def _roughly(line: str, separator: str) -> list[str]:
    return [cell.strip(' "') for cell in line.split(separator)]


def _count_clips(rows: list[list[str]], is_clip: IsClip) -> int:
    return sum(len(cells) > 1 and any(map(is_clip, cells[:2] + cells[2:][-1:])) for cells in rows)


def _fit(rows: list[list[str]], separator: str, is_clip: IsClip) -> tuple[int, int]:
    """How well a separator suits: by the recordings' names that it sets apart, then by the lines that have it."""
    parted = sum(len(cells) > 1 for cells in rows)
    return _count_clips(rows, is_clip), 0 if separator == _AFTER_ID else parted


def _is_quoted(path: Path, layout: Layout, into: Collector) -> bool:
    """Whether quotes enclose cells, as a spreadsheet writes them, or are text, as in Common Voice."""
    if layout.lines and layout.lines[0].startswith("client_id\t"):
        return False
    return all(cells is not None for _, cells in _quoted_rows(path, layout.separator, into))


def _quoted_rows(path: Path, separator: str, into: Collector) -> Iterator[tuple[int, list[str] | None]]:
    """Each row with its first line's number; None for one whose quotes do not pair up, or swallow other rows."""
    # In a sentence, a space follows a comma or digits surround it. Between cells, neither need be so.
    mark = re.escape(separator)
    parts_cells = re.compile(
        rf"[^\d\s]{mark}\S|\S{mark}[^\d\s]|\n\S*\d{mark}|(?:{_SUFFIXES})(?:{mark}|$)", re.I | re.M
    )
    reader = csv.reader(
        read_lines(path, into.encoding), delimiter=separator, strict=True, skipinitialspace=True
    )
    while True:
        number = reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            yield number, None
            continue
        ran_on = reader.line_num > number and any(
            parts_cells.search(cell) or _starts_with_clip(cell, separator, clips_beside(path, into))
            for cell in cells
            if "\n" in cell
        )
        yield number, None if ran_on else cells


def _starts_with_clip(cell: str, separator: str, is_clip: IsClip) -> bool:
    return any(
        is_clip(line.partition(separator)[0].strip()) for line in cell.split("\n")[1:] if separator in line
    )


def _whole_rows(path: Path, separator: str, into: Collector) -> Iterator[Row]:
    for number, cells in _quoted_rows(path, separator, into):
        if cells is None:
            message = (
                "A quotation mark opens a cell here but does not close it, which may hide the rows after it. "
                'Enclose the cell in quotes and double those inside it: """Stop,"" she said."'
            )
            into.error("bad-row", message, Origin(path, number))
        else:
            yield number, cells
