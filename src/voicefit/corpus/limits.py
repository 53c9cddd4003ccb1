"""How large a corpus file may be, and line reading that keeps to it."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from voicefit.errors import VoicefitError
from voicefit.files import open_text

MIB = 2**20
MAX_ROWS = 5_000_000
MAX_LINE_CHARS = 4 * MIB  # about 70 hours of speech in one transcript
MAX_LINED_BYTES = 2048 * MIB  # files read line by line, after decompression
MAX_WORKBOOK_BYTES = 1024 * MIB  # unzipped
MAX_CUE_CHARS = 20_000
MAX_FOLDER_FILES = 2_000_000
MAX_WHOLE_BYTES = 256 * MIB  # files that are parsed in one piece, after decompression


def too_large(path: Path, limit: str) -> VoicefitError:
    return VoicefitError(f"{path} is past the limit of {limit}. Divide it into several files.")


@contextmanager
def _opened(path: Path, max_bytes: int | None) -> Iterator[IO[str]]:
    """Counts first, so that a file past a limit is refused before any of it is parsed."""
    zipped = path.suffix.lower() == ".gz"
    try:
        size = rows = 0
        with gzip.open(path) if zipped else path.open("rb") as raw:
            while max_bytes and (block := raw.read(MIB)):
                size += len(block)
                rows += block.count(b"\n")
                if size > max_bytes:
                    raise too_large(path, f"{max_bytes // MIB:,} MiB of text")
                if rows > MAX_ROWS + 1:
                    raise too_large(path, f"{MAX_ROWS:,} rows")
        with gzip.open(path, "rt", encoding="utf-8-sig") if zipped else open_text(path) as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise VoicefitError(f"{path} is not whole, gzipped UTF-8 text ({error}). Copy it again.") from error
    except OSError as error:
        raise VoicefitError(f"Could not read {path}: {error.strerror or error}. Check the path.") from error


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a text file, gzipped or not, each with its line break."""
    with _opened(path, MAX_LINED_BYTES) as file:
        while line := file.readline(MAX_LINE_CHARS + 1):
            if len(line) > MAX_LINE_CHARS:
                raise too_large(path, f"{MAX_LINE_CHARS:,} characters in a line")
            yield _checked(path, line)


def read_whole(path: Path) -> str:
    with _opened(path, MAX_WHOLE_BYTES) as file:
        return _checked(path, file.read())


def read_start(path: Path) -> str:
    """Enough of a file to tell its format by, from its first character that is not a space."""
    with _opened(path, None) as file:
        return _checked(path, file.read(MAX_LINE_CHARS)).lstrip()


def _checked(path: Path, text: str) -> str:
    if "\0" in text:  # UTF-16 with no byte-order mark passes for UTF-8
        raise VoicefitError(f"{path} is not UTF-8 text. Save it again as UTF-8.")
    return text
