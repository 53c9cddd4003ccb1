"""What release 0.1.0 stored opens whole. Mend the product when one of these fails, never the files."""

import csv
import io
import json
import shutil
import zipfile
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from serve.enrolling import SENTENCES, Person, bearer, use_stand_in
from tiny.corpus import contents, read_rows
from tiny.server import serving
from typer.testing import CliRunner

import voicefit
from voicefit.audio import read_audio
from voicefit.cli import app
from voicefit.models import Example
from voicefit.serve.enrolment.people import People

RELEASED = Path(__file__).parent / "0.1.0"
EXPECTED = json.loads((RELEASED / "expected.json").read_bytes())
STORED = EXPECTED["store"]
BASE, NAME = "example/tiny-whisper", STORED["person"]["name"]


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    """The test works in a copy, with the base in the hub's cache and no network."""
    folder = shutil.copytree(RELEASED, tmp_path / "released")
    for path in filter(Path.is_file, folder.rglob("*")):
        path.write_bytes(path.read_bytes().replace(b"@RELEASED@", folder.as_posix().encode()))
    monkeypatch.chdir(folder)
    for name, value in (("HF_HUB_CACHE", str(folder / "hub")), ("HF_HUB_OFFLINE", True)):
        monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)


def run(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False)


def holds(found, old):
    """Everything that `old` had. More may have been added."""
    if isinstance(old, dict):
        return isinstance(found, dict) and all(key in found and holds(found[key], old[key]) for key in old)
    if isinstance(old, list):
        return isinstance(found, list) and len(found) == len(old) and all(map(holds, found, old))
    return found == old


@pytest.mark.parametrize("adapter", [name for name in EXPECTED["losses"] if name != "base"])
def test_an_adapter_finds_its_base_and_gives_the_same_losses(adapter):
    model = voicefit.Recognizer(adapter=adapter, device="cpu", precision="fp32").model
    rows = read_rows(Path("corpus/test.jsonl"))
    examples = [Example(read_audio(Path("corpus", row["audio_filepath"])), row["text"], "en") for row in rows]
    with torch.no_grad():
        losses = model.loss(examples).tolist()
    assert losses == pytest.approx(EXPECTED["losses"][adapter], rel=1e-4)
    assert losses != pytest.approx(EXPECTED["losses"]["base"], rel=1e-2)


def test_the_same_command_prints_the_runs_result_and_changes_nothing():
    record, before = json.loads(Path("run/run.json").read_bytes()), contents("run")
    assert holds(json.loads(run(*EXPECTED["adapt"], "--json").stdout), record)
    printed = run(*EXPECTED["adapt"])
    assert printed.exit_code == 0
    assert f"Verdict: {record['verdict']}." in printed.stdout
    assert f"{record['adapted']['wer']:.1%}" in printed.stdout
    assert contents("run") == before


def test_the_runs_manifests_and_hypotheses_give_its_scores():
    for name, clips in (("train", 10), ("dev", 2), ("test", 4)):
        corpus = voicefit.read_corpus(f"run/data/{name}.jsonl")
        assert [u.audio.is_file() and bool(u.text and u.speaker) for u in corpus.utterances] == [True] * clips
    record = json.loads(Path("run/run.json").read_bytes())
    sides = [f"run/hypotheses/test.{side}.jsonl" for side in ("base", "adapted")]
    (comparison,) = voicefit.score("run/data/test.jsonl", *sides).comparisons
    assert comparison.baseline.rate == record["base"]["wer"]
    assert comparison.other.rate == record["adapted"]["wer"]
    assert comparison.verdict == record["verdict"]


def test_the_study_reports_again():
    def tables():
        texts = (Path("study", name).read_text("utf-8-sig") for name in ("results.csv", "cells.csv"))
        return [list(csv.DictReader(io.StringIO(text))) for text in texts]

    before = tables()
    for name in ("report.html", "results.csv", "cells.csv"):
        Path("study", name).unlink()
    shutil.rmtree("corpus")
    assert run("study", "--report-only", "--out", "study").exit_code == 0
    assert holds(tables(), before)
    assert "gc-lora" in Path("study/report.html").read_text("utf-8")


@contextmanager
def served_store():
    with serving(BASE, Path("store"), key=None) as served:
        served.http.headers.update(bearer(STORED["key"]))
        yield served, Person(served.http, Path("store"), NAME, STORED["token"])


def test_the_store_serves_lists_its_versions_and_rolls_back():
    clip = Path("corpus/112.wav").read_bytes()
    (listed,) = json.loads(run("adapters", "list", "--store", "store", "--json").stdout)["adapters"]
    assert holds(listed, STORED["versions"])
    with served_store() as (served, person):
        assert holds(served.http.get(f"/v1/adapters/{NAME}").json(), STORED["versions"])
        assert {model["id"] for model in served.http.get("/v1/models").json()["data"]} >= {BASE, NAME}
        trained = served.text(NAME, clip, key=person.token)
        assert trained.split()[0] in ("A", "My", "No", "One")  # as every sentence that it learnt begins
        served.http.post(f"/v1/adapters/{NAME}/rollback").raise_for_status()
        assert person.state["version"] == 1
        assert served.text(NAME, clip, key=person.token) != trained


def test_the_enrolled_person_keeps_their_recordings_words_and_result():
    sounds = {path.stem: path.read_bytes() for path in Path("store/speakers").rglob("*.wav")}
    kept = ("name", "language", "consent", "recordings", "duration_s", "version", "words")
    result, deleted = deepcopy(STORED["person"]["result"]), STORED["deleted"]["text"]
    result["comparison"]["sentences"] = [s for s in result["comparison"]["sentences"] if s["text"] != deleted]
    with served_store() as (_, person):
        assert holds(person.state, {key: STORED["person"][key] for key in kept} | {"result": result})
        assert person.state["versions"][1]["scores"]["after"] == result["comparison"]["after"]
        assert person.state["prompts_skipped"] == 1
        assert holds(person.takes, STORED["recordings"])
        assert {t["id"]: person.call("GET", f"/recordings/{t['id']}").content for t in person.takes} == sounds
        assert person.call("GET", f"/recordings/{STORED['deleted']['id']}").status_code == 404
        archive = zipfile.ZipFile(io.BytesIO(person.call("GET", "/data").content))
        assert sum(name.endswith(".wav") for name in archive.namelist()) == len(sounds) == 50
        assert sum(name.endswith("voicefit.json") for name in archive.namelist()) == 2


def test_the_sentence_of_a_deleted_recording_is_erased():
    def files_that_hold_it():
        key = STORED["deleted"]["text"].lower().rstrip(".")
        written = Path("store/speakers").rglob("*.json")
        return {path.name for path in written if f'"{key}' in path.read_text().lower()}

    assert files_that_hold_it() == {"sentences.json", "result.json"}
    with served_store():
        assert files_that_hold_it() == set()


def test_a_training_that_was_running_begins_again(monkeypatch):
    use_stand_in(monkeypatch)
    with served_store() as (_, person):
        person.read(SENTENCES[50:52], 60)
    person.job.folder.mkdir()
    (person.job.folder / "order.json").write_text('{"format_version": 1, "at": "", "data": "", "unused": []}')
    with served_store() as (_, person):
        person.child()
        assert len(person.texts("test")) == 15


def test_the_held_out_sentences_stay_held_out():
    """The deleted one too, once it is dictated."""
    with served_store() as (served, person):
        clip = Path("corpus/112.wav").read_bytes()
        person.record(STORED["deleted"]["text"], clip, source="dictated").raise_for_status()
        speaker = People(served.context).find(NAME)
        division = speaker.division
    held_out = {sentence["text"] for sentence in STORED["person"]["result"]["comparison"]["sentences"]}
    assert {take.text for take in division.test} == held_out
    assert "Call Zoë." in {take.text for take in division.train}
