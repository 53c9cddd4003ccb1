// What a person is dictating, kept in this browser: the text, its undo history, and each take's sound.
//
// The text is in localStorage, which is written at once and which all tabs share. Sound is in IndexedDB.

import { keepUnsaved } from "./dom.js";
import {
  applied,
  correction,
  endOf,
  endOfTake,
  erasure,
  insertion,
  merged,
  piece,
  reversed,
  typing,
  wordsOf,
} from "./edits.js";
import { local } from "./storage.js";

const PREFIX = "voicefit-draft:";
const MOST_EDITS = 10000;
const MOST_WRITTEN_TAKES = 100; // an older take's words stay in the text, but its sound is dropped
const [FIRST_MARK, MARKS] = [0x100, 0xd000];

const settled = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

let database;

/** Sound is stored in parts, under [take, number], so that a take outlasts a reload in the middle of it. */
async function parts(mode) {
  if (!database) {
    const opening = indexedDB.open("voicefit");
    opening.onupgradeneeded = () => opening.result.createObjectStore("parts");
    database = settled(opening);
  }
  return (await database).transaction("parts", mode).objectStore("parts");
}
const partsOf = (id) => IDBKeyRange.bound([id, 0], [id, Infinity]);

/** Where the browser has no such store, it holds no sound to drop. */
const dropSound = (id) =>
  parts("readwrite").then(
    (store) => store.delete(partsOf(id)),
    () => {},
  );

/** Every stored draft, as { key, name, link, since, text, takes }. */
export function storedDrafts() {
  try {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
    return keys.map((key) => ({ takes: [], ...local.get(key), key }));
  } catch {
    return [];
  }
}

export function forgetDrafts(matches) {
  for (const { key, takes } of storedDrafts().filter(matches)) {
    localStorage.removeItem(key);
    for (const { id } of takes) dropSound(id);
  }
}

export class Draft {
  state;
  unstored = false; // the browser would not keep it, so it is only in this page
  #key;
  #owner;
  #changed;
  #sounds = new Map();
  #closed = false;

  /** `link` is the id of the link that it was made with, or is null for the operator.
   * `since`, the time of consent, tells apart two people who have had the same name. */
  constructor({ name, link, since }, changed) {
    this.#key = `${PREFIX}${link ? "link" : "operator"}:${name}`;
    this.#owner = { name, link, since };
    this.#changed = changed;
    // A person has one link, so a draft of theirs with another was made with one that has died.
    forgetDrafts(
      (each) =>
        each.name === name && (each.since !== since || (each.key === this.#key && each.link !== link)),
    );
    this.#read();
    addEventListener("storage", this.#follow);
    for (const take of this.state.takes) if (take.stage === "recording") this.#rescue(take.id);
  }

  close() {
    this.#closed = true;
    removeEventListener("storage", this.#follow);
  }

  /** Newest first, without those that went with a cleared text. */
  get takes() {
    const cleared = new Set(this.state.undo.flatMap((edit) => edit.clears ?? []));
    const shown = this.state.takes.filter(({ id, stage }) => stage !== "recording" && !cleared.has(id));
    return shown.map((take) => ({ ...take, words: wordsOf(this.state, take.mark) })).reverse();
  }

  type(text, caret) {
    this.#edit((state) => ({ ...typing(state, text, caret, state.open), typed: true }));
  }

  correct({ mark }, words, caret) {
    this.#edit((state) => {
      const at = state.open?.mark === mark ? state.open.at : state.cursor;
      return { ...correction(state, mark, words, caret, at), typed: true };
    });
  }

  clear() {
    const clears = this.takes.filter(({ stage }) => stage === "written").map(({ id }) => id);
    this.#edit((state) => ({ ...erasure(state), clears }));
  }

  undo() {
    return this.#step("undo", "redo", reversed);
  }

  redo() {
    return this.#step("redo", "undo", (edit) => edit);
  }

  /** Begins a take. Its lock is held until `endTake`, or until the page is gone. */
  beginTake() {
    const id = crypto.randomUUID();
    let release;
    const ended = new Promise((resolve) => (release = resolve));
    navigator.locks.request(id, () => ended);
    this.#change((state) => {
      const mark = String.fromCharCode(FIRST_MARK + (state.taken++ % MARKS));
      state.takes.push({ id, mark, number: state.taken, stage: "recording" });
    });
    return { id, release };
  }

  async keepPart({ id }, part, number) {
    try {
      const record = { type: part.type, bytes: await part.arrayBuffer() };
      if (!this.#closed) await settled((await parts("readwrite")).put(record, [id, number]));
    } catch {
      this.#lostStorage();
    }
  }

  endTake({ id, release }, sound) {
    this.#sounds.set(id, sound);
    this.amend(id, { stage: "waiting" });
    release();
  }

  async sound(id) {
    if (this.#sounds.has(id)) return this.#sounds.get(id);
    const found = await settled((await parts("readonly")).getAll(partsOf(id)));
    if (!found.length) throw new Error("The browser no longer has this take's sound.");
    return new Blob(
      found.map(({ bytes }) => bytes),
      { type: found[0].type },
    );
  }

  /** For how many of its seconds a take has been written down. */
  writtenS(id) {
    return this.state.takes.find((take) => take.id === id)?.writtenS ?? 0;
  }

  /** Puts in what was heard from `fromS` to `toS` of a take, or with no `toS`, to its end. The take's first
   * words go in at `at`, and later ones follow them.
   * Answers with the take, or false if another tab has written that part already, or the take was discarded. */
  write(id, words, at, fromS, toS) {
    return this.#change((state) => {
      const take = state.takes.find((each) => each.id === id && each.stage !== "written");
      if (!take || this.writtenS(id) !== fromS) return false;
      const place = endOfTake(state, take.mark) || Math.min(at, state.text.length);
      if (words) this.#record(insertion(state, place, words, take.mark));
      const before = piece(take.heard ?? "");
      take.heard = words ? applied(before, insertion(before, before.text.length, words)).text : before.text;
      Object.assign(take, toS === undefined ? { stage: "written" } : { writtenS: toS });
      const written = state.takes.filter(({ stage }) => stage === "written");
      for (const old of written.slice(0, -MOST_WRITTEN_TAKES)) this.#drop(old.id);
      return take;
    });
  }

  amend(id, changes) {
    this.#change(({ takes }) => Object.assign(takes.find((take) => take.id === id) ?? {}, changes));
  }

  discard(id) {
    this.#change(() => this.#drop(id));
  }

  /** Removes all of it for good, with its history. */
  forget() {
    this.#change((state) => {
      for (const { id } of state.takes) this.#drop(id);
      this.state = this.#empty();
    });
  }

  #drop(id) {
    this.state.takes = this.state.takes.filter((take) => take.id !== id);
    this.#sounds.delete(id);
    dropSound(id);
  }

  /** A take that was still being recorded: once no page holds its lock, what was stored of it is all there is. */
  #rescue(id) {
    navigator.locks.request(id, () =>
      this.#change(({ takes }) => {
        for (const take of takes) if (take.id === id && take.stage === "recording") take.stage = "waiting";
      }),
    );
  }

  #edit(editFor) {
    this.#change((state) => {
      const edit = editFor(state);
      if (edit.removed.text || edit.inserted.text || edit.clears?.length) this.#record(edit);
    });
  }

  #record(edit) {
    const { undo } = this.state;
    const both = undo.length && this.state.open && merged(undo.at(-1), edit);
    if (both) undo.pop();
    this.state.undo = [...undo.slice(1 - MOST_EDITS), both || edit];
    this.state.redo = [];
    this.#apply(edit);
    if (edit.mark) this.state.open = { at: endOf(edit), mark: edit.mark };
  }

  #step(from, to, direction) {
    return this.#change((state) => {
      const edit = state[from].pop();
      if (!edit) return false;
      state[to].push(edit);
      this.#apply(direction(edit));
      return true;
    });
  }

  #apply(edit) {
    Object.assign(this.state, applied(this.state, edit), { cursor: endOf(edit), open: null });
  }

  /** Each change starts from what is stored, so that one tab never undoes another's. */
  #change(change) {
    if (this.#closed) return false;
    this.#read();
    const answer = change(this.state);
    if (!local.set(this.#key, this.state)) this.#lostStorage();
    this.#changed();
    return answer;
  }

  #lostStorage() {
    this.unstored = true;
    keepUnsaved(this, true);
    this.#changed();
  }

  #read() {
    if (!this.unstored) this.state = local.get(this.#key) ?? this.#empty();
  }

  #empty() {
    return { ...this.#owner, ...piece(""), cursor: 0, open: null, undo: [], redo: [], takes: [], taken: 0 };
  }

  #follow = ({ key }) => {
    if (key !== this.#key && key !== null) return;
    this.#read();
    this.#changed();
  };
}
