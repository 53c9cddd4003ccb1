"""The capitals and punctuation that a base would write, given the true words."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from voicefit.audio import SAMPLE_RATE
from voicefit.models.base import SpeechModel
from voicefit.models.decoding import DecodeOptions
from voicefit.models.framewise import FramewiseModel
from voicefit.models.trainable import Example, TokenModel
from voicefit.text.style import capitalized, is_cased, with_typography_of

_INNER_MARKS, _FINAL_MARKS = ",.?!", ".?!"
_WORTH_TRYING = 0.1  # a mark's probability. It is lower in a text that has had none so far
_CLEAR_LEAD = 0.7  # for a mark, in nats. A slow reader's pauses make many a comma barely likelier than none


@dataclass(frozen=True)
class _Reading:
    """One way to write a clip's words. A unit is a word with all that precedes it; the last is the final mark."""

    units: Sequence[str]
    openings: Tensor  # (units, tokens): the log-probabilities of each unit's first token
    scores: Sequence[float]  # each unit's log-probability


def can_punctuate(model: SpeechModel) -> bool:
    return not isinstance(model, FramewiseModel) or any(mark in model.alphabet.own for mark in ",，")


def in_own_typography(model: SpeechModel, examples: Sequence[Example]) -> list[str]:
    """Each text with the marks and capitals that the model adds. No word changes.

    A model that scores text a token at a time is given the true words. Any other transcribes the clip, and
    lends the typography of that transcript; so does any model in a script with no capitals, whose marks differ.
    """
    written = {}
    scored = [index for index, example in enumerate(examples) if is_cased(example.text)]
    if scored and isinstance(model, TokenModel):
        written = dict(zip(scored, _likeliest(model, [examples[index] for index in scored]), strict=True))
    for index, example in enumerate(examples):
        if index not in written:
            written[index] = model.decode([example.samples], DecodeOptions(example.language))[0].text
    return [with_typography_of(written[index], e.text, e.language) for index, e in enumerate(examples)]


def _likeliest(model: TokenModel, examples: Sequence[Example]) -> list[str]:
    """One pass proposes marks and capitals. A second keeps those under which the next word is likelier too."""
    plain = _read(model, examples, [_units(example.text) for example in examples])
    proposals = []
    for reading, example in zip(plain, examples, strict=True):
        units = _proposed(model, reading, example.language)
        too_long = model.label_fault("".join(units), example.language, len(example.samples) / SAMPLE_RATE)
        proposals.append(reading.units if too_long else units)
    changed = [index for index, reading in enumerate(plain) if list(proposals[index]) != list(reading.units)]
    read = _read(model, [examples[i] for i in changed], [proposals[i] for i in changed]) if changed else []
    texts, proposed = [], dict(zip(changed, read, strict=True))
    for index, old in enumerate(plain):
        new = proposed.get(index, old)
        pairs = zip(old.units, new.units, old.scores, new.scores, strict=True)
        texts.append(
            "".join(
                second if after > before + _CLEAR_LEAD * (second[:1] != first[:1]) else first
                for first, second, before, after in pairs
            )
        )
    return texts


def _units(text: str) -> list[str]:
    body = text.removesuffix(".")
    first, *others = body.split()
    return [first, *(f" {word}" for word in others), text[len(body) :]]


@torch.no_grad()
def _read(model: TokenModel, examples: Sequence[Example], units: Sequence[Sequence[str]]) -> list[_Reading]:
    written = [replace(example, text="".join(own)) for example, own in zip(examples, units, strict=True)]
    counts = [model.label_count(example.text, example.language) for example in written]
    readings = []
    by_clip = model.label_logits(model.collate(written).to(model.compute.device)).split(counts)
    for own, example, logits in zip(units, written, by_clip, strict=True):
        tokens = model.tokens.encode(example.text)
        # A row for each token of the text, and one for the end.
        odds = logits[-len(tokens) - 1 :].float().log_softmax(-1).cpu()
        scores = odds[range(len(tokens)), tokens]
        starts = [0, *(min(len(model.tokens.encode(prefix)), len(tokens)) for prefix in accumulate(own))]
        readings.append(
            _Reading(own, odds[starts[:-1]], [float(scores[a:b].sum()) for a, b in pairwise(starts)])
        )
    return readings


def _proposed(model: TokenModel, reading: _Reading, language: str | None) -> list[str]:
    def chance(index: int, unit: str) -> float:
        """That a unit which begins like this one comes at `index`."""
        token = model.tokens.encode(f"a{unit}")[len(model.tokens.encode("a"))]
        return float(reading.openings[index, token].exp())

    units, last = list(reading.units), len(reading.units) - 1
    for index, unit in enumerate(reading.units[1:last], 1):
        capital = f" {capitalized(unit[1:], language)}"
        mark = max(_INNER_MARKS, key=lambda mark: chance(index, mark))
        if not reading.units[index - 1][-1].isalnum() or chance(index, mark) < _WORTH_TRYING:
            mark = ""
        ends_sentence = mark != "" and mark in _FINAL_MARKS
        units[index] = mark + (
            capital if ends_sentence or chance(index, capital) > chance(index, unit) else unit
        )
    if units[last]:
        units[last] = max(_FINAL_MARKS, key=lambda mark: chance(last, mark))
    return units
