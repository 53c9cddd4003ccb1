"""Everyone who is enrolled in a store: adding, finding and deleting them."""

import logging
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from voicefit.errors import VoicefitError
from voicefit.files import PARTIAL, atomic_folder, writing
from voicefit.serve.context import Context
from voicefit.serve.enrolment.records import Profile, Takes, write_record
from voicefit.serve.enrolment.speaker import PROFILE, TAKES, Speaker
from voicefit.serve.errors import ApiError
from voicefit.store.library import NoSuchSpeaker
from voicefit.store.names import check_name
from voicefit.store.private import private_folder, sync_folder
from voicefit.store.records import read_record

_DOOMED = ".deleting-"
_log = logging.getLogger(__name__)


class People:
    """There is one `Speaker` object for each person, whose lock orders every change to their folder."""

    def __init__(self, context: Context) -> None:
        self.folder = context.root / "speakers"
        self._context, self._lock = context, threading.RLock()
        self._open: dict[Path, Speaker] = {}

    def find(self, name: str) -> Speaker | None:
        return self._at(self._context.library.enrolment_folder(name))

    def all(self) -> list[Speaker]:
        """By name. One damaged profile does not hide the others."""
        found = []
        for path in self.folder.glob(f"[!.]*/{PROFILE}"):
            try:
                found.append(self._at(path.parent))
            except VoicefitError as error:
                _log.error("%s", error)
        return sorted(filter(None, found), key=lambda speaker: speaker.name.casefold())

    def add(self, name: str, language: str | None) -> Speaker:
        name = check_name(name)
        if not self._context.engine.base.can_decode and self._context.library.live(name) is None:
            reason = "This base writes no text, so a training would have nothing to be compared with."
            raise ApiError(400, f"{reason} Add an adapter under this name first.")
        folder = self._context.library.enrolment_folder(name)
        with self._lock:
            self._finish_deleting()
            if folder.exists():
                message = f"{name} is already enrolled. Make a new link for them, or choose another name."
                raise ApiError(409, message, "speaker_exists", "name")
            profile = Profile(name=name, language=language)
            private_folder(self.folder)
            with atomic_folder(folder) as scratch:
                (scratch / "audio").mkdir(mode=0o700)
                write_record(scratch / TAKES, Takes())
                write_record(scratch / PROFILE, profile)
            sync_folder(self.folder)
            self._open[folder] = Speaker(folder, profile)
            return self._open[folder]

    def delete(self, speaker: Speaker, halt: Callable[[Speaker], None]) -> None:
        """One rename commits it, and the next start finishes it after a kill. `halt` ends their training."""
        with speaker.held():
            halt(speaker)
            with self._lock, writing(speaker.folder):
                speaker.folder.rename(self.folder / f"{_DOOMED}{speaker.folder.name}")
                speaker.deleted = True
                del self._open[speaker.folder]
                sync_folder(self.folder)
                self._finish_deleting()

    def recover(self) -> None:
        """Tidies up after a killed server."""
        with self._lock:
            self._finish_deleting()
            for unfinished in self.folder.glob(f"{PARTIAL}*"):
                shutil.rmtree(unfinished)
        for speaker in self.all():
            try:
                speaker.sweep()
            except VoicefitError as error:
                _log.error("%s", error)

    def _finish_deleting(self) -> None:
        context = self._context
        for doomed in self.folder.glob(f"{_DOOMED}*"):
            if profile := read_record(doomed / PROFILE, Profile):
                context.access.revoke(profile.name)
                with suppress(NoSuchSpeaker):
                    context.library.delete(profile.name)
                context.engine.forget(profile.name)
            shutil.rmtree(doomed)

    def _at(self, folder: Path) -> Speaker | None:
        with self._lock:
            if folder not in self._open and (profile := read_record(folder / PROFILE, Profile)):
                self._open[folder] = Speaker(folder, profile)
            return self._open.get(folder)
