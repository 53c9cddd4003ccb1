import json
import shutil

import pytest
from typer.testing import CliRunner

from voicefit.cli import app
from voicefit.cli.options import parse_columns
from voicefit.corpus import convert, load_audio, read_corpus, split
from voicefit.errors import VoicefitError


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


@pytest.fixture
def table(put):
    return put("list.csv", "path,text\n" + "".join(f"{n}.wav,text {n}\n" for n in range(20)))


def test_convert_measures_what_it_can_and_says_what_it_could_not(put, put_wav, tmp_path):
    put_wav("a.wav", 2.0, (0.1, 0.2))
    put("broken.wav", "not audio")
    path = put("list.csv", "Datei;Satz;duration\na.wav;eins;1,5\nbroken.wav;zwei;\ngone.wav;drei;3\n")
    options = ["--column", "audio=Datei", "--column", "text=Satz", "--channel", "1", "--json"]
    result = json.loads(run("convert", path, "--out", tmp_path / "out.jsonl", *options).stdout)
    assert (result["utterances"], result["duration_s"], result["without_duration"]) == (3, 5.0, 1)
    assert [fault["kind"] for fault in result["warnings"]] == [
        "wrong-duration",
        "bad-audio",
        "missing-audio",
    ]
    first = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])
    assert first == {"id": "a", "audio_filepath": "a.wav", "duration": 2.0, "channel": 1, "text": "eins"}


def test_a_manifest_moves_with_its_audio(put_wav, tmp_path):
    put_wav("here/clips/a.wav")
    convert(tmp_path / "here", tmp_path / "here/all.jsonl")
    shutil.move(tmp_path / "here", tmp_path / "there")
    assert len(load_audio(read_corpus(tmp_path / "there/all.jsonl").utterances[0])) == 16000


def test_bad_rows_are_skipped_only_on_request_and_then_listed(put, tmp_path):
    path = put("list.csv", "path,text\na.wav,one\n,two\n")
    with pytest.raises(VoicefitError, match="--skip-bad-rows"):
        convert(path, tmp_path / "out.jsonl")
    result = run("convert", path, "--out", tmp_path / "out.jsonl", "--skip-bad-rows")
    assert "1 utterance," in result.stdout
    assert f"Skipped {path}, row 3" in result.stderr


def test_nothing_is_overwritten_unasked(table, put, tmp_path):
    kept = put("out/test.jsonl", "mine")
    for command, out in ((convert, kept), (split, kept.parent)):
        with pytest.raises(VoicefitError, match="--overwrite"):
            command(table, out)
    assert [path.read_text() for path in kept.parent.iterdir()] == ["mine"]
    with pytest.raises(VoicefitError, match="JSON Lines"):
        convert(table, table, overwrite=True)
    convert(table, kept, overwrite=True)
    with pytest.raises(VoicefitError, match="which it is made from"):
        split(kept, kept.parent, overwrite=True)


def test_split_writes_its_parts_and_leaves_none_from_an_earlier_split(table, tmp_path):
    out = tmp_path / "parts"
    result = json.loads(run("split", table, "--out", out, "--json").stdout)
    assert result["by"] == "text"
    assert {name: len(read_corpus(part["path"]).utterances) for name, part in result["parts"].items()} == {
        "train": 16,
        "dev": 2,
        "test": 2,
    }
    assert "No text is in two parts" in run("split", table, "--out", out, "--dev", "0", "--overwrite").stdout
    assert sorted(path.name for path in out.iterdir()) == ["test.jsonl", "train.jsonl"]


def test_an_output_that_cannot_be_written_is_explained(table):
    with pytest.raises(VoicefitError, match="Could not write"):
        split(table, table)


@pytest.mark.parametrize("pairs", [["Satz"], ["=Satz"], ["text=a", "text=b"]])
def test_a_malformed_column_option_is_refused(pairs):
    with pytest.raises(VoicefitError, match="--column"):
        parse_columns(pairs)
