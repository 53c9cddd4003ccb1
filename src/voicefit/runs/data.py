"""From the corpora that a user names to the sets that a run uses."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from voicefit.corpus import (
    Clip,
    Corpus,
    Fault,
    ReadOptions,
    asked_language,
    read_with,
    split_utterances,
)
from voicefit.corpus.checks import CheckedCorpus, Role, check_corpora
from voicefit.corpus.in_memory import Source
from voicefit.corpus.leaks import sentence_of, speaker_of
from voicefit.corpus.read import first_faults, read_unlabelled
from voicefit.corpus.spoken import spoken_spans
from voicefit.corpus.utterance import with_distinct_ids
from voicefit.errors import VoicefitError
from voicefit.models import DecodeOptions, SpeechModel
from voicefit.progress import Progress
from voicefit.recipe import Recipe
from voicefit.runs.draft_sets import checked_test_set
from voicefit.runs.labels import Rules, detected_language, fitted, in_language, named_language, restyled
from voicefit.runs.sets import DataSet, RunData, Use, random_part

_ROLES: dict[Use, Role] = {
    "train": "train",
    "dev": "dev",
    "test": "test",
    "retain": "test",
    "replay": "replay",
}
_REPLAYED_S = 12.0  # the usual piece of a long recording
_SKIP_CURE = "Correct them, or add --skip-bad-rows to go on without them."


class UnusableRows(VoicefitError):
    def __init__(self, faults: Sequence[Fault], cure: str = _SKIP_CURE) -> None:
        self.faults = tuple(faults)
        lines = first_faults(faults, "voicefit check --base")
        if any(fault.kind == "missing-text" for fault in faults):
            cure += " `voicefit label` drafts missing transcripts."
        super().__init__("\n".join(["Some rows cannot be used, so nothing was trained:", *lines, cure]))


def read_corpora(paths: Mapping[Use, Sequence[Source]], options: ReadOptions) -> list[tuple[Use, Corpus]]:
    def read(use: Use, path: Source) -> Corpus:
        if use != "replay":
            return read_with(path, options)
        corpus = read_unlabelled(path, options)
        return replace(corpus, utterances=tuple(replace(row, text=None) for row in corpus.utterances))

    return [(use, read(use, path)) for use, group in paths.items() for path in group]


def prepare(
    corpora: Sequence[tuple[Use, Corpus]],
    model: SpeechModel,
    recipe: Recipe,
    progress: Progress,
    known_language: str | None = None,
) -> RunData:
    """`known_language` is that of an adapter to continue from."""
    uses = [use for use, _ in corpora if use != "replay"]
    roles = [(_ROLES[use], corpus) for use, corpus in corpora]
    with progress.task("Checking the data") as update:
        everything = check_corpora(roles, Rules(model), update).corpora
    checked, general = (
        [each for each in everything if (each.role == "replay") == is_] for is_ in (False, True)
    )
    notes: list[str] = []
    checked = _with_languages(checked, uses, model, recipe, known_language, notes)
    written = _pooled([corpus for corpus in checked if corpus.role == "train"])
    changed: set[Clip] = set()
    for index, corpus in enumerate(checked):
        if corpus.role == "train":
            styled, is_plain = restyled(corpus, recipe.style)
            own = set(styled.utterances) - set(corpus.utterances)
            changed |= set(styled.utterances) if is_plain else own
            style = f" {len(own):,} of its transcripts are put in sentence case for that." if own else ""
            notes.append(f"Training is on {corpus.path.name}.{style}")
            checked[index] = fitted(model, styled, progress)
    _require_usable([*checked, *general], recipe)

    train = _pooled([corpus for corpus in checked if corpus.role == "train"])
    sets = [DataSet(c.path.stem, use, c.utterances) for use, c in zip(uses, checked, strict=True)]
    seed = recipe.seed if recipe.split_seed is None else recipe.split_seed
    if "test" not in uses:
        train, checked_rows = checked_test_set(train, recipe, seed, notes)
        if checked_rows:
            sets.append(DataSet("test", "test", _as_written(checked_rows, written)))
            uses.append("test")
    shares: dict[Use, float] = {"dev": recipe.dev_share, "test": recipe.test_share}
    if cut := {use: share for use, share in shares.items() if use not in uses}:
        tests = [each for each in sets if each.use == "test"]
        by = _basis_like(tests[0], train) if tests else "auto"
        train, parts = _held_out(train, written, cut, seed, by, notes)
        sets += parts
    if recipe.minutes != "all":
        train = _first_minutes(train, recipe.minutes, recipe.seed)
        notes.append(f"Training takes a random {recipe.minutes:g} min of the data, as minutes asks.")
    dev = replace(next(each for each in sets if each.use == "dev"), name="dev")
    held_out = _named([each for use in ("test", "retain") for each in sets if each.use == use])
    if general and not recipe.replay_share:
        notes.append("--replay is not used, since replay_share is 0. To use it, add --set replay_share=0.25.")
    languages = {utterance.language for utterance in train.utterances}
    faults = [fault for corpus in (*checked, *general) for fault in corpus.faults]
    return RunData(
        train,
        dev,
        held_out,
        languages.pop() if len(languages) == 1 else None,
        tuple(notes),
        warnings=tuple(fault for fault in faults if fault.severity == "warning"),
        skipped=tuple(fault for fault in faults if fault.severity == "error"),
        replay=_to_replay(general, model, recipe),
        restyled=frozenset(row.origin for row in changed),
    )


def _to_replay(corpora: Sequence[CheckedCorpus], model: SpeechModel, recipe: Recipe) -> DataSet | None:
    if not (corpora and recipe.replay_share):
        return None
    if not model.can_decode:
        raise VoicefitError(
            f"{recipe.base} writes no text yet, so it has nothing to replay. Leave out --replay."
        )
    whole = _pooled(corpora)
    spans = [span for row in whole.utterances for span in spoken_spans(row, _REPLAYED_S, model.max_clip_s)]
    if not spans:
        raise VoicefitError(f"{corpora[0].path} holds no speech to replay. `voicefit check` says why.")
    return DataSet("replay", "replay", tuple(spans))


def _require_usable(corpora: Sequence[CheckedCorpus], recipe: Recipe) -> None:
    errors = [fault for corpus in corpora for fault in corpus.faults if fault.severity == "error"]
    if errors and not recipe.skip_bad_rows:
        raise UnusableRows(errors)
    for corpus in corpora:
        if corpus.role != "replay" and not any(utterance.text for utterance in corpus.utterances):
            raise VoicefitError(f"{corpus.path} has no usable transcribed clip. `voicefit check` says why.")


def _with_languages(
    corpora: Sequence[CheckedCorpus],
    uses: Sequence[Use],
    model: SpeechModel,
    recipe: Recipe,
    known: str | None,
    notes: list[str],
) -> list[CheckedCorpus]:
    """A row that names no language takes the training data's. General speech may well have another."""

    def language_of(rows: Sequence[Clip], name: str, cure: str) -> str | None:
        if language := named_language(rows):
            return language
        if language := detected_language(model, rows):
            notes.append(f"The language of {name} was detected as {language!r}. If that is wrong, {cure}.")
        return language

    asked = asked_language(recipe.language)
    rows = [utterance for corpus in corpora if corpus.role == "train" for utterance in corpus.utterances]
    language = known or model.language
    if language and not recipe.language and not named_language(rows):  # "auto" always detects
        whose = "starting adapter" if known else "base"
        notes.append(f"The language is the {whose}'s own, {language!r}. If that is wrong, give --language.")
    else:
        language = asked or language_of(rows, "the training data", "give --language")
    filled = [
        in_language(
            corpus, language_of(corpus.utterances, corpus.path.name, "give it a language column"), False
        )
        if use == "retain"
        else in_language(corpus, language, overrule=asked is not None)
        for use, corpus in zip(uses, corpora, strict=True)
    ]
    for code in {utterance.language for corpus in filled for utterance in corpus.utterances}:
        model.check_options(DecodeOptions(code))
    return filled


def _basis_like(test: DataSet, train: DataSet) -> str:
    """Development data should be as new as the test set is, and no newer.

    Where the test is of the training speakers, holding one out would leave that very person unheard.
    """

    def mostly_shared(key: Callable[[Clip], str | None]) -> bool:
        known = set(map(key, train.utterances)) - {None}
        return sum(key(row) in known for row in test.utterances) > len(test.utterances) / 2

    if not mostly_shared(speaker_of):
        return "auto"
    return "audio" if mostly_shared(sentence_of) else "text"


def _held_out(
    train: DataSet, written: DataSet, shares: Mapping[Use, float], seed: int, by: str, notes: list[str]
) -> tuple[DataSet, list[DataSet]]:
    """What is left to train on, and the parts cut from it. Those hold speech, with its text as `written`."""
    spoken = [row for row in train.utterances if row.text]
    split = split_utterances(spoken, {str(use): share for use, share in shares.items()}, seed, by)
    what = " and ".join({"dev": "development", "test": "test"}[use] for use in shares)
    notes += [f"The {what} data was cut from the training data, by {split.by}.", *split.notes]
    parts = [DataSet(use, use, _as_written(split.parts[use], written)) for use in shares]
    taken = {row.id for part in parts for row in part.utterances}
    return replace(train, utterances=tuple(row for row in train.utterances if row.id not in taken)), parts


def _as_written(rows: Sequence[Clip], written: DataSet) -> tuple[Clip, ...]:
    texts = {row.id: row.text for row in written.utterances}
    return tuple(replace(row, text=texts.get(row.id, row.text)) for row in rows)


def _first_minutes(train: DataSet, minutes: float, seed: int) -> DataSet:
    if 60 * minutes > train.duration_s:
        raise VoicefitError(
            f"minutes={minutes:g} is more than the {train.duration_s / 60:.2f} min left to train on once any "
            "development and test data is held out. Give fewer, or minutes=all."
        )
    part = random_part(train, 60 * minutes, seed)
    if not any(row.text for row in part.utterances):
        raise VoicefitError(f"minutes={minutes:g} is too little for a clip of speech. Give more.")
    return part


def _pooled(corpora: Sequence[CheckedCorpus]) -> DataSet:
    numbered = [(number, row) for number, corpus in enumerate(corpora, 1) for row in corpus.utterances]
    return DataSet("train", "train", tuple(sorted(with_distinct_ids(numbered), key=lambda clip: clip.id)))


def _named(sets: Sequence[DataSet]) -> tuple[DataSet, ...]:
    taken, named = {"train", "dev", "replay"}, []
    for each in sets:
        stem = re.sub(r"[^\w-]+", "_", each.name)[:60]
        name = next(
            n for n in (stem, *(f"{stem}-{i}" for i in range(2, len(sets) + 3))) if n.lower() not in taken
        )
        taken.add(name.lower())
        named.append(replace(each, name=name))
    return tuple(named)
