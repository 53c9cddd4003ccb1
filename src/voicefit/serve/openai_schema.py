"""OpenAI's transcription API as data: the request's form, and the reply in each format."""

import json
import math
import zlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import langcodes
from fastapi import Response
from fastapi.responses import JSONResponse
from starlette.datastructures import FormData

from voicefit.errors import some
from voicefit.models import Decoder
from voicefit.recognizer import Segment, Transcript
from voicefit.recognizer.options import MAX_WORDS
from voicefit.recognizer.subtitles import render
from voicefit.serve.context import Session, Settings
from voicefit.serve.errors import ApiError

FORMATS = ("json", "text", "verbose_json", "srt", "vtt")
_SINGLE = ("model", "language", "prompt", "response_format", "temperature", "stream")
_LISTS = ("timestamp_granularities", "keywords", "languages", "chunking_strategy")
_LONGEST_KEYWORD = 200
_LONGEST_NAME = 64  # of a field or a language
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class TranscriptionRequest:
    model: str
    settings: Settings
    format: str
    stream: bool
    warnings: list[str]  # about the fields that were left out


def parse(form: FormData, translate: bool) -> TranscriptionRequest:
    """A bad value is refused. A field that can be done without is left out, with a warning."""
    lists, unused = _values(form)
    single = {name: values[0] for name, values in lists.items() if name in _SINGLE}
    kind = single.get("response_format", "json")
    if kind not in FORMATS:
        raise _refused("response_format", f"must be one of {', '.join(FORMATS)}")
    stream = _TRUTH.get(single.get("stream", "false").lower())
    if stream is None:
        raise _refused("stream", "must be true or false")
    if stream and kind not in ("json", "text"):
        raise _refused("stream", f"needs the response_format json or text, since {kind} is one document")
    granularities = tuple(lists.get("timestamp_granularities", ()))
    if not set(granularities) <= {"word", "segment"}:
        raise _refused("timestamp_granularities", "may hold word, segment or both")
    languages = (*lists.get("language", ()), *lists.get("languages", ()))
    if any(len(language) > _LONGEST_NAME for language in languages):
        raise _refused("language", "must be a code such as en")
    keywords = tuple(lists.get("keywords", ()))
    if len(keywords) > MAX_WORDS or any(len(keyword) > _LONGEST_KEYWORD for keyword in keywords):
        raise _refused(
            "keywords", f"may hold {MAX_WORDS} words at most, of {_LONGEST_KEYWORD} characters each"
        )
    warnings = [f"{some(unused)} left out: this server does not use that"] if unused else []
    if set(lists.get("chunking_strategy", ())) - {"auto", '"auto"'}:
        warnings.append("chunking_strategy (server_vad) left out: this server cuts at pauses by itself")
    if granularities and kind != "verbose_json":
        warnings.append("timestamp_granularities left out: that needs the response_format verbose_json")
    settings = Settings(
        languages,
        single.get("prompt", ""),
        keywords,
        _temperature(single.get("temperature", "0")),
        (granularities or ("segment",)) if kind in ("verbose_json", "srt", "vtt") else (),
        translate,
    )
    return TranscriptionRequest(single.get("model", ""), settings, kind, stream, warnings)


def _values(form: FormData) -> tuple[dict[str, list[str]], list[str]]:
    """The known fields, and the others' names as a header can hold them. Apps send a blank setting as empty."""
    values: dict[str, list[str]] = {}
    unused = set()
    for key, value in form.multi_items():
        name = key.partition("[")[0]  # keywords[], keywords[0] or chunking_strategy[type]
        if name == "file" or (isinstance(value, str) and not value.strip()):
            continue
        if not isinstance(value, str):
            raise _refused(name[:_LONGEST_NAME], "must be text. Send the recording in the field 'file'")
        if name not in (*_SINGLE, *_LISTS):
            unused.add(quote(name[:_LONGEST_NAME], errors="replace"))
        elif name in _SINGLE and values.get(name, [value.strip()]) != [value.strip()]:
            raise _refused(name, "is given twice")
        elif value.strip() not in values.setdefault(name, []):
            values[name].append(value.strip())
    return values, sorted(unused)


def _temperature(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise _refused("temperature", "must be a number from 0 to 1")


def _refused(name: str, why: str) -> ApiError:
    return ApiError(400, f"The field {name} {why}.", "unsupported_value", name)


def reply(
    asked: TranscriptionRequest, session: Session, transcript: Transcript, duration_s: float
) -> Response:
    if asked.format in ("text", "srt", "vtt"):
        return Response(
            render(transcript, asked.format), media_type="text/vtt" if asked.format == "vtt" else "text/plain"
        )
    body: dict[str, Any] = {
        "text": transcript.text,
        "usage": {"type": "duration", "seconds": math.ceil(duration_s)},
        **transcript.doubts(),  # not in OpenAI's reply
    }
    if asked.format == "verbose_json":
        task, language = "transcribe", transcript.language or session.options.language
        if session.options.translate:
            task, language = "translate", "en"
        body |= {"task": task, "language": _language_name(language), "duration": round(duration_s, 3)}
        if "segment" in asked.settings.timestamps:
            body["segments"] = [
                _segment(index, each, session.recognizer.decoder, session.options.temperature)
                for index, each in enumerate(transcript.segments)
            ]
        if "word" in asked.settings.timestamps:
            body["words"] = [word for each in transcript.segments for word in each.to_json()["words"]]
    return JSONResponse(body)


def event(value: object) -> str:
    return f"data: {json.dumps(value)}\n\n"


def _segment(index: int, segment: Segment, decoder: Decoder, temperature: float) -> dict[str, Any]:
    own, text = segment.to_json(), segment.text.encode()
    del own["words"]
    return {
        "id": index,
        "seek": round(100 * segment.start_s),
        **own,
        "tokens": decoder.info.tokenize(segment.text),
        "temperature": temperature,
        "avg_logprob": segment.log_probability,
        "compression_ratio": len(text) / len(zlib.compress(text)),
        "no_speech_prob": segment.no_speech,
    }


def _language_name(code: str | None) -> str:
    """OpenAI gives "english", not "en"."""
    if code is None or not langcodes.tag_is_valid(code):
        return code or "unknown"
    return langcodes.Language.get(code).display_name().lower()
