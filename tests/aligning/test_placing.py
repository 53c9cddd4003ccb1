"""Made-up transcripts of made-up phrases, so that the right answer is known and no model is needed."""

import numpy as np
import pytest

from voicefit.aligning.candidates import ScriptIndex
from voicefit.aligning.forced import forced_odds
from voicefit.aligning.placing import HeardPhrase, Placement, Placer
from voicefit.aligning.script import Script
from voicefit.aligning.spans import mismatches_of, stretches_of
from voicefit.audio.phrases import Phrase


def sentences(count, seed=0):
    rng = np.random.default_rng(seed)

    def word():
        return "".join(
            rng.choice(list("bdfgklmnprst")) + rng.choice(list("aeiou")) for _ in range(rng.integers(1, 4))
        )

    return [" ".join(word() for _ in range(rng.integers(4, 10))) + "." for _ in range(count)]


def aligned(said, written, transcripts=None, can_judge=False):
    """Each phrase starts 5 s after the one before. Gives the kept texts by phrase, and the mismatches."""
    script = Script.of(" ".join(written))
    words = (0, len(script.words))
    heard = [
        HeardPhrase(
            Phrase(5.0 * at, 5.0 * at + 4, len(text) / 15), (transcripts or said)[at], "en", words, -0.2
        )
        for at, text in enumerate(said)
    ]

    def judge(asked):
        def odds(at, own):
            return can_judge * (8.0 if script.text(*own) == said[at] else -3.0)

        return {at: np.array([odds(at, own) for own in ranges]) for at, ranges in asked.items()}

    index = ScriptIndex(script, ["en"] * len(script.words), len(heard))
    stretches = list(stretches_of(heard, list(Placer(index, heard, {}, judge).place()), script, 30))
    kept = {each.phrases[0]: script.text(*each.words) for each in stretches if not each.fault}
    return kept, list(mismatches_of(heard, range(len(heard)), words, stretches, script))


def test_each_kind_of_mismatch_is_listed_at_its_time_and_the_rest_is_kept():
    said, others = sentences(24), sentences(6, seed=1)
    written = [*said[:4], *others[:4], *said[4:8], *said[10:13], others[4], *said[14:18], *said[19:]]
    said[18] = " ".join(said[19].split()[:3])
    kept, mismatches = aligned(said, written, can_judge=True)
    assert kept == {at: text for at, text in enumerate(said) if at not in (8, 9, 13, 18)}
    assert [(each.kind, each.start_s, each.end_s, each.text) for each in mismatches] == [
        ("not-said", 19, 19, " ".join(others[:4])),
        ("not-in-script", 40, 49, ""),
        ("differs", 65, 69, others[4]),
        ("restart", 90, 94, ""),
    ]


def test_two_chapters_are_found_in_a_book_across_several_windows():
    book = sentences(1500)
    said = [*book[400:560], *book[1100:1260]]
    kept, mismatches = aligned(said, book)
    assert kept == dict(enumerate(said))
    assert [each.kind for each in mismatches] == ["not-said"] * 3


def test_a_voice_with_useless_transcripts_is_aligned_by_the_models_judgement_and_only_so():
    said = sentences(60)
    written, useless = [*said[:20], *said[22:40], *sentences(1, seed=1), *said[40:]], sentences(60, seed=2)
    assert aligned(said, written, useless)[0] == {}
    kept, _ = aligned(said, written, useless, can_judge=True)
    assert kept.items() <= dict(enumerate(said)).items()
    assert len(kept) >= 50


@pytest.mark.parametrize("unsaid", ["Zuxo hicy wevoj.", "Jy xuc."])
def test_an_unspoken_sentence_does_not_pass_inside_a_phrase(unsaid):
    first, second, *rest = sentences(12)
    kept, _ = aligned([f"{first} {second}", *rest], [first, unsaid, second, *rest])
    assert list(kept.values()) == rest


@pytest.mark.parametrize(("odds_before", "fault"), [(-2, "unsure"), (2, None)])
def test_weak_evidence_is_enough_only_beside_words_that_have_some(odds_before, fault):
    heard = [HeardPhrase(Phrase(at, at + 1, 1), "", "en", (0, 4)) for at in range(2)]
    placed = [Placement(0, 2, odds_before, True, True), Placement(2, 4, 4, True, True)]
    assert [each.fault for each in stretches_of(heard, placed, Script.of("Go on. Sit down."), 30)][1] == fault


def test_a_text_that_is_likely_under_any_sound_gains_nothing_by_that():
    rng, texts = np.random.default_rng(0), {at: [f"own {at:02}", f"any {at:02}"] for at in range(20)}

    def losses(at, pooled):
        usual = np.array([5.0 if text.startswith("any") else 40.0 for text in pooled])
        return usual + 3 * at - 8 * (np.array(pooled) == texts[at][0]) + rng.normal(size=len(pooled))

    own, common = np.array(list(forced_odds(losses, texts, dict.fromkeys(texts, 2.0)).values())).T
    assert own.min() > 5
    assert np.median(common) < 0
