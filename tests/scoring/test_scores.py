import json
import math
import random

import jiwer
import pytest

from voicefit.errors import VoicefitError
from voicefit.scoring import ErrorCounts, Reference, score_system
from voicefit.scoring.scores import MAX_CHARACTERS


def score_pairs(*rows, normalizer="default"):
    """Rows of reference, hypothesis and, optionally, speaker."""
    references = [Reference(str(n), row[0], *row[2:]) for n, row in enumerate(rows)]
    return score_system(references, {str(n): row[1] for n, row in enumerate(rows)}, normalizer)


def test_rates_come_from_sums_overall_and_per_speaker():
    score = score_pairs(("a", "x", "ann"), ("b c d", "b c d", "ann"), ("e f g h", "e f g h i j", "bo"))
    assert score.wer == score.rate == 3 / 8
    assert {name: speaker.wer for name, speaker in score.speakers.items()} == {"ann": 1 / 4, "bo": 2 / 4}


def test_an_empty_reference_counts_its_insertions():
    assert score_pairs(("", "thank you"), ("a b c d", "a b c d")).wer == 0.5


def test_json_is_valid_with_no_reference_words():
    result = json.loads(json.dumps(score_pairs(*[("", "oh")] * 6).to_json(), allow_nan=False))
    assert (result["words"], result["insertions"], result["wer"]) == (0, 6, 6.0)


def test_the_normalizer_applies_to_both_sides_and_raw_text_is_kept():
    score = score_pairs(("HELLO THERE", "Hello, there."))
    assert (score.wer, score.utterances[0].hypothesis) == (0, "Hello, there.")
    assert score_pairs(("HELLO THERE", "Hello, there."), normalizer="none").wer == 1


def test_unspaced_scripts_lead_with_characters_however_they_are_spaced():
    score = score_pairs(("今 天 天 气 好", "今天，天汽好。"))
    assert (score.metric, score.rate, score.counts) == ("cer", 0.2, ErrorCounts(hits=4, substitutions=1))


def test_rates_equal_jiwers_on_plain_text():
    said, heard = ["the cat sat down", "on a warm mat"], ["the bat sat", "on a very warm mat"]
    score = score_pairs(*zip(said, heard, strict=True))
    assert score.wer == jiwer.wer(said, heard)
    assert score.cer == jiwer.cer(*([text.replace(" ", "") for text in side] for side in (said, heard)))


def test_character_paths_equal_sclites(sctk, garble):
    rng = random.Random(0)
    vocabulary = ["the", "they", "een", "één", "мир", "你好", "好"]
    said = {f"s-{n}": " ".join(rng.choices(vocabulary, k=6)) for n in range(200)}
    heard = {id: " ".join(garble(text.split(), 0.4, vocabulary, rng)) for id, text in said.items()}
    score = score_system([Reference(*row) for row in said.items()], heard, "none")
    theirs = sctk.paths(sctk.trn("r", said), sctk.trn("h", heard), "-s", "-c")
    assert {utterance.id: utterance.characters.path for utterance in score.utterances} == theirs


def test_the_interval_of_independent_words_is_the_binomial_one():
    score = score_pairs(*[("a", "a")] * 800, *[("a", "b")] * 200)
    margin = 1.96 * math.sqrt(0.2 * 0.8 / 1000)
    assert score.interval == pytest.approx((0.2 - margin, 0.2 + margin), abs=0.002)


def test_the_interval_widens_when_errors_cluster_by_speaker():
    score = score_pairs(*[("a", "b" if n % 25 < 5 else "a", f"s{n % 25}") for n in range(1000)])
    margin = 1.96 * math.sqrt(0.2 * 0.8 / 25)
    assert score.resampled == "speakers"
    assert score.interval == pytest.approx((0.2 - margin, 0.2 + margin), abs=0.02)


def test_one_utterance_has_no_interval():
    assert score_pairs(("a b", "a c")).to_json()["interval"] is None


@pytest.mark.parametrize(
    ("ids", "hypotheses", "message"),
    [
        ("ab", {"a": ""}, r"no hypothesis for 1 of 2 references \(b\)"),
        ("a", {"a": "", "z": ""}, r"no reference for 1 of its ids \(z\)"),
        ("aa", {"a": ""}, "repeat ids: a"),
        ("", {}, "no references"),
        ("a", {"a": "x" * (MAX_CHARACTERS + 1)}, "over 1,000,000 characters"),
    ],
)
def test_what_cannot_be_paired_or_aligned_is_refused(ids, hypotheses, message):
    with pytest.raises(VoicefitError, match=message):
        score_system([Reference(id, "text") for id in ids], hypotheses)
