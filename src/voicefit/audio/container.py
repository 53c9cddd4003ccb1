"""Opening a recording so that the decoder can reach nothing else, and the errors of reading one."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer

from voicefit.errors import VoicefitError

Source = Path | bytes

# Only containers that hold their own sound: no playlist, concat script or stream description.
_CONTAINERS = (
    "wav,w64,aiff,au,caf,nistsphere,mulaw,alaw,sln,gsm,g722,flac,wv,mp3,aac,ac3,eac3,amr,dss,"
    "ogg,mov,matroska,asf,avi,flv,mpeg,mpegts"
)
_CLOSED = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
_HEADERLESS = {".ul": "mulaw", ".ulaw": "mulaw", ".mulaw": "mulaw", ".al": "alaw", ".alaw": "alaw"}
_TELEPHONE_RATE = "8000"


class AudioError(VoicefitError):
    """Audio that cannot be read as asked. `kind` is a short stable name, such as "missing-audio"."""

    def __init__(self, message: str, kind: str = "bad-audio") -> None:
        super().__init__(message)
        self.kind = kind


def name_of(source: Source) -> str:
    return "The audio" if isinstance(source, bytes) else str(source)


def damaged(source: Source, how: str) -> AudioError:
    return AudioError(f"{name_of(source)} {how}. Copy it again from the original, or export it again as WAV.")


class _Input:
    """A file as the decoder expects one: a seek to a place that a bad header names fails without raising."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.name, self.read, self.tell, self._seek = name, file.read, file.tell, file.seek

    def seek(self, offset: int, whence: int) -> int:
        try:
            return self._seek(offset, whence)
        except (OSError, ValueError, OverflowError):
            return -1


@contextmanager
def open_file(source: Source) -> Iterator[BinaryIO]:
    if isinstance(source, bytes):
        yield io.BytesIO(source)
        return
    try:
        # Opening a pipe would wait for ever.
        file = source.open("rb") if stat.S_ISREG(source.stat().st_mode) else None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise AudioError(f"Could not open {source}: {reason}. Check the path.", "missing-audio") from error
    if file is None:
        raise AudioError(f"{source} is not a file. Give the path of a recording.", "missing-audio")
    with file:
        yield file


@contextmanager
def open_container(source: Source) -> Iterator[InputContainer]:
    """The decoder is handed an open file and never a path, which it would be free to read as a URL."""
    suffix = "" if isinstance(source, bytes) else source.suffix.lower()
    with open_file(source) as file:
        magic = file.read(4)
        if not magic:
            raise damaged(source, "is empty")
        file.seek(0, os.SEEK_SET)
        headerless = None if magic in (b"RIFF", b".snd", b"NIST") else _HEADERLESS.get(suffix)
        try:
            container = av.open(
                _Input(file, "audio" + (suffix if suffix.isascii() else "")),
                "r",
                format=headerless,
                container_options={**_CLOSED, **({"sample_rate": _TELEPHONE_RATE} if headerless else {})},
                metadata_errors="replace",
            )
        except (av.FFmpegError, OSError) as error:
            raise AudioError(
                f"{name_of(source)} is not audio in a supported format, or is damaged. Playlists and links "
                "are not followed. Give the recording itself, as WAV, FLAC, MP3, M4A, WebM or Opus."
            ) from error
        with container:
            yield container
