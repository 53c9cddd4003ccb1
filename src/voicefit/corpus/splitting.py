"""Leak-free, seeded splits.

Rows that must stay together form a group, and whole groups are dealt to the parts. Rows that share sound
(the same clip, or overlapping spans) always stay together; so do a speaker's, or else those of one text.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Literal

from voicefit.corpus.leaks import SoundIndex, find_copies, sentence_of, speaker_of
from voicefit.corpus.utterance import AnyUtterance, Utterance
from voicefit.errors import VoicefitError, unknown

Basis = Literal["speaker", "text", "audio"]
TRAIN = "train"
_SHARE_TOLERANCE = 2.0  # a basis suits if every part is within this factor of its share


@dataclass(frozen=True)
class Split(Generic[AnyUtterance]):
    parts: dict[str, list[AnyUtterance]]  # each sorted by id; "train" comes first
    by: Basis  # what no two parts share, besides sound
    notes: tuple[str, ...] = ()


def split_utterances(
    utterances: Iterable[AnyUtterance],
    shares: Mapping[str, float],
    seed: int = 0,
    by: str = "auto",
) -> Split[AnyUtterance]:
    """Cut parts of about `shares` of the duration ({"dev": 0.1, "test": 0.1}); the rest is "train".

    `by="auto"` keeps speakers apart if that gives about those shares, and texts otherwise. The result does
    not depend on the order of the rows. Checked clips also stay with a copy in another lossless format.
    """
    wanted = checked_shares(shares, by)
    rows = sorted(utterances, key=lambda row: (row.id, row.audio, row.offset_s))
    weights = _weights(rows)
    overlaps = list(SoundIndex(rows, find_copies(rows)).links())
    trials: list[_Trial] = []
    for basis in _bases(rows, by):
        groups = _groups(rows, _KEYS[basis], overlaps)
        if len(groups) >= len(wanted):
            groups.sort(key=lambda group: hashlib.sha256(f"{seed} {rows[group[0]].id}".encode()).digest())
            trials.append(_Trial(basis, *_deal(groups, weights, wanted)))
            if trials[-1].misfit(wanted) <= _SHARE_TOLERANCE:
                break
    if not trials:
        raise VoicefitError(
            f"Cannot split {len(rows)} utterances into {len(wanted)} parts that share no "
            f"{'audio, and no speaker or no text' if by == 'auto' else by}: too few of them differ, "
            "and spans that overlap stay together. "
            "Add recordings of other sentences or speakers, or give the held-out sets yourself."
        )
    best = min(trials, key=lambda trial: trial.misfit(wanted))
    parts = {name: [rows[index] for index in sorted(best.members[name])] for name in wanted}
    return Split(parts, best.basis, tuple(_notes(parts, best, wanted, by)))


def checked_shares(shares: Mapping[str, float], by: str) -> dict[str, float]:
    """Every part's share, training's first."""
    if by not in ("auto", *_KEYS):
        raise unknown("basis for a split", by, ("auto", *_KEYS))
    if TRAIN in shares or not all(0 < share < 1 for share in shares.values()) or sum(shares.values()) >= 1:
        raise VoicefitError(
            f"Cannot split into {dict(shares)}. Give each held-out part a share above 0, "
            "and leave some for training: 0.1 is a tenth."
        )
    return {TRAIN: 1 - sum(shares.values()), **dict(sorted(shares.items()))}


@dataclass(frozen=True)
class _Trial:
    basis: Basis
    members: dict[str, list[int]]
    shares: dict[str, float]

    def misfit(self, wanted: Mapping[str, float]) -> float:
        """The largest factor by which a part misses its share."""
        return max(
            max(self.shares[name] / share, share / self.shares[name]) for name, share in wanted.items()
        )


_KEYS: dict[Basis, Callable[[Utterance], Hashable]] = {
    "speaker": lambda row: speaker_of(row) or "",  # unnamed speakers may all be one person
    "text": sentence_of,
    "audio": lambda row: None,
}


def _bases(rows: Sequence[Utterance], by: str) -> list[Basis]:
    unnamed = sum(row.speaker is None for row in rows)
    if by == "speaker" and unnamed:
        raise VoicefitError(
            f"Cannot split by speaker: {unnamed} of {len(rows)} rows name none. Name them, or split by text."
        )
    if by != "auto":
        return [basis for basis in _KEYS if basis == by]
    fallback: Basis = "text" if any(row.text for row in rows) else "audio"
    return [fallback] if unnamed * 2 > len(rows) else ["speaker", fallback]


def _weights(rows: Sequence[Utterance]) -> list[float]:
    """Each row's share of the duration. A row with none counts as the mean of the others."""
    known = [row.duration_s for row in rows if row.duration_s]
    mean_s = math.fsum(known) / len(known) if known else 1.0
    return [(row.duration_s or mean_s) / (mean_s * len(rows)) for row in rows]


def _groups(
    rows: Sequence[Utterance], key: Callable[[Utterance], Hashable], pairs: Iterable[tuple[int, int]]
) -> list[list[int]]:
    """Rows joined by a shared key or a pair, directly or through others."""
    leader = list(range(len(rows)))

    def top(index: int) -> int:
        while leader[index] != index:
            leader[index] = leader[leader[index]]
            index = leader[index]
        return index

    first: dict[Hashable, int] = {}
    for index, row in enumerate(rows):
        if (value := key(row)) is not None:
            leader[index] = first.setdefault(value, index)
    for one, other in pairs:
        leader[top(one)] = top(other)
    groups = defaultdict(list)
    for index in range(len(rows)):
        groups[top(index)].append(index)
    return list(groups.values())


def _deal(
    groups: list[list[int]], weights: Sequence[float], wanted: Mapping[str, float]
) -> tuple[dict[str, list[int]], dict[str, float]]:
    """Each held-out part takes, in the order given, the groups that bring it nearer its share."""
    left = {number: math.fsum(weights[index] for index in group) for number, group in enumerate(groups)}
    members, shares = {}, {}
    held_out = [name for name in wanted if name != TRAIN]
    for place, name in enumerate(held_out):
        spare = len(left) - (len(held_out) - place)  # each later part, and training, needs a group
        taken: list[int] = []
        room = wanted[name]
        for number, weight in left.items():
            if len(taken) < spare and weight <= room + 0.1 * wanted[name] and weight < 2 * room:
                taken.append(number)
                room -= weight
        chosen = set(taken)
        smallest = min((number for number in left if number not in chosen), key=left.__getitem__)
        if not taken or (len(taken) < spare and left[smallest] < 2 * room):
            taken.append(smallest)
        shares[name] = math.fsum(left.pop(number) for number in taken)
        members[name] = [index for number in taken for index in groups[number]]
    members[TRAIN] = [index for number in left for index in groups[number]]
    shares[TRAIN] = math.fsum(left.values())
    return members, shares


def _notes(
    parts: Mapping[str, Sequence[Utterance]], trial: _Trial, wanted: Mapping[str, float], by: str
) -> Iterator[str]:
    rows = [row for part in parts.values() for row in part]
    speakers = {row.speaker for row in rows} - {None}
    unnamed = sum(row.speaker is None for row in rows)
    if trial.basis == "speaker" and unnamed:
        yield f"{unnamed} rows name no speaker. They are kept together, but may share a voice with any part."
    if trial.basis != "speaker" and by == "auto":
        if unnamed * 2 > len(rows):
            reason = f"{'The' if unnamed == len(rows) else 'Most'} rows name no speaker"
        elif len(speakers) == 1:
            reason = "There is one speaker"
        else:
            reason = f"The {len(speakers)} speakers cannot be kept apart at these shares"
        yield f"{reason}, so the split is by {trial.basis}: held-out voices are also heard in training."
    texts = {sentence_of(row) for row in parts[TRAIN]} - {None}
    if trial.basis == "text" and len(texts) < 50 and len(parts[TRAIN]) >= 5 * len(texts):
        yield (
            f"Training has only {len(texts)} different texts, and the held-out ones are not among them. "
            "For a fixed vocabulary, such as digits or commands, use `voicefit split --by audio`."
        )
    for name, part in parts.items():
        if (
            name != TRAIN
            and trial.basis != "text"
            and (seen := sum(sentence_of(row) in texts for row in part))
        ):
            yield f"{seen} of the {len(part)} {name} rows have a text that is also in training."
        if abs(trial.shares[name] - wanted[name]) > 0.25 * wanted[name]:
            yield (
                f"The {name} part has {trial.shares[name]:.0%} of the duration, not {wanted[name]:.0%}, "
                f"since rows of the same {trial.basis} stay together."
            )
