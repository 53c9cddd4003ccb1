"""The training queue: one child process at a time, and the decision to go live."""

import logging
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from voicefit.errors import VoicefitError
from voicefit.files import json_digest, write_text, writing
from voicefit.recipe import Recipe
from voicefit.serve.context import Context
from voicefit.serve.enrolment.held_out import divide
from voicefit.serve.enrolment.job import Job, adapter_digest, data_digest
from voicefit.serve.enrolment.people import People
from voicefit.serve.enrolment.records import Result, now, write_record
from voicefit.serve.enrolment.speaker import Speaker
from voicefit.serve.errors import ApiError
from voicefit.store.private import private_folder
from voicefit.store.records import read_record
from voicefit.workers.children import inherited_environment

CHILD = (sys.executable, "-P", "-m", "voicefit.serve.enrolment.child")
LOG_FILE = "training.log"
_MOST_KILLS = 3
_KILLED = (
    "The computer kept stopping the training, probably for lack of memory. Close other programs, "
    "or start the server with a smaller base, or with a recipe that sets micro_batch_s = 10."
)
_CRASHED = f"The training program failed. The reason is in {LOG_FILE}, in this person's folder on the server."
_log = logging.getLogger(__name__)


class Trainer:
    """The jobs on disk are the queue, so a restart loses none. A speaker's lock is taken before `_changed`."""

    def __init__(self, people: People, context: Context, recipe: Recipe) -> None:
        self._people, self._recipe = people, recipe
        self._library, self._engine = context.library, context.engine
        self._changed = threading.Condition()
        self._queue: list[Speaker] = []  # the first is being trained
        self._child: tuple[Speaker, subprocess.Popen[bytes]] | None = None
        self._thread: threading.Thread | None = None
        self._stopping = False

    def start(self) -> None:
        orders = []
        for speaker in self._people.all():
            with suppress(VoicefitError):  # pressing Train replaces a damaged job
                if order := Job.of(speaker).order:
                    orders.append((order.at, speaker))
                else:
                    Job.of(speaker).remove()
        self._queue = [speaker for _, speaker in sorted(orders, key=lambda pair: pair[0])]
        self._stopping = False
        self._thread = threading.Thread(target=self._work, name="trainer", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """The job in hand resumes from its checkpoint at the next start."""
        with self._changed:
            self._stopping = True
            if self._child:
                self._child[1].kill()
            self._changed.notify_all()
        if self._thread:
            self._thread.join()

    def submit(self, speaker: Speaker) -> None:
        with speaker.held():
            if self.place(speaker) is not None:
                raise ApiError(409, "Training has already been started.", "already_training")
            division = divide(speaker.takes, speaker.sides)
            if division.missing:
                message = f"Read {division.missing} more different sentences before training."
                raise ApiError(409, message, "too_few_recordings")
            last, inputs = speaker.result, self._inputs(data_digest(division))
            if last and last.comparison and (last.inputs, last.rival) == (inputs, self._in_use(speaker)):
                message = (
                    "The recordings have not changed since the last training. Add some, then train again."
                )
                raise ApiError(409, message, "nothing_new")
            write_record(speaker.sides_file, division.sides)
            Job.of(speaker).create(speaker, division)
            with self._changed:
                self._queue.append(speaker)
                self._changed.notify_all()

    def cancel(self, speaker: Speaker) -> None:
        """When this returns, no process is working on the speaker's data."""
        with speaker.held():
            with self._changed:
                child = self._child
                if child and child[0] is speaker:
                    child[1].kill()
                    child[1].wait()
                    self._child = None
                with suppress(ValueError):
                    self._queue.remove(speaker)
            Job.of(speaker).remove()

    def place(self, speaker: Speaker) -> int | None:
        """How many jobs come before theirs, if they have one."""
        with self._changed:
            return self._queue.index(speaker) if speaker in self._queue else None

    def status(self, speaker: Speaker) -> dict[str, Any] | None:
        if (place := self.place(speaker)) is None:
            return None
        if place:
            return {"stage": "waiting", "ahead": place, "done": None, "left_s": None}
        return Job.of(speaker).standing.model_dump() | {"ahead": 0}

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._stopping)
                if self._stopping:
                    return
                speaker = self._queue[0]
            try:
                self._run(speaker)
            except Exception as error:  # one person's trouble must not end the queue
                self._fail(speaker, error)

    def _run(self, speaker: Speaker) -> None:
        job, kills = Job.of(speaker), 0
        while True:
            with speaker.lock:
                if self.place(speaker) != 0 or self._conclude(speaker, job):
                    return
                if (child := self._launch(speaker, job)) is None:
                    return
            code = child.wait()
            if child.stdin:
                child.stdin.close()
            with speaker.lock:
                with self._changed:
                    cancelled, self._child = self._child is None, None
                if cancelled or self._stopping:
                    return
                kills += code < 0
                if not job.outcome_file.exists() and (code >= 0 or kills == _MOST_KILLS):
                    raise VoicefitError(_KILLED if code < 0 else _CRASHED)

    def _launch(self, speaker: Speaker, job: Job) -> "subprocess.Popen[bytes] | None":
        recipe = self._recipe.model_copy(update={"language": speaker.profile.language, "skip_bad_rows": True})
        asked = recipe.model_dump_json()
        if not job.recipe_file.exists() or job.recipe_file.read_bytes() != asked.encode():
            shutil.rmtree(job.run, ignore_errors=True)  # the server was restarted with other settings
            write_text(job.recipe_file, asked)
        job.outcome_file.unlink(missing_ok=True)
        scratch = str(private_folder(job.scratch).resolve())
        environment = {
            name: value for name, value in inherited_environment().items() if name != "VOICEFIT_API_KEY"
        }
        environment |= {"VOICEFIT_CACHE": str(job.cache), "TMPDIR": scratch}
        live, log = self._library.live(speaker.name), speaker.folder / LOG_FILE
        with writing(log), self._changed:
            if self._stopping:
                return None
            log.touch(mode=0o600)
            with log.open("wb") as output:
                child = subprocess.Popen(
                    [*CHILD, job.folder.absolute(), *([live.folder.absolute()] if live else [])],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    env=environment,
                    umask=0o077,
                    start_new_session=True,  # Ctrl-C is for the server, which stops this in its own way
                )
            self._child = speaker, child
        return child

    def _conclude(self, speaker: Speaker, job: Job) -> bool:
        """False if there is no outcome yet, or if the adapter in use has changed since it was compared with."""
        order, outcome = job.order, read_record(job.outcome_file, Result)
        if order is None:
            raise VoicefitError("The training's files were removed. Train again.")
        if outcome is None:
            return False
        changes: dict[str, Any] = {
            "unused": order.unused + outcome.unused,
            "inputs": self._inputs(order.data),
        }
        if outcome.comparison:
            new = adapter_digest(job.adapter) if outcome.comparison.verdict == "better" else None
            live = self._library.live(speaker.name)
            if live and live.digest == new:  # it went live just before a kill
                changes |= {"version": live.number, "rival": new}
            elif self._in_use(speaker) != outcome.rival:
                return False
            elif new:
                changes |= {"version": self._engine.add(speaker.name, job.adapter), "rival": new}
        write_record(speaker.result_file, outcome.model_copy(update=changes))
        self.cancel(speaker)
        return True

    def _fail(self, speaker: Speaker, error: Exception) -> None:
        known = isinstance(error, VoicefitError)
        # A message may quote what was said, so it goes to the person's folder and not to the log.
        _log.error("A training failed with %s; see %s.", type(error).__name__, speaker.result_file)
        message = str(error) if known else f"The server failed: {type(error).__name__}: {error}"
        with speaker.lock:
            if self.place(speaker) == 0:
                with suppress(OSError):
                    self.cancel(speaker)  # first, since that frees space on a full disk
                with suppress(VoicefitError):
                    write_record(speaker.result_file, Result(at=now(), error=message))

    def _in_use(self, speaker: Speaker) -> str | None:
        live = self._library.live(speaker.name)
        return adapter_digest(live.folder) if live else None  # as the child finds it

    def _inputs(self, data: str) -> str:
        return json_digest([data, self._recipe.model_dump(mode="json")])
