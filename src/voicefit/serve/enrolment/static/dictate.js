// Dictating and correcting. The sound stays in the page unless the person saves the correction.

import { upload } from "./api.js";
import { button, card, confirmed, h, heading, row, say, showProblem, speech } from "./dom.js";
import { keepUnsaved, play, recordControl } from "./recorder.js";

export function dictateScreen(session) {
  const { language } = session.person;
  let sound, savedAs;
  let settled = ""; // the text as it was heard, copied or saved

  const model = h("p", { class: "aside" });
  const text = speech("textarea", language, { rows: 4, id: "dictated" });
  const note = h("p", { class: "aside" });
  const tell = (news) => say((note.textContent = news));
  const recorder = recordControl({
    label: "Speak",
    working: "Writing it down…",
    hint: h("p", { class: "aside" }, "Speak for as long as you like, with any pauses. Then press Stop."),
    before: () =>
      (failed.hidden && text.value === settled) ||
      confirmed("Start a new text?", "This one is not copied or saved.", "Yes, start anew"),
    took(taken) {
      [sound, savedAs, text.value, settled, written.hidden] = [taken, undefined, "", "", true];
      return transcribe();
    },
  });
  const retry = button("Try again", async () => (await transcribe()).focus(), "primary");
  const failed = row(retry);
  const copy = button("Copy text", async () => {
    await navigator.clipboard.writeText(text.value).catch(() => {
      throw new Error("The browser would not copy it. Select the text and copy it yourself.");
    });
    settled = text.value;
    tell("Copied.");
  });
  const save = button("Save correction", async () => {
    const fields = { text: text.value, source: "dictated", replaces: savedAs };
    const send = () => session.request("POST", "/recordings", upload(sound, fields));
    const take = await send().catch((error) => {
      if (error.status !== 404) throw error;
      fields.replaces = undefined; // the earlier save has since been deleted
      return send();
    });
    savedAs = take.id;
    settled = fields.text;
    tell("Saved with its sound. It will be used the next time that you train.");
    await session.refresh();
  });
  const written = card(
    h("label", { for: "dictated" }, "Your text"),
    text,
    row(
      copy,
      button("Listen", () => play(sound)),
      save,
    ),
    note,
  );
  written.hidden = failed.hidden = true;

  /** Answers with the control that is needed next. */
  async function transcribe() {
    keepUnsaved(failed, true);
    try {
      await session.refresh();
      const reply = await session.call(
        "POST",
        "/v1/audio/transcriptions",
        upload(sound, { model: session.person.model, language }),
      );
      text.value = settled = reply.text;
    } catch (error) {
      failed.hidden = false;
      showProblem(`Your recording is still here. ${error.message}`, recorder.control);
      return retry;
    }
    keepUnsaved(failed, false);
    [failed.hidden, written.hidden] = [true, false];
    note.textContent = text.value
      ? "If it is wrong, change it to exactly what you said, and save the correction. The sound is kept only if you save."
      : "No words were heard. If you did speak, type what you said and save the correction.";
    say(text.value ? `Heard: ${text.value}` : note.textContent);
    return text;
  }

  session.watch(({ version }) => {
    model.textContent = version
      ? `This uses your own voice model, version ${version}.`
      : "This uses the standard recogniser, until you have trained a better one.";
  });
  const speaking = card(recorder.element, failed);
  return {
    element: h("div", {}, heading("Dictate"), model, speaking, written),
    refresh: () => session.refresh(),
  };
}
