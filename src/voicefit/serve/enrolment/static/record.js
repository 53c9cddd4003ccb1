// Reading sentences aloud. A saved take leads straight to the next sentence, so each costs two presses.

import { upload } from "./api.js";
import {
  button,
  card,
  confirmed,
  count,
  duration,
  group,
  h,
  heading,
  pagedList,
  row,
  say,
  showProblem,
  speech,
} from "./dom.js";
import { keepUnsaved, play, recordControl } from "./recorder.js";

export function recordScreen(session, go) {
  const { language } = session.person;
  let redoing; // the take to replace
  let attempt; // the take being made, until the server has it

  const amount = h("p", { class: "aside" });
  const bar = h("progress", { "aria-label": "Sentences recorded" });
  const instruction = h("p", { class: "aside" });
  const prompt = speech("p", language, { class: "prompt", id: "prompt" });
  const own = speech("input", language, { type: "text", maxlength: 500, autocomplete: "off" });
  const ownField = h("label", {}, "Your sentence", own);
  const sentence = () => redoing?.text ?? session.person.prompt ?? own.value.trim();

  const recorder = recordControl({
    label: "Record",
    working: "Saving…",
    hint: instruction,
    async before() {
      if (!sentence()) throw new Error("Type a sentence first, then record it.");
      if (
        attempt?.canRetry &&
        !(await confirmed(
          "Record it again?",
          "The recording that was not saved will be lost.",
          "Yes, record again",
        ))
      )
        return false;
      forget();
      attempt = { fields: { text: sentence(), source: redoing?.source, replaces: redoing?.id } };
    },
    took(sound) {
      attempt.sound = sound;
      return save();
    },
  });
  const retry = button("Try saving again", async () => (await save()).focus(), "primary");
  const failed = row(
    retry,
    button("Listen to it", () => play(attempt.sound)),
  );
  const skip = button("Skip this sentence", async () => {
    await session.change("POST", "/skipped", { text: session.person.prompt });
    forget();
    moveOn("Skipped.");
  });
  const keep = button("Keep the old recording", () => {
    redoing = undefined;
    forget();
    moveOn("Kept.");
  });
  const unskip = button("Bring back skipped sentences", async () => {
    await session.change("DELETE", "/skipped");
    moveOn("They are back.");
  });
  const train = button("Go to training", () => go("Training"));

  const listTitle = heading("Your recordings, newest first", "h2");
  const list = pagedList((take) => {
    const listen = async () => play(await session.request("GET", `/recordings/${take.id}`));
    return h(
      "li",
      {},
      speech("p", language, { class: "said" }, take.text),
      group(
        take.text,
        "row",
        button("Listen", listen, null, take.text),
        button("Redo", () => redo(take), null, take.text),
        button("Delete", () => remove(take), null, take.text),
      ),
    );
  }, 3);
  const listCard = card(listTitle, list.element);
  listCard.hidden = true;

  function forget() {
    attempt = undefined;
    keepUnsaved(failed, false);
    draw();
  }

  function moveOn(news) {
    say(`${news} ${sentence() ? `Next: ${sentence()}` : "Type a sentence of your own."}`);
    recorder.control.focus();
  }

  /** Answers with the control that is needed next. */
  async function save() {
    keepUnsaved(failed, true);
    try {
      await session.request("POST", "/recordings", upload(attempt.sound, attempt.fields));
      await refresh();
    } catch (error) {
      attempt.failed = true;
      attempt.canRetry = ![400, 413].includes(error.status);
      keepUnsaved(failed, attempt.canRetry);
      draw();
      showProblem(
        attempt.canRetry ? `Not saved yet. Your recording is still here. ${error.message}` : error.message,
        recorder.control,
      );
      return attempt.canRetry ? retry : recorder.control;
    }
    redoing = undefined;
    own.value = "";
    forget();
    moveOn("Saved.");
    return recorder.control;
  }

  function redo(take) {
    if (attempt?.canRetry)
      throw new Error("One recording is not saved yet. Save that first, or record it again.");
    redoing = take;
    forget();
    say(`Record this again: ${take.text}`);
    recorder.control.focus();
    prompt.scrollIntoView({ block: "nearest" });
  }

  async function remove(take) {
    if (!(await confirmed("Delete this recording?", take.text, "Yes, delete it"))) return;
    await session.request("DELETE", `/recordings/${take.id}`);
    if (redoing?.id === take.id) redoing = undefined;
    if (attempt?.fields.replaces === take.id) attempt.fields.replaces = undefined;
    await refresh();
    say("Deleted.");
    (listCard.hidden ? recorder.control : listTitle).focus();
  }

  async function refresh() {
    const [{ data }] = await Promise.all([session.request("GET", "/recordings"), session.refresh()]);
    list.show(data.reverse());
    listCard.hidden = !data.length;
  }

  function draw() {
    const person = session.person;
    const missing = person.sentences_missing;
    const outlook = missing
      ? `${missing} more before you can train.`
      : "You can train now, though more helps a lot.";
    amount.textContent = `${count(person.recordings, "recording")}, ${duration(person.duration_s)} so far. ${outlook}`;
    bar.max = Math.max(1, person.recordings + (missing || person.prompts_left));
    bar.value = person.recordings;
    // The sentence must not change under someone who is reading it, or whose take of it is unsaved.
    const pinned = attempt?.failed ? attempt.canRetry : attempt?.sound || recorder.isBusy();
    const text = (pinned ? attempt?.fields.text : null) ?? redoing?.text ?? person.prompt;
    prompt.textContent = text ?? "";
    prompt.hidden = !text;
    ownField.hidden = Boolean(text);
    if (redoing)
      instruction.textContent = "Say it again. The old recording stays until the new one is saved.";
    else if (text) instruction.textContent = "Press Record, say it at your own pace, then press Stop.";
    else
      instruction.textContent = "There are no more sentences to read. Type one of your own, then record it.";
    failed.hidden = !attempt?.failed;
    retry.hidden = !attempt?.canRetry;
    skip.hidden = Boolean(redoing) || !person.prompt || Boolean(attempt?.canRetry);
    keep.hidden = !redoing;
    unskip.hidden = Boolean(person.prompt) || !person.prompts_skipped;
    train.hidden = missing > 0;
  }

  recorder.control.setAttribute("aria-describedby", "prompt");
  session.watch(draw);
  const reading = card(prompt, ownField, recorder.element, failed, row(skip, keep, unskip, train));
  return { element: h("div", {}, heading("Read aloud"), amount, bar, reading, listCard), refresh };
}
