"""An index of where each second begins, for containers whose timestamps are too rough to seek by.

Its entries come from one pass over the packets. Where the codec allows, their samples are counted undecoded.
"""

from array import array
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import av

from voicefit.audio.container import AudioError, Source, open_container
from voicefit.audio.track import MAX_RECORDING_S, Packet, Track

_EQUAL_PACKETS = ("aac", "ac3", "alac", "mp2", "mp3")
# Samples at 48 kHz in an Opus frame, by the top five bits of its packet (RFC 6716, section 3.1).
_OPUS_FRAME = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4


@dataclass(frozen=True)
class SeekIndex:
    """For a packet about every second: the samples before it, its place in the file, and its timestamp."""

    samples: "array[int]" = field(default_factory=lambda: array("q"))
    bytes: "array[int]" = field(default_factory=lambda: array("q"))
    ticks: "array[int]" = field(default_factory=lambda: array("q"))


def seek_index_of(source: Source) -> SeekIndex:
    if isinstance(source, bytes):
        return _scan(source)
    status = source.stat()
    return _remembered(source, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=1024)  # 86 kB for each hour
def _remembered(path: Path, version: tuple[int, ...]) -> SeekIndex:
    return _scan(path)


def _scan(source: Source) -> SeekIndex:
    index = SeekIndex()
    # The index ends at any damage, which is reported to whoever reads that far.
    with open_container(source) as container, suppress(AudioError, av.FFmpegError):
        track = Track(source, container)
        position = size = 0
        due, last_byte = track.rate, -1
        for packet in track.packets():
            byte = packet.pos
            if byte is not None and byte > last_byte:  # packets may share a place: only the first has its own
                last_byte = byte
                if position >= due and packet.pts is not None:
                    index.samples.append(position)
                    index.bytes.append(byte)
                    index.ticks.append(packet.pts)
                    due = position + track.rate
            if position > MAX_RECORDING_S * track.rate:
                break
            # The first second is always decoded, since codecs drop some of it.
            if index.samples and track.codec in _EQUAL_PACKETS:
                position += 0 if packet.is_discard else size
            elif index.samples and track.codec == "opus":
                position += _opus_samples(packet)
            else:
                with suppress(av.InvalidDataError):
                    size = sum(frame.samples for frame in track.decode(packet))
                    position += size
    return index


def _opus_samples(packet: Packet) -> int:
    head = bytes(packet)[:2]
    if not head:
        return 0
    frames = (1, 2, 2, head[-1] & 0x3F)[head[0] & 3]
    return frames * _OPUS_FRAME[head[0] >> 3]
