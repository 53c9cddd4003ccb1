// The small screens: consent, personal words, a person's data, and how the page is pressed.

import {
  button,
  card,
  confirmed,
  count,
  duration,
  form,
  h,
  heading,
  pagedList,
  readable,
  row,
  say,
  speech,
} from "./dom.js";
import { configure, settings } from "./switch.js";

const TERMS = [
  "You read sentences aloud, and the computer learns how you speak. Take as long as you like, and come back at any time with the same link.",
  "Your recordings and their words are kept on the computer that runs this page. voicefit sends them nowhere else, and uses them only for your own voice model.",
  "The person who runs that computer can hear your recordings. So can anyone who has your link, so keep it to yourself.",
  "You can download everything, or delete everything, whenever you want.",
];

export function consentScreen(agree) {
  const declined = h(
    "p",
    { class: "notice", hidden: true },
    "That is fine. Nothing has been recorded, and you can close this page.",
  );
  const decline = () => {
    declined.hidden = false;
    say(declined.textContent);
  };
  const terms = readable("ul", {}, ...TERMS.map((term) => h("li", {}, term)));
  const choice = row(button("I agree", agree, "primary large"), button("Not now", decline));
  return h(
    "div",
    {},
    heading("Teach the computer your voice"),
    card(h("h2", {}, "Before you start"), terms, choice, declined),
  );
}

export function wordsScreen(session) {
  const { language } = session.person;
  let shown;
  const field = speech("input", language, { type: "text", autocomplete: "off", required: true });
  const keep = (words) => session.change("PUT", "/words", { words });
  const add = async () => {
    await keep([field.value, ...session.person.words]);
    say(`Added ${field.value}.`);
    field.value = "";
    field.focus();
  };
  const title = heading("", "h2");
  const list = pagedList((word) => {
    const remove = async () => {
      await keep(session.person.words.filter((each) => each !== word));
      say(`Removed ${word}.`);
      title.focus();
    };
    return h(
      "li",
      { class: "abreast" },
      speech("span", language, { class: "said" }, word),
      button("Remove", remove, null, word),
    );
  }, 8);
  session.watch(({ words }) => {
    if (JSON.stringify(words) === shown) return;
    shown = JSON.stringify(words);
    title.textContent = words.length ? count(words.length, "word") : "No words yet";
    list.show(words);
  });
  const about =
    "Add names, places and other words that matter to you. Dictation listens out for them at once, with no training.";
  const adding = card(form("Add word", add, h("label", {}, "Word or name", field)));
  return {
    element: h(
      "div",
      {},
      heading("Your words"),
      h("p", { class: "aside" }, about),
      adding,
      card(title, list.element),
    ),
    refresh: () => session.refresh(),
  };
}

export function dataScreen(session, deleted) {
  const held = h("p", { class: "aside" });
  session.watch(({ recordings, duration_s, words, version }) => {
    held.textContent = `You have ${count(recordings, "recording")} (${duration(duration_s)}), ${count(words.length, "word")} and ${version ? "a" : "no"} voice model here.`;
  });
  const download = async () => {
    say("Packing your data.");
    const href = URL.createObjectURL(await session.request("GET", "/data"));
    h("a", { href, download: "voicefit-data.zip" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 600_000);
    say("Your data is in the browser's downloads.");
  };
  const erase = async () => {
    const loss =
      "All your recordings, words and voice models will be deleted, and your link will stop working. This cannot be undone.";
    if (!(await confirmed("Delete everything?", loss, "Yes, delete everything"))) return;
    await session.request("DELETE", "");
    deleted();
  };
  return {
    element: h(
      "div",
      {},
      heading("Your data"),
      held,
      card(
        h("h2", {}, "Take a copy"),
        h("p", {}, "One zip file with your recordings, their text, your words and your voice models."),
        row(button("Download my data", download, "primary")),
      ),
      card(
        h("h2", {}, "Delete it all"),
        h(
          "p",
          {},
          "This takes back your consent, stops any training, and removes everything of yours from the server.",
        ),
        row(button("Delete everything", erase, "danger")),
      ),
    ),
    refresh: () => session.refresh(),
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
    "Turn on “One switch” at the top. A frame then moves from button to button. When it is on the one you want, press Space or Enter, or click anywhere. Escape turns it off.";
  return {
    element: h(
      "div",
      {},
      heading("Settings"),
      card(
        h("h2", {}, "One switch"),
        h("p", {}, scanning),
        h("p", { class: "aside" }, "With two switches, leave it off, and set them to Tab and Enter."),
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
