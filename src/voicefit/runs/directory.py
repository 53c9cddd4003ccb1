"""A run's folder. All is made under `unfinished/` and moved up at the end, so a failure spoils nothing."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from voicefit.errors import VoicefitError
from voicefit.files import PARTIAL, read_text, write_json, writing

FORMAT_VERSION = 1
RECORD = "run.json"
_OUTPUTS = ("adapter", "model", "data", "hypotheses", "report.html")
_ASK = "Choose another --out, or add --overwrite to replace it."


class RunDirectory:
    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self._overwrite = path, overwrite
        self.work = path / "unfinished"
        self.checkpoint = self.work / "checkpoint.safetensors"
        self._claim = self.work / "identity.json"

    @contextmanager
    def held(self) -> Iterator[None]:
        with writing(self.path):
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = FileLock(self.path / ".lock")
            try:
                lock.acquire(blocking=False)
            except Timeout:
                raise VoicefitError(
                    f"Another run is using {self.path}. Wait, or choose another --out."
                ) from None
        try:
            self.publish()  # in case the last run was killed while doing so
            foreign = (
                [] if (self.path / RECORD).exists() else [n for n in _OUTPUTS if (self.path / n).exists()]
            )
            if not self._claim.exists() and any(not p.name.startswith(PARTIAL) for p in self.work.glob("*")):
                foreign.append(self.work.name)
            if foreign:
                raise VoicefitError(
                    f"{self.path / foreign[0]} exists and is not part of a run. Move it, or choose another --out."
                )
            yield
        finally:
            lock.release()

    def protect(self, source: Path) -> None:
        """Refuses an input that finishing this run would delete."""
        for name in (*_OUTPUTS, self.work.name):
            if source.is_relative_to(self.path.resolve() / name):
                raise VoicefitError(
                    f"{source} is inside the run's own {name}, which it replaces. Choose another --out."
                )

    def finished(self, **same: Any) -> dict[str, Any] | None:
        """The record of the run finished here, which must agree with `same`. None if a new one may start."""
        if self._overwrite or not (self.path / RECORD).exists():
            return None
        record = _read(self.path / RECORD)
        if any(record.get(key) != value for key, value in same.items()):
            raise VoicefitError(f"{self.path} holds a finished run with other data or settings. {_ASK}")
        return record

    def begin(self, identity: str) -> None:
        """Keeps an earlier start of the same run, to resume it."""
        resumes = self._claim.exists() and _read(self._claim).get("identity") == identity
        if not resumes and self.checkpoint.exists() and not self._overwrite:
            raise VoicefitError(
                f"{self.path} holds an unfinished run with other data or settings. "
                f"Repeat its command to resume it. Otherwise: {_ASK}"
            )
        with writing(self.work):
            for path in list(self.work.rglob(f"{PARTIAL}*") if resumes else self.work.glob("*")):
                if path != self._claim:
                    _remove(path)
        write_json(self._claim, {"identity": identity})

    def finish(self, record: Mapping[str, Any]) -> None:
        outputs = [name for name in _OUTPUTS if (self.work / name).exists()]
        write_json(self.work / RECORD, {"format_version": FORMAT_VERSION, **record, "outputs": outputs})
        self.publish()

    def publish(self) -> None:
        """Can be repeated from any point. The record moves last, so it never describes other files."""
        with writing(self.path):
            if (self.work / RECORD).exists() and self._claim.exists():
                outputs = _read(self.work / RECORD)["outputs"]
                (self.path / RECORD).unlink(missing_ok=True)
                self.checkpoint.unlink(missing_ok=True)
                for name in _OUTPUTS:
                    if (self.work / name).exists():
                        _remove(self.path / name)
                        (self.work / name).replace(self.path / name)
                    elif name not in outputs:
                        _remove(self.path / name)
                (self.work / RECORD).replace(self.path / RECORD)
            if list(self.work.glob("*")) in ([self._claim], []):
                _remove(self.work)


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path)))
    except (ValueError, TypeError) as error:
        raise VoicefitError(f"{path} is damaged. Choose another --out, or delete that run.") from error


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
