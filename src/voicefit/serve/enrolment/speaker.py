"""One person's folder: their profile, their recordings, and what their trainings left."""

import hashlib
import secrets
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from voicefit.audio import SAMPLE_RATE, Samples
from voicefit.errors import VoicefitError
from voicefit.files import PARTIAL, writing
from voicefit.serve.enrolment.held_out import Division, History, divide, migrated, sentence_keys
from voicefit.serve.enrolment.prompts import sentence_key, tidy
from voicefit.serve.enrolment.records import (
    Profile,
    PromptList,
    Result,
    Source,
    SplitAssignment,
    Take,
    Takes,
    now,
    write_durably,
    write_record,
)
from voicefit.serve.enrolment.sound import as_wav, require_speech
from voicefit.serve.errors import ApiError
from voicefit.store.records import read_record

PROFILE, TAKES, LOG_FILE = "speaker.json", "recordings.json", "training.log"
_PROMPTS, _ASSIGNMENT, _SECRET = "prompts.json", "sentences.json", "sentences.key"
MAX_TAKES, MAX_HOURS, MAX_TEXT_CHARACTERS = 10_000, 20, 20_000
MAX_TAKE_S = 1800.0


@dataclass(frozen=True)
class NewTake:
    """A take that is fit to keep, with its sound."""

    take: Take
    wav: bytes

    @classmethod
    def of(cls, samples: Samples, text: str, source: Source) -> "NewTake":
        text = checked_text(text)
        require_speech(samples, text)
        wav = as_wav(samples)
        id_ = hashlib.sha256(wav).hexdigest()[:24]
        return cls(
            Take(id=id_, text=text, duration_s=len(samples) / SAMPLE_RATE, source=source, at=now()), wav
        )


class Speaker:
    """Every change is on disk before it returns. A deleted speaker refuses changes, so none brings a file back."""

    def __init__(self, folder: Path, profile: Profile, damage: str | None = None) -> None:
        """With `damage`, the profile could not be read, and this one only holds the name."""
        self.name, self.folder, self.profile, self.damage = profile.name, folder, profile, damage
        self.result_file, self.notes_file = folder / "result.json", folder / "versions.json"
        self.lock, self.deleted = threading.RLock(), False
        self._takes: tuple[Take, ...] | None = None
        self._prompts: PromptList | None = None
        self._history: History | None = None
        self._division: Division | None = None

    @contextmanager
    def held(self) -> Iterator[None]:
        with self.lock:
            if self.deleted:
                raise no_speaker(self.name)
            yield

    def update(self, **changes: Any) -> None:
        with self.held():
            profile = self.profile.model_copy(update=changes)
            write_record(self.folder / PROFILE, profile)
            self.profile = profile

    def require_consent(self) -> None:
        if self.profile.consent is None:
            raise ApiError(403, f"{self.name} has not given consent, so nothing is kept.", "consent_required")

    @property
    def prompts(self) -> PromptList | None:
        with self.held():
            self._prompts = self._prompts or read_record(self.folder / _PROMPTS, PromptList)
            return self._prompts

    def set_prompts(self, prompts: PromptList | None) -> None:
        with self.held():
            if prompts:
                write_record(self.folder / _PROMPTS, prompts)
            else:
                (self.folder / _PROMPTS).unlink(missing_ok=True)
            self._prompts = prompts

    @property
    def takes(self) -> tuple[Take, ...]:
        """Oldest first."""
        with self.held():
            if self._takes is None:
                stored = read_record(self.folder / TAKES, Takes)
                if stored is None:
                    raise VoicefitError(f"{self.folder / TAKES} is missing. Restore it from a backup.")
                self._takes = stored.takes
            return self._takes

    @property
    def revision(self) -> str:
        """Differs after any change to the takes."""
        return str((self.folder / TAKES).stat().st_mtime_ns)

    def audio(self, id_: str) -> Path:
        return self.folder / "audio" / f"{id_}.wav"

    def find(self, id_: str) -> Take:
        if found := next((take for take in self.takes if take.id == id_), None):
            return found
        raise ApiError(404, "There is no such recording. It may have been deleted.", "recording_not_found")

    def add(self, new: NewTake, replaces: str | None = None) -> Take:
        """Safe to repeat: the same sound is kept once. A replaced take goes only when the new one is safe."""
        id_ = new.take.id
        with self.held():
            if id_ != replaces and (same := next((each for each in self.takes if each.id == id_), None)):
                if same.text == new.take.text:
                    return same
                if not same.source == new.take.source == "dictated":  # a correction may be corrected
                    message = (
                        f"This sound is already kept with another text. To change that, add replaces={id_}."
                    )
                    raise ApiError(409, message, "recording_exists")
                replaces = id_
            earlier = self.find(replaces) if replaces else None
            self._append([new], [each for each in self.takes if each is not earlier])
            if earlier:
                self._erase(earlier)
        return new.take

    def add_all(self, batch: Sequence[NewTake]) -> int:
        """In one write. Passes over sound that is already kept, and returns how many were added."""
        with self.held():
            known = {take.id for take in self.takes}
            fresh = {new.take.id: new for new in reversed(batch) if new.take.id not in known}
            self._append(list(reversed(fresh.values())), self.takes)
        return len(fresh)

    def amend(self, changes: Mapping[str, Mapping[str, Any]]) -> None:
        """Changes fields of the takes of these ids, where they still exist."""
        with self.held():
            before = self.takes
            self._keep(
                [each.model_copy(update=changes[each.id]) if each.id in changes else each for each in before]
            )
            for old, new in zip(before, self.takes, strict=True):
                if old.text != new.text:
                    self._erase(old)

    def remove(self, id_: str) -> None:
        with self.held():
            take = self.find(id_)
            self._keep([each for each in self.takes if each is not take])
            self._erase(take)

    @property
    def result(self) -> Result | None:
        return read_record(self.result_file, Result)

    @property
    def history(self) -> History:
        with self.held():
            self._history = self._history or self._read_history()
            return self._history

    def set_history(self, history: History) -> None:
        with self.held():
            write_durably(self.folder / _SECRET, history.secret)
            write_record(self.folder / _ASSIGNMENT, history.assignment)
            self._history, self._division = history, None

    @property
    def division(self) -> Division:
        """What a training would use if it began now."""
        with self.held():
            self._division = self._division or divide(self.takes, self.history)
            return self._division

    def sweep(self) -> None:
        """Removes what a kill or an earlier release left: a take never acknowledged, or a deleted one's traces."""
        with self.held():
            listed = {self.audio(take.id) for take in self.takes}
            for path in set((self.folder / "audio").glob("*")) - listed:
                path.unlink()
            for path in self.folder.glob(f"{PARTIAL}*"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            self._history = self._read_history()
            self._prune_result()

    def _append(self, batch: Sequence[NewTake], kept: Sequence[Take]) -> None:
        self.require_consent()
        takes = [*kept, *(new.take for new in batch)]
        if len(takes) > MAX_TAKES or sum(each.duration_s for each in takes) > MAX_HOURS * 3600:
            raise VoicefitError(
                f"One person can keep {MAX_TAKES:,} recordings, or {MAX_HOURS} hours. Delete some first."
            )
        for new in batch:
            write_durably(self.audio(new.take.id), new.wav)
        self._keep(takes)

    def _keep(self, takes: Sequence[Take]) -> None:
        write_record(self.folder / TAKES, Takes(takes=tuple(takes)))
        self._takes, self._division = tuple(takes), None

    def _erase(self, take: Take) -> None:
        """Removes the traces of a take that is no longer listed, or no longer with this text."""
        with writing(self.folder):
            if all(each.id != take.id for each in self.takes):
                self.audio(take.id).unlink(missing_ok=True)
            (self.folder / LOG_FILE).unlink(missing_ok=True)  # a traceback may quote it
        self._prune_result(take.text)

    def _prune_result(self, quoted: str = "") -> None:
        if (result := self.result) is None:
            return
        keys, listed = sentence_keys(self.takes), {(take.id, take.text) for take in self.takes}
        changes: dict[str, Any] = {"unused": tuple(u for u in result.unused if (u.id, u.text) in listed)}
        if comparison := result.comparison:
            sentences = tuple(each for each in comparison.sentences if sentence_key(each.text) in keys)
            tested = comparison.tested or len(comparison.sentences)  # format 1 did not count them
            changes["comparison"] = comparison.model_copy(update={"sentences": sentences, "tested": tested})
        if result.error and quoted:
            changes["error"] = result.error.replace(quoted, "…")
        if (pruned := result.model_copy(update=changes)) != result:
            write_record(self.result_file, pruned)

    def _read_history(self) -> History:
        stored, fresh = read_record(self.folder / _ASSIGNMENT, SplitAssignment), secrets.token_bytes(32)
        if stored is None:
            return History(SplitAssignment(), fresh)
        if stored.format_version == 1:
            self.set_history(history := migrated(stored, self.takes, fresh))
            return history
        if not (self.folder / _SECRET).is_file():
            raise VoicefitError(f"{self.folder / _SECRET} is missing. Restore it from a backup.")
        return History(stored, (self.folder / _SECRET).read_bytes())


def no_speaker(name: str) -> ApiError:
    return ApiError(404, f"Nobody is enrolled as {name!r}. The operator can add them.", "speaker_not_found")


def checked_text(text: str) -> str:
    if len(text) > MAX_TEXT_CHARACTERS:
        raise VoicefitError(f"The text is over {MAX_TEXT_CHARACTERS:,} characters. Record it in parts.")
    if not sentence_key(text := tidy(text)):
        raise VoicefitError("The text has no words. Give the words that were said.")
    return text
