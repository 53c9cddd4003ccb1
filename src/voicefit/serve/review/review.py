"""A review in progress. Its manifest is whole after every change, so `adapt` can read it at any time."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Literal

from voicefit.corpus import Corpus, Utterance, read_corpus, require_clean
from voicefit.corpus.drafts import (
    REVIEWED,
    TEST_SAMPLE,
    in_random_order,
    in_test_sample,
    is_reviewed,
    reviewed,
    sample_size,
)
from voicefit.corpus.manifest import manifest_lines, require_manifest_name
from voicefit.errors import VoicefitError, counted, some
from voicefit.files import atomic_file, refuse_to_replace, write_json, writing
from voicefit.progress import Progress
from voicefit.recipe.settings import Settings
from voicefit.store.private import locked_or_refused, sync_folder
from voicefit.store.records import read_record

MAX_ROWS = 200_000  # each change writes them all
State = Literal["unchecked", "checked", "dropped"]


class _Record(Settings):
    """Lies beside the manifest, and marks it as a review's. A row that the manifest holds is not dropped."""

    format_version: Literal[1] = 1
    dropped: tuple[str, ...]


class Review:
    """Rows are named by their index. It is safe to share between threads."""

    def __init__(self, source: Sequence[Utterance], saved: Sequence[Utterance], dropped: set[str], out: Path):
        """`saved` has a row for each of `source`, as the last review left it."""
        self.out, self._source = out, source
        # A table's own column may call a row reviewed that has no text. It must not become silence.
        saved = [_without(row, REVIEWED, TEST_SAMPLE) if row.text is None else row for row in saved]
        self.rows = list(saved)
        self._dropped = {index for index, row in enumerate(saved) if row.id in dropped}
        self._lines = list(manifest_lines(out, saved))
        self._lock = threading.Lock()
        # A row that has served as a test clip stays one, even if the corpus has changed since.
        index_of = {row.id: index for index, row in enumerate(saved)}
        order = sorted(in_random_order(saved), key=lambda row: not in_test_sample(row))
        self._draw = [index_of[row.id] for row in order]
        self._sample_size = max(sample_size(len(saved)), sum(map(in_test_sample, saved)))
        self.sample: list[int] = []
        self._save({}, self._dropped)

    def state(self, index: int) -> State:
        if index in self._dropped:
            return "dropped"
        return "checked" if is_reviewed(self.rows[index]) else "unchecked"

    def check(self, index: int, text: str) -> None:
        with self._lock:
            self._save({index: reviewed(self.rows[index], text)}, self._dropped - {index})

    def drop(self, index: int) -> None:
        with self._lock:
            self._save({}, self._dropped | {index})

    def undo(self, index: int) -> None:
        """A dropped row comes back as it was. A checked one is unchecked, with the corpus's own text."""
        with self._lock:
            if index in self._dropped:
                self._save({}, self._dropped - {index})
            else:
                row = replace(self.rows[index], text=self._source[index].text)
                self._save({index: _without(row, REVIEWED, TEST_SAMPLE)}, self._dropped)

    def summary(self) -> str:
        states = Counter(map(self.state, range(len(self.rows))))
        tested = sum(self.state(index) == "checked" for index in self.sample)
        return (
            f"{self.out}: {states['checked']:,} of {counted(len(self.rows), 'clip')} checked, "
            f"{states['dropped']:,} dropped. Test sample: {tested} of {len(self.sample)}."
        )

    def _save(self, changed: dict[int, Utterance], dropped: set[int]) -> None:
        """Nothing changes in memory unless it is on disk."""
        sample = list(islice((index for index in self._draw if index not in dropped), self._sample_size))
        for index in {*self.sample, *sample, *changed}:
            row = changed.get(index, self.rows[index])
            if is_reviewed(row) and in_test_sample(row) != (index in sample):
                changed[index] = reviewed(_without(row, TEST_SAMPLE), row.text or "", sampled=index in sample)
        lines = list(self._lines)
        for index, line in zip(changed, manifest_lines(self.out, changed.values()), strict=True):
            lines[index] = line
        # The record comes first and keeps the old drops, so a kill between the two files loses only this change.
        ids = sorted(self.rows[index].id for index in dropped | self._dropped)
        write_json(record_of(self.out), _Record(dropped=tuple(ids)).model_dump())
        with atomic_file(self.out) as file:
            file.writelines(line for index, line in enumerate(lines) if index not in dropped)
        with writing(self.out):
            sync_folder(self.out.parent)
        self._lines, self._dropped, self.sample = lines, dropped, sample
        for index, row in changed.items():
            self.rows[index] = row


def record_of(out: Path) -> Path:
    return out.with_name(f"{out.name}.review")


@contextmanager
def opened(corpus: Corpus, out: Path, overwrite: bool, progress: Progress) -> Iterator[Review]:
    """Continues the review that `out` holds, unless asked to `overwrite` it."""
    _require_apart(corpus, out)
    if len(corpus.utterances) > MAX_ROWS:
        raise VoicefitError(
            f"{corpus.path} has over {MAX_ROWS:,} rows. Review a part of it: `voicefit select` makes one."
        )
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
    refusal = f"Another review is using {out}. Stop it, or choose another --out."
    with locked_or_refused(out.with_name(f".{out.name}.lock"), refusal):
        record = read_record(record_of(out), _Record) if out.exists() and not overwrite else None
        if record is None:
            refuse_to_replace([out], overwrite)
            yield Review(corpus.utterances, corpus.utterances, set(), out)
        else:
            yield _continued(corpus, out, set(record.dropped), progress)


def _continued(corpus: Corpus, out: Path, dropped: set[str], progress: Progress) -> Review:
    source = {row.id: row for row in corpus.utterances}
    saved = {row.id: row for row in (require_clean(read_corpus(out)) if out.stat().st_size else ())}
    if foreign := [id for id, row in saved.items() if id not in source or _place(row) != _place(source[id])]:
        raise VoicefitError(
            f"{out} is a review of other clips: {corpus.path} lacks {some(foreign)}. Choose another --out, "
            f"or go on with that review by giving {out} as the corpus."
        )
    if new := source.keys() - saved.keys() - dropped:
        progress.say(f"The corpus has {counted(len(new), 'new clip')}, which the review now holds too.")
    if edited := [id for id, row in saved.items() if not is_reviewed(row) and row.text != source[id].text]:
        progress.say(
            f"Warning: {out} and the corpus differ in the text of {counted(len(edited), 'unchecked clip')} "
            f"({some(edited)}). The review keeps its own."
        )
    rows = [
        replace(saved.get(id, row), audio=row.audio) for id, row in source.items()
    ]  # which may have moved
    return Review(corpus.utterances, rows, dropped - saved.keys(), out)


def _require_apart(corpus: Corpus, out: Path) -> None:
    require_manifest_name(out)
    sources = {corpus.path, *(row.origin.file for row in corpus.utterances if row.origin)}
    if out.resolve().is_relative_to(corpus.path) or (out.exists() and any(map(out.samefile, sources))):
        raise VoicefitError(
            f"Writing {out} would change {corpus.path}, which a review never does. Choose an --out apart from it."
        )


def _place(row: Utterance) -> tuple[object, ...]:
    return row.audio.name, row.embedded, row.offset_s, row.end_s, row.channel


def _without(row: Utterance, *tags: str) -> Utterance:
    return replace(row, tags={name: value for name, value in row.tags.items() if name not in tags})
