"""The export's folder, which appears only once it is whole and checked."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from voicefit.errors import VoicefitError, some
from voicefit.files import PARTIAL, atomic_folder, require_writable, write_json, writing
from voicefit.tensors import as_os_error

RECORD = "voicefit-export.json"
FORMAT_VERSION = 1
_LITTER = ("__pycache__", ".DS_Store")


def require_free(out: Path, overwrite: bool) -> None:
    """Even with `overwrite`, only what an earlier export wrote is ours to replace."""
    with writing(out):
        if out.exists() and not out.is_dir():
            raise VoicefitError(f"{out} is a file. Give --out a new folder.")
        if out == Path.cwd():
            raise VoicefitError(
                "An export replaces its folder, so --out cannot be the current one. Name a new one."
            )
        present = sorted(path.name for path in out.iterdir()) if out.exists() else []
        own = _own_files(out)
    if foreign := [name for name in present if name not in (*own, *_LITTER)]:
        raise VoicefitError(
            f"{out} holds {some(foreign)}, which is not part of an export. Move that, or choose another --out."
        )
    if own and not overwrite:
        raise VoicefitError(f"{out} holds an export. Choose another --out, or add --overwrite to replace it.")
    require_writable(out.with_name(PARTIAL))


@contextmanager
def staged(out: Path, overwrite: bool) -> Iterator[Path]:
    """A scratch folder that takes the place of `out`. After any failure, `out` is as it was."""
    old: Path | None = None
    try:
        with atomic_folder(out) as scratch, as_os_error():
            yield scratch
            require_free(out, overwrite)  # again: minutes may have passed
            if out.exists():
                old = Path(tempfile.mkdtemp(dir=out.parent, prefix=PARTIAL)) / out.name
                out.replace(old)
    finally:
        if old is not None:
            if not out.exists():
                old.replace(out)
            shutil.rmtree(old.parent, ignore_errors=True)


def write_record(folder: Path, record: Mapping[str, Any]) -> None:
    files = sorted(path.name for path in folder.iterdir())
    write_json(folder / RECORD, {"format_version": FORMAT_VERSION, **record, "files": files})
    for path in folder.iterdir():  # alike, and private: the weights are fitted to someone's voice
        path.chmod(0o600)


def _own_files(out: Path) -> list[str]:
    try:
        return [RECORD, *json.loads((out / RECORD).read_bytes())["files"]]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return []
