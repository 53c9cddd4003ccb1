"""Enrolment through its API. Where only the queue is in question, a stand-in takes the training's place."""

import errno
import io
import os
import signal
import zipfile

import numpy as np
import pytest
from fastapi.testclient import TestClient
from serve.enrolling import (
    KEY,
    SENTENCES,
    STAND_IN,
    Person,
    bearer,
    is_running,
    make_adapter,
    rightly,
    sound,
    wrongly,
)
from tiny import babble

import voicefit
from voicefit.corpus import load_audio
from voicefit.files import writing
from voicefit.serve.app import create_app
from voicefit.serve.enrolment import EnrolmentOptions, child, routes, speaker, trainer
from voicefit.serve.enrolment.job import adapter_digest
from voicefit.serve.enrolment.records import write_record
from voicefit.serve.enrolment.sound import as_wav
from voicefit.store.card import read_card
from voicefit.text import normalizer


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def serving(tiny_base, store, monkeypatch):
    monkeypatch.setattr(trainer, "CHILD", STAND_IN)

    def client(**options):
        app = create_app(tiny_base(), store, key=KEY, enrolment=EnrolmentOptions(**options))
        return TestClient(app, base_url="http://localhost")

    return client


@pytest.fixture
def http(serving):
    with serving() as client:
        yield client


@pytest.fixture
def first(http, store):
    return Person.enrol(http, store, "first")


@pytest.fixture(scope="module")
def adapters(tiny_base, tmp_path_factory):
    return [make_adapter(tiny_base(), tmp_path_factory.mktemp("adapter") / "a", seed) for seed in range(2)]


def refusal(reply):
    return reply.status_code, reply.json()["error"]["code"]


def files_in(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and not path.name.endswith(".lock")
    }


def test_a_token_reaches_only_its_own_speaker_on_every_route(http, store, first):
    take = first.record("Hello there.", sound(0)).json()
    second, before = Person.enrol(http, store, "second"), files_in(store)
    assert len(routes.router.routes) > 15
    for route in routes.router.routes:
        (method,), path = route.methods, route.path.format(name="first", recording=take["id"])
        assert http.request(method, path).status_code == 401, path
        if (method, path) != ("GET", "/v1/speakers"):
            assert http.request(method, path, headers=bearer(second.token)).status_code in (403, 404), path
    assert second.call("GET", f"/recordings/{take['id']}").status_code == 404
    assert second.call("POST", "/link").status_code == 403
    listed = http.get("/v1/speakers", headers=bearer(second.token)).json()["data"]
    assert [each["name"] for each in listed] == ["second"]
    assert files_in(store) == before


def test_a_new_link_ends_the_old_one_and_keeps_the_data(first):
    first.read(SENTENCES[:1])
    token = first.ok("POST", "/link", token=KEY)["token"]
    assert first.call("GET").status_code == 401
    assert first.ok("GET", token=token)["recordings"] == 1


@pytest.mark.parametrize(
    ("fields", "status"),
    [({"name": "first"}, 409), ({"name": "../x"}, 400), ({"name": "x", "language": "Zulu"}, 400), ({}, 400)],
)
def test_a_bad_new_person_is_refused(http, store, first, fields, status):
    before = files_in(store)
    assert http.post("/v1/speakers", json=fields, headers=bearer(KEY)).status_code == status
    assert files_in(store) == before


def test_nothing_is_kept_without_consent(http, store):
    person = Person.enrol(http, store, "Zoë <b>?#%", consent=False)
    assert refusal(person.record("Hello.", sound(0))) == (403, "consent_required")
    assert refusal(person.call("PUT", "/words", json={"words": ["x"]})) == (403, "consent_required")
    assert person.call("PUT", "/consent", json={"agreed": False}).status_code == 400
    assert person.ok("PUT", "/consent", json={"agreed": True})["consent"]["by"] == "speaker"
    assert person.record("Hello.", sound(0)).status_code == 201


def test_bad_takes_are_explained_and_leave_nothing(first, monkeypatch):
    monkeypatch.setattr(routes, "MAX_TAKE_S", 5)
    before = files_in(first.folder)
    for text, data, fields, message in [
        ("Hello.", as_wav(np.zeros(16000, np.float32)), {}, "No voice"),
        ("Hello.", b"not sound", {}, "not audio"),
        ("Hello.", sound(0, 6), {}, "longer"),
        ("...", sound(0), {}, "no words"),
        ("Hello.", sound(0), {"source": "sung"}, "source"),
        ("Hello.", sound(0), {"replaces": "../speaker"}, "no such recording"),
    ]:
        assert message in first.record(text, data, **fields).json()["error"]["message"]
    assert files_in(first.folder) == before


def test_a_browsers_recording_is_kept_once_however_often_it_is_sent(first, data):
    webm = (data / "dutch-one-speaker" / "browser" / "nl_rhasspy_1.webm").read_bytes()
    take = first.record("Dag allemaal.", webm).json()
    assert first.record("Dag allemaal.", webm).json() == take
    assert refusal(first.record("Iets anders.", webm)) == (409, "recording_exists")
    assert first.record("Iets anders.", webm, replaces=take["id"]).is_success
    assert [each["text"] for each in first.takes] == ["Iets anders."]
    assert first.call("GET", f"/recordings/{take['id']}").content.startswith(b"RIFF")


def test_a_redo_keeps_the_earlier_take_until_the_new_one_is_safe(serving, store, monkeypatch):
    def full_disk(path, record):
        with writing(path):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with serving() as http:
        person = Person.enrol(http, store, "first")
        old = person.record("Hello.", sound(0)).json()
        with monkeypatch.context() as patch:
            patch.setattr(speaker, "write_record", full_disk)
            assert person.record("Hello.", sound(1), replaces=old["id"]).status_code == 503
        assert person.takes == [old]
    with serving() as person.http:
        assert list(files_in(person.folder / "audio").values()) == [
            person.call("GET", f"/recordings/{old['id']}").content
        ]
        new = person.record("Hello.", sound(1), replaces=old["id"]).json()
        assert person.takes == [new]
        assert [path.stem for path in files_in(person.folder / "audio")] == [new["id"]]


def test_prompts_can_be_skipped_and_changing_their_file_loses_nothing(serving, store, tmp_path):
    path = tmp_path / "prompts.txt"
    path.write_text("Een.\nTwee.\nDrie.\n")
    with serving(prompts=path, language="Dutch") as http:
        person = Person.enrol(http, store, "first").read(["Een."])
        assert (person.state["language"], person.state["prompt"]) == ("nl", "Twee.")
        assert person.ok("POST", "/skipped", json={"text": "Twee."})["prompt"] == "Drie."
        assert Person.enrol(http, store, "second", language="ja").state["prompt"] is None
    path.write_text("Twee.\neen\nVier.\n")
    with serving(prompts=path, language="nl") as person.http:
        assert (person.state["prompt"], person.takes[0]["text"]) == ("Vier.", "Een.")
        assert person.ok("DELETE", "/skipped")["prompt"] == "Twee."


def test_personal_words_reach_transcription_and_dictation_is_not_kept(http, store, first):
    assert first.ok("PUT", "/words", json={"words": [" Siobhan ", "", "Siobhan"]})["words"] == ["Siobhan"]
    assert first.call("PUT", "/words", json={"words": list(map(str, range(201)))}).status_code == 400
    assert http.app.state.context.words_for("first") == ("Siobhan",)
    before, fields = files_in(store), {"model": first.state["model"]}
    reply = http.post(
        "/v1/audio/transcriptions", files={"file": sound(0)}, data=fields, headers=bearer(first.token)
    )
    assert reply.is_success
    assert files_in(store) == before


def test_only_a_better_adapter_goes_live_and_no_run_is_left(first, adapters):
    first.read(SENTENCES[:49])
    assert refusal(first.call("POST", "/training")) == (409, "too_few_recordings")
    rounds = [
        (rightly, wrongly, "worse", None),
        (wrongly, wrongly, "inconclusive", None),
        (wrongly, rightly, "better", 1),
    ]
    for index, (before, after, verdict, version) in enumerate(rounds, 49):
        first.read([SENTENCES[index]], index).ok("POST", "/training")
        assert refusal(first.call("POST", "/training")) == (409, "already_training")
        first.child()
        first.write_outcome(adapters[0], before, after)
        result = first.result()
        assert (result["comparison"]["verdict"], result["version"], first.state["version"]) == (
            verdict,
            version,
            version,
        )
        assert not first.job.folder.exists()
        assert refusal(first.call("POST", "/training")) == (409, "nothing_new")
    assert not [path for path in (first.folder, *first.folder.rglob("*")) if path.stat().st_mode & 0o077]


def test_an_adapter_added_during_training_is_the_one_to_beat(first, adapters):
    first.read().ok("POST", "/training")
    pid = first.child()
    first.library.add("first", adapters[1])
    first.write_outcome(adapters[0], wrongly, rightly)
    first.child(other_than=pid)
    first.write_outcome(adapters[0], rightly, rightly, in_use=adapters[1])
    assert first.result()["version"] is None
    assert first.library.live("first").digest == adapter_digest(adapters[1])


def test_the_queue_outlasts_a_restart_and_nothing_goes_live_twice(serving, store, adapters):
    with serving() as http:
        people = [Person.enrol(http, store, name).read() for name in ("z", "a")]
        for person in people:
            person.ok("POST", "/training")
        pid = people[0].child()
        assert people[1].state["training"]["ahead"] == 1
        assert not (people[1].job.folder / "pid").exists()
    assert not is_running(pid)
    people[0].write_outcome(adapters[0], wrongly, rightly)
    people[0].library.add("z", adapters[0])  # as if the server had been killed just after that
    with serving() as http:
        for person in people:
            person.http = http
        assert people[0].result()["version"] == 1
        assert len(people[0].library.versions("z")) == 1
        assert is_running(people[1].child())


def test_a_crash_and_repeated_kills_are_told_in_plain_words(first):
    first.read().ok("POST", "/training")
    first.child()
    (first.job.folder / "crash").touch()
    assert "training.log" in first.result()["error"]
    first.ok("POST", "/training")
    pid = None
    for _ in range(3):
        os.kill(pid := first.child(other_than=pid), signal.SIGKILL)
    assert "lack of memory" in first.result()["error"]
    assert len(first.takes) == 50


def test_deleting_stops_the_training_and_leaves_no_trace(http, store, adapters):
    Person.enrol(http, store, "second").read(SENTENCES[:1])
    before = files_in(store)
    first = Person.enrol(http, store, "first").read()
    first.library.add("first", adapters[0])
    first.ok("POST", "/training")
    pid = first.child()
    first.ok("DELETE")
    assert not is_running(pid)
    assert first.call("GET").status_code == 401
    assert files_in(store) == before
    assert Person.enrol(http, store, "first").state["recordings"] == 0


def test_a_deletion_cut_short_is_finished_at_the_next_start(serving, store, adapters):
    with serving() as http:
        before = files_in(store)
        person = Person.enrol(http, store, "first").read(SENTENCES[:1])
        person.library.add("first", adapters[0])
    person.folder.rename(person.folder.with_name(f".deleting-{person.folder.name}"))
    with serving():
        assert files_in(store) == before


def test_one_damaged_folder_loses_no_sound_and_stops_nobody_else(serving, store):
    with serving() as http:
        first, second = (Person.enrol(http, store, name).read(SENTENCES[:1]) for name in ("first", "second"))
    (first.folder / "recordings.json").write_text("{")
    with serving() as second.http:
        damaged, whole = second.http.get("/v1/speakers", headers=bearer(KEY)).json()["data"]
        assert "damaged" in damaged["error"]
        assert whole["recordings"] == len(files_in(first.folder / "audio")) == 1


def test_a_damaged_profile_does_not_stop_dictation(serving, store, adapters):
    with serving() as http:
        person = Person.enrol(http, store, "first")
        person.library.add("first", adapters[0])
    (person.folder / "speaker.json").write_text("{")
    with serving() as http:
        form = {"data": {"model": "first"}, "files": {"file": sound(0)}}
        assert http.post("/v1/audio/transcriptions", headers=bearer(person.token), **form).status_code == 200


@pytest.mark.parametrize("setting", ["convolution_module = false", "replay_share = 0.5"])
def test_a_recipe_that_cannot_work_is_refused_at_the_start(serving, tmp_path, setting):
    (tmp_path / "recipe.toml").write_text(setting)
    with pytest.raises(voicefit.VoicefitError, match=setting.split()[0]):
        serving(recipe=str(tmp_path / "recipe.toml"))


def test_the_download_holds_a_corpus_the_words_and_the_adapters(first, adapters, tmp_path):
    first.read(SENTENCES[:3]).ok("PUT", "/words", json={"words": ["Zoë"]})
    first.library.add("first", adapters[0])
    zipfile.ZipFile(io.BytesIO(first.call("GET", "/data").content)).extractall(tmp_path / "own")
    corpus = voicefit.read_corpus(tmp_path / "own" / "recordings.jsonl")
    assert ([row.text for row in corpus.utterances], corpus.faults) == (SENTENCES[:3], ())
    np.testing.assert_allclose(load_audio(corpus.utterances[1]), babble(0.7, 1), atol=1e-4)
    assert (tmp_path / "own" / "words.txt").read_text(encoding="utf-8") == "Zoë\n"
    assert read_card(tmp_path / "own" / "adapters" / "1") == read_card(adapters[0])


def test_real_training_meets_the_adapter_in_use_and_names_what_it_could_not_use(
    serving, store, adapters, tmp_path
):
    (tmp_path / "recipe.toml").write_text("epochs = 1\n")
    with serving(recipe=tmp_path / "recipe.toml") as http:
        person = Person.enrol(http, store, "first").read()
        paused = as_wav(np.concatenate([babble(1, 90), np.zeros(35 * 16000, np.float32)]))
        slow = person.record("Slow to stop.", paused, source="dictated").json()
        person.record("Long " * 30, sound(91, 31), source="dictated").raise_for_status()
        person.library.add("first", adapters[0])
        person.ok("POST", "/training")
        person.child()
        person.ok("DELETE", f"/recordings/{person.takes[0]['id']}")  # the snapshot still has it
        outcome = child.train(person.job, person.library.live("first").folder)
        trained = voicefit.read_corpus(person.job.run / "data" / "train.jsonl").utterances
        held = voicefit.read_corpus(person.job.run / "data" / "dev.jsonl").utterances
        assert slow["id"] in {row.id for row in (*trained, *held)}
        in_use = voicefit.evaluate(person.job.test, adapter=adapters[0])
        write_record(person.job.outcome_file, outcome)
        result = person.result()
    assert (result["comparison"]["against"], result["comparison"]["before"]) == ("adapter", in_use.wer)
    heard = [normalizer("default")(each["before"]["text"]) for each in result["comparison"]["sentences"]]
    assert heard == [normalizer("default")(utterance.hypothesis) for utterance in in_use.utterances]
    assert [(each["text"][:9], "very long" in each["reason"]) for each in result["unused"]] == [
        ("Long Long", True)
    ]
