// Who is here, and which screen they see.

import { connect, Session } from "./api.js";
import { dictateScreen } from "./dictate.js";
import { button, card, clearProblem, group, h, heading, row, showProblem } from "./dom.js";
import { typeInto } from "./keyboard.js";
import { keyScreen, peopleScreen } from "./operator.js";
import { consentScreen, dataScreen, settingsScreen, wordsScreen } from "./personal.js";
import { recordScreen } from "./record.js";
import { closeMicrophone } from "./recorder.js";
import { listen, onField } from "./switch.js";
import { trainScreen } from "./train.js";

const nav = document.querySelector("nav");
const who = document.getElementById("who");
let prompts = []; // they give the switch keyboard its letters

function show(screen) {
  clearProblem();
  closeMicrophone();
  document.querySelector("main").replaceChildren(screen);
  const title = screen.querySelector("h1");
  document.title = `${title.textContent} – voicefit`;
  title.focus({ preventScroll: true });
  scrollTo(0, 0);
}

const message = (title, text, ...more) => h("div", {}, heading(title), card(h("p", {}, text), ...more));

function showSteps(session) {
  function deleted() {
    session.close();
    nav.hidden = true;
    who.textContent = "";
    history.replaceState(null, "", location.pathname);
    show(
      message(
        "Everything is deleted",
        "Your recordings, words and voice models are gone from the server. You can close this page.",
      ),
    );
  }

  function go(name) {
    for (const [each, tab] of tabs) {
      if (each === name) tab.setAttribute("aria-current", "page");
      else tab.removeAttribute("aria-current");
    }
    show(screens[name].element);
    screens[name].refresh?.().catch((error) => showProblem(error.message));
  }

  // Each screen is built once, so a take or a text that is not saved yet outlasts a visit to another.
  const screens = {
    Read: recordScreen(session, go),
    Training: trainScreen(session, go),
    Dictate: dictateScreen(session),
    Words: wordsScreen(session),
    "My data": dataScreen(session, deleted),
    Settings: settingsScreen(),
  };
  const tabs = new Map(Object.keys(screens).map((name) => [name, button(name, () => go(name))]));
  nav.replaceChildren(group("Steps", null, ...tabs.values()));
  nav.hidden = false;
  const { training, version, result } = session.person;
  if (training || (result && !version)) go("Training");
  else go(version ? "Dictate" : "Read");
}

async function enter(call) {
  const listing = await call("GET", "/v1/speakers");
  if (listing.operator) {
    history.replaceState(null, "", location.pathname);
    return show(peopleScreen(call, listing));
  }
  if (!listing.data.length)
    throw new Error("Nobody is enrolled with this link. Ask the person who set this up for a new one.");
  const session = new Session(call, listing.data[0].name);
  [{ data: prompts }] = await Promise.all([session.request("GET", "/prompts"), session.refresh()]);
  who.textContent = session.person.name;
  if (session.person.consent) return showSteps(session);
  const agree = async () => {
    await session.change("PUT", "/consent", { agreed: true });
    showSteps(session);
  };
  show(consentScreen(agree));
}

async function open() {
  const token = location.hash.slice(1);
  try {
    if (token) await enter(connect(token));
    else show(keyScreen(enter));
  } catch (error) {
    show(message("This page could not be opened", error.message, row(button("Try again", open))));
  }
  // Someone with only a switch can then turn scanning on by themselves.
  document.getElementById("scanning").focus();
}

listen();
onField((field) => typeInto(field, prompts));
addEventListener("hashchange", () => location.reload());
open();
