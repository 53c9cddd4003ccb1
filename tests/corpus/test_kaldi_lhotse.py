import gzip
import json

import pytest

from voicefit.corpus import read_corpus, require_clean
from voicefit.errors import VoicefitError


def test_a_kaldi_folder_joins_its_files(put):
    audio = put("wav/call.sph")
    files = {
        "wav.scp": "rec /opt/bin/sph2pipe -f wav -p -c 2 wav/call.sph |\n",
        "segments": "u1 rec 0 1.5\r\n\r\nu2 rec 1.5 -1\r\nu3 rec 2 3\r\n",
        "text": "u1\tgood  morning\nu2\n",
        "spk2utt": "007 u1 u2 u3\n",
        "spk2age": "007 9\n",
        "utt2lang": "u1 English\n",
    }
    for name, content in files.items():
        folder = put(f"data/train/{name}", content).parent
    corpus = read_corpus(folder)
    one, two, three = require_clean(corpus)
    assert (one.audio, one.channel, one.speaker, one.language, one.tags) == (
        audio,
        1,
        "007",
        "en",
        {"age": 9},
    )
    assert [(row.offset_s, row.duration_s, row.text) for row in (one, two, three)] == [
        (0, 1.5, "good morning"),
        (1.5, None, ""),
        (2, 1, None),
    ]
    assert [fault.utterance_id for fault in corpus.faults] == ["u2", "u3"]


def test_kaldi_files_that_disagree_are_reported_by_row(put):
    put("segments", "u1 rec 0 1\nu1 rec 1 2\nu2 other 0 1\nu3 rec 2 1\nu4 rec\n")
    put("text", "u1 a\nu9 b\n")
    corpus = read_corpus(put("wav.scp", "rec a.wav\n"))
    assert [row.id for row in corpus.utterances] == ["u1"]
    assert [(fault.origin.file.name, fault.origin.row) for fault in corpus.faults] == [
        *(("segments", row) for row in (2, 3, 4, 5)),
        ("text", 2),
    ]


@pytest.mark.parametrize(
    ("command", "channel"),
    [
        ("flac -c -d -s 'a b.x'", None),
        ('sox "a b.x" -t wav -r 16000 -b 16 -c 1 -', None),
        ("sox -t sph 'a b.x' -t wav - remix 2 rate 16k", 1),
        ("sph2pipe -f wav -p -c 1 'a b.x' | sox -t wav - -r 16000 -t wav -", 0),
        ("ffmpeg -v error -i 'a b.x' -ar 16000 -ac 1 -f wav -", None),
    ],
)
def test_a_pipe_that_only_decodes_gives_its_file_and_channel(put, tmp_path, command, channel):
    (row,) = require_clean(read_corpus(put("wav.scp", f"u {command} |\n")))
    assert (row.audio, row.channel) == (tmp_path / "a b.x", channel)


@pytest.mark.parametrize(
    "command",
    [
        "touch ran",
        "flac -cds a.flac; touch ran",
        "flac -cds $(touch ran)",
        "flac -cds a.flac | touch ran",
        "flac -cds --skip=100 a.flac",
        "sox a.wav -t wav - speed 0.9",
        "sox a.wav -t wav - trim 1 2",
        "sox -m a.wav b.wav -t wav -",
        "sox a.wav b.wav -t wav -",
        "sox -v 0.5 a.wav -t wav -",
        "sox -r 8000 a.wav -t wav -",
        "sph2pipe -t 1:2 a.sph",
        "ffmpeg -ss 3 -i a.mp4 -f wav -",
        "sox 'a.wav -t wav -",
        "",
    ],
)
def test_any_other_pipe_is_refused_by_name_and_never_run(put, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    corpus = read_corpus(put("wav.scp", f"u {command} |\n"))
    assert not corpus.utterances
    assert repr(command) in corpus.faults[0].message
    assert not (tmp_path / "ran").exists()


RECORDING = {
    "id": "rec",
    "sampling_rate": 16000,
    "duration": 60,
    "sources": [
        {"type": "file", "channels": [0, 1], "source": "pair.wav"},
        {"type": "command", "channels": [2], "source": "sph2pipe -f wav -c 2 call.sph"},
    ],
}
SEGMENT = {"id": "s", "recording_id": "rec", "start": 1.0, "duration": 2.0, "text": "hello"}
CUT = {"id": "c", "type": "MonoCut", "start": 10, "duration": 5, "channel": 1, "recording": RECORDING}


def test_lhotse_supervisions_find_their_recording_and_channel(put, tmp_path):
    segments = [{**SEGMENT, "id": str(n), "channel": channel} for n, channel in enumerate([1, [0, 1], 2])]
    put("x_recordings_dev.jsonl.gz", gzip.compress(json.dumps(RECORDING).encode()))
    put("x_supervisions_dev.jsonl.gz", gzip.compress("\n".join(map(json.dumps, segments)).encode()))
    rows = require_clean(read_corpus(tmp_path))
    assert [(row.audio.name, row.channel) for row in rows] == [
        ("pair.wav", 1),
        ("pair.wav", None),
        ("call.sph", 1),
    ]


def test_a_lhotse_supervision_starts_from_its_cut(put):
    (row,) = require_clean(read_corpus(put("cuts.jsonl", json.dumps({**CUT, "supervisions": [SEGMENT]}))))
    assert (row.offset_s, row.duration_s, row.channel, row.text) == (11, 2, 1, "hello")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"type": "MixedCut"}, "mixed as it is loaded"),
        ({"channel": [1, 2]}, "not one channel"),
        ({"recording": {**RECORDING, "transforms": [{"name": "Speed"}]}}, "Speed"),
        ({"supervisions": [{**SEGMENT, "duration": float("nan")}]}, "no duration"),
        ({"supervisions": [{"id": "s"}]}, "not a whole Lhotse cut"),
    ],
)
def test_a_cut_that_is_not_a_span_of_one_file_is_refused(put, change, cause):
    with pytest.raises(VoicefitError, match=cause):
        require_clean(read_corpus(put("cuts.jsonl", json.dumps(CUT | change))))


def test_a_text_that_was_joined_from_files_with_byte_order_marks_loses_them(put, tmp_path):
    put("wav.scp", "a a.wav\nb b.wav\n")
    put("text", "\ufeffa one\n\ufeffb two\n")
    assert [row.text for row in require_clean(read_corpus(tmp_path))] == ["one", "two"]
