"""The training process: `python -m voicefit.serve.enrolment.child JOB [ADAPTER_IN_USE]`.

It writes only inside the job's folder. Putting an adapter live is left to the server.
"""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock

import voicefit
from voicefit import scoring
from voicefit.audio import SAMPLE_RATE, read_audio
from voicefit.errors import VoicefitError
from voicefit.files import read_json_lines, read_text, write_bytes, write_json_lines, write_text
from voicefit.progress import Progress, Update
from voicefit.recipe import Recipe
from voicefit.scoring import ScoredUtterance, score
from voicefit.serve.enrolment.job import Job, Standing, adapter_digest
from voicefit.serve.enrolment.records import (
    Comparison,
    Heard,
    Result,
    Sentence,
    Unused,
    Word,
    now,
    write_record,
)
from voicefit.serve.enrolment.sound import as_wav, without_long_pauses
from voicefit.workers import end_with_parent

_LONG_S = 30.0
_REPORT_EVERY_S = 1.0
_REASONS = {
    "clip-too-long": "It is very long, and its words could not be divided into shorter parts. "
    "Record it as shorter sentences.",
    "label-too-long": "It has too many words to learn at once. Record it as shorter sentences.",
    "text-too-long": "It is too short to hold its words. Record it again.",
}
_log = logging.getLogger("voicefit.training")


class Reporter(Progress):
    """Keeps `progress.json` current."""

    def __init__(self, job: Job) -> None:
        self._path = job.standing_file
        self._write(Standing())

    def say(self, message: str) -> None:
        _log.info("%s", message)

    @contextmanager
    def task(self, description: str) -> Iterator[Update]:
        if description != "Training":
            yield lambda done, total: None
            return
        first: tuple[float, float] | None = None  # a resumed run does not start from nothing
        written = 0.0

        def update(done: float, total: float) -> None:
            nonlocal first, written
            moment = time.monotonic()
            first = first or (moment, done)
            if moment - written >= _REPORT_EVERY_S:
                written, gained = moment, done - first[1]
                left_s = (moment - first[0]) * max(0, total - done) / gained if gained > 0 else None
                self._write(Standing(stage="learning", done=min(1, done / total), left_s=left_s))

        self._write(Standing(stage="learning"))
        yield update
        self._write(Standing(stage="testing"))

    def _write(self, standing: Standing) -> None:
        write_text(self._path, standing.model_dump_json())


def train(job: Job, in_use: Path | None) -> Result:
    """Can be repeated after a kill at any point, and with another adapter in use."""
    progress = Reporter(job)
    recipe = Recipe.model_validate_json(read_text(job.recipe_file))
    rival = adapter_digest(in_use) if in_use else None
    run = voicefit.adapt(_shortened(job), job.run, test=job.test, recipe=recipe, progress=progress)
    references, hypotheses = job.run / "data" / "test.jsonl", job.run / "hypotheses"
    heard_before = hypotheses / "test.base.jsonl"
    if in_use is not None:
        heard_before = job.folder / "in-use.jsonl"
        voicefit.evaluate(
            references,
            base=recipe.base,
            adapter=in_use,
            out=heard_before,
            overwrite=True,
            device=recipe.device,
            precision=recipe.precision,
        )
    scores = score(references, heard_before, hypotheses / "test.adapted.jsonl", normalizer=recipe.normalizer)
    comparison = summarised(scores.comparisons[0], "adapter" if in_use else "base")
    texts = {row["id"]: row["text"] for path in (job.train, job.test) for row in read_json_lines(path)}
    skipped = {fault["id"]: _REASONS.get(fault["kind"], fault["message"]) for fault in run.record["skipped"]}
    unused = tuple(Unused(id=id_ or "", text=texts.get(id_, ""), reason=why) for id_, why in skipped.items())
    return Result(at=now(), comparison=comparison, unused=unused, rival=rival)


def summarised(paired: scoring.Comparison, against: Literal["base", "adapter"]) -> Comparison:
    pairs = zip(paired.baseline.utterances, paired.other.utterances, strict=True)
    return Comparison(
        verdict=paired.verdict,
        against=against,
        metric=paired.metric,
        before=paired.baseline.rate,
        after=paired.other.rate,
        mapsswe_p=paired.mapsswe_p,
        bootstrap_p=paired.bootstrap_p,
        sentences=tuple(
            Sentence(text=old.reference, before=_heard(old), after=_heard(new)) for old, new in pairs
        ),
    )


def _shortened(job: Job) -> Path:
    """The training manifest, with the long pauses taken out of copies of the long takes."""
    rows = read_json_lines(job.train)
    for row in rows:
        if row["duration"] > _LONG_S:
            samples = without_long_pauses(read_audio(job.folder / row["audio_filepath"]))
            if len(samples):
                row |= {
                    "audio_filepath": f"audio/{row['id']}.short.wav",
                    "duration": len(samples) / SAMPLE_RATE,
                }
                write_bytes(job.folder / row["audio_filepath"], as_wav(samples))
    write_json_lines(job.folder / "recordings.jsonl", rows)
    return job.folder / "recordings.jsonl"


def _heard(utterance: ScoredUtterance) -> Heard:
    pairs = utterance.alignment.pairs()
    words = tuple(Word(text=pair.hypothesis, right=pair.operation == "hit") for pair in pairs)
    return Heard(text=utterance.hypothesis, errors=utterance.counts.errors, words=words)


def main(folder: str, in_use: str | None = None) -> None:
    end_with_parent()
    logging.basicConfig(format="%(asctime)s %(message)s")  # the server points this at the person's own log
    _log.setLevel(logging.INFO)
    job = Job(Path(folder))
    with FileLock(job.folder / ".lock"):  # the child of a killed server may not have gone yet
        try:
            result = train(job, Path(in_use) if in_use else None)
        except VoicefitError as error:
            result = Result(at=now(), error=str(error))
        write_record(job.outcome_file, result)


if __name__ == "__main__":
    main(*sys.argv[1:])
