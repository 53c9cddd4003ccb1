"""The public bases that voicefit picks by itself: which of them know a language, and fit a machine."""

from dataclasses import dataclass

from voicefit.models.compute import Compute
from voicefit.models.languages import PARAKEET_LANGUAGES


@dataclass(frozen=True)
class Candidate:
    name: str
    download_gb: float
    decoding_gb: float  # of memory that the device should have
    training_gb: float
    languages: frozenset[str] | None = None  # None: Whisper's hundred, which the base itself checks
    is_slow_on_cpu: bool = False


CANDIDATES = (  # the most accurate first
    Candidate("nvidia/parakeet-tdt-0.6b-v3", 2.5, 7, 7.5, PARAKEET_LANGUAGES),
    Candidate("openai/whisper-large-v3-turbo", 1.6, 7, 15, is_slow_on_cpu=True),
    Candidate("openai/whisper-small", 1.0, 3, 6),
    Candidate("openai/whisper-base", 0.3, 0, 3),
    Candidate("openai/whisper-tiny", 0.15, 0, 0),
)


def best_bases(
    language: str | None, compute: Compute, count: int, training: bool = False, quick: bool = False
) -> list[Candidate]:
    """The most accurate that fit the machine. With no language, they are of those that know the most.

    On a CPU, one that is slow there is taken only where it is the best of all, and never with `quick`.
    """
    memory_gb = compute.memory_bytes() / 1e9
    suitable = [
        each
        for each in CANDIDATES
        if (each.languages is None or language in each.languages)
        and (each.training_gb if training else each.decoding_gb) <= memory_gb
    ]
    slow = [
        each for each in suitable[0 if quick else 1 :] if each.is_slow_on_cpu and compute.device.type == "cpu"
    ]
    return [each for each in suitable if each not in slow][:count]


def default_teachers(language: str | None, compute: Compute) -> list[str]:
    return [each.name for each in best_bases(language, compute, 2)]
