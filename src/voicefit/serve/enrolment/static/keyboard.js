// Typing with one switch: rows of keys, which are scanned a row at a time.

import { button, group, h, openDialog } from "./dom.js";

const LATIN = "abcdefghijklmnopqrstuvwxyz";
const KEYS_IN_A_ROW = 7;
const MOST_LETTERS = 70;
const SHOWN_BEFORE = 40; // characters, so that the caret stays in view in a long text

/** The letters that these texts use most, in their alphabet's order. */
function alphabet(texts) {
  const uses = new Map();
  for (const letter of texts
    .join(" ")
    .toLowerCase()
    .match(/[\p{L}\p{M}]/gu) ?? []) {
    uses.set(letter, (uses.get(letter) ?? 0) + 1);
  }
  const letters = [...uses.keys()].sort((a, b) => uses.get(b) - uses.get(a)).slice(0, MOST_LETTERS);
  const isLatin = !letters.length || /\p{Script=Latin}/u.test(letters[0]);
  return [...new Set([...(isLatin ? LATIN : ""), ...letters])].sort(new Intl.Collator().compare);
}

export function typeInto(field, samples) {
  let before, after;
  let capital = false;
  // The field is read at each key, since a dictated take may arrive in it meanwhile.
  const read = () =>
    ([before, after] = [field.value.slice(0, field.selectionEnd), field.value.slice(field.selectionEnd)]);
  const write = () => {
    const changed = field.value !== before + after;
    field.value = before + after;
    field.setSelectionRange(before.length, before.length);
    if (changed) field.dispatchEvent(new Event("input", { bubbles: true }));
  };
  const typed = h("p", { class: "typed", dir: "auto", "aria-live": "polite" });
  const draw = () => {
    const start = before.length > SHOWN_BEFORE ? `…${before.slice(-SHOWN_BEFORE)}` : before;
    typed.replaceChildren(start, h("span", { class: "caret" }), after.slice(0, SHOWN_BEFORE));
    shift.setAttribute("aria-pressed", capital);
  };
  /** A key that is often pressed again keeps the focus. After any other, scanning starts from the top. */
  const key = (label, action, stays) =>
    button(label, () => {
      read();
      action();
      write();
      draw();
      if (!stays) rows[0].focus();
    });
  const letter = (character, label = character) =>
    key(label, () => {
      before += capital ? character.toUpperCase() : character;
      capital = false;
    });
  const cutBack = (pattern) => {
    const cut = before.match(pattern)?.[0] ?? "";
    before = before.slice(0, before.length - cut.length);
    return cut;
  };
  const forward = (pattern) => {
    const cut = after.match(pattern)?.[0] ?? "";
    [before, after] = [before + cut, after.slice(cut.length)];
  };
  const shift = key("Capital", () => (capital = !capital));
  const keys = (label, ...children) => group(label, "row keys", ...children);
  const letters = alphabet([...samples, field.value]);
  const rows = [
    keys(
      "Space, erase, done",
      letter(" ", "Space"),
      key("Erase", () => cutBack(/.$/su), true),
      shift,
      button("Done", () => dialog.close(), "primary"),
    ),
  ];
  for (let first = 0; first < letters.length; first += KEYS_IN_A_ROW) {
    const some = letters.slice(first, first + KEYS_IN_A_ROW);
    rows.push(keys(`${some[0]} to ${some.at(-1)}`, ...some.map((each) => letter(each))));
  }
  rows.push(
    keys(
      "Move, erase a word",
      key("Word back", () => (after = cutBack(/\s*\S+\s*$/u) + after), true),
      key("Word on", () => forward(/^\s*\S+/u), true),
      key("Letter back", () => (after = cutBack(/.$/su) + after), true),
      key("Erase word", () => cutBack(/\S+\s*$/u)),
      field.matches("textarea") && letter("\n", "New line"),
    ),
    ...[".,?!'-_", "01234/", "56789*"].map((signs) => keys(signs, ...[...signs].map((each) => letter(each)))),
  );
  const dialog = openDialog("Type with your switch", typed, ...rows);
  if (!field.selectionEnd) field.setSelectionRange(field.value.length, field.value.length); // it is untouched
  read();
  draw();
  rows[0].focus();
}
