import random
import tracemalloc

import jiwer
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voicefit.scoring import ErrorCounts, align, alignment

tokens = st.lists(st.sampled_from("abcd"), max_size=30)


@pytest.mark.parametrize("block_rows", [1, 3, 512])
def test_paths_equal_sclites_where_ties_abound(sctk, garble, monkeypatch, block_rows):
    monkeypatch.setattr(alignment, "_BLOCK_ROWS", block_rows)
    rng = random.Random(block_rows)
    said, heard = {}, {}
    for id in (f"s-{number}" for number in range(1500)):
        vocabulary = "abcdefgh"[: rng.randint(2, 8)]
        said[id] = rng.choices(vocabulary, k=rng.randint(0, 25))
        unrelated = rng.choices(vocabulary, k=rng.randint(0, 25))
        heard[id] = rng.choice([unrelated, garble(said[id], rng.random(), vocabulary, rng)])
    files = [
        sctk.trn(n, {id: " ".join(w) for id, w in side.items()}) for n, side in [("r", said), ("h", heard)]
    ]
    assert {id: align(said[id], heard[id]).path for id in said} == sctk.paths(*files)


def test_a_long_utterance_with_a_skipped_passage_equals_sclite(sctk, garble):
    rng = random.Random(0)
    vocabulary = [f"w{number}" for number in range(40)]
    said = rng.choices(vocabulary, k=1300)
    heard = garble(said[:400] + said[550:], 0.2, vocabulary, rng) + ["loop"] * 60
    files = sctk.trn("r", {"s-1": " ".join(said)}), sctk.trn("h", {"s-1": " ".join(heard)})
    assert align(said, heard).path == sctk.paths(*files)["s-1"]


def test_an_hour_of_words_aligns_in_a_few_megabytes():
    said = [f"w{number % 3000}" for number in range(10_000)]
    heard = [word if number % 10 else "wrong" for number, word in enumerate(said)]
    tracemalloc.start()
    counts = align(said, heard).counts
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert counts == ErrorCounts(hits=9000, substitutions=1000)
    assert peak < 20e6  # the whole table, at a byte a cell, is 100 MB


def test_sclites_costs_can_give_more_errors_than_levenshtein():
    assert align("abcxy", "xydef").counts == ErrorCounts(hits=2, deletions=3, insertions=3)


@given(tokens.filter(bool), tokens)
def test_the_path_costs_no_more_than_jiwers_and_has_no_fewer_errors(said, heard):
    ours, theirs = align(said, heard).counts, jiwer.process_words(" ".join(said), " ".join(heard))
    errors = theirs.substitutions + theirs.deletions + theirs.insertions
    assert ours.errors >= errors
    assert 3 * ours.errors + ours.substitutions <= 3 * errors + theirs.substitutions


@given(tokens, tokens)
def test_pairs_spell_out_both_sides(said, heard):
    pairs = align(said, heard).pairs()
    assert [pair.reference for pair in pairs if pair.operation != "insertion"] == said
    assert [pair.hypothesis for pair in pairs if pair.operation != "deletion"] == heard
    assert all((pair.operation == "hit") == (pair.reference == pair.hypothesis) for pair in pairs)
