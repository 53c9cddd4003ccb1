// What the operator sets for one person: language, a group's model, sentences, and recordings they already have.

import {
  aside,
  button,
  card,
  choice,
  confirmed,
  count,
  field,
  form,
  h,
  heading,
  newsLine,
  readable,
  row,
  textInput,
} from "./dom.js";
import { pagedList } from "./list.js";

const PART_BYTES = 4 * 2 ** 20;

export function languageField(value) {
  const input = textInput({ value });
  const hint = "A name or a code, such as Dutch or nl. If it is left empty, training detects it.";
  return { element: field("Language", input, hint), input, value: () => input.value.trim() || "auto" };
}

/** The choice of a group's adapter, among those that `people`, the feed of the list, names. */
export function groupField(people) {
  const picker = choice("Start from");
  const element = h("div", {}, h("p", { class: "caption" }, "Start from"), picker.element);
  function set(value) {
    const names = [...new Set([...people.state.groups, ...(value ? [value] : [])])];
    picker.show([[null, "The standard recogniser"], ...names.map((name) => [name, name])], value);
    element.hidden = !names.length;
  }
  people.watch(() => set(picker.value));
  return { element, set, value: () => picker.value };
}

/** Opens the system's file dialog. Answers with the files, or with none if that is closed. */
function pick(input) {
  input.value = "";
  return new Promise((resolve) => {
    input.onchange = input.oncancel = () => resolve([...input.files]);
    input.click();
  });
}

function modelCard(feed, people) {
  const language = languageField(feed.state.language);
  const startFrom = groupField(people);
  const news = newsLine();
  startFrom.set(feed.state.start_from);
  language.input.addEventListener("input", news.clear);
  async function save() {
    const changes = { language: language.value() };
    if (startFrom.value() !== feed.state.start_from) changes.start_from = startFrom.value();
    language.input.value = (await feed.change("PATCH", "", changes)).language ?? "";
    news.tell("Saved. The next training uses it.");
  }
  const groups = aside(
    "To start from a group's adapter, add it with voicefit adapters add, under the group's name.",
  );
  people.watch((list) => (groups.hidden = list.groups.length > 0));
  const fields = form("Save", save, language.element, startFrom.element, groups);
  return card(h("h2", {}, "Language and model"), fields, news.element);
}

function promptsCard(feed) {
  const status = aside();
  const typed = h("textarea", { rows: 5, dir: "auto", id: "sentences" });
  const file = h("input", { type: "file", accept: ".txt,text/plain", hidden: true });
  const news = newsLine();
  let shown = "";
  typed.addEventListener("input", news.clear);
  async function load() {
    const text = (await feed.request("GET", "/prompts")).data.join("\n");
    if (typed.value === shown) typed.value = text; // unless it has been edited
    shown = text;
  }
  const reload = () => load().catch((error) => news.tell(error.message));
  async function keep(method, list) {
    const { prompts } = await feed.change(method, "/prompts", list);
    shown = typed.value;
    await load();
    news.tell(`Saved: ${count(prompts, "sentence")}.`);
  }
  const mayReplace = async () =>
    !feed.state.own_prompts ||
    confirmed(
      "Replace their sentences?",
      "Their own list will be lost. Their recordings stay.",
      "Yes, replace it",
    );
  const fromFile = button("Use a text file", async () => {
    const [chosen] = await pick(file);
    if (chosen && (await mayReplace())) await keep("PUT", chosen);
  });
  const reset = button("Use the server's sentences", async () => (await mayReplace()) && keep("DELETE"));
  let language = feed.state.language;
  feed.watch((person) => {
    status.textContent = person.prompts
      ? `${count(person.prompts, "sentence")}, of which ${person.prompts_left} are still to read. Changing them loses no recording.`
      : "The server has no sentences in this language. Add some, or this person must type each one.";
    if (language !== person.language) reload();
    language = person.language;
  });
  const editing = form(
    "Save the sentences",
    () => keep("PUT", new Blob([typed.value])),
    field("One on each line", typed),
  );
  const element = card(
    h("h2", {}, "Sentences to read"),
    status,
    editing,
    row(fromFile, reset),
    file,
    news.element,
  );
  return { element, shown: reload };
}

const doneOf = ({ added, already, skipped }) => added + already + skipped;

function importReport(job) {
  const { stage, total, added, already, skipped, error } = job;
  if (stage === "adding") return `Importing: ${doneOf(job)} of ${total}. You can leave this page.`;
  const facts = [`Imported ${count(added, "recording")}.`];
  if (already) facts.push(`${already} had been imported before.`);
  if (skipped) facts.push(`${skipped} could not be used.`);
  if (error) facts.push(`It stopped early. ${error}`);
  return facts.join(" ");
}

function importCard(feed) {
  let controller; // of the upload
  let reported;
  const folder = h("input", { type: "file", webkitdirectory: true, hidden: true });
  const [corpus, speaker] = [textInput(), textInput()];
  const bar = h("progress", { "aria-label": "Import", hidden: true });
  const news = newsLine();
  const reasons = pagedList((reason) => readable("li", {}, reason));

  async function send(files, options) {
    const total = files.reduce((sum, { size }) => sum + size, 0);
    let sent = 0;
    await feed.change("DELETE", "/import", undefined, options);
    for (const [index, file] of files.entries()) {
      const path = file.webkitRelativePath.split("/").slice(1).join("/");
      for (let offset = 0; offset === 0 || offset < file.size; offset += PART_BYTES) {
        const part = file.slice(offset, offset + PART_BYTES);
        await feed.request("PUT", `/import?${new URLSearchParams({ path, offset })}`, part, options);
        bar.value = (sent += part.size) / (total || 1);
        news.element.textContent = `Sending file ${index + 1} of ${files.length}. Keep this page open.`;
      }
    }
  }

  async function begin() {
    const asked = { corpus: corpus.value.trim(), speaker: speaker.value.trim() || null };
    news.clear();
    try {
      await feed.ensure(
        () => feed.change("POST", "/import", asked),
        (person) => ["adding", "done"].includes(person.import?.stage),
      );
    } catch (error) {
      if (error.status) await feed.poll();
      throw error;
    }
  }

  const again = button("Try again with the same files", begin);
  const start = button("Choose a folder and import it", importFolder, "primary");
  async function importFolder() {
    if (!feed.state.consent)
      throw new Error("This person has not agreed yet. Open Read, and go through it with them.");
    const files = (await pick(folder)).filter(({ webkitRelativePath: path }) => !path.includes("/."));
    if (!files.length) return;
    controller = new AbortController();
    draw(feed.state);
    try {
      await send(files, { signal: controller.signal });
    } catch (error) {
      news.clear();
      feed.change("DELETE", "/import").catch(feed.poll);
      throw error;
    } finally {
      controller = undefined;
      draw(feed.state);
    }
    await begin();
  }
  const stop = button("Stop importing", async () => {
    if (controller) return controller.abort();
    await feed.change("DELETE", "/import");
    news.tell("Stopped. What was imported stays, and importing again adds the rest.");
  });

  function draw({ import: job }) {
    const isAdding = job?.stage === "adding";
    bar.hidden = !isAdding && !controller;
    again.hidden = job?.stage !== "refused";
    stop.hidden = bar.hidden && again.hidden;
    start.hidden = isAdding;
    reasons.show(job?.reasons ?? []);
    if (isAdding) bar.value = doneOf(job) / (job.total || 1);
    const lost =
      reported?.startsWith("Importing") && !job && "The import ended early. Importing again adds the rest.";
    const report = isAdding || job?.stage === "done" ? importReport(job) : lost || undefined;
    if (report && report !== reported) isAdding ? (news.element.textContent = report) : news.tell(report);
    reported = report;
  }
  feed.watch(draw);
  return card(
    h("h2", {}, "Import recordings"),
    aside(
      "A folder of clips with a .txt for each, or any other corpus that voicefit reads. The audio must be inside the folder.",
    ),
    field("File to read", corpus, "Only if the folder holds several corpora, such as train.jsonl."),
    field("Speaker to take", speaker, "Only if the corpus has several speakers."),
    row(start, again, stop),
    folder,
    bar,
    news.element,
    reasons.element,
  );
}

export function setupScreen(feed, people) {
  const prompts = promptsCard(feed);
  return {
    element: h("div", {}, heading("Set-up"), modelCard(feed, people), prompts.element, importCard(feed)),
    shown: prompts.shown,
  };
}
