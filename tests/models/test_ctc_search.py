from collections import Counter
from itertools import groupby, product

import pytest
import torch

from voicefit.models.alphabet import Alphabet
from voicefit.models.ctc_search import best_path

LETTERS = Alphabet(("", " ", *"abcot"), blank=0)


def text_of(path, alphabet=LETTERS):
    return " ".join("".join(alphabet.symbols[row] for row, _ in groupby(path)).split())


def heard(*frames):
    """Each frame is a symbol that is certain, or the probability of each of a few."""
    odds = [{frame: 1.0} if isinstance(frame, str) else frame for frame in frames]
    return torch.tensor([[frame.get(symbol, 1e-9) for symbol in LETTERS.symbols] for frame in odds]).log()


@pytest.mark.parametrize("seed", range(12))
def test_a_wide_beam_finds_the_text_that_summing_every_path_finds(seed):
    alphabet = Alphabet(("", " ", "a", "b"), blank=0)
    frames = torch.randn(5, 4, generator=torch.Generator().manual_seed(seed)).log_softmax(-1)
    odds, totals = frames.exp().numpy(), Counter()
    for path in product(range(4), repeat=5):
        totals[text_of(path, alphabet)] += odds[range(5), path].prod()
    path = best_path(frames, alphabet, width=200)
    assert len(path) == 5
    assert text_of(path, alphabet) == totals.most_common(1)[0][0]


def test_a_favoured_word_wins_a_near_miss():
    frames = heard("a", " ", "c", {"o": 0.9, "a": 0.1}, "t")
    assert text_of(best_path(frames, LETTERS, 4)) == "a cot"
    assert text_of(best_path(frames, LETTERS, 1, ["cat"])) == "a cat"
    assert text_of(best_path(frames, LETTERS, 1, ["a cat"])) == "a cat"


def test_a_favoured_word_is_not_invented_nor_found_inside_another():
    assert text_of(best_path(heard("c", "o", "t"), LETTERS, 1, ["cat"])) == "cot"
    doubtful = {"o": 0.9, "a": 0.1}
    assert text_of(best_path(heard("c", doubtful, "t", "b"), LETTERS, 1, ["cat"])) == "cotb"
    assert text_of(best_path(heard("b", "c", doubtful, "t"), LETTERS, 1, ["cat"])) == "bcot"
    assert text_of(best_path(heard("c", doubtful), LETTERS, 1, ["cat"])) == "co"


def test_a_word_of_an_unspaced_script_is_favoured_between_others():
    alphabet = Alphabet(("", *"私田多中で"), blank=0)
    frames = torch.eye(6)[[1, 3, 4, 5]] + 1e-9
    frames[1, 2] = 0.2
    assert text_of(best_path(frames.log(), alphabet, 1, ["田中"]), alphabet) == "私田中で"
