import json
import random

import numpy as np
import pytest
from scipy import stats

from voicefit.errors import VoicefitError
from voicefit.scoring import Reference, compare, score_system


def compare_texts(said, first, second, speakers=1):
    references = [Reference(f"s-{n}", text, f"s{n % speakers}") for n, text in enumerate(said)]
    ids = [reference.id for reference in references]
    return compare(*(score_system(references, dict(zip(ids, h, strict=True))) for h in (first, second)))


@pytest.fixture
def systems(garble):
    """References, and a system for each error rate."""

    def make(seed, *rates, utterances=40, vocabulary="abcdef", shortest=0):
        rng = random.Random(seed)
        said = [rng.choices(vocabulary, k=rng.randint(shortest, shortest + 14)) for _ in range(utterances)]
        return [[" ".join(garble(words, rate, vocabulary, rng)) for words in said] for rate in (0, *rates)]

    return make


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("vocabulary", ["abcdef", "天地人山川"], ids=["words", "characters"])
def test_segments_and_z_equal_sc_stats(sctk, systems, seed, vocabulary):
    texts = systems(seed, 0.05 * (seed + 1), 0.2, vocabulary=vocabulary)
    files = [sctk.trn(f"t{k}", {f"s-{n}": t for n, t in enumerate(side)}) for k, side in enumerate(texts)]
    if vocabulary != "abcdef":
        texts = [[text.replace(" ", "") for text in side] for side in texts]
    ours = compare_texts(*texts)
    assert (ours.segments, ours.z) == pytest.approx(sctk.mapsswe(*files), abs=6e-4)
    assert ours.mapsswe_p == pytest.approx(2 * stats.norm.sf(abs(ours.z)))


def test_a_clear_gain_is_better_and_the_reverse_is_worse(systems):
    said, poor, good = systems(0, 0.4, 0.1)
    gain, loss = compare_texts(said, poor, good), compare_texts(said, good, poor)
    assert (gain.verdict, loss.verdict) == ("better", "worse")
    assert gain.interval[0] < gain.difference < gain.interval[1] < 0 < gain.z
    assert loss.difference == -gain.difference


def test_equally_good_systems_are_rarely_told_apart(systems):
    verdicts = [compare_texts(*systems(seed, 0.2, 0.2, utterances=15)).verdict for seed in range(60)]
    assert verdicts.count("inconclusive") >= 54


def test_the_interval_matches_scipys_paired_bootstrap(systems):
    ours = compare_texts(*systems(1, 0.3, 0.2, utterances=100))
    rows = zip(ours.baseline.utterances, ours.other.utterances, strict=True)
    theirs = stats.bootstrap(
        np.array([(b.counts.errors - a.counts.errors, a.counts.length) for a, b in rows]).T,
        lambda added, words, axis: added.sum(axis) / words.sum(axis),
        paired=True,
        method="percentile",
        rng=0,
    )
    assert ours.interval == pytest.approx(tuple(theirs.confidence_interval), abs=0.003)


def test_a_gain_for_one_speaker_among_many_is_inconclusive():
    said = ["a b c"] * 400
    poor = ["a x c" if n % 20 == 0 else "x b c" if n == 1 else "a b c" for n in range(400)]
    good = ["x b c" if n == 1 else "a b c" for n in range(400)]
    many, one = compare_texts(said, poor, good, speakers=20), compare_texts(said, poor, good)
    assert (many.resampled, many.verdict) == ("speakers", "inconclusive")
    assert (one.resampled, one.verdict) == ("utterances", "better")


def test_one_long_recording_is_judged_by_its_segments(systems):
    result = compare_texts(*systems(0, 0.3, 0.05, utterances=1, shortest=400))
    assert (result.resampled, result.verdict) == ("segments", "better")
    assert result.interval[0] < result.difference < result.interval[1] < 0


@pytest.mark.parametrize(
    ("said", "first", "second"),
    [
        (["a b"] * 9, ["a b"] * 9, ["a b"] * 9),
        (["a b"] * 9, ["a x"] * 9, ["a x"] * 9),
        (["a b c"], ["x y z"], ["a b c"]),
        (["a b c"] * 2, ["x y z", "x y c"], ["a b c"] * 2),
        ([""], ["a"], [""]),
    ],
    ids=["no errors", "same errors", "one utterance", "two segments", "no words"],
)
def test_too_little_evidence_is_inconclusive_and_still_valid_json(said, first, second):
    result = json.loads(json.dumps(compare_texts(said, first, second).to_json(), allow_nan=False))
    assert result["verdict"] == "inconclusive"
    assert 0 < result["bootstrap_p"] <= 1 and 0 < result["mapsswe_p"] <= 1


def test_the_same_gain_in_every_segment_gets_the_sign_test(sctk):
    texts = ["a b"] * 10, ["a x"] * 10, ["a b"] * 10
    files = [sctk.trn(f"t{k}", {f"s-{n}": t for n, t in enumerate(side)}) for k, side in enumerate(texts)]
    result = compare_texts(*texts)
    assert (result.segments, result.z) == sctk.mapsswe(*files)
    assert result.mapsswe_p == pytest.approx(stats.binomtest(10, 10).pvalue)
    assert result.verdict == "better"


def test_utterances_pair_by_id_and_the_result_repeats(systems):
    said, first, second = ({str(n): t for n, t in enumerate(side)} for side in systems(2, 0.3, 0.25))
    references = [Reference(*row) for row in said.items()]
    baseline = score_system(references, first)
    results = [compare(baseline, score_system(order, second)) for order in (references, references[::-1])]
    assert results[0].to_json() == results[1].to_json()


def test_scores_of_different_references_or_normalizers_are_refused():
    one = score_system([Reference("a", "yes")], {"a": "no"})
    for text, normalizer in [("maybe", "default"), ("yes", "none")]:
        with pytest.raises(VoicefitError, match="same references"):
            compare(one, score_system([Reference("a", text)], {"a": "no"}, normalizer))
