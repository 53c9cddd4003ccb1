import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voicefit.corpus import (
    Utterance,
    load_audio,
    read_corpus,
    require_clean,
    stream_utterance,
    with_duration,
    write_manifest,
)
from voicefit.errors import VoicefitError


@pytest.fixture
def manifest(put):
    return lambda *rows, name="list.jsonl": put(name, "".join(json.dumps(row) + "\n" for row in rows))


def test_a_stale_duration_never_cuts_a_clip(manifest, put_wav):
    put_wav("a.wav", 2.0)
    (row,) = read_corpus(manifest({"audio_filepath": "a.wav", "duration": 1.2})).utterances
    assert (row.duration_s, row.is_span) == (1.2, False)
    assert len(load_audio(row)) == sum(map(len, stream_utterance(row))) == 32000
    assert (with_duration(row).duration_s, with_duration(row).is_span) == (2.0, False)
    assert len(load_audio(replace(row, duration_s=0.5))) == 8000


def test_an_offset_makes_a_span(manifest, put_wav):
    put_wav("a.wav", 2.0)
    spans = [{"offset": 0, "duration": 1.2}, {"offset": 1.5}, {"offset": 3}]
    start, rest, beyond = read_corpus(manifest(*({"path": "a.wav", **span} for span in spans))).utterances
    assert [len(load_audio(row)) for row in (start, rest)] == [19200, 8000]
    assert with_duration(rest).duration_s == 0.5
    with pytest.raises(VoicefitError, match="ends at 2 s"):
        with_duration(beyond)


def test_a_channel_is_chosen_by_row_or_by_option(manifest, put_wav):
    path = put_wav("call.wav", levels=(0.25, 0.5))
    levels = [np.median(load_audio(read_corpus(path, channel=c).utterances[0])) for c in (0, 1, None)]
    assert levels == pytest.approx([0.25, 0.5, 0.375])
    sides = manifest({"path": "call.wav", "channel": "A"}, {"path": "call.wav", "channel": 1})
    assert [(row.id, row.channel) for row in read_corpus(sides).utterances] == [
        ("call.wav_ch0", 0),
        ("call.wav_ch1", 1),
    ]
    with pytest.raises(VoicefitError, match="--channel 0 cannot apply"):
        read_corpus(sides, channel=0)


def test_json_tells_silence_from_unlabelled(manifest):
    path = manifest(
        {"path": "a.wav", "text": ""},
        {"path": "b.wav", "text": None},
        {"path": "c.wav", "text": float("nan")},
    )
    assert [row.text for row in read_corpus(path).utterances] == ["", None, None]


def test_made_ids_are_unique_and_the_same_wherever_the_corpus_lies(manifest, tmp_path, monkeypatch):
    paths = ["anna/001.wav", "bo/001.wav", "x y.wav", "c.wav", "c.flac", "d.wav", "d.wav"]
    spans = [{"path": "talk.mp3", "offset": start, "duration": 1.5} for start in (0, 1.5)]
    manifest(*({"path": path} for path in paths), *spans, name="one/list.jsonl")
    shutil.copytree(tmp_path / "one", tmp_path / "else/where")
    monkeypatch.chdir(tmp_path / "else")
    expected = [
        "anna/001",
        "bo/001",
        "x_y",
        "c.wav",
        "c.flac",
        "d.wav",
        "d.wav~2",
        "talk_0-1.5",
        "talk_1.5-3",
    ]
    for path in (tmp_path / "one/list.jsonl", Path("where/list.jsonl")):
        rows = require_clean(read_corpus(path))
        assert [row.id for row in rows] == expected
        assert all(row.audio.is_absolute() for row in rows)


def test_a_made_id_never_takes_a_given_one(manifest):
    rows = require_clean(read_corpus(manifest({"path": "a.wav"}, {"path": "b.wav", "id": "a"})))
    assert [row.id for row in rows] == ["a.wav", "a"]


def test_a_repeated_id_is_an_error_that_names_both_rows(manifest):
    corpus = read_corpus(manifest({"id": 7, "path": "a.wav"}, {"id": "7", "path": "b.wav"}))
    with pytest.raises(VoicefitError, match=r"row 2: The id '7' is also at .*row 1"):
        require_clean(corpus)


def test_every_bad_line_is_reported(put):
    lines = [
        '{"path": "a.wav"}',
        '{"path": "b.wav", "text": "cut of',
        "42",
        '{"path": "c.wav", "text": ["x"]}',
        '{"path": "d.wav", "offset": 1, "duration": 0}',
        '{"path": "e.wav", "text": "\\ud800"}',
        '{"path": "f.wav", "start": 1, "end": 2, "duration": 9}',
        '{"a": ' * 5000,
    ]
    corpus = read_corpus(put("list.jsonl", "\n".join(lines)))
    assert len(corpus.utterances) == 1
    assert [fault.origin.row for fault in corpus.faults] == list(range(2, 9))


def test_a_missing_file_is_never_replaced_by_another_of_its_name(manifest, put, tmp_path):
    for name in ("set/001.wav", "set/anna/002.wav", "anna/001.wav"):
        put(name)
    (row,) = read_corpus(manifest({"path": "anna/001.wav"}, name="set/list.jsonl")).utterances
    assert row.audio == tmp_path / "set/anna/001.wav"
    moved = read_corpus(
        manifest({"path": "/old/x/001.wav"}, {"path": "/old/y/001.wav"}, name="set/old.jsonl")
    )
    assert len({row.audio for row in moved.utterances}) == 2
    assert [fault.kind for fault in moved.faults] == ["moved-audio"]


def test_a_message_cannot_act_on_the_terminal(manifest):
    with pytest.raises(VoicefitError) as caught:
        require_clean(read_corpus(manifest({"path": "http://x/\x1b[2J.wav"})))
    assert "\x1b" not in str(caught.value)


words = st.text("aé中\"\\'<", min_size=1, max_size=6)
seconds = st.floats(0.001, 1e5)
rows = st.builds(
    Utterance,
    id=words,
    audio=st.sampled_from([Path("a.wav"), Path("deep/er/b c.flac"), Path("/absent/c.mp3")]),
    offset_s=st.just(0.0) | seconds,
    duration_s=st.none() | seconds,
    channel=st.none() | st.integers(0, 7),
    text=st.none() | st.just("") | words.map("a{}".format),
    speaker=st.none() | words,
    language=st.none() | st.just("nl"),
    tags=st.dictionaries(
        st.sampled_from(["age", "Sentence", "end", "text", "tags", "embedded", "path"]),
        st.none() | st.integers() | words | st.dictionaries(words, seconds, max_size=2),
    ),
)


@given(st.lists(rows, min_size=1, max_size=4, unique_by=lambda row: row.id), st.booleans())
def test_a_written_manifest_reads_back_exactly(tmp_path_factory, utterances, are_whole):
    folder = tmp_path_factory.mktemp("round")
    utterances = [
        replace(row, audio=folder / row.audio, whole_s=row.duration_s if are_whole else None)
        for row in utterances
    ]
    write_manifest(folder / "out.jsonl", utterances)
    again = require_clean(read_corpus(folder / "out.jsonl"))
    assert [(row, row.is_span) for row in again] == [(row, row.is_span) for row in utterances]


def test_reading_a_manifest_loads_no_heavy_library(manifest):
    code = (
        "import sys; from voicefit.corpus import read_corpus; read_corpus(sys.argv[1]); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code, manifest({"path": "a.wav"})], text=True)
    assert not {"torch", "pyarrow", "openpyxl", "praatio", "langcodes"} & set(loaded.split())
