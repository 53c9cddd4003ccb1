"""Comparing an export, in its own runtime, with the adapter in voicefit.

Both sides decode the same features greedily in fp32, so they should agree to rounding. Text alone is not
enough: an adapter may change few words of the samples. So their log-probabilities are compared too.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from voicefit.errors import VoicefitError
from voicefit.exporting.samples import Sample, nudged
from voicefit.exporting.target import Runtime
from voicefit.models import Decoded, DecodeOptions, SpeechModel
from voicefit.progress import Progress
from voicefit.scoring import Reference, score_system

# Gaps in a clip's mean log-probability per token.
LARGEST_GAP = 2e-3
_ROUNDING = 1e-4  # the limit tightens for an adapter that is close to its base, but not below this
_SHOWN = 3


@dataclass(frozen=True)
class Verification:
    clips: int
    ties: int  # clips that differed once, and agreed when nudged
    largest_gap: float
    allowed_gap: float
    base_gap: float | None  # what the bare base would have had; None if it cannot transcribe
    defaults_difference: float | None  # the share of words that differ with the runtime's default options


class Expected:
    """What voicefit hears. `base` has the window of `model`, and no adapter."""

    def __init__(
        self, model: SpeechModel, base: SpeechModel, language: str | None, samples: Sequence[Sample]
    ) -> None:
        self._model, self._options, self._samples = model, DecodeOptions(language), samples
        clips = [sample.clip for sample in samples]
        self._heard = model.decode(clips, self._options)
        if not any(heard.text for heard in self._heard):
            raise VoicefitError(
                "The adapter hears no words in the sample clips, so they cannot check an export. "
                "Give --samples with speech like that it was trained on."
            )
        self._base_gap: float | None = None
        self._allowed = LARGEST_GAP
        if base.can_decode:
            self._base_gap = max(map(_gap, self._heard, base.decode(clips, self._options)))
            self._allowed = max(_ROUNDING, min(LARGEST_GAP, self._base_gap / 2))

    def verify(self, runtime: Runtime, name: str, progress: Progress) -> Verification:
        gaps, faults, ties = [], [], 0
        with progress.task(f"Checking in {name}") as update:
            for done, (sample, ours) in enumerate(zip(self._samples, self._heard, strict=True)):
                update(done, len(self._samples))
                theirs = runtime.decode(sample.clip)
                if _words(ours) != _words(theirs):
                    # Rounding can settle a dead heat between two tokens either way, but hardly twice.
                    clip, ties = nudged(sample.clip), ties + 1
                    again = self._model.decode([clip], self._options)[0], runtime.decode(clip)
                    if ties > 1 or self._fault(*again, name):
                        faults.append(f"{sample.id!r}: {self._fault(ours, theirs, name)}")
                        continue
                    ours, theirs = again
                gaps.append(_gap(ours, theirs))
                if fault := self._fault(ours, theirs, name):
                    faults.append(f"{sample.id!r}: {fault}")
        if faults:
            raise VoicefitError(
                f"The export differs from voicefit on {len(faults)} of {len(self._samples)} sample clips, "
                "so it was not kept:\n"
                + "".join(f"  {fault}\n" for fault in faults[:_SHOWN])
                + f"Upgrade {name} and voicefit, or choose another --to."
            )
        difference = self._defaults_difference(runtime)
        return Verification(len(self._samples), ties, max(gaps), self._allowed, self._base_gap, difference)

    def _fault(self, ours: Decoded, theirs: Decoded, name: str) -> str | None:
        if _words(ours) != _words(theirs):
            return f"voicefit hears {ours.text[:120]!r}, and {name} {theirs.text.strip()[:120]!r}."
        if _gap(ours, theirs) <= self._allowed:  # which NaN is not
            return None
        return (
            f"the text is the same, but its log-probability per token is {ours.log_probability:.4f} "
            f"in voicefit and {theirs.log_probability:.4f} in {name}."
        )

    def _defaults_difference(self, runtime: Runtime) -> float | None:
        """Reported and not judged: another search may rightly find other words."""
        if runtime.with_defaults is None:
            return None
        ours = [Reference(str(index), heard.text) for index, heard in enumerate(self._heard)]
        theirs = {str(index): runtime.with_defaults(each.clip) for index, each in enumerate(self._samples)}
        return score_system(ours, theirs).rate


def _words(decoded: Decoded) -> list[str]:
    return decoded.text.split()


def _gap(first: Decoded, second: Decoded) -> float:
    return abs(first.log_probability - second.log_probability)
