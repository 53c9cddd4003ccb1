// A table of recordings to search, listen to and correct. It knows nothing of where they are kept.
//
// A row is { id, text, duration_s }, and may have `at` (a time), `heard` (what a recogniser made of it),
// `mismatch` (0 to 1), `queried` and `confirmed`.

import {
  aside,
  badge,
  button,
  choice,
  count,
  dateOf,
  field,
  group,
  h,
  keepUnsaved,
  openDialog,
  row,
  speech,
  textInput,
} from "./dom.js";
import { pagedList } from "./list.js";
import { listenButton, silence } from "./player.js";

const doubt = ({ mismatch, confirmed }) => (confirmed ? -1 : (mismatch ?? 0));
const time = ({ at }) => Date.parse(at) || 0;
const ORDERS = {
  "Likeliest mistakes": (a, b) => doubt(b) - doubt(a) || time(b) - time(a),
  Newest: (a, b) => time(b) - time(a),
  Longest: (a, b) => b.duration_s - a.duration_s,
};
const folded = (text) =>
  text
    .normalize("NFKD")
    .replace(/[\u0300-\u036f]/g, "")
    .toLowerCase()
    .replace(/\s+/g, " ");

/** `sound(row)` answers with a row's sound, `correct(row, text)` stores a text, and `language(row)` is that of its text.
 * `actions(row)` gives the buttons that follow Listen and Correct, and `notes(row)` what goes below the text.
 * With `open(row)`, the caller has a place of its own for correcting. `orders` are comparisons, by their names. */
export function recordingsTable(options) {
  const { language, sound, correct, open, actions = () => [], notes = () => [] } = options;
  const { orders = ORDERS, hasDates = true } = options;
  let shown = [];
  let rows = [];
  let ranks = new Map();

  function edit(recording) {
    const text = speech("textarea", language(recording), { rows: 3 }, recording.text);
    text.setSelectionRange(recording.text.length, recording.text.length);
    text.addEventListener("input", () => keepUnsaved(text, text.value !== recording.text));
    const save = async () => {
      await correct(recording, text.value);
      dialog.close();
    };
    const dialog = openDialog(
      "Correct the text",
      field("What is said", text, "If it is right as it is, save it unchanged."),
      row(
        listenButton(() => sound(recording)),
        button("Save", save, "primary"),
        button("Go back", () => dialog.close()),
      ),
    );
    dialog.closed.then(() => {
      keepUnsaved(text, false);
      silence();
      if (!body.contains(document.activeElement))
        [...body.children].find((each) => each.dataset.id === recording.id)?.lastChild.firstChild.focus();
    });
  }

  function render(recording) {
    const { id, text, duration_s, at, heard, mismatch, queried, confirmed } = recording;
    const controls = group(
      text,
      "row",
      listenButton(() => sound(recording), text),
      button(open ? "Open" : "Correct", () => (open ?? edit)(recording), null, text),
      ...actions(recording),
    );
    const said = h(
      "td",
      {},
      speech("p", language(recording), { class: "said" }, text),
      ...notes(recording),
      queried && h("p", {}, badge("May not match", "wary")),
      confirmed && h("p", {}, badge("Checked")),
      mismatch > 0 &&
        !confirmed &&
        aside("Heard: ", heard ? speech("bdi", language(recording), {}, heard) : "no words"),
    );
    const length = duration_s === null ? "" : `${duration_s.toFixed(1)} s`;
    const facts = [length, ...(hasDates ? [at ? dateOf(at) : ""] : [])].map((fact) =>
      h("td", { class: "aside" }, fact),
    );
    return h("tr", { "data-id": id }, said, ...facts, h("td", {}, controls));
  }

  const body = h("tbody");
  const columns = ["Text", "Length", ...(hasDates ? ["Date"] : []), "Actions"];
  const titles = columns.map((title) => h("th", { scope: "col" }, title));
  const frame = h("table", { "aria-label": "Recordings" }, h("thead", {}, h("tr", {}, ...titles)), body);
  const list = pagedList(render, { size: 10, key: ({ id }) => id, body, frame });
  const search = textInput();
  const found = h("p", { class: "aside", "aria-live": "polite" });
  const order = choice("Order", () => draw(true));
  const names = Object.keys(orders);
  order.show(
    names.map((name) => [name, name]),
    names[0],
  );
  search.addEventListener("input", () => draw(true));

  /** Rows do not move while someone is working among them, unless that person asks. */
  function draw(asked) {
    const isInUse = list.element.contains(document.activeElement) || document.querySelector("dialog");
    const rank = ({ id }) => ranks.get(id) ?? -1;
    rows.sort(asked || !isInUse ? orders[order.value] : (a, b) => rank(a) - rank(b));
    ranks = new Map(rows.map(({ id }, index) => [id, index]));
    const wanted = folded(search.value.trim());
    shown = wanted ? rows.filter(({ text }) => folded(text).includes(wanted)) : rows;
    found.textContent = wanted ? `Found ${count(shown.length, "recording")}.` : "";
    list.show(shown, asked);
  }

  const caption = h("p", { class: "caption" }, "Show first");
  return {
    element: h("div", {}, field("Search", search), found, caption, order.element, list.element),
    shown: () => shown, // in order, on all of its pages
    show(all) {
      rows = [...all];
      draw(false);
    },
  };
}
