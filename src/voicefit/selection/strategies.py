"""The strategies. Each passes over a clip that no longer fits, and stops when none does.

Durations and budgets are whole numbers, so that no rounding exceeds a budget. A tie goes to the earlier clip.
"""

import heapq
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from voicefit.selection.vectors import Indices, Matrix, Vectors

Durations = NDArray[np.int64]

_MMR_CANDIDATES = 2048
_MMR_TAKEN_AT_ONCE = 256


class Budget:
    """The clips taken so far, and the time that is left."""

    def __init__(self, durations: Durations, most: int) -> None:
        self.durations, self.left = durations, most
        self.clips: list[int] = []
        self._free = np.ones(len(durations), bool)
        self.expected_clips = int(most / durations.mean()) + 1

    def takes(self, clip: int) -> bool:
        return bool(self._free[clip] and self.durations[clip] <= self.left)

    def candidates(self) -> NDArray[np.bool_]:
        return self._free & (self.durations <= self.left)

    def add(self, clip: int) -> None:
        self.clips.append(clip)
        self._free[clip] = False
        self.left -= int(self.durations[clip])


def random(durations: Durations, most: int, seed: int) -> list[int]:
    """With one seed, a smaller budget's clips are among a larger one's, but for the last few."""
    return in_order(np.random.default_rng(seed).random(len(durations)), durations, most)


def maxsim(pool: Vectors, centroids: Matrix, durations: Durations, most: int) -> list[int]:
    return in_order(pool.similarities(centroids).max(0), durations, most)


def in_order(scores: NDArray[np.floating], durations: Durations, most: int) -> list[int]:
    budget = Budget(durations, most)
    for clip in _ranked(scores, budget, budget.expected_clips):
        budget.add(clip)
    return budget.clips


def tscds(pool: Vectors, centroids: Matrix, durations: Durations, most: int) -> dict[int, int]:
    """Each clip taken, and the speaker it was taken for.

    Whoever has least so far takes the nearest free clip; among equals, whoever is nearest to theirs.
    A speaker waits once that clip would pass an equal share. What is then left goes round in the same way.
    """
    budget, similarities = Budget(durations, most), pool.similarities(centroids)
    speakers = range(len(centroids))
    rankings = [_ranked(row, budget, budget.expected_clips // len(centroids) + 1) for row in similarities]
    wanted = [next(ranking, None) for ranking in rankings]
    had, taken_for = [0] * len(centroids), {}
    for share in (most // len(centroids), most):
        turns = [(had[speaker], -np.inf, speaker) for speaker in speakers]
        heapq.heapify(turns)
        while turns:
            _, remoteness, speaker = heapq.heappop(turns)
            clip = wanted[speaker]
            if clip is not None and not budget.takes(clip):
                clip = wanted[speaker] = next(rankings[speaker], None)
            if clip is None:
                continue
            if remoteness == -similarities[speaker, clip]:  # or else the turn was claimed for another clip
                if had[speaker] + durations[clip] > share:
                    continue
                budget.add(clip)
                had[speaker] += int(durations[clip])
                taken_for[clip] = speaker
            heapq.heappush(turns, (had[speaker], -float(similarities[speaker, clip]), speaker))
    return taken_for


def mmr(pool: Vectors, centroids: Matrix, durations: Durations, most: int, weight: float) -> list[int]:
    """Exact. A score can only fall as clips are taken, so one that was too low need not be brought up to date."""
    budget, relevance = Budget(durations, most), pool.similarities(centroids).max(0)
    first = next(_ranked(relevance, budget, 1), None)
    if first is None:
        return []
    budget.add(first)
    taken = pool.rows(np.array([first]))
    redundancy = pool.similarities(taken)[0]
    seen = np.ones(len(pool), np.intp)  # how many of the taken clips a redundancy covers
    gain, penalty = np.float32(weight) * relevance, np.float32(1 - weight)
    bounds = gain - penalty * redundancy
    while len(best := _best(bounds, budget.candidates(), _MMR_CANDIDATES + 1)):
        # The candidates compete among themselves for as long as one beats the best that any other could be.
        others = best[_MMR_CANDIDATES:]
        bar = (bounds[others[0]], -others[0]) if len(others) else (-np.inf, 0)
        clips = np.sort(best[:_MMR_CANDIDATES])
        rows, own_gain, own_durations = pool.rows(clips), gain[clips], durations[clips]
        own = _caught_up(redundancy[clips], rows, seen[clips], taken)
        is_open, newly = np.ones(len(clips), bool), []
        while (is_open := is_open & (own_durations <= budget.left)).any():
            scores = np.where(is_open, own_gain - penalty * own, -np.inf)
            top = int(scores.argmax())
            if (scores[top], -clips[top]) < bar:
                break
            budget.add(int(clips[top]))
            newly.append(top)
            is_open[top] = False
            np.maximum(own, rows @ rows[top], out=own)
        taken = np.concatenate([taken, rows[newly]]) if newly else taken
        redundancy[clips], seen[clips], bounds[clips] = own, len(taken), own_gain - penalty * own
    return budget.clips


def _caught_up(redundancy: Matrix, rows: Matrix, seen: Indices, taken: Matrix) -> Matrix:
    order = np.argsort(seen)
    rows, seen, highest = rows[order], seen[order], redundancy[order]
    for start in range(seen[0], len(taken), _MMR_TAKEN_AT_ONCE):
        some = taken[start : start + _MMR_TAKEN_AT_ONCE]
        behind = np.searchsorted(seen, start + len(some))
        np.maximum(highest[:behind], (some @ rows[:behind].T).max(0), out=highest[:behind])
    redundancy[order] = highest
    return redundancy


def _ranked(scores: NDArray[np.floating], budget: Budget, expected: int) -> Iterator[int]:
    """The best clip that the budget takes, each time one is asked for. Sorts little more than is used."""
    count = 2 * expected
    while len(best := _best(scores, budget.candidates(), count)):
        yield from filter(budget.takes, map(int, best))
        count *= 2


def _best(scores: NDArray[np.floating], allowed: NDArray[np.bool_], count: int) -> Indices:
    """The first `count` allowed clips in falling order of score."""
    sample, place = scores[::64][allowed[::64]], count // 32 + 2
    bar = np.partition(sample, -place)[-place] if len(sample) > place else -np.inf
    clips = np.flatnonzero(allowed & (scores >= bar))  # about twice as many as are wanted
    if len(clips) < count:
        clips = np.flatnonzero(allowed)
    if len(clips) > count:
        among = scores[clips]
        clips = clips[among >= np.partition(among, -count)[-count]]
    return clips[np.argsort(-scores[clips], kind="stable")[:count]]
