"""`label`: draft transcripts with stronger bases, each with a confidence."""

import gc
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from voicefit.corpus import Clip, Fault, ReadOptions, asked_language, drafts, read_with, write_manifest
from voicefit.corpus.checks import check_corpora
from voicefit.corpus.embedded import InMemory
from voicefit.corpus.in_memory import Data, corpora_of, paths_of
from voicefit.corpus.manifest import require_new_manifest
from voicefit.corpus.plain_text import has_words
from voicefit.corpus.read import require_clean, summarised
from voicefit.corpus.spoken import spoken_spans
from voicefit.corpus.utterance import Corpus, with_distinct_ids
from voicefit.errors import VoicefitError, counted, some
from voicefit.models import (
    DecodeOptions,
    SpeechModel,
    choose_compute,
    family_of,
    find_checkpoint,
    load_for_decoding,
)
from voicefit.models.candidates import default_teachers
from voicefit.progress import SILENT, Progress, describe_duration
from voicefit.recipe import DEFAULT_BASE, Window
from voicefit.recognizer import decode_utterances
from voicefit.runs.directory import held_alone, remove_transcript_cache
from voicefit.runs.hypotheses import Recognition, recognise_with_base
from voicefit.runs.sets import DataSet
from voicefit.text.consensus import Draft, choose, usual_alphabets

_USUAL_S, _LONGEST_S = (
    10.0,
    30.0,
)  # of a row; a short one is quick to check, and loses little if it is left out
_LANGUAGE_CLIPS = 16
_BEAM_SIZE = 4  # in every family: a draft is decoded once, and trained on many times


@dataclass(frozen=True)
class LabelResult:
    path: Path
    utterances: tuple[Clip, ...]  # as written, with any that had a transcript already
    teachers: tuple[str, ...]
    skipped: tuple[Fault, ...] = ()

    @property
    def drafts(self) -> list[Clip]:
        return [row for row in self.utterances if drafts.is_draft(row)]

    @property
    def confident(self) -> list[Clip]:
        """The drafts that `adapt` trains on, unless the teachers `failed`."""
        return [row for row in self.drafts if not drafts.is_doubtful(row)]

    @property
    def failed(self) -> bool:
        """Whether the teachers understand too little of this speech for their drafts to be trained on."""
        return drafts.teachers_failed(self.utterances)

    def to_json(self) -> dict[str, Any]:
        return {
            "manifest": str(self.path),
            "teachers": list(self.teachers),
            "rows": len(self.utterances),
            "drafts": len(self.drafts),
            "confident": len(self.confident),
            "duration_s": sum(row.duration_s for row in self.drafts),
            "confident_duration_s": sum(row.duration_s for row in self.confident),
            "teachers_failed": self.failed,
            "skipped": [fault.to_json() for fault in self.skipped],
        }


def label(
    audio: Data,
    out: str | Path,
    *,
    teachers: str | Path | Sequence[str | Path] = (),
    language: str | None = None,
    device: str = "auto",
    precision: str = "auto",
    columns: Mapping[str, str] | None = None,
    channel: int | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> LabelResult:
    """Writes a manifest of drafts for recordings, folders or corpora. Long recordings are cut at pauses.

    `teachers` default to the two best bases for the language and the machine. The same call resumes after a kill.
    """
    out, sources = Path(out), corpora_of(audio, "audio")
    if not sources:
        raise VoicefitError("There is nothing to label. Give a recording, a folder or a corpus.")
    require_new_manifest(out, paths_of(sources), overwrite)
    names = list(dict.fromkeys(map(str, [teachers] if isinstance(teachers, str | Path) else teachers)))
    listeners = [name for name in names if family_of(find_checkpoint(name)).has_decoder]
    compute, options = choose_compute(device, precision), ReadOptions(columns, channel, encoding)
    load = partial(load_for_decoding, device=device, precision=precision)
    rows, skipped = _rows([read_with(source, options) for source in sources], skip_bad_rows, progress)
    if code := asked_language(language):
        rows = [replace(row, language=code) for row in rows]

    work = out.with_name(f"{out.name}.unfinished")
    with held_alone(work, "label"):
        unnamed = [row for row in rows if row.text is None and not row.language]
        if unnamed and (listeners or not names):
            code = _detected_language(load((*listeners, DEFAULT_BASE)[0]), unnamed)
            progress.say(f"The language was detected as {code!r}. If that is wrong, give --language.")
            rows = [row if row.language else replace(row, language=code) for row in rows]
        wanted = DataSet("the recordings", "train", tuple(row for row in rows if row.text is None))
        languages = {row.language for row in wanted.utterances}
        names = names or min(
            (default_teachers(each, compute) for each in sorted(languages, key=str)), key=_is_narrow
        )
        heard = _hear(names, wanted, load, work, progress)
        drafted = _drafted(wanted.utterances, heard)
        result = LabelResult(out, tuple(drafted.get(row.id, row) for row in rows), tuple(heard), skipped)
        write_manifest(out, result.utterances)
        remove_transcript_cache(work)
    with suppress(OSError):
        (work / ".lock").unlink(missing_ok=True)
        work.rmdir()
    return result


def _rows(
    corpora: Sequence[Corpus], skip_bad_rows: bool, progress: Progress
) -> tuple[list[Clip], tuple[Fault, ...]]:
    """Every row to write, with no text where it is to be drafted; and the faults of those that were skipped."""
    every = [row for corpus in corpora for row in corpus.utterances]
    if any(isinstance(row.embedded, InMemory) for row in every):
        raise VoicefitError(
            "A manifest cannot hold audio that is in memory. Save the audio, and give its paths."
        )
    typed = sum(row.text is not None and not drafts.is_draft(row) for row in every)
    keeps_text = typed < len(every)
    if typed and keeps_text:
        progress.say(f"The text of {counted(typed, 'row')} is kept: a person wrote or checked it.")
    elif typed:
        progress.say("Every row has a transcript already. The drafts take their place in the new manifest.")
    blank = [
        replace(
            corpus,
            utterances=tuple(
                row
                if keeps_text and row.text is not None and not drafts.is_draft(row)
                else drafts.unmarked(row)
                for row in corpus.utterances
            ),
            faults=tuple(fault for fault in corpus.faults if fault.kind != "empty-text"),
        )
        for corpus in corpora
    ]
    with progress.task("Checking the audio") as update:
        checked = check_corpora([("replay", corpus) for corpus in blank], None, update)
    for corpus in checked.corpora if not skip_bad_rows else ():
        require_clean(Corpus(corpus.path, (), corpus.faults), "Correct them, or add --skip-bad-rows.")
    for line in summarised(fault for fault in checked.faults if not fault.kind.startswith("shared-s")):
        progress.say(f"Warning: {line}")

    rows, silent = list[Clip](), list[str]()
    for clip in with_distinct_ids(
        [(n, row) for n, each in enumerate(checked.corpora, 1) for row in each.utterances]
    ):
        spans = [clip] if clip.text is not None else list(spoken_spans(clip, _USUAL_S, _LONGEST_S))
        rows += spans
        silent += [] if spans else [clip.id]
    if silent:
        progress.say(f"Left out, since they hold only silence or steady noise: {some(silent)}.")
    if all(row.text is not None for row in rows):
        raise VoicefitError("There is no speech to label. Check the recordings, and --channel.")
    return rows, checked.errors


def _is_narrow(teachers: Sequence[str]) -> bool:
    """Rows in several languages get the teachers that know them all."""
    return not all("whisper" in name for name in teachers)


def _as_teacher(base: SpeechModel) -> SpeechModel:
    """On a CPU, Whisper's full window would take six times as long. The caller holds the base."""
    return base.view(Window()) if base.compute.device.type == "cpu" and base.has_decoder else base


def _detected_language(base: SpeechModel, rows: Sequence[Clip]) -> str | None:
    if base.language:
        return base.language
    sample = rows[:: max(1, len(rows) // _LANGUAGE_CLIPS)][:_LANGUAGE_CLIPS]
    seconds = Counter[str | None]()
    for index, transcript in decode_utterances(_as_teacher(base), sample, DecodeOptions()):
        if transcript.language:
            seconds[transcript.language] += math.ceil(sample[index].duration_s)
    return max(seconds, key=seconds.__getitem__, default=None)


def _hear(
    names: Sequence[str], data: DataSet, load: Callable[[str], SpeechModel], work: Path, progress: Progress
) -> dict[str, dict[str, Recognition]]:
    """By teacher, then by id. One teacher is in memory at a time, and each transcript is on disk at once."""
    progress.say(
        f"Drafting {counted(len(data.utterances), 'clip')}, {describe_duration(data.duration_s)}, "
        f"with {' and '.join(names)}."
    )
    heard: dict[str, dict[str, Recognition]] = {}
    for name in names:
        base = load(name)
        public = base.identity.public_name  # never a path on this machine
        public += f" ({len(heard) + 1})" if public in heard else ""
        heard[public] = recognise_with_base(_as_teacher(base), data, progress, work, _BEAM_SIZE, public)
        del base
        gc.collect()
    return heard


def _drafted(rows: Sequence[Clip], heard: Mapping[str, Mapping[str, Recognition]]) -> dict[str, Clip]:
    alphabets = {
        language: usual_alphabets(
            own[row.id].text for own in heard.values() for row in rows if row.language == language
        )
        for language in {row.language for row in rows}
    }
    drafted = {}
    for row in rows:
        texts = {name: own[row.id] for name, own in heard.items()}
        text, confidence = choose(
            [_draft(each) for each in texts.values()], row.language, alphabets[row.language]
        )
        marks = {
            drafts.CONFIDENCE: round(confidence, 3),
            drafts.LABELLED_BY: " + ".join(heard),
            drafts.DRAFTS: {name: each.text for name, each in texts.items()},
        }
        drafted[row.id] = replace(row, text=text, tags={**row.tags, **marks})
    return drafted


def _draft(heard: Recognition) -> Draft:
    """A model is sure of every token of a loop, so that says nothing."""
    probability = 0.01 if heard.has_flag("loop") else math.exp(heard.log_probability)
    return Draft(heard.text if has_words(heard.text) else "", probability)
