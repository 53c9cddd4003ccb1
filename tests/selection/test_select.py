import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from tiny import babble
from tiny.corpus import read_rows, write_corpus, write_rows, write_wav
from typer.testing import CliRunner

import voicefit
from voicefit.cli import app
from voicefit.corpus import write_manifest
from voicefit.errors import VoicefitError
from voicefit.recipe.selection import STRATEGIES, Selection
from voicefit.selection.embedders import Embedder


@pytest.fixture
def pool(tmp_path):
    rows = read_rows(write_corpus(tmp_path, "pool", clips=32))
    return write_rows(tmp_path / "pool.jsonl", [row | {"age": 5 + index} for index, row in enumerate(rows)])


@pytest.fixture
def target(tmp_path):
    """A folder of audio, with no text and no speakers."""
    (tmp_path / "target").mkdir()
    for seed in range(6):
        write_wav(tmp_path / "target" / f"{seed}.wav", babble(0.7, 500 + seed))
    return tmp_path / "target"


@pytest.fixture
def select(pool, target, tiny_base, tmp_path):
    def run(**given):
        usual = {"pool": pool, "budget": "8s", "target": target, "base": tiny_base(), "overwrite": True}
        return voicefit.select(**({"out": tmp_path / "out" / "chosen.jsonl"} | usual | given))

    return run


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_command_writes_a_manifest_within_the_budget(pool, target, tiny_base, tmp_path, strategy):
    def run(name):
        given = [pool, "--target", target, "--budget", "8s", "--base", tiny_base(), "--strategy", strategy]
        given += ["--where", "age <= 25"] if strategy != "random" else []
        done = CliRunner().invoke(app, ["select", *map(str, given), "--json", "--out", str(tmp_path / name)])
        assert done.exit_code == 0, done.exception
        return json.loads(done.stdout), voicefit.read_corpus(tmp_path / name).utterances

    result, rows = run("a.jsonl")
    assert 8 - 0.72 < result["duration_s"] == pytest.approx(sum(row.duration_s for row in rows))
    assert result["duration_s"] <= 8
    assert all(row.audio.is_file() and row.text for row in rows)
    assert strategy == "random" or max(row.tags["age"] for row in rows) <= 25
    assert run("b.jsonl")[1] == rows
    if speakers := result["target_speakers"]:
        assert sum(speaker["taken_s"] for speaker in speakers) == pytest.approx(result["duration_s"])
    columns = {each["column"]: each["values"] for each in result["composition"]}
    young = sum(row.duration_s for row in rows if row.tags["age"] < 10) / result["duration_s"]
    assert columns["age"][0]["value"] == "5 to under 10"
    assert columns["age"][0]["chosen"] == pytest.approx(young)
    assert (tmp_path / "a.html").read_text().count("<svg") == 1 + len(columns)


def test_the_target_and_the_test_speakers_are_kept_out_under_any_name(select, pool, target, tmp_path):
    rows = read_rows(pool)
    shutil.copy(tmp_path / rows[0]["audio_filepath"], target / "renamed.wav")
    write_wav(target / "long.wav", np.concatenate([babble(12, 7), np.zeros(160_000), babble(12, 8)]))
    span = {"id": "span", "audio_filepath": "target/long.wav", "offset": 1, "duration": 1, "text": "A"}
    write_rows(pool, [*rows, span, rows[9] | {"id": "again"}])
    other = read_rows(write_corpus(tmp_path, "test", clips=1, seed=3))
    test = write_rows(tmp_path / "test.jsonl", [other[0] | {"speaker": "pool-7"}])
    selected = select(test=test, budget="17.5s")
    assert {row.id for row in selected.utterances} <= {f"pool-{index}" for index in range(1, 28)}
    assert list(selected.pool.kept_out.values()) == [2, 4, 1]
    assert max(clip.duration_s for clip in selected.pool.target) < 15


def test_embeddings_are_cached_by_sound_and_by_model(select, pool, tiny_base, tmp_path, monkeypatch):
    first = select().utterances
    monkeypatch.setattr(Embedder, "embed", lambda *_: 1 / 0)
    (tmp_path / "pool-0.wav").rename(tmp_path / "moved.wav")
    rows = read_rows(pool)
    write_rows(pool, [rows[0] | {"audio_filepath": "moved.wav"}, *rows[1:]])
    assert [row.id for row in select().utterances] == [row.id for row in first]
    for change in ({"base": tiny_base(seed=1)}, {"layer": 2}):
        with pytest.raises(ZeroDivisionError):
            select(**change)
    write_wav(tmp_path / "moved.wav", babble(0.6, 9876))
    with pytest.raises(ZeroDivisionError):
        select()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"budget": "1h"}, "more than the pool holds: 0.35 min"),
        ({"where": "age < 7"}, "more than the part of the pool that passes"),
        ({"budget": "0.1s"}, "No clip fits"),
        ({"budget": "20"}, "with its unit"),
        ({"target": None}, "needs a target"),
        ({"strategy": "metadata"}, "needs a filter"),
        ({"strategy": "best"}, "Choose one of: tscds"),
        ({"where": "age > 99"}, "age holds 5 to 36"),
        ({"where": "height > 1"}, "no column 'height'"),
        ({"mmr_lambda": 0.5}, "for the strategy mmr"),
        ({"strategy": "random", "target": None, "layer": 1}, "nothing is embedded"),
    ],
)
def test_a_request_that_cannot_be_met_is_explained_and_writes_nothing(select, tmp_path, given, message):
    with pytest.raises(VoicefitError, match=message):
        select(**given)
    assert not list(tmp_path.glob("out/*"))


def test_an_empty_or_silent_target_is_explained(select, tmp_path):
    (tmp_path / "none.jsonl").touch()
    for empty in (tmp_path / "none.jsonl", write_wav(tmp_path / "silent.wav", np.zeros(16000))):
        with pytest.raises(VoicefitError, match=f"{empty.name} holds no (speech|utterances)"):
            select(target=empty)


def test_bad_rows_stop_it_unless_skipped_and_nothing_is_replaced_unasked(select, pool, tmp_path):
    (tmp_path / "pool-3.wav").unlink()
    with pytest.raises(VoicefitError, match="row 4"):
        select()
    assert [fault.utterance_id for fault in select(skip_bad_rows=True).skipped] == ["pool-3"]
    with pytest.raises(VoicefitError, match="--overwrite"):
        select(overwrite=False)
    with pytest.raises(VoicefitError, match="which it is made from"):
        select(out=pool)


def test_the_target_needs_no_text_column_even_where_the_pools_is_named(select, pool, tmp_path):
    write_rows(pool, [{"Satz": row.pop("text"), **row} for row in read_rows(pool)])
    (tmp_path / "target.csv").write_text("File Name;Speaker\ntarget/0.wav;007\ntarget/1.wav;7\n")
    selected = select(target=tmp_path / "target.csv", columns={"text": "Satz"})
    assert [speaker.name for speaker in selected.choice.speakers] == ["007", "7"]
    assert all(row.text for row in selected.utterances)
    assert select(columns={"text": "Satz", "audio": "audio_filepath"}).utterances


def test_names_stay_text_in_the_report(select, pool):
    markup = "<img src=x>$^$"
    write_rows(
        pool,
        [row | {"speaker": markup[: 14 - i % 2], markup: i % 3} for i, row in enumerate(read_rows(pool))],
    )
    page = select(target=None, strategy="random").report()
    assert "<img" not in page
    assert "&lt;img src=x&gt;$^$" in page


@pytest.mark.parametrize(
    ("text", "seconds"), [("20m", 1200), ("1.5 H", 5400), ("1h30min", 5400), ("90s", 90)]
)
def test_a_budget_has_a_unit(text, seconds):
    assert Selection(budget=text).budget_s == seconds


def test_adapt_trains_on_what_select_chooses(select, pool, tiny_base, tmp_path):
    dev, test = (write_corpus(tmp_path, name, 2, 1, seed) for seed, name in enumerate(["dev", "test"], 5))
    write_rows(test, [*read_rows(test), read_rows(pool)[0]])
    (tmp_path / "r.toml").write_text('epochs = 1\n[select]\nbudget = "8s"\ntarget = "target"\n')
    voicefit.adapt(pool, tmp_path / "run", dev=dev, test=test, recipe=tmp_path / "r.toml", base=tiny_base())
    trained = {row["id"] for row in read_rows(tmp_path / "run" / "data" / "train.jsonl")}
    assert trained == {row.id for row in select(test=test).utterances}
    assert "3 clips of test speakers" in (tmp_path / "run" / "selection.html").read_text()


@pytest.mark.real
@pytest.mark.parametrize("group", ["children", "adults"])
def test_real_voices_draw_their_like(data, tmp_path, group):
    def sample(name, step):
        rows = voicefit.read_corpus(data / "speechocean762" / f"{name}.jsonl").utterances[::step]
        write_manifest(tmp_path / f"{name}.jsonl", [replace(row, tags={}) for row in rows])
        return tmp_path / f"{name}.jsonl"

    pool = [sample("children-train", 10), sample("adults-train", 10)]
    given = {"target": sample(f"{group}-test", 5), "base": "openai/whisper-tiny", "budget": "2m"}
    by_corpus = voicefit.select(pool, tmp_path / "out.jsonl", **given).to_json()["composition"][0]["values"]
    own = next(row for row in by_corpus if row["value"].startswith(group))
    assert own["chosen"] > own["pool"] + 0.1


def test_a_filter_on_duration_works_where_no_duration_is_stated(tmp_path):
    pool = write_corpus(tmp_path, clips=14)
    chosen = voicefit.select(
        pool, tmp_path / "o.jsonl", budget="2s", strategy="metadata", where="duration < 0.63"
    )
    assert {row.duration_s for row in chosen.utterances} <= {0.6, 0.62}
    assert len(chosen.utterances) == 3
