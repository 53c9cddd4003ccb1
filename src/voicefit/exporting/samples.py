"""The clips that an export is checked on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from voicefit.audio import SAMPLE_RATE, Samples
from voicefit.audio.pauses import split_at_pauses
from voicefit.audio.vad import audible
from voicefit.corpus import (
    DEMO_CORPUS,
    ReadOptions,
    Utterance,
    read_corpus,
    read_with,
    require_clean,
    stream_utterance,
)
from voicefit.errors import VoicefitError
from voicefit.progress import Progress

CLIPS = 8
DEMO = DEMO_CORPUS / "dev.jsonl"
_USUAL_S, _LONGEST_S = 12.0, 30.0
_FRAME = 160  # samples
_FEWEST_FRAMES = 51


@dataclass(frozen=True)
class Sample:
    id: str
    clip: Samples


def choose_samples(
    adapter: Path,
    given: str | Path | None,
    options: ReadOptions,
    progress: Progress,
) -> tuple[Path, list[Sample]]:
    """From the corpus given; or else from the adapter's own run, if its audio is still there; or the demo's."""
    if given is not None:
        return Path(given), _load(Path(given), require_clean(read_with(given, options)))
    if not options.is_default:
        raise VoicefitError(
            "--column, --channel and --encoding describe --samples. Give that too, or leave them out."
        )
    run = adapter.resolve().parent
    for name in ("dev", "test") if (run / "run.json").is_file() else ():
        if (manifest := run / "data" / f"{name}.jsonl").is_file():
            try:
                return manifest, _load(manifest, require_clean(read_corpus(manifest)))
            except VoicefitError:
                progress.say(f"The audio that {manifest} lists can no longer be read.")
    progress.say("Checking on the demo's English clips. To check on the speaker's own, give --samples.")
    return DEMO, _load(DEMO, require_clean(read_corpus(DEMO)))


def nudged(clip: Samples) -> Samples:
    """The same speech in other numbers."""
    return np.float32(0.97) * clip[2 * _FRAME :]


def _load(corpus: Path, utterances: Sequence[Utterance]) -> list[Sample]:
    """Spread from the shortest to the longest, since a graph may be right for one length only."""
    spoken = sorted((u for u in utterances if u.text != ""), key=lambda u: u.duration_s or 0)
    if not spoken:
        raise VoicefitError(f"{corpus} has no speech to check the export on. Give other --samples.")
    places = np.linspace(0, len(spoken) - 1, min(CLIPS, len(spoken))).round().astype(int)
    return [Sample(spoken[place].id, _clip(spoken[place])) for place in places]


def _clip(utterance: Utterance) -> Samples:
    """The first piece of the recording, in an odd number of whole frames of 10 ms.

    Stock Parakeet decodes one frame of padding after some even numbers, which is no fault of an export.
    """
    first = next(split_at_pauses(stream_utterance(utterance), _USUAL_S, _LONGEST_S), None)
    samples = np.zeros(0, np.float32) if first is None else audible(first.samples)
    frames = min(len(samples), round(_LONGEST_S * SAMPLE_RATE) - 1) // _FRAME
    length = max(frames | 1, _FEWEST_FRAMES) * _FRAME
    return np.pad(samples[:length], (0, max(0, length - len(samples))))
