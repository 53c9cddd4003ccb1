// The review: which clip comes next, how far the work has come, and the table of all clips.

import { connect } from "/enrol/api.js";
import { aside, card, count, h, heading, say, showProblem } from "/enrol/dom.js";
import { session } from "/enrol/storage.js";
import { recordingsTable } from "/enrol/table.js";
import { clipEditor, factsOf } from "./editor.js";

const OLD_LINK = "This link is not the current one. Open the link that voicefit review shows in the terminal.";
const main = document.querySelector("main");

// The key stays out of the address bar and the history, and lasts as long as the tab.
if (location.hash) session.set("review-key", location.hash.slice(1));
history.replaceState(null, "", "/");
addEventListener("hashchange", () => location.reload());
const request = connect(session.get("review-key") ?? "");
const call = (...parts) =>
  request(...parts).catch((error) => {
    throw error.status === 401 ? new Error(OLD_LINK) : error;
  });

const labelOf = ({ text }) => (text === null ? "(No text yet)" : text || "(No speech)");

function reviewScreen(clips, sampled, verdictClips) {
  let sample = new Map(sampled.map((id, rank) => [id, rank]));
  let current;
  const skipped = new Set();
  const visited = [];

  const isOpen = ({ state }) => state === "unchecked";
  const isSampled = ({ id }) => sample.has(id);
  const rank = ({ id }) => sample.get(id) ?? sample.size;
  const confidence = ({ id }) => clips[id].confidence ?? (clips[id].text === null ? -1 : 2);
  const first = (state) => (a, b) => (b.state === state) - (a.state === state);
  const byPriority = (a, b) => first("unchecked")(a, b) || rank(a) - rank(b) || confidence(a) - confidence(b);
  const inOrder = (order) => (a, b) => order(a, b) || a.id - b.id;

  const table = recordingsTable({
    language: ({ language }) => language,
    sound: ({ id }) => (editor.pause(), call("GET", `/rows/${id}/audio`)),
    open: ({ id }) => go(clips[id]),
    notes: (clip) => [factsOf(clip, clip.isSampled)],
    hasDates: false,
    orders: {
      "Next to check": inOrder(byPriority),
      "As in the corpus": inOrder(() => 0),
      Checked: inOrder(first("checked")),
      Dropped: inOrder(first("dropped")),
    },
  });
  const listed = (clip) => ({ ...clip, text: labelOf(clip), isSampled: isSampled(clip) });
  const lines = clips.map(listed);

  /** The first unchecked clip after `from` in the table's order. Skipped clips wait until no other is left.
   * One of the test sample waits only for the rest of that, or the test set would lack its hardest clips. */
  function after(from) {
    const shown = table.shown();
    const start = shown.findIndex(({ id }) => id === from?.id) + 1;
    const queue = [...shown.slice(start), ...shown.slice(0, start)].map(({ id }) => clips[id]);
    const isOther = (clip) => isOpen(clip) && clip !== from;
    const isSampling = [...sample.keys()].some((id) => isOther(clips[id]) && !skipped.has(id));
    const waits = (clip) => skipped.has(clip.id) && (isSampling || !isSampled(clip));
    const among = (some) => some.find((clip) => isOther(clip) && !waits(clip)) ?? some.find(isOther);
    return among(queue) ?? among(clips.toSorted(byPriority));
  }

  function go(clip, isBack = false) {
    if (current && current.id !== clip.id && !isBack) visited.push(current.id);
    current = clip;
    drawProgress();
    editor.show(clip, after(clip));
  }

  const editor = clipEditor({
    call,
    isSampled,
    async decide({ id }, state, text, onSaved) {
      const reply = await call("PUT", `/rows/${id}`, { state, text });
      onSaved();
      const touched = [id, ...sample.keys(), ...reply.sample];
      clips[id] = reply.row;
      sample = new Map(reply.sample.map((each, rank) => [each, rank]));
      for (const each of touched) lines[each] = listed(clips[each]);
      table.show(lines);
      go((state !== "unchecked" && after(clips[id])) || clips[id]);
      say({ checked: "Saved.", dropped: "Dropped.", unchecked: "Undone." }[state]);
    },
    skip() {
      skipped.add(current.id);
      go(after(current) ?? current);
    },
    back: () => visited.length && go(clips[visited.pop()], true),
  });

  const title = heading("");
  const advice = aside();
  const bar = h("progress", { "aria-label": "Clips done" });
  const tally = aside();

  function drawProgress() {
    const number = (state) => clips.reduce((sum, clip) => sum + (clip.state === state), 0);
    const [checked, dropped, left] = ["checked", "dropped", "unchecked"].map(number);
    const tested = [...sample.keys()].filter((id) => !isOpen(clips[id])).length;
    const isSampling = tested < sample.size;
    [title.textContent, advice.textContent] = isSampling
      ? [
          `Test sample: ${tested} of ${sample.size}`,
          (sample.size >= verdictClips
            ? "These clips were drawn at random, and the verdict will rest on them. "
            : `A corpus of under ${2 * verdictClips} clips gets a verdict only once every draft is checked. `) +
            "Type exactly what is said. Do not drop a clip because it is hard.",
        ]
      : left
        ? [
            `${count(left, "clip")} left`,
            (clips.some((clip) => isOpen(clip) && clip.confidence !== null)
              ? "The most doubtful come first. "
              : "") + "You can stop at any time: each change is already saved.",
          ]
        : ["Every clip is done", "All is saved. Stop the command with Ctrl+C, and train on the manifest."];
    [bar.max, bar.value] = isSampling ? [sample.size, tested] : [clips.length, checked + dropped];
    const [a, b] = [checked, dropped].map((each) => each.toLocaleString("en"));
    tally.textContent = `${a} checked and ${b} dropped, of ${count(clips.length, "clip")}.`;
  }

  table.show(lines);
  main.replaceChildren(
    h("div", { class: "stage" }, title, advice, bar, tally),
    editor.element,
    card(heading("All clips", "h2"), table.element),
  );
  go(after() ?? clips[0]);
}

try {
  const { name, data, sample, verdict_clips } = await call("GET", "/rows");
  document.getElementById("file").textContent = name;
  reviewScreen(data, sample, verdict_clips);
} catch (error) {
  main.replaceChildren(heading("The review cannot be opened"));
  showProblem(error.message);
}
