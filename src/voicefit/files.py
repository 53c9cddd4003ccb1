"""Writes that a kill or a full disk cannot tear, text reading, hashes, and the cache folder."""

import errno
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import platformdirs

from voicefit.errors import VoicefitError, WriteError

PARTIAL = ".partial-"  # prefix of whatever is still being written
Paths = str | Path | Sequence[str | Path] | None


def listed(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths or ()]


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write at `path` into an error that says what to do."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cure = "Free some disk space" if full else "Check the path and its permissions"
        raise WriteError(
            f"Could not write {path}: {error.strerror or error}. What was saved before is intact. "
            f"{cure}, then run the same command again."
        ) from error


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A scratch file, private to the user, that replaces `path` only once it is whole."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        handle, name = tempfile.mkstemp(dir=path.parent, prefix=PARTIAL)
        os.close(handle)
        scratch = Path(name)
        try:
            yield scratch
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        yield file


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A scratch folder that becomes `path`, which must be absent or empty, only once it is whole."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(dir=path.parent, prefix=PARTIAL))
        try:
            yield scratch
            scratch.replace(path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def require_writable(path: Path) -> None:
    """For an output that comes after long work."""
    with writing(path):
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()


def refuse_to_replace(paths: Iterable[Path], overwrite: bool) -> None:
    for path in paths:
        if path.exists() and not overwrite:
            raise VoicefitError(f"{path} exists. Choose another --out, or pass --overwrite to replace it.")


def write_bytes(path: Path, data: bytes) -> None:
    with atomic_file(path) as file:
        file.write(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def json_lines(rows: Iterable[object]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def write_json_lines(path: Path, rows: Iterable[object]) -> None:
    write_text(path, json_lines(rows))


@contextmanager
def open_text(path: Path, newline: str | None = None) -> Iterator[IO[str]]:
    """A user's UTF-8 file, with or without a byte-order mark."""
    try:
        with path.open(encoding="utf-8-sig", newline=newline) as file:
            yield file
    except UnicodeDecodeError as error:
        raise VoicefitError(
            f"{path} is not UTF-8 text. Save it again as UTF-8 (in Excel, as 'CSV UTF-8')."
        ) from error
    except OSError as error:
        raise VoicefitError(f"Could not read {path}: {error.strerror or error}. Check the path.") from error


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()


def read_json_lines(path: Path) -> list[Any]:
    """For files that voicefit wrote. A user's go through the corpus readers."""
    return [json.loads(line) for line in read_text(path).split("\n") if line]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def cache_folder() -> Path:
    """Where results that can be made again are kept: `VOICEFIT_CACHE`, or the user's cache folder."""
    return Path(os.environ.get("VOICEFIT_CACHE") or platformdirs.user_cache_path("voicefit"))
