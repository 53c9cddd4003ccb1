// For whoever runs the server: signing in, adding people, and following how each is getting on.

import { ignoring, pathOf } from "./api.js";
import {
  amountOf,
  aside,
  button,
  card,
  confirmed,
  copyText,
  count,
  dateOf,
  duration,
  field,
  form,
  group,
  h,
  heading,
  newsLine,
  row,
  say,
  showRecorded,
  textInput,
} from "./dom.js";
import { forgetDrafts } from "./draft.js";
import { pagedList } from "./list.js";
import { holdingsOf } from "./personal.js";
import { groupField, languageField } from "./setup.js";
import { session } from "./storage.js";

const STAGES = { preparing: "getting ready", learning: "learning", testing: "testing" };
const ADOPTIONS = {
  adapter_exists: (name) => [
    "Is this their adapter?",
    `The store already has an adapter named ${name}. This person would dictate with it, and could download or delete it. If it is someone else's, go back and choose another name.`,
    "Yes, it is theirs",
  ],
  speaker_damaged: (name) => [
    "Repair this person?",
    `The profile of ${name} is damaged. Their recordings and voice models are kept. They get a new link, agree again, and add their words again.`,
    "Yes, repair",
  ],
};

export function keyScreen(signIn, notice) {
  const key = h("input", { type: "password", autocomplete: "current-password", required: true });
  const hint = "It was shown when voicefit serve first started, unless you set VOICEFIT_API_KEY.";
  const tryKey = () =>
    signIn(key.value.trim()).catch((error) => {
      if (error.status !== 401) throw error;
      throw new Error("This key does not work. If yours is lost, start the server with --new-key.");
    });
  return h(
    "div",
    {},
    heading("Set someone up"),
    notice && h("p", { class: "notice" }, notice),
    aside("Are you here to record your voice? Open the personal link that you were given."),
    card(form("Continue", tryKey, field("Operator's key", key, hint))),
  );
}

function progressOf(person) {
  if (!person.consent) return "Has not started.";
  const last = person.last_recorded ? ` Last on ${dateOf(person.last_recorded)}.` : "";
  const missing = person.sentences_missing ? ` ${person.sentences_missing} more before training.` : "";
  return `${amountOf(person.recordings, person.duration_s)}.${last}${missing}`;
}

function modelOf({ training, version, versions, import: importing }) {
  const facts = [];
  if (version) facts.push(`Version ${version} is in use, of ${versions.length} kept.`);
  else
    facts.push(
      versions.length
        ? `None is in use, of ${count(versions.length, "version")} kept.`
        : "No voice model yet.",
    );
  if (training?.ahead) facts.push(`Waiting to train, with ${training.ahead} ahead in the queue.`);
  else if (training) {
    const done = training.done == null ? "" : `, ${Math.round(100 * training.done)}%`;
    const left = training.left_s == null ? "" : `, ${duration(training.left_s)} left`;
    facts.push(`Training now: ${STAGES[training.stage]}${done}${left}.`);
  }
  if (importing?.stage === "adding") facts.push("Importing recordings.");
  return facts.join(" ");
}

function troubleOf({ error, failure, training, prompts }) {
  if (error) return error;
  if (failure && !training) return `The last training failed. ${failure}`;
  return prompts
    ? ""
    : "There are no sentences in this language. Open this person, and add some under Set-up.";
}

/** A link is shown only once, so it stays, through a reload too, until the operator puts it away. */
function linkCards(afterHiding) {
  const links = () => session.get("links") ?? [];
  function keep(kept) {
    session.set("links", kept);
    list.show(kept, true);
  }
  const drop = (name) => keep(links().filter((each) => each.name !== name));
  function render({ name, link }) {
    const href = location.origin + link;
    const news = newsLine();
    const address = h("input", { type: "text", readonly: true, value: href });
    return card(
      heading(`Link for ${name}`, "h2"),
      field(
        "Personal link",
        address,
        "It cannot be shown again. Give it to this person alone: it opens all of their data.",
      ),
      group(
        `Link for ${name}`,
        "row tools",
        button("Copy link", async () => (await copyText(href), news.tell("Copied.")), "primary"),
        h("a", { class: "button", href, target: "_blank", rel: "noopener" }, "Open in a new tab"),
        button("Put it away", () => (drop(name), afterHiding())),
      ),
      news.element,
    );
  }
  const list = pagedList(render, { body: h("div") });
  list.show(links());
  return {
    element: list.element,
    add({ name, link }) {
      keep([{ name, link }, ...links().filter((each) => each.name !== name)]);
      list.element.querySelector("h2").focus();
    },
    keepOnly: (names) => links().forEach(({ name }) => names.has(name) || drop(name)),
  };
}

export function peopleScreen(feed, open) {
  const top = heading("People");
  const title = heading("", "h2");
  const links = linkCards(() => top.focus());
  const find = (name) => feed.state.data.find((person) => person.name === name);

  /** Answers with the person and their link, or with nothing if the operator went back. */
  async function enrol(fields) {
    const name = fields.name.normalize("NFC").replace(/\s/g, " ");
    const isThere = () => find(name) && !find(name).error;
    const wasThere = isThere();
    try {
      const added = await feed.ensure(
        () => feed.request("POST", "", fields),
        () => !wasThere && isThere(),
      );
      return added ?? (await feed.call("POST", `${pathOf(name)}/link`)); // the first link was lost with the reply
    } catch (error) {
      if (!ADOPTIONS[error.code] || fields.adopt) throw error;
      return (await confirmed(...ADOPTIONS[error.code](name))) ? enrol({ ...fields, adopt: true }) : null;
    }
  }

  async function showLink(person) {
    await feed.poll(); // first, so that no older list is taken to mean that they are gone
    links.add(person);
  }

  async function relink(name) {
    const loss = `The link that ${name} has now will stop working, and dictation that they have not saved is cleared. Their recordings and voice models stay.`;
    if (!(await confirmed("Make a new link?", loss, "Yes, make a new link"))) return;
    const reply = await feed.call("POST", `${pathOf(name)}/link`).catch((error) => {
      if (!error.status) error.message += " Their old link may have stopped working.";
      throw error;
    });
    await showLink(reply);
  }

  async function repair(name) {
    if (!(await confirmed(...ADOPTIONS.speaker_damaged(name)))) return;
    await showLink(await enrol({ name, language: "auto", adopt: true }));
  }

  async function erase(name) {
    await feed.refresh(); // so that the count is of this moment
    const loss =
      find(name) &&
      `${name} has ${holdingsOf(find(name))}. All will be deleted, with their words. This cannot be undone.`;
    if (!loss || !(await confirmed("Delete this person?", loss, "Yes, delete everything"))) return;
    const request = () => feed.call("DELETE", pathOf(name)).catch(ignoring("speaker_not_found"));
    await feed.ensure(request, () => !find(name));
    await feed.poll();
    say(`${name} is deleted.`);
    title.focus();
  }

  function render({ name }) {
    const [language, progress, model, trouble] = [h("span"), aside(), aside(), h("p")];
    const bar = h("progress", { "aria-label": `Sentences recorded by ${name}` });
    const opening = button("Open", () => open(name), "primary", name);
    const linking = button("New link", () => relink(name), null, name);
    const repairing = button("Repair", () => repair(name), "primary", name);
    const controls = group(
      name,
      "row tools",
      opening,
      linking,
      repairing,
      button("Delete", () => erase(name), "danger", name),
    );
    const named = h("p", {}, h("bdi", { class: "said" }, name), language);
    const element = h("li", {}, named, bar, progress, model, trouble, controls);
    element.update = (person) => {
      const { error, recordings } = person;
      opening.hidden = linking.hidden = Boolean(error);
      repairing.hidden = !person.repairable;
      language.textContent = person.language ? ` (${person.language})` : "";
      progress.textContent = error ? `${count(recordings, "recording")}.` : progressOf(person);
      model.textContent = error ? "" : modelOf(person);
      bar.hidden = Boolean(error) || !recordings;
      if (!error) showRecorded(bar, person);
      trouble.textContent = troubleOf(person);
      trouble.hidden = !trouble.textContent;
      trouble.className = error || person.failure ? "problem" : "notice";
    };
    return element;
  }
  const list = pagedList(render, { size: 10, key: ({ name }) => name });

  const name = textInput({ required: true });
  const language = languageField(feed.state.language);
  const startFrom = groupField(feed);
  async function add() {
    const fields = { name: name.value.trim(), language: language.value(), start_from: startFrom.value() };
    const person = await enrol(fields);
    if (!person) return;
    adding.reset(); // nothing carries over to the next person
    startFrom.set(null);
    await showLink(person);
  }
  const adding = form("Add and make a link", add, field("Name", name), language.element, startFrom.element);

  feed.watch(({ data }) => {
    title.textContent = data.length ? `Enrolled: ${data.length}` : "Nobody is enrolled yet";
    list.show(data);
    if (feed.trouble) return; // the list may be older than a link that is shown
    const names = new Set(data.map((person) => person.name));
    links.keepOnly(names);
    forgetDrafts((draft) => !names.has(draft.name));
  });
  return h(
    "div",
    {},
    top,
    links.element,
    card(title, list.element),
    card(h("h2", {}, "Add a person"), adding),
  );
}
