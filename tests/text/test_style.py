import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from voicefit.errors import VoicefitError
from voicefit.text import normalizer, restyle, split_words
from voicefit.text.style import count_marks, lack_typography, with_typography_of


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


@pytest.mark.parametrize(
    ("transcript", "label", "expected"),
    [
        ("Where did John go?", "Where did john go.", "Where did John go?"),
        ("Well, wear did John goes?", "Well where did john go.", "Well, where did John go?"),
        ("Yes. I know, Tom.", "Yes we know it.", "Yes. We know, it."),
        ("The cat sat.", "Look the cat sat.", "Look the cat sat."),
        ("and then he", "and then she", "and then she"),
        ("So it ends.", "so it goes", "so it goes"),  # a span that stops inside a sentence
        ("It is 3, 5.", "It is 3 5.", "It is 3, 5."),
        ("", "Nothing heard.", "Nothing heard."),
        ("你好，你是谁？", "你好你是谁", "你好，你是谁？"),
        ("نعم، هل أنت هنا؟", "نعم هل أنت هنا", "نعم، هل أنت هنا؟"),
    ],
)
def test_a_label_takes_a_transcripts_typography_and_keeps_its_words(transcript, label, expected):
    assert with_typography_of(transcript, label, "en") == expected


PIECES = st.sampled_from(["a", "Ab", "ß", "ij", "ı", "3", "I", ",", ".", "?", "'", " ", "  ", "你", "[uh]"])


@given(st.lists(PIECES).map("".join), st.lists(PIECES).map("".join))
def test_no_transcript_changes_a_word_of_a_label(transcript, label):
    before, after = (
        normalizer("default")(text) for text in (label, with_typography_of(transcript, label, "nl"))
    )
    assert split_words(after) == split_words(before)


@pytest.mark.parametrize(
    ("text", "lacks"),
    [("Where is Anna", True), ("where, anna?", True), ("你好", True), ("Where is Anna?", False)],
)
def test_a_corpus_with_no_marks_or_no_capitals_is_known(text, lacks):
    assert lack_typography([text] * 30 + ["One, two."]) == lacks


def test_marks_are_counted_outside_numbers_and_capitals_inside_sentences():
    counts = count_marks(["Well, I met Anna at 3.30. Did NASA pay 1,000?", "Yes"])
    assert counts == {"commas": 1, "full_stops": 1, "question_marks": 1, "inner_capitals": 1}
