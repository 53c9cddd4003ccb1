"""The training process: `python -m voicefit.serve.enrolment.child FOLDER`, as a task of `workers`.

It writes only inside the job's folder. Putting an adapter live is left to the server.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import voicefit
from voicefit import scoring
from voicefit.files import write_text
from voicefit.progress import TimeLeft, Update
from voicefit.recipe import Recipe
from voicefit.scoring import ScoredUtterance, score
from voicefit.serve.enrolment.job import JobProgress, JobSpec, TrainingJob, adapter_digest
from voicefit.serve.enrolment.records import (
    Comparison,
    Result,
    ScoredHypothesis,
    Sentence,
    Unused,
    Word,
    now,
    write_record,
)
from voicefit.workers import LoggedProgress, child_job

_REPORT_EVERY_S = 1.0
_REASONS = {
    "clip-too-long": "It is very long, and its words could not be divided into shorter parts. "
    "Record it as shorter sentences.",
    "label-too-long": "It has too many words to learn at once. Record it as shorter sentences.",
    "text-too-long": "It is too short to hold its words. Record it again.",
}


class Reporter(LoggedProgress):
    """Keeps `progress.json` current."""

    def __init__(self, job: TrainingJob) -> None:
        self._path = job.progress_file
        self._write(JobProgress())

    @contextmanager
    def task(self, description: str) -> Iterator[Update]:
        if description != "Training":
            yield lambda done, total: None
            return
        written, time_left = 0.0, TimeLeft()

        def update(done: float, total: float) -> None:
            nonlocal written
            moment, left_s = time.monotonic(), time_left.seconds(done, total)
            if moment - written >= _REPORT_EVERY_S:
                written = moment
                self._write(JobProgress(stage="learning", done=min(1, done / total), left_s=left_s))

        self._write(JobProgress(stage="learning"))
        yield update
        self._write(JobProgress(stage="testing"))

    def _write(self, progress: JobProgress) -> None:
        write_text(self._path, progress.model_dump_json())


def train(job: TrainingJob, spec: JobSpec) -> Result:
    """Can be repeated after a kill at any point, and with another adapter in use."""
    recipe = Recipe.model_validate(spec.recipe)
    start, in_use = (job.store / path if path else None for path in (spec.start, spec.in_use))
    rival = adapter_digest(in_use) if in_use else None
    run = voicefit.adapt(
        job.train,
        job.run,
        dev=job.dev,
        test=job.test,
        recipe=recipe,
        progress=Reporter(job),
        from_adapter=start,
    )
    texts = {take.id: take.text for take in (*spec.train, *spec.test)}
    skipped = {
        fault["id"]: _REASONS.get(fault["kind"], str(fault["message"])) for fault in run.stored.skipped
    }
    unused = tuple(Unused(id=id_ or "", text=texts.get(id_, ""), reason=why) for id_, why in skipped.items())
    comparison = _compared(job, recipe, in_use, start) if spec.test else None
    return Result(at=now(), comparison=comparison, unused=unused, rival=rival)


def _compared(job: TrainingJob, recipe: Recipe, in_use: Path | None, start: Path | None) -> Comparison:
    references, hypotheses = job.run / "data" / "test.jsonl", job.run / "hypotheses"
    if in_use in (None, start):  # the run has decoded these already
        before = hypotheses / f"test.{'start' if in_use else 'base'}.jsonl"
    else:
        before = job.folder / "in-use.jsonl"
        voicefit.evaluate(
            references,
            base=recipe.base,
            adapter=in_use,
            out=before,
            overwrite=True,
            device=recipe.device,
            precision=recipe.precision,
        )
    scores = score(references, before, hypotheses / "test.adapted.jsonl", normalizer=recipe.normalizer)
    return summarised(scores.comparisons[0], "adapter" if in_use else "base")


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
        tested=len(paired.baseline.utterances),
        sentences=tuple(
            Sentence(text=old.reference, before=_hypothesis(old), after=_hypothesis(new))
            for old, new in pairs
        ),
    )


def _hypothesis(utterance: ScoredUtterance) -> ScoredHypothesis:
    pairs = utterance.alignment.pairs()
    words = tuple(Word(text=pair.hypothesis, right=pair.operation == "hit") for pair in pairs)
    return ScoredHypothesis(text=utterance.hypothesis, errors=utterance.counts.errors, words=words)


def main(folder: Path) -> None:
    os.umask(0o077)
    job = TrainingJob(folder)
    with child_job(folder) as spec:
        write_record(job.outcome_file, train(job, JobSpec.model_validate(spec)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
