"""Excel workbooks, read as their cells are shown."""

import datetime
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from voicefit.corpus import limits
from voicefit.corpus.collect import Collector
from voicefit.corpus.formats.table import HEADER_WITHIN_ROWS, Row, header_score, read_table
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
            read_table(path, _rows(path, _sheet(path, book.worksheets, into.columns)), into)
    except _DAMAGED as error:
        raise VoicefitError(
            f"{path} is not a readable xlsx workbook ({error}). Save it again as xlsx, with no password."
        ) from error


def _sheet(path: Path, sheets: list[Any], chosen: Mapping[str, str]) -> Any:
    shown = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    headed = [
        sheet
        for sheet in shown
        if any(header_score(cells, chosen) for _, cells in islice(_rows(path, sheet), HEADER_WITHIN_ROWS))
    ]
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


def _shown(cell: Any) -> str:
    match cell.value:
        case None:
            return ""
        case int(number) if re.fullmatch("00+", cell.number_format or ""):
            return str(number).zfill(len(cell.number_format))
        case datetime.timedelta() as time:
            return str(time.total_seconds())
        case datetime.datetime() as moment:
            return moment.isoformat(sep=" ").removesuffix(" 00:00:00")
    return str(cell.value)
