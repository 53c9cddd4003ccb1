"""What every reader feeds: rows become utterances or faults, and each utterance gets a unique id."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from voicefit.corpus import limits
from voicefit.corpus.columns import assign_roles, checked_columns, fold, usual_role
from voicefit.corpus.ids import with_made_ids
from voicefit.corpus.locate import Locator
from voicefit.corpus.plain_text import IGNORED, has_words, is_pause, plain_transcript, why_not_speech
from voicefit.corpus.utterance import Corpus, Embedded, Fault, Origin, Utterance
from voicefit.corpus.values import (
    SILENCE,
    parse_channel,
    parse_name,
    parse_text,
    parse_times,
    speaker_key,
)
from voicefit.errors import VoicefitError, some
from voicefit.files import text_encoding
from voicefit.text.languages import language_code

_ROUNDING_S = 0.15


@dataclass(frozen=True)
class ReadOptions:
    """How to read a user's corpora: `--column`, `--channel` and `--encoding`."""

    columns: Mapping[str, str] | None = field(default=None, hash=False)  # role to name: {"text": "Satz"}
    channel: int | None = None  # from 0; None is the mean of all
    encoding: str | None = None  # of text files that are not Unicode

    def __post_init__(self) -> None:
        if self.channel is not None and self.channel < 0:
            raise VoicefitError(f"There is no channel {self.channel}. Channels count from 0.")
        if self.encoding is not None:
            text_encoding(self.encoding)

    @property
    def is_default(self) -> bool:
        return not self.columns and self.channel is None and self.encoding is None


class BadTranscriptFile(VoicefitError, ValueError):
    """Read alone it stops the command. Within `Collector.row`, as one of a folder's thousands, it is a row's fault."""


def row_labels(value: Mapping[str, Any]) -> dict[str, Any]:
    """An utterance's speaker, language and channel, from its cells by role."""
    speaker, language = (parse_name(value.get(role), role) for role in ("speaker", "language"))
    return {
        "speaker": speaker and sys.intern(speaker),
        "language": language and language_code(language),
        "channel": parse_channel(value.get("channel")),
    }


class Collector:
    """One corpus while it is being read."""

    needs_audio = True  # false where only ids and texts are wanted

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        self.root = path if path.is_dir() else path.parent  # made-up ids are relative to it
        self.columns = checked_columns(options.columns)
        self.encoding, self._channel = options.encoding, options.channel
        self.ids_by_file = False  # true where several lists are read as one, and each may number from 1
        self.ignored: list[Utterance] = []  # stretches that are marked as not to be scored
        self._utterances: list[Utterance] = []
        self._faults: list[Fault] = []
        self.warned_of: set[Path] = set()
        self._last_read: tuple[Path, str] | None = None
        self._locators: dict[Path, Locator] = {}
        self._column_names: dict[str, None] = {}
        self._filled_roles: set[str] = set()

    def locator(self, base: Path, *roots: Path) -> Locator:
        if base not in self._locators:
            self._locators[base] = Locator(base, roots)
        return self._locators[base]

    def whole_text(self, path: Path) -> str:
        """The text of one recording's transcript file. The last is kept, since its format is told before it is read."""
        if self._last_read is None or self._last_read[0] != path:
            try:
                self._last_read = path, limits.read_whole(path, self.encoding)
            except VoicefitError as error:
                raise BadTranscriptFile(str(error)) from error
        return self._last_read[1]

    def plain_text(self, content: str, name: str, origin: Origin) -> str:
        """What was said in the clip of this name, without the notes that may stand beside it."""
        try:
            text, notes = plain_transcript(content, name)
        except ValueError as error:
            raise ValueError(f"{origin.file.name if origin.row is None else 'The text'} {error}") from None
        if notes:
            self.warn(
                "unread-line",
                f"Left out as notes, not speech: {some([repr(n[:80]) for n in notes])}.",
                origin,
            )
        return text

    def audio_paths(self, only_unlabelled: bool = False) -> set[Path]:
        return {row.audio for row in self._utterances if row.text is None or not only_unlabelled}

    def chosen(self, names: Iterable[str]) -> Mapping[str, str]:
        """The roles that columns fill other than by their usual names."""
        return self.columns

    def named_roles(self, cells: Iterable[str]) -> set[str]:
        """The roles that these cells would name as a header."""
        names = {fold(cell) for cell in cells if len(cell) < 200}
        usual = {role for name in names if (role := usual_role(name))}
        return usual | {role for role, name in self.chosen(names).items() if name and fold(name) in names}

    def roles(self, names: list[str], file: Path, audio: str | None = None) -> dict[str, str]:
        """Role to column name. `audio` names a column that is known to hold the audio itself."""
        chosen = self.chosen(names)
        roles = assign_roles(names, {**chosen, "audio": ""} if audio else chosen, file)
        if audio:
            roles["audio"] = audio
        self._column_names.update(dict.fromkeys(names))
        self._filled_roles.update(roles)
        return roles

    def is_speaker_column(self, name: str, file: Path) -> bool:
        """Whether --column speaker=NAME was given, for a format that has only this one to offer."""
        is_chosen = fold(self.columns.get("speaker", "")) == name
        if is_chosen:
            self.roles([name], file)
        return is_chosen

    def error(self, kind: str, message: str, origin: Origin, utterance_id: str | None = None) -> None:
        self._faults.append(Fault("error", kind, message, origin, utterance_id))

    def warn(self, kind: str, message: str, origin: Origin, utterance_id: str | None = None) -> None:
        self._faults.append(Fault("warning", kind, message, origin, utterance_id))
        self.warned_of.add(origin.file)

    @contextmanager
    def row(self, origin: Origin, utterance_id: str | None = None) -> Iterator[None]:
        """A ValueError inside is that row's fault, and reading goes on."""
        try:
            yield
        except ValueError as error:
            self.error("bad-row", str(error), origin, utterance_id)

    @contextmanager
    def defaults(self, of_audio: Callable[[Path], tuple[str | None, Mapping[str, Any]]]) -> Iterator[None]:
        """Gives the utterances added inside the speaker and tags of their audio, unless they have their own."""
        first = len(self._utterances)
        yield
        for index, row in enumerate(self._utterances[first:], first):
            speaker, tags = of_audio(row.audio)
            if speaker or tags:
                self._utterances[index] = replace(
                    row, speaker=row.speaker or speaker, tags={**tags, **row.tags}
                )

    def add(self, utterance: Utterance, is_stored: bool = False) -> None:
        """Take an utterance. One whose id is "" is given an id at the end.

        A row that voicefit stored keeps its text, whatever that is: a run may have trained or been scored on it.
        """
        if len(self._utterances) >= limits.MAX_ROWS:
            raise limits.too_large(self.path, f"{limits.MAX_ROWS:,} rows")
        text = utterance.text or ""
        if text.lower() == IGNORED and not is_stored:
            self.ignored.append(utterance)
            self._leave_out(utterance, why_not_speech(text))
            return
        if text and self.needs_audio and (what := why_not_speech(text)):
            outcome = "but it is kept as it was stored" if is_stored else "so the clip is unlabelled"
            self._warn_not_speech(utterance, f"{what}, {outcome}. Type what was said, or remove the clip")
            utterance = utterance if is_stored else replace(utterance, text=None)
        if utterance.is_span and utterance.duration_s is not None and utterance.duration_s <= 0:
            raise ValueError(
                f"The span at {utterance.offset_s:g} s does not end after it starts. Correct it."
            )
        if self._channel is not None:
            if utterance.channel not in (None, self._channel):
                raise VoicefitError(
                    f"{utterance.origin} names channel {utterance.channel}, so --channel {self._channel} "
                    "cannot apply. Leave the option out: each row is read from its own channel."
                )
            utterance = replace(utterance, channel=self._channel)
        self._utterances.append(utterance)

    def add_span(
        self,
        audio: Path,
        start_s: float,
        end_s: float,
        label: str,
        speaker: str | None,
        origin: Origin,
        **more: Any,
    ) -> None:
        """Take a stretch of a timed transcript, unless its label is not the words that are said in it."""
        text = parse_text(label)
        span = Utterance(
            "", audio, start_s, round(end_s - start_s, 9), text=text, speaker=speaker, origin=origin, **more
        )
        if text is None:
            self.add(span)
            self.warn_no_text(origin)
        elif is_pause(text):
            return
        elif not text or not self.needs_audio or text.lower() == IGNORED:
            self.add(span)
        elif what := why_not_speech(text) or (None if has_words(text) else "a sound, with no words"):
            self._leave_out(span, what)
        else:
            self.add(span)

    def _leave_out(self, row: Utterance, what: str | None) -> None:
        place = f"the span at {row.offset_s:g} s" if row.is_span else "the row"
        self._warn_not_speech(row, f"{what}, so {place} is left out")

    def _warn_not_speech(self, row: Utterance, what: str) -> None:
        message = f"{str(row.text)[:80]!r} is {what}."
        self.warn("not-speech", message, row.origin or Origin(self.path), row.id or None)

    def add_cells(
        self,
        cells: Mapping[str, Any],
        roles: Mapping[str, str],
        tags: Mapping[str, Any],
        origin: Origin,
        *,
        embedded: Embedded | None = None,
        empty_is_silence: bool = False,
        is_stored: bool = False,
    ) -> None:
        """Take a row of named cells, of which `roles` says what each means."""
        value = {role: cells.get(name) for role, name in roles.items()}
        written = parse_name(value.get("audio"), "audio path")
        if written is None:
            raise ValueError("The row names no audio file. Give its path, or delete the row.")
        offset_s, end_s, duration_s = parse_times(cells, roles)
        if end_s is not None:
            if offset_s is None and "offset" in roles:
                raise ValueError(
                    "The row has an end but no start. Give its start; 0 is the recording's beginning."
                )
            offset_s = offset_s or 0.0
            if duration_s is not None and abs(end_s - offset_s - duration_s) > _ROUNDING_S:
                raise ValueError(
                    f"From {offset_s:g} s to {end_s:g} s is not the stated duration, {duration_s:g} s. "
                    "Correct one, or set a column aside with --column duration= or --column end=."
                )
            duration_s = round(end_s - offset_s, 9)
        text = parse_text(value.get("text"))
        if text is None and empty_is_silence and isinstance(value.get("text"), str):
            text = ""
        utterance = Utterance(
            id=parse_name(value.get("id"), "id") or "",
            audio=self.locator(origin.file.parent).find(written, origin.file.stem),
            offset_s=offset_s or 0.0,
            duration_s=duration_s if offset_s is not None else duration_s or None,
            text=text,
            tags=tags,
            origin=origin,
            embedded=embedded,
            whole_s=duration_s if offset_s is None else None,
            **row_labels(value),
        )
        self.add(utterance, is_stored)
        if text is None and "text" in roles and not empty_is_silence:
            self.warn_no_text(origin)

    def warn_no_text(self, origin: Origin) -> None:
        message = f"The transcript is empty, so the clip is unlabelled. Type it, or {SILENCE} for silence."
        self.warn("empty-text", message, origin)

    def finish(self) -> Corpus:
        for role, column in self.columns.items():
            if column and role not in self._filled_roles:
                names = some([repr(name) for name in self._column_names], 12)
                has = f"Its columns are {names}." if names else "This format has no columns: leave it out."
                raise VoicefitError(f"{self.path} has no column {column!r} for --column {role}. {has}")
        if not self._utterances and not self._faults:
            raise VoicefitError(f"{self.path} holds no utterances. Check that it is the right file.")
        for locator in self._locators.values():
            for folder, written in locator.moved.items():
                message = f"There is no folder {written}; the files of the same names in {folder} are used."
                self.warn("moved-audio", message, Origin(self.path))
        self._spell_speakers_alike()
        self._drop_repeated_ids()
        utterances = tuple(with_made_ids(self._utterances, self.root))
        return Corpus(self.path, utterances, tuple(self._faults))

    def _spell_speakers_alike(self) -> None:
        """Anna and anna are one speaker, under the commoner spelling."""
        counts = Counter(row.speaker for row in self._utterances if row.speaker)
        spellings: dict[str, str] = {}
        for name in sorted(counts, key=lambda name: (-counts[name], name)):
            spellings.setdefault(speaker_key(name), name)
        for index, row in enumerate(self._utterances if len(spellings) < len(counts) else ()):
            self._utterances[index] = replace(
                row, speaker=row.speaker and spellings[speaker_key(row.speaker)]
            )

    def _drop_repeated_ids(self) -> None:
        if self.ids_by_file:
            files = Counter(
                id for id, _ in {(row.id, row.origin and row.origin.file) for row in self._utterances}
            )
            if any(id and count > 1 for id, count in files.items()):
                self._utterances = [replace(row, id="") for row in self._utterances]
        first: dict[str, Utterance] = {}
        for row in self._utterances:
            if row.id and first.setdefault(row.id, row) is not row:
                message = (
                    f"The id {row.id!r} is also at {first[row.id].origin}. "
                    "Give each row its own, or pass --column id= to have ids made."
                )
                self.error("duplicate-id", message, row.origin or Origin(self.path), row.id)
        self._utterances = [row for row in self._utterances if first.get(row.id, row) is row]
