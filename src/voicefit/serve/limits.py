"""The server's bounds, and the reading of uploads within them. `docs/limits.md` lists them."""

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass

from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request

from voicefit.audio import SAMPLE_RATE, AudioError, Samples, read_audio, stream_audio
from voicefit.audio.decoding import AudioDecoder
from voicefit.audio.track import too_long
from voicefit.serve.errors import ApiError

_KEPT_S = 60  # a longer recording is decoded again as it is transcribed, and never held whole
_MOST_FIELDS = 1100  # each keyword is one


@dataclass(frozen=True)
class Limits:
    upload_bytes: int = 25 * 2**20  # of one recording, as at OpenAI
    audio_s: float = 3600.0  # of one recording, decoded
    adapter_bytes: int = 8 * 2**30  # of an uploaded adapter: enough for a large base tuned in full
    field_bytes: int = 2**16  # of a form's text field
    requests: int = 64  # transcriptions received and not yet answered
    requests_per_speaker: int = 16
    cache_bytes: int = 2**30  # of resident adapters
    stalled_s: float = 60.0  # how long a client may send, or read, nothing in the middle of a request
    idle_s: float = 1800.0  # how long a WebSocket may send nothing

    @property
    def body_bytes(self) -> int:
        """Of any request but an adapter's upload: a recording, and the fields that go with it."""
        return self.upload_bytes + 2**20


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
    """`access.Guards` bounds its size. Large files wait in temporary files that have no name."""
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
        with closing(AudioDecoder(data)) as decoder:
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
