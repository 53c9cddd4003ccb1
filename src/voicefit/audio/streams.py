"""Audio as it arrives: raw samples in pieces of any size, and WAV from a pipe."""

import struct
from collections.abc import Callable, Iterator
from typing import cast

import av
import numpy as np

from voicefit.audio.container import AudioError
from voicefit.audio.reading import to_mono
from voicefit.audio.samples import Resampler, Samples
from voicefit.audio.track import MAX_CHANNELS, check_rate

Read = Callable[[int], bytes]  # at most so many bytes, as soon as there are any; none at the end

# By WAV's format tag and the bytes in a sample.
_CODECS = {
    (1, 1): "pcm_u8",
    (1, 2): "pcm_s16le",
    (1, 3): "pcm_s24le",
    (1, 4): "pcm_s32le",
    (3, 4): "pcm_f32le",
    (3, 8): "pcm_f64le",
    (6, 1): "pcm_alaw",
    (7, 1): "pcm_mulaw",
}
_SAMPLE_BYTES = {codec: size for (_, size), codec in _CODECS.items()}
_EXTENSIBLE = 0xFFFE
_STARTS = (b"RIFF", b"RF64")
_AFTER_SOUND = (*_STARTS, b"LIST", b"id3 ", b"ID3 ", b"cue ", b"smpl", b"bext", b"iXML", b"_PMX", b"JUNK")
_LARGEST_CHUNK = 2**26  # bytes, of any but the sound
_BLOCK = 2**16  # bytes
_CURE = "Pipe in uncompressed WAV, as from: ffmpeg -i INPUT -f wav -"


class PcmDecoder:
    """From raw bytes to mono at 16 kHz. A piece may end in the middle of a sample.

    `unused_bits` are the highest of each 32-bit sample, as in ALSA's S24_LE.
    """

    def __init__(
        self, codec: str, rate: int, channels: int = 1, channel: int | None = None, unused_bits: int = 0
    ) -> None:
        self._unused_bits = unused_bits
        self._resampler, self._channel = Resampler(check_rate(rate)), channel
        self._codec = cast(av.AudioCodecContext, av.CodecContext.create(codec, "r"))
        self._codec.sample_rate, self._codec.layout = rate, f"{channels} channels"
        self._frame_bytes, self._rest = _SAMPLE_BYTES[codec] * channels, b""
        self._agreement = np.zeros(channels)

    def add(self, data: bytes) -> Samples:
        data = self._rest + data
        whole = len(data) - len(data) % self._frame_bytes
        self._rest = data[whole:]
        if not whole:
            return np.zeros(0, np.float32)
        if self._unused_bits:
            data = (np.frombuffer(data[:whole], "<i4") << self._unused_bits).astype("<i4").tobytes()
        (frame,) = self._codec.decode(av.Packet(data[:whole]))
        return self._resampler.add(to_mono(frame, self._channel, b"", self._agreement))

    def finish(self) -> Samples:
        return self._resampler.finish()


class WavStream:
    """Blocks of mono at 16 kHz, each as soon as it has come. Making one reads the header.

    A program that writes to a pipe cannot know the length, and states 0 or some 2 or 4 GB. So the sound ends
    at the stated length only if a known chunk or another WAV follows there.
    """

    def __init__(self, read: Read, channel: int | None = None) -> None:
        self._read, self._channel, self._unread = read, channel, b""
        if not (start := self._peek(12)):
            raise AudioError("No audio came on standard input. Check the program before the pipe.")
        if not (start.startswith(_STARTS) and start.endswith(b"WAVE")):
            raise AudioError(f"Standard input is not a WAV stream. {_CURE}")
        self._decoder: PcmDecoder | None = None
        self._stated = self._next_sound()
        if self._stated is None:
            raise AudioError(f"The WAV stream ends before its sound begins. {_CURE}")

    def __iter__(self) -> Iterator[Samples]:
        while self._stated is not None and (decoder := self._decoder):
            left = self._stated
            while left and (data := self._some(min(left, _BLOCK))):
                left -= len(data)
                yield decoder.add(data)
            padding = self._stated % 2
            following = self._peek(padding + 4)
            if following[padding:] in _AFTER_SOUND or len(following) <= padding:
                self._take(padding)
            elif following[:4] not in _AFTER_SOUND:
                while data := self._some(_BLOCK):
                    yield decoder.add(data)
            yield decoder.finish()
            self._stated = self._next_sound()

    def _next_sound(self) -> int | None:
        """Reads up to the next chunk of sound, and gives its stated size."""
        while len(header := self._take(8)) == 8:
            name, size = struct.unpack("<4sI", header)
            if name == b"data" and self._decoder:
                return int(size)
            if name in _STARTS:
                self._take(4)
            elif size > _LARGEST_CHUNK or name == b"data":
                raise AudioError(f"The WAV stream's header is damaged. {_CURE}")
            elif (content := self._take(size + size % 2)) and name == b"fmt ":
                self._decoder = self._decoder_for(content.ljust(26, b"\0"))
        return None

    def _decoder_for(self, fmt: bytes) -> PcmDecoder:
        tag, channels, rate, _, frame_bytes, bits = struct.unpack_from("<HHIIHH", fmt)
        if tag == _EXTENSIBLE:
            (tag,) = struct.unpack_from("<H", fmt, 24)
        if not 1 <= channels <= MAX_CHANNELS or not (codec := _CODECS.get((tag, frame_bytes // channels))):
            raise AudioError(f"The WAV stream is compressed, or its header is damaged. {_CURE}")
        if self._channel is not None and not 0 <= self._channel < channels:
            message = f"The WAV stream has no channel {self._channel}: it has {channels}, counted from 0."
            raise AudioError(message, "no-such-channel")
        return PcmDecoder(
            codec, rate, channels, self._channel, 8 if (codec, bits) == ("pcm_s32le", 24) else 0
        )

    def _peek(self, count: int) -> bytes:
        self._unread = (data := self._take(count)) + self._unread
        return data

    def _take(self, count: int) -> bytes:
        """Fewer only at the end."""
        data = bytearray()
        while len(data) < count and (more := self._some(min(count - len(data), _BLOCK))):
            data += more
        return bytes(data)

    def _some(self, most: int) -> bytes:
        data, self._unread = self._unread[:most], self._unread[most:]
        return data or self._read(most)
