"""Giving each phrase its words, a few minutes at a time. The model is asked only about what is in doubt."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from voicefit.aligning.candidates import ScriptIndex, find_anchors, letter_range
from voicefit.aligning.forced import FEWEST_PHRASES, GROUP
from voicefit.aligning.lattice import Arcs, Choice, Positions, Scores, best_path
from voicefit.audio.phrases import Phrase
from voicefit.text.spelling import letters_of

WordRange = tuple[int, int]
Judge = Callable[[Mapping[int, Sequence[WordRange]]], Mapping[int, Scores]]  # log-odds, by phrase

FIRM = 2.5  # the margin at which a phrase's first or last word is taken as known
ENOUGH = 2.5  # the log-odds at which a text is taken as said

_WINDOW, _LOOK_AHEAD = 200, 40  # phrases
_SLACK, _NEAR, _WIDEST = 25, 200, 600  # words: past an anchor, beside one, and to either side of a guess
_SETTLED = 5.0  # with this evidence and these margins, the model is not asked
_ASKED_AT_ONCE, _PASSES = 3, 8  # for each phrase
_FEWEST_PASSES, _HOPELESS = 3, 0.03  # if so few phrases are sure by then, it is another recording's script
_TRUSTED_ODDS, _BEYOND = 5.0, 0.25  # only this share counts of what the model's odds have beyond that
_SHORTEST_UNHEARD_S = 0.6  # a shorter sound in which no word is heard may be a breath
_CLEAR = -0.6  # a transcript's mean log-probability
_USUAL_PACE = (2.0, 20.0)  # letters in a second of sound
_SKIP_SPEECH, _SKIP_BREATH = -2.5, -0.2
_TRUST = (0.1, 0.6)  # in transcripts: the share of phrases that hold an anchor, within these bounds


@dataclass(frozen=True, slots=True)
class HeardPhrase:
    """A phrase with its transcript, and the words of its recording's script."""

    phrase: Phrase
    text: str
    language: str | None
    words: WordRange
    log_probability: float = -np.inf  # the transcript's, for a token

    @property
    def is_clear(self) -> bool:
        """Whether the model is sure of its transcript."""
        return self.log_probability > _CLEAR

    @property
    def is_speech(self) -> bool:
        return bool(self.text) or self.phrase.sound_s >= _SHORTEST_UNHEARD_S


@dataclass(frozen=True, slots=True)
class Placement:
    start: int
    end: int
    odds: float  # the log-odds, by the sound alone, that the phrase says these words
    firm_start: bool
    firm_end: bool

    @property
    def is_sure(self) -> bool:
        return self.odds >= ENOUGH and self.firm_start and self.firm_end


class _Options:
    """One phrase's arcs, with what the model has said of them so far."""

    def __init__(
        self, index: ScriptIndex, heard: HeardPhrase, starts: Positions, last: int, pace: float, trust: float
    ) -> None:
        letters, expected = letters_of(heard.text, heard.language), pace * heard.phrase.sound_s
        starts, ends = index.spans(starts, last, *letter_range(expected, len(letters)))
        self.agreement = index.agreement(letters, starts, ends, trust)
        self._cheap = index.prior(starts, ends, expected) + self.agreement
        self.forced: dict[int, float] = {}
        skip = _SKIP_SPEECH if heard.is_speech else _SKIP_BREATH
        self.arcs = Arcs(starts, ends, self._cheap, skip, heard.is_speech)

    def odds(self, arc: int) -> float:
        return float(self.agreement[arc]) + self.forced.get(arc, 0.0)

    def words(self, arc: int) -> WordRange:
        return int(self.arcs.starts[arc]), int(self.arcs.ends[arc])

    def in_doubt(self, choice: Choice) -> list[int]:
        """The likeliest arcs that the model has not judged, and then the likeliest that it has."""
        if (
            choice.arc is not None
            and min(self.odds(choice.arc), choice.start_margin, choice.end_margin) >= _SETTLED
        ):
            return []
        close = np.flatnonzero(choice.behind < _SETTLED)
        ranked = close[np.argsort(choice.behind[close], kind="stable")].tolist()
        new = [arc for arc in ranked if arc not in self.forced][:_ASKED_AT_ONCE]
        return new and new + [arc for arc in ranked if arc in self.forced][:1]

    def learn(self, arcs: list[int], odds: Scores) -> None:
        """An arc that shares words with a good one shares its credit, or it could never catch up to be judged.

        Each judgement is against other phrases, so the arc that was judged twice puts the two on one scale.
        """
        tempered = np.minimum(odds, _TRUSTED_ODDS + _BEYOND * (odds - _TRUSTED_ODDS))
        if arcs[-1] in self.forced:
            tempered += (self.forced[arcs[-1]] - tempered[-1]) * self._overlap(arcs[-1])[arcs]
        self.forced |= zip(arcs, tempered.tolist(), strict=True)
        credit = np.zeros(len(self._cheap))
        for arc, own in self.forced.items():
            credit = np.maximum(credit, own * self._overlap(arc))
        credit[list(self.forced)] = list(self.forced.values())
        self.arcs.scores = self._cheap + credit

    def _overlap(self, arc: int) -> Scores:
        """The share of their words that each arc has in common with this one."""
        starts, ends = self.arcs.starts, self.arcs.ends
        shared = np.minimum(ends, ends[arc]) - np.maximum(starts, starts[arc])
        either = np.maximum(ends, ends[arc]) - np.minimum(starts, starts[arc])
        shares: Scores = np.maximum(0, shared) / either
        return shares


class Placer:
    """`known` are phrases that an earlier round has settled. They stay as they are, and bound the others."""

    def __init__(
        self,
        index: ScriptIndex,
        heard: Sequence[HeardPhrase],
        known: Mapping[int, Placement | None],
        judge: Judge,
    ) -> None:
        self._index, self._heard, self._known, self._judge = index, heard, known, judge
        self._sound_s = np.cumsum([0, *(each.phrase.sound_s for each in heard)])
        self._bounds = np.array([each.words for each in heard]).reshape(-1, 2)
        for at, placement in known.items():
            if placement:
                self._bounds[at + 1 : at + 2, 0] = np.maximum(self._bounds[at + 1 : at + 2, 0], placement.end)
                self._bounds[at, 1] = placement.start
        self._bounds[:, 0] = np.maximum.accumulate(self._bounds[:, 0])
        self._bounds[::-1, 1] = np.minimum.accumulate(self._bounds[::-1, 1])
        self._anchors = find_anchors(
            [
                [word for word in index.places_of(each.text, each.language) if low <= word < high]
                for each, (low, high) in zip(heard, self._bounds.tolist(), strict=True)
            ]
        )
        self._pace = self._usual_pace()
        anchored = len({anchor.phrase for anchor in self._anchors})
        self._trust = float(np.clip(anchored / max(1, len(heard) - len(known)), *_TRUST))

    def place(self) -> Iterator[Placement | None]:
        """For each phrase in turn. None is a phrase that has no words of the script."""
        first, total, origin = 0, len(self._heard), (0, 0)  # the phrase and the word after the last sure one
        while first < total:
            is_last = first + _WINDOW + _LOOK_AHEAD >= total
            found = self._solve(range(first, total if is_last else first + _WINDOW), origin, is_last)
            if not is_last:
                found = found[:-_LOOK_AHEAD]
                sure = [
                    at
                    for at, each in enumerate(found, 1)
                    if each and (each.is_sure or first + at - 1 in self._known)
                ]
                if sure and (last := found[sure[-1] - 1]):
                    origin = (first + sure[-1], last.end)
                settled = sure[-1] if sure else 0
                found = found[:settled] + [None] * (len(found) - settled) * (settled < len(found) / 2)
            yield from found
            first += len(found)

    def _usual_pace(self) -> float:
        """By the phrases that are known, if some are: the script may have far more text, or far less."""
        placed = {at: each for at, each in self._known.items() if each}
        letters = {
            at: self._index.offsets[each.end] - self._index.offsets[each.start] for at, each in placed.items()
        }
        for anchor in self._anchors:
            heard = self._heard[anchor.phrase]
            letters[anchor.phrase] = len(letters_of(heard.text, heard.language))
        if len(letters) >= FEWEST_PHRASES:
            return float(np.median([own / self._heard[at].phrase.sound_s for at, own in letters.items()]))
        return float(np.clip(len(self._index.letters) / self._sound_s[-1], *_USUAL_PACE))

    def _starts(self, at: int, origin: tuple[int, int]) -> Positions:
        """Near what is known on either side, and about where the usual pace would lead."""
        index, (low, high) = self._index, self._bounds[at].tolist()
        following = bisect_left(self._anchors, at, key=lambda anchor: anchor.phrase)
        before = [origin, (int(np.searchsorted(self._bounds[:, 0], low)), low)]
        before += [
            (each.phrase, each.word - _SLACK) for each in self._anchors[max(0, following - 1) : following]
        ]
        since, low = max(before, key=lambda point: point[1])
        after = [(int(np.searchsorted(self._bounds[:, 1], high, "right")), high)]
        after += [(each.phrase, each.word + _SLACK) for each in self._anchors[following : following + 1]]
        until, high = min(after, key=lambda point: point[1])
        if low >= high:
            return np.zeros(0, np.int64)
        ranges = [(low, low + _NEAR)]
        for phrase, word in ((since, low), (until, high)):
            guess = index.word_at(
                index.offsets[word] + self._pace * (self._sound_s[at] - self._sound_s[phrase])
            )
            reach = min(_WIDEST, _NEAR // 2 + abs(guess - word) // 3)
            ranges.append((guess - reach, guess + reach))
        return np.unique(
            np.concatenate([np.arange(max(low, start), min(high, end)) for start, end in ranges])
        )

    def _solve(self, window: range, origin: tuple[int, int], is_last: bool) -> list[Placement | None]:
        options = {
            at: _Options(
                self._index,
                self._heard[at],
                self._starts(at, origin),
                self._bounds[at, 1],
                self._pace,
                self._trust,
            )
            for at in window
            if at not in self._known
        }
        arcs = [options[at].arcs if at in options else _only(self._known[at]) for at in window]
        for passes in count():
            path = best_path(arcs, origin[1], self._index.gap_edges, is_last)
            choices = dict(zip(window, path, strict=True))
            found = [
                _placement(options[at], choices[at]) if at in options else self._known[at] for at in window
            ]
            is_hopeless = passes >= _FEWEST_PASSES and _sure_share(found) < _HOPELESS
            if passes == _PASSES or is_hopeless or not self._ask(options, choices):
                break
        return found

    def _ask(self, options: Mapping[int, _Options], choices: Mapping[int, Choice]) -> bool:
        """Whether anything was in doubt that the model could judge."""
        asked = {at: arcs for at, own in options.items() if (arcs := own.in_doubt(choices[at]))}
        if not asked:
            return False
        # Texts are judged against other phrases. If few are in doubt, some more of a like length join them.
        usual_s = np.median([self._heard[at].phrase.sound_s for at in asked])
        others = [at for at in options if at not in asked and len(choices[at].behind)]
        others.sort(key=lambda at: abs(self._heard[at].phrase.sound_s - usual_s))
        company = {at: [int(choices[at].behind.argmin())] for at in others[: max(0, 2 * GROUP - len(asked))]}
        if len(asked) + len(company) < FEWEST_PHRASES:
            return False
        odds = self._judge({at: [*map(options[at].words, arcs)] for at, arcs in (asked | company).items()})
        for at, arcs in asked.items():
            options[at].learn(arcs, odds[at])
        return True


def _sure_share(found: Sequence[Placement | None]) -> float:
    return sum(each.is_sure for each in found if each) / len(found)


def _only(placement: Placement | None) -> Arcs:
    starts, ends = (
        np.array([(placement.start, placement.end)] if placement else [], np.int64).reshape(-1, 2).T
    )
    return Arcs(starts, ends, np.zeros(len(starts)), -1e4 if placement else 0.0, is_speech=False)


def _placement(options: _Options, choice: Choice) -> Placement | None:
    if choice.arc is None:
        return None
    firm = (choice.start_margin >= FIRM, choice.end_margin >= FIRM)
    return Placement(*options.words(choice.arc), options.odds(choice.arc), *firm)
