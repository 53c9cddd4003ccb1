"""Embedding a large pool in several processes, which all add to the one cache."""

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from voicefit.corpus import Clip, read_corpus, write_manifest
from voicefit.errors import VoicefitError
from voicefit.files import cache_folder, write_json, writing
from voicefit.progress import Update
from voicefit.recipe import Recipe
from voicefit.selection.embedders import Embedder, embedder_for
from voicefit.workers import Task, Workers, child_job, failure_of
from voicefit.workers.children import JOB, passed_on

FEWEST_CLIPS = 64  # in a shard: each loads the model again
_SHARDS_ON_A_CLUSTER = 64
_MOST_CLIPS = 20_000
_CLIPS = "clips.jsonl"


def embed_in_shards(
    clips: Sequence[Clip], embedder: Embedder, recipe: Recipe, workers: Workers, update: Update
) -> None:
    """Leaves their vectors in the cache, unless so few are missing that sharing them out would not pay."""
    cache, root = embedder.cache(), cache_folder().resolve()
    missing = [clips[index] for index in cache.missing([clip.digest for clip in clips])]
    wanted = max(workers.count or _SHARDS_ON_A_CLUSTER, len(missing) // _MOST_CLIPS)
    if not (count := min(wanted, len(missing) // FEWEST_CLIPS)):
        return
    asked = recipe.model_dump(mode="json") | {"precision": embedder.precision or recipe.precision}
    with writing(root), tempfile.TemporaryDirectory(prefix="shards-", dir=root) as scratch:
        tasks = []
        for number in range(count):
            folder = Path(scratch) / str(number)
            rows = (replace(c, id=c.digest, text=None, tags={}) for c in missing[number::count])
            write_manifest(folder / _CLIPS, rows)
            write_json(folder / JOB, asked)
            tasks.append(
                Task("voicefit.selection.shards", folder, passed_on() | {"VOICEFIT_CACHE": str(root)})
            )
        for done, task in enumerate(workers.run(tasks), 1):
            if reason := failure_of(task.folder):
                raise VoicefitError(
                    f"Embedding failed. {reason} The same command goes on from what is cached."
                )
            update(done, count)


def main(folder: Path) -> None:
    with child_job(folder) as job:
        embedder, rows = embedder_for(Recipe.model_validate(job)), read_corpus(folder / _CLIPS).utterances
        embedder.cache().vectors([row.id for row in rows], lambda i: embedder.embed(rows[i]), lambda *_: None)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
