"""sclite's own formats: trn lines, and STM segments with the CTM words that fall in them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np

from voicefit.corpus.formats.stm import StmSegment, parse_stm_line
from voicefit.corpus.limits import filled_lines
from voicefit.corpus.values import parse_seconds
from voicefit.errors import VoicefitError, some
from voicefit.scoring.scores import Reference

_Parsed = TypeVar("_Parsed")
_Track = tuple[str, str]  # a recording and its channel, in lower case

TRN_ID = re.compile(r"\(\s*([^()\s]+)\s*\)\s*$")
_UNSUPPORTED = {
    "alternatives": re.compile(r"\{[^{}]{0,80}\}?|<ALT(?:_BEGIN|_END)?>", re.IGNORECASE),
    "null words": re.compile(r"(?<!\S)@(?!\S)"),
    "word tags": re.compile(r"(?<!\S)[^\s;]+;\S+"),
}
_OPTIONAL = {"optional words": re.compile(r"(?<!\S)\(\S+\)(?!\S)")}  # which only a reference can have


def plain_words(text: str, is_reference: bool) -> str:
    """The text, provided that sclite would read it as nothing but words. Raises ValueError otherwise."""
    for name, pattern in (_UNSUPPORTED | _OPTIONAL if is_reference else _UNSUPPORTED).items():
        if found := pattern.search(text):
            raise ValueError(
                f"sclite's {name}, such as {found[0][:60]!r}, are not supported. "
                "Write the plain words, or score this file with sclite."
            )
    return text


def parse_trn_line(line: str, is_reference: bool) -> tuple[str, str]:
    """The id and the text of `some words (id)`."""
    id = TRN_ID.search(line)
    if not id:
        raise ValueError("The line does not end with an id in brackets. Write: some words (speaker-001)")
    return id[1], plain_words(line[: id.start()], is_reference)


class TimedReference:
    """An STM file, whose segments are the utterances."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self._encoding = path, encoding
        self._tracks: dict[_Track, list[tuple[str, StmSegment]]] = defaultdict(list)
        for number, segment in enumerate(_parsed(path, encoding, _plain_segment), 1):
            track = segment.recording.lower(), segment.channel.lower()
            self._tracks[track].append((f"{segment.recording}-{number}", segment))
        for segments in self._tracks.values():
            segments.sort(key=lambda row: row[1].start_s)
        self.references = [
            Reference(id, segment.text, segment.speaker)
            for segments in self._tracks.values()
            for id, segment in segments
            if not segment.is_ignored
        ]

    def hypotheses(self, ctm: Path) -> dict[str, str]:
        """Words by segment, as sclite deals them: each segment in turn takes those whose middle is before
        its end, and a track's last segment takes the rest."""
        words = defaultdict(list)
        for track, start_s, middle_s, word in _parsed(ctm, self._encoding, _ctm_word):
            words[track].append((start_s, middle_s, word))
        if not words:
            raise VoicefitError(f"{ctm} holds no words. Check that it is the right file.")
        if extra := [" channel ".join(track) for track in words if track not in self._tracks]:
            raise VoicefitError(
                f"{ctm} has words for {some(extra)}, which {self.path} lacks. "
                "Use the same recording and channel names in both files."
            )
        heard: dict[str, list[str]] = {row.id: [] for row in self.references}
        for track, segments in self._tracks.items():
            place = 0
            for _, middle_s, word in sorted(words[track], key=lambda timed: timed[0]):
                while place < len(segments) - 1 and middle_s >= _as_sclite(segments[place][1].end_s):
                    place += 1
                id, segment = segments[place]
                if not segment.is_ignored:
                    heard[id].append(word)
        return {id: " ".join(segment_words) for id, segment_words in heard.items()}


def _as_sclite(end_s: float) -> float:
    """sclite holds segment times in single precision, which decides a word centred on a boundary."""
    return float(np.float32(end_s))


def _plain_segment(line: str) -> StmSegment | None:
    segment = parse_stm_line(line)
    if segment:
        plain_words(segment.text, is_reference=True)
    return segment


def _ctm_word(line: str) -> tuple[_Track, float, float, str]:
    """The track, the word's start and middle in seconds, and the word."""
    fields = line.split()
    if not 5 <= len(fields) <= 8 or not re.fullmatch(r"[-+.,\deE]+|NA", (fields[5:] or ["NA"])[0]):
        raise ValueError("The line is not CTM. Write: recording channel start duration word [confidence]")
    word = plain_words(fields[4], is_reference=False)
    start_s = parse_seconds(fields[2], "start") or 0.0
    duration_s = parse_seconds(fields[3], "duration") or 0.0
    return (fields[0].lower(), fields[1].lower()), start_s, start_s + duration_s / 2, word


def _parsed(path: Path, encoding: str | None, parse: Callable[[str], _Parsed | None]) -> Iterator[_Parsed]:
    for number, line in filled_lines(path, encoding):
        try:
            parsed = parse(line)
        except ValueError as error:
            raise VoicefitError(f"{path}, row {number}: {error}") from error
        if parsed is not None:
            yield parsed
