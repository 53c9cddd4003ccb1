"""The training queue: one child process at a time, and the decision to go live."""

import logging
import shutil
import threading
from contextlib import suppress
from typing import Any

from voicefit.errors import VoicefitError
from voicefit.files import json_digest
from voicefit.recipe import Plan, Recipe
from voicefit.serve.context import Context
from voicefit.serve.enrolment.held_out import FEWEST_SENTENCES, Division, sentence_keys
from voicefit.serve.enrolment.job import JobSpec, TrainingJob, adapter_digest
from voicefit.serve.enrolment.records import Result, VersionNote, now, write_record
from voicefit.serve.enrolment.speaker import LOG_FILE, Speaker
from voicefit.serve.enrolment.versions import keep_version, starting_version
from voicefit.serve.errors import ApiError
from voicefit.store.private import private_folder
from voicefit.store.records import read_record
from voicefit.workers import Task
from voicefit.workers.children import LOG, Child, record_end

CHILD = "voicefit.serve.enrolment.child"
_MOST_KILLS = 3
_KILLED = (
    "The computer kept stopping the training, probably for lack of memory. Close other programs, "
    "or start the server with a smaller base, or with a recipe that sets micro_batch_s = 10."
)
_SEE_LOG = f"More is in {LOG_FILE}, in this person's folder on the server."
_log = logging.getLogger(__name__)


class Trainer:
    """The jobs on disk are the queue, so a restart loses none. A speaker's lock is taken before `_changed`."""

    def __init__(self, context: Context, recipe: Recipe) -> None:
        self._library, self._recipe = context.library, recipe
        self._changed = threading.Condition()
        self._queue: list[Speaker] = []  # the first is being trained
        self._child: tuple[Speaker, Child] | None = None
        self._thread: threading.Thread | None = None
        self._stopping = False

    def start(self, speakers: list[Speaker]) -> None:
        self._queue, waiting = [], []
        for speaker in speakers:
            job = TrainingJob.of(speaker)
            with suppress(VoicefitError, ApiError):  # pressing Train replaces a damaged job
                if job.is_of_format_1:  # it begins again
                    self._create(speaker, now(), every_recording=False)
                if spec := job.spec:
                    waiting.append((spec.at, speaker))
                else:
                    job.remove()
        self._queue = [speaker for _, speaker in sorted(waiting, key=lambda pair: pair[0])]
        for speaker in list(self._queue):
            self.revise(speaker)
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

    def submit(self, speaker: Speaker, every_recording: bool = False) -> None:
        """With `every_recording` nothing is held out, so the version is kept untested and does not go live."""
        with speaker.held():
            if self.place(speaker) is not None:
                raise ApiError(409, "Training has already been started.", "already_training")
            if self.has_trained(speaker, every_recording):
                message = "Nothing has changed since the last training. Add recordings, then train again."
                raise ApiError(409, message, "nothing_new")
            self._create(speaker, now(), every_recording)
            with self._changed:
                self._queue.append(speaker)
                self._changed.notify_all()

    def has_trained(self, speaker: Speaker, every_recording: bool = False) -> bool:
        """Whether the last training was just this one, and its version is still there."""
        last = speaker.result
        return (
            last is not None
            and last.inputs == self._inputs(speaker, every_recording)
            and any(version.number == last.kept_as for version in self._library.versions(speaker.name))
        )

    def revise(self, speaker: Speaker) -> bool:
        """Begins their job again, in its place in the queue, if it holds a recording that is gone. Says if so."""
        with speaker.held():
            if self.place(speaker) is None:
                return False
            try:
                spec = TrainingJob.of(speaker).spec
                if spec is None or spec.is_current(speaker):
                    return False
                self._kill(speaker)
                self._create(speaker, spec.at, every_recording=not spec.test)
            except (VoicefitError, ApiError) as error:
                self._end_with(
                    speaker, f"The training could not go on after a change to the recordings. {error}"
                )
            return True

    def cancel(self, speaker: Speaker) -> None:
        """When this returns, no process is working on the speaker's data."""
        with speaker.held():
            self._kill(speaker)
            with self._changed, suppress(ValueError):
                self._queue.remove(speaker)
            TrainingJob.of(speaker).remove()

    def place(self, speaker: Speaker) -> int | None:
        """How many jobs come before theirs, if they have one."""
        with self._changed:
            return self._queue.index(speaker) if speaker in self._queue else None

    def status(self, speaker: Speaker) -> dict[str, Any] | None:
        if (place := self.place(speaker)) is None:
            return None
        if place:
            return {"stage": "waiting", "ahead": place, "done": None, "left_s": None}
        return TrainingJob.of(speaker).progress.model_dump() | {"ahead": 0}

    def _create(self, speaker: Speaker, at: str, every_recording: bool) -> None:
        division, job = (
            Division(speaker.takes) if every_recording else speaker.division,
            TrainingJob.of(speaker),
        )
        job.remove()
        missing = (
            FEWEST_SENTENCES - len(sentence_keys(speaker.takes)) if every_recording else division.missing
        )
        if missing > 0:
            raise ApiError(
                409, f"Read {missing} more different sentences before training.", "too_few_recordings"
            )
        start = starting_version(speaker, self._library)
        spec = JobSpec(
            at=at,
            inputs=self._inputs(speaker, every_recording),
            language=speaker.profile.language,
            start=start.folder.relative_to(self._library.root) if start else None,
            train=division.train,
            test=division.test,
            unused=division.unused,
        )
        job.create(speaker, spec, self._recipe.dev_share)

    def _kill(self, speaker: Speaker) -> None:
        with self._changed:
            if self._child and self._child[0] is speaker:
                self._child[1].kill()
                self._child = None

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
        job, kills = TrainingJob.of(speaker), 0
        caches = dict.fromkeys(("VOICEFIT_CACHE", "VOICEFIT_TRANSCRIPT_CACHE"), str(job.cache))
        task = Task(CHILD, job.folder, caches | {"TMPDIR": str(job.scratch)})  # so that all goes with the job
        while True:
            with speaker.lock:
                if self.place(speaker) != 0 or self.revise(speaker):
                    return
                if (spec := job.spec) is None:
                    raise VoicefitError("The training's files were removed. Train again.")
                if self._conclude(speaker, job, spec):
                    return
                self._prepare_launch(speaker, job, spec)
                with self._changed:
                    if self._stopping:
                        return
                    child = Child(task)
                    self._child = speaker, child
            code = child.wait()
            with speaker.lock:
                with self._changed:
                    cancelled, self._child = self._child is None, None
                if cancelled or self._stopping:
                    return
                kills += code < 0
                if job.outcome_file.exists() or (code < 0 and kills < _MOST_KILLS):
                    continue
                reason = record_end(
                    task, _KILLED if code < 0 else code or "Its process ended with no result."
                )
                raise VoicefitError(f"{reason} {_SEE_LOG}")

    def _prepare_launch(self, speaker: Speaker, job: TrainingJob, spec: JobSpec) -> None:
        own = {"language": spec.language, "skip_bad_rows": True}
        shape = set(Plan.model_fields) if spec.start else None  # a group's adapter brings its own
        recipe = self._recipe.model_dump(mode="json", exclude_unset=True, exclude=shape) | own
        if recipe != spec.recipe:
            shutil.rmtree(job.run, ignore_errors=True)  # the server was restarted with other settings
        live = self._library.live(speaker.name)
        in_use = live.folder.relative_to(self._library.root) if live else None
        job.outcome_file.unlink(missing_ok=True)
        write_record(job.spec_file, spec.model_copy(update={"recipe": recipe, "in_use": in_use}))
        private_folder(job.scratch)

    def _conclude(self, speaker: Speaker, job: TrainingJob, spec: JobSpec) -> bool:
        """False if there is no outcome yet, or if the adapter in use has changed since it was compared with.

        Each step can be repeated after a kill.
        """
        if (outcome := read_record(job.outcome_file, Result)) is None:
            return False
        live, comparison = self._library.live(speaker.name), outcome.comparison
        if comparison and (live and live.digest) not in (outcome.rival, adapter_digest(job.adapter)):
            return False
        trained = (take.id for take in spec.train)
        speaker.set_history(
            speaker.history.after(sentence_keys(spec.train), sentence_keys(spec.test), trained)
        )
        note = VersionNote(recordings=len(spec.train), scores=comparison.scores if comparison else None)
        number = keep_version(speaker, self._library, job.adapter, note).number
        goes_live = comparison is not None and comparison.after < comparison.before
        if goes_live:
            self._library.choose(speaker.name, number)
        changes = {
            "version": number if goes_live else None,
            "kept_as": number,
            "unused": spec.unused + outcome.unused,
            "inputs": spec.inputs,
        }
        write_record(speaker.result_file, outcome.model_copy(update=changes))
        self._finish(speaker)
        return True

    def _fail(self, speaker: Speaker, error: Exception) -> None:
        # A message may quote what was said, so it goes to the person's folder and not to the log.
        _log.error("A training failed with %s; see %s.", type(error).__name__, speaker.result_file)
        known = isinstance(error, VoicefitError)
        message = str(error) if known else f"The server failed: {type(error).__name__}: {error}"
        with speaker.lock:
            if self.place(speaker) == 0:
                self._end_with(speaker, message)

    def _end_with(self, speaker: Speaker, message: str) -> None:
        with suppress(OSError):
            self._finish(speaker)  # first, since that frees space on a full disk
        with suppress(VoicefitError):
            write_record(speaker.result_file, Result(at=now(), error=message))

    def _finish(self, speaker: Speaker) -> None:
        with suppress(OSError):
            (TrainingJob.of(speaker).folder / LOG).replace(speaker.folder / LOG_FILE)
        self.cancel(speaker)

    def _inputs(self, speaker: Speaker, every_recording: bool) -> str:
        profile, takes = speaker.profile, sorted((take.id, take.text) for take in speaker.takes)
        recipe = self._recipe.model_dump(mode="json")
        return json_digest([takes, every_recording, profile.language, profile.start_from, recipe])
