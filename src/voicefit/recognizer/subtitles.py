"""A transcript as text, JSON, SRT or WebVTT."""

import html
import json
import textwrap

from voicefit.errors import unknown
from voicefit.recognizer.transcript import Transcript

FORMATS = ("text", "json", "srt", "vtt")
_LINE = 42  # characters


def render(transcript: Transcript, kind: str) -> str:
    if kind not in FORMATS:
        raise unknown("format", kind, FORMATS)
    if kind == "text":
        return transcript.text + "\n"
    if kind == "json":
        return json.dumps(transcript.to_json(), ensure_ascii=False) + "\n"
    cues = ["WEBVTT\n\n"] if kind == "vtt" else []
    for number, segment in enumerate(transcript.segments, 1):
        times = f"{_clock(segment.start_s)} --> {_clock(segment.end_s)}"
        text = "\n".join(textwrap.wrap(segment.text, _LINE, break_long_words=False, break_on_hyphens=False))
        if kind == "vtt":
            cues.append(f"{times}\n{html.escape(text, quote=False)}\n\n")
        else:
            cues.append(f"{number}\n{times.replace('.', ',')}\n{text.replace('-->', '->')}\n\n")
    return "".join(cues)


def _clock(time_s: float) -> str:
    minutes, milliseconds = divmod(round(1000 * time_s), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
