import numpy as np
import pytest
from scipy.stats import ttest_ind

from voicefit.scoring import Reference, compare, score_system
from voicefit.scoring.seeds import Tally, holm, paired_over_seeds


def tally(errors):
    return Tally(np.array(errors, float), np.full(len(errors), 10.0), "wer", "utterances")


def between(a, b):
    return paired_over_seeds({0: list(map(tally, a)), 1: list(map(tally, b))}, [(0, 1)])[0, 1]


def test_holm_gives_the_textbook_values():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, 0.9]) == [1, 1]


def test_with_one_seed_it_is_the_paired_bootstrap_of_score():
    rng, references = (
        np.random.default_rng(0),
        [Reference(str(n), "a b c d", str(n % 25)) for n in range(200)],
    )
    a, b = (score_system(references, {r.id: r.text[: 2 * rng.integers(5)] for r in references}) for _ in "ab")
    found, usual = paired_over_seeds({0: [Tally.of(b)], 1: [Tally.of(a)]}, [(0, 1)])[0, 1], compare(a, b)
    assert found.difference == pytest.approx(usual.difference)
    assert found.interval == pytest.approx(usual.interval, abs=0.005)
    assert found.p == pytest.approx(usual.bootstrap_p, abs=0.03)


def test_seeds_are_not_more_test_speech():
    a, b = np.random.default_rng(1).integers(5, size=(2, 60))
    assert between([a] * 9, [b] * 9).interval == pytest.approx(between([a], [b]).interval, abs=0.004)


def test_a_lead_that_one_lucky_seed_gives_is_no_finding():
    usual = np.full(200, 3)
    assert between([usual - 1] * 3, [usual] * 3).verdict == "better"
    assert between([usual - 3, usual, usual], [usual] * 3).verdict == "inconclusive"


def test_a_few_differing_clips_are_no_finding():
    assert between([[0] * 5], [[4] * 5]).verdict == "inconclusive"


def test_among_equal_systems_false_findings_stay_rare():
    rng, pairs = np.random.default_rng(2), [(other, 0) for other in range(1, 9)]
    families = [
        paired_over_seeds({n: [tally(rng.poisson(2, 40))] for n in range(9)}, pairs) for _ in range(25)
    ]
    assert sum(any(test.p < 0.05 for test in family.values()) for family in families) > 4
    assert sum(any(test.verdict != "inconclusive" for test in family.values()) for family in families) <= 3


def test_where_only_the_seeds_vary_it_is_students_t_test():
    a, b = ([np.full(50, level) for level in levels] for levels in ((3.0, 3.2, 3.1), (3.2, 3.4, 3.3)))
    assert between(a, b).p == pytest.approx(ttest_ind([3.0, 3.2, 3.1], [3.2, 3.4, 3.3]).pvalue, abs=0.01)
