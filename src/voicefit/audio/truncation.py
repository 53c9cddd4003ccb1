"""Signs that a file was cut short, in the containers where the decoder would just stop early."""

import os
import re
import struct
from typing import BinaryIO

_WAV_SLACK = 64  # some writers count the header into the size of the sound
_WAV_CHUNKS = 1000  # real files have a handful
_OGG_PAGE_BYTES = 27 + 255 + 255 * 255
_OGG_LAST_PAGE = 4
_WEBM_BLOCK_HEADER = 4
_WEBM_SLACK = 20  # room for an empty cluster
_MATROSKA_SEGMENT = bytes.fromhex("18538067")
# What may follow the last block: its padding and duration, a void, cues, tags, a seek head, chapters, covers.
_WEBM_NOT_SOUND = tuple(map(bytes.fromhex, ("75a2", "9b", "ec", "1c53", "1254", "114d", "1043", "1941")))

_CUT_SHORT = "is cut short: its end is missing"


def _wav_fault(file: BinaryIO) -> str | None:
    """How the size that a WAV header gives its sound disagrees with the file, if it does."""
    file_bytes = file.seek(0, os.SEEK_END)
    file.seek(0)
    if file.read(12)[:4] != b"RIFF":
        return None
    for _ in range(_WAV_CHUNKS):
        header = file.read(8)
        if len(header) < 8:
            return None
        tag, size = struct.unpack("<4sI", header)
        end = file.seek(size, os.SEEK_CUR)
        if tag == b"data":
            break
        file.seek(size % 2, os.SEEK_CUR)
    if end > file_bytes + _WAV_SLACK:
        # A writer that cannot go back, as to a pipe, leaves a size near 2 or 4 GiB.
        is_placeholder = abs(size - 2**31) < 2**16 or size > 2**32 - 2**16
        return None if is_placeholder else _CUT_SHORT
    following = file.read(4096).lstrip(b"\0")
    if size and len(following) > 4000 and not re.match(rb"[\w ]{4}|ID3|TAG", following):
        return "holds more sound than its header admits, as when a recorder stops suddenly or passes 4 GB"
    return None


def _ogg_fault(file: BinaryIO) -> str | None:
    """Whether the last Ogg page is whole. It need not be flagged as the last: many recorders do not."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - _OGG_PAGE_BYTES))
    tail = file.read()
    page = tail[max(0, tail.rfind(b"OggS\0")) :]
    if len(page) < 27 or not page.startswith(b"OggS"):
        return _CUT_SHORT
    size = 27 + page[26] + sum(page[27 : 27 + page[26]])
    return None if len(page) == size or (len(page) > size and page[5] & _OGG_LAST_PAGE) else _CUT_SHORT


def _matroska_fault(file: BinaryIO) -> str | None:
    """Whether the file holds all of its one top-level element, where that has a stated size."""
    head = file.read(256)
    at = head.find(_MATROSKA_SEGMENT) + len(_MATROSKA_SEGMENT)
    if not len(_MATROSKA_SEGMENT) <= at < len(head):
        return None
    width = 9 - head[at].bit_length()  # the leading zeros give the width of the size
    unknown = 2 ** (7 * width) - 1
    size = int.from_bytes(head[at : at + width]) & unknown
    return _CUT_SHORT if size != unknown and at + width + size > file.seek(0, os.SEEK_END) else None


def webm_end_fault(file: BinaryIO, last_position: int, last_packet: bytes) -> str | None:
    """Whether sound that could not be read follows the last that could. A browser states no length."""
    file.seek(last_position + _WEBM_BLOCK_HEADER)
    if file.read(len(last_packet)) != last_packet:
        return None
    following = file.read(_WEBM_SLACK)
    if len(following) < _WEBM_SLACK or following.startswith(_WEBM_NOT_SOUND):
        return None
    return "is damaged or cut short: its end cannot be read"


FAULT_BY_CONTAINER = {"wav": _wav_fault, "ogg": _ogg_fault, "matroska": _matroska_fault}
