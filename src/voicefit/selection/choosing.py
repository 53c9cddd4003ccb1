"""From a pool and the settings to the clips chosen."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from voicefit.audio import SAMPLE_RATE
from voicefit.corpus import Clip
from voicefit.errors import VoicefitError
from voicefit.progress import Progress, describe_duration
from voicefit.recipe import Recipe
from voicefit.recipe.selection import BY_SIMILARITY, Selection
from voicefit.selection import strategies
from voicefit.selection.filters import matching
from voicefit.selection.pool import Pool
from voicefit.selection.speakers import centroids_of, group_speakers
from voicefit.selection.vectors import CENTRE_SAMPLE, Indices, Matrix, Vectors, spread
from voicefit.workers import Workers

if TYPE_CHECKING:
    from voicefit.selection.embedders import Embedder

MOST_SIMILARITIES = 500_000_000  # target speakers times pool clips: 2 GB
_PICTURED = {"pool": 1200, "chosen": 500, "target": 300}


@dataclass(frozen=True)
class TargetSpeaker:
    name: str
    target_s: float
    clips: int  # taken for this speaker; under a strategy that has no shares, nearest to this speaker
    taken_s: float
    similarity: float | None  # their mean


@dataclass(frozen=True)
class Choice:
    clips: list[Clip]  # in the pool's order
    embedding: str | None = None
    speakers: list[TargetSpeaker] = field(default_factory=list)
    picture: dict[str, Matrix] = field(default_factory=dict)  # (points, 2) for pool, chosen and target


def eligible(rows: Sequence[Clip], settings: Selection, kept_out: str = "") -> Indices:
    """The rows that pass the filter, provided that the budget suits them."""
    passed = {id(row) for row in (rows if settings.where is None else matching(rows, settings.where))}
    places = np.array([place for place, row in enumerate(rows) if id(row) in passed], np.intp)
    durations_s = [rows[place].duration_s for place in places]
    what = "the pool" if settings.where is None else "the part of the pool that passes the filter"
    if settings.budget_s > sum(durations_s) + 1 / SAMPLE_RATE:
        raise VoicefitError(
            f"The budget {settings.budget} is more than {what} holds: {sum(durations_s) / 60:,.2f} min{kept_out}. "
            "Give a smaller budget, or train on all of it without selecting."
        )
    if settings.budget_s < min(durations_s):
        raise VoicefitError(
            f"No clip fits the budget {settings.budget}: the shortest lasts {min(durations_s):.1f} s. Raise it."
        )
    return places


def choose(
    pool: Pool, recipe: Recipe, embedder: "Embedder | None", workers: Workers, progress: Progress
) -> Choice:
    settings, seed = recipe.select, recipe.seed
    left_out = " and ".join(f"{count:,} {reason}" for reason, count in pool.kept_out.items())
    rows = pool.clips
    places = eligible(rows, settings, left_out and f", without the clips kept out ({left_out})")
    durations = np.array([round(rows[p].duration_s * SAMPLE_RATE) for p in places], np.int64)
    budget, by_similarity = round(settings.budget_s * SAMPLE_RATE), settings.strategy in BY_SIMILARITY
    taken = [] if by_similarity else strategies.random(durations, budget, seed)
    if embedder is None:
        return Choice([pool.clips[place] for place in sorted(places[taken])])

    cache = embedder.cache()

    def embedded(clips: Sequence[Clip], what: str) -> Vectors:
        with progress.task(f"Embedding {what}") as update:
            if workers.are_several:
                from voicefit.selection.shards import embed_in_shards  # loads torch, as the embedder has

                embed_in_shards(clips, embedder, recipe, workers, update)
            return cache.vectors([c.digest for c in clips], lambda i: embedder.embed(clips[i]), update)

    # A sample of the whole pool says what is usual, so that a filter does not move the origin.
    sample = spread(len(rows), CENTRE_SAMPLE if by_similarity else _PICTURED["pool"])
    usual = embedded([pool.clips[place] for place in sample], "the pool").centred()

    def directions(clips: Sequence[Clip], what: str) -> Vectors:
        return replace(embedded(clips, what), centre=usual.centre)

    target = directions(pool.target, "the target").rows()
    groups = group_speakers(target, [clip.speaker for clip in pool.target], settings.clusters)
    centroids = centroids_of(target, list(groups.values()))
    taken_for: dict[int, int] = {}
    if by_similarity:
        if len(groups) * len(places) > MOST_SIMILARITIES:
            raise VoicefitError(
                f"{len(groups):,} target speakers are too many to compare with {len(places):,} clips. "
                f"Group them with --clusters {min(MOST_SIMILARITIES // len(places), 100)}."
            )
        vectors = directions([pool.clips[place] for place in places], "the rest of the pool")
        if settings.strategy == "tscds":
            taken = list(taken_for := strategies.tscds(vectors, centroids, durations, budget))
        elif settings.strategy == "mmr":
            taken = strategies.mmr(vectors, centroids, durations, budget, settings.mmr_lambda)
        else:
            taken = strategies.maxsim(vectors, centroids, durations, budget)
    taken.sort()
    clips = [pool.clips[place] for place in places[taken]]
    progress.say(f"Chose {len(clips):,} clips, {describe_duration(durations[taken].sum() / SAMPLE_RATE)}.")
    if not by_similarity:  # a baseline embeds no more than the picture shows
        chosen = directions([clips[each] for each in spread(len(clips), _PICTURED["chosen"])], "the choice")
        return Choice(clips, embedder.description, [], _picture(usual, chosen, target))
    chosen = replace(vectors, places=vectors.places[taken])
    similarities = chosen.similarities(centroids)
    owners = np.array([taken_for[clip] for clip in taken]) if taken_for else similarities.argmax(0)
    speakers = [
        TargetSpeaker(
            name,
            sum(pool.target[clip].duration_s for clip in own),
            int((its := owners == number).sum()),
            int(durations[taken][its].sum()) / SAMPLE_RATE,
            float(similarities[number, its].mean()) if its.any() else None,
        )
        for number, (name, own) in enumerate(groups.items())
    ]
    return Choice(clips, embedder.description, speakers, _picture(usual, chosen, target))


def _picture(pool: Vectors, chosen: Vectors, target: Matrix) -> dict[str, Matrix]:
    """Samples of each, on their first two principal components."""
    rows = {
        "pool": pool.rows(spread(len(pool), _PICTURED["pool"])),
        "chosen": chosen.rows(spread(len(chosen), _PICTURED["chosen"])),
        "target": target[spread(len(target), _PICTURED["target"])],
    }
    together = np.concatenate([rows["pool"], rows["target"]])
    axes = np.linalg.svd(together - together.mean(0), full_matrices=False).Vh[:2]
    return {name: points @ axes.T for name, points in rows.items()}
