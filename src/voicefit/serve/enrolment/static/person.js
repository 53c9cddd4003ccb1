// One person's screens, as they see them by their link and as the operator sees them by the key.

import { Feed, pathOf } from "./api.js";
import { appsScreen } from "./apps.js";
import { dictateScreen } from "./dictate.js";
import { button, group } from "./dom.js";
import { consentScreen, dataScreen, settingsScreen, wordsScreen } from "./personal.js";
import { recordScreen } from "./record.js";
import { recordingsScreen } from "./recordings.js";
import { setupScreen } from "./setup.js";
import { trainScreen } from "./train.js";

const BUSY_POLL_MS = 2000;
const IDLE_POLL_MS = 5000;
const BEFORE_CONSENT = ["Settings", "Set-up"];

/** `token` is theirs and `linkId` is its last characters, or else `people` is the operator's feed of the list.
 * `go(tab)` changes the screen, and `ended(deleted)` is called when the link dies or the person is gone. */
export async function visit(call, name, { token, linkId, people, go, ended }) {
  let deleting = null;
  const everyMs = (person) =>
    person.training || person.import?.stage === "adding" ? BUSY_POLL_MS : IDLE_POLL_MS;
  const isEnd = (error) => error.status === 401 || error.code === "speaker_not_found";
  const feed = new Feed(call, pathOf(name), {
    everyMs,
    isEnd,
    ended: (error) => ended(Boolean(deleting), error),
  });
  await feed.refresh();

  /** If the reply is lost, the next poll that is answered tells whether they are gone. */
  async function erase() {
    deleting = "asked";
    try {
      await feed.request("DELETE", "");
    } catch (error) {
      deleting = "unanswered";
      if (!error.isEnd) await feed.poll();
      if (feed.trouble?.isEnd) return;
      throw error;
    }
    ended(true);
  }
  feed.watch(() => deleting === "unanswered" && !feed.trouble && (deleting = null));

  // Each screen is built once, so a take or a text that is not saved yet outlasts a visit to another.
  const built = {};
  const screen = (tab) => (built[tab] ??= tab in builders ? builders[tab]() : consentScreen(feed, !token));
  const builders = {
    Read: () => recordScreen(feed, go),
    Recordings: () => recordingsScreen(feed, (take) => screen("Read").redo(take)),
    Training: () => trainScreen(feed, go),
    Dictate: () => dictateScreen(feed, linkId),
    Words: () => wordsScreen(feed),
    Apps: () => appsScreen(feed, token),
    "My data": () => dataScreen(feed, { erase, forgetDictation: () => screen("Dictate").forget() }),
    Settings: settingsScreen,
    ...(people && { "Set-up": () => setupScreen(feed, people) }),
  };
  const tabs = new Map(Object.keys(builders).map((tab) => [tab, button(tab, () => go(tab))]));

  function firstTab() {
    const { consent, recordings, training, version, result } = feed.state;
    if (people) return consent && recordings ? "Recordings" : "Set-up";
    if (training || (result && !version)) return "Training";
    return version && recordings ? "Dictate" : "Read";
  }

  let agreed;
  feed.watch(({ consent }) => {
    if (consent) screen("Dictate"); // which clears what a dead link left in this browser
    if (agreed === false && consent) go();
    agreed = Boolean(consent);
  });
  return {
    name,
    feed,
    nav: group("Steps", null, ...tabs.values()),
    /** The screen to show for a tab of this name, or for the one that suits them best. */
    select(asked) {
      const tab = tabs.has(asked) ? asked : firstTab();
      for (const [each, control] of tabs) {
        if (each === tab) control.setAttribute("aria-current", "page");
        else control.removeAttribute("aria-current");
      }
      const isOpen = feed.state.consent || (people && BEFORE_CONSENT.includes(tab));
      return { tab, hasNav: Boolean(feed.state.consent || people), ...screen(isOpen ? tab : "Consent") };
    },
    close() {
      feed.stop();
      for (const each of Object.values(built)) each.close?.();
    },
  };
}
