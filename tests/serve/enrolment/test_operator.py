"""What only the operator does: setting people up, importing their recordings, and mending."""

import json

import pytest
from serve.enrolling import KEY, SENTENCES, Person, bearer, files_in, refusal, sound, until

from voicefit.serve.enrolment.job import adapter_digest
from voicefit.store.library import Library


def listing(http):
    return http.get("/v1/speakers", headers=bearer(KEY)).json()


def add(http, name, **fields):
    return http.post("/v1/speakers", json={"name": name, **fields}, headers=bearer(KEY))


def test_a_new_person_gets_an_adapter_of_their_name_only_on_purpose(http, store, adapters):
    Library(store).add("anna", adapters[0])
    assert refusal(add(http, "anna")) == (409, "adapter_exists")
    assert listing(http)["data"] == []
    assert add(http, "anna", adopt=True).json()["version"] == 1


def test_a_name_may_have_an_ideographic_space(http, store):
    assert Person.enrol(http, store, "山田\u3000太郎").state["name"] == "山田 太郎"


def test_people_start_from_a_copy_of_a_groups_adapter_and_never_from_a_persons(http, store, first, adapters):
    first.library.add("children", adapters[0])
    first.library.add("first", adapters[1])
    assert listing(http)["groups"] == ["children"]
    assert add(http, "second", start_from="first").status_code == 400
    assert add(http, "children", start_from="children", adopt=True).status_code == 400
    second = Person.enrol(http, store, "second", start_from="children")
    assert (second.state["version"], second.state["versions"][0]["group"]) == (1, "children")
    assert (
        first.ok("PATCH", json={"start_from": "children"}, token=KEY)["version"] == 1
    )  # their own stays in use
    first.ok("DELETE")
    assert second.library.live("children")
    second.library.delete("children")
    second.read().ok("POST", "/training")
    assert adapter_digest(store / second.job.spec.start) == adapter_digest(adapters[0])


def test_language_and_prompts_belong_to_the_person(serving, store, tmp_path):
    dutch, english = tmp_path / "nl.txt", tmp_path / "en.txt"
    dutch.write_text("Een.\nTwee.\n")
    english.write_text("One.\n")
    with serving(prompts=dutch, language="nl") as http:
        first, second = Person.enrol(http, store, "first"), Person.enrol(http, store, "second", language="en")
        assert (first.state["prompts"], second.state["prompts"]) == (2, 200)
    with serving(prompts=english, language="en") as http:
        first.http = second.http = http
        assert (first.state["prompts"], second.state["prompts"]) == (2, 200)
        assert first.ok("PATCH", json={"language": "English"}, token=KEY)["prompt"] == "One."
        assert first.call("PATCH", json={"language": "Zulu"}, token=KEY).status_code == 400
        assert (
            second.ok("PUT", "/prompts", content="\ufeffDrie.\r\n\r\nVier.".encode(), token=KEY)["prompts"]
            == 2
        )
        assert "UTF-8" in second.call("PUT", "/prompts", content="Één".encode("cp1252"), token=KEY).text
        assert second.ok("PATCH", json={"language": "nl"}, token=KEY)["prompt"] == "Drie."
        assert second.ok("DELETE", "/prompts", token=KEY)["prompts"] == 0
        assert first.state["prompt"] == "One."


@pytest.mark.parametrize("damage", [lambda path: path.write_text("{"), lambda path: path.unlink()])
def test_a_person_with_a_damaged_profile_is_listed_and_can_be_repaired_or_deleted(
    serving, store, adapters, damage
):
    with serving() as http:
        before = files_in(store)
        people = [
            Person.enrol(http, store, name).read(SENTENCES[:2]) for name in ("first", "second", "third")
        ]
        people[1].library.add("second", adapters[0])
        http.app.state.context.access.revoke("third")  # so nothing knows this one's name
    for person in people:
        damage(person.folder / "speaker.json")
    with serving() as http:
        names = ["first", "second", people[2].folder.name]
        assert [(row["name"], row["recordings"], row["repairable"]) for row in listing(http)["data"]] == [
            (name, 2, True) for name in names
        ]
        assert refusal(add(http, "first")) == (409, "speaker_damaged")
        repaired = add(http, "first", adopt=True).json()
        assert (repaired["recordings"], repaired["consent"]) == (2, None)
        for name in names:
            http.delete(f"/v1/speakers/{name}", headers=bearer(KEY)).raise_for_status()
        assert files_in(store) == before


def imported(person, files, **request):
    for path, data in files.items():
        for offset in range(0, len(data), 15000):
            part = {"params": {"path": path, "offset": offset}, "content": data[offset : offset + 15000]}
            person.ok("PUT", "/import", token=KEY, **part)
    reply = person.call("POST", "/import", json=request, token=KEY)
    if not reply.is_success:
        return reply.json()["error"]["message"]
    until(lambda: person.state["import"]["stage"] == "done")
    return person.state["import"]


def test_an_import_adds_each_clip_once_and_names_what_it_left(first):
    files = {f"clips/{n}.wav": sound(n) for n in range(4)} | {"clips/3.wav": b"not sound"}
    files |= {f"clips/{n}.txt": SENTENCES[n].encode() for n in (0, 1, 3)}
    report = imported(first, files)
    assert (report["added"], report["already"], report["skipped"]) == (2, 0, 2)
    assert [reason.partition(":")[0] for reason in report["reasons"][-2:]] == ["clips/2.wav", "clips/3.txt"]
    assert str(first.folder) not in "".join(report["reasons"])
    assert [(take["text"], take["source"]) for take in first.takes] == [
        (text, "imported") for text in SENTENCES[:2]
    ]
    assert imported(first, files)["already"] == 2
    assert len(list(first.folder.rglob("*.wav"))) == 2


def test_an_import_takes_one_speaker_and_only_what_was_uploaded(first, tmp_path):
    (outside := tmp_path / "outside.wav").write_bytes(sound(9))
    rows = [("0.wav", "ann"), ("1.wav", "bob"), (str(outside), "ann")]
    lines = (json.dumps({"audio_filepath": audio, "text": "Hello.", "speaker": who}) for audio, who in rows)
    files = {"0.wav": sound(0), "1.wav": sound(1)} | dict.fromkeys(
        ("a.jsonl", "b.jsonl"), "\n".join(lines).encode()
    )
    assert "several corpora" in imported(first, files)
    assert "several speakers: ann, bob" in imported(first, {}, corpus="a.jsonl")  # with the same files
    assert "not inside" in imported(first, files, corpus="../audio")
    first.ok("DELETE", "/import", token=KEY)
    assert not list(first.folder.rglob("*.wav"))
    report = imported(first, files, corpus="a.jsonl", speaker="ann")
    assert (report["added"], "not in the folder" in report["reasons"][0]) == (1, True)
    for path in ("../speaker.json", str(outside), ""):
        assert first.call("PUT", "/import", params={"path": path}, content=b"x", token=KEY).status_code == 400
