import datetime
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from voicefit.corpus import (
    audio_source,
    convert,
    embedded,
    load_audio,
    read_corpus,
    require_clean,
    split,
    write_manifest,
)
from voicefit.errors import VoicefitError


@pytest.fixture
def clips(put_wav):
    return [put_wav(f".made/{n}.wav", 0.1, (n / 32,)).read_bytes() for n in range(10)]


def write(file, clips, metadata=None, statistics=True, **columns):
    audio = [{"bytes": clip, "path": f"{n}.wav"} for n, clip in enumerate(clips)]
    table = pa.table(
        {"audio": audio, "sentence": [f"text {n}" for n in range(len(clips))], **columns}, metadata=metadata
    )
    pq.write_table(table, file, row_group_size=3, write_statistics=statistics)
    return file


@pytest.mark.parametrize("scratch_bytes", [embedded.MAX_SCRATCH_BYTES, 1])
def test_embedded_audio_is_read_in_place_in_any_order(tmp_path, clips, monkeypatch, scratch_bytes):
    monkeypatch.setattr(embedded, "MAX_SCRATCH_BYTES", scratch_bytes)
    rows = require_clean(read_corpus(write(tmp_path / "train.parquet", clips)))
    for n in random.Random(0).choices(range(10), k=30):
        assert (rows[n].id, rows[n].text, audio_source(rows[n])) == (f"train/{n}", f"text {n}", clips[n])
    assert np.median(load_audio(rows[8])) == pytest.approx(0.25)
    write_manifest(tmp_path / "pointers.jsonl", rows)
    assert read_corpus(tmp_path / "pointers.jsonl").utterances == rows


def test_a_datasets_export_keeps_its_labels_and_is_not_cut_twice(tmp_path, clips):
    features = {"info": {"features": {"language": {"_type": "ClassLabel", "names": ["en", "de"]}}}}
    columns = {"language": [1], "path": ["/gone/0.wav"], "begin_time": [40.0], "end_time": [40.1]}
    path = write(tmp_path / "x.parquet", clips[:1], {"huggingface": json.dumps(features)}, **columns)
    (row,) = require_clean(read_corpus(path))
    assert (row.language, row.is_span, row.tags["begin_time"]) == ("de", False, 40.0)


@pytest.mark.parametrize("statistics", [True, False])
def test_a_row_with_no_bytes_is_found_by_its_path(tmp_path, clips, statistics):
    rows = read_corpus(write(tmp_path / "x.parquet", [clips[0], None], statistics=statistics)).utterances
    assert [audio_source(row) for row in rows] == [clips[0], tmp_path / "1.wav"]


def test_plain_columns_of_bytes_or_paths_work_too(tmp_path, clips):
    pq.write_table(pa.table({"wav": clips[:1]}), tmp_path / "bytes.parquet")
    pq.write_table(pa.table({"file": ["a.wav"], "text": [""], "mask": [b"x"]}), tmp_path / "paths.parquet")
    assert audio_source(read_corpus(tmp_path / "bytes.parquet").utterances[0]) == clips[0]
    (row,) = read_corpus(tmp_path / "paths.parquet").utterances
    assert (row.audio, row.text) == (tmp_path / "a.wav", None)


@pytest.mark.parametrize("cell", [{"bytes": None, "path": "a.wav"}, {"path": "a.wav"}])
def test_an_audio_column_may_hold_only_paths(tmp_path, cell):
    pq.write_table(pa.table({"audio": [cell], "text": ["hello"]}), tmp_path / "x.parquet")
    (row,) = require_clean(read_corpus(tmp_path / "x.parquet"))
    assert audio_source(row) == tmp_path / "a.wav"


def test_a_column_of_samples_is_refused_as_such(tmp_path):
    pq.write_table(pa.table({"audio": [{"array": [0.1], "sampling_rate": 16000}]}), tmp_path / "x.parquet")
    with pytest.raises(VoicefitError, match="bare samples"):
        read_corpus(tmp_path / "x.parquet")


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize(("unit", "start"), [("ns", "start"), ("us", "start_ms")])
def test_times_that_have_a_type_keep_their_own_unit(tmp_path, unit, start, in_memory):
    starts = pa.array([1_500_000_001], pa.duration("ns")).cast(pa.duration(unit), safe=False)
    recorded = pa.array([10**9 + 1], pa.timestamp("ns"))
    table = pa.table({"path": ["a.wav"], start: starts, "end": [4.0], "recorded": recorded})
    pq.write_table(table, tmp_path / "x.parquet")
    (row,) = require_clean(read_corpus(table if in_memory else tmp_path / "x.parquet"))
    assert (row.offset_s, row.duration_s) == (1.5, 2.5)
    assert in_memory or row.tags["recorded"] == datetime.datetime(1970, 1, 1, 0, 0, 1)


def test_shards_of_one_part_are_one_corpus(tmp_path, clips):
    for shard in range(2):
        write(tmp_path / f"train-0000{shard}-of-00002.parquet", clips)
    assert len(require_clean(read_corpus(tmp_path))) == 20
    write(tmp_path / "test-00000-of-00001.parquet", clips)
    with pytest.raises(VoicefitError, match=r"test-00000-of-00001\.parquet, train-\*\.parquet"):
        read_corpus(tmp_path)
    assert len(require_clean(read_corpus(tmp_path / "train-*.parquet"))) == 20


def test_convert_and_split_write_the_audio_out(tmp_path, clips):
    path = write(tmp_path / "x.parquet", [*clips, *clips])
    convert(path, tmp_path / "one/all.jsonl")
    result = split(path, tmp_path / "parts")
    path.unlink()
    rows = read_corpus(tmp_path / "one/all.jsonl").utterances
    assert [(row.audio.read_bytes(), row.duration_s) for row in rows] == [(clip, 0.1) for clip in clips * 2]
    heard = [
        {row.audio.read_bytes() for row in read_corpus(part.path).utterances}
        for part in result.parts.values()
    ]
    assert sorted(clip for part in heard for clip in part) == sorted(clips)
