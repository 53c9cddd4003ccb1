"""One person's folder: their profile and their recordings."""

import hashlib
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from voicefit.audio import SAMPLE_RATE, Samples
from voicefit.errors import VoicefitError
from voicefit.files import PARTIAL
from voicefit.serve.enrolment.prompts import sentence_key, tidy
from voicefit.serve.enrolment.records import (
    Profile,
    Result,
    Sides,
    Source,
    Take,
    Takes,
    now,
    write_durably,
    write_record,
)
from voicefit.serve.enrolment.sound import as_wav, require_speech
from voicefit.serve.errors import ApiError
from voicefit.store.records import read_record

PROFILE, TAKES = "speaker.json", "recordings.json"
MAX_TAKES, MAX_HOURS, MAX_TEXT_CHARACTERS = 10_000, 20, 20_000
MAX_WORDS, MAX_WORD_CHARACTERS = 200, 60


class Speaker:
    """Every change is on disk before it returns. A deleted speaker refuses changes, so none brings a file back."""

    def __init__(self, folder: Path, profile: Profile) -> None:
        self.name, self.folder, self.profile = profile.name, folder, profile
        self.result_file, self.sides_file = folder / "result.json", folder / "sentences.json"
        self.lock, self.deleted = threading.RLock(), False
        self._takes: tuple[Take, ...] | None = None

    @contextmanager
    def held(self) -> Iterator[None]:
        with self.lock:
            if self.deleted:
                raise no_speaker(self.name)
            yield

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
    def result(self) -> Result | None:
        return read_record(self.result_file, Result)

    @property
    def sides(self) -> Sides:
        return read_record(self.sides_file, Sides) or Sides()

    def update(self, **changes: Any) -> None:
        with self.held():
            profile = self.profile.model_copy(update=changes)
            write_record(self.folder / PROFILE, profile)
            self.profile = profile

    def require_consent(self) -> None:
        if self.profile.consent is None:
            raise ApiError(403, f"{self.name} has not given consent, so nothing is kept.", "consent_required")

    def audio(self, id_: str) -> Path:
        return self.folder / "audio" / f"{id_}.wav"

    def find(self, id_: str) -> Take:
        if found := next((take for take in self.takes if take.id == id_), None):
            return found
        raise ApiError(404, "There is no such recording. It may have been deleted.", "recording_not_found")

    def add(self, samples: Samples, text: str, source: Source, replaces: str | None = None) -> Take:
        """Safe to repeat: the same sound is kept once. A replaced take goes only when the new one is safe."""
        self.require_consent()
        if len(text) > MAX_TEXT_CHARACTERS:
            raise VoicefitError(f"The text is over {MAX_TEXT_CHARACTERS:,} characters. Record it in parts.")
        if not sentence_key(text := tidy(text)):
            raise VoicefitError("The text has no words. Give the words that were said.")
        require_speech(samples, text)
        wav = as_wav(samples)
        id_ = hashlib.sha256(wav).hexdigest()[:24]
        take = Take(id=id_, text=text, duration_s=len(samples) / SAMPLE_RATE, source=source, at=now())
        with self.held():
            if id_ != replaces and (same := next((each for each in self.takes if each.id == id_), None)):
                if same.text == text:
                    return same
                message = f"This sound is already kept with another text. To change that, add replaces={id_}."
                raise ApiError(409, message, "recording_exists")
            earlier = self.find(replaces) if replaces else None
            takes = [*(each for each in self.takes if each is not earlier), take]
            if len(takes) > MAX_TAKES or sum(each.duration_s for each in takes) > MAX_HOURS * 3600:
                raise VoicefitError(
                    f"One person can keep {MAX_TAKES:,} recordings, or {MAX_HOURS} hours. Delete some first."
                )
            write_durably(self.audio(id_), wav)
            self._keep(takes)
            if earlier and earlier.id != id_:
                self.audio(earlier.id).unlink(missing_ok=True)
        return take

    def remove(self, id_: str) -> None:
        with self.held():
            take = self.find(id_)
            self._keep([each for each in self.takes if each is not take])
            self.audio(take.id).unlink(missing_ok=True)

    def sweep(self) -> None:
        """Removes what a kill left unlisted: a take never acknowledged, or one already deleted."""
        with self.held():
            listed = {self.audio(take.id) for take in self.takes}
            for path in set((self.folder / "audio").glob("*")) - listed:
                path.unlink()
            for path in self.folder.glob(f"{PARTIAL}*"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _keep(self, takes: Sequence[Take]) -> None:
        write_record(self.folder / TAKES, Takes(takes=tuple(takes)))
        self._takes = tuple(takes)


def no_speaker(name: str) -> ApiError:
    return ApiError(404, f"Nobody is enrolled as {name!r}. The operator can add them.", "speaker_not_found")


def checked_words(words: Sequence[str]) -> tuple[str, ...]:
    kept = tuple(dict.fromkeys(filter(None, map(tidy, words))))
    if len(kept) > MAX_WORDS:
        raise VoicefitError(f"The list can hold {MAX_WORDS} words. Remove some that you need less.")
    if any(len(word) > MAX_WORD_CHARACTERS for word in kept):
        raise VoicefitError(f"A word or name can have {MAX_WORD_CHARACTERS} characters. Add one at a time.")
    return kept
