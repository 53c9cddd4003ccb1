import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from voicefit.errors import VoicefitError
from voicefit.models.alphabet import Alphabet

CAPITALS = Alphabet(("", " ", "'", *string.ascii_uppercase), blank=0)
SMALL = Alphabet(("", " ", *string.ascii_lowercase), blank=0)
WRITTEN = Alphabet(("", " ", *".,'é", *string.ascii_letters), blank=0)


@pytest.mark.parametrize(
    ("alphabet", "text", "fitted"),
    [
        (CAPITALS, "Well, I don’t know.", "WELL I DON'T KNOW"),
        (CAPITALS, "A well-known  place—here!", "A WELL KNOWN PLACE HERE"),
        (CAPITALS, "Straße, cafe\u0301", "STRAßE CAFÉ"),
        (SMALL, "Pay 3.5% at 10:30.", "pay 3.5% at 10:30"),
        (SMALL, "'Don't' hy\u00adphen", "don't hyphen"),
        (SMALL.extended("ı"), "Işık İyi", "ışık iyi"),
        (WRITTEN, "Één, “Two”?", "één, Two"),
        (Alphabet(("", *"今日は"), blank=0), "今日、は。", "今日は"),
    ],
)
def test_only_case_and_punctuation_that_the_base_lacks_are_dropped(alphabet, text, fitted):
    assert alphabet.fit(text) == fitted


def test_a_point_added_for_numbers_does_not_bring_back_full_stops():
    wider = SMALL.extended(SMALL.missing(["3.5"]))
    assert wider.fit("It is 3.5.") == "it is 3.5"


@given(st.sampled_from([CAPITALS, SMALL, WRITTEN]), st.text("abZ é'’.,-1ßσς日ж\t|▁<>", max_size=20))
def test_an_extended_alphabet_writes_every_letter_and_digit(alphabet, text):
    wider = alphabet.extended(alphabet.missing([text]))
    written = "".join(wider.symbols[row] for row in wider.encode(text))
    assert [c.casefold() for c in written if c.isalnum()] == [c.casefold() for c in text if c.isalnum()]


def test_an_unknown_character_is_named_and_never_becomes_unk():
    with pytest.raises(VoicefitError, match="cannot write '7', 'É'"):
        CAPITALS.encode("Café 7")
