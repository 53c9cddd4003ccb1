import pytest

from voicefit.report.summary import SetResult
from voicefit.runs.result import caveats, summarise
from voicefit.scoring import Reference, compare, score_system

REFERENCES = [Reference(str(index), "one two three") for index in range(40)]


def result(base_errors, adapted_errors, name="test", wrong="one to three"):
    base, adapted = (
        score_system(REFERENCES, {row.id: wrong if int(row.id) < errors else row.text for row in REFERENCES})
        for errors in (base_errors, adapted_errors)
    )
    return SetResult(name, "test", 40, base, adapted, compare(base, adapted))


@pytest.mark.parametrize(
    ("base", "adapted", "ending"),
    [
        (30, 3, "fell from 25.0% to 2.5%, which is more than chance."),
        (3, 30, "rose from 2.5% to 25.0%, which is more than chance. Keep using the base."),
        (3, 4, "though that may be chance. Keep using the base."),
        (4, 3, "which may be chance. More test speech would tell."),
        (0, 0, "which may be chance. More test speech would tell."),
    ],
)
def test_only_a_significant_gain_is_called_one(base, adapted, ending):
    assert summarise([result(base, adapted)]).endswith(ending)


def test_a_loss_on_another_set_is_said_in_the_same_breath():
    assert summarise([result(30, 3), result(3, 30, "general")]).endswith(
        "On general it rose from 2.5% to 25.0%."
    )


def test_a_loss_that_is_not_proven_is_said_too():
    assert summarise([result(30, 3), result(10, 12, "general")]).endswith(
        "to 10.0%, though that may be chance."
    )


def heard(rows, role="test"):
    """Rows of (said, heard by the base, heard with the adapter), twenty times over."""
    references = [Reference(str(index), row[0]) for index, row in enumerate(rows * 20)]
    base, adapted = (
        score_system(references, {str(index): row[side] for index, row in enumerate(rows * 20)})
        for side in (1, 2)
    )
    return SetResult(role, role, len(references), base, adapted, compare(base, adapted))


RETAINED = heard([("So, it is.",) * 3], "retain")


@pytest.mark.parametrize(
    ("language", "rows", "said"),
    [
        ("en", [("one two three", "1, 2, 3.", "one two three")], "The gain is only"),
        ("en", [("one two three", "123", "one two three")], "The gain is only"),
        ("nl", [("er zijn vijfentwintig", "er zijn 25", "er zijn vijfentwintig")], "The gain is only"),
        ("hu", [("három alma", "3 alma", "három alma"), ("jó nap",) * 3], "The gain is only"),
        ("en", [("three", "3", "three"), ("a cat", "a hat", "a cat")], "Part of the gain is only"),
        ("en", [("three", "7", "three")], None),
        ("en", [("a cat", "a hat", "a cat")], None),
    ],
)
def test_a_gain_that_is_only_in_how_numbers_are_written_is_called_that(language, rows, said):
    found = caveats([heard(rows), RETAINED], language)
    assert [text.partition(" in how numbers")[0] for text in found] == ([said] if said else [])


def test_untested_voices_and_a_text_that_is_still_wrong_are_said():
    wrong, untested = caveats([heard([("a b c", "x y z", "a y z")])], "en")
    assert "still mostly wrong: 67 errors in 100 words" in wrong
    assert "--retain" in untested


def test_lost_punctuation_is_said_though_no_word_is_wrong():
    lost = heard([("SO WHERE IS ANNA", "So, where is Anna?", "So where is anna.")], "retain")
    (said,) = caveats([result(30, 3), lost], "en")
    assert "0 commas for the base's 20, 0 question marks for the base's 20, 0 inner capitals" in said
