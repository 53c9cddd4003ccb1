"""One cell's process: `adapt`, or the scoring of a base alone."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from voicefit.corpus import write_manifest
from voicefit.errors import VoicefitError
from voicefit.files import write_json
from voicefit.recipe import Recipe, defaults, load_recipe
from voicefit.runs.data import UnusableRows, prepare, read_corpora
from voicefit.runs.directory import FORMAT_VERSION, RECORD
from voicefit.runs.hypotheses import recognise_with_base, write_hypotheses
from voicefit.runs.start import Start
from voicefit.runs.workflow import adapt, by_use
from voicefit.studies.directory import RUN
from voicefit.studies.fingerprints import SKIP_CURE, Fingerprints
from voicefit.studies.source import Data
from voicefit.workers import LoggedProgress, child_job


def run_cell(job: Mapping[str, Any], out: Path) -> None:
    data, recipe = Data.model_validate(job["data"]), load_recipe(None, job["settings"])
    if Fingerprints().of(data, recipe) != job["inputs"]:
        raise VoicefitError(
            "Its data has changed since the study began. Run the study again, to use it as it is now."
        )
    if not job["trains"]:
        _score_base(
            data, recipe.model_copy(update={"minutes": "all", "replay_share": Recipe().replay_share}), out
        )
        return
    if job["rate_factor"] != 1:
        start = Start.of(recipe)
        rate = job["rate_factor"] * defaults.learning_rate(recipe, start.plan, start.family)
        recipe = load_recipe(recipe, {"learning_rate": float(f"{rate:.6g}")})
    # Nothing finished is here, so `overwrite` only clears a start that could not be resumed.
    adapt(out=out, recipe=recipe, overwrite=True, progress=LoggedProgress(), **data.model_dump())


def _score_base(data: Data, recipe: Recipe, out: Path) -> None:
    """Leaves what a run would of the base's hypotheses, whatever kept the method from training."""
    start = Start.of(Recipe(base=recipe.base, device=recipe.device, precision=recipe.precision))
    if start.from_scratch or not (base := start.load()).can_decode:
        raise VoicefitError(f"{recipe.base} writes no text until it is trained.")
    corpora = read_corpora(by_use(data.train, data.dev, data.test, data.retain), data.options)
    sets = prepare(corpora, base, recipe, LoggedProgress()).held_out
    for each in sets:
        write_manifest(out / "data" / f"{each.name}.jsonl", each.utterances)
        write_hypotheses(
            out / "hypotheses" / f"{each.name}.base.jsonl",
            recognise_with_base(base, each, LoggedProgress(), out),
        )
    described = [{"name": each.name, "role": each.use, "digest": each.reference_digest} for each in sets]
    write_json(out / RECORD, {"format_version": FORMAT_VERSION, "sets": described})


def main(folder: Path) -> None:
    with child_job(folder) as job:
        if not (folder / RUN / RECORD).exists():
            try:
                run_cell(job, folder / RUN)
            except UnusableRows as error:
                raise UnusableRows(error.faults, SKIP_CURE) from error


if __name__ == "__main__":
    main(Path(sys.argv[1]))
