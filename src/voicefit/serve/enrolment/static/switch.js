// How presses reach the page: a guard against repeats, and scanning for one switch.

import { say } from "./dom.js";

const STORED = "voicefit-access";
const STOPS = "button:enabled, a[href], input, textarea, [data-stop], [data-group]";
export const settings = { scanning: false, scanMs: 2000, restMs: 600 };

let timer;
let editField = () => {};

export function configure(changes) {
  Object.assign(settings, changes);
  try {
    localStorage.setItem(STORED, JSON.stringify(settings));
  } catch {
    // Private browsing: the settings last until the page is closed.
  }
  document.body.classList.toggle("scanning", settings.scanning);
  document.getElementById("scanning").setAttribute("aria-pressed", settings.scanning);
  wait();
}

/** What a switch does on a text field. */
export function onField(edit) {
  editField = edit;
}

/** A tremor often turns one press into several, so the page rests for a moment after each. */
function accept() {
  const { dataset } = document.body;
  if (dataset.resting) return false;
  dataset.resting = "true";
  setTimeout(() => delete dataset.resting, settings.restMs);
  return true;
}

const groupOf = (element) => element.parentElement?.closest("[data-group]") ?? null;

function stops(inGroup) {
  const root = inGroup ?? document.querySelector("dialog[open]") ?? document.body;
  return [...root.querySelectorAll(STOPS)].filter(
    (each) => each.getClientRects().length && groupOf(each) === inGroup,
  );
}

function after(element, candidates) {
  return candidates.find((each) => element.compareDocumentPosition(each) & Node.DOCUMENT_POSITION_FOLLOWING);
}

function step() {
  const current = document.activeElement;
  const inGroup = groupOf(current);
  const outer = stops(null);
  // While the microphone is on, the switch can only mean Stop.
  const next =
    document.querySelector("[data-scan-only]") ??
    (inGroup && after(current, stops(inGroup))) ??
    after(current, outer);
  (next ?? outer[0])?.focus();
  wait();
}

function wait(extraMs = 0) {
  clearTimeout(timer);
  // A sentence must be read before Record is pressed, so the frame stays longer there.
  const turns = document.activeElement.matches("[data-linger]") ? 3 : 1;
  if (settings.scanning) timer = setTimeout(step, turns * settings.scanMs + extraMs);
}

function press() {
  if (!accept()) return;
  const current = document.activeElement;
  if (current.matches("[data-group]")) stops(current)[0]?.focus();
  else if (current.matches("input:not([readonly]), textarea")) editField(current);
  else if (current.matches("button, a")) current.click();
  wait(settings.restMs);
}

function swallow(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

function setScanning(scanning) {
  configure({ scanning });
  say(
    scanning ? "Scanning is on. Press your switch when the frame is on what you want." : "Scanning is off.",
  );
}

export function listen() {
  const isSwitch = (event) => event.key === "Enter" || event.key === " ";
  const capture = (type, handler) => addEventListener(type, handler, true);
  capture("keydown", (event) => {
    if (settings.scanning && event.key === "Escape") setScanning(false);
    if (!isSwitch(event)) return;
    if (settings.scanning) {
      swallow(event);
      if (!event.repeat) press();
    } else if (event.repeat && event.target.matches("button, a")) {
      swallow(event); // a key that is held down counts once
    }
  });
  capture("keyup", (event) => settings.scanning && isSwitch(event) && swallow(event));
  // Many switches act as a mouse button, so a click anywhere is a press and must not move the focus.
  capture("mousedown", (event) => settings.scanning && swallow(event));
  capture("click", (event) => {
    if (!event.isTrusted) return;
    if (settings.scanning) {
      swallow(event);
      press();
    } else if (event.target.closest("button, a") && !accept()) {
      swallow(event);
    }
  });
  capture("focusin", () => wait(document.body.dataset.resting ? settings.restMs : 0));
  document.getElementById("scanning").addEventListener("click", () => setScanning(!settings.scanning));
  let stored = {};
  try {
    stored = JSON.parse(localStorage.getItem(STORED));
  } catch {
    // Nothing usable is stored, so the defaults hold.
  }
  configure(stored);
}
