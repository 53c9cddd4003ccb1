// The small screens: consent, personal words, a person's data, and how the page is pressed.

import {
  aside,
  button,
  card,
  confirmed,
  count,
  duration,
  field,
  form,
  h,
  heading,
  newsLine,
  readable,
  row,
  saveFile,
  say,
  speech,
  speechOf,
} from "./dom.js";
import { pagedList } from "./list.js";
import { configure, settings } from "./switch.js";

const TERMS = [
  "You read sentences aloud, and the computer learns how you speak. Take as long as you like, and come back at any time with the same link.",
  "Your recordings and their words are kept on the computer that runs this page. voicefit sends them nowhere else, and uses them only for your own voice model.",
  "The person who runs that computer can hear your recordings. So can anyone who has your link, so keep it to yourself.",
  "What you dictate is kept in this browser until you delete it.",
  "You can download everything, or delete everything, whenever you want.",
];

export function consentScreen(feed, isOperator) {
  const declined = h(
    "p",
    { class: "notice", hidden: true },
    "That is fine. Nothing has been recorded, and you can close this page.",
  );
  const decline = () => {
    declined.hidden = false;
    say(declined.textContent);
  };
  const agree = () =>
    feed.ensure(
      () => feed.change("PUT", "/consent", { agreed: true }),
      ({ consent }) => consent,
    );
  const terms = h("ul", {}, ...TERMS.map((term) => readable("li", {}, term)));
  const choice = isOperator
    ? row(button("They have agreed", agree, "primary large"))
    : row(button("I agree", agree, "primary large"), button("Not now", decline));
  const forOperator =
    "Nothing is kept until this person agrees. Go through this with them, or let them open their link.";
  return {
    element: h(
      "div",
      {},
      heading("Teach the computer your voice"),
      isOperator && h("p", { class: "notice" }, forOperator),
      card(h("h2", {}, "Before you start"), terms, choice, declined),
    ),
  };
}

export function wordsScreen(feed) {
  const entry = speechOf(feed, "input", { type: "text", autocomplete: "off" });
  const news = newsLine();
  entry.addEventListener("input", news.clear);
  async function add() {
    news.clear();
    const before = new Set(feed.state.words);
    const fresh = () => feed.state.words.filter((word) => !before.has(word));
    const reply = await feed.ensure(
      () => feed.change("POST", "/words", { words: [entry.value] }),
      () => fresh().length,
    );
    const { added, already } = reply ?? { added: fresh(), already: [] };
    const lists = [
      ["Added", added],
      ["Already in your list", already],
    ].filter(([, words]) => words.length);
    news.tell(lists.map(([what, words]) => `${what}: ${words.join(", ")}.`).join(" "));
    entry.value = "";
    entry.focus();
  }
  const title = heading("", "h2");
  const render = (word) => {
    const remove = async () => {
      await feed.ensure(
        () => feed.change("DELETE", "/words", { words: [word] }),
        ({ words }) => !words.includes(word),
      );
      news.tell(`Removed: ${word}.`);
      title.focus();
    };
    const said = speech("span", feed.state.language, { class: "said" }, word);
    return h("li", { class: "abreast" }, said, button("Remove", remove, null, word));
  };
  const list = pagedList(render, { size: 8 });
  feed.watch(({ words }) => {
    title.textContent = words.length ? count(words.length, "word") : "No words yet";
    list.show(words);
  });
  const about =
    "Add names, places and other words that matter to you. Dictation listens out for them at once, with no training.";
  const adding = card(
    form("Add word", add, field("Word or name", entry, "Put commas between several.")),
    news.element,
  );
  return { element: h("div", {}, heading("Your words"), aside(about), adding, card(title, list.element)) };
}

export const holdingsOf = ({ recordings, duration_s: seconds, versions }) =>
  `${count(recordings, "recording")}${seconds ? ` (${duration(seconds)})` : ""}` +
  (versions ? ` and ${count(versions.length, "voice model")}` : "");

/** A button that saves `part` of the person's address as the file `name`, with its progress and a way to cancel. */
export function downloader(feed, part, name, what, waiting) {
  let controller;
  const bar = h("progress", { "aria-label": "Download", hidden: true });
  const news = newsLine();
  const megabytes = (bytes) => (bytes / 1e6).toFixed(1);
  function onProgress(received, total) {
    if (total) bar.value = received / total;
    news.element.textContent = `Downloading: ${megabytes(received)}${total ? ` of ${megabytes(total)}` : ""} MB.`;
  }
  async function download() {
    controller = new AbortController();
    bar.removeAttribute("value");
    bar.hidden = cancel.hidden = false;
    news.tell(waiting);
    try {
      saveFile(await feed.request("GET", part, undefined, { signal: controller.signal, onProgress }), name);
      news.tell(`Your ${what} is in the browser's downloads.`);
    } catch (error) {
      news.clear();
      throw error;
    } finally {
      if (document.activeElement === cancel) start.focus();
      bar.hidden = cancel.hidden = true;
    }
  }
  const start = button(`Download my ${what}`, download, "primary");
  const cancel = button("Cancel the download", () => controller.abort());
  cancel.hidden = true;
  return h("div", {}, row(start, cancel), bar, news.element);
}

function downloadCard(feed) {
  const contents = h(
    "p",
    {},
    "One zip file with your recordings, their text, your words and your voice models.",
  );
  const download = downloader(feed, "/data", "voicefit-data.zip", "data", "Packing your data…");
  return card(h("h2", {}, "Take a copy"), contents, download);
}

export function dataScreen(feed, { erase, forgetDictation }) {
  const held = aside();
  feed.watch(
    (person) =>
      (held.textContent = `You have ${count(person.words.length, "word")}, ${holdingsOf(person)} here.`),
  );
  const news = newsLine();
  const forget = async () => {
    const loss =
      "Your text, its history and its takes will be removed from this browser. Undo cannot bring them back.";
    if (!(await confirmed("Delete your dictation?", loss, "Yes, delete it"))) return;
    forgetDictation();
    news.tell("Your dictation is deleted from this browser.");
  };
  const eraseAll = async () => {
    const loss = `Your words, your dictation, ${holdingsOf(feed.state)} will be deleted, and your link will stop working. This cannot be undone.`;
    if (await confirmed("Delete everything?", loss, "Yes, delete everything")) await erase();
  };
  return {
    element: h(
      "div",
      {},
      heading("Your data"),
      held,
      downloadCard(feed),
      card(
        h("h2", {}, "In this browser"),
        h(
          "p",
          {},
          "What you dictate stays here, even when it is cleared, so that Undo works. Delete it if others use this browser.",
        ),
        row(button("Delete my dictation", forget)),
        news.element,
      ),
      card(
        h("h2", {}, "Delete it all"),
        h(
          "p",
          {},
          "This takes back your consent, stops any training, and removes everything of yours from the server and this browser.",
        ),
        row(button("Delete everything", eraseAll, "danger")),
      ),
    ),
    shown: news.clear,
  };
}

function stepper(setting, stepsMs, describe, less, more) {
  const value = h("p", { class: "said" }, describe(settings[setting] / 1000));
  const move = (by) => () => {
    configure({ [setting]: stepsMs[stepsMs.indexOf(settings[setting]) + by] ?? settings[setting] });
    say((value.textContent = describe(settings[setting] / 1000)));
  };
  return h("div", {}, value, row(button(more, move(1)), button(less, move(-1))));
}

export function settingsScreen() {
  const scanning =
    "Turn on “One switch” at the top. A frame then moves from button to button. When it is on the one you want, press Space or Enter, or click anywhere. It rests on a text while you read, and a press moves it on. Escape turns it off.";
  return {
    element: h(
      "div",
      {},
      heading("Settings"),
      card(
        h("h2", {}, "One switch"),
        readable("p", {}, scanning),
        aside("With two switches, leave it off, and set them to Tab and Enter."),
        stepper(
          "scanMs",
          [500, 750, 1000, 1500, 2000, 3000, 4000, 6000, 10000, 20000],
          (s) => `The frame moves every ${count(s, "second")}.`,
          "Faster",
          "Slower",
        ),
      ),
      card(
        h("h2", {}, "Unsteady presses"),
        h("p", {}, "After each press, the page ignores further presses for a moment."),
        stepper(
          "restMs",
          [100, 300, 600, 1000, 1500, 2000, 3000],
          (s) => `That lasts ${count(s, "second")}.`,
          "Shorter",
          "Longer",
        ),
      ),
    ),
  };
}
