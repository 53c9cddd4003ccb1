"""What every reader feeds: rows become utterances or faults, and each utterance gets a unique id."""

import sys
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from voicefit.corpus import limits
from voicefit.corpus.columns import assign_roles, in_milliseconds
from voicefit.corpus.locate import Locator, without_suffix
from voicefit.corpus.utterance import Corpus, Embedded, Fault, Origin, Utterance
from voicefit.corpus.values import (
    SILENCE,
    language_code,
    parse_channel,
    parse_name,
    parse_seconds,
    parse_text,
)
from voicefit.errors import VoicefitError, some

_ROUNDING_S = 0.15


class BadTranscriptFile(VoicefitError, ValueError):
    """Read alone it stops the command. Within `Collector.row`, as one of a folder's thousands, it is a row's fault."""


class Collector:
    """One corpus while it is being read."""

    def __init__(self, path: Path, columns: Mapping[str, str], channel: int | None) -> None:
        self.path = path
        self.root = path if path.is_dir() else path.parent  # made-up ids are relative to it
        self.columns = columns
        self._channel = channel
        self._utterances: list[Utterance] = []
        self._faults: list[Fault] = []
        self._locators: dict[Path, Locator] = {}
        self._column_names: dict[str, None] = {}
        self._filled_roles: set[str] = set()

    def locator(self, base: Path, *roots: Path) -> Locator:
        if base not in self._locators:
            self._locators[base] = Locator(base, roots)
        return self._locators[base]

    def audio_paths(self) -> set[Path]:
        return {utterance.audio for utterance in self._utterances}

    def roles(self, names: list[str], file: Path, audio: str | None = None) -> dict[str, str]:
        """Role to column name. `audio` names a column that is known to hold the audio itself."""
        roles = assign_roles(names, {**self.columns, "audio": ""} if audio else self.columns, file)
        if audio:
            roles["audio"] = audio
        self._column_names.update(dict.fromkeys(names))
        self._filled_roles.update(roles)
        return roles

    def error(self, kind: str, message: str, origin: Origin, utterance_id: str | None = None) -> None:
        self._faults.append(Fault("error", kind, message, origin, utterance_id))

    def warn(self, kind: str, message: str, origin: Origin, utterance_id: str | None = None) -> None:
        self._faults.append(Fault("warning", kind, message, origin, utterance_id))

    @contextmanager
    def row(self, origin: Origin, utterance_id: str | None = None) -> Iterator[None]:
        """A ValueError inside is that row's fault, and reading goes on."""
        try:
            yield
        except ValueError as error:
            self.error("bad-row", str(error), origin, utterance_id)

    @contextmanager
    def defaults(self, speaker: str | None, tags: Mapping[str, Any]) -> Iterator[None]:
        """Gives the utterances added inside these tags, and this speaker unless they have their own."""
        first = len(self._utterances)
        yield
        self._utterances[first:] = [
            replace(row, speaker=row.speaker or speaker, tags={**tags, **row.tags})
            for row in self._utterances[first:]
        ]

    def add(self, utterance: Utterance) -> None:
        """Take an utterance. One whose id is "" is given an id at the end."""
        if len(self._utterances) >= limits.MAX_ROWS:
            raise limits.too_large(self.path, f"{limits.MAX_ROWS:,} rows")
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

    def add_cells(
        self,
        cells: Mapping[str, Any],
        roles: Mapping[str, str],
        tags: Mapping[str, Any],
        origin: Origin,
        *,
        embedded: Embedded | None = None,
        empty_is_silence: bool = False,
    ) -> None:
        """Take a row of named cells, of which `roles` says what each means."""
        value = {role: cells.get(name) for role, name in roles.items()}
        written = parse_name(value.get("audio"), "audio path")
        if written is None:
            raise ValueError("The row names no audio file. Give its path, or delete the row.")
        offset_s, end_s, duration_s = (_time_s(value, roles, role) for role in ("offset", "end", "duration"))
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
        speaker = parse_name(value.get("speaker"), "speaker")
        language = parse_name(value.get("language"), "language")
        utterance = Utterance(
            id=parse_name(value.get("id"), "id") or "",
            audio=self.locator(origin.file.parent).find(written),
            offset_s=offset_s or 0.0,
            duration_s=duration_s if offset_s is not None else duration_s or None,
            channel=parse_channel(value.get("channel")),
            text=text,
            speaker=speaker and sys.intern(speaker),
            language=language and language_code(language),
            tags=tags,
            origin=origin,
            embedded=embedded,
            whole_s=duration_s if offset_s is None else None,
        )
        self.add(utterance)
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
        utterances = tuple(self._with_unique_ids())
        return Corpus(self.path, utterances, tuple(self._faults))

    def _with_unique_ids(self) -> Iterator[Utterance]:
        taken: dict[str, Origin | None] = {}
        rows = []
        for utterance in self._utterances:
            if utterance.id in taken:
                message = (
                    f"The id {utterance.id!r} is also at {taken[utterance.id]}. "
                    "Give each row its own, or pass --column id= to have ids made."
                )
                self.error("duplicate-id", message, utterance.origin or Origin(self.path), utterance.id)
                continue
            if utterance.id:
                taken[utterance.id] = utterance.origin
            rows.append(utterance)
        self._utterances.clear()
        short_ids = [row.id or self._made_id(row, in_full=False) for row in rows]
        uses = Counter(short_ids)
        repeats: Counter[str] = Counter()
        rows.reverse()  # popped one by one, so that a large corpus is never held twice
        for made in short_ids:
            row = rows.pop()
            if not row.id:
                if uses[made] > 1:
                    made = stem = self._made_id(row, in_full=True)
                    while made in taken or (made != stem and made in uses):
                        repeats[stem] += 1
                        made = f"{stem}~{repeats[stem] + 1}"
                while made in taken:
                    made += "~"
                taken[made] = None
                row = replace(row, id=made)
            yield row

    def _made_id(self, row: Utterance, in_full: bool) -> str:
        """The audio's path within the corpus, then its times and channel: "anna/001", "talk_3.2-5"."""
        parts, root = row.audio.parts, self.root.parts
        inside = parts[: len(root)] == root
        name = "/".join(parts[len(root) :] if inside else parts[-4 if in_full else -2 :]).lstrip("/")
        if row.embedded:
            name = f"{name.removesuffix('.parquet')}/{row.embedded.row}"
        elif not in_full:
            name = without_suffix(name)
        if row.is_span:
            end = "end" if row.duration_s is None else _plain(row.offset_s + row.duration_s)
            name += f"_{_plain(row.offset_s)}-{end}"
        if in_full and row.channel is not None:
            name += f"_ch{row.channel}"
        return "_".join(unicodedata.normalize("NFC", name).split())


def _plain(seconds: float) -> str:
    return f"{seconds:.3f}".rstrip("0").rstrip(".")


def _time_s(value: Mapping[str, Any], roles: Mapping[str, str], role: str) -> float | None:
    if role not in roles:
        return None
    return parse_seconds(value[role], role, per_second=1000 if in_milliseconds(roles[role]) else 1)
