// Building the page. Text only ever becomes text nodes, so nothing that a person types is read as markup.

export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.filter((child) => child != null && child !== false));
  return element;
}

export const card = (...children) => h("div", { class: "card" }, ...children);
export const row = (...children) => h("div", { class: "row" }, ...children);
export const heading = (text, tag = "h1") => h(tag, { tabindex: -1 }, text);
export const aside = (...children) => h("p", { class: "aside" }, ...children);
export const badge = (text, kind = "") => h("span", { class: `badge ${kind}` }, text);
export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

/** Controls that scanning passes as one, until the switch is pressed on them. */
export const group = (label, kind, ...children) =>
  h(
    "div",
    { class: kind, role: "group", "aria-label": label, tabindex: -1, "data-group": true },
    ...children,
  );

/** Text that scanning rests on, which is how a switch scrolls to it. */
export const readable = (tag, attributes, ...children) =>
  h(tag, { ...attributes, tabindex: -1, "data-stop": true }, ...children);

/** What a person said or reads, in its own language and direction. */
export const speech = (tag, language, attributes, ...children) =>
  h(tag, { ...attributes, lang: language, dir: "auto" }, ...children);

/** An element for the speech of the person whom `feed` follows. Their language may change. */
export function speechOf(feed, tag, attributes) {
  const element = speech(tag, null, attributes);
  feed.watch(({ language }) => element.setAttribute("lang", language ?? ""));
  return element;
}

let fields = 0;

/** A control with its label, and a hint below it. */
export function field(label, control, hint) {
  control.id ||= `field-${++fields}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    "div",
    { class: "field" },
    h("label", { for: control.id }, label),
    control,
    hint && h("p", { class: "aside", id: `${control.id}-hint` }, hint),
  );
}

export const textInput = (attributes) =>
  h("input", { type: "text", autocomplete: "off", dir: "auto", ...attributes });

/** Buttons of which one is pressed. A switch cannot work a <select>. `options` are [value, label] pairs. */
export function choice(label, chosen = () => {}) {
  const element = group(label, "row choice");
  let shown;
  const self = {
    element,
    value: null,
    show(options, value) {
      if (shown !== JSON.stringify(options)) {
        const pick = (each) => () => (self.show(options, each), chosen(each));
        element.replaceChildren(...options.map(([each, name]) => button(name, pick(each))));
      }
      [shown, self.value] = [JSON.stringify(options), value];
      options.forEach(([each], index) =>
        element.children[index].setAttribute("aria-pressed", each === value),
      );
    },
  };
  return self;
}

/** A line for news of the last action, which is also announced. */
export function newsLine() {
  const element = aside();
  return {
    element,
    tell: (news) => say((element.textContent = news)),
    clear: () => element.replaceChildren(),
  };
}

export const dateOf = (time) =>
  new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });

export function duration(seconds) {
  return seconds < 59.5
    ? count(Math.round(seconds), "second")
    : count(Math.round(seconds / 6) / 10, "minute");
}

export const amountOf = (recordings, seconds) => `${count(recordings, "recording")}, ${duration(seconds)}`;

/** Sets a progress bar to how far a person has come through their sentences. */
export function showRecorded(bar, { recordings, prompts_left: left, sentences_missing: missing }) {
  bar.max = Math.max(1, recordings + Math.max(left, missing));
  bar.value = recordings;
}

export async function copyText(text) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    throw new Error("The browser would not copy it. Select it and copy it yourself.");
  }
}

export function saveFile(content, name) {
  const href = URL.createObjectURL(content);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 600_000);
}

const unsaved = new Set();

/** Closing the page asks first while any owner holds something that would be lost. */
export function keepUnsaved(owner, isUnsaved) {
  unsaved[isUnsaved ? "add" : "delete"](owner);
}
export const forgetUnsaved = () => unsaved.clear();
addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());

/** Tells a screen reader, without moving the focus. */
export function say(text) {
  document.getElementById("status").replaceChildren(h("span", {}, text));
}

export function clearProblem() {
  document.getElementById("problem")?.remove();
}

export function showProblem(text, near) {
  clearProblem();
  const problem = readable("p", { id: "problem", class: "problem", role: "alert" }, text);
  const anchor = near?.isConnected && (near.closest(".row, .abreast") ?? near);
  if (anchor && !anchor.closest("[hidden]")) anchor.after(problem);
  else document.querySelector("main").append(problem);
  problem.scrollIntoView({ block: "nearest" });
}

/** Runs one action at a time for a control, and shows its failure beside it. The control keeps the focus. */
async function run(control, action) {
  if (control.hasAttribute("aria-disabled")) return;
  clearProblem();
  control.setAttribute("aria-disabled", "true");
  try {
    await action();
  } catch (error) {
    if (!error.isEnd) showProblem(error.message, control); // the end of a link has a screen of its own
  } finally {
    control.removeAttribute("aria-disabled");
  }
}

/** `about` tells a screen reader which of several like buttons this is. */
export function setLabel(control, label, about) {
  control.textContent = label;
  if (about) control.setAttribute("aria-label", `${label}: ${about}`);
}

export function button(label, action, kind, about) {
  const element = h("button", { type: "button", class: kind });
  setLabel(element, label, about);
  element.addEventListener("click", () => run(element, action));
  return element;
}

export function form(label, action, ...children) {
  const submit = h("button", { class: "primary" }, label);
  const element = h("form", {}, ...children, row(submit));
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    run(submit, action);
  });
  return element;
}

export function openDialog(title, ...children) {
  const opener = document.activeElement;
  const dialog = h("dialog", { "aria-label": title }, h("h2", { dir: "auto" }, title), ...children);
  document.body.append(dialog);
  dialog.showModal();
  const closed = new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      opener?.focus();
      resolve(dialog.returnValue);
    });
  });
  return { close: (answer) => dialog.close(answer), closed };
}

export const closeDialogs = () => document.querySelectorAll("dialog").forEach((each) => each.close());

/** The harmless answer comes first and has the focus, so a stray press loses nothing. */
export async function confirmed(title, text, yes) {
  const dialog = openDialog(
    title,
    h("p", { dir: "auto" }, text),
    row(
      button("No, go back", () => dialog.close(""), "primary"),
      button(yes, () => dialog.close("yes"), "danger"),
    ),
  );
  return (await dialog.closed) === "yes";
}
