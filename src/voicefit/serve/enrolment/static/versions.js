// Every version of a person's voice model, any of which they can put to use.

import { aside, badge, button, card, count, dateOf, h, readable, row, say } from "./dom.js";
import { pagedList } from "./list.js";

export const unitOf = (metric) => `mistakes in 100 ${metric === "wer" ? "words" : "characters"}`;

const nameOf = (version) => (version ? `Version ${version}` : "The standard recogniser");

function testOf({ before, after, metric, verdict }) {
  const change = `In its test: from ${Math.round(100 * before)} to ${Math.round(100 * after)} ${unitOf(metric)}.`;
  if (verdict !== "inconclusive") return `${change} The ${verdict === "better" ? "gain" : "loss"} is proven.`;
  return `${change} ${after < before ? "The gain is not proven." : "It was not better."}`;
}

function originOf({ version, created, group, recordings, scores }) {
  if (!version) return "It has not learnt your voice.";
  const date = `${dateOf(1000 * created)}.`;
  if (group) return `${date} The model of the group “${group}”.`;
  if (!recordings && !scores) return date;
  const size = recordings ? ` Trained on ${count(recordings, "recording")}.` : "";
  return `${date}${size} ${scores ? testOf(scores) : "Not tested."}`;
}

export function versionsCard(feed) {
  function render({ version }) {
    const name = nameOf(version);
    const inUse = badge("In use");
    const origin = aside();
    const text = readable("div", {}, h("p", {}, h("span", { class: "said" }, name), " ", inUse), origin);
    async function choose() {
      await feed.ensure(
        () => feed.change("PUT", "/version", { version }),
        (person) => person.version === version,
      );
      say(`${name} is in use now.`);
      text.focus();
    }
    const use = button("Use this one", choose, null, name);
    const element = h("li", {}, text, row(use));
    element.update = (item) => {
      origin.textContent = originOf(item);
      [inUse.hidden, use.hidden] = [!item.inUse, item.inUse];
    };
    return element;
  }

  const list = pagedList(render, { key: ({ version }) => version });
  const element = card(
    h("h2", {}, "Your versions"),
    aside("All are kept. Try another, and change back at any time."),
    list.element,
  );
  feed.watch(({ versions, version }) => {
    element.hidden = !versions.length;
    list.show(
      [{ version: null }, ...versions]
        .reverse()
        .map((each) => ({ ...each, inUse: each.version === version })),
    );
  });
  return element;
}
