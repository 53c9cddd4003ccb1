"""The readers that are written here, on generated input: what was written is read, and nothing crashes."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from voicefit.corpus import Utterance, read_corpus, require_clean
from voicefit.corpus.leaks import SoundIndex
from voicefit.errors import VoicefitError

WORDS = ["we", "Go", "très", "好", "it's", "42", "3.5", "no,", "a<b", "end.", "well-known", "R&D"]
sentences = st.lists(st.sampled_from(WORDS), max_size=5).map(lambda words: " ".join(["so", *words, "then"]))
line_ends = st.sampled_from(["\n", "\r\n", "\r"])
encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])


def lay_out(factory, files, line_end="\n", encoding="utf-8"):
    root = factory.mktemp("corpus")
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.replace("\n", line_end).encode(encoding))
    return root


@given(
    st.lists(sentences, min_size=1, max_size=4),
    st.sampled_from([" ", "\t", ": ", "|", ";"]),
    line_ends,
    encodings,
)
def test_a_list_of_ids_is_read_back(tmp_path_factory, texts, separator, line_end, encoding):
    listing = "".join(f"u{number}{separator}{text}\n" for number, text in enumerate(texts))
    files = {f"part{number % 2}/u{number}.wav": "" for number in range(len(texts))} | {"all.txt": listing}
    rows = require_clean(read_corpus(lay_out(tmp_path_factory, files, line_end, encoding)))
    assert [(row.audio.stem, row.text) for row in rows] == [(f"u{n}", text) for n, text in enumerate(texts)]


@given(st.lists(sentences, min_size=1, max_size=3), line_ends, encodings)
def test_plain_sentences_beside_a_clip_are_read_back(tmp_path_factory, lines, line_end, encoding):
    corpus = read_corpus(
        lay_out(tmp_path_factory, {"a1.wav": "", "a1.txt": "\n".join(lines)}, line_end, encoding)
    )
    assert ([row.text for row in corpus.utterances], corpus.faults) == ([" ".join(lines)], ())


@given(
    st.lists(st.tuples(st.lists(sentences, min_size=1, max_size=2), st.booleans()), min_size=1, max_size=5),
    st.sampled_from(["srt", "vtt"]),
    line_ends,
)
def test_each_cue_is_read_or_named_and_none_joins_another(tmp_path_factory, cues, suffix, line_end):
    content, expected = "WEBVTT\n\n" * (suffix == "vtt"), []
    for number, (lines, has_times) in enumerate(cues, 1):
        lines = [f"{line} {number}" for line in lines]
        times = f"00:00:0{number}.000 --> 00:00:0{number}.500\n" * has_times
        content += f"{number}\n{times}<i>" + "\n".join(lines) + "</i>\n\n"
        expected += [(number, " ".join(lines))] * has_times
    corpus = read_corpus(lay_out(tmp_path_factory, {f"a.{suffix}": content}, line_end) / f"a.{suffix}")
    assert [(row.offset_s, row.text) for row in corpus.utterances] == expected
    assert sum(fault.severity == "error" for fault in corpus.faults) == len(cues) - len(expected)


FILES = st.sets(st.tuples(st.sampled_from(["anna", "bert", "p3"]), st.sampled_from(["001", "002", "take1"])))
PLACES = [
    ("{}", "{}"),
    ("{}/wav", "{}/text"),
    ("wav/{}", "txt/{}"),
    ("{}/s1/wav_headMic", "{}/s1/prompts"),
    ("{}_audio", "{}_transcripts"),
    ("data/{}/clips", "data/{}"),
]


@given(recordings=FILES.filter(bool), transcripts=FILES, places=st.sampled_from(PLACES))
def test_a_recording_gets_its_own_speakers_transcript_and_no_other(
    tmp_path_factory, recordings, transcripts, places
):
    if (
        places == PLACES[0]
    ):  # two bare folders, one of text and one of audio, would not show that they are people
        recordings |= {(who, "other") for who, _ in transcripts}
    audio = {f"{places[0].format(who)}/{name}.wav": (who, name) for who, name in recordings}
    texts = {f"{places[1].format(who)}/{name}.txt": f"said by {who} in {name}" for who, name in transcripts}
    root = lay_out(tmp_path_factory, dict.fromkeys(audio, "") | texts)
    corpus = read_corpus(root)
    assert {row.audio: row.text for row in require_clean(corpus)} == {
        root / file: "said by {} in {}".format(*clip) if clip in transcripts else None
        for file, clip in audio.items()
    }
    assert sum(fault.kind == "no-recording" for fault in corpus.faults) == len(transcripts - recordings)


PIECES = [
    *(
        "\n",
        "\n\n",
        "\t",
        " ",
        ",",
        ";",
        "|",
        '"',
        ":",
        "(",
        ")",
        "[",
        "]",
        "{",
        "}",
        "<",
        ">",
        "\\",
        "/",
        "..",
    ),
    *("a", "a.wav", "u1", "1", "0.5", "path", "text", "id", "start", "end", "go on", "sep=", "xxx", "\ufeff"),
    *(
        "00:00:01,000 --> 00:00:02,000",
        "WEBVTT",
        "*CHI:\t",
        "\x151_2\x15",
        "@Media:\ta",
        "[x 2]",
        "a 1 x 0 1 ",
    ),
]


@pytest.mark.parametrize(
    "name", ["a.txt", "list.txt", "m.csv", "a.tsv", "a.srt", "a.vtt", "a.cha", "a.stm", "a.eaf"]
)
@given(pieces=st.lists(st.sampled_from(PIECES), max_size=25))
def test_any_text_gives_rows_or_a_clear_error(tmp_path_factory, name, pieces):
    assert_rows_or_error(lay_out(tmp_path_factory, {"a.wav": "", "u1.wav": "", name: "".join(pieces)}), name)


KEYS = st.sampled_from(
    ["a", "u1", "text", "path", "id", "words", "session_id", "speaker", "start", "Files", ""]
)
VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from(["", "a.wav", "u1", "go on"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(KEYS, VALUES, max_size=3), st.sampled_from([None, 1]))
def test_any_json_gives_rows_or_a_clear_error(tmp_path_factory, document, indent):
    files = {"a.wav": "", "u1.wav": "", "labels.json": json.dumps(document, indent=indent)}
    assert_rows_or_error(lay_out(tmp_path_factory, files), "labels.json")


def assert_rows_or_error(root, name):
    for path in (root, root / name):
        try:
            corpus = read_corpus(path)
        except VoicefitError as error:
            assert str(root) in str(error)
        else:
            assert corpus.utterances or corpus.faults
            assert len({row.id for row in corpus.utterances}) == len(corpus.utterances)
            assert all(fault.message.rstrip('"').endswith(".") for fault in corpus.faults)


SPANS = st.lists(st.tuples(st.integers(0, 30), st.integers(1, 12), st.integers(0, 1)), min_size=1, max_size=6)


@given(SPANS, SPANS)
def test_a_span_is_found_wherever_comparing_every_pair_finds_an_overlap(tmp_path_factory, indexed, asked):
    def rows(spans):
        return [
            Utterance("", tmp_path_factory.getbasetemp(), start / 8, length / 8, side)
            for start, length, side in spans
        ]

    index = SoundIndex(rows(indexed), {})
    for (start, length, _), row in zip(asked, rows(asked), strict=True):
        shared = [
            (min(start + length, at + size) - max(start, at), min(length, size)) for at, size, _ in indexed
        ]
        assert (index.overlapping(row) is not None) == any(
            both > min(2, shorter / 2) for both, shorter in shared
        )
