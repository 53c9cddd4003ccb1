"""`POST /v1/audio/transcriptions`, `POST /v1/audio/translations` and `GET /v1/models`."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from voicefit.recognizer import Segment, Transcript
from voicefit.serve.access import WARNING_HEADER, Caller
from voicefit.serve.context import Context, Session
from voicefit.serve.errors import reported
from voicefit.serve.limits import check_upload, read_file, read_form
from voicefit.serve.openai_schema import TranscriptionRequest, event, parse, reply
from voicefit.text import join_texts

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class _Started:
    """A request that is known to be good."""

    session: Session
    segments: Iterator[Segment]
    duration_s: float
    warnings: list[str]


async def _until_answered() -> AsyncIterator[ExitStack]:
    """What is put on this stack is undone when the reply ends, streamed or not, or the client leaves."""
    with ExitStack() as stack:
        yield stack


def router(context: Context) -> APIRouter:
    routes, engine = APIRouter(), context.engine

    @routes.post("/v1/audio/transcriptions")
    @routes.post("/v1/audio/translations")
    async def transcribe(request: Request, held: Annotated[ExitStack, Depends(_until_answered)]) -> Response:
        caller = context.access.caller(request)
        held.enter_context(engine.place())  # before the body is read, so that uploads are bounded too
        if caller.speaker is not None:
            held.enter_context(engine.place(caller.speaker))
        async with read_form(request, context.limits) as form:
            asked = parse(form, translate=request.scope["route"].path.endswith("translations"))
            name = context.speaker_named(caller, asked.model)
            if caller.speaker is None:
                held.enter_context(engine.place(name or ""))
            data = await read_file(form, "file", context.limits.upload_bytes)
        cancelled = threading.Event()
        held.callback(engine.cancel, cancelled)

        def start() -> _Started:
            return _start(context, caller, asked, data, cancelled)

        def whole() -> Response:
            started = start()
            transcript = Transcript.of(started.segments)
            response = reply(asked, started.session, transcript, started.duration_s)
            response.headers.update(_warning_header([*started.warnings, *transcript.warnings()]))
            engine.metrics.audio_s.inc(started.duration_s)
            return response

        if not asked.stream:
            return await _while_connected(context, request, whole)
        started = await _while_connected(context, request, start)
        headers = _warning_header(started.warnings) | {"X-Accel-Buffering": "no"}
        return StreamingResponse(_events(context, request, started), 200, headers, "text/event-stream")

    @routes.get("/v1/models")
    def models(request: Request) -> dict[str, Any]:
        speaker = context.access.caller(request).speaker
        live = context.library.all_live() if speaker is None else [context.library.live(speaker)]
        own = [_model(version.name, version.created) for version in live if version]
        return {"object": "list", "data": [_model(context.base_id, 0), *own]}

    @routes.get("/v1/models/{model:path}")
    def model(request: Request, model: str) -> dict[str, Any]:
        name = context.speaker_named(context.access.caller(request), model)
        if name is None:
            return _model(context.base_id if model == context.base else model, 0)
        if not context.library.versions(name):
            raise context.unknown_model(model)
        version = context.library.live(name)
        return _model(model, version.created if version else 0)

    return routes


def _model(name: str, created: int) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": created, "owned_by": "voicefit"}


def _start(
    context: Context, caller: Caller, asked: TranscriptionRequest, data: bytes, cancelled: threading.Event
) -> _Started:
    session = context.session(caller, asked.model, asked.settings, cancelled)
    audio = check_upload(data, context.limits.audio_s)
    segments = session.recognizer.stream(audio.blocks, session.options, with_dropped=True, promptly=True)
    return _Started(session, segments, audio.duration_s, [*asked.warnings, *session.warnings])


def _warning_header(warnings: Sequence[str]) -> dict[str, str]:
    return {WARNING_HEADER: "; ".join(warnings)} if warnings else {}


async def _events(context: Context, request: Request, started: _Started) -> AsyncIterator[str]:
    segments, sent = list[Segment](), ""
    try:
        while segment := await _while_connected(context, request, lambda: next(started.segments, None)):
            segments.append(segment)
            if segment.text:
                text = join_texts(each.text for each in segments)
                yield event({"type": "transcript.text.delta", "delta": text[len(sent) :]})
                sent = text
    except Exception as error:  # the status has been sent, so the failure goes in the stream
        yield event(reported(error).to_json())
        return
    context.engine.metrics.audio_s.inc(started.duration_s)
    yield event({"type": "transcript.text.done", "text": sent, **Transcript.of(segments).doubts()})
    yield "data: [DONE]\n\n"


async def _while_connected(context: Context, request: Request, work: Callable[[], _Result]) -> _Result:
    async def left() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    result, leaving = context.engine.in_thread(work), asyncio.ensure_future(left())
    either: list[asyncio.Future[Any]] = [result, leaving]
    try:
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not result.done():
            raise ClientDisconnect
        return result.result()
    finally:
        for future in either:
            future.cancel()
