"""Signs that a file's end is missing, or is not where its header says, where the decoder would not notice."""

import os
import re
import struct
from dataclasses import dataclass
from typing import BinaryIO

HARMLESS_LOSS_S = 0.1  # too little to hold a word
_HARMLESS_TRAIL_S = 1.0  # recording apps leave a buffer or two after the sound that they count
_TRAIL_SAMPLE_BYTES = 2**20
_WAV_SLACK = 64  # some writers count the header into the size of the sound
_WAV_CHUNKS = 1000  # real files have a handful
_PLACEHOLDER_SPREAD = 2**20
_NOT_SOUND = re.compile(rb"ID3|TAG|APETAGEX|[\s -~]*\Z")  # a tag, or plain text
_OGG_PAGE_BYTES = 27 + 255 + 255 * 255
_OGG_LAST_PAGE = 4
_OGG_SERIAL = slice(14, 18)
_WEBM_BLOCK_HEADER = 4
_WEBM_SLACK = 20  # room for an empty cluster
_MATROSKA_SEGMENT = bytes.fromhex("18538067")
# What may follow the last block: its padding and duration, a void, cues, tags, a seek head, chapters, covers.
_WEBM_NOT_SOUND = tuple(map(bytes.fromhex, ("75a2", "9b", "ec", "1c53", "1254", "114d", "1043", "1941")))


@dataclass(frozen=True, slots=True)
class Flaw:
    """`how` continues a sentence that starts with the file's name. It is an error if speech may be lost."""

    how: str
    loses_speech: bool = True


_CUT_SHORT = Flaw("is cut short: its end is missing")


def missing_end(missing_s: float) -> Flaw:
    if missing_s >= HARMLESS_LOSS_S:
        return Flaw(f"is cut short: its last {missing_s:.2f} s are missing")
    return Flaw(f"ends {missing_s * 1000:.0f} ms before its header says", loses_speech=False)


def _wav_flaw(file: BinaryIO) -> Flaw | None:
    """How the size that a WAV header gives its sound disagrees with the file, if it does."""
    file_bytes = file.seek(0, os.SEEK_END)
    file.seek(0)
    if file.read(12)[:4] != b"RIFF":
        return None
    bytes_per_s = 1
    for _ in range(_WAV_CHUNKS):
        start, header = file.tell(), file.read(20)
        if len(header) < 8:
            return None
        tag, size = struct.unpack_from("<4sI", header)
        end = start + 8 + size
        file.seek(end + size % 2)
        if tag == b"data":
            break
        if tag == b"fmt ":
            bytes_per_s = int.from_bytes(header[16:], "little") or 1
    # A writer that cannot go back, as to a pipe, leaves a size of 0, or one near 2 or 4 GiB.
    if end > file_bytes + _WAV_SLACK:
        is_placeholder = min(abs(size - 2**31), 2**32 - size) <= _PLACEHOLDER_SPREAD
        return None if is_placeholder else missing_end((end - file_bytes) / bytes_per_s)
    trailing = file_bytes - end
    if not size or trailing <= _WAV_SLACK or not _may_be_sound(file.read(_TRAIL_SAMPLE_BYTES), trailing):
        return None
    if trailing / bytes_per_s <= _HARMLESS_TRAIL_S:
        how = (
            f"has {trailing:,} bytes ({trailing / bytes_per_s:.2f} s, if they are sound) after its stated end"
        )
        return Flaw(f"{how}, which are not read", loses_speech=False)
    return Flaw("holds more sound than its header admits, as when a recorder stops suddenly or passes 4 GB")


def _may_be_sound(start: bytes, size: int) -> bool:
    """Whether `size` bytes that begin with `start` are anything but padding, a further chunk or a tag."""
    start = start.strip(b"\0\xff")
    is_chunk = re.match(rb"[\w ]{4}", start) and int.from_bytes(start[4:8], "little") <= size
    return not (is_chunk or _NOT_SOUND.match(start))


def _last_ogg_page(file: BinaryIO) -> bytes:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _OGG_PAGE_BYTES))
    tail = file.read()
    return tail[max(0, tail.rfind(b"OggS\0")) :]


def is_chained_ogg(file: BinaryIO) -> bool:
    """Whether a file of one track ends in another stream than it starts with, as where recordings were joined."""
    first = file.read(_OGG_SERIAL.stop)
    return first.startswith(b"OggS") and first[_OGG_SERIAL] != _last_ogg_page(file)[_OGG_SERIAL]


def _ogg_flaw(file: BinaryIO) -> Flaw | None:
    """Whether the last Ogg page is whole. It need not be flagged as the last: many recorders do not."""
    page = _last_ogg_page(file)
    if len(page) < 27 or not page.startswith(b"OggS"):
        return _CUT_SHORT
    size = 27 + page[26] + sum(page[27 : 27 + page[26]])
    return None if len(page) == size or (len(page) > size and page[5] & _OGG_LAST_PAGE) else _CUT_SHORT


def _matroska_flaw(file: BinaryIO) -> Flaw | None:
    """Whether the file holds all of its one top-level element, where that has a stated size."""
    head = file.read(256)
    at = head.find(_MATROSKA_SEGMENT) + len(_MATROSKA_SEGMENT)
    if not len(_MATROSKA_SEGMENT) <= at < len(head):
        return None
    width = 9 - head[at].bit_length()  # the leading zeros give the width of the size
    unknown = 2 ** (7 * width) - 1
    size = int.from_bytes(head[at : at + width]) & unknown
    return _CUT_SHORT if size != unknown and at + width + size > file.seek(0, os.SEEK_END) else None


def webm_end_flaw(file: BinaryIO, last_position: int, last_packet: bytes) -> Flaw | None:
    """Whether sound that could not be read follows the last that could. A browser states no length."""
    file.seek(last_position + _WEBM_BLOCK_HEADER)
    if file.read(len(last_packet)) != last_packet:
        return None
    following = file.read(_WEBM_SLACK)
    if len(following) < _WEBM_SLACK or following.startswith(_WEBM_NOT_SOUND):
        return None
    return Flaw("is damaged or cut short: its end cannot be read")


FLAW_BY_CONTAINER = {"wav": _wav_flaw, "ogg": _ogg_flaw, "matroska": _matroska_flaw}
