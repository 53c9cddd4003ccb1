"""What rows and corpora have in common: the same sound, overlapping spans, speakers and sentences."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, combinations
from pathlib import Path

from voicefit.corpus.checks.measure import Row, Sheet
from voicefit.corpus.overlap import OVERLAP_S
from voicefit.corpus.utterance import Embedded, Fault, Origin
from voicefit.errors import some
from voicefit.files import file_digest
from voicefit.text import normalizer

# The earlier is blamed, so that skipping leaves a test set whole.
_GIVES_WAY = ("replay", "train", None, "dev", "test")
_QUOTED_CHARS = 60

RecordingKey = tuple[Path | str, Embedded | None]


def check_sharing(sheets: Sequence[Sheet]) -> None:
    """Flag measured rows that repeat within a corpus or between two, and sum up shared speakers and texts."""
    names = (
        _recording_names([row for sheet in sheets for row in sheet.rows if row.sound]) if sheets[1:] else {}
    )
    contents = [_Contents(sheet, names) for sheet in sheets]
    for each in contents:
        for row in each.sheet.rows:
            if (first := each.same_sound(row)) and first is not row:
                _flag_repeat(row, first)
    for one, other in combinations(sorted(contents, key=lambda each: _GIVES_WAY.index(each.sheet.role)), 2):
        _check_audio(one, other)
        _check_speakers_and_texts(one.sheet, other.sheet)


class _Timeline:
    """Spans of one channel of a recording, searched in logarithmic time."""

    def __init__(self, rows: list[Row]) -> None:
        rows.sort(key=_start_s)
        self._starts_s = [_start_s(row) for row in rows]
        self._latest_so_far = list(accumulate(rows, _ending_later))

    def overlapping(self, row: Row) -> Row | None:
        margin_s = min(OVERLAP_S, (_end_s(row) - _start_s(row)) / 2)
        earlier = bisect_left(self._starts_s, _end_s(row) - margin_s)
        latest = self._latest_so_far[earlier - 1] if earlier else None
        return latest if latest and _end_s(latest) > _start_s(row) + margin_s else None


class _Contents:
    """One corpus, indexed."""

    def __init__(self, sheet: Sheet, names: dict[Path, Path | str]) -> None:
        self.sheet, self._names = sheet, names
        self._by_digest: dict[str, Row] = {}
        spans: defaultdict[tuple[RecordingKey, int | None], list[Row]] = defaultdict(list)
        for row in sheet.rows:
            if row.sound and not row.sound.is_silent:  # all silences are alike
                self._by_digest.setdefault(row.sound.digest, row)
            if row.sound and row.utterance.audio in names:
                spans[self._recording(row), row.utterance.channel].append(row)
        self._timelines: dict[RecordingKey, dict[int | None, _Timeline]] = {}
        for (recording, channel), rows in spans.items():
            self._timelines.setdefault(recording, {})[channel] = _Timeline(rows)

    def _recording(self, row: Row) -> RecordingKey:
        return self._names.get(row.utterance.audio, row.utterance.audio), row.utterance.embedded

    def same_sound(self, row: Row) -> Row | None:
        return self._by_digest.get(row.sound.digest) if row.sound else None

    def overlapping(self, row: Row) -> Row | None:
        for channel, timeline in self._timelines.get(self._recording(row), {}).items() if row.sound else ():
            may_meet = channel is None or row.utterance.channel in (None, channel)  # a mean holds them all
            if may_meet and (found := timeline.overlapping(row)):
                return found
        return None


def _recording_names(rows: Sequence[Row]) -> dict[Path, Path | str]:
    """A name for each recording that spans are cut from, which its links and exact copies share."""
    by_size: defaultdict[int, list[Path]] = defaultdict(list)
    for path in {row.utterance.audio for row in rows}:
        by_size[path.stat().st_size].append(path)
    cut = {row.utterance.audio for row in rows if row.utterance.is_span or row.utterance.channel is not None}
    return {
        path: file_digest(path) if len(paths) > 1 else path
        for paths in by_size.values()
        if not cut.isdisjoint(paths)
        for path in paths
    }


def _flag_repeat(row: Row, first: Row) -> None:
    differs = row.utterance.text != first.utterance.text
    cure = "The transcripts differ, so one may be wrong." if differs else "Remove one, or it counts twice."
    row.flag("warning", "duplicate-audio", f"The audio is the same as at {first.place}. {cure}")


def _check_audio(one: _Contents, other: _Contents) -> None:
    same_use = one.sheet.role is not None and one.sheet.role == other.sheet.role
    cure = (
        "It counts twice." if same_use else "A result on audio already heard means nothing. Remove it here."
    )
    corpus = f"the {other.sheet.role} set" if other.sheet.role and not same_use else "another corpus"
    for row in one.sheet.rows:
        same = other.same_sound(row)
        if found := same or other.overlapping(row):
            relation = "is also in" if same else "overlaps a span in"
            message = f"The audio {relation} {corpus}, at {found.place}. {cure}"
            row.flag("warning" if same_use else "error", "shared-audio", message)


def _check_speakers_and_texts(one: Sheet, other: Sheet) -> None:
    for kind, values_of in (("speaker", _speakers), ("text", _texts)):
        ours, theirs = list(values_of(one)), list(values_of(other))
        shared = set(ours) & set(theirs)
        if shared:
            here, there = (sum(value in shared for value in values) for values in (ours, theirs))
            examples = some([repr(_shortened(value)) for value in sorted(shared)], 3)
            count = f"1 {kind} is" if len(shared) == 1 else f"{len(shared):,} {kind}s are"
            message = (
                f"{count} also in {other.path} ({here:,} of {len(one.rows):,} rows here, "
                f"{there:,} of {len(other.rows):,} there): {examples}. "
                f"That is fine unless the result should hold for new {kind}s."
            )
            one.faults.append(Fault("warning", f"shared-{kind}", message, Origin(one.path)))


def _speakers(sheet: Sheet) -> Iterator[str]:
    return filter(None, (row.utterance.speaker for row in sheet.rows))


def _texts(sheet: Sheet) -> Iterator[str]:
    return filter(None, map(normalizer("default"), (row.utterance.text or "" for row in sheet.rows)))


def _shortened(text: str) -> str:
    return text if len(text) <= _QUOTED_CHARS else text[:_QUOTED_CHARS] + "…"


def _start_s(row: Row) -> float:
    return row.utterance.offset_s


def _end_s(row: Row) -> float:
    return row.utterance.offset_s + (row.utterance.duration_s or 0)


def _ending_later(one: Row, other: Row) -> Row:
    return max(one, other, key=_end_s)
