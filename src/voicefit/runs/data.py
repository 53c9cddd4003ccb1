"""From the corpora that a user names to the sets that a run uses."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from voicefit.corpus import Corpus, Fault, Utterance, language_code, load_audio, read_corpus, split_utterances
from voicefit.corpus.checks import CheckedCorpus, Role, check_corpora
from voicefit.corpus.read import describe
from voicefit.errors import VoicefitError
from voicefit.files import json_digest
from voicefit.models import DecodeOptions, Example, SpeechModel
from voicefit.progress import Progress
from voicefit.recipe import Recipe
from voicefit.runs.inspection import Rules, divide_long_clips, with_text

Use = Literal["train", "dev", "test", "retain"]
_LANGUAGE_CLIPS = 12
_FAULTS_SHOWN = 20


class UnusableRows(VoicefitError):
    def __init__(self, faults: Sequence[Fault]) -> None:
        self.faults = tuple(faults)
        lines = [f"  {describe(fault)}" for fault in faults[:_FAULTS_SHOWN]]
        if rest := faults[_FAULTS_SHOWN:]:
            lines.append(f"  and {len(rest):,} more, which `voicefit check --base` lists.")
        cure = "Correct them, or add --skip-bad-rows to go on without them."
        super().__init__("\n".join(["Some rows cannot be used, so nothing was trained:", *lines, cure]))


@dataclass(frozen=True)
class DataSet:
    name: str  # safe as a file's name
    use: Use
    utterances: tuple[Utterance, ...]
    digests: Mapping[str, str]  # of each utterance's sound, by id

    @property
    def digest(self) -> str:
        return json_digest(
            [(u.id, self.digests[u.id], u.text, u.speaker, u.language) for u in self.utterances]
        )


@dataclass(frozen=True)
class RunData:
    train: DataSet  # its texts are the training labels
    dev: DataSet
    held_out: tuple[DataSet, ...]  # test sets, then general speech
    language: str | None  # the training data's, if it has just one
    notes: tuple[str, ...]
    warnings: tuple[Fault, ...]
    skipped: tuple[Fault, ...]

    @property
    def sets(self) -> tuple[DataSet, ...]:
        return (self.train, self.dev, *self.held_out)


def read_corpora(
    paths: Mapping[Use, Sequence[Path]], columns: Mapping[str, str] | None, channel: int | None
) -> list[tuple[Use, Corpus]]:
    return [(use, read_corpus(path, columns, channel)) for use, group in paths.items() for path in group]


def prepare(
    corpora: Sequence[tuple[Use, Corpus]], model: SpeechModel, recipe: Recipe, progress: Progress
) -> RunData:
    uses = [use for use, _ in corpora]
    roles: list[tuple[Role, Corpus]] = [
        ("test" if use == "retain" else use, corpus) for use, corpus in corpora
    ]
    with progress.task("Checking the data") as update:
        checked = list(check_corpora(roles, Rules(model), update).corpora)
    asked, notes = recipe.language and language_code(recipe.language), list[str]()
    for index, use in enumerate(uses):
        # General speech may well be in another language than the one being adapted to.
        styled = with_text(
            checked[index], recipe.style if use == "train" else "keep", None if use == "retain" else asked
        )
        written = [utterance.text for utterance in checked[index].utterances if utterance.text is not None]
        if changed := sum(u.text != text for u, text in zip(styled.utterances, written, strict=True)):
            notes.append(
                f"{changed:,} transcripts of {styled.path.name} were put in sentence case for training."
            )
        checked[index] = styled
    checked = _with_languages(checked, model, asked, notes)
    checked = [divide_long_clips(model, c) if c.role == "train" else c for c in checked]
    _require_usable(checked, recipe)

    train = _pooled([corpus for corpus in checked if corpus.role == "train"])
    sets = [DataSet(c.path.stem, use, c.utterances, c.digests) for use, c in zip(uses, checked, strict=True)]
    shares = {"dev": recipe.dev_share, "test": recipe.test_share}
    cut: list[Use] = [use for use in ("dev", "test") if use not in uses]
    if cut:
        split = split_utterances(train.utterances, {use: shares[use] for use in cut}, recipe.seed)
        train = replace(train, utterances=tuple(split.parts["train"]))
        sets += [DataSet(use, use, tuple(split.parts[use]), train.digests) for use in cut]
        what = " and ".join({"dev": "development", "test": "test"}[use] for use in cut)
        notes += [f"The {what} data was cut from the training data, by {split.by}.", *split.notes]
    dev = replace(next(each for each in sets if each.use == "dev"), name="dev")
    held_out = _named([each for use in ("test", "retain") for each in sets if each.use == use])
    languages = {utterance.language for utterance in train.utterances}
    faults = [fault for corpus in checked for fault in corpus.faults]
    return RunData(
        train,
        dev,
        held_out,
        languages.pop() if len(languages) == 1 else None,
        tuple(notes),
        warnings=tuple(fault for fault in faults if fault.severity == "warning"),
        skipped=tuple(fault for fault in faults if fault.severity == "error"),
    )


def _require_usable(corpora: Sequence[CheckedCorpus], recipe: Recipe) -> None:
    errors = [fault for corpus in corpora for fault in corpus.faults if fault.severity == "error"]
    if errors and not recipe.skip_bad_rows:
        raise UnusableRows(errors)
    for corpus in corpora:
        if not any(utterance.text for utterance in corpus.utterances):
            raise VoicefitError(f"{corpus.path} has no usable transcribed clip. `voicefit check` says why.")


def _with_languages(
    corpora: Sequence[CheckedCorpus], model: SpeechModel, asked: str | None, notes: list[str]
) -> list[CheckedCorpus]:
    """A row that names no language takes the training data's, which is detected if need be."""
    rows = [utterance for corpus in corpora if corpus.role == "train" for utterance in corpus.utterances]
    named = Counter(row.language for row in rows if row.language)
    language = asked or max(named, key=named.__getitem__, default=None)
    short = [row for row in rows if row.text and (row.duration_s or 0) <= model.max_clip_s]
    if language is None and short:
        sample = short[:: max(1, len(short) // _LANGUAGE_CLIPS)][:_LANGUAGE_CLIPS]
        if language := model.detect_language([Example(load_audio(row), row.text or "") for row in sample]):
            notes.append(f"The language was detected as {language!r}. If that is wrong, give --language.")
    filled = [
        replace(
            corpus, utterances=tuple(replace(u, language=u.language or language) for u in corpus.utterances)
        )
        for corpus in corpora
    ]
    for code in {utterance.language for corpus in filled for utterance in corpus.utterances}:
        if model.can_decode:
            model.check_options(DecodeOptions(code))
    return filled


def _pooled(corpora: Sequence[CheckedCorpus]) -> DataSet:
    """An id that two corpora share gets the corpus's number before it."""
    counts = Counter(utterance.id for corpus in corpora for utterance in corpus.utterances)
    utterances, digests = [], {}
    for number, corpus in enumerate(corpora, 1):
        for utterance in corpus.utterances:
            id_ = utterance.id if counts[utterance.id] == 1 else f"{number}:{utterance.id}"
            utterances.append(replace(utterance, id=id_))
            digests[id_] = corpus.digests[utterance.id]
    return DataSet("train", "train", tuple(sorted(utterances, key=lambda utterance: utterance.id)), digests)


def _named(sets: Sequence[DataSet]) -> tuple[DataSet, ...]:
    taken, named = {"train", "dev"}, []
    for each in sets:
        stem = re.sub(r"[^\w-]+", "_", each.name)[:60]
        name = next(
            n for n in (stem, *(f"{stem}-{i}" for i in range(2, len(sets) + 3))) if n.lower() not in taken
        )
        taken.add(name.lower())
        named.append(replace(each, name=name))
    return tuple(named)
