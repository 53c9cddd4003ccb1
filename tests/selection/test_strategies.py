"""Each strategy against a naive version of its definition."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voicefit.selection import strategies
from voicefit.selection.speakers import centroids_of, group_speakers
from voicefit.selection.vectors import Vectors, unit


@st.composite
def cases(draw):
    """Entries of ±1/4 in 16 dimensions: arithmetic is exact, and ties are everywhere."""
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    clips, speakers = draw(st.integers(1, 300)), draw(st.integers(1, 5))
    rows, centroids = (rng.choice([-0.25, 0.25], (n, 16)).astype(np.float32) for n in (clips, speakers))
    durations = rng.integers(1, draw(st.sampled_from([2, 5, 200])), clips)
    return rows, centroids, durations, draw(st.integers(1, int(durations.sum())))


def as_pool(rows):
    """Stored in another order, as in a cache."""
    places = np.random.default_rng(0).permutation(len(rows))
    stored = np.empty_like(rows)
    stored[places] = rows
    return Vectors(stored, places)


def fitting(taken, durations, budget):
    left = budget - durations[taken].sum()
    return [clip for clip in range(len(durations)) if clip not in taken and durations[clip] <= left]


def naive_mmr(rows, centroids, durations, budget, weight):
    relevance, alike, taken = (rows @ centroids.T).max(1), rows @ rows.T, []
    while free := fitting(taken, durations, budget):
        scores = weight * relevance - (1 - weight) * alike[taken].max(0) if taken else relevance
        taken.append(max(free, key=scores.__getitem__))
    return taken


def naive_maxsim(rows, centroids, durations, budget):
    taken = []
    for clip in sorted(range(len(rows)), key=lambda clip: -max(centroids @ rows[clip])):
        if durations[[*taken, clip]].sum() <= budget:
            taken.append(clip)
    return taken


def naive_tscds(rows, centroids, durations, budget):
    alike, owners, had = centroids @ rows.T, {}, [0] * len(centroids)
    for share in (budget // len(centroids), budget):
        playing = list(range(len(centroids)))
        while playing and (free := fitting(list(owners), durations, budget)):
            nearest = {speaker: free[alike[speaker, free].argmax()] for speaker in playing}
            speaker = min(playing, key=lambda each: (had[each], -alike[each, nearest[each]]))
            if had[speaker] + durations[nearest[speaker]] > share:
                playing.remove(speaker)
            else:
                owners[nearest[speaker]] = speaker
                had[speaker] += durations[nearest[speaker]]
    return owners


@given(cases())
def test_maxsim_equals_its_definition(case):
    assert strategies.maxsim(as_pool(case[0]), *case[1:]) == naive_maxsim(*case)


@given(cases())
def test_tscds_equals_its_definition(case):
    assert strategies.tscds(as_pool(case[0]), *case[1:]) == naive_tscds(*case)


@given(cases(), st.sampled_from([0, 0.25, 0.5, 0.75, 1]), st.sampled_from([1, 7, 2048]))
def test_mmr_equals_its_definition_however_few_candidates_it_holds(case, weight, candidates):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(strategies, "_MMR_CANDIDATES", candidates)
        patch.setattr(strategies, "_MMR_TAKEN_AT_ONCE", 5)
        assert strategies.mmr(as_pool(case[0]), *case[1:], weight) == naive_mmr(*case, weight)


def test_a_pool_of_many_blocks_with_an_offset_gives_the_definitions_too():
    rng = np.random.default_rng(0)
    stored = (rng.normal(size=(3000, 96)) + 5).astype(np.float32)
    pool, rows = as_pool(stored).centred(), unit(stored.astype(float) - stored.mean(0))
    rest = unit(rng.normal(size=(3, 96))).astype(np.float32), rng.integers(10, 99, 3000), 1000
    assert strategies.maxsim(pool, *rest) == naive_maxsim(rows, *rest)
    assert strategies.tscds(pool, *rest) == naive_tscds(rows, *rest)
    assert strategies.mmr(pool, *rest, 0.7) == naive_mmr(rows, *rest, 0.7)


@given(cases())
def test_every_strategy_fills_the_budget_and_never_passes_it(case):
    rows, centroids, durations, budget = case
    given = as_pool(rows), centroids, durations, budget
    for taken in (
        strategies.random(durations, budget, 0),
        strategies.maxsim(*given),
        list(strategies.tscds(*given)),
        strategies.mmr(*given, 0.7),
    ):
        assert len(set(taken)) == len(taken)
        assert durations[taken].sum() <= budget
        assert not fitting(taken, durations, budget)


def test_random_follows_its_seed_and_favours_no_clip():
    durations = np.ones(20, int)
    draws = [strategies.random(durations, 5, seed) for seed in range(400)]
    assert draws[0] == strategies.random(durations, 5, 0) != draws[1]
    assert draws[0] == strategies.random(durations, 9, 0)[:5]
    assert np.abs(np.bincount(np.ravel(draws)) - 100).max() < 35


def test_tscds_shares_equally_whatever_the_order_of_the_speakers():
    rng = np.random.default_rng(1)
    pool, durations = as_pool(rng.normal(size=(400, 8)).astype(np.float32)), rng.integers(10, 30, 400)
    centroids = unit(rng.normal(1, 0.3, (4, 8))).astype(np.float32)  # alike, so they want the same clips
    owners = strategies.tscds(pool, centroids, durations, 2000)
    assert {
        c: 3 - s for c, s in strategies.tscds(pool, centroids[::-1].copy(), durations, 2000).items()
    } == owners
    had = np.bincount(list(owners.values()), durations[list(owners)])
    assert np.abs(had - 500).max() <= durations.max()


def test_unlabelled_clips_are_clustered_and_labels_are_kept():
    rng = np.random.default_rng(0)
    rows = unit(np.repeat(rng.normal(size=(4, 32)), 10, axis=0) + rng.normal(0, 0.4, (40, 32)))
    groups = group_speakers(rows, ["cluster 1"] * 10 + [None] * 30, None)
    assert sorted(map(list, groups.values())) == np.arange(40).reshape(4, 10).tolist()
    assert list(groups["cluster 1"]) == list(range(10))
    assert len(group_speakers(rows, ["a"] * 40, 2)) == 2
    assert (
        len(group_speakers(rows[:1], [None], 3)) == len(group_speakers(rows[[0] * 9], [None] * 9, None)) == 1
    )
    assert np.allclose(
        centroids_of(rows, [np.arange(10)])[0], rows[:10].sum(0) / np.linalg.norm(rows[:10].sum(0))
    )
