// For whoever runs the server: adding people, and making their links. The key is held in memory only.

import { connect, pathOf } from "./api.js";
import { button, card, confirmed, count, duration, form, h, heading, pagedList, row, say } from "./dom.js";

export function keyScreen(enter) {
  const key = h("input", {
    type: "password",
    autocomplete: "current-password",
    required: true,
    "aria-describedby": "key-hint",
  });
  const hint = h(
    "p",
    { class: "aside", id: "key-hint" },
    "It was shown when voicefit serve first started, unless you set VOICEFIT_API_KEY.",
  );
  const tryKey = () =>
    enter(connect(key.value.trim())).catch((error) => {
      if (error.status !== 401) throw error;
      throw new Error("This key does not work. If yours is lost, start the server with --new-key.");
    });
  return h(
    "div",
    {},
    heading("Set someone up"),
    h(
      "p",
      { class: "aside" },
      "Are you here to record your voice? Open the personal link that you were given.",
    ),
    card(form("Continue", tryKey, h("label", {}, "Operator's key", key), hint)),
  );
}

function standing(person) {
  if (person.error) return person.error;
  if (!person.consent) return "Has not started.";
  const model = person.version ? `Version ${person.version} is in use.` : "No voice model yet.";
  return `${count(person.recordings, "recording")}, ${duration(person.duration_s)}. ${model}${person.training ? " Training now." : ""}`;
}

export function peopleScreen(call, listing) {
  const name = h("input", { type: "text", required: true, autocomplete: "off", dir: "auto" });
  const language = h("input", {
    type: "text",
    autocomplete: "off",
    value: listing.language,
    "aria-describedby": "language-hint",
  });
  const linkCard = h("div");
  const title = heading("", "h2");

  function showLink(person) {
    const href = location.origin + person.link;
    const copied = h("p", { class: "aside" });
    const copy = async () => {
      if (!navigator.clipboard)
        throw new Error("The browser cannot copy here. Select the link and copy it yourself.");
      await navigator.clipboard.writeText(href);
      say((copied.textContent = "Copied."));
    };
    const top = heading(`Link for ${person.name}`, "h2");
    const noPrompts =
      "The server's sentences are in another language, so this person must type their own. To give them sentences, start the server with --prompts FILE and --language.";
    linkCard.replaceChildren(
      card(
        top,
        h(
          "p",
          {},
          "It is shown only now. Open it and bookmark it, or give it to this person alone: it opens all of their data.",
        ),
        h("label", {}, "Personal link", h("input", { type: "text", readonly: true, value: href })),
        row(
          h("a", { class: "button primary", href, target: "_blank", rel: "noopener" }, "Open in a new tab"),
          button("Copy link", copy),
        ),
        copied,
        !person.prompts && h("p", { class: "notice" }, noPrompts),
      ),
    );
    top.focus();
  }

  const list = pagedList((person) => {
    const relink = async () => {
      if (
        !(await confirmed(
          "Make a new link?",
          `The link that ${person.name} has now will stop working. Their data stays.`,
          "Yes, make a new link",
        ))
      )
        return;
      showLink(await call("POST", `${pathOf(person.name)}/link`));
    };
    const erase = async () => {
      if (
        !(await confirmed(
          "Delete this person?",
          `All recordings, words and voice models of ${person.name} will be deleted. This cannot be undone.`,
          "Yes, delete everything",
        ))
      )
        return;
      await call("DELETE", pathOf(person.name));
      linkCard.replaceChildren();
      await refresh();
      say(`${person.name} is deleted.`);
      title.focus();
    };
    return h(
      "li",
      {},
      h("p", {}, h("bdi", { class: "said" }, person.name), person.language && ` (${person.language})`),
      h("p", { class: "aside" }, standing(person)),
      row(button("New link", relink, null, person.name), button("Delete", erase, "danger", person.name)),
    );
  }, 10);

  function draw({ data }) {
    title.textContent = data.length ? `Enrolled: ${data.length}` : "Nobody is enrolled yet";
    list.show(data);
  }
  const refresh = async () => draw(await call("GET", "/v1/speakers"));

  async function add() {
    showLink(
      await call("POST", "/v1/speakers", {
        name: name.value.trim(),
        language: language.value.trim() || "auto",
      }),
    );
    name.value = "";
    await refresh();
  }

  draw(listing);
  const hint = h(
    "p",
    { class: "aside", id: "language-hint" },
    "A name or a code, such as Dutch or nl. If it is left empty, training detects it.",
  );
  const adding = card(
    h("h2", {}, "Add a person"),
    form(
      "Add and make a link",
      add,
      h("label", {}, "Name", name),
      h("label", {}, "Language", language),
      hint,
    ),
  );
  return h("div", {}, heading("People"), linkCard, adding, card(title, list.element));
}
