"""Which recordings are trained on, and which are tested on.

A sentence takes its side at the first training that sees it, and keeps it for good: through redoing,
deleting and dictating it. So no comparison tests a sentence that any version was trained on.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from voicefit.serve.enrolment.prompts import sentence_key
from voicefit.serve.enrolment.records import Sides, Take, Unused

FEWEST_SENTENCES = 50
# The paired tests need six segments that differ, so a smaller test could hardly ever let an adapter through.
FEWEST_HELD_OUT, MOST_HELD_OUT, _ONE_IN = 15, 150, 5
_FEWEST_TRAINED = FEWEST_SENTENCES - FEWEST_HELD_OUT
_SENTENCE_WORDS = 3  # a shorter text inside another is only shared vocabulary


@dataclass(frozen=True)
class Division:
    train: tuple[Take, ...]
    test: tuple[Take, ...]
    unused: tuple[Unused, ...]
    sides: Sides  # to store before training starts

    @property
    def missing(self) -> int:
        """How many more different sentences must be read before training."""
        short_of_test = FEWEST_HELD_OUT - len(_keys(self.test))
        return max(0, short_of_test) + max(0, _FEWEST_TRAINED - len(_keys(self.train)))


def divide(takes: Sequence[Take], sides: Sides) -> Division:
    """Only read sentences are newly held out: a correction is saved in order to be learnt."""
    keys = _keys(takes)
    held_out = set(sides.held_out)
    taught = {*sides.trained, *_keys(take for take in takes if take.source == "dictated")}
    wanted = min(max(FEWEST_HELD_OUT, len(keys) // _ONE_IN), MOST_HELD_OUT) - len(held_out & keys)
    everything = [_spaced(key) for key in keys | taught]
    for key in sorted(keys - taught - held_out, key=lambda key: hashlib.sha256(key.encode()).digest()):
        if wanted <= 0:
            break
        own = _spaced(key)
        if not any(other != own and (_within(own, other) or _within(other, own)) for other in everything):
            held_out.add(key)
            wanted -= 1

    tested = [_spaced(key) for key in held_out]
    train, test, unused = [], [], []
    for take in takes:
        key = sentence_key(take.text)
        own = _spaced(key)
        if key in held_out:
            test.append(take)
        elif any(_within(other, own) for other in tested):
            reason = "It includes a sentence that is kept for testing."
            unused.append(Unused(id=take.id, text=take.text, reason=reason))
        else:
            train.append(take)
    trained = {*sides.trained, *_keys(train)}
    after = Sides(trained=tuple(sorted(trained)), held_out=tuple(sorted(held_out)))
    return Division(tuple(train), tuple(test), tuple(unused), after)


def _keys(takes: Iterable[Take]) -> set[str]:
    return {sentence_key(take.text) for take in takes}


def _spaced(key: str) -> str:
    return f" {key} "


def _within(part: str, whole: str) -> bool:
    return part in whole and part.count(" ") > _SENTENCE_WORDS
