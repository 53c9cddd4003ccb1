"""Reading an upload of bounded size, and decoding it to a bounded length."""

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass

from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request

from voicefit.audio import SAMPLE_RATE, AudioError, Samples, read_audio, stream_audio
from voicefit.audio.decoding import Decoder
from voicefit.audio.track import too_long
from voicefit.serve.errors import ApiError
from voicefit.serve.limits import Limits

_KEPT_S = 60  # a longer recording is decoded again as it is transcribed, and never held whole
_MOST_FIELDS = 1100  # each keyword is one


def too_large(limit_bytes: int) -> ApiError:
    return ApiError(
        413,
        f"The upload is larger than the limit of {limit_bytes / 2**20:.4g} MiB. Compress it or send it in parts.",
        "too_large",
    )


async def read_body(request: Request, max_bytes: int) -> bytes:
    """The whole body. One that is too large is refused by its stated length, or as soon as it overruns."""
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large(max_bytes)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise too_large(max_bytes)
    return bytes(body)


@asynccontextmanager
async def read_form(request: Request, limits: Limits, max_files: int = 1) -> AsyncIterator[FormData]:
    """`guards` bounds its size. Large files wait in temporary files that have no name."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise ApiError(400, "Send the request as multipart/form-data, with the file in it (curl's -F does).")
    form = request.form(max_files=max_files, max_fields=_MOST_FIELDS, max_part_size=limits.field_bytes)
    async with form as fields:
        yield fields


async def read_file(form: FormData, field: str, max_bytes: int) -> bytes:
    file = form.get(field)
    if not isinstance(file, UploadFile):
        raise ApiError(400, f"Send the recording as a file, in the field {field!r}.", "missing_field", field)
    if (file.size or 0) > max_bytes:
        raise too_large(max_bytes)
    return await file.read()


def decode_upload(data: bytes, max_duration_s: float) -> Samples:
    """A short recording, whole. It blocks, so call it from a thread."""
    with _refusing():
        return read_audio(data, max_duration_s=max_duration_s)


@dataclass(frozen=True)
class CheckedAudio:
    blocks: Iterable[Samples]  # can be read once
    duration_s: float


def check_upload(data: bytes, max_duration_s: float) -> CheckedAudio:
    """Finds a recording damaged or too long before any of it is transcribed. It blocks."""
    with _refusing():
        try:
            samples = read_audio(data, max_duration_s=min(_KEPT_S, max_duration_s))
            return CheckedAudio([samples], len(samples) / SAMPLE_RATE)
        except AudioError as error:
            if error.kind != "too-long":
                raise
        with closing(Decoder(data)) as decoder:
            if (decoder.track.stated_s or 0) > max_duration_s + 1:
                raise too_long(data, max_duration_s)
        length = 0
        for block in stream_audio(data):
            length += len(block)
            if length > max_duration_s * SAMPLE_RATE:
                raise too_long(data, max_duration_s)
    return CheckedAudio(stream_audio(data), length / SAMPLE_RATE)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except AudioError as error:
        status = 413 if error.kind == "too-long" else 400
        raise ApiError(status, str(error), error.kind.replace("-", "_"), "file") from error
