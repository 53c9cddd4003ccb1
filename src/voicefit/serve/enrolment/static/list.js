// A list shown a few items at a time, so that little has to be scrolled or scanned.

import { aside, button, h, row, say } from "./dom.js";

const FOCUSABLE = "[tabindex], button, textarea";

/** Showing it again leaves unchanged items alone, so the focus stays where it is.
 *
 * `render(item)` makes an item's element. If that has an `update(item)`, it is used for later changes.
 * The items go into `body`, and `frame` is what holds it, such as a table.
 */
export function pagedList(render, options = {}) {
  const { size = 5, key = JSON.stringify, body = h("ul", { class: "list" }), frame = body } = options;
  let items = [];
  let first = 0;
  let drawn = new Map();
  const place = aside();
  const turn = (step) => {
    const pages = Math.ceil(items.length / size);
    first = ((first / size + step + pages) % pages) * size;
    draw();
    say(place.textContent);
    body.querySelector(FOCUSABLE)?.focus();
  };
  const turning = row(
    button("Show next", () => turn(1)),
    button("Show previous", () => turn(-1)),
  );
  const controls = h("div", {}, turning, place);

  function elementFor(item) {
    const [old, shown] = [drawn.get(key(item)), JSON.stringify(item)];
    if (old && (old.shown === shown || old.element.update)) {
      old.element.update?.(item);
      return { element: old.element, shown };
    }
    const element = render(item);
    element.update?.(item);
    const focused = old ? [...old.element.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement) : -1;
    old?.element.replaceWith(element);
    element.querySelectorAll(FOCUSABLE)[focused]?.focus({ preventScroll: true });
    return { element, shown };
  }

  function draw() {
    while (first && first >= items.length) first -= size;
    drawn = new Map(items.slice(first, first + size).map((item) => [key(item), elementFor(item)]));
    const elements = [...drawn.values()].map(({ element }) => element);
    for (const child of [...body.children]) if (!elements.includes(child)) child.remove();
    elements.forEach(
      (each, index) => body.children[index] !== each && body.insertBefore(each, body.children[index]),
    );
    frame.hidden = !items.length;
    place.textContent = `Showing ${first + 1} to ${Math.min(first + size, items.length)} of ${items.length}.`;
    controls.hidden = items.length <= size;
  }

  draw();
  return {
    element: h("div", {}, frame, controls),
    show(all, fromTheStart = false) {
      items = all;
      if (fromTheStart) first = 0;
      draw();
    },
  };
}
