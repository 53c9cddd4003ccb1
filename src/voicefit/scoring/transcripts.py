"""Texts by id from any file: trn, id-tab-text, Kaldi text, JSON Lines, a table, or a whole corpus."""

import csv
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from voicefit.corpus import Corpus, Origin, Utterance, read_corpus, require_clean
from voicefit.corpus.collect import Collector
from voicefit.corpus.columns import assign_roles, checked_columns, fold, usual_role
from voicefit.corpus.formats.jsonl import json_objects
from voicefit.corpus.limits import MAX_LINE_CHARS, read_lines
from voicefit.corpus.locate import is_audio_name
from voicefit.corpus.values import SILENCE, parse_name, parse_text
from voicefit.errors import VoicefitError, some
from voicefit.scoring.nist import TRN_ID, filled_lines, parse_trn_line
from voicefit.scoring.scores import Reference

_CORPUS_SUFFIX = re.compile(r"\.(gz|parquet|scp|srt|stm|textgrid|vtt|xls[xmb]?|ods|zip)", re.IGNORECASE)
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*(\{|$))')
# Where a file holds both sides, as NeMo's output does, a hypothesis column beats a plain "text".
_HYPOTHESIS_COLUMNS = ("predtext", "hypothesis", "hyp", "prediction")
_REFERENCE_COLUMNS = ("reference", "ref")
_TOP_LINES = 50


def read_transcripts(
    path: Path, is_reference: bool, columns: Mapping[str, str] | None = None
) -> list[Reference]:
    """Every row's id, text and speaker. No audio is opened, and none need exist."""
    if path.is_dir() or _CORPUS_SUFFIX.fullmatch(path.suffix) or is_audio_name(path.name):
        corpus = read_corpus(path, columns)
    else:
        corpus = _TextFile(path, is_reference, checked_columns(columns)).read()
    rows = require_clean(corpus)
    unlabelled = [row.id for row in rows if row.text is None]
    if unlabelled and (is_reference or len(unlabelled) == len(rows)):  # a recogniser may hear nothing
        raise VoicefitError(
            f"{path} has no text for {len(unlabelled)} of {len(rows)} utterances ({some(unlabelled)}). "
            f"Add it, or {SILENCE} where nothing is said."
        )
    return [Reference(row.id, row.text or "", row.speaker) for row in rows]


class _TextFile:
    """A file whose format shows in its first lines. One that names audio goes to the corpus readers."""

    def __init__(self, path: Path, is_reference: bool, columns: dict[str, str]) -> None:
        self.path, self.is_reference, self.columns = path, is_reference, columns
        self.into = Collector(path, columns, channel=None)

    def read(self) -> Corpus:
        top = list(islice(filled_lines(self.path), _TOP_LINES))
        lines, suffix = [line for _, line in top], self.path.suffix.lower()
        if not lines:
            return self.into.finish()
        if suffix in (".json", ".jsonl") or _JSON_START.match(lines[0]):
            return self._json()
        if suffix == ".trn" or (suffix not in (".csv", ".tsv") and _looks_like_trn(lines)):
            return self._lines(partial(parse_trn_line, is_reference=self.is_reference))
        for number, line in top:
            for separator in "\t,;|":
                names = [cell.strip(' "') for cell in line.split(separator)]
                roles = {usual_role(name) for name in names} | set(self._chosen(names))
                if "text" in roles and roles & {"id", "audio"}:
                    return self._table(number, separator, names)
        if (suffix in (".csv", ".tsv") or "|" in lines[0].split()[0]) and _looks_like_corpus(lines[0]):
            return read_corpus(self.path, self.columns)
        if any("\t" in line.strip() for line in lines) or suffix == ".tsv":
            return self._lines(_tabbed_line)
        if suffix == ".csv":
            raise VoicefitError(f"{self.path} has no header. Add a first row that names the columns: id,text")
        if self.path.name != "text" and not re.search(r"[\d_-]", "".join(line.split()[0] for line in lines)):
            raise VoicefitError(
                f"The lines of {self.path} seem to start with words, not ids. "
                "Utterances are paired by id: start each line with one, then a tab."
            )
        return self._lines(_spaced_line)

    def _chosen(self, names: Iterable[str]) -> dict[str, str]:
        """The roles that these columns fill other than by their usual names."""
        folded = {fold(name): name for name in names}
        own = _REFERENCE_COLUMNS if self.is_reference else _HYPOTHESIS_COLUMNS
        text = next((folded[name] for name in own if name in folded), None)
        # A reference with a usual text column is read as every other command reads it.
        as_usual = self.is_reference and any(usual_role(name) == "text" for name in folded)
        chosen = {"text": text} if text and not as_usual else {}
        return chosen | {role: name for role, name in self.columns.items() if fold(name) in folded}

    def _roles(self, names: list[str]) -> dict[str, str]:
        self.into.roles(names, self.path)  # so that a --column which no row has is reported
        return assign_roles(names, self._chosen(names) | self.columns, self.path)

    def _as_corpus(self, names: list[str]) -> Corpus | None:
        roles = self._roles(names)
        if "audio" in roles and (self.is_reference or "id" not in roles):
            return read_corpus(self.path, self._chosen(names) | self.columns)
        return None

    def _json(self) -> Corpus:
        for place, (origin, row) in enumerate(json_objects(self.path, self.into)):
            if place == 0 and "supervisions" in row:  # Lhotse's cuts
                return read_corpus(self.path, self.columns)
            if place == 0 and (corpus := self._as_corpus(list(row))):
                return corpus
            self._add_cells(row, self._roles(list(row)), origin)
        return self.into.finish()

    def _table(self, header_row: int, separator: str, names: list[str]) -> Corpus:
        if corpus := self._as_corpus(names):
            return corpus
        roles = self._roles(names)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
        # Between tabs, a quotation mark is text unless the header itself is quoted.
        lines = islice(read_lines(self.path), header_row - 1, None)
        quote = '"' if '"' in next(lines) or separator in ",;" else None
        rows = csv.reader(lines, delimiter=separator, quotechar=quote, strict=True, skipinitialspace=True)
        try:
            for cells in rows:
                origin = Origin(self.path, header_row + rows.line_num)
                if any(cell.strip() for cell in cells[len(names) :]):
                    self.into.error("bad-row", f"Put quotes round text that holds {separator!r}.", origin)
                elif any(cell.strip() for cell in cells) and [cell.strip() for cell in cells] != names:
                    self._add_cells(
                        dict.fromkeys(names, "") | dict(zip(names, cells, strict=False)), roles, origin
                    )
        except csv.Error as error:
            raise VoicefitError(
                f"{self.path}, row {header_row + rows.line_num}: a quotation mark up to here is not paired. "
                "Enclose that cell in quotes and double those inside it."
            ) from error
        return self.into.finish()

    def _lines(self, parse: Callable[[str], tuple[str, str]]) -> Corpus:
        for number, line in filled_lines(self.path):
            origin = Origin(self.path, number)
            with self.into.row(origin):
                self._add(*parse(line), None, origin)
        corpus = self.into.finish()
        speakers = _speakers(self.path, [row.id for row in corpus.utterances])
        named = tuple(replace(row, speaker=speakers.get(row.id)) for row in corpus.utterances)
        return replace(corpus, utterances=named)

    def _add_cells(self, cells: Mapping[str, Any], roles: Mapping[str, str], origin: Origin) -> None:
        id, text, speaker = (cells[roles[r]] if r in roles else None for r in ("id", "text", "speaker"))
        with self.into.row(origin):
            self._add(id, text, speaker, origin)

    def _add(self, id: object, text: object, speaker: object, origin: Origin) -> None:
        name = parse_name(id, "id")
        if name is None or text is None:
            raise ValueError('The row needs an "id" and a "text". The text may be empty.')
        words, who = parse_text(text) or "", parse_name(speaker, "speaker")
        self.into.add(Utterance(name, audio=self.path, text=words, speaker=who, origin=origin))


def _looks_like_trn(lines: list[str]) -> bool:
    before_ids = [line[: id.start()] for line in lines if (id := TRN_ID.search(line))]
    return sum("\t" not in text.strip() for text in before_ids) > len(lines) / 2


def _looks_like_corpus(line: str) -> bool:
    """Whether a table with no header has audio files in its first column, or LJSpeech's bars."""
    first, *rest = re.split(r"([\t,;|])", line, maxsplit=1)
    return is_audio_name(first.strip(' "')) or rest[:1] == ["|"]


def _tabbed_line(line: str) -> tuple[str, str]:
    id, tab, text = line.partition("\t")
    if "\t" in text.strip():
        raise ValueError("The line has more than an id and a text. Name the columns in a header row.")
    if not tab and len(id.split()) > 1:
        raise ValueError("The line has no tab. Write an id, a tab and the text, or delete the line.")
    return id.strip(' "'), text


def _spaced_line(line: str) -> tuple[str, str]:
    id, *words = line.split()
    return id, " ".join(words)


def _speakers(path: Path, ids: list[str]) -> dict[str, str]:
    """From Kaldi's utt2spk beside its `text`; otherwise as in sclite, what precedes an id's first - or _."""
    listing = path.with_name("utt2spk")
    if path.name == "text" and listing.is_file():
        return dict(_spaced_line(line) for _, line in filled_lines(listing))
    prefixes = {id: id.partition("-" if "-" in id else "_")[0] for id in ids}
    spelled = {prefix.lower(): prefix for prefix in prefixes.values()}
    return {id: spelled[prefix.lower()] for id, prefix in prefixes.items() if prefix not in ("", id)}
