"""What was recognised, by utterance id: its file, its score, and the base's cache of it."""

import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from voicefit.corpus import Utterance
from voicefit.errors import VoicefitError
from voicefit.files import cache_folder, json_digest, write_json_lines
from voicefit.models import DecodeOptions, SpeechModel
from voicefit.progress import Progress
from voicefit.recognizer import decode_utterances
from voicefit.runs.directory import TRANSCRIPT_CACHE, TRANSCRIPT_CACHE_VARIABLE
from voicefit.runs.sets import DataSet
from voicefit.scoring import Reference, Score, score_system

_CACHED_ROWS = 500_000  # about 100 MB; the oldest go first


@dataclass(frozen=True)
class Heard:
    text: str
    looped: bool = False


def write_hypotheses(path: Path, hypotheses: Mapping[str, Heard]) -> None:
    rows = (
        {"id": id_, "text": h.text} | ({"flags": ["loop"]} if h.looped else {})
        for id_, h in hypotheses.items()
    )
    write_json_lines(path, rows)


def score_hypotheses(
    utterances: Sequence[Utterance], hypotheses: Mapping[str, Heard], normalizer: str, name: str
) -> Score:
    references = [Reference(u.id, u.text or "", u.speaker) for u in utterances]
    return score_system(references, {id_: heard.text for id_, heard in hypotheses.items()}, normalizer, name)


def recognise(
    model: SpeechModel, data: DataSet, progress: Progress, description: str, beam_size: int | None = None
) -> dict[str, Heard]:
    """With the model's default beam, unless another is given."""
    options = DecodeOptions(beam_size=beam_size or model.default_beam_size)
    found = dict(_decode(model, data.utterances, options, progress, description))
    return {utterance.id: found[utterance.id] for utterance in data.utterances}


def recognise_with_base(
    base: SpeechModel, data: DataSet, progress: Progress, work: Path, beam_size: int | None = None
) -> dict[str, Heard]:
    """As `recognise`, but cached by the sound itself, however the clips are split or named.

    The cache lies in the run's `work` folder and goes with it, unless a study or the user names another folder.
    """
    options = DecodeOptions(beam_size=beam_size or base.default_beam_size)
    system = [
        base.identity.digest,
        str(base.compute),
        base.window.kind,
        options.beam_size,
        metadata.version("voicefit"),
    ]
    keys = {u.id: json_digest([system, data.digests[u.id], u.language]) for u in data.utterances}
    found = {}
    with _cache(work, progress) as cache:
        for id_, key in keys.items():
            if row := cache.execute("SELECT text, looped FROM heard WHERE key = ?", [key]).fetchone():
                found[id_] = Heard(row[0], bool(row[1]))
        if missing := [utterance for utterance in data.utterances if utterance.id not in found]:
            for id_, heard in _decode(base, missing, options, progress, f"Base on {data.name}"):
                found[id_] = heard
                cache.execute(
                    "INSERT OR IGNORE INTO heard VALUES (?, ?, ?)", [keys[id_], heard.text, heard.looped]
                )
            cache.execute(
                "DELETE FROM heard WHERE rowid <= (SELECT max(rowid) FROM heard) - ?", [_CACHED_ROWS]
            )
    return {id_: found[id_] for id_ in keys}


def _decode(
    model: SpeechModel,
    utterances: Sequence[Utterance],
    options: DecodeOptions,
    progress: Progress,
    description: str,
) -> Iterator[tuple[str, Heard]]:
    with progress.task(description) as update:
        for done, (index, transcript) in enumerate(decode_utterances(model, utterances, options), 1):
            yield utterances[index].id, Heard(transcript.text, transcript.looped)
            update(done, len(utterances))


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
            cache.execute(
                "CREATE TABLE IF NOT EXISTS heard (key TEXT PRIMARY KEY, text TEXT, looped INTEGER)"
            )
            yield cache
    except sqlite3.Error as error:
        raise VoicefitError(
            f"Could not use the cache {path}: {error}. Free some disk space, delete that file, or set "
            f"{TRANSCRIPT_CACHE_VARIABLE} to another folder; then run the same command again."
        ) from error
