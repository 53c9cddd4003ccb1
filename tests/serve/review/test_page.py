"""The review page in Chromium, by keyboard. Set SCREENSHOTS to a folder to keep a picture of it."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright
from serve.reviewing import CONFIDENCES, write_drafts
from serve.visiting import DESKTOP, PATIENCE_MS, Visitor
from tiny.corpus import read_rows, write_rows
from tiny.server import listening

from voicefit import read_corpus
from voicefit.corpus.drafts import in_random_order, in_test_sample, is_reviewed
from voicefit.progress import SILENT
from voicefit.serve.review.app import create_app
from voicefit.serve.review.review import opened


@pytest.fixture(scope="module")
def browser(chromium):
    flags = [f"--disable-{each}" for each in ("background-networking", "component-update", "sync", "quic")]
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


class Reviewer(Visitor):
    def is_at(self, name):
        expect(self.page.locator(".editor .facts bdi").first).to_have_text(name)
        expect(self.field("What is said")).to_be_focused()
        expect(self.field("What is said")).to_be_editable()

    def key(self, name):
        self.page.keyboard.press(name)


@contextmanager
def reviewer(browser, source, out, script=None):
    with (
        opened(read_corpus(source), out, False, SILENT) as review,
        listening(create_app(review, "key")) as url,
    ):
        context, errors = browser.new_context(viewport=DESKTOP), []
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda error: errors.append(error.error.stack))
        context.on("request", lambda request: url in request.url or errors.append(request.url))
        if script:
            context.add_init_script(script)
        page = context.new_page()
        page.goto(f"{url}/#key")
        yield Reviewer(page)
        context.close()
    assert errors == []


def test_a_whole_review_from_the_keyboard(browser, tmp_path):
    source, out = write_drafts(tmp_path, clips=8), tmp_path / "reviewed.jsonl"
    order = [row.id for row in in_random_order(read_corpus(source).utterances)]
    rest = sorted(order[5:], key=lambda id: CONFIDENCES[int(id[-1])])
    with reviewer(browser, source, out) as person:
        page = person.page
        person.sees("Test sample: 0 of 4")
        person.is_at(order[0])
        assert "key" not in page.url
        expect(page.locator("mark")).to_have_text(["cat", "<i>hat</i>"])
        expect(page.locator("audio")).to_have_js_property("duration", 0.5)
        person.key("Escape")
        person.key("Escape")
        person.key("Escape")
        person.audit("review", has_switch=False)
        page.keyboard.down("Enter")
        person.is_at(order[1])
        expect(page.locator("audio")).to_have_js_property("ended", True)  # it played by itself
        page.keyboard.down("Enter")  # still held
        page.keyboard.up("Enter")
        page.keyboard.type(" Down")
        person.key("Alt+ArrowDown")
        person.is_at(order[2])
        person.key("Control+d")
        person.is_at(order[3])
        person.key("Alt+ArrowUp")
        person.is_at(order[2])
        expect(page.locator(".editor .facts")).to_contain_text("Dropped")
        person.key("Alt+ArrowUp")
        person.is_at(order[1])
        person.key("Enter")  # with what was typed before the skip
        person.is_at(order[3])
        person.press("Use: other")
        person.key("Enter")
        person.is_at(order[4])  # in place of the dropped one
        person.press("No speech")
        person.sees("3 clips left")
        page.reload()
        for id in rest:
            person.is_at(id)
            person.key("Enter")
        person.sees("Every clip is done")
        person.press("Undo")
        person.sees("1 clip left")
    rows = {row.id: row for row in read_corpus(out).utterances}
    assert [rows[id].text for id in (order[0], order[1], order[3], order[4])] == [
        f"The cat sat {order[0][-1]}.",
        f"The cat sat {order[1][-1]}. Down",
        f"the <i>hat</i> sat {order[3][-1]}",
        "",
    ]
    assert {id for id, row in rows.items() if in_test_sample(row)} == set(order[:5]) - {order[2]}
    assert {id for id, row in rows.items() if is_reviewed(row)} == set(order) - {order[2], rest[-1]}


def test_a_skipped_test_clip_comes_back_before_the_doubtful_ones(browser, tmp_path):
    source = write_drafts(tmp_path, clips=4)
    hard, easy, *_ = (row.id for row in in_random_order(read_corpus(source).utterances))
    with reviewer(browser, source, tmp_path / "reviewed.jsonl") as person:
        person.sees("under 60 clips gets a verdict only once every draft is checked")
        for id, key in ((hard, "Alt+ArrowDown"), (easy, "Enter"), (hard, "Enter")):
            person.is_at(id)
            person.key(key)
        person.sees("2 clips left")


def test_it_opens_in_a_browser_that_refuses_storage(browser, tmp_path):
    refuse = 'Object.defineProperty(window, "sessionStorage", { get() { throw new Error("denied"); } });'
    with reviewer(browser, write_drafts(tmp_path, clips=2), tmp_path / "reviewed.jsonl", refuse) as person:
        person.sees("0 checked and 0 dropped, of 2 clips")


def test_trouble_is_shown_and_typed_text_is_kept(browser, tmp_path):
    first, second = read_rows(write_drafts(tmp_path, clips=2))
    rows = [first | {"text": None, "drafts": None}, second | {"audio_filepath": "gone.wav"}]
    source, out = write_rows(tmp_path / "rows.jsonl", rows), tmp_path / "reviewed.jsonl"
    with reviewer(browser, source, out) as person:
        person.type("Search", "SAT")
        person.sees("Found 1 recording")
        person.press("Open: The cat sat 1.")
        person.sees("This clip cannot be played")
        person.key("Control+d")
        person.is_at("clip-0")
        person.key("Enter")
        person.sees("Type what is said")
        person.audit("review-unlabelled", has_switch=False)
        person.page.keyboard.type("A dog")
        with person.loses_the_reply("PUT", "**/rows/0"):
            person.key("Enter")
        person.sees("cannot be reached")
        expect(person.field("What is said")).to_have_value("A dog")
        person.key("Enter")
        person.sees("Every clip is done")
        person.page.goto(f"{person.page.url}#old")
        person.sees("This link is not the current one")
    assert [row.text for row in read_corpus(out).utterances] == ["A dog"]
