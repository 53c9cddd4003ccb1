// Who is here, and which screen they see. The address says which, so Back and a reload both work.
//
// A person's token is the address's fragment. The operator's key is kept for the tab, and never in the address.

import { connect, Feed } from "./api.js";
import {
  button,
  card,
  clearProblem,
  closeDialogs,
  confirmed,
  forgetUnsaved,
  h,
  heading,
  row,
  showProblem,
} from "./dom.js";
import { forgetDrafts, storedDrafts } from "./draft.js";
import { typeInto } from "./keyboard.js";
import { keyScreen, peopleScreen } from "./operator.js";
import { visit } from "./person.js";
import { silence } from "./player.js";
import { closeMicrophone } from "./recorder.js";
import { session } from "./storage.js";
import { handlePresses } from "./switch.js";

const PEOPLE_POLL_MS = 3000;
const LINK_ID_LENGTH = 12; // characters of a token: enough to tell links apart, and too few to use one
const DEAD_LINK =
  "It was replaced by a newer one, or the person was deleted. Ask whoever set this up. Nothing that you dictated is left in this browser.";

const [nav, main] = ["nav", "main"].map((tag) => document.querySelector(tag));
const [operatorBar, who] = ["operator", "who"].map((id) => document.getElementById(id));
let token = location.hash.slice(1);
let call; // with the key or token that works
let people; // for the operator: { feed, element }
let person; // the one whose screens are open
let prompts = []; // they give the switch keyboard its letters
let routes = 0;

function show(element, hasNav = false) {
  clearProblem();
  closeDialogs();
  closeMicrophone();
  silence();
  nav.hidden = !hasNav;
  operatorBar.hidden = !people;
  main.replaceChildren(element);
  const title = element.querySelector("h1");
  document.title = `${title.textContent} – voicefit`;
  title.focus({ preventScroll: true });
  scrollTo(0, 0);
}

const message = (title, text, ...more) => h("div", {}, heading(title), card(h("p", {}, text), ...more));
const linkId = () => token.slice(-LINK_ID_LENGTH);
const asked = (name) => new URLSearchParams(location.search).get(name);

function setAddress(method, place) {
  const query = String(new URLSearchParams(Object.entries(place).filter(([, value]) => value)));
  const address = `${location.pathname}${query && `?${query}`}${token && `#${token}`}`;
  if (address !== location.href.slice(location.origin.length)) history[method](null, "", address);
}

/** With no tab, the present one is drawn again. */
function go(name) {
  if (name) setAddress("pushState", { person: people && person.name, tab: name });
  showPerson();
}

function showPerson() {
  const screen = person.select(asked("tab"));
  setAddress("replaceState", { person: people && person.name, tab: screen.tab });
  who.textContent = person.name;
  if (!person.nav.isConnected) nav.replaceChildren(person.nav);
  if (screen.element.isConnected) screen.element.querySelector("h1").focus();
  else show(screen.element, screen.hasNav);
  screen.shown?.();
  person.feed.start();
}

function leavePerson() {
  person?.close();
  person = undefined;
  forgetUnsaved();
  nav.replaceChildren();
  who.textContent = "";
}

async function openPerson(name, ended) {
  const opened = await visit(call, name, {
    token: token || null,
    linkId: linkId() || null,
    people: people?.feed,
    go,
    ended,
  });
  prompts = (await opened.feed.request("GET", "/prompts")).data;
  return opened;
}

function linkEnded(deleted) {
  forgetDrafts((draft) => draft.link === linkId() || (deleted && draft.name === person?.name));
  leavePerson();
  call = undefined;
  if (!deleted) return show(message("This link no longer works", DEAD_LINK));
  token = "";
  setAddress("replaceState", {});
  const gone =
    "Your recordings, words and voice models are gone from the server, and your dictation from this browser. You can close this page.";
  show(message("Everything is deleted", gone));
}

function openAsOperator(name) {
  setAddress("pushState", { person: name });
  return route();
}

/** Shows the operator what the address names. */
async function route() {
  const [name, number] = [asked("person"), ++routes];
  if (name && name !== person?.name) {
    const ended = (_, error) => (error?.status === 401 ? keyEnded() : (leavePerson(), openAsOperator(null)));
    try {
      const opened = await openPerson(name, ended);
      if (number !== routes || !people) return opened.close();
      leavePerson();
      person = opened;
    } catch (error) {
      setAddress("replaceState", {});
      await route();
      return showProblem(error.message, main.querySelector("h1"));
    }
  }
  if (name) {
    people.feed.stop();
    return showPerson();
  }
  person?.feed.stop();
  who.textContent = "";
  show(people.element);
  people.feed.start();
}

function signOut(notice) {
  leavePerson();
  people?.feed.stop();
  people = call = undefined;
  session.set("key", null);
  session.set("links", []);
  forgetDrafts((draft) => !draft.link);
  setAddress("replaceState", {});
  show(keyScreen(enter, notice));
}

const keyEnded = () => signOut("The key no longer works. It may have been replaced.");

async function askToSignOut() {
  const losses = [
    session.get("links")?.length && "the links that are still shown",
    storedDrafts().some((draft) => !draft.link && (draft.text || draft.takes.length)) &&
      "what was dictated with your key",
  ].filter(Boolean);
  const loss = `This browser will forget ${losses.join(", and ")}.`;
  if (!losses.length || (await confirmed("Sign out?", loss, "Yes, sign out"))) signOut();
}

async function enter(secret) {
  const options = { everyMs: () => PEOPLE_POLL_MS, isEnd: ({ status }) => status === 401, ended: keyEnded };
  const feed = new Feed(connect(secret), "/v1/speakers", options);
  const listing = await feed.refresh();
  call = connect(secret);
  token = listing.operator ? "" : secret;
  setAddress("replaceState", { person: listing.operator && asked("person"), tab: asked("tab") });
  if (listing.operator) {
    session.set("key", secret);
    people = { feed, element: peopleScreen(feed, openAsOperator) };
    return route();
  }
  if (!listing.data.length) return linkEnded(false);
  person = await openPerson(listing.data[0].name, linkEnded);
  showPerson();
}

async function open() {
  const secret = token || session.get("key");
  try {
    if (secret) await enter(secret);
    else show(keyScreen(enter));
  } catch (error) {
    const kept = storedDrafts().some(({ text }) => text)
      ? " What you dictated is still in this browser."
      : "";
    if (error.status === 401) token ? linkEnded(false) : keyEnded();
    else show(message("This page could not be opened", error.message + kept, row(button("Try again", open))));
  }
  // Someone with only a switch can then turn scanning on by themselves.
  document.getElementById("scanning").focus();
}

operatorBar.append(
  button("People", () => openAsOperator(null)),
  button("Sign out", askToSignOut),
);
handlePresses((field) => typeInto(field, prompts));
addEventListener("popstate", () => {
  if (location.hash.slice(1) !== token) location.reload();
  else if (people) route();
  else if (person) showPerson();
});
open();
