"""Decoded frames from any point of a track, each with its exact position in a decode of the whole."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import chain
from typing import BinaryIO

import av

from voicefit.audio.container import Source, damaged, open_container, open_file
from voicefit.audio.seek_index import SeekIndex, seek_index_of
from voicefit.audio.track import MAX_RECORDING_S, Packet, Track, too_long
from voicefit.audio.truncation import FLAW_BY_CONTAINER, HARMLESS_LOSS_S, Flaw, missing_end, webm_end_flaw

_PRE_ROLL_S = 1.0  # a lossy decoder that joins part-way needs a while to settle
_PADDING_S = 0.25  # how much of a stated length may be a lossy codec's delay and padding
_ROUNDING_S = 0.001
_MP3_TAGS = (b"ID3", b"TAG")

Place = tuple[int, Iterator[Packet]]  # a position in samples, and the packets from there on


class AudioDecoder:
    """Positions are samples at the track's own rate, from its first sample."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.flaw: Flaw | None = None  # one that loses no speech, once it has been come across
        self._open = ExitStack()
        self._reopen()

    def close(self) -> None:
        self._open.close()

    def frames(self, start: int, stop: float = math.inf) -> Iterator[tuple[int, av.AudioFrame]]:
        """Frames from `start` or a little before it, for a caller who reads up to `stop`.

        A new call ends the one before.
        """
        position, packets = self._seek(start, stop) or self._rewind()
        track, first, last, refused = self.track, position, None, False
        for packet in packets:
            try:
                frames = track.decode(packet)
            except av.InvalidDataError:
                if track.format == "mp3":
                    # Junk at either end is usual, as are tags where two files were joined.
                    refused = refused or (position > first and not bytes(packet).startswith(_MP3_TAGS))
                elif (
                    not track.lossless
                    or (track.stated_s or math.inf) - position / track.rate >= HARMLESS_LOSS_S
                ):
                    raise damaged(self.source, f"is damaged at {position / track.rate:.2f} s") from None
                continue
            last = packet if packet.size else last
            for frame in frames:
                if refused:
                    raise damaged(self.source, f"is damaged at {position / track.rate:.2f} s")
                if position > MAX_RECORDING_S * track.rate:
                    raise too_long(self.source, MAX_RECORDING_S)
                size = frame.samples
                yield position, frame
                position += size
        self._require_whole(position, last)

    def _reopen(self) -> None:
        self.close()
        with ExitStack() as stack:
            self.track = Track(self.source, stack.enter_context(open_container(self.source)))
            if find_flaw := FLAW_BY_CONTAINER.get(self.track.format):
                self._inspect(find_flaw)
            self._open, self._at_start = stack.pop_all(), True

    def _rewind(self) -> Place:
        if not self._at_start:
            self._reopen()  # only a new decoder treats the start exactly as the first did
        self._at_start = False
        return 0, self.track.packets()

    def _seek(self, start: int, stop: float) -> Place | None:
        """None where decoding has to begin at the start: near it, or in a file that cannot seek."""
        if (
            start < 2 * _PRE_ROLL_S * self.track.rate
            or self.track.codec == "shorten"
            or self.track.is_chained
        ):
            return None
        with suppress(av.FFmpegError):
            if self.track.times_count_samples:
                return self._seek_by_time(start)
            return self._seek_by_index(start, stop)
        return None

    @cached_property
    def _first_tick(self) -> int:
        _, packets = self._rewind()
        return next((frame.pts or 0 for packet in packets for frame in self.track.decode(packet)), 0)

    @cached_property
    def _index(self) -> SeekIndex:
        return seek_index_of(self.source)

    def _seek_by_time(self, start: int) -> Place | None:
        first_tick, track = self._first_tick, self.track
        earlier_s = start / track.rate - (0 if track.lossless else _PRE_ROLL_S)
        track.container.seek(first_tick + int(earlier_s / track.tick_s), stream=track.stream)
        packets = track.packets()
        packet = next(packets, None)
        if packet is None or packet.pts is None:
            return None
        position = round((packet.pts - first_tick) * track.tick_s * track.rate)
        return (position, chain([packet], packets)) if 0 < position <= start else None

    def _seek_by_index(self, start: int, stop: float) -> Place | None:
        """Settle the decoder on the second before the last entry up to `start`, and count on from there."""
        index, track = self._index, self.track
        entry = bisect_right(index.samples, start) - 1
        if entry < 1:
            return None
        self._at_start = False
        # With no index, a seek by time reads all that comes before. But only then is an MP3's end trimmed.
        if track.format == "aac" or (track.format == "mp3" and stop < index.samples[-1]):
            track.container.seek(index.bytes[entry - 1], unsupported_byte_offset=True)
        else:
            track.container.seek(int(index.ticks[entry - 1] * track.tick_s * av.time_base))
        packets, settled = track.packets(), False
        for packet in packets:
            if packet.pos is not None and packet.pos >= index.bytes[entry]:
                found = settled and packet.pos == index.bytes[entry]
                return (index.samples[entry], chain([packet], packets)) if found else None
            with suppress(av.InvalidDataError):
                settled = bool(track.decode(packet)) or settled
        return None

    def _require_whole(self, length: int, last: "Packet | None") -> None:
        track, length_s = self.track, length / self.track.rate
        missing_s = (track.stated_s or 0) - length_s
        if missing_s >= (HARMLESS_LOSS_S if track.lossless else _PADDING_S):
            how = f"is damaged or cut short: it has {length_s:.2f} s of the {track.stated_s:.2f} s it states"
            raise damaged(self.source, how)
        if track.lossless and missing_s > _ROUNDING_S:
            self.flaw = missing_end(missing_s)
        if track.is_webm_sound and last is not None and (byte := last.pos) is not None:
            self._inspect(lambda file: webm_end_flaw(file, byte, bytes(last)))
        if not length:
            raise damaged(self.source, "holds no sound")

    def _inspect(self, find_flaw: Callable[[BinaryIO], Flaw | None]) -> None:
        with open_file(self.source) as file:
            flaw = find_flaw(file)
        if flaw and flaw.loses_speech:
            raise damaged(self.source, flaw.how)
        self.flaw = flaw or self.flaw
