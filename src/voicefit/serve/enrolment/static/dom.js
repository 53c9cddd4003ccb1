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

export function duration(seconds) {
  return seconds < 59.5
    ? count(Math.round(seconds), "second")
    : count(Math.round(seconds / 6) / 10, "minute");
}

/** Tells a screen reader, without moving the focus. */
export function say(text) {
  document.getElementById("status").replaceChildren(h("span", {}, text));
}

export function clearProblem() {
  document.getElementById("problem")?.remove();
}

export function showProblem(text, near) {
  clearProblem();
  const problem = h("p", { id: "problem", class: "problem", role: "alert" }, text);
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
    showProblem(error.message, control);
  } finally {
    control.removeAttribute("aria-disabled");
  }
}

export function button(label, action, kind, about) {
  const element = h("button", { type: "button", class: kind }, label);
  if (about) element.setAttribute("aria-label", `${label}: ${about}`);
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
  const dialog = h(
    "dialog",
    { "aria-labelledby": "dialog-title" },
    h("h2", { id: "dialog-title" }, title),
    ...children,
  );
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

/** A list shown a few items at a time, so that little has to be scrolled or scanned. */
export function pagedList(render, size = 5) {
  let items = [];
  let first = 0;
  const list = h("ul", { class: "list" });
  const place = h("p", { class: "aside" });
  const turn = (step) => {
    const pages = Math.ceil(items.length / size);
    first = ((first / size + step + pages) % pages) * size;
    draw();
    say(place.textContent);
    list.querySelector("[tabindex], button")?.focus();
  };
  const controls = h(
    "div",
    {},
    row(
      button("Show next", () => turn(1)),
      button("Show previous", () => turn(-1)),
    ),
    place,
  );
  function draw() {
    while (first && first >= items.length) first -= size;
    list.replaceChildren(...items.slice(first, first + size).map(render));
    list.hidden = !items.length;
    place.textContent = `Showing ${first + 1} to ${Math.min(first + size, items.length)} of ${items.length}.`;
    controls.hidden = items.length <= size;
  }
  draw();
  return {
    element: h("div", {}, list, controls),
    show(all) {
      items = all;
      draw();
    },
  };
}
