// A take's sound on its way to the server, and its words on their way back, by the Realtime protocol.
//
// Sound is held until its words have come. So after a dropped connection the rest is sent again, and no word
// is lost or comes twice.

import { cancellation, OUT_OF_REACH, Refusal } from "./api.js";

const PARTIAL = "voicefit.partial";
const COMPLETED = "conversation.item.input_audio_transcription.completed";
const BLOCK_S = 0.06;
const RETRY_MS = 1500;

function base64(pcm) {
  const bytes = new Uint8Array(pcm.buffer, pcm.byteOffset, pcm.byteLength);
  return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}

export class LiveText {
  #feed;
  #rate;
  #on;
  #socket;
  #blocks = []; // each { start, pcm }, from the first that is not settled
  #gathered = [];
  #length = 0; // in samples, as are the next two
  #settled = 0;
  #offset = 0; // where this connection's sound begins
  #ending; // { resolve, reject }, once there is no more sound
  #retry;
  #closed = false;

  /** `on` has `partial(text)`, `final(text, flags, endS)` and `connected(isConnected)`. */
  constructor(feed, rate, on) {
    [this.#feed, this.#rate, this.#on] = [feed, rate, on];
    this.#connect();
  }

  get seconds() {
    return (this.#length + this.#gathered.length) / this.#rate;
  }

  add(samples) {
    for (const sample of samples) {
      this.#gathered.push(Math.round(32767 * Math.max(-1, Math.min(1, sample))));
      if (this.#gathered.length >= BLOCK_S * this.#rate) this.#flush();
    }
  }

  /** Resolves once the last words have come. */
  finish() {
    this.#flush();
    return new Promise((resolve, reject) => {
      this.#ending = { resolve, reject };
      if (this.#closed) this.close();
      else if (!this.#socket) this.#connect();
      else this.#commit();
    }).finally(() => this.close());
  }

  close() {
    this.#closed = true;
    clearTimeout(this.#retry);
    this.#socket?.close();
    this.#socket = undefined;
    this.#ending?.reject(cancellation());
  }

  #flush() {
    if (!this.#gathered.length || this.#closed) return void (this.#gathered = []);
    const block = { start: this.#length, pcm: Int16Array.from(this.#gathered) };
    [this.#length, this.#gathered] = [this.#length + block.pcm.length, []];
    this.#blocks.push(block);
    this.#append(block);
  }

  #connect() {
    clearTimeout(this.#retry);
    const { model, language, pause_s: pauseS } = this.#feed.state;
    let socket;
    try {
      socket = this.#socket = this.#feed.socket(`/v1/realtime?model=${encodeURIComponent(model)}`);
    } catch {
      return this.#lost(); // an operator's key may hold characters that a browser will not send this way
    }
    socket.onopen = () => {
      const input = {
        format: { type: "audio/pcm", rate: this.#rate },
        transcription: { language },
        turn_detection: { type: "server_vad", silence_duration_ms: 1000 * pauseS },
      };
      this.#send("session.update", { session: { type: "transcription", include: [PARTIAL], audio: { input } } });
      this.#offset = this.#settled;
      for (const block of this.#blocks) this.#append(block);
      if (this.#ending) this.#commit();
      this.#on.connected(true);
    };
    socket.onmessage = ({ data }) => this.#socket === socket && this.#receive(JSON.parse(data));
    socket.onclose = () => this.#socket === socket && this.#lost();
  }

  #receive(event) {
    if (event.type === PARTIAL) this.#on.partial(event.text);
    else if (event.type === COMPLETED) {
      this.#settled = this.#offset + Math.round((event.audio_end_ms * this.#rate) / 1000);
      this.#blocks = this.#blocks.filter(({ start, pcm }) => start + pcm.length > this.#settled);
      this.#on.final(event.transcript, event.flags, this.#settled / this.#rate);
    } else if (event.type === "input_audio_buffer.cleared") this.#ending.resolve();
    else if (event.type === "error" && event.error.code !== "input_audio_buffer_commit_empty")
      this.#lost(event.error.message);
  }

  #lost(reason = OUT_OF_REACH) {
    this.#socket?.close();
    this.#socket = undefined;
    if (this.#ending) return this.#ending.reject(new Refusal(reason));
    this.#retry = setTimeout(() => this.#connect(), RETRY_MS);
    this.#on.connected(false);
  }

  #append({ start, pcm }) {
    this.#send("input_audio_buffer.append", { audio: base64(pcm.subarray(Math.max(0, this.#settled - start))) });
  }

  /** The server answers in order, so its answer to the second event follows the last words. */
  #commit() {
    this.#send("input_audio_buffer.commit");
    this.#send("input_audio_buffer.clear");
  }

  #send(type, fields) {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify({ type, ...fields }));
  }
}

/** A stored sound from `fromS` on, as { samples, rate }. */
export async function samplesOf(sound, fromS) {
  const rate = 16000;
  const decoded = await new OfflineAudioContext(1, 1, rate).decodeAudioData(await sound.arrayBuffer());
  return { samples: decoded.getChannelData(0).subarray(Math.round(fromS * rate)), rate };
}
