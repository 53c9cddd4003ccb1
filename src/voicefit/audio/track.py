"""The sound track of an open container: its packets in order, and what the header claims about it."""

import math
import numbers
from collections.abc import Iterator
from typing import Any, TypeAlias

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard

from voicefit.audio.container import AudioError, Source, damaged, name_of, open_file
from voicefit.audio.truncation import is_chained_ogg

MAX_RECORDING_S = 48 * 3600.0
RATES = (4000, 768000)
MAX_CHANNELS = 64

_PCM_CONTAINERS = ("wav", "w64", "aiff", "au", "caf", "nistsphere", "mulaw", "alaw", "sln")
_STATE_THEIR_LENGTH = (*_PCM_CONTAINERS, "flac", "ogg", "mov", "matroska", "asf", "wv")
# How far a packet may be from where the one before it ended.
_ROUNDING_S, _OGG_JITTER_S, _JITTER_S = 0.005, 0.1, 0.25
_WEBM_HEADER_BYTES = 64  # more than this between two packets, and something was skipped
_LEAD_S = 0.1  # a sound track that starts less than this after the picture starts with it
_AIFF_PLACEHOLDERS = range(0x7F000000 - 256, 0x7F000001)  # the size in bytes that sox writes to a pipe
_AMR_PAUSE_BYTES = 6  # a packet no longer than this holds a level of comfort noise, or nothing
_AMR_PACKETS_PER_S = 50

Packet: TypeAlias = "av.Packet[av.AudioStream]"


def too_long(source: Source, limit_s: float, cure: str = "Cut it into shorter recordings") -> AudioError:
    limit = f"{limit_s / 3600:g} hours" if limit_s > 3600 else f"{limit_s:g} s"
    return AudioError(f"{name_of(source)} is longer than the limit of {limit}. {cure}.", "too-long")


def check_rate(rate: Any) -> int:
    if getattr(rate, "shape", None) == ():  # a formatted dataset makes a tensor of it
        rate = rate.item()
    is_number = isinstance(rate, numbers.Real)
    if not (is_number and RATES[0] <= rate <= RATES[1] and rate == int(rate)):
        raise AudioError(
            f"A sampling rate of {rate!r} Hz is not a whole number from {RATES[0]} to {RATES[1]}. "
            "Give it in Hz, such as 44100."
        )
    return int(rate)


class Track:
    def __init__(self, source: Source, container: InputContainer) -> None:
        stream = container.streams.best("audio")
        if not isinstance(stream, av.AudioStream):
            raise AudioError(f"{name_of(source)} has no sound track. Give a recording with sound.")
        if stream.codec_context is None or stream.time_base is None:
            raise AudioError(
                f"{name_of(source)} uses an audio coding that cannot be decoded. Convert it to WAV or FLAC "
                "(for SPHERE, with sph2pipe)."
            )
        self.source, self.container, self.stream = source, container, stream
        self.format = container.format.name.split(",")[0]
        self.codec = stream.codec_context.codec.canonical_name
        self.rate, self.channels = stream.codec_context.sample_rate, stream.codec_context.channels
        self.tick_s = float(stream.time_base)
        if not (RATES[0] <= self.rate <= RATES[1] and 1 <= self.channels <= MAX_CHANNELS):
            raise damaged(
                source,
                f"claims {self.channels} channels at {self.rate} Hz, outside the supported 1 to "
                f"{MAX_CHANNELS} channels at {RATES[0]} to {RATES[1]} Hz",
            )
        self.lossless = self.format == "flac" or (
            self.format in _PCM_CONTAINERS and self.codec.startswith("pcm_")
        )
        self.is_webm_sound = self.format == "matroska" and len(container.streams) == 1
        self.is_chained = False  # each link counts time from 0, and states only its own length
        if self.format == "ogg" and len(container.streams) == 1:
            with open_file(source) as file:
                self.is_chained = is_chained_ogg(file)
        # Elsewhere timestamps are rounded, or follow the recorder's clock.
        self.times_count_samples = self.lossless or (self.format, self.codec) == ("ogg", "opus")
        self.lead = self._lead()
        self.stated_s = self._stated_s()
        if (self.stated_s or 0) + self.lead / self.rate > MAX_RECORDING_S:
            raise too_long(source, MAX_RECORDING_S)
        if self.codec == "flac":
            stream.codec_context.options = {"err_detect": "crccheck+explode"}
        if self.format == "mov":
            for picture in container.streams.video:
                picture.discard = Discard.all

    def _lead(self) -> int:
        """The silence, in samples, before a video's sound starts: its subtitles count from the picture."""
        if not self.container.streams.video or None in (self.stream.start_time, self.container.start_time):
            return 0
        lead_s = (self.stream.start_time or 0) * self.tick_s - self.container.start_time / av.time_base
        return round(lead_s * self.rate) if lead_s > _LEAD_S else 0

    def _stated_s(self) -> float | None:
        """The length in the header, unless the container has none and the decoder guessed from the size."""
        has_lame_tag = self.format == "mp3" and self.stream.start_time
        if self.is_chained or (self.format not in _STATE_THEIR_LENGTH and not has_lame_tag):
            return None
        if (
            self.format == "aiff"
            and (self.stream.duration or 0) * (self.stream.codec_context.bit_rate or 0) // (8 * self.rate)
            in _AIFF_PLACEHOLDERS
        ):
            return None
        if self.format not in ("matroska", "asf"):
            return (self.stream.duration or 0) * self.tick_s or None
        if len(self.container.streams) > 1 or not self.container.duration:
            return None  # these give one length for all their tracks
        return self.container.duration / av.time_base - max(0, self.stream.start_time or 0) * self.tick_s

    def decode(self, packet: Packet) -> list[av.AudioFrame]:
        """The packet's sound, also for two kinds of packet that are no damage but that the decoder refuses."""
        if self.codec.startswith("amr") and 0 < packet.size <= _AMR_PAUSE_BYTES:  # as phones store pauses
            silence = np.zeros((1, self.rate // _AMR_PACKETS_PER_S), np.float32)
            frame = av.AudioFrame.from_ndarray(silence, "fltp", self.stream.layout)
            frame.sample_rate, frame.pts = self.rate, packet.pts
            return [frame]
        try:
            return packet.decode()
        except av.InvalidDataError:
            if self.codec.startswith("pcm_"):  # the file ends in the middle of a sample
                return []
            raise

    def packets(self) -> Iterator[Packet]:
        """From the current place to the end, where an empty packet drains the decoder."""
        jitter_s = _ROUNDING_S if self.lossless else _OGG_JITTER_S if self.format == "ogg" else _JITTER_S
        due, next_byte = None, math.inf
        for packet in self.container.demux(self.stream):
            time, duration = packet.pts, packet.duration
            allowed_s = jitter_s
            if self.is_webm_sound and packet.pos is not None:
                allowed_s = _ROUNDING_S if packet.pos > next_byte + _WEBM_HEADER_BYTES else jitter_s
                next_byte = packet.pos + packet.size
            if self.is_chained and time is not None and time * self.tick_s < _OGG_JITTER_S:
                due = None
            # A container skips what it cannot parse. The jump in time is the only trace.
            if time is not None and due is not None and abs(time - due) * self.tick_s > allowed_s:
                raise AudioError(
                    f"{name_of(self.source)} jumps by {(time - due) * self.tick_s:.2f} s at "
                    f"{due * self.tick_s:.2f} s: it is damaged, or was recorded with gaps. Copy it again "
                    "from the original, or fill the gaps: ffmpeg -i IN -af aresample=async=1 OUT.wav"
                )
            if time is not None and duration:
                due = time + duration
            elif not self.lossless:  # in FLAC, a packet without a time is the damage itself
                due = None
            yield packet
