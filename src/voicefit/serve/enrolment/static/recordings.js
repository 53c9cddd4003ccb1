// A person's recordings, in the table. While it is open, those not yet compared with their text are checked.

import { ignoring } from "./api.js";
import { amountOf, aside, button, card, confirmed, count, h, heading, say, showProblem } from "./dom.js";
import { recordingsTable } from "./table.js";

export const restartWarning = ({ training }) =>
  training ? " The training that is running will begin again without it." : "";

export function recordingsScreen(feed, redo) {
  let takes = [];
  let loaded; // the revision that is shown
  let checks; // the controller of the checking, while that runs

  const title = heading("Recordings");
  const amount = aside();
  const checking = aside();
  const table = recordingsTable({
    language: () => feed.state.language,
    sound: ({ id }) => feed.request("GET", `/recordings/${id}`),
    async correct({ id }, text) {
      merge([await feed.request("PATCH", `/recordings/${id}`, { text })]);
      say("Saved.");
      feed.poll();
    },
    actions: (take) => [
      button("Redo", () => redo(take), null, take.text),
      button("Delete", () => remove(take), "danger", take.text),
    ],
  });
  const listed = card(table.element);

  function show(all) {
    table.show((takes = all));
    listed.hidden = !takes.length;
    const seconds = takes.reduce((sum, take) => sum + take.duration_s, 0);
    amount.textContent = takes.length ? `${amountOf(takes.length, seconds)} in all.` : "Nothing is recorded yet.";
  }

  function merge(changed) {
    const byId = new Map(changed.map((take) => [take.id, take]));
    show(takes.map((take) => byId.get(take.id) ?? take));
  }

  async function load() {
    const { revision } = feed.state;
    show((await feed.request("GET", "/recordings")).data);
    loaded = revision;
    if (!checks && element.isConnected) check();
  }

  async function check() {
    const { signal } = (checks = new AbortController());
    let left = takes.filter(({ heard }) => heard === null).length;
    try {
      while (left && element.isConnected) {
        checking.textContent = `Comparing sound with text: ${left} to go. The order may still change.`;
        const reply = await feed.request("POST", "/checks", undefined, { signal });
        merge(reply.data);
        left = reply.left;
      }
      checking.textContent = "";
    } catch (error) {
      checking.textContent = `${count(left, "recording")} could not be compared with the text. ${error.message}`;
      loaded = undefined; // so that the next poll tries again
    }
    checks = undefined;
  }

  async function remove({ id, text }) {
    if (
      !(await confirmed("Delete this recording?", `“${text}”${restartWarning(feed.state)}`, "Yes, delete it"))
    )
      return;
    const request = () => feed.request("DELETE", `/recordings/${id}`).catch(ignoring("recording_not_found"));
    await feed.ensure(request, () => load().then(() => !takes.some((take) => take.id === id)));
    show(takes.filter((take) => take.id !== id));
    say("Deleted.");
    title.focus({ preventScroll: true });
    feed.poll();
  }

  listed.hidden = true;
  const element = h("div", {}, title, amount, checking, listed);
  const reload = () => load().catch((error) => element.isConnected && showProblem(error.message, amount));
  feed.watch(({ revision }) => element.isConnected && !feed.trouble && revision !== loaded && reload());
  return { element, shown: reload, close: () => checks?.abort() };
}
