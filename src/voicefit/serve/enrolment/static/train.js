// Training, and what came of it.

import { amountOf, aside, button, card, confirmed, count, h, heading, readable, row, say, speech } from "./dom.js";
import { pagedList } from "./list.js";
import { unitOf, versionsCard } from "./versions.js";

const STAGES = {
  preparing: "Getting your recordings ready",
  learning: "Learning your voice",
  testing: "Testing on sentences that it has not heard",
};
const ADVICE =
  "To do better, check your recordings against their text, record 30 or more new sentences, and train again.";
const UNTESTED =
  "This also learns the sentences that were kept for testing, so the new version cannot be tested. " +
  "You choose whether to use it. A later tested training needs 15 new sentences.";

function verdictOf({ comparison, error, version, kept_as: keptAs }, inUse) {
  if (error)
    return [
      "Training did not finish",
      "Your recordings are safe, and nothing has changed. Try again, or show this to the person who set this up:",
    ];
  const number = version ?? keptAs;
  let fate = number ? `It is kept as version ${number}, which you can try below.` : "It was not kept.";
  if (number && number === inUse) fate = `It is in use now, as version ${number}.`;
  if (!comparison)
    return [
      "Your new voice model is ready",
      `It learnt from the test sentences too, so it is not tested. ${fate}`,
    ];
  if (comparison.verdict === "better")
    return ["Your new voice model is better", `The gain is proven: it is too large to be luck. ${fate}`];
  if (comparison.after < comparison.before)
    return [
      "Your new voice model made fewer mistakes",
      `The gain is not proven: on so few sentences it could be luck. ${fate}`,
    ];
  if (!comparison.before)
    return ["There was nothing to improve", `Every test sentence was already understood. ${fate}`];
  return ["The new voice model is not better", `${fate} ${ADVICE}`];
}

function heardWords({ words, errors }, metric, language) {
  const space = metric === "wer" ? " " : "";
  const marked = words.flatMap(({ text, right }) => [right ? text : h("mark", {}, text || "…"), space]);
  const tally = h("span", { class: "unseen", lang: "en" }, ` (${count(errors, "mistake")})`);
  return speech("dd", language, {}, ...marked, tally);
}

function comparisonView({ before, after, metric, against, sentences, tested }, language) {
  const unit = unitOf(metric);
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
    aside(`Measured on ${tested} of your recordings that were kept out of training. “Before” is ${earlier}.`),
    h("h2", {}, "What it heard"),
    aside("Mistakes are underlined. Dots stand for something missed."),
    list.element,
  ];
}

function unusedView(unused, language) {
  const list = pagedList(({ text, reason }) =>
    readable("li", {}, speech("p", language, { class: "said" }, text), aside(reason)),
  );
  list.show(unused);
  return card(h("h2", {}, `${count(unused.length, "recording")} could not be used`), list.element);
}

function readinessOf({ sentences_missing: missing, nothing_new: nothingNew, recordings, duration_s }) {
  if (missing)
    return `Record ${count(missing, "more sentence")} first. Some are kept aside, to test whether training really helps.`;
  if (nothingNew)
    return "Nothing has changed since the last training. Record more sentences, then train again.";
  return `You have ${amountOf(recordings, duration_s)} in all, with any corrections. A new voice model is put to use if it makes fewer mistakes, and you can always go back.`;
}

function timeLeft({ stage, ahead, left_s: left }) {
  if (stage === "waiting") return `${count(ahead, "training")} before yours.`;
  if (left == null) return stage === "learning" ? "Working out how long this will take." : "";
  return left < 60
    ? "Less than a minute left, then a test."
    : `About ${count(Math.round(left / 60), "minute")} left, then a test.`;
}

export function trainScreen(feed, go) {
  let drawn, lastStage;

  async function begin(body) {
    await feed.ensure(
      () => feed.change("POST", "/training", body),
      ({ training }) => training,
    );
    if (feed.state.training) stage.focus();
  }
  const readiness = readable("p");
  const start = button("Train", () => begin({}), "primary large");
  const everything = button("Train on every recording", async () => {
    if (await confirmed("Train on every recording?", UNTESTED, "Yes, train"))
      await begin({ every_recording: true });
  });
  const more = button("Record more sentences", () => go("Read"));
  const idle = card(readiness, row(start, more, everything));

  const stage = heading("", "h2");
  const bar = h("progress", { max: 1, "aria-label": "Training" });
  const left = h("p");
  const stop = button("Stop training", async () => {
    const loss = "Your recordings are kept. Training starts from the beginning next time.";
    if (!(await confirmed("Stop training?", loss, "Yes, stop"))) return;
    await feed.ensure(
      () => feed.change("DELETE", "/training"),
      ({ training }) => !training,
    );
    say("Training has stopped.");
  });
  const running = card(
    stage,
    bar,
    left,
    aside("You can close this page. Training goes on while the server is running."),
    row(stop),
  );
  const [outcome, details] = [h("div"), h("div")];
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
    const isInUse = version && version === (result.version ?? result.kept_as);
    const next = isInUse ? row(button("Try dictating", () => go("Dictate"), "primary")) : null;
    const [scores, basis, ...heard] = result.comparison ? comparisonView(result.comparison, language) : [];
    outcome.replaceChildren(card(notice, scores, basis, next));
    details.replaceChildren(
      heard.length ? card(...heard) : "",
      result.unused.length ? unusedView(result.unused, language) : "",
    );
    if (lastStage) say(`${headline}. ${detail}`);
  }

  function drawRunning(training) {
    const name = feed.trouble
      ? "Cannot tell how the training is going"
      : (STAGES[training.stage] ?? "Waiting for your turn");
    if (name !== stage.textContent) say((stage.textContent = name));
    bar.hidden = Boolean(feed.trouble);
    bar.value = training.done ?? Number(training.stage === "testing");
    left.textContent = feed.trouble
      ? "The server does not answer. If it has stopped, the training goes on when it is started again."
      : timeLeft(training);
  }

  feed.watch((person) => {
    const { training, result } = person;
    const hadFocus = running.contains(document.activeElement);
    readiness.textContent = readinessOf(person);
    start.hidden = person.sentences_missing > 0 || person.nothing_new;
    start.textContent = result ? "Train again" : "Train";
    everything.hidden = !person.nothing_new;
    idle.hidden = outcome.hidden = details.hidden = Boolean(training);
    running.hidden = !training;
    if (training) {
      drawRunning(training);
    } else {
      const shown = JSON.stringify([result, person.version]);
      if (result && shown !== drawn) drawResult(person);
      drawn = shown;
      if (hadFocus) title.focus();
    }
    lastStage = training?.stage;
  });
  return { element: h("div", {}, title, running, outcome, idle, versionsCard(feed), details) };
}
