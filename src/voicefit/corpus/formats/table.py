"""Rows of cells under a header, wherever they came from: CSV, TSV or a spreadsheet."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path

from voicefit.corpus.collect import Collector
from voicefit.corpus.columns import fold, no_audio_column, usual_role
from voicefit.corpus.locate import is_audio_name
from voicefit.corpus.utterance import Origin
from voicefit.corpus.values import MAYBE_THOUSANDS, parse_tag
from voicefit.errors import VoicefitError

Row = tuple[int, list[str]]  # its number in the file, and its cells

HEADER_WITHIN_ROWS = 50


def header_score(cells: Sequence[str], chosen: Mapping[str, str]) -> int:
    """How many roles these cells name, or 0 if the audio is not among them."""
    names = {fold(cell) for cell in cells if len(cell) < 200}
    roles = {usual_role(name) for name in names} | {r for r, c in chosen.items() if c and fold(c) in names}
    return len(roles - {None}) if "audio" in roles else 0


def read_table(path: Path, rows: Iterable[Row], into: Collector, decimal_comma: bool = False) -> None:
    """`decimal_comma` says that "1,234" in a further column is a fraction, as in files with semicolons."""
    filled = ((number, cells) for number, cells in rows if any(cell.strip() for cell in cells))
    top = list(islice(filled, HEADER_WITHIN_ROWS))
    if not top:
        return
    header, first = _header(path, top, into.columns)
    while not header[-1]:
        header.pop()
    names = [name or f"column {index}" for index, name in enumerate(header, 1)]
    roles = into.roles(names, path)
    if "audio" not in roles:
        raise no_audio_column(path, names)
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise VoicefitError(f"{path} has two columns named {twice[0]!r}. Rename one of them.")
    further = set(names) - set(roles.values())
    times = [roles[role] for role in ("offset", "end", "duration") if role in roles]
    has_points = False
    for number, cells in chain(top[first:], filled):
        if cells[0].strip() == header[0] and [cell.strip() for cell in cells[: len(header)]] == header:
            continue  # the header again, where two files were joined
        origin = Origin(path, number)
        with into.row(origin):
            if any(cell.strip() for cell in cells[len(names) :]):
                raise ValueError(
                    f"The row has more cells than the header's {len(names)}. "
                    "Put quotes round text that holds the separator, or name the further column."
                )
            row = dict(zip(names, cells, strict=False))
            for cell in (row.get(name, "").strip() for name in times):
                has_points = has_points or "." in cell
                if has_points and MAYBE_THOUSANDS.fullmatch(cell):
                    raise ValueError(
                        f"The time {cell} could be a fraction or thousands. Write it with no comma."
                    )
            tags = {
                name: parse_tag(cell, decimal_comma)
                for name, cell in row.items()
                if name in further and cell.strip()
            }
            into.add_cells(row, roles, tags, origin)


def _header(path: Path, top: list[Row], chosen: Mapping[str, str]) -> tuple[list[str], int]:
    """The column names, and the place in `top` of the first row under them."""
    is_data = [any(is_audio_name(cell.strip()) for cell in cells) for _, cells in top]
    above = top[: is_data.index(True)] if any(is_data) else top
    ranked = [(header_score(cells, chosen), index) for index, (_, cells) in enumerate(above)]
    score, index = max(ranked, default=(0, 0))
    if score:
        return [cell.strip() for cell in top[index][1]], index + 1
    if not above and len(top[0][1]) <= 2 and is_audio_name(top[0][1][0].strip()):
        return ["audio", "text"][: max(1, len(top[0][1]))], 0
    raise no_audio_column(path, above[-1][1] if above and any(is_data) else top[0][1])
