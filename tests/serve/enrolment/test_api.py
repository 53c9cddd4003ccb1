"""Enrolment through its API: access, recordings, words and deletion."""

import errno
import io
import os
import zipfile

import numpy as np
import pytest
from fastapi.testclient import TestClient
from serve.enrolling import (
    KEY,
    SENTENCES,
    Person,
    bearer,
    files_in,
    hear_as,
    is_running,
    refusal,
    sound,
)
from tiny import babble

import voicefit
from voicefit.corpus import load_audio
from voicefit.files import writing
from voicefit.serve.app import create_app
from voicefit.serve.enrolment import operator_routes, routes, speaker
from voicefit.serve.enrolment.sound import as_wav
from voicefit.store.card import read_card


def test_a_token_reaches_only_its_own_speaker_on_every_route(http, store, first):
    take = first.record("Hello there.", sound(0)).json()
    second, before = Person.enrol(http, store, "second"), files_in(store)
    assert len(routes.router.routes) > 15
    for route in operator_routes.router.routes:
        (method,), path = route.methods, route.path.format(name="first")
        assert http.request(method, path, headers=bearer(first.token)).status_code == 403, path
    for route in (*routes.router.routes, *operator_routes.router.routes):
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


def test_words_are_added_and_removed_one_by_one_however_they_are_typed(first):
    first.ok("POST", "/words", json={"words": ["siobhan"]})
    reply = first.ok("POST", "/words", json={"words": ["Zoë, Ring of Kerry;;1,000、東京 ,Zoë", "Siobhan"]})
    assert reply["words"] == reply["added"] == ["Zoë", "Ring of Kerry", "1,000", "東京", "Siobhan"]
    assert first.ok("POST", "/words", json={"words": ["Zoë"]})["already"] == ["Zoë"]
    assert "no word" in first.call("POST", "/words", json={"words": [" , \u3000-"]}).text
    assert first.ok("DELETE", "/words", json={"words": ["1,000", "absent"]})["words"] == [
        *("Zoë", "Ring of Kerry", "東京", "Siobhan")
    ]


def test_a_take_that_says_something_else_is_queried_and_kept(first, monkeypatch):
    hear_as(monkeypatch, ["a red cap", "Please call the doctor."])
    first.read(SENTENCES[:2])
    assert [take["mismatch"] for take in first.takes] == [None, None]
    assert first.ok("POST", "/checks")["left"] == 0
    near, far = first.takes
    assert (near["mismatch"], near["queried"], far["queried"]) == (round(1 / 7, 3), False, True)
    corrected = first.ok("PATCH", f"/recordings/{far['id']}", json={"text": "Please call the doctor"})
    assert (corrected["mismatch"], corrected["queried"], corrected["at"]) == (0, False, far["at"])


def test_a_damaged_recording_is_queried_and_holds_up_no_other_check(first, monkeypatch):
    hear_as(monkeypatch, [SENTENCES[1]])
    damaged, _ = first.read(SENTENCES[:2]).takes
    (first.folder / "audio" / f"{damaged['id']}.wav").write_bytes(b"")
    assert [take["queried"] for take in first.ok("POST", "/checks")["data"]] == [True, False]


def test_a_voice_that_is_never_understood_is_not_queried_for_ever(first, monkeypatch):
    hear_as(monkeypatch, ["Zzz."])
    queried = []
    for seed, text in enumerate(SENTENCES[:5]):
        id_ = first.record(text, sound(seed)).json()["id"]
        (take,) = first.ok("POST", "/checks", json={"id": id_})["data"]
        if take["queried"]:
            first.ok("PATCH", f"/recordings/{id_}", json={"text": text})
        queried.append(take["queried"])
    assert queried == [True, True, True, False, False]


@pytest.mark.real
def test_a_real_recogniser_tells_a_sentence_from_its_neighbour(data, tmp_path):
    clips = voicefit.read_corpus(data / "dutch-one-speaker" / "train.jsonl").utterances[:4]
    with TestClient(
        create_app("openai/whisper-tiny", tmp_path, key=KEY), base_url="http://localhost"
    ) as http:
        person = Person.enrol(http, tmp_path, "first", language="nl")
        for clip, said in zip(clips, (0, 1, 3, 2), strict=True):
            person.record(clips[said].text, as_wav(load_audio(clip))).raise_for_status()
        checked = person.ok("POST", "/checks")["data"]
    assert [take["queried"] for take in checked] == [False, False, True, True]


def test_a_correction_can_be_saved_again_with_other_words(first):
    for text in ("Ring Shiv.", "Ring Siobhan."):
        first.record(text, sound(0), source="dictated").raise_for_status()
    assert [take["text"] for take in first.takes] == ["Ring Siobhan."]


def test_personal_words_reach_transcription_and_dictation_is_not_kept(http, store, first):
    assert first.ok("PUT", "/words", json={"words": [" Siobhan ", "", "Siobhan"]})["words"] == ["Siobhan"]
    assert first.call("PUT", "/words", json={"words": list(map(str, range(201)))}).status_code == 400
    assert http.app.state.context.preferences_of("first").words == ("Siobhan",)
    before, fields = files_in(store), {"model": first.state["model"]}
    reply = http.post(
        "/v1/audio/transcriptions", files={"file": sound(0)}, data=fields, headers=bearer(first.token)
    )
    assert reply.is_success
    assert files_in(store) == before


@pytest.mark.parametrize(
    ("own", "sent", "used"),
    [("nl", {}, "dutch"), ("en", {}, "english"), ("nl", {"language": "en"}, "english")],
)
def test_an_app_gets_the_persons_language_before_they_have_an_adapter(http, store, own, sent, used):
    person = Person.enrol(http, store, "new", language=own)
    fields = {"model": "whisper-1", "response_format": "verbose_json", **sent}
    reply = http.post(
        "/v1/audio/transcriptions", files={"file": sound(0)}, data=fields, headers=bearer(person.token)
    )
    assert reply.json()["language"] == used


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


@pytest.mark.parametrize("setting", ["convolution_module = false", "epoks = 2"])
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
