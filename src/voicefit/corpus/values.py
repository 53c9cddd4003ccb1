"""Cells as people type them, turned into times, channels, names and transcripts.

A cell that cannot be read raises ValueError, whose message becomes the row's fault.
"""

import re
import unicodedata
from collections.abc import Mapping

from voicefit.corpus.columns import in_milliseconds

SILENCE = "<silence>"  # how a format with no way to tell "" from "forgotten" says that nothing is spoken
MAX_TIME_S = 1000 * 3600

MAYBE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2},[0-9]{3}")

_SPREADSHEET_ERRORS = ("#NAME?", "#N/A", "#VALUE!", "#REF!", "#DIV/0!")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:\.\d+)?)")
_GROUPED = re.compile(r"\d{1,3}(?:,\d{3})+\.\d+|\d{1,3}(?:[. '\xa0\u202f]\d{3})+,\d+")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]{0,14})[.,][0-9]{1,17}")
_CHANNELS = {"a": 0, "left": 0, "b": 1, "right": 1}


class Reformatted(str):
    """A spreadsheet's cell that holds a date, a time or a formatted number, and so not what it shows."""


def is_blank(value: object) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def parse_seconds(value: object, name: str, per_second: int = 1) -> float | None:
    """Seconds from 1.5, "1,5", "1.5 s" or "0:01.5"."""
    if is_blank(value):
        return None
    text = str(value).strip().removesuffix("s").rstrip()
    if _GROUPED.fullmatch(text):
        text = re.sub(r"\D(?=\d{3}\D)", "", text)
    text = text.replace(",", ".")
    if per_second > 1 and MAYBE_THOUSANDS.fullmatch(text.replace(".", ",")) and isinstance(value, str):
        raise ValueError(f"The {name} {value!r} could be a fraction or thousands. Write whole milliseconds.")
    try:
        if clock := _CLOCK.fullmatch(text):  # it has its own units, whatever the column's name says
            seconds = (int(clock[1] or 0) * 60 + int(clock[2])) * 60 + float(clock[3])
        else:
            seconds = float(text) / per_second
    except (ValueError, OverflowError):
        raise ValueError(f"The {name} {value!r} is not a time. Write seconds, such as 2.5.") from None
    if not 0 <= seconds <= MAX_TIME_S:
        raise ValueError(f"The {name} {value!r} is not between 0 and {MAX_TIME_S:,} seconds. Correct it.")
    return seconds


def parse_times(cells: Mapping[str, object], roles: Mapping[str, str]) -> list[float | None]:
    """A row's offset, end and duration in seconds. `roles` names their columns, and a name may give the unit."""
    return [
        parse_seconds(cells.get(name), role, 1000 if in_milliseconds(name) else 1)
        if (name := roles.get(role)) is not None
        else None
        for role in ("offset", "end", "duration")
    ]


def parse_channel(value: object) -> int | None:
    text = (parse_name(value, "channel") or "").lower()
    if not text:
        return None
    if text in _CHANNELS:
        return _CHANNELS[text]
    if text.isdecimal() and len(text) < 4:
        return int(text)
    raise ValueError(
        f"The channel {value!r} is not a number from 0, A, B, left or right. "
        "If that column means something else, pass --column channel= to keep it as a plain column."
    )


def parse_name(value: object, name: str) -> str | None:
    """An id or a speaker. It stays text, so leading zeros count."""
    if is_blank(value):
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, list | dict | bytes):
        raise ValueError(f"The {name} is not a single piece of text. Give one value.")
    return unicodedata.normalize("NFC", str(value).strip())


def speaker_key(name: str) -> str:
    """Equal for Anna Berg, anna berg and ANNA  BERG."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def parse_text(value: object) -> str | None:
    """A transcript. Nothing at all is unlabelled: a forgotten transcript must not pass for silence."""
    if isinstance(value, Reformatted):
        raise ValueError(
            f"The spreadsheet turned the text into a date, a time or a number ({value}), and what was typed "
            "is lost. Format the cell as text and type it again."
        )
    text = parse_name(value, "text")
    if text in _SPREADSHEET_ERRORS:
        raise ValueError(
            f"The text is a spreadsheet's error, {text}. Format the cell as text and type it again."
        )
    return "" if text and text.lower() == SILENCE else text and " ".join(text.split())


def parse_tag(cell: str, decimal_comma: bool = False) -> object:
    """A further column's cell: a number where it plainly is one, and text otherwise ("007" too)."""
    cell = cell.strip()
    if _INTEGER.fullmatch(cell):
        return int(cell)
    if _DECIMAL.fullmatch(cell) and (decimal_comma or not MAYBE_THOUSANDS.fullmatch(cell)):
        return float(cell.replace(",", "."))
    return unicodedata.normalize("NFC", cell)
