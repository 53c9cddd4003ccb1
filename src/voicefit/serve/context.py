"""What the server's routes share, and how a caller's model name and settings become a way to decode."""

import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from voicefit.corpus import asked_language
from voicefit.errors import VoicefitError
from voicefit.models import DecodeOptions
from voicefit.recognizer import Recognizer
from voicefit.recognizer.options import favouring
from voicefit.serve.access import Access, Caller
from voicefit.serve.engine import Engine
from voicefit.serve.errors import ApiError
from voicefit.serve.limits import Limits
from voicefit.store.library import Library
from voicefit.store.names import check_name

# whisper-1, gpt-4o-transcribe, gpt-realtime-whisper, whisper-large-v3, and those to come. Some apps send no name.
_OPENAI_MODEL = re.compile(r"(whisper|(whisper|gpt)-[\w.-]+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Settings:
    """How a client asks for its audio to be decoded. Apps send these whatever the base is."""

    languages: tuple[str, ...] = ()
    prompt: str = ""
    keywords: tuple[str, ...] = ()
    temperature: float = 0.0
    timestamps: tuple[str, ...] = ()  # "segment", "word" or both
    translate: bool = False  # into English


@dataclass(frozen=True)
class Preferences:
    """What an enrolled person has chosen. It applies in every app."""

    language: str | None = None
    words: Sequence[str] = ()
    pause_s: float | None = None  # for live text


@dataclass(frozen=True)
class Session:
    """One request's or one connection's way to decode. It keeps the adapter's version that it began with."""

    recognizer: Recognizer  # it decodes in the speaker's turn
    options: DecodeOptions
    warnings: list[str]  # about the settings that were left out; ASCII, and with nothing that the client sent
    preferences: Preferences


@dataclass
class Context:
    root: Path  # the store; a speaker's enrolment lies in `library.enrolment_folder(name)`
    base: str  # a hub id or a folder's absolute path
    library: Library
    engine: Engine
    access: Access
    limits: Limits
    device: str = "auto"
    precision: str = "auto"
    beam_size: int | None = None  # None: the model's default
    preferences_of: Callable[[str], Preferences] = lambda _: Preferences()  # by name; called in a thread

    @property
    def base_id(self) -> str:
        """The base's id as a `model`. It holds no path."""
        return self.engine.base.identity.public_name

    def speaker_named(self, caller: Caller, model: str) -> str | None:
        """Whose adapter `model` means; None for the base. To a speaker, everyone else's name is unknown."""
        if model in (self.base_id, self.base):
            return None
        if caller.speaker is not None and _OPENAI_MODEL.fullmatch(model):
            return caller.speaker if self.library.versions(caller.speaker) else None
        if not model:
            raise ApiError(400, "Give model: a speaker's name, or the base's id.", "missing_field", "model")
        with suppress(VoicefitError):
            if caller.reaches(name := check_name(model)):
                return name
        raise self.unknown_model(model)

    def unknown_model(self, model: str) -> ApiError:
        message = (
            f"The model {model[:200]!r} does not exist. Give the name of a speaker who has an adapter, or "
            f"{self.base_id!r} for the base. GET /v1/models lists them."
        )
        if _OPENAI_MODEL.fullmatch(model):
            message += (
                " With a speaker's token in place of the operator's key, this name means their adapter."
            )
        return ApiError(404, message, "model_not_found", "model")

    def session(self, caller: Caller, model: str, settings: Settings, cancelled: threading.Event) -> Session:
        """It blocks while the adapter loads. `engine.cancel(cancelled)` ends whatever it has queued."""
        name = self.speaker_named(caller, model)
        if (recognizer := self.engine.recognizer(name)) is None:
            raise self.unknown_model(model)
        speaker, warnings = caller.speaker or name, []
        if name is None and model not in (self.base_id, self.base):
            warnings.append("this speaker has no adapter yet, so the base was used")
        preferences = self.preferences_of(speaker) if speaker else Preferences()
        language = (recognizer.card.language if recognizer.card else None) or preferences.language
        options = _usable_options(recognizer, settings, language, self.beam_size, warnings)
        personal = _usable_words(recognizer, preferences.words, "personal words", warnings)
        queued = self.engine.queued(recognizer, speaker or "", cancelled)
        return Session(queued, favouring(queued.decoder, options, personal), warnings, preferences)


def _usable_options(
    recognizer: Recognizer,
    settings: Settings,
    language: str | None,
    beam_size: int | None,
    warnings: list[str],
) -> DecodeOptions:
    """Whatever the model cannot use, and can do without, is left out and added to `warnings`."""
    usable: dict[str, Any] = {"words": _usable_words(recognizer, settings.keywords, "keywords", warnings)}
    for option, value in (("prompt", settings.prompt), ("temperature", settings.temperature)):
        if value and _can_use(recognizer, **{option: value}):
            usable[option] = value
        elif value:
            warnings.append(f"{option} left out: this model cannot use that")
    info = recognizer.decoder.info
    if "word" in settings.timestamps and not info.times_words:
        warnings.append("timestamp_granularities word left out: this model gives no word times")
    options = recognizer.options(
        _language(settings, language, warnings),
        beam_size,
        word_times=bool(settings.timestamps) and info.times_words,  # segments too are timed by their words
        translate=settings.translate,
        **usable,
    )
    if info.overflows(options.prompt):
        warnings.append("only the end of the prompt was read")
    return options


def _usable_words(
    recognizer: Recognizer, words: Sequence[str], kind: str, warnings: list[str]
) -> Sequence[str]:
    if not words or _can_use(recognizer, words=words):
        return words
    usable = [word for word in words if _can_use(recognizer, words=[word])]
    warnings.append(f"{len(words) - len(usable)} {kind} cannot be favoured by this model")
    return usable


def _can_use(recognizer: Recognizer, **option: Any) -> bool:
    try:
        recognizer.options(**option)
    except VoicefitError:
        return False
    return True


def _language(settings: Settings, own: str | None, warnings: list[str]) -> str | None:
    """`own` is the adapter's or the person's. It is preferred, as detection often fails on hard voices."""
    codes = {asked_language(each) for each in settings.languages}
    if not codes:
        # Speech that needs translating into English is not English.
        return "auto" if settings.translate and own == "en" else own
    if len(codes) == 1:
        return settings.languages[0]
    if own is not None and own in codes:
        warnings.append("several languages were given, and the speaker's own was used")
        return own
    warnings.append(
        "several languages were given, so the language was detected, among all that the model knows"
    )
    return "auto"
