// One clip at a time: its sound, its text, what each model heard, and the keys that decide on it.

import { aside, badge, button, clearProblem, field, h, keepUnsaved, row, showProblem, speech } from "/enrol/dom.js";
import { silence } from "/enrol/player.js";

const SILENCE = "<silence>";
const SLOWER = 0.7;
const STATES = { checked: ["Checked"], dropped: ["Dropped", "alarm"] };

/** What is known of a clip, on one line. */
export const factsOf = (clip, isSampled) =>
  h(
    "p",
    { class: "facts" },
    clip.state in STATES && badge(...STATES[clip.state]),
    isSampled && badge("Test sample", "plain"),
    clip.is_draft && badge("Model-labelled", "wary"),
    clip.state === "unchecked" &&
      clip.confidence !== null &&
      h("span", {}, `Confidence ${Math.round(100 * clip.confidence)}%`),
    h("bdi", {}, clip.name),
    clip.speaker && h("span", {}, "Speaker ", h("bdi", {}, clip.speaker)),
  );

/** `decide(clip, state, text, onSaved)` stores a decision. `skip` and `back` move to another clip. */
export function clipEditor({ call, decide, skip, back, isSampled }) {
  let clip;
  let ahead; // the next clip, fetched while this one is checked
  let isSaving = false;
  const typed = new Map(); // texts that were changed and not saved, by id

  const facts = h("div");
  const audio = h("audio", { controls: true, controlslist: "nodownload", "aria-label": "The clip" });
  const text = speech("textarea", null, { rows: 2, autocomplete: "off", spellcheck: "false" });
  const drafts = h("ul", { class: "drafts", "aria-label": "What each model heard" });

  const stored = () => (clip.text === "" && clip.state === "checked" ? SILENCE : (clip.text ?? ""));

  function noteTyping() {
    if (text.value === stored()) typed.delete(clip.id);
    else typed.set(clip.id, text.value);
    keepUnsaved(typed, typed.size > 0);
  }

  function write(value) {
    text.value = value;
    noteTyping();
    text.focus({ preventScroll: true });
  }

  async function save(state, value) {
    text.readOnly = isSaving = true;
    const { id } = clip;
    try {
      await decide(clip, state, value, () => typed.delete(id));
    } finally {
      text.readOnly = isSaving = false;
      keepUnsaved(typed, typed.size > 0);
    }
  }

  // A browser may refuse to play before the first key press, and Esc then starts it.
  const play = () => audio.play().catch(() => {});

  const shortcuts = new Map();
  function keyed(label, shortcut, shown, action, kind) {
    const control = button(label, () => isSaving || action(), kind);
    control.setAttribute("aria-keyshortcuts", shortcut);
    control.append(h("kbd", { "aria-hidden": "true" }, shown));
    shortcuts.set(shortcut.toLowerCase(), control);
    return control;
  }

  const slower = button("Slower", () => {
    audio.playbackRate = audio.defaultPlaybackRate = audio.defaultPlaybackRate === 1 ? SLOWER : 1;
    slower.setAttribute("aria-pressed", audio.playbackRate !== 1);
    text.focus();
  });
  slower.setAttribute("aria-pressed", false);
  const undo = button("Undo", () => isSaving || save("unchecked"));
  const actions = row(
    keyed("Accept", "Enter", "Enter", () => save("checked", text.value), "primary"),
    keyed("Play", "Escape", "Esc", () => (audio.paused ? void play() : audio.pause())),
    keyed("Skip", "Alt+ArrowDown", "Alt+↓", skip),
    keyed("Back", "Alt+ArrowUp", "Alt+↑", back),
    keyed("Drop", "Control+D", "Ctrl+D", () => save("dropped"), "danger"),
    button("No speech", () => isSaving || save("checked", SILENCE)),
    undo,
  );
  const sound = h("div", { class: "sound" }, audio, slower);
  const element = h(
    "section",
    { class: "card editor", "aria-label": "The clip to check" },
    facts,
    sound,
    field("What is said", text),
    actions,
    drafts,
  );

  text.addEventListener("input", noteTyping);
  audio.addEventListener("play", silence);
  addEventListener("keydown", (event) => {
    const held = [event.ctrlKey && "control", event.altKey && "alt", event.metaKey && "meta"];
    const key = /^[ -~]+$/.test(event.key) ? event.key : event.code.replace("Key", ""); // for other alphabets
    const control = shortcuts.get([...held, key?.toLowerCase()].filter(Boolean).join("+"));
    const isOwn = event.key === "Enter" ? event.target === text : !event.target.matches?.("input");
    if (!control || !isOwn || event.isComposing || event.keyCode === 229) return; // 229: Safari's input methods
    event.preventDefault();
    if (!event.repeat) control.click(); // a key that is held down must not accept clips unheard
  });

  function draft({ model, pieces }, language) {
    const words = pieces.map(([piece]) => piece).join("");
    const marked = pieces.map(([piece, differs]) => (differs ? h("mark", {}, piece) : piece));
    const name = model || "The text";
    return h(
      "li",
      {},
      h("div", {}, aside(name), words ? speech("p", language, {}, ...marked) : h("p", {}, "No words")),
      button("Use", () => write(words), null, name),
    );
  }

  function load({ id }) {
    const parts = Promise.allSettled([call("GET", `/rows/${id}/audio`), call("GET", `/rows/${id}/drafts`)]);
    return { id, parts };
  }

  async function show(shown, following) {
    clip = shown;
    clearProblem();
    facts.replaceChildren(factsOf(clip, isSampled(clip)));
    text.setAttribute("lang", clip.language ?? "");
    write(typed.get(clip.id) ?? stored());
    undo.hidden = clip.state === "unchecked";
    drafts.replaceChildren();
    URL.revokeObjectURL(audio.src);
    audio.removeAttribute("src");
    audio.load();
    element.scrollIntoView({ block: "nearest" });
    const [recording, heard] = await (ahead?.id === clip.id ? ahead : load(clip)).parts;
    if (clip !== shown) return;
    drafts.replaceChildren(...(heard.value?.data ?? []).map((each) => draft(each, clip.language)));
    if (recording.value) audio.src = URL.createObjectURL(recording.value);
    else showProblem(`This clip cannot be played. ${recording.reason.message}`, sound);
    if (recording.value) play();
    ahead = following && following.id !== clip.id ? load(following) : undefined;
  }

  return { element, show, pause: () => audio.pause() };
}
