"""How large a corpus file may be, and text reading that keeps to it."""

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from voicefit.errors import VoicefitError
from voicefit.files import Opener, text_blocks

MIB = 2**20
MAX_ROWS = 5_000_000
MAX_LINE_CHARS = 4 * MIB  # about 70 hours of speech in one transcript
MAX_LINED_BYTES = 2048 * MIB  # files read line by line, after decompression
MAX_WORKBOOK_BYTES = 1024 * MIB  # unzipped
MAX_CUE_CHARS = 20_000
MAX_FOLDER_FILES = 2_000_000
MAX_WHOLE_BYTES = 256 * MIB  # files that are parsed in one piece, after decompression

JSON_SUFFIXES = (".jsonl", ".json", ".ndjson", ".manifest")
_ALWAYS_UNICODE = (*JSON_SUFFIXES, ".eaf")  # so --encoding can serve a table that is given with our own files


def too_large(path: Path, limit: str) -> VoicefitError:
    return VoicefitError(f"{path} is past the limit of {limit}. Divide it into several files.")


def suffix_of(path: Path) -> str:
    """In lower case, and under any .gz."""
    return os.path.splitext(path.name.lower().removesuffix(".gz"))[1]  # noqa: PTH122 (a Path costs far more)


def read_lines(path: Path, encoding: str | None) -> Iterator[str]:
    """The lines of a text file, gzipped or not, each with its line break."""
    rest = ""
    for block in _blocks(path, encoding, MAX_LINED_BYTES):
        *lines, rest = (rest + block).split("\n")
        if max(len(rest), len(lines[0]) if lines else 0) > MAX_LINE_CHARS:  # any other lies within a block
            raise too_large(path, f"{MAX_LINE_CHARS:,} characters in a line")
        yield from (line + "\n" for line in lines)
    if rest:
        yield rest


def filled_lines(path: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Numbered lines, without empty ones, the byte-order marks of joined files, and `;;` comments."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        line = line.lstrip("\ufeff").rstrip("\n")
        if line.strip() and not line.lstrip().startswith(";;"):
            yield number, line


def read_whole(path: Path, encoding: str | None) -> str:
    return "".join(_blocks(path, encoding, MAX_WHOLE_BYTES))


def read_start(path: Path, encoding: str | None) -> str:
    """Enough of a file to tell its format by, from its first character that is not a space."""
    start = ""
    for block in _blocks(path, encoding, None):
        if len(start := start + block) >= MAX_LINE_CHARS:
            break
    return start.lstrip()


def _blocks(path: Path, encoding: str | None, max_bytes: int | None) -> Iterator[str]:
    opener: Opener = gzip.open if path.suffix.lower() == ".gz" else open
    if suffix_of(path) in _ALWAYS_UNICODE:
        encoding, cure = None, "This format is always Unicode: save it again as UTF-8."
    else:
        cure = (
            "Name its encoding with --encoding (Excel and Notepad write cp1252 in western Europe and the "
            "Americas), or save it again as UTF-8."
        )
    try:
        if max_bytes and (opener is not open or not _is_small(path, max_bytes)):
            _require_within(path, opener, max_bytes)
        yield from text_blocks(path, encoding, cure, opener)
    except (EOFError, zlib.error) as error:
        raise VoicefitError(f"{path} is not a whole gzipped file ({error}). Copy it again.") from error


def _is_small(path: Path, max_bytes: int) -> bool:
    return path.is_file() and path.stat().st_size <= min(max_bytes, MAX_ROWS)


def _require_within(path: Path, opener: Opener, max_bytes: int) -> None:
    """Counts first, so that a file past a limit is refused before any of it is parsed."""
    size = rows = 0
    with suppress(OSError), opener(path, "rb") as raw:  # reading the text says why it cannot be opened
        while block := raw.read(MIB):
            size += len(block)
            rows += block.count(b"\n")
            if size > max_bytes:
                raise too_large(path, f"{max_bytes // MIB:,} MiB of text")
            if rows > MAX_ROWS + 1:
                raise too_large(path, f"{MAX_ROWS:,} rows")
