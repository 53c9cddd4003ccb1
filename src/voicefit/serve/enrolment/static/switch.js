// How presses reach the page: a guard against repeats, and scanning for one switch.

import { say } from "./dom.js";
import { local } from "./storage.js";

const STORED = "voicefit-access";
const STOPS = "button:enabled, a[href], input, textarea, [data-stop], [data-group]";
const FIELDS = "input:not([readonly], [type=file]), textarea";
const LETTERS_PER_TURN = 16; // about 80 words a minute at the usual pace
export const settings = { scanning: false, scanMs: 2000, restMs: 600 };

let timer;
let editField;

export function configure(changes) {
  Object.assign(settings, changes);
  local.set(STORED, settings);
  document.body.classList.toggle("scanning", settings.scanning);
  document.getElementById("scanning").setAttribute("aria-pressed", settings.scanning);
  wait();
}

/** A tremor often turns one press into several, so the page rests for a moment after each. */
function accept() {
  const { dataset } = document.body;
  if (dataset.resting) return false;
  dataset.resting = "true";
  setTimeout(() => delete dataset.resting, settings.restMs);
  return true;
}

const isShown = (element) => element.getClientRects().length > 0;
const groupOf = (element) => element.parentElement?.closest("[data-group]") ?? null;

function stops(inGroup) {
  const root = inGroup ?? [...document.querySelectorAll("dialog[open]")].at(-1) ?? document.body;
  return [...root.querySelectorAll(STOPS)].filter(
    (each) =>
      isShown(each) && groupOf(each) === inGroup && (!each.hasAttribute("data-group") || stops(each).length),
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

/** The frame stays on a text for as long as it takes to read, and longer on Record, where a sentence is read first. */
function turnsOn(element) {
  if (element.matches("[data-stop]")) return Math.max(1, element.textContent.length / LETTERS_PER_TURN);
  return element.matches("[data-linger]") ? 3 : 1;
}

function wait(extraMs = 0) {
  clearTimeout(timer);
  if (settings.scanning)
    timer = setTimeout(step, turnsOn(document.activeElement) * settings.scanMs + extraMs);
}

function press() {
  if (!accept()) return;
  const current = document.activeElement;
  if (current.matches("[data-group]")) stops(current)[0]?.focus();
  else if (current.matches(FIELDS)) editField(current);
  else if (current.matches("[data-stop]")) step();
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

/** The page opens with the focus on “One switch”. Someone who begins to type or paste means the first field. */
function typeAhead(event) {
  const isTyping = event.key?.length === 1 && event.key !== " ";
  if (!settings.scanning && isTyping && event.target.id === "scanning")
    [...document.querySelector("main").querySelectorAll(FIELDS)].find(isShown)?.focus();
}

/** `onField(field)` is what a switch does on a text field. */
export function handlePresses(onField) {
  editField = onField;
  const isSwitch = (event) => event.key === "Enter" || event.key === " ";
  const capture = (type, handler) => addEventListener(type, handler, true);
  capture("keydown", (event) => {
    if (settings.scanning && event.key === "Escape") setScanning(false);
    if (!isSwitch(event)) return typeAhead(event);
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
  configure(local.get(STORED));
}
