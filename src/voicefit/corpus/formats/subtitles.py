"""SRT, WebVTT and SBV: each cue is a span of the recording.

The cues are found here, since parsers of whole files skip a bad one, or take it for the text of another.
"""

import html
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from voicefit.corpus.collect import Collector
from voicefit.corpus.limits import MAX_CUE_CHARS
from voicefit.corpus.speaker_labels import PREFIX, speaker_test
from voicefit.corpus.utterance import Origin

# Looser than the formats are, so that a mistyped line is reported and never taken for text.
_TIMING = re.compile(r"(\d+:[\d:.,]+)\s*[-–—]*[>→]\s*(\S*)|(\d+:\d+:\d+\.\d+),(\d+:\d+:\d+\.\d+)$|.*-->")
_OTHER_BLOCK = re.compile(r"(NOTE|STYLE|REGION|WEBVTT)\b")
_VOICE = re.compile(r"<v(?:\.[^ <>]*)? ([^<>]+)>")
_RUBY_TEXT = re.compile(r"<(r[tp])(\.[^ <>]*)?>[^<]*(</\1>)?")  # how the letters before it are read
_MARKUP = re.compile(
    r"\{\\[^{}]*\}|<\d[\d:.]*>|</?(?:[bicsuv]|em|strong|ruby|rb|lang|font|span)(?:\.[^ <>]*)?>"
    r"|<(?:v|lang)(?:\.[^ <>]*)? [^<>]+>|<(?:font|span) [^<>]*=[^<>]*>",
    re.IGNORECASE,
)
_BREAK = re.compile(r"<br ?/?>|\[br\]|\\[Nh]", re.IGNORECASE)
_ENTITY = re.compile(r"&#?\w+;")
_NEW_TURN = re.compile(r"(?:>>+\s*|[-–] )?")
_MOST_ROLLING_LINES = 4
_BLIP_S = 0.05  # rolling captions hold the finished line for a moment


@dataclass
class _Cue:
    origin: Origin
    start_s: float
    end_s: float
    lines: list[str]  # without markup
    voices: set[str]

    @property
    def speaker(self) -> str | None:
        return min(self.voices) if len(self.voices) == 1 else None


def read_subtitles(path: Path, into: Collector, audio: Path) -> None:
    cues = []
    for origin, timing, lines in _blocks(path, into):
        with into.row(origin):
            cues.append(_cue(origin, timing, lines))
    if not cues:
        into.warn("no-spans", "It has no cues, so the recording is not used.", Origin(path))
    cues = _unrolled(cues, into)
    _take_speakers(cues)
    for cue in cues:
        with into.row(cue.origin):
            into.add_span(audio, cue.start_s, cue.end_s, " ".join(cue.lines), cue.speaker, cue.origin)


def cue_texts(path: Path, into: Collector) -> list[tuple[str | None, str]]:
    """Each cue's speaker and text, in the file's order, even where its times are missing or cannot be read."""
    cues = []
    for origin, timing, lines in _blocks(path, into):
        try:
            cues.append(_cue(origin, timing, lines))
        except ValueError:
            cues.append(_Cue(origin, 0.0, math.inf, *_shown(lines)))
    cues = _unrolled(cues, into)
    _take_speakers(cues)
    return [(cue.speaker, " ".join(cue.lines)) for cue in cues]


def _blocks(path: Path, into: Collector) -> Iterator[tuple[Origin, re.Match[str] | None, list[str]]]:
    """Each timing line and the text under it. Text that stands apart from any timing has None."""
    lines = [(number, line.strip()) for number, line in enumerate(into.whole_text(path).split("\n"), 1)]
    if not any(line and following for (_, line), (_, following) in pairwise(lines)):  # double spaced
        lines = [each for each in lines if each[1]]
    timings = {index: match for index, (_, line) in enumerate(lines) if (match := _TIMING.match(line))}
    is_vtt, count = path.suffix.lower() == ".vtt", 0
    for index, following in pairwise([-1, *timings, len(lines) + 1]):
        body, label = lines[index + 1 : following], ""
        if following <= len(lines) and body and _is_label([line for _, line in body], is_vtt):
            label = body.pop()[1]
        # With no blank lines, a number that the count would otherwise skip starts a cue that has no times.
        skipped = str(count + 1) if label == str(count + 2) else None
        count = int(label) if label.isdecimal() and len(label) < 10 else 0
        paragraphs = _paragraphs(body, skipped)
        if index >= 0:
            has_text = paragraphs and not (
                is_vtt and _OTHER_BLOCK.match(paragraphs[0][1][0]) and not body[0][1]
            )
            yield Origin(path, lines[index][0]), timings[index], paragraphs.pop(0)[1] if has_text else []
        for number, text in paragraphs:
            is_title = index < 0 and not text[0].isdecimal()
            if not is_title and not (is_vtt and _OTHER_BLOCK.match(text[0])):
                yield Origin(path, number), None, text


def _is_label(body: list[str], is_vtt: bool) -> bool:
    """Whether the line just above the next timing is that cue's number or name."""
    return body[-1].isdecimal() or (is_vtt and len(body) > 1 and not body[-2])


def _paragraphs(lines: list[tuple[int, str]], also_at: str | None) -> list[tuple[int, list[str]]]:
    """Each run of filled lines, with its first line's number."""
    paragraphs: list[tuple[int, list[str]]] = []
    for (_, above), (number, line) in pairwise([(0, ""), *lines]):
        if line and (not above or line == also_at):
            paragraphs.append((number, []))
        if line:
            paragraphs[-1][1].append(line)
    return paragraphs


def _cue(origin: Origin, timing: re.Match[str] | None, lines: list[str]) -> _Cue:
    from webvtt.errors import MalformedCaptionError
    from webvtt.models import Timestamp

    if timing is None:
        raise ValueError(
            "The text here has no times. Put them above it (00:00:01,500 --> 00:00:04,000), "
            "or join it to the cue before."
        )
    if sum(map(len, lines)) > MAX_CUE_CHARS:
        raise ValueError(f"The cue is past the limit of {MAX_CUE_CHARS:,} characters. Divide it.")
    try:
        times = (timing[1] or timing[3] or "", timing[2] or timing[4] or "")
        start_s, end_s = (Timestamp.from_string(t.replace(",", ".")).in_milliseconds() / 1000 for t in times)
    except MalformedCaptionError:
        raise ValueError("The times cannot be read. Write: 00:00:01,500 --> 00:00:04,000.") from None
    return _Cue(origin, start_s, end_s, *_shown(lines))


def _shown(lines: list[str]) -> tuple[list[str], set[str]]:
    """A cue's lines without markup, and the voices that the markup names."""
    raw = _BREAK.sub("\n", "\n".join(lines))
    shown = _ENTITY.sub(lambda entity: html.unescape(entity[0]), _MARKUP.sub("", _RUBY_TEXT.sub("", raw)))
    lines = [" ".join(line.split()) for line in shown.split("\n") if line.strip()]
    return lines, {name.strip() for name in _VOICE.findall(raw)}


def _unrolled(cues: list[_Cue], into: Collector) -> list[_Cue]:
    """Rolling captions show a line again above the next, or again with more words. Only new words are kept."""
    repeats = [(cue, new) for before, cue in pairwise(cues) if (new := _new_lines(before, cue)) is not None]
    if not repeats:
        return cues
    is_usual = len(repeats) * 2 >= len(cues) and (len(repeats) > 1 or len(repeats[0][0].lines) > 1)
    if not is_usual and all(new for _, new in repeats):
        for cue, _ in (repeat for repeat in repeats if len(repeat[0].lines) > 1):
            message = "The cue repeats the line before it, as rolling captions do. Keep only new words."
            into.warn("rolling-captions", message, cue.origin)
        return cues
    for cue, new in repeats:
        cue.lines = new
    message = f"These are rolling captions, so words that {len(repeats):,} cues show again are left out."
    into.warn("rolling-captions", message, Origin(cues[0].origin.file))
    return [cue for cue in cues if cue.lines]


def _new_lines(before: _Cue, cue: _Cue) -> list[str] | None:
    """What the cue adds, if it starts with the last lines of the one before."""
    text, is_blip = " ".join(cue.lines), cue.end_s - cue.start_s < _BLIP_S
    for first in range(len(before.lines))[-_MOST_ROLLING_LINES:]:
        old = before.lines[first:]
        if cue.lines[: len(old)] == old and (is_blip or len(cue.lines) > len(old)):
            return cue.lines[len(old) :]
        if cue.start_s <= before.end_s and text.startswith(shown := " ".join(old) + " "):
            return [text.removeprefix(shown)]
    return None


def _take_speakers(cues: list[_Cue]) -> None:
    """Moves "Anna Berg: " from the text to the speaker, where the file as a whole shows that it is a name."""
    for cue in cues:
        cue.lines = [_NEW_TURN.sub("", line, count=1) for line in cue.lines]
    is_speaker = speaker_test([cue.lines[0] if cue.lines else "" for cue in cues])
    for cue in cues:
        for index, line in enumerate(cue.lines if not cue.voices else ()):
            if (match := PREFIX.match(line)) and is_speaker(match[1]):
                cue.lines[index] = line[match.end() :]
                cue.voices |= {match[1]} if index == 0 or cue.voices else {match[1], ""}
