// Training, and what came of it.

import {
  button,
  card,
  confirmed,
  count,
  duration,
  h,
  heading,
  pagedList,
  readable,
  row,
  say,
  speech,
} from "./dom.js";

const STAGES = {
  waiting: "Waiting for someone else's training to finish",
  preparing: "Getting your recordings ready",
  learning: "Learning your voice",
  testing: "Testing on sentences that it has not heard",
};
const ADVICE =
  "Your recordings are safe. Record 30 or more new sentences, redo any that do not match their text, and train again.";

function verdictOf({ comparison, error, version }, inUse) {
  if (error)
    return [
      "Training did not finish",
      "Your recordings are safe, and nothing has changed. Try again, or show this to the person who set this up:",
    ];
  const kept =
    comparison.against === "base"
      ? "You still use the standard recogniser."
      : "Your earlier voice model stays in use.";
  if (version) {
    const state =
      version === inUse
        ? "It is in use now, so you can dictate with it."
        : "It was put to use, but has since been changed on the server.";
    return ["Your new voice model is better", state];
  }
  if (!comparison.before)
    return ["There was nothing to improve", `Every test sentence was already understood. ${kept}`];
  if (comparison.after < comparison.before) {
    return [
      "The new voice model is not clearly better",
      `It made fewer mistakes, but that could be luck. ${kept} ${ADVICE}`,
    ];
  }
  return ["The new voice model is not better", `${kept} ${ADVICE}`];
}

function heardWords({ words, errors }, metric, language) {
  const space = metric === "wer" ? " " : "";
  const marked = words.flatMap(({ text, right }) => [right ? text : h("mark", {}, text || "…"), space]);
  const tally = h("span", { class: "unseen", lang: "en" }, ` (${count(errors, "mistake")})`);
  return speech("dd", language, {}, ...marked, tally);
}

function comparisonView({ before, after, metric, against, sentences }, language) {
  const unit = `mistakes in 100 ${metric === "wer" ? "words" : "characters"}`;
  const score = (name, rate) =>
    h("div", {}, h("dt", {}, name), h("dd", {}, h("b", {}, String(Math.round(100 * rate))), ` ${unit}`));
  const list = pagedList((sentence) =>
    readable(
      "li",
      {},
      speech("p", language, { class: "said" }, sentence.text),
      h(
        "dl",
        { class: "heard" },
        h("dt", {}, "Before"),
        heardWords(sentence.before, metric, language),
        h("dt", {}, "After"),
        heardWords(sentence.after, metric, language),
      ),
    ),
  );
  list.show(sentences);
  const earlier = against === "base" ? "the standard recogniser" : "the voice model that you were using";
  return [
    h("dl", { class: "scores" }, score("Before", before), score("After", after)),
    h(
      "p",
      { class: "aside" },
      `Measured on ${sentences.length} of your recordings that were kept out of training. “Before” is ${earlier}.`,
    ),
    h("h3", {}, "What it heard"),
    h("p", { class: "aside" }, "Mistakes are underlined. Dots stand for something missed."),
    list.element,
  ];
}

function unusedView(unused, language) {
  const list = pagedList(({ text, reason }) =>
    readable("li", {}, speech("p", language, { class: "said" }, text), h("p", { class: "aside" }, reason)),
  );
  list.show(unused);
  return card(h("h2", {}, `${count(unused.length, "recording")} could not be used`), list.element);
}

export function trainScreen(session, go) {
  let shownAt, lastStage;
  const readiness = h("p");
  const start = button(
    "Train",
    async () => {
      await session.change("POST", "/training");
      if (session.person.training) stage.focus();
    },
    "primary large",
  );
  const more = button("Record more sentences", () => go("Read"));
  const idle = card(readiness, row(start, more));

  const stage = heading("", "h2");
  const bar = h("progress", { max: 1, "aria-label": "Training" });
  const left = h("p");
  const stop = button("Stop training", async () => {
    if (
      !(await confirmed(
        "Stop training?",
        "Your recordings are kept. Training starts from the beginning next time.",
        "Yes, stop",
      ))
    )
      return;
    await session.change("DELETE", "/training");
    say("Training has stopped.");
  });
  const running = card(
    stage,
    bar,
    left,
    h("p", { class: "aside" }, "You can close this page. Training goes on while the server is running."),
    row(stop),
  );
  const outcome = h("div");
  const notes = h("div");
  const title = heading("Train your voice model");

  function drawResult({ result, version, language }) {
    const [headline, detail] = verdictOf(result, version);
    const notice = readable(
      "div",
      { class: result.version ? "notice good" : "notice" },
      h("h2", {}, headline),
      h("p", {}, detail),
      result.error && h("p", {}, result.error),
    );
    const next = result.version ? row(button("Try dictating", () => go("Dictate"), "primary")) : null;
    outcome.replaceChildren(
      card(notice, next, ...(result.comparison ? comparisonView(result.comparison, language) : [])),
    );
    notes.replaceChildren(result.unused.length ? unusedView(result.unused, language) : "");
    if (lastStage) say(`${headline}. ${detail}`);
  }

  session.watch((person) => {
    const { training, result, sentences_missing: missing } = person;
    const hadFocus = running.contains(document.activeElement);
    readiness.textContent = missing
      ? `Record ${count(missing, "more sentence")} first. Some are kept aside, to test whether training really helps.`
      : `You have ${count(person.recordings, "recording")}, ${duration(person.duration_s)} in all, with any corrections. A new voice model is used only if it understands you better.`;
    start.hidden = missing > 0;
    start.textContent = result ? "Train again" : "Train";
    idle.hidden = outcome.hidden = notes.hidden = Boolean(training);
    running.hidden = !training;
    if (training) {
      stage.textContent = STAGES[training.stage];
      bar.value = training.done ?? Number(training.stage === "testing");
      if (training.left_s == null)
        left.textContent = training.stage === "learning" ? "Working out how long this will take." : "";
      else
        left.textContent =
          training.left_s < 60
            ? "Less than a minute left, then a test."
            : `About ${count(Math.round(training.left_s / 60), "minute")} left, then a test.`;
      if (training.stage !== lastStage) say(stage.textContent);
    } else {
      if (result && result.at + person.version !== shownAt) drawResult(person);
      shownAt = result?.at + person.version;
      if (hadFocus) title.focus();
    }
    lastStage = training?.stage;
  });
  return { element: h("div", {}, title, running, outcome, notes, idle), refresh: () => session.refresh() };
}
