"""The whole workflow, on tiny random models."""

import json
import os
import re
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from safetensors.torch import load_file
from tiny.corpus import contents, read_rows, write_corpus, write_rows, write_wav
from typer.testing import CliRunner

import voicefit
from voicefit import VoicefitError
from voicefit.cli import app
from voicefit.models import Decoded, checkpoints
from voicefit.models.whisper import Whisper
from voicefit.recipe import defaults, load_recipe
from voicefit.runs import hypotheses
from voicefit.runs.start import Start
from voicefit.store.card import read_card, record_verdict
from voicefit.store.library import Library


def rescored(run):
    files = [run.folder / "hypotheses" / f"test.{side}.jsonl" for side in ("base", "adapted")]
    return voicefit.score(run.folder / "data" / "test.jsonl", *files)


def test_a_run_leaves_an_adapter_every_hypothesis_and_a_report(finished):
    names = set(contents(finished.folder))
    assert {"adapter/voicefit.json", "report.html", "run.json", "data/test.jsonl"} <= names
    systems = ["dev.base", "dev.step-2", "dev.step-4", "test.base", "test.adapted"]
    assert {name for name in names if "hypotheses" in name} == {f"hypotheses/{s}.jsonl" for s in systems}
    assert not (finished.folder / "unfinished").exists()
    record = finished.to_json()
    assert record["train_clips"] == 2 * len(read_rows(finished.folder / "data" / "train.jsonl"))
    assert record["train_seconds"] > 0
    assert record["trainable_parameters"] == 8 * (6 * 4 * 64 + 4 * 2 * 96)


def test_its_own_splits_share_no_speaker_and_only_labels_are_restyled(finished):
    parts = {name: read_rows(finished.folder / "data" / f"{name}.jsonl") for name in ("train", "dev", "test")}
    assert sum(len({row["speaker"] for row in rows}) for rows in parts.values()) == 8
    assert sum(map(len, parts.values())) == 16
    assert {"Go on", "I see"} <= {re.sub("[,.?!]", "", row["text"]).capitalize() for row in parts["train"]}
    assert all(re.fullmatch("[A-Z].*[a-z][.?!]", row["text"]) for row in parts["train"])
    assert all(row["text"].isupper() for row in parts["dev"] + parts["test"])


def test_the_scores_can_be_made_again_from_what_is_on_disk(finished):
    folder, record, again = finished.folder, finished.record, rescored(finished)
    assert [system.wer for system in again.systems] == [record["base"]["wer"], record["adapted"]["wer"]]
    assert again.comparisons[0].verdict == finished.verdict
    evaluated = voicefit.evaluate(folder / "data" / "test.jsonl", adapter=finished.adapter)
    stored = read_rows(folder / "hypotheses" / "test.adapted.jsonl")
    assert [each.hypothesis for each in evaluated.utterances] == [row["text"] for row in stored]


def test_the_adapter_holds_no_transcript_and_no_path_to_the_data(finished, corpus):
    stored = b"".join(contents(finished.adapter).values()).lower()
    assert not any(secret in stored for secret in (b"red hat", b"corpus-", os.fsencode(corpus.parent)))


def test_each_test_set_and_the_retained_speech_get_a_row(adapt, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    tests = [write_corpus(tmp_path / name, "test", 2, seed=seed) for seed, name in enumerate("ab", 1)]
    run = adapt(tmp_path / "run", test=tests, retain=write_corpus(tmp_path, "general", 2, seed=3), epochs=1)
    rows = [(row["name"], row["role"]) for row in run.record["sets"]]
    assert rows == [("test", "test"), ("test-2", "test"), ("general", "retain")]
    assert run.record["adapted"] == run.record["sets"][0]["adapted"]
    assert "are also in" in run.report.read_text()  # the checks' warning about shared texts


def test_the_bases_transcripts_outlive_a_run_only_when_asked(finished, adapt, tmp_path, monkeypatch):
    monkeypatch.setenv("VOICEFIT_CACHE", str(tmp_path))
    monkeypatch.setenv("VOICEFIT_TRANSCRIPT_CACHE", str(tmp_path / "kept"))
    (tmp_path / "base-hypotheses.sqlite").write_text("left by 0.1.0")
    adapt(tmp_path / "first", epochs=1)
    assert [path.parent.name for path in tmp_path.rglob("*.sqlite")] == ["kept"]
    assert not list(finished.folder.rglob("*.sqlite"))
    decode, asked = hypotheses._decode, []
    monkeypatch.setattr(hypotheses, "_decode", lambda *a: asked.append(a[0].window.kind) or decode(*a))
    assert adapt(tmp_path / "run", method="gc-lora", epochs=1).record["base"] == finished.record["base"]
    assert set(asked) == {"short"}


def test_a_long_clip_with_letters_that_the_base_lacks_is_only_that_rows_fault(tiny_base, tmp_path):
    write_wav(tmp_path / "long.wav", np.concatenate([np.pad(tiny.babble(9, n), 8000) for n in range(7)]))
    rows = write_rows(tmp_path / "long.jsonl", [{"audio_filepath": "long.wav", "text": "café 3 " * 8}])
    assert [fault.kind for fault in voicefit.check([rows], tiny_base("wav2vec2")).errors] == ["clip-too-long"]


@pytest.mark.parametrize(("width", "epochs"), [(384, 5), (768, 3)])
def test_whisper_small_has_its_own_length_of_training(width, epochs, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "whisper", "d_model": width}))
    start = Start.of(load_recipe(None, {"base": str(tmp_path)}))
    assert defaults.epochs(start.recipe, 1000, start.family) == epochs


def test_an_unwritable_cache_stops_nothing(finished, adapt, corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("VOICEFIT_TRANSCRIPT_CACHE", str(corpus / "under a file"))
    assert adapt(tmp_path, epochs=1).record["base"] == finished.record["base"]


def test_adalora_takes_a_very_short_run(adapt_quickly, tmp_path):
    assert adapt_quickly(tmp_path, method="adalora", epochs=1).record["chosen_step"] == 2


def test_unusable_rows_are_all_named_before_training_or_skipped_and_listed(
    adapt, corpus, tiny_base, tmp_path
):
    long, wordy = (
        write_wav(corpus.with_name(f"{n}.wav"), tiny.babble(s, 77)) for n, s in [("long", 70), ("wordy", 9)]
    )
    bad = [
        {"id": "gone", "audio_filepath": "gone.wav", "text": "A"},
        {"id": "long", "audio_filepath": long.name, "text": "SOME WORDS FROM ELSEWHERE"},
        {"id": "wordy", "audio_filepath": wordy.name, "text": "TOO MANY TOKENS " * 5},
    ]
    faulty = write_rows(corpus.with_name("faulty.jsonl"), [*read_rows(corpus), *bad])
    base = tiny_base("whisper-brief")
    with pytest.raises(VoicefitError, match=r"(?s)row 17.*gone.wav.*row 18.*70.0 s long.*row 19.*tokens"):
        adapt(tmp_path / "run", faulty, base=base)
    run = adapt(tmp_path / "run", faulty, base=base, skip_bad_rows=True, epochs=1)
    assert sorted(fault["id"] for fault in run.record["skipped"]) == ["gone", "long", "wordy"]
    assert "gone.wav" in run.report.read_text()


def test_the_same_audio_in_training_and_test_is_refused(adapt, corpus, tmp_path):
    with pytest.raises(VoicefitError, match="also in the test set"):
        adapt(tmp_path, test=corpus)


@pytest.mark.parametrize(
    ("model_type", "settings", "message"),
    [
        ("wav2vec2", {"method": "lora", "parts": "decoder"}, "no attention decoder"),
        ("wav2vec2", {"window": {"kind": "full"}}, "Only Whisper"),
        ("whisper", {"convolution_module": False}, "only for conformer-s"),
        ("bert", {}, "cannot run"),
        ("whisper", {"base": "conformer-s", "method": "lora"}, "from scratch"),
    ],
)
def test_a_pair_that_cannot_work_is_refused_before_any_weights(
    model_type, settings, message, adapt, tmp_path, monkeypatch
):
    monkeypatch.delattr(checkpoints.Checkpoint, "with_weights")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    with pytest.raises(VoicefitError, match=message):
        adapt(tmp_path / "run", **{"base": tmp_path, **settings})


@pytest.mark.parametrize("family", [name for name in tiny.FAMILIES if name != "whisper"])
def test_every_family_goes_through_the_same_workflow(family, adapt, tiny_base, tmp_path):
    run = adapt(tmp_path / "run", base=tiny_base(family), method="gc-lora", epochs=1, strength=None)
    assert "replay" not in [each["role"] for each in run.record["data"]]
    assert [strength for strength, _ in run.record["strength_curve"]] == [0, 0.4, 0.6, 0.8, 1]
    assert run.verdict == rescored(run).comparisons[0].verdict == "inconclusive"  # two clips prove nothing
    again = voicefit.evaluate(run.folder / "data" / "test.jsonl", adapter=run.adapter)
    assert again.to_json()["cer"] == run.record["adapted"]["cer"]


def test_a_conformer_from_scratch_has_no_verdict_and_becomes_a_base(adapt, tmp_path):
    run = adapt(tmp_path / "scratch", base="conformer-s", epochs=1, strength=None)
    assert (run.verdict, run.record["base"], run.adapter.name) == (None, None, "model")
    assert adapt(tmp_path / "next", base=run.adapter, method="gc-lora", epochs=1).verdict == "inconclusive"


def test_replay_trains_on_the_bases_own_words_for_general_speech_of_any_length(adapt, tmp_path, monkeypatch):
    general = tmp_path / "general"
    general.mkdir()
    pause = np.zeros(16000, np.float32)
    write_wav(
        general / "long.wav", np.concatenate([part for n in range(12) for part in (tiny.babble(2, n), pause)])
    )
    write_wav(general / "silent.wav", pause)
    monkeypatch.setattr(
        Whisper, "decode", lambda self, clips, options: [Decoded("So it is.", "nl")] * len(clips)
    )
    collate, seen = Whisper.collate, []
    monkeypatch.setattr(
        Whisper, "collate", lambda self, some, **how: seen.extend(some) or collate(self, some, **how)
    )
    run = adapt(tmp_path / "run", replay=general, replay_share=4)
    rows = read_rows(run.folder / "data" / "replay.jsonl")
    assert len(rows) > 1
    assert {(Path(r["audio_filepath"]).name, r["text"], r["language"]) for r in rows} == {
        ("long.wav", "So it is.", "nl")
    }
    assert any((example.text, example.language) == ("So it is.", "nl") for example in seen)
    assert run.record["train_clips"] == 2 * len(read_rows(run.folder / "data" / "train.jsonl"))


def test_replay_that_would_leak_or_do_nothing_is_refused(adapt, corpus, tmp_path):
    test = write_corpus(tmp_path, "test", 2, seed=1)
    with pytest.raises(VoicefitError, match="also in the test set"):
        adapt(tmp_path / "run", test=test, replay=tmp_path / "test-0.wav")
    with pytest.raises(VoicefitError, match="also in the train set"):
        adapt(tmp_path / "run", replay=corpus.with_name("corpus-0.wav"))
    with pytest.raises(VoicefitError, match="Give --replay"):
        adapt(tmp_path / "run", replay_share=1, language="nl")
    with pytest.raises(VoicefitError, match="nothing to replay"):
        adapt(tmp_path / "run", replay=test, base="conformer-s")


def test_the_adapter_is_saved_at_its_strength_and_judged_at_it(adapt, tmp_path):
    whole, half = (adapt(tmp_path / str(s), strength=s, checkpoint="last") for s in (1.0, 0.5))
    assert half.record["losses"] == whole.record["losses"]
    ours, theirs = (load_file(run.adapter / "adapter_model.safetensors") for run in (half, whole))
    assert all(ours[name].equal(theirs[name] * (0.5 if "lora_B" in name else 1)) for name in ours)
    on_dev = voicefit.evaluate(half.folder / "data" / "dev.jsonl", adapter=half.adapter, beam_size=1)
    last = read_rows(half.folder / "hypotheses" / "dev.step-4.jsonl")
    assert [each.hypothesis for each in on_dev.utterances] == [row["text"] for row in last]


def test_the_chosen_strength_is_saved_with_the_verdict_and_rescaling_equals_training_at_another(
    adapt, tmp_path
):
    finished = adapt(tmp_path / "chosen", strength=None, checkpoint="last")
    card = read_card(finished.adapter)
    assert (card.strength, card.verdict) == (finished.record["strength"], finished.verdict)
    assert card.voicefit_version == metadata.version("voicefit")
    assert "Development error rate by strength" in finished.report.read_text()
    given = adapt(tmp_path / "given", strength=0.3, checkpoint="last")
    assert (given.record["strength"], given.record["strength_curve"]) == (0.3, [])
    rescaled = voicefit.rescale(finished.adapter, 0.3, tmp_path / "rescaled")
    ours, theirs = (load_file(each / "adapter_model.safetensors") for each in (rescaled, given.adapter))
    torch.testing.assert_close(ours, theirs)
    assert (read_card(rescaled).strength, read_card(rescaled).verdict) == (0.3, None)


def test_built_in_speech_is_replayed_only_in_english_and_can_be_turned_off(finished, adapt, tmp_path):
    def replayed(run):
        return [each["clips"] > 0 for each in run.record["data"] if each["role"] == "replay"]

    off, dutch = (
        adapt(tmp_path / "off", replay_share=0, strength=1),
        adapt(tmp_path / "nl", language="nl", epochs=1),
    )
    assert (replayed(finished), replayed(off), replayed(dutch)) == ([True], [], [])
    assert off.record["losses"] != finished.record["losses"]


def test_training_continues_from_an_adapter_and_is_judged_against_it(adapt, tiny_base, corpus, tmp_path):
    first = adapt(tmp_path / "first", method="gc-lora", rank=4, strength=0.5, learning_rate=0.03)
    settings = {"epochs": 1, "batch_size": 8, "learning_rate": 1e-9, "from_adapter": first.adapter}
    run = voicefit.adapt(corpus, tmp_path / "next", strength=0.5, **settings)
    torch.testing.assert_close(*(load_file(each.adapter / "weights.safetensors") for each in (run, first)))
    record = run.record
    assert record["comparison"]["baseline"] == "start"
    assert [record[side]["cer"] for side in ("base", "start")] == [
        first.record[side]["cer"] for side in ("base", "adapted")
    ]
    assert "<th>Start</th>" in run.report.read_text()
    assert (
        Library(tmp_path / "store").add("a", first.adapter)
        + Library(tmp_path / "store").add("a", run.adapter)
        == 3
    )
    for out, more, message in (
        ("next", {"strength": 0.5, "from_adapter": None, "base": tiny_base()}, "other data or settings"),
        ("a", {"rank": 8}, "has rank=4"),
        ("b", {"method": "lora"}, "has method=gc-lora"),
        ("c", {"base": tiny_base("whisper", seed=1)}, "other weights"),
        ("first", {"overwrite": True}, "inside the run's own adapter"),
    ):
        with pytest.raises(VoicefitError, match=message):
            voicefit.adapt(corpus, tmp_path / out, **settings | more)


def test_the_report_and_the_card_hold_no_folder(adapt_quickly, corpus, tmp_path):
    gone = {"id": "gone", "audio_filepath": "/home/Anna Berg/gone.wav", "text": "A"}
    faulty = write_rows(corpus.with_name("gone.jsonl"), [*read_rows(corpus), gone])
    run = adapt_quickly(tmp_path, faulty, skip_bad_rows=True, epochs=1, strength=1)
    shared = run.report.read_text() + (run.adapter / "voicefit.json").read_text()
    assert "gone.wav" in shared
    assert not any(folder in shared for folder in ("Anna Berg", "/home", tmp_path.parent.name))


def test_an_adapter_judged_worse_is_taken_only_when_asked(copy, tmp_path):
    record_verdict(copy / "adapter", "worse")
    add = ["adapters", "add", "a", str(copy / "adapter"), "--store", str(tmp_path / "store")]
    for command in (
        add,
        ["export", str(copy / "adapter"), "--to", "transformers", "--out", str(tmp_path / "out")],
    ):
        assert "judged worse" in str(CliRunner().invoke(app, command).exception)
    assert not (tmp_path / "store").exists()
    assert CliRunner().invoke(app, [*add, "--accept-worse"]).exit_code == 0
