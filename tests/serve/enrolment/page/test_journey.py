"""A person's way from consent to deletion, by keyboard and by one switch."""

import zipfile

from playwright.sync_api import expect
from serve.enrolling import KEY, SENTENCES, Person, mostly_wrongly, rightly, until, wrongly
from serve.visiting import PHONE

from voicefit.audio import read_audio
from voicefit.audio.vad import has_pitch
from voicefit.serve.enrolment.prompts import STARTER, read_prompts

PROMPTS = read_prompts(STARTER)


def test_reading_through_failed_requests_and_a_doubtful_take(visitor, http, store, hears):
    page, person = visitor.page, Person.enrol(http, store, "<i>Zoë & co", consent=False)
    hears("Something else entirely.")
    page.goto(f"/enrol#{person.token}")
    visitor.sees("Before you start")
    expect(page.get_by_role("banner")).to_contain_text(person.name)
    visitor.audit("consent")
    visitor.press("I agree")
    visitor.press("Record")
    visitor.has_spoken()
    visitor.audit("recording")
    page.route("**/recordings", lambda _: None, times=1)  # it hangs
    visitor.press("Stop")
    visitor.sees("Waiting for the server")
    visitor.audit("waiting")
    visitor.press("Cancel")
    visitor.sees("Not saved yet")
    visitor.audit("unsaved")
    visitor.press("Try saving again")
    visitor.sees("Did you say this sentence?")
    expect(page.locator("#prompt")).to_have_text(PROMPTS[1])
    visitor.audit("queried")
    (first,) = person.takes
    assert has_pitch(read_audio(person.call("GET", f"/recordings/{first['id']}").content))

    hears(PROMPTS[0])
    visitor.press("Redo")
    page.route("**/v1/speakers/*", lambda route: route.abort())  # every request but the save itself
    visitor.speak()
    visitor.sees("Your last recording")
    expect(visitor.control("Try saving again")).to_be_hidden()
    visitor.sees("cannot be reached")
    page.unroute("**/v1/speakers/*")
    visitor.press("Skip this sentence")
    expect(page.locator("#prompt")).to_have_text(PROMPTS[2])
    assert [(take["text"], take["id"] == first["id"]) for take in person.takes] == [(PROMPTS[0], False)]
    visitor.audit("record")
    visitor.press("Training")
    visitor.sees("Record 49 more sentences first")
    page.go_back()
    visitor.sees("Read aloud")


def test_training_and_versions_through_a_dead_server_a_reload_and_a_second_tab(visitor, first, adapters):
    page, person = visitor.page, first.read()
    page.goto(f"/enrol#{person.token}")
    visitor.press("Go to training")
    with visitor.loses_the_reply("POST", "**/training"):
        visitor.press("Train")
    person.child()
    (person.job.folder / "crash").touch()
    visitor.sees("The tensors would not fit")
    visitor.audit("failed")
    visitor.press("Train again")
    person.child()
    person.job.progress_file.write_text('{"stage": "learning", "done": 0.4, "left_s": 420}')
    page.reload()
    visitor.sees("About 7 minutes left")
    visitor.audit("training")
    page.context.set_offline(True)
    visitor.sees("Cannot tell how the training is going")
    visitor.audit("offline")
    page.context.set_offline(False)
    visitor.sees("Learning your voice")
    person.write_outcome(adapters[0], wrongly, mostly_wrongly)
    expect(page.get_by_role("status")).to_contain_text("The gain is not proven")
    visitor.sees("It is in use now, as version 1")
    visitor.audit("unproven")

    person.read(SENTENCES[50:52], 50).train(adapters[1], wrongly, rightly)
    other = visitor.another_tab()
    other.sees("The gain is proven")
    other.press("Use this one: Version 1")
    visitor.sees("It is kept as version 2")
    assert person.state["version"] == 1
    visitor.press("Use this one: The standard recogniser")
    until(lambda: person.state["version"] is None)

    visitor.press("Train on every recording")
    visitor.audit("confirm")
    visitor.press("Yes, train")
    person.child()
    person.write_outcome(adapters[2], wrongly, wrongly)
    visitor.sees("It is kept as version 3")
    visitor.audit("untested")
    person.ok("POST", "/link", token=KEY)
    other.polls()
    other.sees("This link no longer works")
    other.audit("dead-link")


def test_words_in_two_tabs_and_then_the_download_and_deletion(visitor, first):
    page, person = visitor.page, first.read(SENTENCES[:2])
    page.goto(f"/enrol#{person.token}")
    visitor.press("Words")
    other = visitor.another_tab()
    other.sees("No words yet")
    other.page.route("**/v1/speakers/*", lambda route: route.abort())  # so that its list stays out of date
    visitor.type("Word or name", "<b>שירה</b>, Zoë")
    with visitor.loses_the_reply("POST", "**/words"):
        visitor.press("Add word")
    visitor.sees("Added: <b>שירה</b>, Zoë.")
    other.type("Word or name", "baclofen,Zoë")
    other.press("Add word")
    other.sees("Already in your list: Zoë")
    assert person.state["words"] == ["baclofen", "<b>שירה</b>", "Zoë"]
    other.page.close()
    visitor.sees("3 words")
    visitor.audit("words")
    visitor.press("Settings")
    visitor.audit("settings")

    visitor.press("My data")
    held = []
    page.route("**/data", lambda route: held.append(route), times=1)
    visitor.press("Download my data")
    expect(page.get_by_role("progressbar", name="Download")).to_be_visible()
    visitor.audit("data")
    with page.expect_download() as download:
        held[0].continue_()
    assert sum(each.endswith(".wav") for each in zipfile.ZipFile(download.value.path()).namelist()) == 2
    visitor.press("Delete everything")
    expect(visitor.control("No, go back")).to_be_focused()
    with visitor.loses_the_reply("DELETE", "**/v1/speakers/*"):
        visitor.press("Yes, delete everything")
    visitor.sees("Everything is deleted")
    visitor.audit("deleted")
    expect(page.get_by_role("alert")).to_have_count(0)
    assert not person.folder.exists()


def test_the_frame_stays_on_the_consent_text_for_as_long_as_it_takes_to_read(visitor, http, store):
    person, page = Person.enrol(http, store, "reader", consent=False), visitor.page
    page.clock.install(time=0)
    page.goto(f"/enrol#{person.token}")
    expect(page.locator("#scanning")).to_be_focused()
    page.clock.pause_at(3600)
    page.evaluate(
        "import('/enrol/switch.js').then((module) => module.configure({ scanning: true, scanMs: 2000 }))"
    )
    terms = page.get_by_role("listitem")
    page.clock.run_for(15_000)
    expect(terms.first).to_be_focused()
    page.keyboard.press("Space")
    expect(terms.nth(1)).to_be_focused()


def test_one_switch_is_enough_to_consent_record_and_type(visitor, http, store):
    person, page = Person.enrol(http, store, "switch", consent=False), visitor.page
    page.set_viewport_size(PHONE)
    page.goto(f"/enrol#{person.token}")
    expect(page.locator("#scanning")).to_be_focused()
    page.keyboard.press("Space")
    visitor.switch("I agree", "Record")
    visitor.has_spoken()
    visitor.rested()
    page.mouse.click(5, 5)  # a switch that acts as a mouse button
    visitor.sees("1 recording,")
    letters = ("h to n", "j", "o to u", "o", "a to g", "a", "Space, erase, done", "Erase")
    visitor.switch("Steps", "Words", "Word or name", *letters, "Space, erase, done", "Done", "Add word")
    visitor.sees("1 word")
    assert person.state["words"] == ["jo"]
    visitor.switch("Word or name")
    page.evaluate("import('/enrol/switch.js').then((module) => module.configure({ scanMs: 1e6 }))")
    visitor.audit("switch-keyboard")


def test_a_tremor_or_a_held_key_counts_as_one_press(visitor, http, store):
    person, page = Person.enrol(http, store, "tremor"), visitor.page
    page.goto(f"/enrol#{person.token}")
    visitor.reach(visitor.control("Record"))
    page.keyboard.down("Enter")
    expect(visitor.control("Stop")).to_be_enabled()
    visitor.rested()
    page.keyboard.down("Enter")  # the key repeats
    page.keyboard.up("Enter")
    visitor.has_spoken()
    page.evaluate("import('/enrol/switch.js').then((module) => module.configure({ restMs: 1e6 }))")
    page.keyboard.press("Enter")
    expect(page.locator("#prompt")).to_have_text(PROMPTS[1])
    expect(visitor.control("Record")).to_be_enabled()
    page.keyboard.press("Enter")
    visitor.control("Skip this sentence").click()
    assert person.state["prompt"] == PROMPTS[1]
    expect(visitor.control("Stop")).to_have_count(0)


def test_with_no_prompts_a_person_types_their_own_in_any_direction(visitor, http, store):
    person, page = Person.enrol(http, store, "own", language="nl"), visitor.page
    page.goto(f"/enrol#{person.token}")
    visitor.type("Your sentence", "???")
    visitor.speak()
    visitor.sees("no words")
    visitor.type("Your sentence", "בוקר טוב.")
    visitor.speak()
    expect(page.get_by_text("בוקר טוב.", exact=True)).to_have_css("direction", "rtl")
    visitor.audit("own")
