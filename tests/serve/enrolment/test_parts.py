"""Prompts, the judging of takes, and the choice of held-out sentences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from serve.enrolling import SENTENCES
from tiny import babble

from voicefit import VoicefitError, read_corpus
from voicefit.audio import SAMPLE_RATE
from voicefit.corpus import load_audio
from voicefit.serve.enrolment.held_out import (
    FEWEST_HELD_OUT,
    FEWEST_SENTENCES,
    History,
    cut_dev,
    divide,
    sentence_keys,
)
from voicefit.serve.enrolment.prompts import STARTER, read_prompts
from voicefit.serve.enrolment.records import SplitAssignment, Take
from voicefit.serve.enrolment.sound import require_speech

NO_HISTORY = History(SplitAssignment(), b"secret")


def after(history, division):
    return history.after(
        sentence_keys(division.train), sentence_keys(division.test), [t.id for t in division.train]
    )


def takes_of(texts, source="read"):
    return [Take(id=f"{source}-{text}", text=text, duration_s=1, source=source, at="") for text in texts]


def hiss(duration_s):
    return np.random.default_rng(0).normal(0, 0.002, int(duration_s * SAMPLE_RATE)).astype(np.float32)


def test_an_untidy_prompt_file_reads_as_a_clean_one(tmp_path):
    path = tmp_path / "prompts.txt"
    path.write_bytes(
        "\ufeffÉén keer.\r\n\r\n  שלום   עולם \r\nE\u0301e\u0301n KEER\r\n---\r今日は晴れです。".encode()
    )
    assert read_prompts(path) == ("Één keer.", "שלום עולם", "今日は晴れです。")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n\n", "no sentences"),
        (b"Fine.\n" + b"long " * 200, "line 2"),
        ("Één".encode("cp1252"), "not UTF-8"),
        ("Hello".encode("utf-16-le"), "not UTF-8"),
        (b"Fine.\nBell\a", "line 2, is not plain text"),
    ],
)
def test_a_bad_prompt_file_is_explained(tmp_path, content, message):
    (tmp_path / "prompts.txt").write_bytes(content)
    with pytest.raises(VoicefitError, match=message):
        read_prompts(tmp_path / "prompts.txt")


def test_the_starter_set_is_all_used_and_its_first_fifty_are_enough():
    prompts = read_prompts(STARTER)
    assert len(prompts) == len(STARTER.read_text().splitlines()) == 200
    assert [divide(takes_of(prompts[:n]), NO_HISTORY).missing for n in (0, 10, 49, 50)] == [50, 40, 1, 0]
    division = divide(takes_of(prompts), NO_HISTORY)
    assert (len(division.train), len(division.test), division.unused) == (160, 40, ())


@pytest.mark.parametrize(
    ("samples", "message"),
    [(np.zeros(8000, np.float32), "No voice"), (hiss(3), "No voice"), (babble(0.05), "too short")],
)
def test_a_take_with_no_speech_is_refused(samples, message):
    with pytest.raises(VoicefitError, match=message):
        require_speech(samples, "Hello")


def test_real_speech_passes_however_quiet(data):
    for row in read_corpus(data / "speechocean762" / "children-test.jsonl").utterances[::80]:
        require_speech(load_audio(row) * np.float32(0.03), row.text)


def test_a_correction_is_learnt_unless_the_test_needs_its_sentence():
    read = takes_of(SENTENCES[:FEWEST_SENTENCES])
    first = divide(read, NO_HISTORY)
    texts = ["Ring Siobhan.", first.test[0].text.upper(), f"So, {first.test[1].text} Yes."]
    corrections, history = takes_of(texts, "dictated"), after(NO_HISTORY, first)
    for more, expected in ([], ["train", "test", "unused"]), (SENTENCES[50:52], ["train"] * 3):
        division = divide(read + takes_of(more) + corrections, history)
        assert [division.uses()[take.id] for take in corrections] == expected
    assert set(corrections) <= set(cut_dev(division.train, history, 0.4)[0])


def test_a_trained_sound_is_not_tested_on_under_a_corrected_text():
    first = divide(takes_of(SENTENCES[:50]), NO_HISTORY)
    renamed = first.train[0].model_copy(update={"text": "Quite other words."})
    assert renamed in divide([renamed, *first.train[1:], *first.test], after(NO_HISTORY, first)).train


def test_deleted_held_out_sentences_are_replaced_only_by_unseen_ones():
    first = divide(takes_of(SENTENCES[:70]), NO_HISTORY)
    assert divide(first.train, after(NO_HISTORY, first)).missing == FEWEST_HELD_OUT


TEXTS = st.lists(st.sampled_from(SENTENCES), min_size=1, max_size=2).map(" ".join)
ROUNDS = st.tuples(st.lists(TEXTS, max_size=40), st.lists(TEXTS, max_size=10), st.integers(0, 30))


@given(st.lists(ROUNDS, min_size=2, max_size=4))
def test_no_comparison_tests_a_sentence_that_any_version_so_far_has_heard(rounds):
    takes, history, trained = [], NO_HISTORY, set()
    for read, dictated, deleted in rounds:
        takes = takes[deleted:] + takes_of(read) + takes_of(dictated, "dictated")
        division = divide(takes, history)
        assert len(division.train) + len(division.test) + len(division.unused) == len(takes)
        history = after(history, division)
        trained |= sentence_keys(division.train)
        tested = sentence_keys(division.test)
        assert not [(test, train) for test in tested for train in trained if f" {test} " in f" {train} "]
