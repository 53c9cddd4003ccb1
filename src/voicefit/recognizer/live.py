"""Text while a person is still speaking: partial text that may change, and final text that never does.

A turn's final text comes from the ordinary decode path, so it is the same on a fast and on a slow machine.
Partial text is made only with the time that is left over.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from rapidfuzz.distance import Prefix

from voicefit.audio import SAMPLE_RATE
from voicefit.audio.in_memory import as_block
from voicefit.audio.pauses import Piece
from voicefit.audio.samples import Resampler
from voicefit.audio.slow_speech import fit_within, shorten_pauses
from voicefit.audio.track import check_rate
from voicefit.audio.turns import DEFAULT_PAUSE_S, Turn, TurnDetector
from voicefit.audio.vad import audible, voiced_s
from voicefit.models import DecodeOptions
from voicefit.recognizer.decoding import decode_recording
from voicefit.recognizer.live_context import InContext, Said, latest
from voicefit.recognizer.pieces import is_loop
from voicefit.recognizer.transcript import Flag, Transcript, span_json

if TYPE_CHECKING:
    from voicefit.recognizer.recognizer import Recognizer

_FIRST_SPEECH_S = 0.2  # that a partial needs
_EARLY_INTERVAL_S, _INTERVAL_S = 0.25, 0.45  # of audio between partials
_EARLY_S = 0.8  # of a turn's speech, during which they come sooner
_DECODING_SHARE = 0.35  # of the audio's time; once decoding takes more, there are fewer partials
_MOST_SAVED_S, _MOST_OWED_S = 0.5, 5.0  # of that allowance
_OVERDRAFT_S = 1.0  # for what a person waits for: a turn's first words, and its final text
_OWED_FOR_FINALS_S = 0.7  # the most that a turn leaves to the next, unless partials too are slow
_PARTIAL_REPEATS = 3  # of any run of tokens, so that a loop costs little
_SURE_VOICE_S = 0.25  # of pitch, for a partial that the model doubts to be shown
_OPEN_WORDS = 2  # the last that two partials agree on, which more speech may still change
_SURELY_NO_SPEECH = 0.8  # the model's own probability
_LANGUAGE_SETTLES_S = 10.0  # of speech in one language


@dataclass(frozen=True)
class LiveEvent:
    """A partial replaces the one before it. A final replaces that too, and the next text begins after it.

    The times are of the audio that the text covers, from the start of the stream.
    """

    type: Literal["partial", "final"]
    text: str
    start_s: float
    end_s: float
    language: str | None = None
    flags: tuple[Flag, ...] = ()  # of a final

    def to_json(self) -> dict[str, Any]:
        span = span_json(self.start_s, self.end_s)
        return {"type": self.type, "text": self.text, **span, "flags": list(self.flags)}


class LiveTranscriber:
    """One stream, for one thread at a time. `Recognizer.live` makes one.

    `feed` and `commit` are all that most callers need. They are `add` and `end_turn`, which return at once,
    each followed by `decode`. A caller who has fallen behind adds all that has come before decoding again.
    """

    def __init__(
        self,
        recognizer: "Recognizer",
        options: DecodeOptions,
        pause_s: float = DEFAULT_PAUSE_S,
        sampling_rate: int = SAMPLE_RATE,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.recognizer, self.options = recognizer, options
        self.turns = TurnDetector(pause_s)
        self._resampler, self._clock = Resampler(check_rate(sampling_rate)), clock
        self._ended: deque[Turn] = deque()
        self._allowance_s = _MOST_SAVED_S
        self._draft_s = 0.0  # what the last partial took
        self._shown: LiveEvent | None = None  # the last partial, until a final replaces it
        self._agreed = ""  # its first words, which the next partial need not decode again
        self._tried_s = 0.0  # the end of the audio that was last decoded for a partial
        self._ready: tuple[DecodeOptions, LiveEvent] | None = None  # a final, made before its pause ran out
        self._earlier: list[Said] = []  # the last few turns
        self._languages: Counter[str | None] = Counter()  # samples in each, as detected

    def warm_up(self) -> None:
        """A model's first pass is slow. This takes it before anyone is waiting for words."""
        silence = np.zeros(SAMPLE_RATE, np.float32)
        self.recognizer.decoder.decode(
            [silence], DecodeOptions(self.options.language, max_repeats=1, short_window=True)
        )

    def feed(self, samples: ArrayLike) -> list[LiveEvent]:
        """Takes the next mono samples, in a block of any size, and gives the events that follow."""
        self.add(samples)
        return list(self.decode())

    def commit(self) -> list[LiveEvent]:
        """Settles what has been said without waiting for a pause. Call it at the end; feeding may go on."""
        self.end_turn()
        return list(self.decode())

    def add(self, samples: ArrayLike) -> None:
        block = self._resampler.add(as_block(samples))
        self._ended += self.turns.add(block)
        earned_s = _DECODING_SHARE * len(block) / SAMPLE_RATE
        self._allowance_s = min(self._allowance_s + earned_s, _MOST_SAVED_S)

    def end_turn(self) -> None:
        if turn := self.turns.end_turn():
            self._ended.append(turn)

    def clear(self) -> None:
        """Discards all that has no final text yet."""
        self.turns.end_turn()
        self._ended.clear()
        self._shown, self._agreed = None, ""

    def decode(self) -> Iterator[LiveEvent]:
        """The finals that are due, and then a partial if there is time for one."""
        yield from self.finals()
        if partial := self._partial():
            words = partial.text.split()
            agreed = words[: Prefix.similarity(words, self._shown.text.split()) if self._shown else 0]
            self._shown, self._agreed = partial, " ".join(agreed[:-_OPEN_WORDS])
            yield partial

    def finals(self) -> Iterator[LiveEvent]:
        """One has no text only where it takes back a partial, or where more than a breath gave no words."""
        while self._ended:
            turn = self._ended[0]  # it stays if decoding fails
            final = self._prepared(turn.piece) or self._final(turn)
            self._ended.popleft()
            if final.text:
                self._languages[final.language] += len(turn.piece.samples)
                said = (shorten_pauses(turn.piece).samples, final.text)
                earlier = latest([*self._earlier, said], self.recognizer.decoder.info)
                self._earlier = [] if set(final.flags) - {"doubtful"} else earlier  # a text with no gap
            # Slow finals, as on a full window, must not starve the next turn of partials that are quick.
            self._allowance_s = max(self._allowance_s, -max(_OWED_FOR_FINALS_S, 2 * self._draft_s))
            shown, self._shown, self._agreed = self._shown, None, ""
            if final.text or shown or not (turn.is_slight or turn.piece.is_steady):
                yield final

    def _final(self, turn: Turn) -> LiveEvent:
        """One short turn's language is often misjudged, so the language of most of the speech prevails."""
        started, options = self._clock(), self.options
        usual, heard = self._usual_language()
        if heard >= _LANGUAGE_SETTLES_S * SAMPLE_RATE:
            options = replace(options, language=options.language or usual)
        found = self._transcript(turn, options)
        is_outweighed = found.text and found.language != usual and heard > len(turn.piece.samples)
        if is_outweighed and not options.language:
            found = self._transcript(turn, replace(options, language=usual))
        self._spend(started)
        return LiveEvent("final", found.text, *_span(turn.piece), found.language, found.flags)

    def _transcript(self, turn: Turn, options: DecodeOptions) -> Transcript:
        decoder = InContext(self.recognizer.decoder, () if turn.is_slight else self._earlier)
        segments = list(decode_recording(decoder, [turn.piece.samples], options))
        # The gate keeps whatever has a pitch, as a hum or a sigh has. In a file those never stand alone.
        if turn.is_slight and options.gate.min_evidence:
            segments = [each for each in segments if each.no_speech < _SURELY_NO_SPEECH]
        return Transcript.of(segments)

    def _prepared(self, piece: Piece) -> LiveEvent | None:
        if self._ready is None:
            return None
        options, final = self._ready
        return final if (options, (final.start_s, final.end_s)) == (self.options, _span(piece)) else None

    def _partial(self) -> LiveEvent | None:
        turn = self.turns.open_turn
        if turn is None or turn.is_slight or self._allowance_s < -_OVERDRAFT_S:
            return None
        start_s, end_s = _span(turn.piece)
        if self.turns.is_pausing:
            if self._prepared(turn.piece):
                return None
            self._ready = (self.options, self._final(turn))
            text = self._ready[1].text
        elif self._is_due(end_s):
            text = self._draft(turn.piece)
        else:
            return None
        self._tried_s = end_s
        return LiveEvent("partial", text, start_s, end_s) if text else None

    def _is_due(self, end_s: float) -> bool:
        new_s = end_s - self._tried_s
        if self._shown and self.turns.speech_s > _EARLY_S:
            return new_s >= _INTERVAL_S and self._allowance_s >= 0
        has_time = self._allowance_s >= 0 or not self._shown
        return new_s >= _EARLY_INTERVAL_S and self.turns.speech_s >= _FIRST_SPEECH_S and has_time

    def _draft(self, piece: Piece) -> str:
        """One pass, with none of the final's second tries. Empty for a loop or for noise."""
        started = self._clock()
        samples = audible(fit_within(shorten_pauses(piece).samples, self.recognizer.decoder.info.max_clip_s))
        language = self.options.language or self._usual_language()[0]
        options = DecodeOptions(
            language, max_repeats=_PARTIAL_REPEATS, prefix=self._agreed, short_window=True
        )
        if self.options.words:  # or a name would be wrong until the final
            options = replace(options, words=self.options.words, beam_size=self.options.beam_size)
        (decoded,) = self.recognizer.decoder.decode([samples], options)
        is_noise = self.options.gate.doubts(decoded) > 0 and voiced_s(samples) < _SURE_VOICE_S
        self._draft_s = self._spend(started)
        return "" if is_noise or is_loop(decoded, len(samples) / SAMPLE_RATE) else decoded.text

    def _usual_language(self) -> tuple[str | None, int]:
        return max(self._languages.items(), key=lambda entry: entry[1], default=(None, 0))

    def _spend(self, started: float) -> float:
        took_s = self._clock() - started
        self._allowance_s = max(self._allowance_s - took_s, -_MOST_OWED_S)
        return took_s


def _span(piece: Piece) -> tuple[float, float]:
    return piece.start_s, (piece.start + len(piece.samples)) / SAMPLE_RATE
