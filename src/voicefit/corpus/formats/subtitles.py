"""SRT and WebVTT: each cue is a span of the recording."""

import html
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from voicefit.corpus.collect import BadTranscriptFile, Collector
from voicefit.corpus.limits import MAX_CUE_CHARS, read_whole
from voicefit.corpus.utterance import Origin, Utterance
from voicefit.corpus.values import SILENCE, parse_text
from voicefit.errors import VoicefitError

# Looser than the formats are, so that a mistyped line is reported and never taken for text.
_TIMING = re.compile(r"\s*(\d+:[\d:.,]+)\s*[-–—]*[>→]\s*(\S*)|.*-->")
_POSITION = re.compile(r"\{\\[^{}]*\}")  # {\an8}
_VOICE = re.compile(r"<v[^ <>]* ([^<>]+)>")
_OTHER_BLOCK = re.compile(r"(NOTE|STYLE|REGION|WEBVTT)\b")


def read_subtitles(path: Path, into: Collector, audio: Path) -> None:
    import webvtt
    from webvtt.errors import MalformedCaptionError

    try:
        cues = list(_cues(path))
    except VoicefitError as error:
        raise BadTranscriptFile(str(error)) from error
    if not cues:
        into.warn("no-spans", "It has no cues, so the recording is not used.", Origin(path))
    previous: list[str] = []
    for number, timing, lines in cues:
        origin = Origin(path, number)
        with into.row(origin):
            if sum(map(len, lines)) > MAX_CUE_CHARS:
                raise ValueError(f"The cue is past the limit of {MAX_CUE_CHARS:,} characters. Divide it.")
            try:
                start, end = ((time or "").replace(",", ".") for time in timing.groups())
                cue = webvtt.Caption(start, end, [_POSITION.sub("", line) for line in lines])
            except MalformedCaptionError:
                raise ValueError("The times cannot be read. Write: 00:00:01,500 --> 00:00:04,000.") from None
            start_ms, end_ms = cue.start_time.in_milliseconds(), cue.end_time.in_milliseconds()
            voices = set(_VOICE.findall(cue.raw_text))
            text = "" if lines == [SILENCE] else parse_text(html.unescape(cue.text))
            into.add(
                Utterance(
                    id="",
                    audio=audio,
                    offset_s=start_ms / 1000,
                    duration_s=(end_ms - start_ms) / 1000,
                    text=text,
                    speaker=voices.pop() if len(voices) == 1 else None,
                    origin=origin,
                )
            )
            shown = cue.text.splitlines()
            if text is None:
                into.warn_no_text(origin)
            elif len(shown) > 1 and shown[:1] == previous[-1:]:
                message = "The cue repeats the line before it, as rolling captions do. Keep only new words."
                into.warn("rolling-captions", message, origin)
            previous = shown


def _cues(path: Path) -> Iterator[tuple[int, re.Match[str], list[str]]]:
    """Each timing line's number and match, and the text under it. Whole-file parsers skip a bad cue."""
    lines = [line.strip() for line in read_whole(path).split("\n")]
    timings = {index: match for index, line in enumerate(lines) if (match := _TIMING.match(line))}
    is_vtt = path.suffix.lower() == ".vtt"
    for index, following in pairwise([*timings, len(lines) + 1]):
        body = lines[index + 1 : following]
        if following <= len(lines) and body and _is_label(body, is_vtt):
            body.pop()
        if is_vtt:
            others = (n for n, line in enumerate(body) if n and not body[n - 1] and _OTHER_BLOCK.match(line))
            body = body[: next(others, None)]
        yield index + 1, timings[index], [line for line in body if line]


def _is_label(body: list[str], is_vtt: bool) -> bool:
    """Whether the line just above the next timing is that cue's number or name."""
    return body[-1].isdecimal() or (is_vtt and len(body) > 1 and not body[-2])
