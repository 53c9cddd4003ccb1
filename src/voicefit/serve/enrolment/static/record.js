// Reading sentences aloud. A saved take leads straight to the next sentence, so each costs two presses.

import { upload } from "./api.js";
import {
  amountOf,
  aside,
  button,
  card,
  confirmed,
  field,
  group,
  h,
  heading,
  keepUnsaved,
  readable,
  row,
  say,
  showProblem,
  showRecorded,
  speechOf,
} from "./dom.js";
import { listenButton } from "./player.js";
import { recordControl } from "./recorder.js";
import { restartWarning } from "./recordings.js";

/** The take that was saved last, or one whose sound does not seem to say its text. That is a question only. */
function takeReview(feed, redo, answered) {
  let take;
  const title = h("h2");
  const text = speechOf(feed, "p", { class: "said" });
  const heard = speechOf(feed, "bdi");
  const doubt = readable(
    "p",
    {},
    "It was heard as: ",
    heard,
    h("br"),
    "It is saved. The recogniser may simply not understand your voice yet.",
  );
  const right = button("I said it right", async () => {
    show(await feed.request("PATCH", `/recordings/${take.id}`, { text: take.text }));
    answered();
  });
  const controls = group(
    "That recording",
    "row tools",
    listenButton(() => feed.request("GET", `/recordings/${take.id}`)),
    button("Redo", () => redo(take)),
    right,
  );
  const element = h("div", { hidden: true }, title, text, doubt, controls);

  function show(shown) {
    take = shown;
    element.hidden = !take;
    if (!take) return;
    element.className = take.queried ? "notice" : "last";
    title.textContent = take.queried ? "Did you say this sentence?" : "Your last recording";
    [text.textContent, heard.textContent] = [take.text, take.heard || "no words"];
    doubt.hidden = right.hidden = !take.queried;
  }
  return { element, show, take: () => take };
}

export function recordScreen(feed, go) {
  let redoing; // the take to replace
  let attempt; // the take being made, until the server has it
  let justRead; // the state whose prompt has been saved, until a newer one names the next

  const amount = aside();
  const bar = h("progress", { "aria-label": "Sentences recorded" });
  const instruction = aside();
  const prompt = speechOf(feed, "p", { class: "prompt", id: "prompt" });
  const own = speechOf(feed, "input", { type: "text", maxlength: 500, autocomplete: "off" });
  const ownField = field("Your sentence", own);
  const sentence = () => redoing?.text ?? feed.state.prompt ?? own.value.trim();
  const review = takeReview(feed, redo, () => moveOn("Kept."));

  const recorder = recordControl({
    label: "Record",
    working: "Saving…",
    hint: instruction,
    async before() {
      if (justRead) await feed.refresh();
      if (!sentence()) throw new Error("Type a sentence first, then record it.");
      const loss = "The recording that was not saved will be lost.";
      if (attempt?.canRetry && !(await confirmed("Record it again?", loss, "Yes, record again")))
        return false;
      const fields = attempt?.canRetry
        ? attempt.fields
        : { text: sentence(), source: redoing?.source, replaces: redoing?.id };
      forget();
      attempt = { fields };
    },
    took(sound) {
      attempt.sound = sound;
      return save();
    },
  });
  const retry = button("Try saving again", async () => (await save()).focus(), "primary");
  const failed = row(
    retry,
    listenButton(() => attempt.sound),
  );
  const skip = button("Skip this sentence", async () => {
    const text = feed.state.prompt;
    await feed.ensure(
      () => feed.change("POST", "/skipped", { text }),
      (person) => person.prompt !== text,
    );
    forget();
    moveOn("Skipped.");
  });
  const keep = button("Keep the old recording", () => {
    redoing = undefined;
    forget();
    moveOn("Kept.");
  });
  const unskip = button("Bring back skipped sentences", async () => {
    await feed.change("DELETE", "/skipped");
    moveOn("They are back.");
  });
  const train = button("Go to training", () => go("Training"));

  function forget() {
    attempt = undefined;
    keepUnsaved(failed, false);
    draw();
  }

  function moveOn(news) {
    const next = sentence() ? `Next: ${sentence()}` : "Type a sentence of your own.";
    say(justRead ? news : `${news} ${next}`);
    recorder.control.focus();
  }

  function send(fields) {
    return feed.request("POST", "/recordings", upload(attempt.sound, fields)).catch((error) => {
      if (error.code !== "recording_not_found") throw error;
      return send({ ...fields, replaces: undefined }); // the old one has gone already, in another tab perhaps
    });
  }

  /** Answers with the control that is needed next. */
  async function save() {
    keepUnsaved(failed, true);
    let take;
    try {
      take = await send(attempt.fields);
    } catch (error) {
      attempt.failed = true;
      attempt.canRetry = ![400, 409, 413].includes(error.status);
      keepUnsaved(failed, attempt.canRetry);
      draw();
      const kept = attempt.canRetry ? "Not saved yet. Your recording is still here. " : "";
      if (!error.isEnd) showProblem(kept + error.message, recorder.control);
      return attempt.canRetry ? retry : recorder.control;
    }
    // It is saved, whatever becomes of the requests that follow.
    if (!review.take()?.queried || review.take().id === redoing?.id) review.show(take);
    justRead = !redoing && feed.state.prompt ? feed.state : undefined;
    redoing = undefined;
    own.value = "";
    forget();
    check(take);
    await feed.refresh().catch(() => void feed.poll()); // which shows the trouble, and tries again
    moveOn("Saved.");
    return recorder.control;
  }

  /** In the background. If it fails, the take is checked when the table of recordings is opened. */
  async function check({ id }) {
    const request = feed.request("POST", "/checks", { id }, { signal: new AbortController().signal });
    const [take] = (await request.catch(() => null))?.data ?? [];
    if (!take?.queried || redoing?.id === id) return;
    review.show(take);
    if (!recorder.isBusy())
      say(`Did you say this sentence? ${take.text} It was heard as: ${take.heard || "no words"}`);
  }

  function redo(take) {
    if (attempt?.canRetry)
      throw new Error("One recording is not saved yet. Save that first, or record it again.");
    redoing = take;
    forget();
    go("Read");
    say(`Record this again: ${take.text}`);
    recorder.control.focus();
    prompt.scrollIntoView({ block: "nearest" });
  }

  function draw() {
    const person = feed.state;
    if (justRead !== person) justRead = undefined;
    const missing = person.sentences_missing;
    const outlook = missing
      ? `${missing} more before you can train.`
      : "You can train now, though more helps a lot.";
    amount.textContent = `${amountOf(person.recordings, person.duration_s)} so far. ${outlook}`;
    showRecorded(bar, person);
    // The sentence must not change under someone who is reading it, or whose take of it is unsaved.
    const pinned = attempt?.failed ? attempt.canRetry : attempt?.sound || recorder.isBusy();
    const text = (pinned ? attempt?.fields.text : null) ?? redoing?.text ?? person.prompt;
    prompt.textContent = justRead && !redoing ? "Saved. Fetching the next sentence…" : (text ?? "");
    prompt.hidden = !text;
    ownField.hidden = Boolean(text);
    if (redoing)
      instruction.textContent = `Say it again. The old recording stays until the new one is saved.${restartWarning(person)}`;
    else if (text) instruction.textContent = "Press Record, say it at your own pace, then press Stop.";
    else
      instruction.textContent = "There are no more sentences to read. Type one of your own, then record it.";
    failed.hidden = !attempt?.failed;
    retry.hidden = !attempt?.canRetry;
    skip.hidden = Boolean(redoing || justRead || attempt?.canRetry) || !person.prompt;
    keep.hidden = !redoing;
    unskip.hidden = Boolean(person.prompt) || !person.prompts_skipped;
    train.hidden = missing > 0;
  }

  recorder.control.setAttribute("aria-describedby", "prompt");
  feed.watch(draw);
  const reading = card(
    prompt,
    ownField,
    recorder.element,
    failed,
    review.element,
    row(skip, keep, unskip, train),
  );
  return {
    element: h("div", {}, heading("Read aloud"), amount, bar, reading),
    redo,
    shown: () => review.show(undefined), // it may have been changed or deleted in the table
  };
}
