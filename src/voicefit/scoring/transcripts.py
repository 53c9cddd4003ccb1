"""Texts by id from any file: trn, an id and a text on each line, or whatever the corpus readers read."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from voicefit.corpus import Corpus, Origin, ReadOptions, Utterance, require_clean
from voicefit.corpus.collect import Collector
from voicefit.corpus.columns import fold, usual_role
from voicefit.corpus.folders import is_audio_name
from voicefit.corpus.formats.delimited import Layout, read_delimited
from voicefit.corpus.formats.detect import read_any, read_json
from voicefit.corpus.limits import filled_lines
from voicefit.corpus.read import located
from voicefit.corpus.values import SILENCE, parse_name, parse_text
from voicefit.errors import VoicefitError, some
from voicefit.files import reading
from voicefit.scoring.nist import TRN_ID, parse_trn_line
from voicefit.text.tags import find_tags

_CORPUS_SUFFIX = re.compile(
    r"\.(gz|parquet|scp|srt|sbv|stm|textgrid|eaf|cha|vtt|xls[xmb]?|ods|zip)", re.IGNORECASE
)
_JSON_START = re.compile(r'\s*(\{\s*("|$)|\[\s*(\{|$))')
# Where a file holds both sides, as NeMo's output does, a hypothesis column beats a plain "text".
_HYPOTHESIS_COLUMNS = ("predtext", "hypothesis", "hyp", "prediction")
_REFERENCE_COLUMNS = ("reference", "ref")
_TOP_LINES = 50


@dataclass(frozen=True)
class Transcripts:
    """One side of a score."""

    path: Path
    rows: tuple[Utterance, ...]
    texts: dict[str, str]  # by id
    ignored: tuple[Utterance, ...]  # marked as not to be scored
    ids_may_be_words: bool  # each line's first word was taken for its id, and none looks like one


def read_transcripts(path: Path, is_reference: bool, options: ReadOptions) -> Transcripts:
    """No audio is opened, and none need exist."""
    into = _Texts(located(path), options, is_reference)
    with reading(path):
        corpus = into.read()
    if into.ids_may_be_words and any(fault.kind == "duplicate-id" for fault in corpus.faults):
        raise words_not_ids(path)
    rows = require_clean(corpus)
    unlabelled = [row.id for row in rows if row.text is None]
    if unlabelled and (is_reference or len(unlabelled) == len(rows)):  # a recogniser may hear nothing
        raise VoicefitError(
            f"{path} has no text for {len(unlabelled)} of {len(rows)} utterances ({some(unlabelled)}). "
            f"Add it, or {SILENCE} where nothing is said."
        )
    texts = {row.id: "" if row.text is None else row.text for row in rows}
    return Transcripts(path, rows, texts, tuple(into.ignored), into.ids_may_be_words)


def words_not_ids(path: Path) -> VoicefitError:
    return VoicefitError(
        f"The lines of {path} seem to start with words, not ids. "
        "Utterances are paired by id: start each line with one, then a tab."
    )


class _Texts(Collector):
    """Takes every text as it is written, and rows that have an id but no audio."""

    needs_audio = False

    def __init__(self, path: Path, options: ReadOptions, is_reference: bool) -> None:
        super().__init__(path, options)
        self.is_reference, self.ids_may_be_words = is_reference, False

    def read(self) -> Corpus:
        path, suffix = self.path, self.path.suffix.lower()
        if path.is_dir() or _CORPUS_SUFFIX.fullmatch(suffix) or is_audio_name(path.name):
            read_any(path, self)
            return self.finish()
        lines = [line for _, line in islice(filled_lines(path, self.encoding), _TOP_LINES)]
        if not lines:
            return self.finish()
        if suffix in (".json", ".jsonl") or _JSON_START.match(lines[0]):
            read_json(path, self)
            return self.finish()
        if suffix == ".trn" or (suffix not in (".csv", ".tsv") and _looks_like_trn(lines)):
            return self._lines(partial(parse_trn_line, is_reference=self.is_reference))
        layout = Layout(path, self, is_audio_name)
        if "text" in layout.roles or _lists_clips(lines[0], suffix):
            (read_any if layout.is_timed and "id" not in layout.roles else read_delimited)(path, self)
            return self.finish()
        if any("\t" in line.strip() for line in lines) or suffix == ".tsv":
            return self._lines(_tabbed_line)
        if suffix == ".csv":
            raise VoicefitError(f"{path} has no header. Add a first row that names the columns: id,text")
        ids = "".join(_spaced_line(line)[0] for line in lines)
        self.ids_may_be_words = path.name != "text" and not re.search(r"[\d_-]", ids)
        return self._lines(_spaced_line)

    def chosen(self, names: Iterable[str]) -> Mapping[str, str]:
        folded = {fold(name): name for name in names}
        own = _REFERENCE_COLUMNS if self.is_reference else _HYPOTHESIS_COLUMNS
        text = next((folded[name] for name in own if name in folded), None)
        # A reference with a usual text column is read as every other command reads it.
        as_usual = self.is_reference and any(usual_role(name) == "text" for name in folded)
        return ({"text": text} if text and not as_usual else {}) | self.columns

    def add_cells(
        self,
        cells: Mapping[str, Any],
        roles: Mapping[str, str],
        tags: Mapping[str, Any],
        origin: Origin,
        **more: Any,
    ) -> None:
        id = parse_name(cells.get(roles.get("id", "")), "id")
        names_audio = "audio" in roles and roles["audio"] != roles.get("id")
        if names_audio and (self.is_reference or id is None):
            super().add_cells(cells, roles, tags, origin, **more)
            return
        text = cells.get(roles["text"], "") if "text" in roles else None
        self._add(id, text, cells.get(roles.get("speaker", "")), origin)

    def _lines(self, parse: Callable[[str], tuple[str, str]]) -> Corpus:
        for number, line in filled_lines(self.path, self.encoding):
            origin = Origin(self.path, number)
            with self.row(origin):
                self._add(*parse(line), None, origin)
        corpus = self.finish()
        speakers = self._speakers([row.id for row in corpus.utterances])
        return replace(
            corpus, utterances=tuple(replace(row, speaker=speakers.get(row.id)) for row in corpus.utterances)
        )

    def _add(self, id: object, text: object, speaker: object, origin: Origin) -> None:
        name = parse_name(id, "id")
        if name is None or text is None:
            raise ValueError('The row needs an "id" and a "text". The text may be empty.')
        words, who = parse_text(text) or "", parse_name(speaker, "speaker")
        self.add(Utterance(name, audio=self.path, text=words, speaker=who, origin=origin))

    def _speakers(self, ids: list[str]) -> dict[str, str]:
        """From Kaldi's utt2spk beside its `text`; otherwise as in sclite, what precedes an id's first - or _."""
        listing = self.path.with_name("utt2spk")
        if self.path.name == "text" and listing.is_file():
            return dict(_spaced_line(line) for _, line in filled_lines(listing, self.encoding))
        prefixes = {id: id.partition("-" if "-" in id else "_")[0] for id in ids}
        spelled = {prefix.lower(): prefix for prefix in prefixes.values()}
        return {id: spelled[prefix.lower()] for id, prefix in prefixes.items() if prefix not in ("", id)}


def _looks_like_trn(lines: list[str]) -> bool:
    before_ids = [
        line[: id.start()] for line in lines if (id := TRN_ID.search(line)) and not find_tags(id[0])
    ]
    return sum("\t" not in text.strip() for text in before_ids) > len(lines) / 2


def _lists_clips(line: str, suffix: str) -> bool:
    """Whether a table with no header has audio files in its first column, or LJSpeech's bars."""
    first, *rest = re.split(r"([\t,;|])", line, maxsplit=1)
    is_table = suffix in (".csv", ".tsv") or "|" in line.split()[0]
    return is_table and (is_audio_name(first.strip(' "')) or rest[:1] == ["|"])


def _tabbed_line(line: str) -> tuple[str, str]:
    id, tab, text = line.partition("\t")
    if "\t" in text.strip():
        raise ValueError("The line has more than an id and a text. Name the columns in a header row.")
    if not tab and len(id.split()) > 1:
        raise ValueError("The line has no tab. Write an id, a tab and the text, or delete the line.")
    return id.strip(' "'), text


def _spaced_line(line: str) -> tuple[str, str]:
    id, *words = line.split()
    return id.removesuffix(":"), " ".join(words)
