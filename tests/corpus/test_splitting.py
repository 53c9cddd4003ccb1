import itertools
import random
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from voicefit.corpus import Clip, Utterance, read_corpus, split_utterances
from voicefit.errors import VoicefitError

SHARES = {"dev": 0.1, "test": 0.1}


def clips(count, speaker=lambda n: None, text=lambda n: f"text {n}"):
    return [
        Utterance(f"u{n}", Path(f"/absent/{n}.wav"), text=text(n), speaker=speaker(n)) for n in range(count)
    ]


def across(split):
    """Every pair of rows from two different parts."""
    for one, other in itertools.combinations(split.parts.values(), 2):
        yield from itertools.product(one, other)


@pytest.mark.parametrize(
    ("name", "by"),
    [("speechocean762/children-train.jsonl", "speaker"), ("dutch-one-speaker/train.jsonl", "text")],
)
@pytest.mark.parametrize("seed", range(3))
def test_real_corpora_split_near_their_shares(data, name, by, seed):
    rows = read_corpus(data / name).utterances
    split = split_utterances(rows, SHARES, seed)
    assert split.by == by
    for part in SHARES:
        share = sum(row.duration_s for row in split.parts[part]) / sum(row.duration_s for row in rows)
        assert share == pytest.approx(0.1, abs=0.015)


spans = st.tuples(
    st.integers(0, 12),
    st.integers(0, 9),
    st.integers(1, 3),
    st.sampled_from([None, *"abcdefgh"]),
    st.integers(0, 20),
)


@given(st.lists(spans, min_size=8, max_size=40), st.integers(0, 99), st.randoms())
def test_no_row_is_lost_and_nothing_leaks_in_any_order(specs, seed, rng):
    rows = [
        Utterance(f"u{n}", Path(f"/absent/{file}.wav"), start, length, None, f"text {text}", speaker)
        for n, (file, start, length, speaker, text) in enumerate(specs)
    ]
    try:
        split = split_utterances(rows, SHARES, seed)
    except VoicefitError as error:
        assert "too few of them differ" in str(error)
        return
    assert all(split.parts.values())
    assert sorted(row.id for part in split.parts.values() for row in part) == sorted(row.id for row in rows)
    for one, other in across(split):
        assert getattr(one, split.by) != getattr(other, split.by)
        if one.audio == other.audio:
            first, second = sorted((one, other), key=lambda row: row.offset_s)
            assert first.offset_s + first.duration_s <= second.offset_s
    rng.shuffle(rows)
    assert split_utterances(rows, SHARES, seed) == split


def test_the_seed_chooses_the_split():
    rows = clips(100, lambda n: f"s{n % 20}")
    assert len({tuple(split_utterances(rows, SHARES, seed).parts["test"]) for seed in range(5)}) > 3


def test_case_and_punctuation_do_not_hide_a_shared_text():
    rows = clips(
        60, lambda n: "one", lambda n: ["Say it {}.", "SAY IT, {}", "say  it {}!"][n // 20].format(n % 20)
    )
    split = split_utterances(rows, SHARES, 0)
    assert not any(int(one.id[1:]) % 20 == int(other.id[1:]) % 20 for one, other in across(split))


@pytest.mark.parametrize(
    ("speaker", "by", "note"),
    [
        (lambda n: None, "text", "name no speaker"),
        (lambda n: f"s{n % 3}", "text", "3 speakers cannot be kept apart"),
        (lambda n: f"s{n % 20}" if n > 9 else None, "speaker", "10 rows name no speaker"),
    ],
)
def test_the_basis_follows_the_speakers_and_is_explained(speaker, by, note):
    split = split_utterances(clips(100, speaker), SHARES, 0)
    assert split.by == by
    assert note in split.notes[0]


def test_a_fixed_vocabulary_is_pointed_to_a_split_by_audio():
    rows = clips(200, lambda n: "one", lambda n: str(n % 10))
    assert "--by audio" in " ".join(split_utterances(rows, SHARES, 0).notes)
    assert len({row.text for row in split_utterances(rows, SHARES, 0, by="audio").parts["test"]}) > 5


def test_shares_are_of_duration_and_not_of_rows():
    rng = random.Random(0)
    rows = [replace(row, duration_s=rng.choice([0.5, 20])) for row in clips(300)]
    for seed in range(5):
        test = split_utterances(rows, {"test": 0.2}, seed).parts["test"]
        share = sum(row.duration_s for row in test) / sum(row.duration_s for row in rows)
        assert share == pytest.approx(0.2, abs=0.005)


def test_spans_that_are_padded_into_each_other_can_be_split():
    rows = [
        replace(row, audio=Path("talk.wav"), offset_s=3.0 * n, duration_s=3.1)
        for n, row in enumerate(clips(30))
    ]
    assert [len(part) for part in split_utterances(rows, SHARES, 0).parts.values()] == [24, 3, 3]


def test_rows_that_decode_alike_stay_together():
    rows = [Clip.of(row, row.duration_s, str(n % 10)) for n, row in enumerate(clips(30))]
    assert not any(one.digest == other.digest for one, other in across(split_utterances(rows, SHARES, 0)))


def test_copies_of_a_file_stay_together(put_wav):
    rows = [replace(row, audio=put_wav(f"{n}.wav", 0.01, (n % 10 / 16,))) for n, row in enumerate(clips(30))]
    pairs = across(split_utterances(rows, SHARES, 0))
    assert not any(one.audio.read_bytes() == other.audio.read_bytes() for one, other in pairs)


@pytest.mark.parametrize(
    ("rows", "shares", "by", "cause"),
    [
        (clips(2), SHARES, "auto", "too few of them differ"),
        ([], SHARES, "auto", "too few of them differ"),
        (clips(9, text=lambda n: "same"), SHARES, "auto", "too few of them differ"),
        (clips(9), SHARES, "speaker", "9 of 9 rows name none"),
        (clips(9), {"dev": 0.5, "test": 0.5}, "auto", "leave some for training"),
        (clips(9), {"dev": float("nan")}, "auto", "share above 0"),
        (clips(9), SHARES, "luck", "Unknown basis"),
    ],
)
def test_an_impossible_split_says_why(rows, shares, by, cause):
    with pytest.raises(VoicefitError, match=cause):
        split_utterances(rows, shares, 0, by)
