"""Writes that a kill or a full disk cannot tear, text reading, hashes, and the cache folder."""

import codecs
import errno
import gc
import hashlib
import io
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import platformdirs
import webencodings

from voicefit.errors import VoicefitError, WriteError, some

PARTIAL = ".partial-"  # prefix of whatever is still being written
Paths = str | Path | Sequence[str | Path] | None
Opener = Callable[[Path, str], Any]  # `open`, or `gzip.open`
SAVE_AS_UTF8 = "Save it again as UTF-8 (in Excel, as 'CSV UTF-8')."

_BLOCK_BYTES = 2**16
_WAITS_S = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0) if os.name == "nt" else ()  # for a file that is open elsewhere
_Result = TypeVar("_Result")


class NotText(VoicefitError):
    """A file's bytes are not text in the encoding that they were read in."""


def listed(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths or ()]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns a failure to read `path`, or a file under it, into an error that says what to do."""
    try:
        yield
    except OSError as error:
        raise VoicefitError(
            f"Could not read {error.filename or path}: {error.strerror or error}. Check the path."
        ) from error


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


def when_free(action: Callable[[], _Result]) -> _Result:
    """Windows will not move, replace or delete what is open, be it in a reader or a virus scanner. This waits."""
    for wait_s in _WAITS_S:
        try:
            return action()
        except PermissionError:
            gc.collect()  # a model that was dropped may still map its file
            time.sleep(wait_s)
    return action()


def move(source: Path, target: Path) -> None:
    """In one step. It replaces a file."""
    when_free(lambda: source.replace(target))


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
            move(scratch, path)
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
            if path.is_dir():
                path.rmdir()  # Windows replaces no folder, even an empty one
            move(scratch, path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def staged(path: Path, require_free: Callable[[], None]) -> Iterator[Path]:
    """A scratch folder that takes the place of any folder at `path`. After a failure, `path` is as it was.

    `require_free` raises unless `path` may be replaced. It is asked at the end, since minutes may have passed.
    """
    old: Path | None = None
    try:
        with atomic_folder(path) as scratch:
            yield scratch
            require_free()
            if path.exists():
                old = Path(tempfile.mkdtemp(dir=path.parent, prefix=PARTIAL)) / path.name
                move(path, old)
    finally:
        if old is not None:
            if not path.exists():
                move(old, path)
            shutil.rmtree(old.parent, ignore_errors=True)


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


def refuse_foreign(folder: Path, names: Sequence[str], what: str) -> None:
    """`names` are files in an output folder that voicefit did not write there, as part of `what`."""
    if names:
        raise VoicefitError(
            f"{folder} holds {some(names)}, which is not part of {what}. Move that, or choose another --out."
        )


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


def text_encoding(name: str) -> webencodings.Encoding:
    """The encoding that a browser or Python knows by this name."""
    try:
        encoding = webencodings.lookup(name) or webencodings.Encoding(name, codecs.lookup(name))
        "a".encode(encoding.codec_info.name)  # refuses codecs that are not of text, such as base64
        return encoding
    except (LookupError, ValueError):
        raise VoicefitError(
            f"Unknown encoding {name!r}. Give a name such as cp1252, cp1251, macintosh, gbk or shift_jis."
        ) from None


def text_blocks(
    path: Path, encoding: str | None = None, cure: str = SAVE_AS_UTF8, opener: Opener = open
) -> Iterator[str]:
    """A user's text file in blocks, with every line break as \\n. A byte-order mark beats `encoding`."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    try:
        with reading(path), opener(path, "rb") as file:
            blocks = iter(lambda: file.read(_BLOCK_BYTES), b"")
            for block in webencodings.iter_decode(blocks, text_encoding(encoding or "utf-8"), "strict")[0]:
                if "\0" in block:  # UTF-16 with no byte-order mark passes for UTF-8
                    raise UnicodeError
                yield newlines.decode(block)
            yield newlines.decode("", final=True)
    except UnicodeError as error:
        raise NotText(f"{path} is not {encoding or 'UTF-8'} text. {cure}") from error


def read_text(path: Path) -> str:
    return "".join(text_blocks(path))


def read_json(
    path: Path, cure: str = "Restore it from a copy, or remove it and make it again."
) -> dict[str, Any]:
    """The object in a file that a program wrote. `cure` says what to do if it is damaged."""
    try:
        return dict(json.loads(read_text(path)))
    except (ValueError, TypeError) as error:
        raise VoicefitError(f"{path} is damaged. {cure}") from error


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
