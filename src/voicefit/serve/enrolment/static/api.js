// The server, as seen with one key or token. That travels only in a header.

export class Refusal extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

const PLAINER = {
  401: "This link does not work. A newer one may have replaced it: ask the person who set this up.",
  429: "The computer is busy. Wait a moment, then try again.",
};
const OF_A_PROXY = { 413: "The recording is too large to send. Record it in shorter parts." };
const OUT_OF_REACH = "The voicefit server cannot be reached. Check that it is running, then try again.";

export const pathOf = (name) => `/v1/speakers/${encodeURIComponent(name)}`;

export function connect(secret) {
  return async function call(method, path, body) {
    if (!/^[ -~]+$/.test(secret)) throw new Refusal(PLAINER[401], 401);
    const headers = { Authorization: `Bearer ${secret}` };
    if (body && !(body instanceof FormData)) {
      headers["Content-Type"] = "application/json";
      body = JSON.stringify(body);
    }
    let reply, content;
    try {
      reply = await fetch(path, { method, headers, body, cache: "no-store" });
      content = await (reply.headers.get("Content-Type")?.includes("json") ? reply.json() : reply.blob());
    } catch {
      throw new Refusal(OUT_OF_REACH);
    }
    if (!reply.ok) {
      const reason = PLAINER[reply.status] ?? content.error?.message ?? OF_A_PROXY[reply.status];
      throw new Refusal(reason ?? OUT_OF_REACH, reply.status);
    }
    return content;
  };
}

export function upload(sound, fields) {
  const body = new FormData();
  body.append("file", sound, "take");
  for (const [name, value] of Object.entries(fields)) if (value) body.append(name, value);
  return body;
}

const POLL_MS = 2000;

/** One person's state, kept current for whichever screens watch it. */
export class Session {
  #watchers = [];
  #asked = 0;
  #shown = 0;
  #timer;

  constructor(call, name) {
    this.call = call;
    this.path = pathOf(name);
  }

  watch(watcher) {
    this.#watchers.push(watcher);
    if (this.person) watcher(this.person);
  }

  request(method, part, body) {
    return this.call(method, this.path + part, body);
  }

  /** For the requests that answer with the person's whole state. A late answer never hides a newer one. */
  async change(method, part, body) {
    const number = ++this.#asked;
    const person = await this.request(method, part, body);
    if (number < this.#shown && method === "GET") return;
    this.#shown = method === "GET" ? number : this.#asked + 1;
    this.person = person;
    for (const watcher of this.#watchers) watcher(person);
    this.#poll();
  }

  refresh() {
    return this.change("GET", "");
  }

  close() {
    this.#watchers = [];
    this.person.training = null;
    clearTimeout(this.#timer);
  }

  /** It goes on through a restart of the server, as the training does. */
  #poll() {
    clearTimeout(this.#timer);
    if (this.person.training)
      this.#timer = setTimeout(() => this.refresh().catch(() => this.#poll()), POLL_MS);
  }
}
