import pytest

from voicefit.report.summary import SetResult
from voicefit.runs.result import spelling_notes, summarise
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


def test_a_gain_from_spelling_numbers_is_pointed_out():
    assert "writes numbers as digits" in spelling_notes([result(30, 0, wrong="1 2 3")])[0]
    assert spelling_notes([result(30, 0)]) == []
