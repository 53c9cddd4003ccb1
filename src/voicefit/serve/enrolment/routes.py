"""The enrolment API, under /v1/speakers."""

import os
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field, ValidationError
from starlette.concurrency import run_in_threadpool

from voicefit.errors import VoicefitError
from voicefit.serve.enrolment.archive import chunks, pack
from voicefit.serve.enrolment.prompts import MAX_PROMPT_CHARACTERS, sentence_key, tidy
from voicefit.serve.enrolment.records import Consent, Record, Source, Take, now
from voicefit.serve.enrolment.service import Enrolment
from voicefit.serve.enrolment.speaker import Speaker, no_speaker
from voicefit.serve.errors import ApiError
from voicefit.serve.uploads import decode_upload, read_body, read_file, read_form
from voicefit.store.names import check_name

MAX_TAKE_S = 1800.0
_MAX_JSON_BYTES = 2**17
Json = dict[str, Any]
R = TypeVar("R", bound=Record)

router = APIRouter(prefix="/v1/speakers")


class NewSpeaker(Record):
    name: str
    language: str | None = Field(default=None, max_length=40)


class Agreement(Record):
    agreed: Literal[True]


class Skip(Record):
    text: str = Field(max_length=MAX_PROMPT_CHARACTERS)


class Words(Record):
    words: list[str]


class TakeFields(Record):
    text: str
    source: Source = "read"
    replaces: str | None = Field(default=None, max_length=64)


def _service(request: Request) -> Enrolment:
    service: Enrolment = request.app.state.enrolment
    return service


Service = Annotated[Enrolment, Depends(_service)]


def _operator(request: Request, service: Service) -> None:
    service.context.access.require_operator(request)


def _speaker(name: str, request: Request, service: Service) -> Speaker:
    """Another's token learns nothing, not even whether the name is enrolled."""
    caller, name = service.context.access.caller(request), check_name(name)
    if caller.reaches(name) and (speaker := service.people.find(name)):
        return speaker
    raise no_speaker(name)


Person = Annotated[Speaker, Depends(_speaker)]
OPERATOR = [Depends(_operator)]


@router.get("")
def list_speakers(request: Request, service: Service) -> Json:
    caller = service.context.access.caller(request)
    found = service.people.all() if caller.is_operator else [service.people.find(caller.speaker or "")]
    data = []
    for speaker in filter(None, found):
        try:
            data.append(service.summary(speaker))
        except (VoicefitError, ApiError) as error:  # one person's damaged file does not hide the others
            data.append({"name": speaker.name, "error": str(error)})
    return {"object": "list", "data": data, "operator": caller.is_operator, "language": service.language}


@router.post("", status_code=201, dependencies=OPERATOR)
async def add_speaker(request: Request, service: Service) -> Json:
    asked = await _json(request, NewSpeaker)

    def add() -> Json:
        language = service.checked_language(asked.language or service.language)
        return make_link(service.people.add(asked.name, language), service)

    return await run_in_threadpool(add)


@router.post("/{name}/link", dependencies=OPERATOR)
def make_link(speaker: Person, service: Service) -> Json:
    with speaker.held():
        token = service.context.access.issue_token(speaker.name)
        return service.summary(speaker) | {"token": token, "link": f"/enrol#{token}"}


@router.get("/{name}")
def describe(speaker: Person, service: Service) -> Json:
    return service.describe(speaker)


@router.delete("/{name}")
def delete(speaker: Person, service: Service) -> Json:
    service.people.delete(speaker, service.trainer.cancel)
    return {"name": speaker.name, "deleted": True}


@router.put("/{name}/consent")
async def consent(request: Request, speaker: Person, service: Service) -> Json:
    await _json(request, Agreement)

    def agree() -> Json:
        is_operator = service.context.access.caller(request).is_operator
        if speaker.profile.consent is None:
            speaker.update(consent=Consent(at=now(), by="operator" if is_operator else "speaker"))
        return service.describe(speaker)

    return await run_in_threadpool(agree)


@router.get("/{name}/prompts")
def prompts(speaker: Person, service: Service) -> Json:
    return {"object": "list", "data": service.prompts_for(speaker)}


@router.post("/{name}/skipped")
async def skip(request: Request, speaker: Person, service: Service) -> Json:
    key = sentence_key(tidy((await _json(request, Skip)).text))

    def keep() -> Json:
        if key not in map(sentence_key, service.prompts):
            raise ApiError(400, "That is not one of the prompts. Reload the page.", param="text")
        with speaker.held():
            speaker.update(skipped=tuple(sorted({*speaker.profile.skipped, key})))
        return service.describe(speaker)

    return await run_in_threadpool(keep)


@router.delete("/{name}/skipped")
def unskip(speaker: Person, service: Service) -> Json:
    speaker.update(skipped=())
    return service.describe(speaker)


@router.put("/{name}/words")
async def set_words(request: Request, speaker: Person, service: Service) -> Json:
    speaker.require_consent()
    await run_in_threadpool(service.set_words, speaker, (await _json(request, Words)).words)
    return await run_in_threadpool(service.describe, speaker)


@router.get("/{name}/recordings")
def recordings(speaker: Person) -> Json:
    return {"object": "list", "data": speaker.takes}


@router.post("/{name}/recordings", status_code=201)
async def add_recording(request: Request, speaker: Person, service: Service) -> Take:
    speaker.require_consent()
    limits = service.context.limits

    def add(data: bytes, fields: TakeFields) -> Take:
        samples = decode_upload(data, min(MAX_TAKE_S, limits.audio_s))
        return speaker.add(samples, fields.text, fields.source, fields.replaces)

    async with read_form(request, limits) as form, service.decoding:
        data = await read_file(form, "file", limits.upload_bytes)
        try:
            fields = TakeFields.model_validate({key: form[key] for key in form if key != "file"})
        except ValidationError as error:
            raise _invalid(error) from None
        return await run_in_threadpool(add, data, fields)


@router.get("/{name}/recordings/{recording}")
def hear(recording: str, speaker: Person) -> Response:
    with speaker.held():
        return Response(speaker.audio(speaker.find(recording).id).read_bytes(), media_type="audio/wav")


@router.delete("/{name}/recordings/{recording}")
def remove_recording(recording: str, speaker: Person) -> Json:
    speaker.remove(recording)
    return {"id": recording, "deleted": True}


@router.post("/{name}/training", status_code=202)
def train(speaker: Person, service: Service) -> Json:
    service.trainer.submit(speaker)
    return service.describe(speaker)


@router.delete("/{name}/training")
def stop_training(speaker: Person, service: Service) -> Json:
    service.trainer.cancel(speaker)
    return service.describe(speaker)


@router.get("/{name}/data")
def download(speaker: Person, service: Service) -> Response:
    file = pack(speaker, service.context.library)
    headers = {
        "Content-Disposition": 'attachment; filename="voicefit-data.zip"',
        "Content-Length": str(file.seek(0, os.SEEK_END)),
    }
    return StreamingResponse(chunks(file), headers=headers, media_type="application/zip")


async def _json(request: Request, kind: type[R]) -> R:
    """Read here, not by FastAPI, which would read the body before it checks the key."""
    try:
        return kind.model_validate_json(await read_body(request, _MAX_JSON_BYTES))
    except ValidationError as error:
        raise _invalid(error) from None


def _invalid(error: ValidationError) -> ApiError:
    first = error.errors()[0]
    param = str(first["loc"][0])[:64] if first["loc"] else None
    return ApiError(400, f"The request's {param or 'body'} is not valid: {first['msg']}.", param=param)
