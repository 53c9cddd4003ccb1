"""What a study's page says first."""

import re

import pytest

from voicefit.report.study import study_files
from voicefit.report.study_summary import Line, StudySummary, Table
from voicefit.scoring.seeds import PairedTest

BASE = Line("Base", "tiny", [0.4], is_base=True)
GAIN = PairedTest(-0.2, (-0.3, -0.1), 0.001, 0.002)
LOSS = PairedTest(0.1, (0.05, 0.15), 0.001, 0.002)
TIE = PairedTest(0.01, (-0.01, 0.03), 0.3, 0.3)


def row(label, rate, rival=None, test=None, versus_base=GAIN):
    return Line(label, "tiny", [rate], versus_base=versus_base, rival=rival, versus_rival=test)


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([row("a", 0.2), row("b", 0.21, "a", TIE)], "may be chance"),
        ([row("a", 0.21), row("b", 0.2, "a", TIE)], "may be chance"),
        ([row("a", 0.2), row("b", 0.3, "a", LOSS)], "is more than chance"),
        ([row("a", 0.39), row("b", 0.2, "a", GAIN), row("c", 0.21, "a", GAIN)], "was not tested"),
        ([row("a", 0.2)], "is more than chance"),
        ([row("a", 0.41, versus_base=TIE)], "may be chance"),
        ([row("a", 0.2, versus_base=None)], "was not tested"),
    ],
)
def test_the_best_rows_lead_is_not_stated_without_its_test(rows, said):
    table = Table("test", "test", True, "wer", 100, "speakers", [BASE, *rows])
    page = study_files(StudySummary("A study", "default", [table], []))["report.html"]
    assert re.findall(r"That difference ([^.]+)\.", page) == [said]
