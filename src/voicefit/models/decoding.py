"""The `Decoder` protocol: what turns clips into text, what it can be asked, and what it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from voicefit.audio import Samples
from voicefit.errors import VoicefitError


@dataclass(frozen=True)
class NoiseGate:
    """When a text is flagged as doubtful, and when a doubtful text is taken for noise and left out."""

    no_speech_threshold: float = 0.6  # doubtful above this probability that nothing was said
    logprob_threshold: float = -1.0  # doubtful below this mean log-probability
    # How much likelier, in log-probability, the sound must make a doubtful text than silence does. 0 drops none.
    min_evidence: float = 3.0

    def __post_init__(self) -> None:
        if not (0 <= self.no_speech_threshold <= 1 and self.logprob_threshold <= 0 <= self.min_evidence):
            raise VoicefitError(
                "Give a no-speech threshold from 0 to 1, a log-probability threshold of 0 or less, "
                "and a minimum of evidence of 0 or more."
            )

    def doubts(self, decoded: "Decoded") -> int:
        """How many of the two thresholds a text fails."""
        is_silent = decoded.no_speech > self.no_speech_threshold
        return is_silent + (decoded.log_probability < self.logprob_threshold)


@dataclass(frozen=True)
class DecodeOptions:
    language: str | None = None  # None: detect it, in a family that can
    beam_size: int = 1  # a user's default is the model's `default_beam_size`
    words: tuple[str, ...] = ()  # to favour
    word_times: bool = False
    max_repeats: int | None = None  # of any run of tokens; set only to retry a loop
    prompt: str = ""  # text that came before the clip, in a family that `takes_prompt`
    temperature: float = 0.0  # above 0, tokens are drawn by chance; only without a beam
    forced_text: str = ""  # written whatever is heard, for its log-probability, if `is_autoregressive`
    prefix: str = ""  # the text's first words, known already; only Whisper uses them, to save their steps
    translate: bool = False  # into English, in a family that `translates`
    short_window: bool = False  # Whisper's, even on a model that is set to the full one
    gate: NoiseGate = NoiseGate()


@dataclass(frozen=True)
class Word:
    text: str  # with the space before it, if it has one
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Decoded:
    text: str
    language: str | None = None
    words: tuple[Word, ...] = ()
    finished: bool = True  # False: stopped at the bound on tokens
    log_probability: float = 0.0  # mean over tokens
    no_speech: float = 0.0  # the model's own probability that nothing was said
    token_count: int = 0  # that the mean is over; if `is_autoregressive`


@dataclass(frozen=True)
class DecoderInfo:
    """What a `Decoder` can do, and its defaults."""

    name: str  # of the base, for messages
    language: str | None = None  # that the base is set to write: the default, in place of detection
    max_clip_s: float = 30.0
    usual_clip_s: float = 12.0  # how long a piece of a long recording should be, where its pauses allow
    default_beam_size: int = 1  # wider only in a family where that has measured better
    # It attends to the whole clip for each token, so it can skip or invent words.
    is_autoregressive: bool = False
    times_words: bool = True
    translates: bool = False
    takes_prefix: bool = False
    prompt_tokens: int = 0  # how much of a prompt's end is read
    tokenize: Callable[[str], list[int]] = lambda _: []  # in a family that takes prompts

    @property
    def takes_prompt(self) -> bool:
        return self.prompt_tokens > 0

    def overflows(self, prompt: str) -> bool:
        """Whether a prompt is so long that only its end is read."""
        return len(self.tokenize(prompt)) > self.prompt_tokens


class Decoder(Protocol):
    """Turns clips into text. A `SpeechModel` is one, and so is the server's queue in front of one."""

    @property
    def info(self) -> DecoderInfo: ...

    def check_options(self, options: DecodeOptions) -> None:
        """Refuses a language or a way of decoding that this base cannot honour."""

    def decode(self, clips: Sequence[Samples], options: DecodeOptions) -> list[Decoded]:
        """Clips of at most `max_clip_s`. Nothing but rounding depends on the other clips."""
