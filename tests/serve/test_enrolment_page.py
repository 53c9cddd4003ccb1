"""The page in Chromium, with real speech as the microphone and no pointer.

A stand-in takes the training's place, so that each verdict is met. Set SCREENSHOTS to a folder to keep a
picture of every screen.
"""

import os
import re
import shutil
import socket
import threading
import zipfile
from pathlib import Path

import httpx2
import numpy as np
import pytest
import uvicorn
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright
from serve.enrolling import KEY, SENTENCES, STAND_IN, Person, make_adapter, rightly, sound, wrongly

from voicefit import read_corpus
from voicefit.audio import read_audio
from voicefit.audio.activity import has_pitch
from voicefit.corpus import load_audio
from voicefit.serve.app import create_app
from voicefit.serve.enrolment import trainer
from voicefit.serve.enrolment.prompts import STARTER, read_prompts
from voicefit.serve.enrolment.sound import as_wav

PROMPTS = read_prompts(STARTER)
PATIENCE_MS = 120_000
DESKTOP, PHONE = {"width": 1100, "height": 800}, {"width": 320, "height": 640}
RULES = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa", "best-practice"]
LAYOUT_FAULTS = """() => [
  ...(document.documentElement.scrollWidth > innerWidth ? ["it scrolls sideways"] : []),
  ...[...document.querySelectorAll("button, a, input")]
    .filter((each) => each.getClientRects().length && each.getBoundingClientRect().height < 44)
    .map((each) => `${each.textContent} is small`)]"""
# The switch is pressed from inside the page, so that a slow machine cannot miss its moment.
PRESS_WHEN_FRAMED = """(names) => new Promise((resolve) => {
  const look = () => {
    const framed = document.activeElement;
    const label = framed.getAttribute("aria-label") ?? (framed.labels?.[0] ?? framed).textContent;
    if (label !== names[0] || document.body.dataset.resting || framed.hasAttribute("aria-disabled")) return;
    names.shift();
    framed.dispatchEvent(new KeyboardEvent("keydown", { key: " ", bubbles: true, cancelable: true }));
    if (!names.length) resolve(names);
  };
  new MutationObserver(look).observe(document.body, { attributeFilter: ["data-resting"] });
  addEventListener("focusin", () => setTimeout(look));
  setInterval(look, 15);
  setTimeout(() => resolve(names), 120000);
})"""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("page") / "store"


@pytest.fixture(scope="module")
def http(tiny_base, store):
    with pytest.MonkeyPatch.context() as patch, socket.create_server(("127.0.0.1", 0)) as listener:
        patch.setattr(trainer, "CHILD", STAND_IN)
        server = uvicorn.Server(
            uvicorn.Config(create_app(tiny_base(), store, key=KEY), log_config=None, ws="none")
        )
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            with httpx2.Client(base_url=address, timeout=600, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def browser(data, tmp_path_factory):
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on the PATH")
    microphone = tmp_path_factory.mktemp("microphone") / "speech.wav"
    clips = read_corpus(data / "dutch-one-speaker" / "train.jsonl").utterances[:12]
    microphone.write_bytes(as_wav(np.concatenate([load_audio(clip) for clip in clips])))
    off = ("background-networking", "component-update", "sync", "quic")
    fakes = ("device-for-media-stream", "ui-for-media-stream")
    flags = [*(f"--disable-{each}" for each in off), *(f"--use-fake-{each}" for each in fakes)]
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        flags.append(f"--use-file-for-fake-audio-capture={microphone}")
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


class Visitor:
    def __init__(self, page):
        self.page = page

    def control(self, name):
        return self.page.get_by_role("button", name=name, exact=True).first

    def rested(self):
        expect(self.page.locator("body:not([data-resting])")).to_be_attached()

    def reach(self, target):
        expect(target).to_be_visible()
        expect(target).to_be_enabled()
        comes_before = "(each) => each.compareDocumentPosition(document.activeElement)"
        for _ in range(40):
            if not (position := target.evaluate(comes_before)):
                return
            self.page.keyboard.press("Shift+Tab" if position & 4 else "Tab")
        pytest.fail(f"Tab does not reach {target}")

    def press(self, name):
        self.reach(self.control(name))
        self.rested()
        self.page.keyboard.press("Enter")

    def type(self, label, text):
        self.reach(self.page.get_by_label(label, exact=True))
        self.page.keyboard.press("Control+a")
        self.page.keyboard.insert_text(text)

    def switch(self, *names):
        assert self.page.evaluate(PRESS_WHEN_FRAMED, list(names)) == [], "these were never framed"

    def sees(self, text):
        expect(self.page.locator("main, dialog").get_by_text(text).first).to_be_visible()

    def has_spoken(self):
        self.sees(re.compile(r"Recording (?!0:0[01])\d+:\d\d"))

    def speak(self, start="Record"):
        self.press(start)
        self.has_spoken()
        self.press("Stop")

    def audit(self, name):
        """On a phone in the dark, and on a desktop in the light."""
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(Axe().axe_script)
        for size, scheme, only in (
            (PHONE, "dark", ["color-contrast", "target-size"]),
            (DESKTOP, "light", RULES),
        ):
            self.page.set_viewport_size(size)
            self.page.emulate_media(color_scheme=scheme)
            options = {"runOnly": only, "resultTypes": ["violations"]}
            found = self.page.evaluate("async (options) => (await axe.run(options)).violations", options)
            assert [(each["id"], each["nodes"][0]["html"]) for each in found] == [], name
            assert self.page.evaluate(LAYOUT_FAULTS) == [], name
            if folder := os.environ.get("SCREENSHOTS"):
                whole = not self.page.locator("dialog").count()
                self.page.screenshot(path=Path(folder) / f"{size['width']}-{name}.png", full_page=whole)


@pytest.fixture
def visitor(browser, http):
    context = browser.new_context(base_url=str(http.base_url), viewport=DESKTOP)
    context.set_default_timeout(PATIENCE_MS)
    context.add_init_script("""localStorage["voicefit-access"] ??= '{"restMs": 100, "scanMs": 120}'""")
    page, errors, addresses = context.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: addresses.append(request.url.removeprefix("blob:")))
    yield Visitor(page)
    context.close()
    assert errors == []
    assert [each for each in addresses if not each.startswith(str(http.base_url))] == []


def test_the_whole_journey_by_keyboard(visitor, http, store, tiny_base, tmp_path):
    page, name = visitor.page, "<i>Zoë & co"
    page.goto("/")
    visitor.type("Operator's key", "wrong")
    visitor.press("Continue")
    visitor.sees("does not work")
    visitor.audit("key")
    visitor.type("Operator's key", KEY)
    visitor.press("Continue")
    visitor.type("Name", name)
    visitor.press("Add and make a link")
    visitor.sees("Has not started")
    visitor.audit("people")
    link = page.get_by_label("Personal link").input_value()
    person = Person(http, store, name, link.partition("#")[2])

    page.goto(link)
    visitor.sees("Before you start")
    expect(page.get_by_role("banner")).to_contain_text(name)
    visitor.audit("consent")
    visitor.press("I agree")
    visitor.press("Record")
    visitor.has_spoken()
    visitor.audit("recording")
    page.route("**/recordings", lambda route: route.abort(), times=1)
    visitor.press("Stop")
    visitor.sees("Not saved yet")
    visitor.audit("unsaved")
    visitor.press("Try saving again")
    expect(page.get_by_role("status")).to_have_text(f"Saved. Next: {PROMPTS[1]}")
    (first,) = person.takes
    assert has_pitch(read_audio(person.call("GET", f"/recordings/{first['id']}").content))
    with page.expect_response(f"**/{first['id']}"):
        visitor.press(f"Listen: {PROMPTS[0]}")
    visitor.press(f"Redo: {PROMPTS[0]}")
    visitor.speak()
    visitor.press("Skip this sentence")
    expect(page.locator("#prompt")).to_have_text(PROMPTS[2])
    assert [(take["text"], take["id"] == first["id"]) for take in person.takes] == [(PROMPTS[0], False)]
    visitor.audit("record")
    visitor.press("Training")
    visitor.sees("Record 49 more sentences first")

    person.read(SENTENCES[:49])
    adapter = make_adapter(tiny_base(), tmp_path / "adapter", 0)
    page.reload()
    visitor.press("Go to training")
    visitor.press("Train")
    person.child()
    (person.job.folder / "crash").touch()
    visitor.sees("Training did not finish")
    visitor.audit("failed")
    visitor.press("Train again")
    person.child()
    person.job.standing_file.write_text('{"stage": "learning", "done": 0.4, "left_s": 420}')
    visitor.sees("About 7 minutes left")
    visitor.audit("training")
    person.write_outcome(adapter, wrongly, rightly)
    expect(page.get_by_role("status")).to_contain_text("Your new voice model is better")
    visitor.audit("better")

    visitor.press("Words")
    visitor.type("Word or name", "<b>שירה</b>")
    visitor.press("Add word")
    visitor.sees("<b>שירה</b>")
    visitor.audit("words")
    visitor.press("Dictate")
    visitor.sees("version 1")
    visitor.speak("Speak")
    visitor.type("Your text", "Ring Siobhan today.")
    assert len(person.takes) == 50
    visitor.press("Save correction")
    visitor.sees("Saved with its sound")
    visitor.audit("dictate")

    person.record(
        f"Well. {person.result()['comparison']['sentences'][0]['text']}", sound(99, 2), source="dictated"
    )
    visitor.press("Training")
    visitor.press("Train again")
    person.child()
    assert "Ring Siobhan today." in person.job.train.read_text()
    person.write_outcome(adapter, wrongly, wrongly, in_use=adapter)
    visitor.sees("Your earlier voice model stays in use")
    visitor.sees("1 recording could not be used")
    visitor.press("Show next")
    visitor.sees("Showing 6 to 10 of 15")
    visitor.audit("not-better")

    visitor.press("Settings")
    visitor.audit("settings")
    visitor.press("My data")
    with page.expect_download() as download:
        visitor.press("Download my data")
    assert sum(each.endswith(".wav") for each in zipfile.ZipFile(download.value.path()).namelist()) == 52
    visitor.audit("data")
    visitor.press("Delete everything")
    expect(visitor.control("No, go back")).to_be_focused()
    visitor.audit("confirm")
    visitor.press("Yes, delete everything")
    visitor.sees("Everything is deleted")
    visitor.audit("deleted")
    assert not person.folder.exists()
    assert person.library.live(name) is None


def test_one_switch_is_enough_to_consent_record_and_type(visitor, http, store):
    person, page = Person.enrol(http, store, "switch", consent=False), visitor.page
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
    expect(page.get_by_role("listitem").get_by_text("בוקר טוב.")).to_have_css("direction", "rtl")
    visitor.audit("own")
