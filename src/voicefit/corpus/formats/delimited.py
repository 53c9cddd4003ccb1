"""CSV and TSV, with any usual separator. Common Voice and audiofolder metadata are tables like any other."""

import csv
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from voicefit.corpus.collect import Collector
from voicefit.corpus.formats.ljspeech import read_ljspeech
from voicefit.corpus.formats.table import HEADER_WITHIN_ROWS, Row, header_score, read_table
from voicefit.corpus.limits import MAX_LINE_CHARS, read_lines, read_start
from voicefit.corpus.locate import AUDIO_SUFFIXES, is_audio_name
from voicefit.corpus.utterance import Origin

_SEPARATORS = "\t,;|"
_SUFFIXES = "|".join(re.escape(suffix) for suffix in sorted(AUDIO_SUFFIXES))
_SWALLOWED_ROW = re.compile(rf"(?:{_SUFFIXES})(?:[\t,;|]|$)", re.IGNORECASE | re.MULTILINE)


def read_delimited(path: Path, into: Collector) -> None:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    top = _top(path)
    if _is_ljspeech(top, into.columns):
        read_ljspeech(path, _rows(path, "|", top, into), into)
        return
    separator = max(_SEPARATORS, key=lambda candidate: _fit(top, candidate, into.columns))
    read_table(path, _rows(path, separator, top, into), into, decimal_comma=separator == ";")


def _rows(path: Path, separator: str, top: list[str], into: Collector) -> Iterator[Row]:
    if separator in ",;" or _is_quoted(path, separator, top):
        return _whole_rows(path, separator, into)
    return ((number, line.rstrip("\n").split(separator)) for number, line in enumerate(read_lines(path), 1))


def lists_audio(path: Path, chosen: Mapping[str, str]) -> bool:
    """Whether a table found in a folder is a corpus, and not a list of speakers, say."""
    top = _top(path)
    return _is_ljspeech(top, chosen) or any(
        any(_fit(top, separator, chosen)[:2]) for separator in _SEPARATORS
    )


def _top(path: Path) -> list[str]:
    return list(
        islice((line for line in read_start(path).split("\n") if line.strip(" ,;\t")), HEADER_WITHIN_ROWS)
    )


def _is_ljspeech(top: list[str], chosen: Mapping[str, str]) -> bool:
    """Bars on nearly every line, and no header."""
    if any(_fit(top, separator, chosen)[0] for separator in _SEPARATORS):
        return False
    return sum("|" in line for line in top) * 2 > len(top)


def _fit(lines: list[str], separator: str, chosen: Mapping[str, str]) -> tuple[int, int, int]:
    """How well a separator suits: by the header it finds, the file names it sets apart, and its count."""
    rows = [[cell.strip(' "\n') for cell in line.split(separator)] for line in lines]
    return (
        max((header_score(cells, chosen) for cells in rows), default=0),
        sum(len(cells) > 1 and any(is_audio_name(cell) for cell in cells) for cells in rows),
        sum(len(cells) > 1 for cells in rows),
    )


def _is_quoted(path: Path, separator: str, top: list[str]) -> bool:
    """Whether quotes enclose cells, as a spreadsheet writes them, or are text, as in Common Voice."""
    if top and top[0].startswith("client_id\tpath\t"):
        return False
    return all(cells is not None for _, cells in _quoted_rows(path, separator))


def _quoted_rows(path: Path, separator: str) -> Iterator[tuple[int, list[str] | None]]:
    """Each row with its first line's number; None for one whose quotes do not pair up."""
    reader = csv.reader(read_lines(path), delimiter=separator, strict=True, skipinitialspace=True)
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
            _SWALLOWED_ROW.search(cell) for cell in cells if "\n" in cell
        )
        yield number, None if ran_on else cells


def _whole_rows(path: Path, separator: str, into: Collector) -> Iterator[Row]:
    for number, cells in _quoted_rows(path, separator):
        if cells is None:
            message = (
                "A quotation mark opens a cell here but does not close it, which may hide the rows after it. "
                'Enclose the cell in quotes and double those inside it: """Stop,"" she said."'
            )
            into.error("bad-row", message, Origin(path, number))
        else:
            yield number, cells
