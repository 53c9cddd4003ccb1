"""Results go to standard output, progress to standard error. Users' text is never read as markup."""

import json
import sys
import unicodedata
from contextlib import AbstractContextManager, redirect_stdout

from rich.console import Console

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def only_results() -> AbstractContextManager[object]:
    """For work during which a library may print: Ray tells of a lost worker on standard output."""
    return redirect_stdout(sys.stderr)


def print_json(value: object) -> None:
    sys.stdout.write(json.dumps(value, ensure_ascii=False, allow_nan=False) + "\n")


def printable(text: str) -> str:
    """A user's text with whatever a terminal would act on, or could not encode, spelled out."""
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") else char for char in text)
