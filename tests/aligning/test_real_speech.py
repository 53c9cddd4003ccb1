"""whisper-tiny on joined readings, whose script is known to be wrong in places."""

import json

import numpy as np
import pytest
from tiny.corpus import read_rows, write_rows, write_wav
from typer.testing import CliRunner

import voicefit
from voicefit.aligning import Aligner, aligner
from voicefit.cli import app
from voicefit.corpus import load_audio, read_corpus
from voicefit.models import load_model
from voicefit.runs.labels import fitted

pytestmark = pytest.mark.real
TINY = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def joined(data, tmp_path_factory):
    """The recording of ten clips, each one's end, and the texts of those and of two more."""
    rows = read_corpus(data / "librispeech" / "test-other.jsonl").utterances
    rows = [row for row in rows if 3 < row.duration_s < 6.5][:12]
    clips = [np.pad(load_audio(row), (0, 8000)) for row in rows[:10]]
    path = write_wav(tmp_path_factory.mktemp("joined") / "talk.wav", np.concatenate(clips))
    return path, np.cumsum([len(clip) for clip in clips]) / 16000, [row.text for row in rows]


def loose(texts):
    return [*texts[:2], *texts[10:], *texts[2:6], *texts[7:10]]


def test_the_command_keeps_what_was_said_and_lists_the_rest(joined, tmp_path):
    path, ends_s, texts = joined
    (tmp_path / "script.txt").write_text("\n".join(loose(texts)))
    words = [
        "align",
        path,
        tmp_path / "script.txt",
        "--out",
        tmp_path / "spans.jsonl",
        "--base",
        TINY,
        "--json",
    ]
    result = json.loads(CliRunner().invoke(app, map(str, words), catch_exceptions=False).stdout)
    spans = read_corpus(tmp_path / "spans.jsonl").utterances
    clips = [int(np.searchsorted(ends_s, span.offset_s + span.duration_s / 2)) for span in spans]
    assert [span.text for span in spans] == [texts[clip] for clip in clips]
    assert len(set(clips) - {6}) == len(clips) >= 8  # the base cannot spell a name in one of the nine
    assert {(span.language, span.tags["aligned_by"]) for span in spans} == {("en", TINY)}
    unsaid, unscripted, *_ = result["mismatches"]
    assert (unsaid["kind"], unsaid["script"]) == ("not-said", " ".join(texts[10:]))
    assert unscripted["kind"] == "not-in-script"
    assert (unscripted["start"], unscripted["end"]) == pytest.approx(ends_s[5:7], abs=1.2)
    assert read_rows(tmp_path / "spans.mismatches.jsonl") == result["mismatches"]


def test_a_long_training_clip_with_no_punctuation_is_divided_around_its_bad_stretches(joined, tmp_path):
    path, _, texts = joined
    row = {"audio_filepath": str(path), "text": " ".join(loose(texts)), "language": "en"}
    (corpus,) = voicefit.check(write_rows(tmp_path / "long.jsonl", [row])).corpora
    divided = fitted(load_model(TINY), corpus)
    assert " ".join(span.text for span in divided.utterances).startswith(" ".join(texts[:6]))
    (fault,) = divided.faults
    assert fault.severity == "warning"
    assert f"(not-said: '{texts[10][:30]}" in fault.message
    assert "not-in-script" in fault.message


def test_a_round_of_adapting_hears_again_only_what_it_did_not_train_on(joined, tmp_path, monkeypatch):
    path, _, texts = joined
    (tmp_path / "script.txt").write_text("\n".join(loose(texts)))
    trained, heard, train, decode = [], [], aligner.Batches, aligner.decode_utterances
    monkeypatch.setattr(Aligner, "_is_worth_adapting", lambda _: True)
    monkeypatch.setattr(
        aligner, "Batches", lambda clips, *rest: trained.extend(clips) or train(clips[:2], *rest[:2], 1)
    )
    monkeypatch.setattr(
        aligner, "decode_utterances", lambda m, rows, *rest: heard.append(rows) or decode(m, rows, *rest)
    )
    result = voicefit.align(
        path, tmp_path / "script.txt", tmp_path / "a.jsonl", base=TINY, language="en", rounds=1
    )
    assert [clip.offset_s for clip in trained] == [span.offset_s for span in result.spans]
    assert len(result.kept_by_round) == len(heard) == 2
    assert heard[1]
    assert not any(clip.offset_s <= row.offset_s < clip.end_s - 0.01 for clip in trained for row in heard[1])


def test_the_command_prints_what_it_left_out(joined, tmp_path):
    path, _, texts = joined
    script, out = tmp_path / "script.txt", tmp_path / "spans.jsonl"
    script.write_text("\n".join(loose(texts)))
    words = ["align", path, script, "--out", out, "--base", TINY, "--rounds", 0]
    lines = CliRunner().invoke(app, map(str, words), catch_exceptions=False).stdout.splitlines()
    assert f"Left out, and all listed in {tmp_path / 'spans.mismatches.jsonl'}:" in lines
    assert "  1 not-said: the script has words that were not said" in lines
