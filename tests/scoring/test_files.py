import json
import random
import re
from collections import Counter

import pytest

from voicefit.corpus import read_corpus
from voicefit.errors import VoicefitError
from voicefit.scoring import ErrorCounts, score


@pytest.fixture
def write(tmp_path):
    def written(name, content):
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return written


def paths(system):
    return Counter(utterance.words.path for utterance in system.utterances)


HEARD = "bo-2\t\nann-01\tthe hat sat down\nann-02\tyes\n"
FORMS = {
    "ref.trn": ";; a comment\nthe cat sat (ann-01)\n\n(ann-02)\nno (bo-2)\n",
    "a.ref": "the cat sat (ann-01)\n (ann-02) \nno\t(bo-2)\n",
    "ref.tsv": "\ufeffann-01\tthe cat, sat\t\r\n\t\r\nann-02\r\nbo-2\t(no)\r\n",
    "text": "ann-01 the cat  sat\nann-02\nbo-2 no\n",
    "ref.txt": 'Results\n\nID\tSpeaker\tText\nann-01\tann\t"the cat sat\nann-02\tann\nbo-2\tbo\tno\n',
    "ref.csv": 'Utt ID;Reference;Speaker\nann-01;"the cat; sat";ann\n;;\nann-02;;ann\nbo-2;no;bo\n',
    "ref.jsonl": '{"id": "ann-01", "text": "the cat sat", "speaker": "ann"}\n'
    '{"id": "ann-02", "text": "", "speaker": "ann"}\n{"speaker": "bo", "ID": "bo-2", "Text": "no"}\n',
    "corpus.csv": "path,sentence,speaker\nann-01.wav,the cat sat,ann\n"
    "ann-02.wav,<silence>,ann\nbo-2.wav,no,bo\n",
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_counts_on_either_side(write, name):
    path, heard = write(name, FORMS[name]), write("heard.tsv", HEARD)
    system = score(path, heard).systems[0]
    assert {name: speaker.words for name, speaker in system.speakers.items()} == {
        "ann": ErrorCounts(hits=2, substitutions=1, insertions=2),
        "bo": ErrorCounts(deletions=1),
    }
    if name != "ref.csv":  # whose column is named as a reference
        assert score(heard, path).systems[0].words == ErrorCounts(2, 1, 2, 1)


def test_ids_need_no_digits_but_sentences_that_start_alike_are_not_ids(write):
    for ids in ("abc", ["anna", "bert", "cleo"]):
        said, heard = (
            write(name, "".join(f"{id} go {word}\n" for id in ids))
            for name, word in (("r", "on"), ("h", "in"))
        )
        assert score(said, heard).systems[0].words == ErrorCounts(3, 3)
    for lines in ("we go on\nplease stop\nthe end\n", "we go\nwe stop\n"):
        with pytest.raises(VoicefitError, match="words, not ids"):
            score(write("r", lines), write("h", lines))


def seglst(*rows):
    return json.dumps(
        [
            dict(zip(["session_id", "speaker", "start_time", "end_time", "words"], row, strict=True))
            for row in rows
        ]
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("h.stm", "c 1 ann 0.1 2 we walked hum\nc 1 bo 2.1 3.9 close it\nc 1 bo 5 6 not scored\n"),
        ("h.stm", "c 1 spk0 0 1 we\nc 1 spk0 1 4 walked hum close it\n"),
        ("h.json", seglst(("c", "bo", 1.9, 4, "close it"), ("c", "ann", 0, 2.2, "we walked hum"))),
        ("h.srt", "1\n00:00:00,000 --> 00:00:04,000\nWe walked hum. Close it!\n"),
    ],
)
def test_timed_text_is_scored_wherever_it_is_cut(write, name, content):
    said = write(
        "r.stm", "c 1 ann 0 2 we walked home\nc 1 bo 2 4 close it\nc 1 x 4 7 IGNORE_TIME_SEGMENT_IN_SCORING\n"
    )
    speakers = score(said, write(name, content)).systems[0].speakers
    assert {name: each.words for name, each in speakers.items()} == {
        "ann": ErrorCounts(2, 1),
        "bo": ErrorCounts(2),
    }
    with pytest.raises(VoicefitError, match="has words for d, which"):
        score(said, write("other.stm", "d 1 ann 0 2 we\n"))


def test_a_note_says_when_the_lenient_normalizer_would_matter(write):
    said, heard = write("r.tsv", "u1\t我们明天学习\n"), write("h.tsv", "u1\t我們今天學習\n")
    assert score(said, heard).systems[0].note.startswith("3 of the 4 errors")
    (system,) = score(said, heard, normalizer="lenient").systems
    assert (system.counts.errors, system.note, score(said, said).systems[0].note) == (1, None, None)


def test_text_that_is_not_unicode_is_scored_in_its_named_encoding(write, tmp_path):
    (tmp_path / "r.csv").write_bytes("id;text\nu1;très chaud\nu2;xxx\n".encode("cp1252"))
    heard = write("h.jsonl", '{"id": "u1", "text": "très chaud"}\n{"id": "u2", "text": "xxx"}\n')
    assert score(tmp_path / "r.csv", heard, encoding="cp1252").systems[0].words == ErrorCounts(3)
    with pytest.raises(VoicefitError, match="--encoding"):
        score(tmp_path / "r.csv", heard)


def test_kaldi_text_takes_its_speakers_from_utt2spk(write):
    write("utt2spk", "001 ann\n002 bo\n")
    text = write("text", "001 yes\n002 no\n")
    assert list(score(text, text).systems[0].speakers) == ["ann", "bo"]


def test_nemo_output_is_scored_by_its_predictions(write):
    both = write("out.json", '{"audio_filepath": "a.wav", "text": "one two", "pred_text": "one too"}\n')
    assert score(both, both).systems[0].wer == 0.5


def test_a_clip_in_which_nothing_was_heard_is_scored(write):
    both = write("out.csv", "path,text,pred_text\na.wav,one two,\nb.wav,three four,three four\n")
    assert score(both, both).systems[0].words == ErrorCounts(hits=2, deletions=2)


@pytest.mark.parametrize("name", ["metadata.txt", "metadata.csv"])
def test_a_list_with_bars_is_scored_as_the_corpus_that_it_is(write, name):
    said = write(name, "a1|Hello there\na2|Good day\n")
    assert score(said, write("h.tsv", "a1\thello there\na2\tgood\n")).systems[0].wer == 0.25


def test_a_column_can_be_named(write):
    said, heard = write("r.csv", "id,Satz\n007,ja gut\n"), write("h.tsv", "007\tja\n")
    assert score(said, heard, columns={"text": "Satz"}).systems[0].wer == 0.5
    with pytest.raises(VoicefitError, match="no column 'Satz'"):
        score(heard, heard, columns={"text": "Satz"})


def test_ids_match_in_any_case_unless_case_tells_them_apart(write):
    assert score(write("r.trn", "a (S-1)\n"), write("h.trn", "a (s-1)\n")).systems[0].wer == 0
    said, heard = write("r.trn", "a (S-1)\nb (s-1)\n"), write("h.trn", "b (s-1)\na (S-1)\n")
    assert score(said, heard).systems[0].wer == 0


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("r.trn", "a { b / c } (s-1)\n", "row 1: sclite's alternatives"),
        ("r.trn", "a (uh) b (s-1)\n", "optional words"),
        ("r.trn", "a @ b (s-1)\n", "null words"),
        ("r.trn", "a;tag b (s-1)\n", "word tags"),
        ("r.trn", "a (s-1)\nb\n", "row 2: The line does not end with an id"),
        ("r.tsv", "s-1\ta\ns-1\tb\n", "row 2: The id 's-1' is also at"),
        ("r.tsv", "s-1\tann\ta\n", "more than an id and a text"),
        ("r.tsv", "My results\ns-1\ta\n", "row 1: The line has no tab"),
        ("r.txt", "hello world\ngood morning\n", "words, not ids"),
        ("r.csv", "s-1,a\n", "no header"),
        ("r.csv", "id,text\ns-1,a, b\n", "row 2: .*Put quotes"),
        ("r.csv", 'id,text\ns-1,"a\ns-2,b\n', "row 2: A quotation mark"),
        ("r.jsonl", '{"id": "s-1", "text": "a"}\n{"id": "s-2"\n', "row 2: The line is not valid JSON"),
        ("r.jsonl", '{"id": "s-1", "text": null}\n', "row 1: The row needs"),
        ("r.jsonl", '{"audio_filepath": "s-1.wav"}\n', "no text for 1 of 1"),
        ("s-1.wav", "RIFF", "no text for 1 of 1"),
        ("r.txt", "\n", "no utterances"),
        ("r.ctm", "f 1 0 1 a\n", "Give an STM file"),
    ],
)
def test_a_reference_that_cannot_be_read_is_refused_with_the_cause(write, name, content, message):
    with pytest.raises(VoicefitError, match=message):
        score(write(name, content), write("h.tsv", "s-1\ta\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("g 1 0 1 a\n", "words for g channel 1"),
        ("f 1 * * <ALT_BEGIN>\n", "alternatives"),
        ("f 1 0 1 a\nf 1 soon 1 a\n", "row 2: The start 'soon' is not a time"),
        (";; nothing\n", "holds no words"),
        ("f 1 0 1 two words\n", "not CTM"),
    ],
)
def test_a_ctm_that_cannot_be_read_is_refused_with_the_cause(write, content, message):
    with pytest.raises(VoicefitError, match=message):
        score(write("r.stm", "f 1 ann 0 1 a\n"), write("h.ctm", content))


def test_stm_with_ctm_equals_sclite_on_generated_recordings(write, sctk):
    rng = random.Random(0)
    stm, ctm = [], []
    for track in (f"rec{number:02} {channel}" for number in range(30) for channel in "AB"):
        for start in sorted(rng.sample(range(100), 6)):  # in tenths, so words often centre on a boundary
            words = " ".join(rng.choices("abc", k=rng.randint(0, 5)))
            text = "IGNORE_TIME_SEGMENT_IN_SCORING" if rng.random() < 0.1 else words
            stm.append(
                f"{track} s{rng.randint(1, 3)} {start / 10} {(start + rng.randint(1, 25)) / 10} <o> {text}\n"
            )
        for start in sorted(rng.sample(range(130), 30)):
            ctm.append(f"{track.lower()} {start / 10} {rng.randint(1, 6) / 10} {rng.choice('abc')}\n")
    files = write("r.stm", "".join(stm)), write("h.ctm", "".join(ctm))
    expected = Counter(sctk.paths(*files).values())
    assert paths(score(*files).systems[0]) == expected
    rng.shuffle(stm), rng.shuffle(ctm)
    assert paths(score(write("r.stm", "".join(stm)), write("h.ctm", "".join(ctm))).systems[0]) == expected


def test_overlapping_meeting_speech_equals_sclite(data, sctk):
    files = data / "ami/ref.stm", data / "ami/words.ctm"
    assert paths(score(*files, normalizer="none").systems[0]) == Counter(sctk.paths(*files, "-s").values())


def test_librispeech_gives_the_published_counts_and_sc_stats_z(data, sctk):
    files = [data / f"scoring/librispeech/{name}.tsv" for name in ("ref", "system-a", "system-b")]
    result = score(*files, normalizer="none")
    assert [
        (s.words.length, s.words.substitutions, s.words.insertions, s.words.deletions) for s in result.systems
    ] == [
        (52576, 1501, 195, 225),
        (52576, 751, 131, 160),
    ]
    trns = [sctk.trn(f.stem, dict(line.split("\t") for line in f.read_text().splitlines())) for f in files]
    assert {u.id: u.words.path for u in result.systems[0].utterances} == sctk.paths(*trns[:2])
    comparison = result.comparisons[0]
    assert (comparison.segments, comparison.z) == pytest.approx(sctk.mapsswe(*trns), abs=6e-4)


@pytest.mark.parametrize("name", ["test.turkish.{}", "test.ukranian.{}", "test.vietnamese.{}.trn"])
def test_nists_samples_equal_sclite(data, sctk, name):
    files = [data / "scoring/sctk" / name.format(side) for side in ("ref", "hyp")]
    system = score(*files, normalizer="none").systems[0]
    assert {u.id: u.words.path for u in system.utterances} == sctk.paths(*files, "-s")
    assert set(system.speakers) == set(re.findall('<SPEAKER id="(.*?)"', sctk.sgml(*files, "-s")))


def test_nists_news_sample_equals_sclite_once_its_alternatives_are_chosen(data, sctk, write):
    said, heard = data / "scoring/sctk/csrnab.ref", data / "scoring/sctk/csrnab.hyp"
    with pytest.raises(VoicefitError, match="alternatives"):
        score(said, heard)
    said = write("r.trn", re.sub(r"\{ @? ?(.*?) ?/.*?\}", r"\1", said.read_text()).upper())
    heard = write("h.trn", heard.read_text().upper())
    assert paths(score(said, heard, normalizer="none").systems[0]) == Counter(
        sctk.paths(said, heard).values()
    )


@pytest.mark.parametrize(
    "name", ["ami/segments.jsonl", "ami/ref.stm", "digits/test.csv", "speechocean762/test"]
)
def test_hypotheses_under_a_corpus_own_ids_score_against_it(data, write, name):
    rows = read_corpus(data / name).utterances
    heard = write("h.jsonl", "".join(json.dumps({"id": u.id, "text": f"{u.text} oh"}) + "\n" for u in rows))
    system = score(data / name, heard).systems[0]
    assert system.words.errors == system.words.insertions == len(rows)
    assert set(system.speakers) == {row.speaker for row in rows}
