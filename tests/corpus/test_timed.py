"""Transcripts with times: subtitles, tiers, CHAT, STM, tables and labels."""

import pytest

from voicefit.corpus import read_corpus, require_clean
from voicefit.errors import VoicefitError


def vtt(*cues):
    return "WEBVTT\n\n" + "".join(
        f"00:{n:02}.000 --> 00:{n + 1:02}.000\n{cue}\n\n" for n, cue in enumerate(cues)
    )


def said(corpus):
    return [(row.speaker, row.text) for row in require_clean(corpus)]


def spans(corpus):
    return [(row.offset_s, row.duration_s, row.speaker, row.text) for row in require_clean(corpus)]


@pytest.mark.parametrize(
    ("cue", "text"),
    [
        ("if a < b and c > d", "if a < b and c > d"),
        ("if a <b and c> d", "if a <b and c> d"),
        ('<font color="#fff"><B>loud</B></font><br>and clear', "loud and clear"),
        ("<ruby>東京<rt>とうきょう</rt></ruby>へ<ruby>行<rp>(</rp><rt>い<rp>)</rp></ruby>く", "東京へ行く"),
        ("<lang en-GB><c.a.b>tea</c></lang> &amp; cake&not", "tea & cake&not"),
        (">> over to you", "over to you"),
        ("Note: bring a coat", "Note: bring a coat"),
        ("well-known - and more", "well-known - and more"),
    ],
)
def test_only_markup_is_taken_from_a_cue(put, cue, text):
    assert said(read_corpus(put("a.vtt", vtt(cue)))) == [(None, text)]


@pytest.mark.parametrize(
    ("cues", "expected"),
    [
        (["Anna Berg: Go."], [("Anna Berg", "Go.")]),
        (["Anna: Go.", "Tom: He said: no."], [("Anna", "Go."), ("Tom", "He said: no.")]),
        (
            ["iPad van an: a", "iPad van an: b", "Jo (he/him): c"],
            [("iPad van an", "a"), ("iPad van an", "b"), ("Jo (he/him)", "c")],
        ),
        (["[SPEAKER_00]: a", "b", "c"], [("SPEAKER_00", "a"), (None, "b"), (None, "c")]),
        (["JOHN: Go.", "Now.", "Please."], [("JOHN", "Go."), (None, "Now."), (None, "Please.")]),
        (
            ["Anna Berg: a", "b", "c", "Tom Ito: d"],
            [("Anna Berg", "a"), (None, "b"), (None, "c"), ("Tom Ito", "d")],
        ),
        (["Anna's iPhone: a", "Tom Ito: b"], [("Anna's iPhone", "a"), ("Tom Ito", "b")]),
        (["+1 555 0100: a", "Tom Ito: b"], [("+1 555 0100", "a"), ("Tom Ito", "b")]),
        (["Anna: a\nTom: b", "Anna: c"], [(None, "a b"), ("Anna", "c")]),
        (["Simon says: a", "Simon says: b"], [(None, "Simon says: a"), (None, "Simon says: b")]),
        (["Here is one thing: a"] * 2, [(None, "Here is one thing: a")] * 2),
        (["Dear Tom: a"], [(None, "Dear Tom: a")]),
        (["- ANNA: Go.\n- TOM: No."], [(None, "Go. No.")]),
        (["田中：はい", "鈴木：いいえ"], [("田中", "はい"), ("鈴木", "いいえ")]),
        (["Step One: mix.", "Step Two: bake."], [(None, "Step One: mix."), (None, "Step Two: bake.")]),
        (["He said: go.", "She said: no."], [(None, "He said: go."), (None, "She said: no.")]),
        (
            ["Warning: hot.", "Take care.", "It is 10:30."],
            [(None, "Warning: hot."), (None, "Take care."), (None, "It is 10:30.")],
        ),
    ],
)
def test_a_name_before_a_cue_is_its_speaker(put, cues, expected):
    assert said(read_corpus(put("a.vtt", vtt(*cues)))) == expected


@pytest.mark.parametrize(
    ("cues", "texts"),
    [
        (["one", "one\ntwo", "two\nthree"], ["one", "two", "three"]),
        (["a", "a\nb", "a\nb\nc", "b\nc\nd"], ["a", "b", "c", "d"]),
        (["please", "please close", "please close it"], ["please", "close", "it"]),
        (["No.", "No.", "No."], ["No.", "No.", "No."]),
        (["Go", "Go on", "I will", "Good", "Bye"], ["Go", "Go on", "I will", "Good", "Bye"]),
    ],
)
def test_rolling_captions_give_each_word_once_and_true_repeats_stay(put, cues, texts):
    assert [row.text for row in require_clean(read_corpus(put("a.vtt", vtt(*cues))))] == texts


def test_automatic_captions_lose_the_moment_in_which_a_line_is_held(put):
    cues = (
        "WEBVTT\nKind: captions\n\n00:00.000 --> 00:00.800 align:start\n \nno<00:00.400><c> no</c>\n\n"
        "00:00.800 --> 00:00.810\nno no\n \n\n00:00.810 --> 00:01.500\nno no\nno<00:01.000><c> no</c>\n"
    )
    assert spans(read_corpus(put("a.en.vtt", cues))) == [(0, 0.8, None, "no no"), (0.81, 0.69, None, "no no")]


ONE, THREE = "00:00:00,000 --> 00:00:01,000\none\n", "00:00:02,000 --> 00:00:03,000\nthree\n"


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (f"1\n{ONE}\n2\nlost\n\n3\n{THREE}", 5),
        (f"1\n{ONE}2\nlost\n3\n{THREE}", 4),
        (f"1\nlost\n\n2\n{ONE}\n3\n{THREE}", 1),
        (f"1\n{ONE}\n2\n{THREE}\n3\nlost\n", 9),
        (f"{ONE}\nlost\n\n{THREE}", 4),
        (f"1\n{ONE}\n2\n00:00:01,000 00:00:02,000\nlost\n\n3\n{THREE}", 5),
    ],
)
def test_a_cue_without_times_is_a_bad_row(put, content, line):
    corpus = read_corpus(put("a.srt", content))
    assert [row.text for row in corpus.utterances] == ["one", "three"]
    assert [(fault.severity, fault.origin.row) for fault in corpus.faults] == [("error", line)]


def test_a_cue_with_no_words_is_left_out_and_named(put):
    corpus = read_corpus(put("a.vtt", vtt("[Music]", "♪ ♪", "<silence>", "go")))
    assert said(corpus) == [(None, ""), (None, "go")]
    assert [fault.kind for fault in corpus.faults] == ["not-speech"] * 2


def grid(**tiers):
    lines = [
        'File type = "ooTextFile"',
        'Object class = "TextGrid"',
        "",
        "0",
        "9",
        "<exists>",
        str(len(tiers)),
    ]
    for name, labels in tiers.items():
        lines += ['"IntervalTier"', f'"{name}"', "0", str(len(labels)), str(len(labels))]
        lines += [line for n, label in enumerate(labels) for line in (str(n), str(n + 1), f'"{label}"')]
    return "\n".join(lines) + "\n"


def test_the_labels_of_pauses_are_not_words(put):
    corpus = read_corpus(
        put("a.TextGrid", grid(ort=["sil", "<p:>", "go on", "sp", "#", "{SL}", "<sil>", "silver"]))
    )
    assert (spans(corpus), corpus.faults) == ([(2, 1, None, "go on"), (7, 1, None, "silver")], ())


@pytest.mark.parametrize("tiers", [{"phones": ["g", "o"]}, {"words": ["go"], "phones": ["g"]}])
def test_a_grid_of_phones_or_an_alignment_is_read_only_on_request(put, tiers):
    with pytest.raises(VoicefitError, match="--column text=NAME"):
        read_corpus(put("a.TextGrid", grid(**tiers)))


def elan(
    tiers,
    header='<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/x/my%20talk.wav" MIME_TYPE="audio/x-wav" TIME_ORIGIN="500"/>',
):
    """Each tier is (name, participant, parent, text), and has one annotation."""
    slots = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="t{n}" TIME_VALUE="{1000 * n}"/>' for n in range(len(tiers) + 1)
    )
    body = ""
    for n, (name, who, parent, text) in enumerate(tiers):
        kind, link = (
            ("REF", f'ANNOTATION_REF="a{n - 1}"')
            if parent
            else ("ALIGNABLE", f'TIME_SLOT_REF1="t{n}" TIME_SLOT_REF2="t{n + 1}"')
        )
        value = f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE>"
        note = f'<ANNOTATION><{kind}_ANNOTATION ANNOTATION_ID="a{n}" {link}>{value}</{kind}_ANNOTATION></ANNOTATION>'
        above = f'PARENT_REF="{parent}"' if parent else ""
        body += f'<TIER TIER_ID="{name}" PARTICIPANT="{who}" LINGUISTIC_TYPE_REF="x" {above}>{note}</TIER>'
    body = f"<HEADER>{header}</HEADER><TIME_ORDER>{slots}</TIME_ORDER>{body}"
    return f'<?xml version="1.0"?>\n<ANNOTATION_DOCUMENT>{body}</ANNOTATION_DOCUMENT>'


def test_elan_gives_each_participants_transcript_on_the_linked_recording(put, tmp_path):
    audio = put("my talk.wav")
    tiers = [
        ("A", "anna", "", "salt &amp; pepper"),
        ("A in German", "anna", "A", "Salz und Pfeffer"),
        ("ref@B", "bert", "", "story.001"),
        ("tx@B", "bert", "ref@B", "thanks"),
        ("comments", "", "", "a door slams"),
    ]
    for path in (put("session.eaf", elan(tiers)), tmp_path):
        corpus = read_corpus(path)
        assert spans(corpus) == [(0.5, 1, "anna", "salt & pepper"), (2.5, 1, "bert", "thanks")]
        assert {row.audio for row in corpus.utterances} == {audio}
    assert said(read_corpus(tmp_path, {"text": "A in German"})) == [("anna", "Salz und Pfeffer")]


def test_elan_that_is_unclear_or_cut_short_is_refused(put):
    content = elan([("one", "anna", "", "hi"), ("two", "anna", "", "waves")])
    with pytest.raises(VoicefitError, match="several tiers with text: one, two"):
        read_corpus(put("a.eaf", content))
    with pytest.raises(VoicefitError, match="not a whole ELAN file"):
        read_corpus(put("a.eaf", content[: content.rindex("<TIER")]))


CHAT = "@UTF8\n@Begin\n@Languages:\teng\n@Participants:\tCHI Target_Child, MOT Mother\n@Media:\trec, audio\n{}@End\n"


@pytest.mark.parametrize(
    ("coded", "text"),
    [
        ("&-um I <want the> [//] need the &+b ball@s &=laughs . [+ exc]", "um I want the need the b ball."),
        ("wabbit [: rabbit] [*] 0is (.) go(ing) +...", "wabbit go."),
        (
            "+< ice+cream „ Mickey_Mouse no: ↑yes °soft° &*MOT:mhm ba^nana +/?",
            "ice cream, Mickey Mouse no yes soft banana?",
        ),
        ("no [x 3] ↫b-b↫boy !", "no no no b-b-boy!"),
        ("it's\n\ttwo lines .", "it's two lines."),
    ],
)
def test_chat_gives_what_was_said_without_its_codes(put, coded, text):
    corpus = read_corpus(put("a.cha", CHAT.format(f"*CHI:\t{coded} \x151000_2500\x15\n%com:\ta note\n")))
    assert (spans(corpus), corpus.utterances[0].language) == ([(1, 1.5, "CHI", text)], "en")


def test_chat_names_the_utterances_that_it_cannot_use(put, tmp_path):
    audio = put("media/rec.mp3")
    lines = [
        "*MOT:\ta \x150_900\x15 b . \x15900_2000\x15",
        "*CHI:\t0 [=! cries] . \x151_2\x15",
        "*CHI:\tmy xxx . \x151_2\x15",
        "*CHI:\tno link .",
        "stray",
    ]
    put("transcripts/a.cha", CHAT.format("\n".join(lines) + "\n"))
    corpus = read_corpus(tmp_path)
    assert [(row.audio, row.duration_s, row.text) for row in corpus.utterances] == [(audio, 2, "a b.")]
    assert {fault.origin.row: fault.kind for fault in corpus.faults} == {
        8: "not-speech",
        9: "no-times",
        10: "bad-row",
    }


def test_stm_loses_its_codes_and_keeps_its_optional_words(put):
    lines = "a 1 x 0 1 <o> (%HESITATION) the(2) (uh) (th-) cat\na 1 x 1 2 (%HESITATION)\n"
    assert said(read_corpus(put("ref.stm", lines))) == [("x", "the uh th- cat")]


def test_a_table_of_times_is_the_transcript_of_the_recording_of_its_name(put, tmp_path):
    put("DC_audio_part01/a.wav")
    rows = [
        "Line\tSpkr\tStTime\tContent\tEnTime",
        "1\tint\t0.5\t[Where] was /it/?\t1.5",
        "2\tint\t1.5\t(pause 0.50)\t2",
        "3\tse\t2\t/RD-NAME-2/ knows.\t3",
        '4\tse\t3\t"Here.\t4',
    ]
    put("DC_textfiles/a.txt", "\n".join(rows))
    put("DC_textgrids/a.TextGrid", grid(int=["Where"], se=["Here"]))
    corpus = read_corpus(tmp_path)
    assert spans(corpus) == [(0.5, 1, "int", "Where was it?"), (3, 1, "se", '"Here.')]
    assert [fault.kind for fault in corpus.faults] == ["not-speech", "unread-file"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Start;End;Text\n0,5;1,5;go on\n"),
        ("a.txt", "0.500000\t1.500000\tgo on\n\\\t100.0\t900.0\n"),
        ("a.sbv", "0:00:00.500,0:00:01.500\ngo\non\n"),
        ("a.transcript.vtt", "WEBVTT\n\n1\n00:00.500 --> 00:01.500\ngo on\n"),
        ("a.srt", "1\r\r\n00:00:00,500 --> 00:00:01,500\r\r\ngo\r\r\non\r\r\n"),
        ("all.json", '[{"session_id": "a", "start_time": 0.5, "end_time": 1.5, "words": "go on"}]'),
    ],
)
def test_other_timed_forms_are_read_from_their_path_or_their_folder(put, tmp_path, name, content):
    audio = put("a.wav")
    for path in (put(name, content), tmp_path):
        corpus = read_corpus(path)
        assert (spans(corpus), corpus.utterances[0].audio) == ([(0.5, 1, None, "go on")], audio)


def test_a_table_of_times_keeps_each_rows_language_and_channel(put):
    put("a.wav")
    table = put("a.csv", "id,start,end,text,language,channel\n1,0,1,go on,English,A\n2,0,1,ga door,nl,B\n")
    rows = read_corpus(table).utterances
    assert [(row.language, row.channel) for row in rows] == [("en", 0), ("nl", 1)]
    assert len({row.id for row in rows}) == 2
