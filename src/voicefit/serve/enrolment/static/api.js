// The server, as seen with one key or token. That travels only in a header.

import { say } from "./dom.js";

export class Refusal extends Error {
  /** With a status of 0 there was no answer, so the server may or may not have done it. */
  constructor(message, status = 0, code = null) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

// By status: what is said in place of the server's message, and where a proxy answered with none.
const OWN_MESSAGES = {
  401: "This link does not work. A newer one may have replaced it: ask the person who set this up.",
  429: "The computer is busy. Wait a moment, then try again.",
};
const PROXY_MESSAGES = { 413: "That is too large to send. Send it in shorter parts." };
export const OUT_OF_REACH = "The voicefit server cannot be reached. Check that it is running, then try again.";
const SLOW_MS = 2000; // a request that takes longer can be cancelled
const POLL_TIMEOUT_MS = 15000;
const POLL_RETRY_MS = 2000;

export const cancellation = () => new Refusal("You cancelled it.", 0, "cancelled");

/** For `catch`, where a refusal with this code is as good as success. */
export const ignoring = (code) => (error) => {
  if (error.code !== code) throw error;
};

export const pathOf = (name) => `/v1/speakers/${encodeURIComponent(name)}`;

const slow = new Set();
const waiting = document.getElementById("waiting");
waiting.querySelector("button").addEventListener("click", () => slow.forEach((each) => each.abort()));

/** Runs a request with a signal that the page's Cancel button aborts. */
async function cancellable(request) {
  const controller = new AbortController();
  const timer = setTimeout(() => {
    slow.add(controller);
    waiting.hidden = false;
    say("Waiting for the server. You can cancel.");
  }, SLOW_MS);
  try {
    return await request(controller.signal);
  } finally {
    clearTimeout(timer);
    slow.delete(controller);
    waiting.hidden = !slow.size;
  }
}

function withProgress(reply, onProgress) {
  const total = Number(reply.headers.get("Content-Length"));
  let received = 0;
  const counter = new TransformStream({
    transform(chunk, stream) {
      onProgress((received += chunk.length), total);
      stream.enqueue(chunk);
    },
  });
  return new Response(reply.body.pipeThrough(counter), { headers: reply.headers });
}

/** A caller that gives a `signal` shows its own way to cancel. */
export function connect(secret) {
  call.socket = (path) =>
    new WebSocket(location.origin.replace("http", "ws") + path, ["realtime", `openai-insecure-api-key.${secret}`]);
  return call;

  async function call(method, path, body, { signal, onProgress } = {}) {
    if (!signal) return cancellable((own) => call(method, path, body, { signal: own, onProgress }));
    if (!/^[ -~]+$/.test(secret)) throw new Refusal(OWN_MESSAGES[401], 401);
    const headers = { Authorization: `Bearer ${secret}` };
    if (body && !(body instanceof FormData || body instanceof Blob)) {
      headers["Content-Type"] = "application/json";
      body = JSON.stringify(body);
    }
    let reply, content;
    try {
      reply = await fetch(path, { method, headers, body, signal, cache: "no-store" });
      if (reply.headers.get("Content-Type")?.includes("json")) content = await reply.json();
      else content = await (onProgress ? withProgress(reply, onProgress) : reply).blob();
    } catch {
      if (signal.reason?.name === "AbortError") throw cancellation();
      throw new Refusal(OUT_OF_REACH);
    }
    if (reply.ok) return content;
    const { message, code } = content.error ?? {};
    if (!message && !PROXY_MESSAGES[reply.status]) throw new Refusal(OUT_OF_REACH); // a proxy's own answer
    throw new Refusal(OWN_MESSAGES[reply.status] ?? message ?? PROXY_MESSAGES[reply.status], reply.status, code);
  }
}

export function upload(sound, fields) {
  const body = new FormData();
  body.append("file", sound, "take");
  for (const [name, value] of Object.entries(fields)) if (value) body.append(name, value);
  return body;
}

function showOffline(trouble) {
  const notice = document.getElementById("offline");
  const cause = trouble?.status ? trouble.message : "The server cannot be reached.";
  const text = trouble ? `${cause} Trying again…` : "";
  if (notice.textContent !== text) notice.textContent = text; // so that it is announced once
  notice.hidden = !trouble;
}

/** What the server says at one path, kept current by polling for whichever screens watch it. */
export class Feed {
  state;
  trouble = null; // why the last poll failed
  #call;
  #options;
  #watchers = [];
  #asked = 0;
  #shown = 0;
  #timer;
  #polling = false;

  /** `everyMs(state)` is the time between polls. After a refusal for which `isEnd` holds, it stops and calls `ended`. */
  constructor(call, path, { everyMs, isEnd, ended }) {
    this.#call = call;
    this.path = path;
    this.#options = { everyMs, isEnd, ended };
  }

  watch(watcher) {
    this.#watchers.push(watcher);
    if (this.state) watcher(this.state);
  }

  async call(...request) {
    try {
      return await this.#call(...request);
    } catch (error) {
      if (this.#polling && this.#options.isEnd(error)) {
        error.isEnd = true;
        this.stop();
        this.#options.ended(error);
      }
      throw error;
    }
  }

  socket(path) {
    return this.#call.socket(path);
  }

  request(method, part, body, options) {
    return this.call(method, this.path + part, body, options);
  }

  /** For the requests that answer with the whole state. A late answer never hides a newer one. */
  async change(method, part, body, options) {
    const number = ++this.#asked;
    const state = await this.request(method, part, body, options);
    if (number < this.#shown && method === "GET") return this.state;
    this.#shown = method === "GET" ? number : this.#asked + 1;
    this.state = state;
    this.#tell(null);
    return state;
  }

  /** Where an action's reply is lost, `isDone` looks at the fresh state to see whether it happened. */
  async ensure(action, isDone) {
    try {
      return await action();
    } catch (error) {
      if (error.status) throw error;
      const polled = this.poll();
      if (error.code === "cancelled" || !(await polled) || !(await isDone(this.state))) throw error;
    }
  }

  refresh(options) {
    return this.change("GET", "", undefined, options);
  }

  /** A refresh that never throws: a failure is shown, and it is tried again. Says whether it worked. */
  poll = async () => {
    try {
      await this.refresh({ signal: AbortSignal.timeout(POLL_TIMEOUT_MS) });
      return true;
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      this.#tell(error);
      return false;
    }
  };

  start() {
    this.#polling = true;
    addEventListener("focus", this.poll);
    this.#schedule();
    this.poll();
  }

  stop() {
    this.#polling = false;
    removeEventListener("focus", this.poll);
    clearTimeout(this.#timer);
    showOffline(null);
  }

  #tell(trouble) {
    this.trouble = trouble;
    if (this.#polling) showOffline(trouble);
    this.#schedule();
    for (const watcher of this.#watchers) watcher(this.state);
  }

  #schedule() {
    clearTimeout(this.#timer);
    if (this.#polling)
      this.#timer = setTimeout(this.poll, this.trouble ? POLL_RETRY_MS : this.#options.everyMs(this.state));
  }
}
