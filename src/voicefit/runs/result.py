"""What a run found, in words and as JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from voicefit.report.summary import SetResult
from voicefit.scoring import Verdict


@dataclass(frozen=True)
class Run:
    """A finished run. `record` is its `run.json`; the scores at its top are those of the first test set."""

    folder: Path
    record: Mapping[str, Any]
    leads: bool = True  # False in all but one of the processes that `torchrun` started

    @property
    def verdict(self) -> Verdict | None:
        """None where there was no base to compare with."""
        verdict: Verdict | None = self.record["verdict"]
        return verdict

    @property
    def summary(self) -> str:
        return str(self.record["summary"])

    @property
    def adapter(self) -> Path:
        """The adapter's folder or, after training from scratch, the new base's."""
        return self.folder / ("model" if "model/config.json" in self.record["files"] else "adapter")

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    def to_json(self) -> dict[str, Any]:
        return {**self.record, self.adapter.name: str(self.adapter), "report": str(self.report)}


def result_json(result: SetResult) -> dict[str, Any]:
    return {
        "name": result.name,
        "role": result.role,
        "base": result.base and result.base.to_json(),
        "adapted": result.adapted.to_json(),
        "comparison": result.comparison and result.comparison.to_json(),
        "verdict": result.comparison and result.comparison.verdict,
    }


def summarise(results: Sequence[SetResult]) -> str:
    """The verdict's grounds in plain words, with any other set that got worse."""
    first = results[0]
    subject, rate = f"{first.adapted.metric.upper()} on {first.name}", f"{first.adapted.rate:.1%}"
    if first.comparison is None:
        return f"{subject} is {rate}. There is no verdict: no base could be scored to compare with."
    change = f"from {first.comparison.baseline.rate:.1%} to {rate}"
    if first.comparison.verdict == "better":
        text = f"{subject} fell {change}, which is more than chance."
    elif first.comparison.verdict == "worse":
        text = f"{subject} rose {change}, which is more than chance. Keep using the base."
    elif first.comparison.difference > 0:
        text = f"{subject} rose {change}, though that may be chance. Keep using the base."
    else:
        text = f"{subject} went {change}, which may be chance. More test speech would tell."
    for other in results[1:]:
        if other.comparison is not None and other.comparison.verdict == "worse":
            text += f" On {other.name} it rose from {other.comparison.baseline.rate:.1%} to {other.adapted.rate:.1%}."
    return text


def checkpoint_notes(dev_curve: Sequence[tuple[int, float]], chosen_step: int) -> list[str]:
    step, lowest = min(dev_curve, key=lambda point: point[1])
    if dict(dev_curve)[chosen_step] == lowest:
        return []
    return [
        f"Step {step} had the lowest development error. Step {chosen_step} was kept, "
        "since on so few clips a small lead is mostly luck."
    ]


def spelling_notes(results: Sequence[SetResult]) -> list[str]:
    """A gain that is only "three" for "3" should not pass for better hearing."""
    notes = []
    for result in results:
        if result.base is None or result.base.normalizer == "whisper-english":
            continue
        count = sum(_has_digits(u.hypothesis) != _has_digits(u.reference) for u in result.base.utterances)
        if count > result.clips / 50:
            notes.append(
                f"In {count:,} clips of {result.name}, only one of the base and the reference writes numbers as "
                "digits, and that counts as an error. "
                "For English, `voicefit score --normalizer whisper-english` forgives it."
            )
    return notes


def _has_digits(text: str) -> bool:
    return any(character.isdigit() for character in text)
