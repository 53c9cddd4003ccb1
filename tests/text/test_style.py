import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from voicefit.errors import VoicefitError
from voicefit.text import normalizer, restyle


def auto(texts, language="en"):
    return restyle(texts, [language] * len(texts), "auto")


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("THEN I SAID I'M HERE", "en", "Then I said I'm here."),
        ("then i said i’ll go", None, "Then I said I’ll go."),
        ("ZERO", "en", "Zero."),
        ("IS IT? YES, IT IS!", "en", "Is it? Yes, it is!"),
        ("[noise] hello <unk> there", "en", "[noise] Hello <unk> there."),
        ("3 cats", "en", "3 cats."),
        ("the b-", "en", "The b-"),
        ("TUTTI I GIORNI", "it", "Tutti i giorni."),
        ("İYİ KIZ", "tr", "İyi kız."),
        ("ijs is koud", "nl", "IJs is koud."),
        ("'s ochtends vroeg", "nl", "'s Ochtends vroeg."),
        ("ПРИВЕТ МИР", "ru", "Привет мир."),
        ("ΚΑΛΟΣ ΦΙΛΟΣ", "el", "Καλος φιλος."),
    ],
)
def test_plain_rows_become_sentences(text, language, expected):
    assert auto([text], language) == [expected]


@pytest.mark.parametrize("style", ["auto", "sentence"])
def test_uncased_scripts_and_silence_are_unharmed(style):
    texts = ["", " ", "你好", "我用 GPS", "नमस्ते", "გამარჯობა", "[noise]", "42"]
    assert restyle(texts, [None] * len(texts), style) == texts


def test_acronyms_and_shouts_in_a_cased_corpus_stay():
    texts = ["Hello there", "OK", "NASA", "BBC NEWS", "STOP THAT RIGHT NOW!", "yes"]
    assert auto(texts) == texts


def test_sentence_fragments_among_subtitles_stay():
    texts = ["We left early."] * 9 + ["and then we went"]
    assert auto(texts) == texts


def test_a_mixed_manifest_is_restyled_row_by_row():
    texts = ["YES I LIKE IT", "Ask Maria.", "NASA", "GOOD JOB", "YES", "we went home"]
    assert auto(texts) == ["Yes I like it.", "Ask Maria.", "NASA", "Good job.", "Yes.", "We went home."]


def test_a_corpus_of_single_words_is_restyled_beside_a_cased_one():
    assert set(auto(["SEVEN"] * 30 + ["Ask Maria."] * 60)) == {"Seven.", "Ask Maria."}


def test_keep_and_sentence_override_the_guess():
    texts = ["ask Maria", "NASA"]
    assert restyle(texts, ["en"] * 2, "keep") == texts
    assert restyle(texts, ["en"] * 2, "sentence") == ["Ask Maria.", "Nasa."]
    with pytest.raises(VoicefitError, match="auto, keep, sentence"):
        restyle(texts, ["en"] * 2, "title")


@given(
    st.lists(st.text("aiéж' -.,?3", max_size=20).flatmap(lambda t: st.sampled_from([t, t.upper()]))),
    st.sampled_from(["auto", "sentence"]),
)
def test_the_words_never_change(texts, style):
    words = normalizer("verbatim")
    assert list(map(words, restyle(texts, [None] * len(texts), style))) == list(map(words, texts))


def test_real_corpora_mixed_together_each_get_what_they_need(data):
    children, dutch = (
        [json.loads(line)["text"] for line in (data / name).read_text().splitlines()]
        for name in ("speechocean762/children-train.jsonl", "dutch-one-speaker/train.jsonl")
    )
    styled = restyle(dutch + children, ["nl"] * len(dutch) + ["en"] * len(children), "auto")
    assert styled[: len(dutch)] == dutch
    assert all(text.endswith(".") and text[0].isupper() for text in styled[len(dutch) :])
