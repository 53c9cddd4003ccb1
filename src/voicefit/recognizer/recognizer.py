"""Speech to text with one base and one adapter, or none."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from voicefit.adapted_model import load_adapter
from voicefit.arguments import checked
from voicefit.audio.in_memory import Sound, stream_blocks, stream_sound
from voicefit.audio.samples import SAMPLE_RATE
from voicefit.audio.turns import DEFAULT_PAUSE_S
from voicefit.corpus.in_memory import Data
from voicefit.errors import unknown
from voicefit.models import DecodeOptions, Decoder, NoiseGate, SpeechModel, load_for_decoding
from voicefit.progress import SILENT, Progress
from voicefit.recipe import DEFAULT_BASE, Window
from voicefit.recognizer.decoding import decode_recording, decode_utterances
from voicefit.recognizer.inputs import are_blocks, refuse_if_slowed, sound_of, utterances_of
from voicefit.recognizer.live import LiveTranscriber
from voicefit.recognizer.options import checked_options
from voicefit.recognizer.transcript import Segment, Transcript
from voicefit.store.card import Card, read_card
from voicefit.store.hub import find_adapter

Audio = object  # a path, bytes, a file object, an array, a tensor, or {"array": …, "sampling_rate": …}


class Recognizer:
    """Bound for life to one adapter or none, and safe to share between threads.

    An `adapter` is a folder, or "user/name" on the hub. With only that, it loads the base that it was trained on.
    `window` is Whisper's: by default "full" for a bare base, and what an adapter was trained with.
    `gate` says which text is doubtful, and which is noise.
    """

    @checked
    def __init__(
        self,
        base: str | Path | None = None,
        adapter: str | Path | None = None,
        *,
        window: str | None = None,
        device: str = "auto",
        precision: str = "auto",
        gate: NoiseGate | None = None,
    ) -> None:
        if window not in (None, "short", "full"):
            raise unknown("window", window, ("short", "full"))
        name, revision = str(base or DEFAULT_BASE), None
        if adapter is not None:
            adapter = find_adapter(adapter)
            name, revision = read_card(adapter).base.or_moved_to(base)
        self._base = load_for_decoding(name, device, precision, revision)
        if window is not None:
            self._base.check_window(name)
        self._window, self._gate = window, gate
        self._bind(adapter)

    @classmethod
    def from_model(
        cls, model: SpeechModel, card: Card | None = None, gate: NoiseGate | None = None
    ) -> "Recognizer":
        """Over a base that is loaded already, or over a view with its adapter's card. It loads nothing."""
        self = cls.__new__(cls)
        self._base, self._window, self._gate = model, None, gate
        self._bind(None)
        self.card = card
        return self

    def with_decoder(self, decoder: Decoder) -> "Recognizer":
        """The same recogniser, with its clips going to `decoder`: a queue in front of its model, say."""
        other = copy.copy(self)
        other.decoder = decoder
        return other

    @checked
    def with_adapter(self, adapter: str | Path | None) -> "Recognizer":
        """A new recogniser over the same frozen weights. This one is unchanged."""
        other = copy.copy(self)
        other._bind(adapter)
        return other

    @checked
    def transcribe(
        self,
        audio: Audio,
        *,
        sampling_rate: float | None = None,
        language: str | None = None,
        beam_size: int | None = None,
        words: Sequence[str] = (),
        word_times: bool = False,
        channel: int | None = None,
        prompt: str = "",
    ) -> Transcript:
        """Any length. `language` defaults to the adapter's or a tuned base's own; "auto" detects it."""
        options = self.options(language, beam_size, words, word_times, prompt)

        def decode(sound: Sound) -> Transcript:
            return Transcript.of(decode_recording(self.decoder, stream_sound(sound, channel), options))

        sound = sound_of(audio, sampling_rate, channel)
        transcript = decode(sound)
        refuse_if_slowed(sound, transcript, decode)
        return transcript

    @checked
    def stream(
        self,
        audio: Audio,
        options: DecodeOptions,
        channel: int | None = None,
        *,
        sampling_rate: float | None = None,
        with_dropped: bool = False,
        promptly: bool = False,
    ) -> Iterator[Segment]:
        """The segments as they are decoded. `with_dropped` adds the spans that gave no text.

        `audio` may also be blocks of mono samples, in a list or an iterator. `promptly` gives the first segments
        sooner, and the last later.
        """
        if are_blocks(audio):
            blocks = stream_blocks(audio, sampling_rate)
        else:
            blocks = stream_sound(sound_of(audio, sampling_rate, channel), channel)
        segments = decode_recording(self.decoder, blocks, options, promptly)
        return (segment for segment in segments if with_dropped or not segment.reason)

    @checked
    def live(
        self,
        *,
        language: str | None = None,
        beam_size: int | None = None,
        words: Sequence[str] = (),
        prompt: str = "",
        pause_s: float = DEFAULT_PAUSE_S,
        sampling_rate: int = SAMPLE_RATE,
    ) -> LiveTranscriber:
        """A stream to `feed` samples to as they are spoken. A pause of `pause_s` makes the text before it final."""
        options = self.options(language, beam_size, words, prompt=prompt)
        live = LiveTranscriber(self, options, pause_s, sampling_rate)
        live.warm_up()
        return live

    @checked
    def transcribe_all(
        self,
        utterances: Data,
        *,
        sampling_rate: float | None = None,
        language: str | None = None,
        beam_size: int | None = None,
        words: Sequence[str] = (),
        progress: Progress = SILENT,
    ) -> list[Transcript]:
        """In batches. The language is the one given, or else each utterance's own, or else the adapter's."""
        options = self.options(language, beam_size, words)
        spoken = [
            u if u.language and not language else replace(u, language=options.language)
            for u in utterances_of(utterances, sampling_rate)
        ]
        with progress.task("Transcribing") as update:
            found = dict(decode_utterances(self.decoder, spoken, options, update))
        return [found[index] for index in range(len(spoken))]

    @checked
    def options(
        self,
        language: str | None = None,
        beam_size: int | None = None,
        words: Sequence[str] = (),
        word_times: bool = False,
        prompt: str = "",
        temperature: float = 0.0,
        translate: bool = False,
    ) -> DecodeOptions:
        """Checked options for `stream`."""
        if language is None and self.card is not None:
            language = self.card.language or "auto"
        return checked_options(
            self.decoder, language, beam_size, words, word_times, prompt, temperature, self._gate, translate
        )

    def _bind(self, adapter: str | Path | None) -> None:
        self.card: Card | None = None
        self.model: SpeechModel = self._base
        if adapter is not None:
            with self._base.compute.in_use():
                adapted, self.card = load_adapter(self._base, find_adapter(adapter), self._window)
            self.model = adapted.model
        elif self._window == "short":
            self.model = self._base.view(Window(kind="short"))
        self.decoder: Decoder = self.model
