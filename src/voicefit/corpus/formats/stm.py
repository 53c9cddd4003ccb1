"""NIST's STM: `recording channel speaker start end [<labels>] text` on each line."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from voicefit.corpus.collect import Collector
from voicefit.corpus.folders import loose
from voicefit.corpus.limits import filled_lines
from voicefit.corpus.plain_text import IGNORED
from voicefit.corpus.utterance import Origin, Utterance
from voicefit.corpus.values import SILENCE, parse_channel, parse_seconds
from voicefit.text.tags import find_tags

_FILLER_CODE = re.compile(r"(?<!\S)(\(%\S+\)|%[^\W\d]+)(?!\S)")  # (%HESITATION)
_OPTIONAL = re.compile(r"(?<!\S)\(([^\s()]+)\)(?!\S)")  # (uh) was said, though a recogniser may leave it out
_PRONUNCIATION = re.compile(r"(?<=\w)\(\d\)")  # the(2)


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
        return self.text.lower() == IGNORED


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
    for number, line in filled_lines(path, into.encoding):
        with into.row(Origin(path, number)):
            if segment := parse_stm_line(line):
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
            recording = audio if audio and is_own else locator.find(segment.recording)
            start_s, end_s, tags = segment.start_s, segment.end_s, {"labels": ",".join(segment.labels)}
            if segment.is_ignored:
                into.ignored.append(Utterance("", recording, start_s, end_s - start_s, channel))
                continue
            words = _words(segment.text)
            into.add_span(
                recording,
                start_s,
                end_s,
                words,
                segment.speaker,
                origin,
                channel=channel,
                tags=tags if segment.labels else {},
            )


def _words(text: str) -> str:
    """The text without NIST's marks. A segment with no text is silence, and one with only a code is not."""
    words = _OPTIONAL.sub(
        lambda word: word[0] if find_tags(word[0]) else word[1], _FILLER_CODE.sub(" ", text)
    )
    return _PRONUNCIATION.sub("", words).strip() or ("(%hesitation)" if text else SILENCE)
