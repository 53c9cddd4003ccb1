import csv
import datetime
import gzip
import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voicefit.corpus import language_code, limits, read_corpus, require_clean
from voicefit.errors import VoicefitError

CLEAN = 'id,path,text,speaker,offset,duration,pitch\n007,a/één.wav,"Ja, héél goed",0003,1.5,2.25,1.5\n'
MESSY = {
    "semicolons and decimal commas": CLEAN.split()[0].replace(",", ";")
    + "\n007;a/één.wav;Ja, héél goed;0003;1,5;2,25;1,5\n",
    "tabs": "id\tpath\ttext\tspeaker\toffset\tduration\tpitch\n007\ta/één.wav\tJa, héél goed\t0003\t1.5\t2.25\t1.5",
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,,,,\n\n"),
    "a title": "Recordings; week 3\nAudio\n\n" + CLEAN,
    "other spellings": CLEAN.replace("id,path,text,speaker", " ID , File Name ,TRANSCRIPTION,Speaker-ID"),
    "backslashes": CLEAN.replace("a/", ".\\a\\"),
    "another machine's path": CLEAN.replace("a/", "C:\\Users\\me\\corpus\\a\\"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "a name in capitals": CLEAN.replace("één.wav", "ÉÉN.WAV"),
    "no extension": CLEAN.replace(".wav", ""),
    "clock times": CLEAN.replace("offset,duration", "Start,End").replace("1.5,2.25", "0:01.5,00:00:03.75"),
    "milliseconds": CLEAN.replace("offset,duration", "start_ms,end_ms").replace("1.5,2.25", "1500,3750"),
    "a line break in a cell": CLEAN.replace("Ja, ", "Ja,\n"),
    "the header twice": CLEAN + CLEAN.splitlines()[0],
}


def faults_of(corpus):
    return [(fault.severity, fault.origin.row) for fault in corpus.faults]


@pytest.mark.parametrize("content", [CLEAN, *MESSY.values()], ids=["clean", *MESSY])
def test_a_table_as_people_save_it_reads_like_a_clean_one(put, content):
    audio = put("a/één.wav")
    (row,) = require_clean(read_corpus(put("list.csv", content)))
    assert (row.id, row.audio, row.text, row.speaker) == ("007", audio, "Ja, héél goed", "0003")
    assert (row.offset_s, row.duration_s, row.tags) == (1.5, 2.25, {"pitch": 1.5})


@given(
    texts=st.lists(st.text("ab \"',;|é", min_size=1).map(lambda text: f"{text}x"), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t|"),
)
def test_whatever_a_csv_writer_wrote_is_read_back(tmp_path_factory, texts, separator):
    path = tmp_path_factory.mktemp("table") / "list.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [(f"{number}.wav", text) for number, text in enumerate(texts)]
        csv.writer(file, delimiter=separator).writerows([("path", "text"), *rows])
    assert [row.text for row in require_clean(read_corpus(path))] == [" ".join(t.split()) for t in texts]


def test_quotes_in_common_voice_are_text(put):
    path = put("train.tsv", 'client_id\tpath\tsentence\nx\ta.mp3\t"Go on\nx\tb.mp3\t"Yes"\n')
    audio = put("clips/a.mp3")
    rows = require_clean(read_corpus(path))
    assert [row.text for row in rows] == ['"Go on', '"Yes"']
    assert rows[0].audio == audio


def test_an_empty_cell_is_unlabelled_and_only_the_marker_is_silence(put):
    corpus = read_corpus(put("list.csv", "path,text\na.wav, \nb.wav,<silence>\nc.wav,NA\n"))
    assert [row.text for row in corpus.utterances] == [None, "", "NA"]
    assert faults_of(corpus) == [("warning", 2)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("b.wav,1,yes, please", "more cells than"),
        (",1,hello", "names no audio"),
        ("b.wav,soon,hello", "not a time"),
        ("b.wav,-1,hello", "not between"),
        ("b.wav,nan,hello", "not between"),
        ('b.wav,"1,234",hello', "fraction or thousands"),
        ("b.wav,1,#NAME?", "spreadsheet's error"),
        ("https://example.org/b.wav,1,hello", "is a URL"),
        ('b.wav,1,"Stop" she said', "quotation mark"),
        ('b.wav,1,"Stop\nlost.wav,1,there"', "quotation mark"),
    ],
)
def test_a_bad_row_is_named_and_the_others_are_read(put, line, cause):
    corpus = read_corpus(put("list.csv", f"path,offset,text\na.wav,0.5,one\n{line}\nc.wav,1,three\n"))
    assert [row.text for row in corpus.utterances] == ["one", "three"]
    assert faults_of(corpus) == [("error", 3)]
    with pytest.raises(VoicefitError, match=f"list.csv, row 3: .*{cause}"):
        require_clean(corpus)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"path,sentence,transcript\na.wav,x,y\n", "--column text=NAME"),
        (b"Datei,Satz\na.wav,x\n", "'Datei', 'Satz'.*--column audio=NAME"),
        (b"path,age,age\na.wav,1,2\n", "two columns named 'age'"),
        ("path,text\na.wav,café\n".encode("cp1252"), "not UTF-8"),
        ("path,text\na.wav,x\n".encode("utf-16-le"), "not UTF-8"),
        (b"path,text\n", "no utterances"),
        (b"", "no utterances"),
    ],
)
def test_an_unreadable_table_names_the_cause(put, content, cause):
    with pytest.raises(VoicefitError, match=cause):
        read_corpus(put("list.csv", content))


def test_columns_can_be_mapped_and_set_aside(put):
    path = put("list.csv", "Datei;Satz;text;channel\na.wav;Hallo;note;Radio 1\n")
    (row,) = require_clean(read_corpus(path, {"path": "datei", "text": "Satz", "channel": ""}))
    assert (row.audio.name, row.text, row.tags) == ("a.wav", "Hallo", {"text": "note", "channel": "Radio 1"})
    with pytest.raises(VoicefitError, match="no column 'Wer'"):
        read_corpus(path, {"audio": "Datei", "speaker": "Wer"})
    with pytest.raises(VoicefitError, match="Unknown column role"):
        read_corpus(path, {"words": "Satz"})


def test_a_list_with_no_header_is_paths_and_texts(put):
    (row,) = require_clean(read_corpus(put("list.txt", "a.wav\tYes, please\n")))
    assert (row.audio.name, row.text) == ("a.wav", "Yes, please")


def test_ljspeech_gives_the_spoken_form(put):
    audio = put("wavs/LJ1.wav")
    put("metadata.csv", 'LJ1|"In 1813, he|"In eighteen thirteen, he\n')
    (row,) = require_clean(read_corpus(audio.parents[1]))
    assert (row.id, row.audio, row.text) == ("LJ1", audio, '"In eighteen thirteen, he')
    with pytest.raises(VoicefitError, match="Name the columns"):
        require_clean(read_corpus(put("other.csv", "a.wav|good morning|3.5\n")))


@pytest.mark.parametrize("content", ["LJ1|One|One|\n", 'sep=|\n"LJ1"|"One"|"One"\r\n', "\n||\nLJ1|One|\n"])
def test_ljspeech_survives_a_spreadsheet(put, content):
    assert [(row.id, row.text) for row in require_clean(read_corpus(put("metadata.csv", content)))] == [
        ("LJ1", "One")
    ]


def test_a_forgotten_start_is_not_taken_for_zero(put):
    with pytest.raises(VoicefitError, match="an end but no start"):
        require_clean(read_corpus(put("list.csv", "path,start,end\na.wav,,9\n")))


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the sessions"])
    sheet = book.create_sheet("Clips")
    for cells in (["Week 3"], [], [None, "File name", "Speaker", "Sentence", "Start", "Day"]):
        sheet.append(cells)
    sheet.append([None, "a.wav", 3, 42, datetime.time(0, 1, 2, 500000), datetime.date(2024, 2, 1)])
    sheet["C4"].number_format = "0000"
    book.save(tmp_path / "list.xlsx")
    (row,) = require_clean(read_corpus(tmp_path / "list.xlsx"))
    assert (row.speaker, row.text, row.offset_s, row.origin.row) == ("0003", "42", 62.5, 4)
    assert row.tags == {"Day": "2024-02-01"}
    book.copy_worksheet(sheet)
    book.save(tmp_path / "list.xlsx")
    with pytest.raises(VoicefitError, match="several sheets"):
        read_corpus(tmp_path / "list.xlsx")


@pytest.mark.parametrize("name", ["x.xlsx", "x.parquet", "x.jsonl.gz", "x.TextGrid", "x.ods", "x.zip"])
def test_a_damaged_or_foreign_file_is_refused_by_name(put, name):
    with pytest.raises(VoicefitError, match=name):
        read_corpus(put(name, b"PK\x03\x04 nothing else"))


@pytest.mark.parametrize("name", ["en", "EN", "en-US", "en_gb", "eng", "English", "english"])
def test_a_language_has_one_code(name):
    assert language_code(name) == "en"


def test_languages_are_known_by_their_own_names_and_unknown_ones_are_kept():
    names = ["Nederlands", "cmn-Hans", "yue", "Xqzw"]
    assert [language_code(name) for name in names] == ["nl", "zh", "yue", "xqzw"]


@pytest.mark.parametrize(
    ("limit", "name", "content"),
    [
        ("MAX_ROWS", "list.csv", b"path\n" + b"a.wav\n" * 200),
        ("MAX_LINE_CHARS", "list.jsonl", b'{"path": "a.wav", "text": "' + b"x" * 200 + b'"}'),
        ("MAX_LINED_BYTES", "list.jsonl.gz", gzip.compress(b" " * 1000, mtime=0)),
        ("MAX_WHOLE_BYTES", "list.json", b"[" + b" " * 200 + b"]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_past_a_limit_is_refused(put, monkeypatch, limit, name, content):
    monkeypatch.setattr(limits, limit, 100)
    with pytest.raises(VoicefitError, match="past the limit"):
        read_corpus(put(name, content))


def test_a_workbook_is_refused_by_its_unzipped_size(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "list.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 2000)
    with pytest.raises(VoicefitError, match="when unzipped"):
        read_corpus(tmp_path / "list.xlsx")


def test_a_clock_time_under_a_header_in_milliseconds_is_not_scaled(put):
    (row,) = require_clean(read_corpus(put("a.csv", "path,start_ms,end_ms,text\na.wav,0:01.500,4000,hi\n")))
    assert (row.offset_s, row.duration_s) == (1.5, 2.5)


def test_a_speaker_is_one_in_any_letter_case(put):
    rows = read_corpus(
        put("m.csv", "path,speaker\na.wav,anna b\nb.wav,Anna B\nc.wav,ANNA  B\nd.wav,Anna B\n")
    ).utterances
    assert {row.speaker for row in rows} == {"Anna B"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "très chaud"),
        ("list.txt", "file\ttext\r\na.wav\ttrès chaud\r\n"),
        ("list.csv", "file;text\ra.wav;très chaud\r"),
        ("a.srt", "1\n00:00:00,000 --> 00:00:01,000\ntrès chaud\n"),
        ("text.txt", "a très chaud\nb froid\n"),
    ],
)
def test_a_byte_order_mark_is_honoured_and_any_other_encoding_must_be_named(put, tmp_path, name, content):
    put("a.wav")
    for encoding, named in (
        ("utf-16", None),
        ("utf-8-sig", "cp1252"),
        ("cp1252", "cp1252"),
        ("mac_roman", "mac_roman"),
    ):
        put(name, content.encode(encoding))
        assert require_clean(read_corpus(tmp_path, encoding=named))[0].text == "très chaud"
    try:
        messages = [fault.message for fault in read_corpus(tmp_path).faults]
    except VoicefitError as error:
        messages = [str(error)]
    assert f"{name} is not UTF-8 text. Name its encoding with --encoding" in messages[0]


def test_an_encoding_must_be_known_and_leaves_our_own_manifests_alone(put):
    path = put("m.jsonl", '{"audio_filepath": "a.wav", "text": "très"}\n')
    assert read_corpus(path, encoding="cp1252").utterances[0].text == "très"
    for name in ("ansi-ish", "base64", ""):
        with pytest.raises(VoicefitError, match="Unknown encoding"):
            read_corpus(path, encoding=name)


def test_a_merged_cell_is_in_each_of_its_rows_and_a_reformatted_text_is_named(tmp_path):
    book = openpyxl.Workbook()
    texts = ["hi", 7, 0.5, True, "ho"]
    for cells in (
        ["Week 3"],
        ["file", "text", "speaker"],
        *([f"{n}.wav", text] for n, text in enumerate(texts)),
    ):
        book.active.append(cells)
    book.active["C3"], book.active["B5"].number_format = "anna", "0%"
    for cells in ("A1:C1", "C3:C6"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "m.xlsx")
    corpus = read_corpus(tmp_path / "m.xlsx")
    assert [(row.text, row.speaker) for row in corpus.utterances] == [
        ("hi", "anna"),
        ("7", "anna"),
        ("TRUE", "anna"),
        ("ho", None),
    ]
    assert [(fault.origin.row, "Format the cell as text" in fault.message) for fault in corpus.faults] == [
        (5, True)
    ]


@pytest.mark.parametrize(
    "rows", ['a,"Stop he said\nb,and then\nc,she left"', 'a,"Stop\nb, and then"', '1,"Stop\n2,3 more"']
)
def test_a_stray_quote_does_not_swallow_rows_whose_names_have_no_extension(put, rows):
    put("b.wav")
    corpus = read_corpus(put("m.csv", f'file,text\n{rows}\nd,"fine,\nthanks, 1,000 times"\n'))
    assert [row.text for row in corpus.utterances] == ["fine, thanks, 1,000 times"]
    assert [(fault.severity, fault.origin.row) for fault in corpus.faults] == [("error", 2)]
