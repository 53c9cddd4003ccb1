"""NIST's STM: `recording channel speaker start end [<labels>] text` on each line."""

from dataclasses import dataclass

from voicefit.corpus.values import parse_seconds

_IGNORED = "ignore_time_segment_in_scoring"


@dataclass(frozen=True, slots=True)
class StmSegment:
    recording: str
    channel: str  # as written: A, B, 1, 2
    speaker: str
    start_s: float
    end_s: float
    labels: tuple[str, ...]
    text: str

    @property
    def is_ignored(self) -> bool:
        """Whether this stretch is marked as not transcribed."""
        return self.text.lower() == _IGNORED


def parse_stm_line(line: str) -> StmSegment | None:
    """None for a comment or a blank line. Raises ValueError, with a message for the user, for a bad one."""
    fields = line.split()
    if not fields or fields[0].startswith(";;"):
        return None
    if len(fields) < 5:
        raise ValueError("The line is not STM. Write: recording channel speaker start end text.")
    start_s, end_s = parse_seconds(fields[3], "start") or 0.0, parse_seconds(fields[4], "end") or 0.0
    if end_s < start_s:
        raise ValueError(f"The segment ends at {end_s:g} s, before it starts at {start_s:g} s. Correct it.")
    words, labels = fields[5:], ""
    if words and words[0].startswith("<") and words[0].endswith(">"):
        labels = words.pop(0)[1:-1]
    recording, channel, speaker = fields[:3]
    return StmSegment(
        recording, channel, speaker, start_s, end_s, tuple(filter(None, labels.split(","))), " ".join(words)
    )
