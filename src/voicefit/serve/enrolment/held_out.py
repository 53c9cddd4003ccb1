"""Which recordings are trained on, and which are tested on.

A test holds only sentences that no training has heard, so it is fair to every earlier version. New sentences
are held out first, which frees those of the last test to be trained on.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from voicefit.serve.enrolment.prompts import sentence_key
from voicefit.serve.enrolment.records import SplitAssignment, Take, Unused

FEWEST_SENTENCES = 50
# The paired tests need six segments that differ, so a smaller test could hardly ever prove a gain.
FEWEST_HELD_OUT = 15
MOST_HELD_OUT = 150
_HELD_OUT_ONE_IN = 5
_FEWEST_TRAINED = FEWEST_SENTENCES - FEWEST_HELD_OUT
_SENTENCE_WORDS = 3  # a shorter text inside another is only shared vocabulary
_TRIGRAM_DIGITS = 5  # so few that many trigrams share a hash, and they do not spell a sentence out

Use = Literal["train", "test", "unused"]


@dataclass(frozen=True)
class History:
    """The stored assignment, with the secret that its hashes were made with. Sentences are given by key."""

    assignment: SplitAssignment
    secret: bytes

    def was_held_out(self, key: str) -> bool:
        return self._hash(key) in self.assignment.held_out

    def was_trained(self, key: str) -> bool:
        return self._hash(key) in self.assignment.trained

    def overlaps_trained(self, key: str) -> bool:
        """Whether it lies inside a trained sentence, or holds one. It may err only towards yes."""
        trigrams, words = set(self._trigrams(key)), key.split()
        lengths = (length for length in self.assignment.lengths if length >= _SENTENCE_WORDS)
        return (bool(trigrams) and trigrams <= self.assignment.trigrams) or any(
            self.was_trained(part) for length in lengths for part in _ngrams(words, length)
        )

    def after(self, trained: Iterable[str], held_out: Iterable[str], takes: Iterable[str]) -> "History":
        """With one more training, on these sentences and the takes of these ids."""
        before, keys = self.assignment, set(trained)
        assignment = SplitAssignment(
            trained=before.trained.union(map(self._hash, keys)),
            held_out=frozenset(map(self._hash, held_out)),
            lengths=before.lengths.union(len(key.split()) for key in keys),
            trigrams=before.trigrams.union(*map(self._trigrams, keys)),
            takes=before.takes.union(takes),
        )
        return History(assignment, self.secret)

    def _hash(self, text: str) -> str:
        return hashlib.blake2b(text.encode(), key=self.secret, digest_size=12).hexdigest()

    def _trigrams(self, key: str) -> Iterator[str]:
        return (self._hash(part)[:_TRIGRAM_DIGITS] for part in _ngrams(key.split(), _SENTENCE_WORDS))


def migrated(old: SplitAssignment, takes: Sequence[Take], secret: bytes) -> History:
    """Format 1 held the sentences' keys themselves, as its own normaliser wrote them."""
    trained, held_out = (set(map(sentence_key, keys)) for keys in (old.trained, old.held_out))
    ids = (take.id for take in takes if sentence_key(take.text) in trained)
    return History(SplitAssignment(), secret).after(trained, held_out, ids)


@dataclass(frozen=True)
class Division:
    train: tuple[Take, ...]
    test: tuple[Take, ...] = ()
    unused: tuple[Unused, ...] = ()

    @property
    def missing(self) -> int:
        """How many more different sentences must be read before a tested training."""
        short_of_test = FEWEST_HELD_OUT - len(sentence_keys(self.test))
        return max(0, short_of_test) + max(0, _FEWEST_TRAINED - len(sentence_keys(self.train)))

    def uses(self) -> dict[str, Use]:
        """By the take's id."""
        parts: dict[Use, Sequence[Take | Unused]] = {
            "train": self.train,
            "test": self.test,
            "unused": self.unused,
        }
        return {take.id: use for use, takes in parts.items() for take in takes}


def divide(takes: Sequence[Take], history: History) -> Division:
    held_out = _held_out(takes, history)
    tested = [_spaced(key) for key in held_out]
    train, test, unused = [], [], []
    for take in takes:
        key = sentence_key(take.text)
        own = _spaced(key)
        if key in held_out:
            test.append(take)
        elif any(_within(other, own) for other in tested):
            reason = "It includes a sentence that is kept for testing. A later training can use it."
            unused.append(Unused(id=take.id, text=take.text, reason=reason))
        else:
            train.append(take)
    return Division(tuple(train), tuple(test), tuple(unused))


def cut_dev(train: Sequence[Take], history: History, share: float) -> tuple[list[Take], list[Take]]:
    """The takes to learn, and the development set, on which training chooses its checkpoint.

    That set differs each time. It spares corrections, and sentences that have not been learnt yet.
    """
    corrected = sentence_keys(take for take in train if take.source == "dictated")
    keys = _shuffled(sentence_keys(train), salt=str(len(history.assignment.takes)))
    keys.sort(key=lambda key: (key in corrected, not history.was_trained(key)))
    dev = set(keys[: max(2, math.ceil(share * len(keys)))])
    return (
        [take for take in train if sentence_key(take.text) not in dev],
        [take for take in train if sentence_key(take.text) in dev],
    )


def sentence_keys(takes: Iterable[Take]) -> set[str]:
    return {sentence_key(take.text) for take in takes}


def _held_out(takes: Sequence[Take], history: History) -> set[str]:
    """A correction is saved in order to be learnt, so it is in a test only where the test needs its sentence."""
    keys = sentence_keys(takes)
    corrected = sentence_keys(take for take in takes if take.source == "dictated")
    heard = sentence_keys(take for take in takes if take.id in history.assignment.takes)
    unheard = [key for key in _shuffled(keys - heard) if not history.was_trained(key)]
    earlier = [key for key in unheard if history.was_held_out(key)]
    new = (key for key in unheard if not history.was_held_out(key) and not history.overlaps_trained(key))
    wanted = min(max(FEWEST_HELD_OUT, len(keys) // _HELD_OUT_ONE_IN), MOST_HELD_OUT)
    everything, chosen = [_spaced(key) for key in keys], set[str]()

    def stands_alone(own: str) -> bool:
        return not any(other != own and (_within(own, other) or _within(other, own)) for other in everything)

    for candidates in (new, earlier):
        for key in candidates:
            if len(chosen) == wanted:
                return chosen
            if key not in corrected and stands_alone(_spaced(key)):
                chosen.add(key)
    needed = max(0, FEWEST_HELD_OUT - len(chosen))
    return chosen.union([key for key in earlier if key not in chosen][:needed])


def _shuffled(keys: Iterable[str], salt: str = "") -> list[str]:
    return sorted(keys, key=lambda key: hashlib.sha256((salt + key).encode()).digest())


def _ngrams(words: Sequence[str], length: int) -> Iterator[str]:
    return (" ".join(words[start : start + length]) for start in range(len(words) - length + 1))


def _spaced(key: str) -> str:
    return f" {key} "


def _within(part: str, whole: str) -> bool:
    return part in whole and part.count(" ") > _SENTENCE_WORDS
