import pytest
from hypothesis import given
from hypothesis import strategies as st
from report.made_up import RIGHT, WRONG, page, result, section, summary

from voicefit.report.examples import MOST_COLUMNS, example, example_groups
from voicefit.scoring import Reference, score_system


def aligned(said, *heard):
    return example([score_system([Reference("u", said)], {"u": h}, "none").utterances[0] for h in heard])


def rows(shown):
    return [[cell.text for cell in row] for row in zip(*shown.columns, strict=True)]


sentences = st.lists(st.sampled_from(["red", "green", "blue", "grey"]), min_size=1, max_size=5)


@given(sentences, sentences, sentences)
def test_each_row_spells_its_transcript_and_marks_each_error_once(said, base, adapted):
    shown = aligned(*map(" ".join, (said, base, adapted)))
    assert [[word for word in row if word] for row in rows(shown)] == [said, base, adapted]
    marked = [sum(bool(cell.mark) for cell in row) for row in zip(*shown.columns, strict=True)]
    assert marked == [0, *shown.errors]


def test_fixed_and_broken_clips_are_counted_and_ranked_by_change():
    scored = result(
        [(RIGHT, WRONG, RIGHT)] * 7 + [(RIGHT, "", RIGHT), (RIGHT, RIGHT, WRONG), (RIGHT, WRONG, WRONG)]
    )
    fixed, broke = example_groups(scored)
    assert (fixed.total, fixed.examples[0].id, fixed.examples[0].errors) == (8, "u7", (4, 0))
    assert (broke.total, [shown.id for shown in broke.examples]) == (1, ["u8"])


def test_the_page_marks_each_kind_of_error_in_its_column():
    scored = result([("we saw the red cat", "so we saw red hat", "we saw the red cat")])
    columns = section(page(summary(scored)), "examples").find(".//div[@class='aligned']")
    assert [(column[0].text, column[1].text, column[1].get("class")) for column in columns] == [
        (None, "so", "insertion"),
        ("we", "we", None),
        ("saw", "saw", None),
        ("the", None, "deletion"),
        ("red", "red", None),
        ("cat", "hat", "substitution"),
    ]


@pytest.mark.parametrize("where", [0, 1500, 2999])
def test_a_long_utterance_shows_the_stretch_that_changed(where):
    said = [f"w{i}" for i in range(3000)]
    base, adapted = list(said), list(said)
    base[700:705] = adapted[700:705] = ["both"] * 5
    base[where] = "misheard"
    shown = aligned(*map(" ".join, (said, base, adapted)))
    assert len(shown.columns) == MOST_COLUMNS["wer"]
    assert "misheard" in rows(shown)[1]
    assert (shown.cut_before, shown.cut_after) == (where > 0, where < 2999)


def test_a_loop_is_counted_instead_of_spelled_out():
    shown = aligned("good night", "good" + " la" * 400 + " night", "good night")
    assert rows(shown)[1] == ["good", "la", "la", "la", "la", "(396 more)", "night"]
    assert shown.errors == (400, 0)


def test_words_invented_on_silence_are_shown():
    assert rows(aligned("", "thank you", "")) == [["", ""], ["thank", "you"], ["", ""]]


def test_direction_follows_what_was_said():
    assert aligned("12 שלום עולם", "thank you", "שלום").right_to_left
    assert not aligned("hello world", "שלום", "hello").right_to_left


def test_an_unspaced_script_aligns_by_letter_with_its_marks():
    shown = aligned("วันนี้ดี", "วันนีดี", "วันนี้ดี")
    assert rows(shown)[0] == ["วั", "น", "นี้", "ดี"]
    assert [column[1].mark for column in shown.columns] == ["", "", "substitution", ""]
