from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from voicefit.corpus import Utterance
from voicefit.errors import VoicefitError
from voicefit.selection.filters import matching

ROWS = [
    Utterance("a", Path(), duration_s=2, speaker="007", tags={"Age": 9, "first language": "Hindi"}),
    Utterance("b", Path(), duration_s=4, speaker="7", tags={"Age": "15", "first language": "South Sotho"}),
    Utterance("c", Path(), duration_s=6, speaker="x", tags={"Age": 40.5, "first language": "or", "ok": True}),
    Utterance("d", Path(), duration_s=8, tags={"Age": ""}),
    Utterance("e", Path(), duration_s=9, tags={"age": "08"}),
]


@pytest.mark.parametrize(
    ("expression", "ids"),
    [
        ("age <= 15", "abe"),
        ("AGE<15", "ae"),
        ("age > 9 AND duration < 5", "b"),
        ("age != 9", "bce"),
        ("duration_ms < 5000", "ab"),
        ("age == 15.0", "b"),
        ("speaker = 007", "a"),
        ("speaker_id in (7, X)", "bc"),
        ("speaker not in (7)", "ac"),
        ("first_language = hindi or 'first language' = \"south sotho\"", "ab"),
        ("first_language = 'or'", "c"),
        ("age = 9 or age = 15 and duration > 5", "a"),
        ("(age = 9 or age = 15) and duration > 3", "b"),
        ("ok = true", "c"),
    ],
)
def test_a_filter_picks_its_rows(expression, ids):
    assert "".join(row.id for row in matching(ROWS, expression)) == ids


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("years < 9", "no column 'years'. Its columns are: id, speaker, duration, Age"),
        ("duration > 99", "No clip .* duration holds 2 to 9"),
        ("first_language = dutch", "holds 'hindi', 'or', 'south sotho'"),
        ("speaker < 9", "the speaker 'x' is not a number"),
        ("age < young", "needs a number"),
        ("age", "expected at the end"),
        ("", "a column is expected"),
        ("age < 9 years", "expected at 'years'"),
        ("age = 'nine", "not understood"),
        ("(" * 999, "deep"),
        ("__import__('os').getcwd() = 1", "Cannot read the filter"),
    ],
)
def test_a_bad_filter_is_explained(expression, message):
    with pytest.raises(VoicefitError, match=message):
        matching(ROWS, expression)


@given(st.lists(st.sampled_from(["age", "id", "9", "<", "=", "(", ")", ",", "in", "not", "or", "'", "!"])))
def test_no_filter_fails_in_any_other_way(words):
    with suppress(VoicefitError):
        assert matching(ROWS, " ".join(words))
