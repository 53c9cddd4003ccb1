"""What was recognised, by utterance id: its file, its score, and the base's cache of it."""

import json
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, fields
from importlib import metadata
from pathlib import Path
from typing import Any

from voicefit.corpus import Utterance
from voicefit.errors import VoicefitError, counted, some
from voicefit.files import cache_folder, json_digest, write_json_lines
from voicefit.models import DecodeOptions, SpeechModel
from voicefit.progress import Progress
from voicefit.recognizer import Transcript, decode_utterances
from voicefit.recognizer.transcript import FLAG_MEANINGS, Flag
from voicefit.runs.directory import TRANSCRIPT_CACHE, TRANSCRIPT_CACHE_VARIABLE
from voicefit.runs.sets import DataSet
from voicefit.scoring import Reference, Score, score_system

_CACHED_ROWS = 500_000  # about 100 MB; the oldest go first


@dataclass(frozen=True)
class Recognition:
    """What a run keeps of one utterance's transcript."""

    text: str
    doubts: Mapping[str, Any] = field(default_factory=dict)  # as `Transcript.doubts` gives them
    log_probability: float = field(default=0.0, compare=False)  # cached, but not written with the text

    @classmethod
    def of(cls, transcript: Transcript) -> "Recognition":
        return cls(transcript.text, transcript.doubts(), transcript.log_probability)

    def has_flag(self, flag: Flag) -> bool:
        return flag in self.doubts.get("flags", ())

    def to_json(self) -> dict[str, Any]:
        return {"text": self.text, **self.doubts}


def describe_flags(hypotheses: Mapping[str, Recognition]) -> Iterator[str]:
    for flag, meaning in FLAG_MEANINGS.items():
        if ids := [id_ for id_, heard in hypotheses.items() if heard.has_flag(flag)]:
            yield f"In {counted(len(ids), 'clip')}, {meaning} ({flag}): {some(ids)}."


def write_hypotheses(path: Path, hypotheses: Mapping[str, Recognition]) -> None:
    write_json_lines(path, ({"id": id_, **heard.to_json()} for id_, heard in hypotheses.items()))


def score_hypotheses(
    utterances: Sequence[Utterance], hypotheses: Mapping[str, Recognition], normalizer: str, name: str
) -> Score:
    references = [Reference(u.id, u.text or "", u.speaker) for u in utterances]
    return score_system(references, {id_: heard.text for id_, heard in hypotheses.items()}, normalizer, name)


def recognise(
    model: SpeechModel, data: DataSet, progress: Progress, description: str, beam_size: int | None = None
) -> dict[str, Recognition]:
    """With the model's default beam, unless another is given."""
    options = DecodeOptions(beam_size=beam_size or model.info.default_beam_size)
    found = dict(_decode(model, data.utterances, options, progress, description))
    return {utterance.id: found[utterance.id] for utterance in data.utterances}


def recognise_with_base(
    base: SpeechModel,
    data: DataSet,
    progress: Progress,
    work: Path,
    beam_size: int | None = None,
    description: str = "Base",
) -> dict[str, Recognition]:
    """As `recognise`, but cached by the sound itself, however the clips are split or named.

    The cache lies in the run's `work` folder and goes with it, unless a study or the user names another folder.
    """
    options = DecodeOptions(beam_size=beam_size or base.info.default_beam_size)
    system = [
        base.identity.digest,
        str(base.compute),
        base.window.kind,
        options.beam_size,
        metadata.version("voicefit"),
        [each.name for each in fields(Recognition)],
    ]
    keys = {u.id: json_digest([system, u.digest, u.language]) for u in data.utterances}
    found = {}
    with _cache(work, progress) as cache:
        for id_, key in keys.items():
            if row := cache.execute("SELECT json FROM transcripts WHERE key = ?", [key]).fetchone():
                found[id_] = Recognition(**json.loads(row[0]))
        if missing := [utterance for utterance in data.utterances if utterance.id not in found]:
            for id_, heard in _decode(base, missing, options, progress, f"{description} on {data.name}"):
                found[id_] = heard
                cache.execute(
                    "INSERT OR IGNORE INTO transcripts VALUES (?, ?)", [keys[id_], json.dumps(vars(heard))]
                )
            cache.execute(
                "DELETE FROM transcripts WHERE rowid <= (SELECT max(rowid) FROM transcripts) - ?",
                [_CACHED_ROWS],
            )
    return {id_: found[id_] for id_ in keys}


def _decode(
    model: SpeechModel,
    utterances: Sequence[Utterance],
    options: DecodeOptions,
    progress: Progress,
    description: str,
) -> Iterator[tuple[str, Recognition]]:
    with progress.task(description) as update:
        for index, transcript in decode_utterances(model, utterances, options, update):
            yield utterances[index].id, Recognition.of(transcript)


@contextmanager
def _cache(work: Path, progress: Progress) -> Iterator[sqlite3.Connection]:
    with suppress(OSError):  # version 0.1.0 kept every run's transcripts here, unasked
        (cache_folder() / "base-hypotheses.sqlite").unlink()
    path = Path(os.environ.get(TRANSCRIPT_CACHE_VARIABLE) or work).expanduser() / TRANSCRIPT_CACHE
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)  # it holds what people said
    except OSError as error:
        progress.say(
            f"Going on without the cache {path}: {error.strerror}. {TRANSCRIPT_CACHE_VARIABLE} chooses its folder."
        )
        path = Path(":memory:")
    try:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS transcripts (key TEXT PRIMARY KEY, json TEXT)")
            yield cache
    except sqlite3.Error as error:
        raise VoicefitError(
            f"Could not use the cache {path}: {error}. Free some disk space, delete that file, or set "
            f"{TRANSCRIPT_CACHE_VARIABLE} to another folder; then run the same command again."
        ) from error
