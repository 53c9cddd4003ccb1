"""Which rows hold the same sound: one file under two rows or two names, or spans that overlap."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from voicefit.corpus.embedded import embedded_audio
from voicefit.corpus.utterance import Embedded, Utterance
from voicefit.errors import VoicefitError

OVERLAP_S = 0.25  # neighbouring spans are often padded into each other by less
_SAMPLE_BYTES = 2**18

Recording = tuple[Path, Embedded | None]


def place_in_file(row: Utterance) -> tuple[str, int]:
    """A sort key under which embedded audio is read straight through."""
    return str(row.audio), row.embedded.row if row.embedded else 0


def shared_sound(
    rows: Sequence[Utterance], digests: Mapping[str, str] | None = None
) -> Iterator[tuple[int, int]]:
    """Pairs of places in `rows` that link all overlaps. Channels count as one: each hears the other.

    `digests` are of the decoded samples, by id. They also link a copy that was saved in another format.
    """
    first_with: dict[str, int] = {}
    for index, row in enumerate(rows):
        if digests and (first := first_with.setdefault(digests[row.id], index)) != index:
            yield first, index
    contents = _contents(rows)
    recordings = defaultdict(list)
    for index, row in enumerate(rows):
        end_s = row.offset_s + row.duration_s if row.is_span and row.duration_s else math.inf
        recording = (row.audio, row.embedded)
        recordings[contents.get(recording, recording)].append((row.offset_s, end_s, index))
    for spans in recordings.values():
        reach_s, held_s, holder = 0.0, 0.0, 0
        for start_s, end_s, index in sorted(spans):
            if start_s < reach_s - min(OVERLAP_S, held_s / 2, (end_s - start_s) / 2):
                yield holder, index
            if end_s > reach_s:
                reach_s, held_s, holder = end_s, end_s - start_s, index


def _contents(rows: Sequence[Utterance]) -> dict[Recording, Hashable]:
    """A key that copies share, for each recording that may be one. Audio that cannot be read has none."""
    contents: dict[Recording, Hashable] = {}
    for row in sorted((row for row in rows if row.embedded), key=place_in_file):
        with suppress(VoicefitError):
            if row.embedded:
                data = embedded_audio(row.audio, row.embedded)
                contents[row.audio, row.embedded] = hashlib.sha256(data).digest()
    sizes = {}
    for path in {row.audio for row in rows if not row.embedded}:
        with suppress(OSError):
            sizes[path] = path.stat().st_size
    counts = Counter(sizes.values())
    for path, size in sizes.items():
        if size and counts[size] > 1:
            with suppress(OSError), path.open("rb") as file:
                file.seek(max(0, size - _SAMPLE_BYTES) // 2)  # a chance match only keeps two rows together
                contents[path, None] = size, hashlib.sha256(file.read(_SAMPLE_BYTES)).digest()
    return contents
