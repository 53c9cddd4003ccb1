import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import matplotlib
import pytest
from report.made_up import RIGHT, WRONG, ending, page, result, section, summary, text

from voicefit.corpus import Fault, Origin
from voicefit.report import SetSummary, render_run
from voicefit.report.wording import megabytes, shorten, signed

pytestmark = pytest.mark.filterwarnings("error")


def chart_texts(element):
    return [text(label) for label in element.findall(".//svg//text")]


@pytest.mark.parametrize("verdict", ["better", "inconclusive", "worse"])
def test_the_verdict_comes_first_and_only_a_win_looks_like_one(verdict):
    tree = page(summary(ending(verdict)))
    top = tree.find(".//main")[0]
    assert top.get("class").split() == ["verdict", verdict]
    assert ("helped" in text(top)) == (verdict == "better")
    assert any("better" in e.get("class", "").split() for e in tree.iter()) == (verdict == "better")


def test_a_loss_on_another_set_is_flagged_beside_the_verdict():
    others = (
        ending("worse", name="adults"),
        ending("inconclusive", name="teens"),
        ending("worse", name="general", role="retain"),
    )
    tree = page(summary(ending("better"), *others))
    top = text(section(tree, "verdict"))
    assert "at a cost" in top
    assert "worse on adults: WER rose from 0.0% to 25.0%" in top
    assert "worse on general" in top
    assert "teens" not in top
    assert len(section(tree, "results").findall("table/tbody/tr")) == 4


def test_a_row_gives_rates_intervals_change_and_both_tests():
    scored = result([(RIGHT, "a hat sat down", WRONG)] * 12)
    row = section(page(summary(scored)), "results").find("table/tbody/tr")
    assert {cell.get("data-label"): text(cell) for cell in row.iter("td")} == {
        "Base": "50.0% 50.0% to 50.0%",
        "Adapted": "25.0% 25.0% to 25.0%",
        "Change": "−25.0 points −25.0 to −25.0",
        "Relative": "−50.0%",
        "Bootstrap p": "< 0.001 over utterances",
        "MAPSSWE p": "< 0.001 12 segments",
        None: "Better",
    }


def test_a_model_from_scratch_has_scores_and_no_base():
    scored = ending("worse", speakers=["ann", "bo"])
    run = summary(replace(scored, base=None, comparison=None), dev_curve=[(0, 1.0), (5, 0.4)])
    shown = text(page(run).find(".//main"))
    assert "No base to compare with" in shown
    assert "25.0%" in shown
    assert not re.search("Base|Adapted|Worse|Better|None", shown)


def test_the_chosen_checkpoint_is_marked_and_a_long_run_stays_small():
    losses = [(step, 1 + step % 7) for step in range(1, 50_001)]
    run = summary(ending("better"), losses=losses, dev_curve=[(0, 0.5), (30_000, 0.2)], chosen_step=30_000)
    learning = section(page(run), "learning")
    assert chart_texts(learning).count("Chosen: step 30,000") == 2
    assert sum(len(path.get("d")) for path in learning.iter("path")) < 10_000


@pytest.mark.parametrize(
    ("count", "paired", "named"), [(1, True, 1), (32, True, 32), (500, True, 0), (500, False, 0)]
)
def test_every_speaker_is_listed_and_a_few_are_named_in_the_chart(count, paired, named):
    names = [f"speaker{i}" for i in range(count)]
    scored = result([(RIGHT, RIGHT, WRONG)] + [(RIGHT, WRONG, RIGHT)] * (count - 1), speakers=names)
    if not paired:
        scored = replace(scored, base=None, comparison=None)
    speakers = section(page(summary(scored)), "speakers")
    rows = {text(row[0]): [text(cell) for cell in row[1:]] for row in speakers.findall(".//tbody/tr")}
    assert sorted(rows) == sorted(names)
    assert rows["speaker0"] == (["1", "0.0%", "25.0%", "+25.0"] if paired else ["1", "25.0%"])
    assert len(set(chart_texts(speakers)) & set(names)) == named
    assert ("More errors" in chart_texts(speakers)) == paired


def test_users_text_stays_text_and_the_page_loads_nothing():
    odd = '"><script>x</script><img src=x>{{ 7*7 }}'
    names = ["$\\frac{$ <b>&", "山田 太郎", "ليلى", "हिन्दी", "</svg><i>"]
    scored = result([(odd, "a", odd), (odd, odd, "<i>b")] * 3, name=odd, speakers=names)
    fault = Fault("error", odd, odd, Origin(Path(odd), 2), odd)
    run = summary(
        scored,
        ending("worse", name="$a$"),
        losses=[(1, 2.0)],
        data=[SetSummary(odd, odd, 1, 2.0, 1)],
        facts=[(odd, odd)],
        notes=[odd],
        warnings=[fault],
        skipped=[fault],
        recipe={odd: odd},
    )
    tree = page(replace(run, base=odd, method=odd, verdict_text=odd))
    assert not {element.tag for element in tree.iter()} & {"script", "img", "i", "link", "image"}
    assert {*names, "$a$"} <= set(chart_texts(tree))
    assert odd in text(section(tree, "verdict"))
    assert odd in text(section(tree, "skipped"))

    ids = [element.get("id") for element in tree.iter() if element.get("id")]
    links = {value for e in tree.iter() for key, value in e.items() if key.endswith(("href", "src"))}
    assert len(ids) == len(set(ids))
    assert links <= {f"#{id}" for id in ids}
    policy = tree.find(".//meta[@http-equiv='Content-Security-Policy']").get("content")
    assert policy.startswith("default-src 'none'")
    assert "script" not in policy


def test_a_name_that_is_not_unicode_still_gives_a_page_that_can_be_saved():
    assert b"caf?" in render_run(summary(ending("better", name="caf\udce9"))).encode()


def test_all_faults_are_listed_and_only_a_long_list_is_folded():
    many = [Fault("error", "missing-audio", f"No file {i}.", Origin(Path("a.csv"), i)) for i in range(300)]
    one = Fault("error", "empty-text", "No text.", Origin(Path("a.csv"), 7), None)
    tree = page(summary(ending("better"), skipped=[*many, one]))
    lists = section(tree, "skipped").findall("details")
    assert [(len(d.find("ul")), "open" in d.attrib) for d in lists] == [(1, True), (300, False)]
    assert text(lists[1].find("ul")[-1]) == "No file 299. a.csv, row 299"
    assert "300 skipped rows" in text(section(tree, "verdict"))


def test_the_recipe_uses_the_names_that_set_takes():
    run = summary(ending("better"), recipe={"rank": 8, "augment": {"speed": 0.5}, "language": None})
    settings = section(page(run), "recipe").findall("dl/div")
    assert {text(name): text(value) for name, value in settings} == {
        "rank": "8",
        "augment.speed": "0.5",
        "language": "not set",
    }


def test_the_page_neither_depends_on_nor_changes_the_callers_matplotlib_settings():
    run = summary(ending("better"))
    with matplotlib.rc_context({"font.size": 30, "axes.facecolor": "red", "svg.fonttype": "path"}):
        theirs = render_run(run)
        assert (matplotlib.rcParams["font.size"], matplotlib.rcParams["svg.fonttype"]) == (30, "path")
    assert theirs == render_run(run)


def test_a_report_loads_neither_torch_nor_pyplot():
    code = (
        "import sys; from report.made_up import *; render_run(summary(ending('better')));"
        "print({'torch', 'transformers', 'matplotlib.pyplot'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], capture_output=True)
    assert done.stdout.strip() == b"set()", done.stderr


def test_a_small_change_never_reads_as_none():
    assert [signed(x) for x in (0, 0.0002, -0.00004, -0.274)] == ["0.0", "+0.02", "−0.004", "−27.4"]
    assert signed(0.1 + 0.2 - 0.3) == "0.0"
    assert [megabytes(size) for size in (27_000, 2_200_000)] == ["0.03 MB", "2.2 MB"]


def test_a_long_name_keeps_both_ends():
    assert shorten("recordings/2024/speaker-17", 11) == "recor…er-17"
    assert shorten("一二三四五六七八九十", 9) == "一二…九十"


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("/home/Anna Berg/a.wav is also /data/b c/d.wav, row 3", "a.wav is also d.wav, row 3"),
        (r"No file 'C:\Users\anna\a.wav'. See ~/x/y.csv.", "No file 'a.wav'. See y.csv."),
        ("/tmp/a.wav holds 30 kB/s and/or more", "a.wav holds 30 kB/s and/or more"),
        ("openai/whisper-tiny, anna/002.wav, yes / no", "openai/whisper-tiny, anna/002.wav, yes / no"),
    ],
)
def test_absolute_paths_are_cut_to_their_names(said, shown):
    assert text(section(page(summary(ending("better"), notes=[said])), "data")) == f"Data {shown}"


def test_a_faults_own_folders_are_hidden_however_they_are_named():
    origin = Origin(Path("/data/Smith, Dr. Anna/list.csv"), 3)
    fault = Fault("warning", "odd", "See /data/Smith, Dr. Anna/a.wav.", origin)
    assert text(section(page(summary(ending("better"), warnings=[fault])), "warnings")).endswith(
        "See a.wav. list.csv, row 3"
    )


def test_raw_text_marks_and_caveats_are_shown():
    tree = page(
        summary(result([("Where, Anna?", "Wear, Anna?", "Where, Anna?")] * 6), caveats=["<b>Mind</b>"])
    )
    assert "Said Where, Anna? Base Wear, Anna?".replace(" ", "") in text(section(tree, "examples")).replace(
        " ", ""
    )
    assert [text(cell) for cell in section(tree, "text").iter("td")][:5] == ["Reference", "6", "0", "6", "6"]
    assert "<b>Mind</b>" in text(section(tree, "verdict"))
