"""Excel workbooks, read as their cells are shown."""

import datetime
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from voicefit.corpus import limits
from voicefit.corpus.collect import Collector
from voicefit.corpus.formats.table import HEADER_WITHIN_ROWS, Row, header_roles, read_table
from voicefit.corpus.values import Reformatted
from voicefit.errors import VoicefitError, some

_MAX_SHEET_ROWS = 2**20  # Excel's own
_DAMAGED = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    SyntaxError,
    TypeError,
    ValueError,
    RuntimeError,
)


def read_spreadsheet(path: Path, into: Collector) -> None:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.MAX_WORKBOOK_BYTES:
                raise limits.too_large(path, f"{limits.MAX_WORKBOOK_BYTES // limits.MIB:,} MiB when unzipped")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about styles, not cells
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheet = _sheet(path, book.worksheets, into)
            read_table(path, _unmerged(_rows(path, sheet), _merged(sheet)), into)
    except _DAMAGED as error:
        raise VoicefitError(
            f"{path} is not a readable xlsx workbook ({error}). Save it again as xlsx, with no password."
        ) from error


def _sheet(path: Path, sheets: list[Any], into: Collector) -> Any:
    shown = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    roles = [
        {
            role
            for _, cells in islice(_rows(path, sheet), HEADER_WITHIN_ROWS)
            for role in header_roles(cells, into)
        }
        for sheet in shown
    ]
    wanted = "audio" if any("audio" in each for each in roles) else "id"
    headed = [sheet for sheet, each in zip(shown, roles, strict=True) if wanted in each]
    if len(headed) > 1:
        raise VoicefitError(
            f"{path} has several sheets that list audio: {some([repr(sheet.title) for sheet in headed])}. "
            "Hide all but one, or save each as a file of its own."
        )
    return (headed or shown)[0]


def _rows(path: Path, sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # the stated size is often wrong, and would cut the sheet
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if number > _MAX_SHEET_ROWS:
            raise limits.too_large(path, f"{_MAX_SHEET_ROWS:,} rows in a sheet")
        yield number, [_shown(cell) for cell in cells]


def _merged(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """For each row where cells are merged downwards: their column from 0, and their last row."""
    from openpyxl.utils import range_boundaries

    merged: dict[int, list[tuple[int, int]]] = {}
    with sheet._get_source() as source:  # a sheet that is streamed has no `merged_cells`
        for _, element in ElementTree.iterparse(source):
            if element.tag.endswith("}mergeCell"):
                column, first_row, _, last_row = range_boundaries(element.attrib["ref"])
                merged.setdefault(first_row, []).append((column - 1, last_row))
            element.clear()
    return merged


def _unmerged(rows: Iterator[Row], merged: dict[int, list[tuple[int, int]]]) -> Iterator[Row]:
    """A cell that is merged over several rows is shown beside each of them, but stored only in the first."""
    running: dict[int, tuple[int, str]] = {}
    for number, cells in rows:
        running = {column: each for column, each in running.items() if each[0] >= number}
        for column, (_, value) in running.items() if any(cells) else ():
            cells += [""] * (column + 1 - len(cells))
            cells[column] = value
        running |= {
            column: (last, cells[column]) for column, last in merged.get(number, ()) if column < len(cells)
        }
        yield number, cells


def _shown(cell: Any) -> str:
    match cell.value:
        case None:
            return ""
        case str(text):
            return text
        case bool(truth):
            return str(truth).upper()
        case int(number) if re.fullmatch("0+", cell.number_format or ""):
            return str(number).zfill(len(cell.number_format))
        case int() | float() if cell.number_format in (None, "General", "@"):
            return str(cell.value)
        case datetime.timedelta() as time:
            return Reformatted(time.total_seconds())
        case datetime.datetime() as moment:
            return Reformatted(moment.isoformat(sep=" ").removesuffix(" 00:00:00"))
    return Reformatted(cell.value)
