"""One Realtime transcription session: from the client's events to the server's. Every method may block."""

import base64
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import regex
from pydantic import ValidationError
from rapidfuzz.distance import Levenshtein, Prefix
from starlette.requests import HTTPConnection

from voicefit.audio import SAMPLE_RATE, Samples
from voicefit.audio.streams import PcmDecoder
from voicefit.audio.turns import DEFAULT_PAUSE_S, LONGEST_PAUSE_S
from voicefit.errors import VoicefitError
from voicefit.recognizer import LiveEvent, LiveTranscriber
from voicefit.serve.context import Context
from voicefit.serve.errors import ApiError, reported
from voicefit.serve.realtime_schema import (
    CODECS,
    PARTIALS,
    ClientEvent,
    Configuration,
    Event,
    SessionUpdate,
    error_event,
    invalid,
    new_id,
    server_event,
)
from voicefit.text import join_texts
from voicefit.text.scripts import UNSPACED

_BUFFER, _TRANSCRIPTION = "input_audio_buffer", "conversation.item.input_audio_transcription"
_RENEW_S = 1.0  # how often the key is checked again, and a new version, word or pause is looked for
_WORD = regex.compile(rf"(?={UNSPACED})\X|(?:(?!{UNSPACED})[\w'’])+")


class Deltas:
    """A turn's text as additions. The protocol cannot take one back, so a word waits until two partials agree.

    Where the final text differs from what was sent, the last addition still gives the words that follow it.
    """

    def __init__(self) -> None:
        self._sent: list[str] = []
        self._previous: list[str] = []

    def after(self, text: str, is_final: bool) -> str:
        found = list(_WORD.finditer(text))
        words, ends = [word[0].casefold() for word in found], [0, *(word.end() for word in found)]
        done = min(range(len(ends)), key=lambda n: (Levenshtein.distance(self._sent, words[:n]), -n))
        agreed = len(words) if is_final else Prefix.similarity(self._previous, words)
        delta = text[ends[done] : None if is_final else ends[agreed]]
        if self._sent and delta and not done:
            delta = f" {delta}"
        self._sent, self._previous = words[: max(done, agreed)], words
        return delta


@dataclass
class _Item:
    """What one `completed` event will hold: a turn or, with no turn detection, all that precedes a commit."""

    start_s: float
    id: str = field(default_factory=lambda: new_id("item"))
    finals: list[LiveEvent] = field(default_factory=list)
    deltas: Deltas = field(default_factory=Deltas)  # of the turn after those
    is_spaced: bool = False  # that turn's deltas have begun

    @property
    def text(self) -> str:
        return join_texts(final.text for final in self.finals)


class RealtimeSession:
    def __init__(self, context: Context, connection: HTTPConnection, cancelled: threading.Event) -> None:
        self._context, self._connection, self._cancelled = context, connection, cancelled
        self._id, self._asked = new_id("sess"), Configuration(connection.query_params.get("model", ""))
        self._is_beta = "openai-beta" in connection.headers or any(
            each.startswith("openai-beta") for each in connection.scope["subprotocols"]
        )
        self._pcm = PcmDecoder(CODECS[self._asked.format], self._asked.rate)
        self._received = bytearray()
        self._live: LiveTranscriber | None = None
        self._item: _Item | None = None
        self._previous_id: str | None = None
        self._has_audio = False  # since the client last committed or cleared
        self._end_s = 0.0  # of the last item
        self._renewed, self._pause_s = time.monotonic(), DEFAULT_PAUSE_S
        self._warnings: list[str] = []
        self._update(self._asked)

    def created(self) -> Event:
        is_transcription = self._is_beta and self._connection.query_params.get("intent") == "transcription"
        return self._described("transcription_session.created" if is_transcription else "session.created")

    def handle(self, messages: Sequence[str | bytes]) -> Iterator[Event]:
        """A bad event gets an error, and the session goes on. Whatever is raised ends it."""
        self._renew()
        for message in messages:
            cause = None
            try:
                event = ClientEvent.model_validate_json(message)
                cause = event.event_id
                if event.type != f"{_BUFFER}.append":
                    self._take_received()
                answer = self._accept(event)
            except ValidationError as error:
                yield error_event(invalid(error), cause)
            except (ApiError, VoicefitError) as error:
                if self._live is None and self._received:  # it could only be dropped
                    raise
                yield error_event(reported(error), cause)
            else:
                yield from answer
        self._take_received()
        if live := self._live:
            yield from self._settle(live)
            for partial in live.decode():
                yield from self._texts(partial)

    def finish(self) -> Iterator[Event]:
        """Before the server closes the connection, so that nothing that was said is lost."""
        if self._live and (self._item or self._live.turns.open_turn):
            yield from self._commit(self._live)

    def _accept(self, event: ClientEvent) -> Iterator[Event]:
        """Checks an event. Its answer is worked out as it is read."""
        if event.type in ("session.update", "transcription_session.update") and event.session is not None:
            update = SessionUpdate.model_validate(event.session)
            self._update(self._asked.updated(update))
            self._warnings += update.warnings
            self._is_beta |= event.type != "session.update"
            return iter([self._described(f"{event.type}d")])
        if event.type == f"{_BUFFER}.append" and event.audio is not None:
            try:
                self._received += base64.b64decode(event.audio.strip(), validate=True)
            except ValueError:
                raise ApiError(400, "The event's audio is not base64.", "invalid_value", "audio") from None
            return iter(())
        if event.type == f"{_BUFFER}.commit":
            if not (self._live and self._has_audio):
                raise ApiError(
                    400, "There is no audio to commit. Append some first.", f"{_BUFFER}_commit_empty"
                )
            return self._commit(self._live)
        if event.type == f"{_BUFFER}.clear":
            return self._clear()
        message = (
            f"This server only transcribes. Send session.update with a session, {_BUFFER}.append with audio, "
            f"{_BUFFER}.commit or {_BUFFER}.clear."
        )
        raise ApiError(400, message, "invalid_event", "type")

    def _update(self, asked: Configuration) -> None:
        """With the operator's key, no model or one of OpenAI's may stand until a later update names a speaker."""
        try:
            self._configure(asked)
        except ApiError as error:
            is_unnamed = not asked.model or asked.model.startswith(("gpt-", "whisper"))
            if self._live or error.param != "model" or not is_unnamed:
                raise
            self._warnings = [str(error)]
        if (asked.format, asked.rate) != (self._asked.format, self._asked.rate):
            self._pcm = PcmDecoder(CODECS[asked.format], asked.rate)
        self._asked = asked

    def _configure(self, asked: Configuration) -> None:
        context, caller = self._context, self._context.access.caller(self._connection)
        session = context.session(caller, asked.model, asked.settings, self._cancelled)
        # An app's pause suits a typical speaker, so it never shortens one that the person has chosen.
        pauses_s = (asked.pause_s, session.preferences.pause_s)
        self._pause_s = max(filter(None, pauses_s), default=DEFAULT_PAUSE_S)
        live = self._live = self._live or LiveTranscriber(session.recognizer, session.options)
        live.recognizer, live.options = session.recognizer, session.options
        live.turns.pause_s = self._pause_s if asked.detects_turns else LONGEST_PAUSE_S
        self._warnings = list(session.warnings)

    def _renew(self) -> None:
        if time.monotonic() - self._renewed >= _RENEW_S:
            self._renewed = time.monotonic()
            self._context.access.caller(self._connection)
            if self._live and not self._live.turns.open_turn:
                self._configure(self._asked)

    def _described(self, kind: str) -> Event:
        language = self._live.options.language if self._live else None
        session = {"id": self._id, **self._asked.to_json(language, self._pause_s, self._is_beta)}
        return server_event(kind, session=session, warnings=self._warnings)

    def _take_received(self) -> None:
        if not self._received:
            return
        if self._live is None:
            self._configure(self._asked)  # which says what is wrong with the model's name
        assert self._live is not None
        samples: Samples = self._pcm.add(bytes(self._received))
        self._received, self._has_audio = bytearray(), True
        self._live.add(samples)
        self._context.engine.metrics.audio_s.inc(len(samples) / SAMPLE_RATE)

    def _settle(self, live: LiveTranscriber) -> Iterator[Event]:
        """The turns that have ended, and the start of one that has begun."""
        for final in live.finals():
            yield from self._texts(final, ends_item=self._asked.detects_turns)
            if self._item and final.end_s - self._item.start_s >= self._context.limits.audio_s:
                yield from self._committed(self._item)
                yield from self._completed(self._item, final.end_s)
        if not self._asked.detects_turns:
            return
        turn = live.turns.open_turn
        if self._item and not turn:  # it was only a change in the noise
            yield from self._committed(self._item, live.turns.time_s)
            yield from self._completed(self._item, live.turns.time_s)
        if turn and not turn.is_slight and not self._item:
            yield from self._begin(turn.piece.start_s)

    def _commit(self, live: LiveTranscriber) -> Iterator[Event]:
        if self._asked.detects_turns:
            yield from self._settle(live)
        item = self._item = self._item or _Item(self._end_s)
        yield from self._committed(item)
        live.end_turn()
        for final in live.finals():
            yield from self._texts(final)
        self._has_audio = False
        yield from self._completed(item, live.turns.time_s)

    def _clear(self) -> Iterator[Event]:
        if live := self._live:
            if self._asked.detects_turns:
                yield from self._settle(live)
            live.clear()
            self._item, self._has_audio, self._end_s = None, False, live.turns.time_s
        yield server_event(f"{_BUFFER}.cleared")

    def _begin(self, start_s: float) -> Iterator[Event]:
        self._item = _Item(start_s if self._asked.detects_turns else self._end_s)
        if self._asked.detects_turns:
            yield server_event(
                f"{_BUFFER}.speech_started", item_id=self._item.id, audio_start_ms=_ms(start_s)
            )

    def _texts(self, event: LiveEvent, ends_item: bool = False) -> Iterator[Event]:
        if self._item is None:
            yield from self._begin(event.start_s)
        item, is_final = self._item, event.type == "final"
        assert item is not None
        if ends_item:
            yield from self._committed(item, event.end_s)
        if delta := item.deltas.after(event.text, is_final):
            if not item.is_spaced:
                delta, item.is_spaced = join_texts([before := item.text, delta])[len(before) :], True
            yield server_event(f"{_TRANSCRIPTION}.delta", item_id=item.id, content_index=0, delta=delta)
        if is_final:
            item.finals.append(event)
            item.deltas, item.is_spaced = Deltas(), False
        elif self._asked.sends_partials:
            yield server_event(PARTIALS, item_id=item.id, text=join_texts([item.text, event.text]))
        if ends_item:
            yield from self._completed(item, event.end_s)

    def _committed(self, item: _Item, stopped_s: float | None = None) -> Iterator[Event]:
        if stopped_s is not None:
            yield server_event(f"{_BUFFER}.speech_stopped", item_id=item.id, audio_end_ms=_ms(stopped_s))
        yield server_event(f"{_BUFFER}.committed", item_id=item.id, previous_item_id=self._previous_id)
        yield self._item_event("created" if self._is_beta else "added", item, None)

    def _completed(self, item: _Item, end_s: float) -> Iterator[Event]:
        codes = dict.fromkeys(final.language for final in item.finals if final.language)
        yield server_event(
            f"{_TRANSCRIPTION}.completed",
            item_id=item.id,
            content_index=0,
            transcript=item.text,
            usage={"type": "duration", "seconds": round(end_s - item.start_s, 3)},
            languages=[{"code": code} for code in codes],
            audio_start_ms=_ms(item.start_s),
            audio_end_ms=_ms(end_s),
            flags=list(dict.fromkeys(flag for final in item.finals for flag in final.flags)),
        )
        if not self._is_beta:
            yield self._item_event("done", item, item.text)
        self._item, self._previous_id, self._end_s = None, item.id, end_s

    def _item_event(self, kind: str, item: _Item, transcript: str | None) -> Event:
        message = {"id": item.id, "object": "realtime.item", "type": "message", "role": "user"}
        content = [{"type": "input_audio", "transcript": transcript}]
        described = {**message, "status": "completed", "content": content}
        return server_event(f"conversation.item.{kind}", previous_item_id=self._previous_id, item=described)


def _ms(time_s: float) -> int:
    return round(1000 * time_s)
