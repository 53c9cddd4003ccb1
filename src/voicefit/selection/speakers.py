"""The target's speakers: as labelled, or found by clustering."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform

from voicefit.selection.vectors import Indices, Matrix, spread, unit

_CLUSTERED = 2000  # clips; any others join the nearest cluster
_MOST_CLUSTERS, _CLIPS_IN_A_CLUSTER = 32, 3


def group_speakers(rows: Matrix, labels: Sequence[str | None], clusters: int | None) -> dict[str, Indices]:
    """The clips of each speaker. With a number of `clusters`, the labels are not used."""
    groups: dict[str, list[int]] = {}
    unlabelled: list[int] = []
    for clip, label in enumerate(labels):
        (groups.setdefault(label, []) if label and clusters is None else unlabelled).append(clip)
    found = {name: np.array(groups[name]) for name in sorted(groups)}
    if unlabelled:
        numbers = _cluster(rows[unlabelled], clusters)
        for count, number in enumerate(np.unique(numbers), 1):
            name = f"cluster {count}"
            while name in found:
                name += "*"
            found[name] = np.array(unlabelled)[numbers == number]
    return found


def centroids_of(rows: Matrix, groups: Sequence[Indices]) -> Matrix:
    return unit(np.stack([rows[clips].mean(0) for clips in groups]))


def _cluster(rows: Matrix, count: int | None) -> Indices:
    """Ward's method. Unless `count` is given, it is the one with the best mean silhouette."""
    sample = rows[spread(len(rows), _CLUSTERED)]
    counts = [count] if count else range(2, min(_MOST_CLUSTERS, len(sample) // _CLIPS_IN_A_CLUSTER) + 1)
    if len(sample) < 2 or not counts:
        return np.zeros(len(rows), np.intp)
    distances = pdist(sample)
    tree, table = linkage(distances, "ward"), squareform(distances)
    cuts = (fcluster(tree, each, "maxclust") - 1 for each in counts)
    numbers = max(cuts, key=lambda cut: _silhouette(table, cut))
    centroids = centroids_of(sample, [np.flatnonzero(numbers == each) for each in np.unique(numbers)])
    nearest: Indices = (rows @ centroids.T).argmax(1)
    return nearest


def _silhouette(distances: Matrix, numbers: Indices) -> float:
    member = numbers[:, None] == np.unique(numbers)
    if member.shape[1] == 1:
        return 0.0
    sums, sizes = distances @ member, member.sum(0)
    fellows = member @ sizes - 1
    within, between = sums[member] / fellows.clip(min=1), np.where(member, np.inf, sums / sizes).min(1)
    return float(((fellows > 0) * (between - within) / np.maximum(within, between).clip(min=1e-12)).mean())
