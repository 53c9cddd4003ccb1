"""The operator's side of the page."""

from playwright.sync_api import expect
from serve.enrolling import KEY, SENTENCES, Person, hear_as, sound, until
from serve.visiting import PHONE

from voicefit.store.library import Library


def sign_in(visitor):
    visitor.page.goto("/")
    expect(visitor.page.locator("#scanning")).to_be_focused()
    visitor.page.keyboard.type(KEY + "\n")  # at once, without choosing the field
    visitor.sees("Add a person")
    expect(visitor.page.locator("#scanning")).to_have_attribute("aria-pressed", "false")


def test_the_list_is_live_and_outlasts_a_reload_and_lost_replies(visitor, http, store, adapters):
    page = visitor.page
    Library(store).add("children", adapters[0])
    page.goto("/")
    visitor.type("Operator's key", "wrong")
    visitor.press("Continue")
    visitor.sees("does not work")
    visitor.audit("key")
    sign_in(visitor)
    visitor.type("Name", "children")
    visitor.press("Add and make a link")
    visitor.sees("already has an adapter named children")
    visitor.press("No, go back")
    visitor.type("Name", "<i>Zoë")
    visitor.type("Language", "Dutch")
    visitor.press("children")
    with visitor.loses_the_reply("POST", "**/v1/speakers"):
        visitor.press("Add and make a link")
    visitor.sees("Link for <i>Zoë")
    expect(visitor.field("Language")).to_have_value("en")
    page.reload()
    zoe = Person(http, store, "<i>Zoë", visitor.field("Personal link").input_value().partition("#")[2])
    assert (zoe.state["language"], zoe.state["start_from"]) == ("nl", "children")

    zoe.ok("PUT", "/consent", json={"agreed": True})
    people = [zoe, Person.enrol(http, store, "Yan")]
    for person in people:
        person.read().ok("POST", "/training")
    visitor.sees("Waiting to train, with 1 ahead")
    zoe.child()
    (zoe.job.folder / "crash").touch()
    visitor.sees("The tensors would not fit")
    (store / "speakers" / "broken-0").mkdir()
    visitor.sees("speaker.json is missing")
    visitor.audit("people")
    visitor.press("Put it away")
    expect(visitor.field("Personal link")).to_have_count(0)

    other = visitor.another_tab()
    sign_in(other)
    other.press("Open: Yan")
    other.sees("50 recordings")
    visitor.press("Delete: Yan")
    visitor.sees("Yan has 50 recordings (35 seconds)")
    with visitor.loses_the_reply("DELETE", "**/v1/speakers/Yan"):
        visitor.press("Yes, delete everything")
    expect(page.get_by_role("status")).to_have_text("Yan is deleted.")
    other.sees("Enrolled: 2")
    visitor.press("Sign out")
    page.reload()
    visitor.sees("Set someone up")


def test_the_operator_sets_a_person_up_and_mends_their_recordings(
    visitor, http, store, tmp_path, monkeypatch
):
    page, person = visitor.page, Person.enrol(http, store, "Yan", consent=False)
    (corpus := tmp_path / "corpus").mkdir()
    for seed, text in enumerate(SENTENCES[:3]):
        (corpus / f"{seed}.wav").write_bytes(sound(seed, 150 if seed == 1 else 1))
        (corpus / f"{seed}.txt").write_text(text)
    (corpus / "untranscribed.wav").write_bytes(sound(9))
    hear_as(monkeypatch, [SENTENCES[0], "Please shut the door.", "A red bust."])
    sign_in(visitor)
    visitor.press("Open: Yan")
    visitor.press("Read")
    visitor.press("They have agreed")
    visitor.sees("Read aloud")
    page.go_back()
    visitor.type("Language", "Dutch")
    visitor.press("Save")
    visitor.sees("no sentences in this language")
    expect(visitor.field("One on each line")).to_have_value("")
    visitor.type("One on each line", "Een.\nTwee.")
    visitor.press("Save the sentences")
    visitor.sees("Saved: 2 sentences")
    visitor.type("Speaker to take", "nobody")
    with page.expect_file_chooser() as chooser:
        visitor.press("Choose a folder and import it")
    chooser.value.set_files(corpus)
    visitor.sees("has no speaker 'nobody'")
    visitor.field("Speaker to take").clear()
    visitor.press("Try again with the same files")
    visitor.sees("Imported 3 recordings. 1 could not be used")
    visitor.audit("set-up")
    assert (person.state["prompt"], person.state["consent"]["by"]) == (
        "Een.",
        "operator",
    )  # by their own link

    visitor.press("Recordings")
    visitor.sees("Heard: A red bust.")
    page.reload()
    texts = page.locator("tbody .said")
    expect(texts).to_have_text([SENTENCES[1], SENTENCES[2], SENTENCES[0]])
    visitor.audit("recordings")
    visitor.press(f"Listen: {SENTENCES[1]}")
    visitor.press(f"Stop: {SENTENCES[1]}")
    visitor.press(f"Correct: {SENTENCES[1]}")
    visitor.type("What is said", "Please shut the door.")
    page.route("**/recordings/*", lambda route: route.abort(), times=1)
    visitor.press("Save")
    visitor.sees("cannot be reached")
    visitor.audit("correct")
    visitor.press("Save")
    expect(visitor.control("Correct: Please shut the door.")).to_be_visible()
    visitor.type("Search", "RED B")
    expect(texts).to_have_text([SENTENCES[2]])
    visitor.press(f"Redo: {SENTENCES[2]}")
    visitor.speak()
    until(lambda: person.takes[-1]["duration_s"] != 1)
    visitor.press("Recordings")
    visitor.type("Search", " ")

    page.set_viewport_size(PHONE)
    visitor.press("One switch")
    with visitor.loses_the_reply("DELETE", "**/recordings/*"):
        visitor.switch(SENTENCES[0], f"Delete: {SENTENCES[0]}", "Yes, delete it")
    expect(texts).to_have_count(2)
    assert [take["text"] for take in person.takes] == ["Please shut the door.", SENTENCES[2]]
