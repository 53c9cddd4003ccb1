"""`adapt`: check, train, save, reload, evaluate, and give a verdict."""

import gc
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from voicefit.errors import VoicefitError
from voicefit.files import json_digest
from voicefit.progress import SILENT, Progress
from voicefit.recipe import Recipe, load_recipe
from voicefit.runs.data import Use, prepare, read_corpora
from voicefit.runs.directory import RunDirectory
from voicefit.runs.job import Job
from voicefit.runs.result import Run
from voicefit.runs.selecting import Paths, listed, select_from
from voicefit.runs.start import Start

_MACHINE_SETTINGS = {"device", "micro_batch_s", "activation_checkpointing"}  # a run may resume with others


def adapt(
    train: Paths,
    out: str | Path,
    *,
    dev: str | Path | None = None,
    test: Paths = None,
    retain: Paths = None,
    recipe: Recipe | str | Path | None = None,
    columns: Mapping[str, str] | None = None,
    channel: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
    **settings: Any,
) -> Run:
    """Trains an adapter, and says whether it helped. `settings` are recipe keys, such as `base` or `epochs`.

    Called again with the same arguments, it resumes a killed run, or returns a finished one as it is.
    """
    chosen = load_recipe(recipe, {k: str(v) if isinstance(v, Path) else v for k, v in settings.items()})
    paths: dict[Use, list[Path]] = {
        "train": listed(train),
        "dev": listed(dev),
        "test": listed(test),
        "retain": listed(retain),
    }
    if not paths["train"]:
        raise VoicefitError("There is nothing to train on. Give at least one corpus.")
    corpora = read_corpora(paths, columns, channel)
    start = Start.of(chosen)
    directory = RunDirectory(Path(out), overwrite)
    for source in (Path(chosen.base), *listed(chosen.select.target), *(corpus.path for _, corpus in corpora)):
        directory.protect(source.resolve())
    with directory.held():
        asked = chosen.model_dump(mode="json", exclude=_MACHINE_SETTINGS)
        directory.finished(recipe=asked)  # before the slow part
        selected = None
        if chosen.select.budget is not None:
            pools = [corpus for use, corpus in corpora if use == "train"]
            others = corpora[len(pools) :]
            selected = select_from(pools, [c for _, c in others], chosen, columns, channel, progress)
            corpora = [*(("train", corpus) for corpus in selected.narrowed()), *others]
        progress.say(f"Loading {chosen.base}.")
        base = start.load([u.text or "" for use, c in corpora if use == "train" for u in c.utterances])
        data = prepare(corpora, base, chosen, progress)
        origin = chosen.base if start.from_scratch else base.identity.digest
        job = Job(start, data, directory, progress)
        resolved = [
            start.plan.model_dump(),
            job.learning_rate,
            job.epochs,
        ]  # defaults change between releases
        identity = json_digest([asked, resolved, origin, [(s.name, s.use, s.digest) for s in data.sets]])
        if directory.finished(identity=identity):
            progress.say(f"This run is already finished in {out}, and is left as it is.")
        else:
            directory.begin(identity)
            job.record_data(selected)
            adapted = job.attach(base)
            del base  # under qlora and full tuning, its weights are no longer needed
            gc.collect()
            history = job.train(adapted)
            del adapted
            gc.collect()
            directory.finish({"identity": identity, "recipe": asked, **job.conclude(history)})
        return Run(Path(out), RunDirectory(Path(out), overwrite=False).finished() or {})
