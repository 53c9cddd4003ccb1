"""One task in a child process. All that it takes and gives is in its folder, so it can run on any machine."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from voicefit.errors import VoicefitError
from voicefit.files import read_json, read_text, write_text, writing
from voicefit.process import configure_process
from voicefit.progress import Progress
from voicefit.standard_input import take_standard_input

JOB, LOG, _ERROR = "job.json", "log.txt", "error.txt"
_DISTRIBUTED = ("WORLD_SIZE", "RANK", "LOCAL_RANK")  # a scheduler may set them, and a task works alone
_SECRETS = ("VOICEFIT_API_KEY",)
_FOR_EVERY_MACHINE = ("HF_HOME", "HF_HUB_OFFLINE", "VOICEFIT_CACHE")
_log = logging.getLogger(__name__)


def passed_on() -> dict[str, str]:
    return {name: os.environ[name] for name in _FOR_EVERY_MACHINE if name in os.environ}


@dataclass(frozen=True)
class Task:
    module: str  # run as `python -m MODULE FOLDER`
    folder: Path  # absolute, and holding `JOB`
    environment: Mapping[str, str] = field(default_factory=passed_on)
    working_folder: Path = field(default_factory=Path.cwd)  # a worker elsewhere has another


def inherited_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in (*_DISTRIBUTED, *_SECRETS)}


class Child:
    """A task's process, started at once. One thread may wait for it while another kills it."""

    def __init__(self, task: Task, environment: Mapping[str, str] | None = None) -> None:
        with writing(task.folder):
            (task.folder / _ERROR).unlink(missing_ok=True)
            (task.folder / LOG).touch(mode=0o600)
            with (task.folder / LOG).open("ab") as log:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", task.module, task.folder],
                    cwd=task.working_folder,
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    env={**inherited_environment(), **(environment or {}), **task.environment},
                    start_new_session=True,  # Ctrl-C is for the parent, and the child ends with it
                    creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same on Windows
                )

    def wait(self) -> int:
        code = self._process.wait()  # before its input is closed, which would end it
        with self._process:
            return code

    def kill(self) -> None:
        """When this returns, the process is gone."""
        self._process.kill()
        self._process.wait()


def record_end(task: Task, code: int | str) -> str | None:
    """Why the task failed, if it did. That is written down, unless the child did so. A text is why it has no code."""
    if (reason := failure_of(task.folder)) or code == 0:
        return reason
    if isinstance(code, str):
        reason = code
    elif code < 0:
        reason = f"Its process was killed by signal {-code}. If memory ran out, use fewer --workers."
    else:
        said = (task.folder / LOG).read_text("utf-8", errors="replace").strip().splitlines()
        reason = f"Its process crashed, with exit code {code}. {' '.join(said[-1:])}"
    write_text(task.folder / _ERROR, reason)
    return reason


def failure_of(folder: Path) -> str | None:
    return read_text(folder / _ERROR) if (folder / _ERROR).exists() else None


def end_with_parent(read: Callable[[int], bytes] | None = None) -> None:
    """Ends this process once the parent writes to a pipe or closes it, as it does however it dies.

    `read` reads from that pipe. By default it is standard input.
    """
    lifeline = read or take_standard_input()

    def watch() -> None:
        lifeline(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class LoggedProgress(Progress):
    """For the child: what it says goes to the log in its folder."""

    def say(self, message: str) -> None:
        _log.info("%s", message)


@contextmanager
def child_job(folder: Path) -> Iterator[dict[str, Any]]:
    """For the child: its job, to be done inside the block."""
    end_with_parent()
    configure_process()
    logging.basicConfig(format="%(asctime)s %(message)s")
    _log.setLevel(logging.INFO)
    with FileLock(folder / ".lock"):  # the child of a killed parent may not have gone yet
        try:
            yield read_json(folder / JOB)
        except VoicefitError as error:
            write_text(folder / _ERROR, str(error).encode(errors="replace").decode())
            raise SystemExit(str(error)) from None
