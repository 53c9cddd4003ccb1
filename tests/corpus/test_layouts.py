"""Corpora as their makers lay them out. Each case is its files, and the text that each recording must get."""

import json

import pytest

from voicefit.corpus import read_corpus, require_clean, split
from voicefit.errors import VoicefitError

TWO = {"u001.wav": "we walked home", "u002.wav": "close it, please"}
GRID = (
    'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n2\n<exists>\n2\n'
    '"IntervalTier"\n"words"\n0\n2\n1\n0\n2\n"author"\n"IntervalTier"\n"phones"\n0\n2\n1\n0\n2\n"AO1"\n'
)


def accessibility(person, text):
    prompt = {"Prompt Text": "Turn it up.", "Transcript": text, "Category Description": "Commands"}
    files = [{"Filename": f"{person}_1.wav", "Prompt": prompt, "Ratings": [{"Level": "1"}]}]
    return json.dumps({"Contributor ID": person, "Etiology": "ALS", "Files": files}, indent=1)


LAYOUTS = {
    "a folder for each speaker": (
        {"anna/text/001.txt": "one", "bert/text/001.txt": "two"},
        {"anna/audio/001.wav": "one", "bert/audio/001.wav": "two"},
    ),
    "a folder for each kind": (
        {"txt/anna/001.txt": "one", "txt/bert/001.txt": "two"},
        {"wav/anna/001.wav": "one", "wav/bert/001.wav": "two"},
    ),
    "speaker and kind in one name": (
        {"anna_text/1.txt": "one", "bert_text/1.txt": "two"},
        {"anna_audio/1.wav": "one", "bert_audio/1.wav": "two"},
    ),
    "two folders of any name": ({"zinnen/a1.txt": "een"}, {"geluid/a1.wav": "een"}),
    "folders of any name for each speaker": (
        {"anna/zinnen/1.txt": "een", "bert/zinnen/1.txt": "twee"},
        {"anna/geluid/1.wav": "een", "bert/geluid/1.wav": "twee"},
    ),
    "one folder of text for unique names": (
        {"done/a_1.txt": "one", "done/b_1.txt": "two"},
        {"batch1/a_1.wav": "one", "batch2/b_1.wav": "two"},
    ),
    "numbered clips in two folders of any name": (
        {"文本/001.txt": "一", "文本/002.txt": "二", "about.txt": "A corpus."},
        {"录音/001.wav": "一", "录音/002.wav": "二"},
    ),
    "unique names, filed in other ways": (
        {"text/week1/u1.txt": "one", "text/week2/u2.txt": "two"},
        {"audio/anna/u1.wav": "one", "audio/bert/u2.wav": "two"},
    ),
    "folders whose names may be a microphone's": (
        {"ch1/text/1.txt": "one", "ch2/text/1.txt": "two"},
        {"ch1/audio/1.wav": "one", "ch2/audio/1.wav": "two"},
    ),
    "the kind in the file's name": (
        {"300_TRANSCRIPT.txt": "one", "a.txt": "two", "a_text.txt": "too"},
        {"300_AUDIO.wav": "one", "a.wav": "two", "a_audio.wav": None},
    ),
    "a list named after each speaker": (
        {"transcripts/anna.txt": "1 go on\n", "transcripts/bert.txt": "1 stop it\n"},
        {"audio/anna/1.wav": "go on", "audio/bert/1.wav": "stop it"},
    ),
    "a list under txt for each speaker": (
        {"txt/anna/all.txt": "1 go on\n", "txt/bert/all.txt": "1 stop it\n"},
        {"wav/anna/1.wav": "go on", "wav/bert/1.wav": "stop it"},
    ),
    "a numbered speaker's list": ({"speaker1.txt": "u1 go on\n"}, {"u1.wav": "go on"}),
    "a list with a wide colon": ({"all.txt": "u1：你好吗\n"}, {"u1.wav": "你好吗"}),
    "a list with speakers' codes": (
        {"all.txt": "u1 spk01 go on\nu2 spk02 stop it\n"},
        {"u1.wav": "go on", "u2.wav": "stop it"},
    ),
    "a list whose texts start with codes": (
        {"all.txt": "u1 B12 is good\nu2 MP3 is not\n"},
        {"u1.wav": "B12 is good", "u2.wav": "MP3 is not"},
    ),
    "FLEURS": (
        {"dev.tsv": "7\t11.wav\tGo on.\tgo on\tg o | o n |\t1600\tMALE\n"},
        {"audio/dev/11.wav": "go on"},
    ),
    "CSS10": ({"transcript.txt": "b/0.wav|It is 5.|It is five.|3.5\n"}, {"b/0.wav": "It is five."}),
    "classes of clips that have transcripts": (
        {"a.txt": "one", "labels.csv": "a.wav,happy\n"},
        {"a.wav": "one"},
    ),
    "Zoom": (
        {f"Rec.{kind}.vtt": f"WEBVTT\n\n00:00.000 --> 00:01.000\n{kind}\n" for kind in ("cc", "transcript")},
        {"Rec.m4a": "transcript"},
    ),
    "Common Voice's spontaneous speech": (
        {
            "ss-corpus.tsv": "client_id\taudio_file\tprompt\ttranscription\nc\ts.mp3\tWhy?\tjust so\n",
            "ss-reported.tsv": "client_id\taudio_file\treason\nc\ts.mp3\tnoise\n",
        },
        {"audios/s.mp3": "just so"},
    ),
    "a numbered list": ({"sentences.txt": "1. Go on\n2:7 cats\n"}, {"1.wav": "Go on", "2.wav": "7 cats"}),
    "LJSpeech, with readings": ({"metadata.csv": "a|$5|five dollars\n"}, {"wavs/a.wav": "five dollars"}),
    "transcripts above the audio": ({"001.txt": "one"}, {"anna/001.wav": "one"}),
    "TORGO": (
        {
            "F1/Session1/prompts/0001.txt": "up",
            "F1/Session2/prompts/0001.txt": "down",
            "F1/Notes/F1.txt": "x",
        },
        {
            "F1/Session1/wav_headMic/0001.wav": "up",
            "F1/Session1/wav_arrayMic/0001.wav": "up",
            "F1/Session2/wav_headMic/0001.wav": "down",
        },
    ),
    "VCTK": (
        {"txt/p1/p1_001.txt": "Call her.\n", "speaker-info.txt": "ID AGE\np1 23\n"},
        {f"wav48_silence_trimmed/p1/p1_001_mic{n}.flac": "Call her." for n in (1, 2)},
    ),
    "L2-ARCTIC": (
        {f"{who}/{kind}/a1.TextGrid": GRID for who in ("AB", "CD") for kind in ("textgrid", "annotation")}
        | {"AB/transcript/a1.txt": "Author", "CD/transcript/a1.txt": "Author of"},
        {"AB/wav/a1.wav": "Author", "CD/wav/a1.wav": "Author of"},
    ),
    "an aligner's grid beside the clip": ({"a.TextGrid": GRID, "txt/a.txt": "Author"}, {"a.wav": "Author"}),
    "TIMIT": (
        {"DR1/F0/SA1.TXT": "0 46797 She had it.\n", "DR1/F0/SA1.WRD": "3050 5723 she\n"},
        {"DR1/F0/SA1.WAV": "She had it."},
    ),
    "MyST": ({"01/s/m_1.trn": "IT LIGHTS UP\n"}, {"01/s/m_1.flac": "IT LIGHTS UP", "01/s/m_2.flac": None}),
    "Euphonia": (
        {"data/0/phrase.txt": "recording is fun", "data/1/phrase.txt": "call him"},
        {"data/0/recording.wav": "recording is fun", "data/1/recording.wav": "call him"},
    ),
    "the Accessibility Project": (
        {
            "p1/p1.json": accessibility("p1", "[Tell us of a pet.] A {g:cat}."),
            "p2/p2.json": accessibility("p2", "Up."),
        },
        {"p1/p1_1.wav": "A cat.", "p2/p2_1.wav": "Up."},
    ),
    "SpeechBrain": ({"all.json": '{"x": {"wav": "a.wav", "words": "HI THERE"}}'}, {"a.wav": "HI THERE"}),
    "a map of names": ({"labels.json": json.dumps(TWO)}, TWO),
    "a map of folders": (
        {"labels.json": '{"anna": {"1": {"text": "one"}}, "bert": {"1": {"text": "two"}}}'},
        {"anna/1.wav": "one", "bert/1.wav": "two"},
    ),
    "CMU ARCTIC": ({"etc/txt.done.data": '( a01 "Author of, it." )\n'}, {"wav/a01.wav": "Author of, it."}),
    "AISHELL": (
        {"transcript/all.txt": "B1 你 好\nB2 再 见\n"},
        {"wav/train/S1/B1.wav": "你 好", "wav/test/S2/B2.wav": "再 见"},
    ),
    "OpenSLR": (
        {"utt_spk_text.tsv": "a1\t7f2\tgo on\nb2\t7f2\tstop\n"},
        {"data/a/a1.flac": "go on", "data/b/b2.flac": "stop"},
    ),
    "a prompt's id first": (
        {"line_index.csv": "EN1, f_01, Go on\nEN2, f_02, Stop it\n"},
        {"f_01.wav": "Go on", "f_02.wav": "Stop it"},
    ),
    "a list for each speaker": (
        {"anna/text.txt": "001 one\n002 two\n", "bert/text.txt": "001 five\n"},
        {"anna/001.wav": "one", "anna/002.wav": "two", "bert/001.wav": "five"},
    ),
    "a table of names over subfolders": (
        {"m.csv": "file,text\na.wav,one\nb.wav,two\n"},
        {"x/a.wav": "one", "y/b.wav": "two"},
    ),
    "notes on clips that have transcripts": (
        {"a.txt": "one", "log.txt": "a.wav was too loud\n"},
        {"a.wav": "one"},
    ),
    # What must not be taken for a transcript.
    "another speaker's, beside their audio": (
        {"anna/1.txt": "one", "anna/2.txt": "two"},
        {"anna/1.wav": "one", "bert/2.wav": None},
    ),
    "another speaker's, in their tree": (
        {"anna/text/2.txt": "two"},
        {"anna/audio/1.wav": None, "bert/audio/2.wav": None},
    ),
    "another speaker's, who has no audio": ({"anna/002.txt": "two"}, {"bert/002.wav": None}),
    "another speaker's, under txt": (
        {"txt/anna/a2.txt": "two", "txt/bert/a1.txt": "one"},
        {"wav/bert/a1.wav": "one", "wav/bert/a2.wav": None},
    ),
    "another speaker's, the only one": ({"txt/anna/take2.txt": "two"}, {"wav/bert/take2.wav": None}),
    "another speaker's, with several numbers": (
        {"carl/text/2.txt": "two", "carl/text/3.txt": "three"},
        {"anna/audio/1.wav": None, "bert/audio/2.wav": None, "bert/audio/3.wav": None},
    ),
    "a book's, for its chapters": ({"book.txt": "all"}, {"book_ch1.wav": None, "book_ch2.wav": None}),
    "a table of classes": ({"emotions.csv": "a.wav,happy\n"}, {"a.wav": None}),
    "another session's": ({"F1/Session1/prompts/5.txt": "up"}, {"F1/Session2/wav_headMic/5.wav": None}),
    "notes and old versions": (
        {
            "a.note.txt": "too loud",
            "a.old.srt": "x",
            "a.bak.txt": "x",
            "a.v2.txt": "x",
            "a.qc.txt": "x",
            "notes/a.txt": "x",
            "old/a.txt": "x",
        },
        {"a.wav": None},
    ),
    "notes beside a lone recording": ({"0/notes.txt": "too loud"}, {"0/recording.wav": None}),
    "lists of other facts": (
        {
            "who.txt": "u1 anna\nu2 bert\n",
            "durations.txt": "u1 1.5\nu2 2.5\n",
            "notes.txt": "u1 too loud\nu2 is fine\n",
            "ages.json": '{"u1": "9"}',
        },
        {"u1.wav": None, "u2.wav": None},
    ),
    "a recogniser's output": ({"out.jsonl": '{"id": "u1", "text": "we walked"}\n'}, {"u1.wav": None}),
}


def texts_by_file(corpus, root):
    return {row.audio.relative_to(root).as_posix(): row.text for row in require_clean(corpus)}


def lay_out(put, files, recordings):
    for name, content in (dict.fromkeys(recordings, "") | files).items():
        put(name, content)


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_recording_gets_its_own_transcript_or_none(put, tmp_path, name):
    files, expected = LAYOUTS[name]
    lay_out(put, files, expected)
    corpus = read_corpus(tmp_path)
    assert texts_by_file(corpus, tmp_path) == expected
    assert len({row.id for row in corpus.utterances}) == len(expected)
    if not any(expected.values()):
        said = " ".join(f"{fault.origin} {fault.message}" for fault in corpus.faults)
        assert [file for file in files if file not in said] == []


@pytest.mark.parametrize(
    "line",
    [
        "{} {}",
        "{}\t{}",
        "{}: {}",
        "{}:{}",
        "{}|{}",
        "{} | {}",
        "{};{}",
        '{},"{}"',
        "{},{}",
        "{} - {}",
        '{} "{}"',
        "{}.wav {}",
        "{}.WAV: {}",
        "{1} ({0})",
    ],
)
@pytest.mark.parametrize("folders", [("", ""), ("train/", "test/deep/"), ("", "more/")])
def test_a_list_of_ids_and_texts_is_read_from_its_path_or_its_folder(put, tmp_path, line, folders):
    if folders[0] != folders[1] and not folders[0] and ".w" in line.lower():
        folders = ("wavs/", "wavs/")
    expected = {folder + name: text for folder, (name, text) in zip(folders, TWO.items(), strict=True)}
    lay_out(put, {}, expected)
    listing = put(
        "sentences of May.txt",
        "".join(line.format(name[:4], text) + "\r\n\r\n" for name, text in TWO.items()),
    )
    for path in (listing, tmp_path):
        assert texts_by_file(read_corpus(path), tmp_path) == expected


@pytest.mark.parametrize("top", ["ID,Transcription\n", "My recordings\n\n", "Week 3\nid,text\n"])
def test_a_list_of_ids_may_have_a_header_or_a_title(put, tmp_path, top):
    lay_out(put, {"list.csv": top + 'u001,we walked home\nu002,"close it, please"\n'}, TWO)
    assert texts_by_file(read_corpus(tmp_path), tmp_path) == TWO


@pytest.mark.parametrize("name", ["test.txt", "test_list.txt"])
def test_a_list_that_is_named_after_a_folder_takes_no_audio_from_another(put, tmp_path, name):
    lay_out(put, {name: "1 go on\n2 stop it\n"}, ["test/1.wav", "train/1.wav", "train/2.wav"])
    first, second = require_clean(read_corpus(tmp_path / name))
    assert (first.audio, second.audio.exists()) == (tmp_path / "test/1.wav", False)


def test_the_speaker_of_a_listed_clip_is_its_own_folder(put, tmp_path):
    lay_out(put, *LAYOUTS["a list named after each speaker"])
    assert [row.speaker for row in read_corpus(tmp_path, {"speaker": "folder"}).utterances] == [
        "anna",
        "bert",
    ]


def test_two_versions_of_one_list_are_not_joined(put, tmp_path):
    lay_out(put, {"anna/first.txt": "1 go on\n", "anna/second.txt": "1 go in\n"}, ["anna/1.wav"])
    with pytest.raises(VoicefitError, match="several corpora"):
        read_corpus(tmp_path)


@pytest.mark.parametrize(
    ("files", "recordings", "kind"),
    [
        (*LAYOUTS["numbered clips in two folders of any name"], "paired-by-name"),
        ({"a.txt": "one", "ages.csv": "file,age\na.wav,9\n"}, ["a.wav"], "unread-file"),
        ({"1.txt": "whose?", "anna/1.txt": "one"}, ["anna/1.wav", "bert/1.wav"], "bad-row"),
    ],
)
def test_a_transcript_in_doubt_is_named(put, tmp_path, files, recordings, kind):
    lay_out(put, files, recordings)
    faults = [(fault.kind, fault.origin.file) for fault in read_corpus(tmp_path).faults]
    assert (kind, tmp_path / next(iter(files))) in faults


def test_a_listed_id_with_no_audio_keeps_its_row_and_one_with_two_is_refused(put, tmp_path):
    lay_out(put, {"text.txt": "u0 gone\nu1 here\nu2 twice\n"}, ["u1.wav", "x/u2.wav", "y/u2.wav"])
    corpus = read_corpus(tmp_path / "text.txt")
    assert [(row.id, row.audio.exists()) for row in corpus.utterances] == [("u0", False), ("u1", True)]
    assert [(fault.origin.row, "could be" in fault.message) for fault in corpus.faults] == [(3, True)]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["we walked home|anna", "close it|anna"], [("we walked home", "anna"), ("close it", "anna")]),
        (["anna|we walked home", "bert|close it"], [("we walked home", "anna"), ("close it", "bert")]),
        (["3|we walked home", "12|close it"], [("we walked home", "3"), ("close it", "12")]),
        (["yes|Anna Berg", "no|Anna Berg"], [("yes", "Anna Berg"), ("no", "Anna Berg")]),
        (["I have 2 cats.|Anna Berg"], [("I have 2 cats.", "Anna Berg")]),
        (["Room 101|Anna Berg", "Bus 7|Anna Berg"], [("Room 101", "Anna Berg"), ("Bus 7", "Anna Berg")]),
        (["yes|Anna Berg", "no|Tom Ito"], [("yes", "Anna Berg"), ("no", "Tom Ito")]),
        (["yes|anna"], [("yes", "anna")]),
        (["good morning|0"], [("good morning", "0")]),
        (["anna|en|We walked."], [("We walked.", "anna")]),
        (
            ["Dr. Who|Doctor Who", "In 1813|In eighteen thirteen"],
            [("Doctor Who", None), ("In eighteen thirteen", None)],
        ),
    ],
)
def test_the_fields_between_bars_are_told_by_what_they_hold(put, lines, expected):
    listing = put("list.txt", "".join(f"{number}.wav|{line}\n" for number, line in enumerate(lines)))
    assert [(row.text, row.speaker) for row in require_clean(read_corpus(listing))] == expected


@pytest.mark.parametrize(
    "content", ["a.wav\tyes\tanna\n", "a.wav\t0.5\t2.0\tgo on\n", "a.wav|I see it.|Ich sehe das.\n"]
)
def test_fields_that_cannot_be_told_apart_need_a_header(put, content):
    with pytest.raises(VoicefitError, match="Name the columns in a first line"):
        read_corpus(put("list.txt", content))


def test_the_microphones_of_one_take_stay_in_one_part(put, put_wav, tmp_path):
    for take in range(12):
        put(f"in/prompts/{take}.txt", "again")
        for number, microphone in enumerate(("wav_headMic", "wav_arrayMic")):
            put_wav(f"in/{microphone}/{take}.wav", 0.1, [(2 * take + number + 1) / 100])
    parts = split(tmp_path / "in", tmp_path / "out", dev=0.25, test=0.25, by="audio").parts
    takes = [{row.audio.stem for row in read_corpus(part.path).utterances} for part in parts.values()]
    assert sorted(map(len, takes)) == [3, 3, 6]


def test_a_speakers_folder_is_named_without_its_sessions_and_microphones(put, tmp_path):
    lay_out(put, *LAYOUTS["TORGO"])
    assert {row.speaker for row in read_corpus(tmp_path, {"speaker": "folder"}).utterances} == {"F1"}


def test_the_accessibility_project_names_its_speakers(put, tmp_path):
    lay_out(put, *LAYOUTS["the Accessibility Project"])
    rows = read_corpus(tmp_path).utterances
    assert [(row.speaker, row.tags["Etiology"]) for row in rows] == [("p1", "ALS"), ("p2", "ALS")]


def test_lists_of_a_training_and_a_test_part_are_not_joined(put, tmp_path):
    lay_out(
        put, {"train/text.txt": "a1 go on\n", "test/text.txt": "b1 stop\n"}, ["train/a1.wav", "test/b1.wav"]
    )
    with pytest.raises(VoicefitError, match="several corpora"):
        read_corpus(tmp_path)


@pytest.mark.parametrize("written", ["bert/001.wav", "{root}/bert/001.wav"])
def test_a_file_of_the_same_name_does_not_stand_in_for_a_speaker_who_is_gone(put, tmp_path, written):
    put("001.wav")
    (row,) = read_corpus(put("m.csv", f"path,text\n{written.format(root=tmp_path)},two\n")).utterances
    assert row.audio == tmp_path / "bert/001.wav"
