"""NIST's STM: `recording channel speaker start end [<labels>] text` on each line."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from voicefit.corpus.collect import Collector
from voicefit.corpus.limits import read_lines
from voicefit.corpus.locate import loose
from voicefit.corpus.utterance import Origin, Utterance
from voicefit.corpus.values import parse_channel, parse_seconds, parse_text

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


def read_stm(path: Path, into: Collector, audio: Path | None = None) -> None:
    """`audio` is the recording that shares the file's name, where a folder was searched for one."""
    segments = []
    for number, line in enumerate(read_lines(path), 1):
        with into.row(Origin(path, number)):
            if (segment := parse_stm_line(line)) and not segment.is_ignored:
                segments.append((Origin(path, number), segment))
    # Mono recordings are labelled 1 whatever the file holds, so a number counts only beside another.
    sides = defaultdict(set)
    for _, segment in segments:
        sides[segment.recording].add(segment.channel)
    first = 0 if any("0" in labels for labels in sides.values()) else 1
    locator = into.locator(path.parent, path.parent.parent / "sph")
    for origin, segment in segments:
        with into.row(origin):
            if "{" in segment.text and "/" in segment.text:
                raise ValueError(
                    "The text offers alternatives in braces. Keep only the words that were said."
                )
            is_own = audio is not None and loose(audio.stem) == loose(segment.recording)
            channel = None if sides[segment.recording] in ({"0"}, {"1"}) else parse_channel(segment.channel)
            if channel is not None and segment.channel.isdecimal():
                channel -= first
            into.add(
                Utterance(
                    id="",
                    audio=audio if audio and is_own else locator.find(segment.recording),
                    offset_s=segment.start_s,
                    duration_s=round(segment.end_s - segment.start_s, 9),
                    channel=channel,
                    text=parse_text(segment.text) or "",
                    speaker=segment.speaker,
                    tags={"labels": ",".join(segment.labels)} if segment.labels else {},
                    origin=origin,
                )
            )
