// Dictating into one text, and correcting its takes. The server keeps no sound unless a correction is saved.

import { cancellation, upload } from "./api.js";
import {
  aside,
  button,
  card,
  confirmed,
  copyText,
  count,
  field,
  group,
  h,
  heading,
  newsLine,
  readable,
  row,
  saveFile,
  say,
  setLabel,
  speechOf,
} from "./dom.js";
import { Draft } from "./draft.js";
import { pagedList } from "./list.js";
import { LiveText, samplesOf } from "./live.js";
import { listenButton, readAloudButton } from "./player.js";
import { recordControl } from "./recorder.js";

const SAVED = {
  train: "Saved with its sound. The next training will use it.",
  test: "Saved with its sound. This sentence is kept for testing, so the next training will not learn it.",
  unused:
    "Saved with its sound. It holds a sentence that is kept for testing, so the next training will not learn it.",
};
// By the flags of a transcription, the gravest first.
const DOUBTS = {
  dropped: "(Some of the sound gave no words. Check that nothing is missing.)",
  gap: "(Check that no words are missing.)",
  loop: "(The recogniser got stuck here. Check these words.)",
  doubtful: "(The recogniser was unsure. Check these words.)",
};
const UNSTORED =
  "This browser will not store your dictation, so it is lost if the page closes. Copy or save it.";
const INTERRUPTED = "No words can appear just now. Keep speaking: your take is being recorded.";
const PAUSES_S = [0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 8, 15];
const MOST_MISSED_S = 1; // of a take; if the live sound is shorter by more, the recording is used instead

/** Keeps the caret where it was, which setting a value does not. */
function setValue(control, value) {
  if (control.value === value) return;
  const caret = control.selectionEnd === control.value.length ? value.length : control.selectionEnd;
  control.value = value;
  control.setSelectionRange(caret, caret);
}

function pauseCard(feed) {
  const value = h("p", { class: "said" });
  feed.watch(({ pause_s: pauseS }) => {
    value.textContent = `Words go into your text after a pause of ${count(pauseS, "second")}.`;
  });
  const move = (pick) => async () => {
    const now = feed.state.pause_s;
    await feed.change("PUT", "/pause", { pause_s: pick(now) ?? now });
    say(value.textContent);
  };
  const longer = move((now) => PAUSES_S.find((each) => each > now));
  const shorter = move((now) => PAUSES_S.findLast((each) => each < now));
  return card(
    h("h2", {}, "Your pause"),
    aside("If your sentences are cut into pieces, make it longer. No pause ever stops the listening."),
    value,
    row(button("Longer pause", longer), button("Shorter pause", shorter)),
  );
}

export function dictateScreen(feed, linkId) {
  const { name, consent } = feed.state;
  const draft = new Draft({ name, link: linkId, since: consent.at }, draw);
  const requests = new Map(); // by take: the controller of its transcription
  const failures = new Map(); // by take: why that failed
  let queue = Promise.resolve(); // takes are written down in the order they were spoken
  let recording, streaming, started; // the take that is being spoken, its words as they come, and since when

  const text = speechOf(feed, "textarea", { rows: 4, id: "dictated" });
  const partial = speechOf(feed, "p", { class: "partial", id: "partial" });
  const interrupted = h("p", { class: "notice", hidden: true }, INTERRUPTED);
  const news = newsLine();
  const unstored = h("p", { class: "problem" }, UNSTORED);
  const toCursor = () => text.setSelectionRange(draft.state.cursor, draft.state.cursor);
  const whole = () => {
    if (!text.value.trim()) throw new Error("There is no text yet.");
    return text.value;
  };

  function step(kind) {
    const moved = draft[kind]();
    if (moved) toCursor();
    news.tell(moved ? `${kind === "undo" ? "Undone" : "Redone"}.` : `There is nothing to ${kind}.`);
  }

  /** The browser's own history knows nothing of takes, reloads or other tabs. */
  function useOwnHistory(control) {
    control.addEventListener("keydown", (event) => {
      const key = (event.ctrlKey || event.metaKey) && !event.altKey && event.key.toLowerCase();
      if (key !== "z" && key !== "y") return;
      event.preventDefault();
      step(key === "z" && !event.shiftKey ? "undo" : "redo");
    });
    control.addEventListener("beforeinput", (event) => {
      const kind = { historyUndo: "undo", historyRedo: "redo" }[event.inputType];
      if (!kind) return;
      event.preventDefault();
      step(kind);
    });
  }
  useOwnHistory(text);
  text.addEventListener("input", () => draft.type(text.value, text.selectionEnd));

  const recorder = recordControl({
    label: "Speak",
    working: "Speak",
    hint: aside("Take your time, then press Stop. Your words go in at the cursor."),
    onStart(rate) {
      recording ??= draft.beginTake();
      const { live } = (streaming = startStream(recording.id, rate, queue));
      started = performance.now();
      news.clear();
      partial.toggleAttribute("data-listening", true);
      text.style.height = `${text.offsetHeight}px`; // so that Stop does not move as the text grows
      return (samples) => live.add(samples);
    },
    onPart(part, number) {
      recording ??= draft.beginTake();
      draft.keepPart(recording, part, number);
    },
    took(sound) {
      const [take, stream] = [recording ?? draft.beginTake(), streaming];
      recording = streaming = undefined;
      if (stream?.live.seconds < (performance.now() - started) / 1000 - MOST_MISSED_S) stream.live.close();
      partial.toggleAttribute("data-listening", false);
      text.style.height = "";
      interrupted.hidden = true;
      draft.endTake(take, sound);
      transcribe(take.id, stream);
    },
  });

  function write(id, words, flags, fromS, toS) {
    const take = draft.write(id, words, text.selectionEnd, fromS, toS);
    if (take && words) toCursor();
    if (text.selectionEnd === text.value.length) text.scrollTop = text.scrollHeight;
    if (take && flags?.length) draft.amend(id, { flags: [...new Set([...(take.flags ?? []), ...flags])] });
    return take;
  }

  /** Writes a take down as its sound comes, from where it has got to. Its words wait for `earlier` takes'.
   * `rest` answers with the place in the take up to which it wrote, and throws if it could not finish. */
  function startStream(id, rate, earlier) {
    const startS = draft.writtenS(id);
    let [writing, doneS] = [earlier, startS];
    const live = new LiveText(feed, rate, {
      partial(words) {
        partial.textContent = words;
        partial.scrollTop = partial.scrollHeight;
      },
      final(words, flags, endS) {
        const [fromS, toS] = [doneS, (doneS = startS + endS)];
        partial.textContent = "";
        writing = writing.then(() => write(id, words, flags, fromS, toS));
      },
      connected: (isConnected) => (interrupted.hidden = isConnected),
    });
    async function rest(signal) {
      signal.addEventListener("abort", () => live.close());
      try {
        await live.finish();
        return doneS;
      } finally {
        live.close();
        partial.textContent = "";
        await writing;
      }
    }
    return { live, rest };
  }

  /** `stream` is what `startStream` gave while the take was spoken. What that leaves is taken from the recording. */
  function transcribe(id, stream) {
    const controller = new AbortController();
    const options = { signal: controller.signal };
    requests.set(id, controller);
    failures.delete(id);
    news.clear();
    draw();
    controller.signal.onabort = () => fail(cancellation().message);
    function fail(reason) {
      if (requests.get(id) !== controller) return;
      requests.delete(id);
      failures.set(id, reason);
      draw();
      say(`Not written down yet. Your take is still here. ${reason}`);
    }
    const finishing = stream?.rest(controller.signal).catch(() => {});
    async function recorded() {
      const { model, language } = await feed.refresh(options);
      const [sound, fromS] = [await draft.sound(id), draft.writtenS(id)];
      if (!fromS) {
        const body = upload(sound, { model, language });
        const reply = await feed.call("POST", "/v1/audio/transcriptions", body, options);
        return write(id, reply.text.trim(), reply.flags, 0);
      }
      const { samples, rate } = await samplesOf(sound, fromS);
      controller.signal.throwIfAborted();
      const { live, rest } = startStream(id, rate, Promise.resolve());
      live.add(samples);
      return write(id, "", [], await rest(controller.signal));
    }
    async function request() {
      const doneS = await finishing;
      const take = doneS === undefined ? await recorded() : write(id, "", [], doneS);
      requests.delete(id);
      draw();
      if (!take) return;
      const { flags } = draft.state.takes.find((each) => each.id === id);
      const doubt = DOUBTS[Object.keys(DOUBTS).find((flag) => flags?.includes(flag))] ?? "";
      news.tell(take.heard ? `Added: ${take.heard} ${doubt}` : "No words were heard. Your text is as it was.");
    }
    queue = queue.then(request).catch((error) => fail(error.message));
  }

  function waitingTake({ id, number }) {
    const about = `take ${number}`;
    const status = readable("p");
    const main = button("Cancel", () => (requests.has(id) ? requests.get(id).abort() : transcribe(id)));
    const part = () => (draft.writtenS(id) ? `The end of ${about}` : `Take ${number}`);
    const discard = async () => {
      if (!(await confirmed("Discard this take?", `${part()} is not written down.`, "Yes, discard it")))
        return;
      requests.get(id)?.abort();
      draft.discard(id);
      recorder.control.focus();
    };
    const controls = group(
      `Waiting: ${about}`,
      "row tools",
      main,
      listenButton(() => draft.sound(id), about),
      button("Discard", discard, null, about),
    );
    const element = h("li", { class: "notice" }, status, controls);
    element.update = () => {
      setLabel(main, requests.has(id) ? "Cancel" : "Write it down", about);
      status.textContent = requests.has(id)
        ? `Writing down ${about}…`
        : `${part()} is not written down yet, and is still here. ${failures.get(id) ?? ""}`;
    };
    return element;
  }

  function writtenTake({ id, number }) {
    let take;
    const about = `take ${number}`;
    const words = h("textarea", { rows: 2, dir: "auto", lang: feed.state.language });
    const status = aside();
    useOwnHistory(words);
    words.addEventListener("input", () => {
      draft.correct(take, words.value, words.selectionEnd);
      toCursor();
    });
    async function save() {
      const said = take.words.trim();
      if (!said) throw new Error("Type what you said in this take first.");
      const question = `You have not changed it. Save it only if you said exactly this: “${said}”`;
      if (said === take.heard && !(await confirmed("Is every word right?", question, "Yes, I said that")))
        return;
      const body = upload(await draft.sound(id), { text: said, source: "dictated" });
      const { use } = await feed.request("POST", "/recordings", body);
      draft.amend(id, { saved: said, use });
      say(SAVED[use]);
      feed.poll();
    }
    const controls = group(
      `Take ${number}`,
      "row tools",
      listenButton(() => draft.sound(id), about),
      button("Save correction", save, null, about),
    );
    const element = h("li", {}, field(`What you said in ${about}`, words), controls, status);
    element.update = (current) => {
      take = current;
      setValue(words, take.words);
      if (take.saved)
        status.textContent =
          take.saved === take.words.trim() ? SAVED[take.use] : "Changed since it was saved.";
      else
        status.textContent = take.heard ? "" : "No words were heard. If you did speak, type what you said.";
    };
    return element;
  }

  const byId = ({ id }) => id;
  const waiting = pagedList(waitingTake, { key: byId });
  const written = pagedList(writtenTake, { key: byId, size: 3 });
  const corrections = card(
    h("h2", {}, "Teach it from its mistakes"),
    aside(
      "Change a take to exactly what you said, here or in your text, and save it. Its sound is kept on the server only if you save.",
    ),
    written.element,
  );

  let shownText;
  function draw() {
    const { takes, state } = draft;
    if (state.text !== shownText) news.clear();
    setValue(text, (shownText = state.text));
    unstored.hidden = !draft.unstored;
    const hadFocus = waiting.element.contains(document.activeElement);
    waiting.show(takes.filter(({ stage }) => stage === "waiting").reverse());
    if (hadFocus && !waiting.element.contains(document.activeElement)) recorder.control.focus();
    const done = takes.filter(({ stage }) => stage === "written");
    written.show(done);
    corrections.hidden = !done.length;
  }

  const editing = group(
    "Undo, redo, clear",
    "row tools",
    button("Undo", () => step("undo")),
    button("Redo", () => step("redo")),
    button("Clear", () => (draft.clear(), news.tell("Cleared. Undo brings it back."))),
  );
  const using = group(
    "Copy, save, read aloud",
    "row tools",
    button("Copy text", async () => (await copyText(whole()), news.tell("Copied."))),
    button("Save as a file", () => {
      saveFile(new Blob([whole()], { type: "text/plain;charset=utf-8" }), "dictation.txt");
      news.tell("It is in the browser's downloads.");
    }),
    readAloudButton(whole, () => feed.state.language),
  );
  const model = aside();
  feed.watch(({ version }) => {
    model.textContent = version
      ? `This uses your voice model, version ${version}.`
      : "This uses the standard recogniser.";
  });
  draw();
  toCursor();
  const editor = card(
    field("Your text", text),
    partial,
    recorder.element,
    interrupted,
    waiting.element,
    editing,
    using,
    news.element,
    unstored,
  );
  return {
    element: h("div", {}, heading("Dictate"), model, editor, corrections, pauseCard(feed)),
    forget: () => draft.forget(),
    close() {
      draft.close();
      streaming?.live.close();
      for (const controller of requests.values()) controller.abort();
    },
  };
}
