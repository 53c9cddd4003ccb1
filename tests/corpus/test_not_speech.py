"""Text that was not said never becomes a transcript in silence."""

import json

import pytest

from voicefit.corpus import read_corpus, require_clean


@pytest.fixture
def beside(put, tmp_path):
    """The corpus of one clip with this in the file beside it."""

    def read(content):
        put("take_07.wav")
        put("take_07.txt", content)
        return read_corpus(tmp_path)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "10:30 is fine",
        "1999 2000 were good years",
        "0 1 2 3",
        "0 800 123 456",
        "2027-05-04",
        "42",
        "Note: bring a coat",
        "He said: go.\nSo we went,\nat 10:30.",
        "The answer is\n42",
        "I start at nine\nand end at five",
        "3.5 or 4.5 litres",
        "he/she went to example.com",
        "open the file notes.txt",
        "[noise] close <unk> it (laughs) [clears throat]",
        "[cough]",
        "Question: who?\nAnswer: me.",
        "Super Bowl XXX was close",
        "go to xxx.example.com",
        "copy and/or print report.pdf",
        "one\ttwo",
        "我们走吧\n好",
    ],
)
def test_speech_that_resembles_something_else_is_kept_whole(beside, text):
    corpus = beside(text)
    assert (corpus.utterances[0].text, corpus.faults) == (" ".join(text.split()), ())


@pytest.mark.parametrize(
    ("content", "left_out"),
    [
        ("0 14415 We walked.", None),
        ("take_07 We walked.", None),
        ("We walked. (take_07)", None),
        ("We walked. [as in a stroll]", "as in a stroll"),
        ("We walked.\n26/06/2015 15:12:44\nUXTD_01M,\n", "26/06/2015"),
        ("We walked.\n6/26/2015 3:12:44 PM", "PM"),
        ("Friday, 26 June 2015\nWe walked.", "June"),
        ("We walked.\nID 0042", "0042"),
        ("take_07.wav\tWe walked.", None),
        ("Transcript: We walked.", None),
        ("Speaker 1: We walked.", "Speaker 1"),
        ("*CHI:\tWe walked.", "CHI"),
        ("Anna Berg  0:03\nWe walked.\n\nTranscribed by https://example.com", "Anna Berg"),
        ("We walked.\nMon Mar  4 10:22:01 2021", "Mar"),
        ("We walked.\n12.03.2019 14:05 Anna", "Anna"),
        ("take_07\nWe walked.", "take_07"),
        ("Speaker: Anna\nDate: today\nWe walked.", "Anna"),
        ("Text:  We walked.\nConf:  4\n\nWORD START END\nWE 0.1 0.3", "Conf"),
        ("We walked.\n0.10 0.35 we\n0.35 0.90 walked", "0.10"),
        ("We walked.\n0 3050 h#\n3050 4559 w", "3050"),
    ],
)
def test_what_stands_beside_a_prompt_is_left_out(beside, content, left_out):
    corpus = beside(content)
    assert [row.text for row in require_clean(corpus)] == ["We walked."]
    assert [left_out in fault.message for fault in corpus.faults] == [True] * bool(left_out)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("0.00 1.52 We walked.", "timed labels"),
        ("0 2500 sil\n2500 4000 ah", "timed labels"),
        ("0.5,1.2,We walked.", "timed labels"),
        ("#\n0.2 125 pau\n0.3 125 w", "not speech"),
        ("0 2500000 sil", "timed labels"),
        ("[00:01.5] We walked.", "times"),
        ("00:00:01 We walked.", "times"),
        ("0:01\nWe walked.\n0:04\nThen we ran.", "times"),
        ("1\n00:00:01,000 --> 00:00:02,000\nWe walked.", "times"),
        ("Anna: We walked.\nTom: We ran.", "speakers' names"),
        ("word\tscore\nwe\t3\nwalked\t4", "a table"),
        ("anna,1,we walked\ntom,2,we ran", "a table"),
        ("anna|happy|we walked", "a table"),
        ('{"text": "We walked."}', "another format"),
        ("We walked.\n26/06/2015\nAnna Berg", "not speech, '26/06/2015'"),
    ],
)
def test_a_file_whose_words_cannot_be_told_from_the_rest_is_a_bad_row(beside, content, cause):
    corpus = beside(content)
    assert not corpus.utterances
    assert [(fault.severity, cause in fault.message) for fault in corpus.faults] == [("error", True)]


@pytest.mark.parametrize(
    "text",
    [
        "[say Ah-P-Eee repeatedly]",
        "input/images/12.jpg",
        "C:\\My pictures\\cat.PNG",
        "xxx",
        "XXX xxx.",
        "we xxx home",
        "<DISCARD>",
        "<NO_SIGNAL>",
        "(*)",
        "...",
        "[inaudible]",
    ],
)
def test_an_instruction_a_path_or_a_code_leaves_the_clip_unlabelled_in_any_format(beside, put, text):
    for corpus in (beside(text), read_corpus(put("m.csv", f"path,text\na.wav,{text}\n"))):
        assert [row.text for row in corpus.utterances] == [None]
        assert [fault.kind for fault in corpus.faults] == ["not-speech"]


@pytest.mark.parametrize("times", ["0.0 1.5", "0 14415", "[00:00:01]"])
def test_times_in_a_list_of_ids_are_not_taken_for_words(put, times):
    corpus = read_corpus(put("list.txt", f"a.wav {times} go on\n"))
    assert (corpus.utterances[0].text, corpus.faults[0].kind) == (None, "not-speech")


def test_a_manifest_that_voicefit_wrote_keeps_every_row_and_text(put):
    texts = ["xxx", "<unk>", "...", "ignore_time_segment_in_scoring", "go"]
    columns = {"session_id": "s1", "words": "two"}  # which SegLST has too
    rows = [
        {"id": str(n), "audio_filepath": f"{n}.wav", "text": text} | columns for n, text in enumerate(texts)
    ]
    corpus = read_corpus(put("m.jsonl", "\n".join(map(json.dumps, rows))))
    assert [(row.text, row.tags) for row in require_clean(corpus)] == [(text, columns) for text in texts]
    assert [(fault.kind, fault.origin.row) for fault in corpus.faults] == [
        ("not-speech", n) for n in (1, 2, 3, 4)
    ]


def test_a_stretch_that_nist_marks_as_not_transcribed_is_left_out_in_any_format(put):
    corpus = read_corpus(put("m.csv", "path,text\na.wav,ignore_time_segment_in_scoring\nb.wav,go\n"))
    assert ([row.text for row in corpus.utterances], corpus.faults[0].origin.row) == (["go"], 2)
