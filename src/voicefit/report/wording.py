"""Numbers and names as a report prints them."""

import os
from pathlib import PurePath

import regex
from rich.cells import cell_len, set_cell_size

from voicefit.progress import describe_p

# The folders of an absolute path. A folder's name may hold spaces, but does not read like the end of a clause.
_FOLDERS = regex.compile(
    r"(?<![^\s'\"(\[=])(?:~?/|[A-Za-z]:[\\/]|\\\\)(?:(?:(?!\.\w{2,8}\s|[.,:;]\s)[^/\\\n])*[^/\\\s][/\\]+)*+(?=\S)"
)


def without_folders(text: object, near: PurePath | str = "") -> str:
    """Each absolute path loses its folders: a report gets shared, and folders are named after people.

    `near` is a path that the text is about. Its folders are known, however oddly they are named.
    """
    shown = str(text)
    for folder in PurePath(near).parents[:-1] if PurePath(near).is_absolute() else ():
        shown = shown.replace(f"{folder}{os.sep}", "")
    return str(_FOLDERS.sub("", shown))


def percent(rate: float) -> str:
    return f"{rate:.1%}"


def signed(fraction: float) -> str:
    """A change in hundredths, with its sign. A real change never reads as zero."""
    size = round(abs(fraction) * 100, 10)  # equal means of rates can differ in their last bit
    if not size:
        return "0.0"
    return ("−" if fraction < 0 else "+") + (f"{size:.1f}" if size >= 0.1 else f"{size:.1g}")


def bare_p(p: float) -> str:
    """For a column whose heading says that it is p."""
    return describe_p(p).lstrip("p =")


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e5 else f"{size / 1e6:.1g} MB"


def shorten(text: str, width: int) -> str:
    """One line of at most `width` narrow characters. Both ends stay, since names differ at either."""
    text = regex.sub(r"[\s\p{Cc}\p{Cs}]+", " ", text)
    if cell_len(text) <= width:
        return text
    half = (width - 1) // 2
    return f"{set_cell_size(text, half).rstrip()}…{set_cell_size(text[::-1], half)[::-1].lstrip()}"
