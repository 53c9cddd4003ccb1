"""A person's model as a file for whisper.cpp: made on request by a child process, and kept for an hour.

`python -m voicefit.serve.enrolment.model_files FOLDER` is that child. It writes only inside the person's folder.
"""

import os
import shutil
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import psutil
import torch

from voicefit.errors import VoicefitError, install_command
from voicefit.exporting import export
from voicefit.exporting.to_ggml import MODEL_FILE, Ggml
from voicefit.exporting.workflow import RECORD
from voicefit.files import read_json, write_json, write_json_lines
from voicefit.models import find_checkpoint
from voicefit.recipe import METHODS
from voicefit.serve.context import Context
from voicefit.serve.enrolment.speaker import Speaker
from voicefit.serve.errors import ApiError, without_folder
from voicefit.store.library import Version
from voicefit.store.private import private_folder
from voicefit.workers import Task, child_job
from voicefit.workers.children import JOB, Child, record_end

CHILD = "voicefit.serve.enrolment.model_files"
KEPT_S = 3600.0
MOST_FILES = 4  # waiting, being made or ready, for all people together
_FOLDER = "model-file"
_QUANTIZE = "q8_0"  # half the size of f16, which a phone needs
_CHECKED_TAKES = 8
_PROCESS_BYTES, _BYTES_PER_WEIGHT = 6e8, 12  # of memory, at the child's peak
_CHUNK_BYTES = 2**20
_KILLED = "The computer stopped it, probably for lack of memory. Close other programs, and try again."


@dataclass
class ModelFile:
    speaker: Speaker
    version: Version
    stage: Literal["waiting", "preparing", "ready", "failed"] = "waiting"
    error: str | None = None
    size_bytes: int | None = None
    verification: dict[str, Any] | None = None
    child: Child | None = None
    expiry: threading.Timer | None = None

    @property
    def path(self) -> Path:
        return self.speaker.folder / _FOLDER / "export" / MODEL_FILE


class ModelFiles:
    """One child at a time, behind the server's own work. A person's entry changes only under their lock."""

    def __init__(self, context: Context) -> None:
        self._context, self._files = context, dict[Speaker, ModelFile]()
        self._admitting = threading.Lock()

    def start(self, speakers: list[Speaker]) -> None:
        self._worker = ThreadPoolExecutor(1, "model-files")
        for speaker in speakers:
            self.discard(speaker)  # what a killed server left

    def stop(self) -> None:
        for speaker in list(self._files):
            self.discard(speaker)
        self._worker.shutdown()

    def status(self, speaker: Speaker) -> dict[str, Any]:
        live = self._context.library.live(speaker.name)
        if reason := self._obstacle(live):
            return {"stage": "unavailable", "reason": reason}
        if (file := self._files.get(speaker)) is None or file.version != live:
            return {"stage": "none"}
        facts = {"size_bytes": file.size_bytes, "verification": file.verification}
        return {"stage": file.stage, "reason": file.error, **facts}

    def request(self, speaker: Speaker) -> None:
        """Of the version in use. Asking again for the same changes nothing."""
        with speaker.held():
            if self.status(speaker)["stage"] in ("waiting", "preparing", "ready"):
                return
            live = self._context.library.live(speaker.name)
            if (reason := self._obstacle(live)) or live is None:
                raise ApiError(409, str(reason), "cannot_export")
            self.discard(speaker)
            with self._admitting:
                if sum(each.stage != "failed" for each in list(self._files.values())) >= MOST_FILES:
                    message = (
                        "The server holds other people's files. Try again when one is removed, or in an hour."
                    )
                    raise ApiError(409, message, "too_many_files")
                self._files[speaker] = ModelFile(speaker, live)
            self._worker.submit(self._make, self._files[speaker])

    def discard(self, speaker: Speaker, only: ModelFile | None = None) -> None:
        """When this returns, no process is working on it and nothing is left of it."""
        with speaker.lock:
            if speaker.deleted or (only and self._files.get(speaker) is not only):
                return
            if file := self._files.pop(speaker, None):
                if file.expiry:
                    file.expiry.cancel()
                if file.child:
                    file.child.kill()
            shutil.rmtree(speaker.folder / _FOLDER, ignore_errors=True)

    def read(self, speaker: Speaker) -> tuple[int, Iterator[bytes]]:
        """Its size and content. The file is opened for each chunk, so a deletion ends a download too."""
        with speaker.held():
            if self.status(speaker)["stage"] != "ready":
                raise ApiError(
                    409, "The file is not ready, or is no longer kept. Prepare it again.", "not_ready"
                )
            file = self._files[speaker]
            size = file.path.stat().st_size

        def chunks() -> Iterator[bytes]:
            for offset in range(0, size, _CHUNK_BYTES):
                with speaker.lock:
                    if self._files.get(speaker) is not file:
                        return
                    with file.path.open("rb") as stream:
                        stream.seek(offset)
                        chunk = stream.read(_CHUNK_BYTES)
                yield chunk

        return size, chunks()

    def _obstacle(self, live: Version | None) -> str | None:
        otherwise = "Apps can still use it through the address above."
        if self._context.engine.base.family != "whisper":
            return f"Those apps run only Whisper models, and this server has another kind. {otherwise}"
        if live is None:
            return "No voice model of yours is in use yet. Train one, or choose one under Training."
        if not METHODS[live.method].merges:
            return (
                f"Your model was made with the method {live.method}, which those apps cannot run. {otherwise}"
            )
        try:
            Ggml.require_installed()
        except VoicefitError:
            return f"The server lacks a part for this. Ask whoever looks after it to run: {install_command('ggml')}"
        return None

    def _make(self, file: ModelFile) -> None:
        speaker = file.speaker
        folder = speaker.folder / _FOLDER
        threads = str(max(1, torch.get_num_threads() // 2))
        task = Task(
            CHILD, folder, {"TMPDIR": str(folder), "VOICEFIT_CACHE": str(folder), "OMP_NUM_THREADS": threads}
        )
        try:
            self._require_memory()
            with speaker.lock:
                if self._files.get(speaker) is not file:
                    return
                self._write_job(file, folder)
                file.child, file.stage = Child(task), "preparing"
            code = file.child.wait()
            with speaker.lock:
                if self._files.get(speaker) is not file:
                    return
                if failure := record_end(task, _KILLED if code < 0 else code):
                    raise VoicefitError(failure)
                file.verification = read_json(file.path.with_name(RECORD))["verification"]
                file.size_bytes, file.stage = file.path.stat().st_size, "ready"
                self._expire_later(file)
        except Exception as error:  # the executor would swallow it, and the person would wait for ever
            with speaker.lock:
                if self._files.get(speaker) is file:
                    shutil.rmtree(folder, ignore_errors=True)
                    file.error, file.stage = without_folder(str(error), self._context.root), "failed"
                    self._expire_later(file)

    def _expire_later(self, file: ModelFile) -> None:
        file.expiry = threading.Timer(KEPT_S, self.discard, [file.speaker, file])
        file.expiry.daemon = True
        file.expiry.start()

    def _require_memory(self) -> None:
        config = find_checkpoint(self._context.base, self._context.engine.base.identity.revision).config
        width, matrices = config["d_model"], 12 * config["encoder_layers"] + 16 * config["decoder_layers"]
        needed = _PROCESS_BYTES + _BYTES_PER_WEIGHT * width * (matrices * width + config["vocab_size"])
        if psutil.virtual_memory().available < needed:
            raise VoicefitError(
                f"It needs {needed / 1e9:.1f} GB of free memory, which the server does not have now. "
                "Try again when no training is running, or close other programs there."
            )

    def _write_job(self, file: ModelFile, folder: Path) -> None:
        """It is checked on their latest recordings."""
        speaker, samples = file.speaker, folder / "samples.jsonl"
        private_folder(folder)
        rows = [
            {"audio_filepath": str(speaker.audio(take.id)), "text": take.text}
            for take in speaker.takes[-_CHECKED_TAKES:]
        ]
        write_json_lines(samples, rows)
        job = {"adapter": str(file.version.folder), "base": self._context.base}
        write_json(folder / JOB, job | {"samples": str(samples) if rows else None})


def main(folder: Path) -> None:
    os.umask(0o077)
    psutil.Process().nice(getattr(psutil, "IDLE_PRIORITY_CLASS", 19))
    with child_job(folder) as job:
        # They have chosen this version, and the page warns them if it does worse in whisper.cpp.
        export(to="ggml", out=folder / "export", quantize=_QUANTIZE, accept_worse=True, **job)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
