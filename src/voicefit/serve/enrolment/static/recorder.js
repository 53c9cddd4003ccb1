// The microphone. One press starts a take and one ends it: no pause and no length ever does.

import { button, h, keepUnsaved, row, showProblem } from "./dom.js";
import { silence } from "./player.js";

// A browser's noise filters take unusual voices for noise.
const NO_FILTERS = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
const BITS_PER_S = 64000;
const PART_MS = 500; // at most this much of a take is lost with the page
const QUIETEST_DB = 60;
const TROUBLES = {
  NotAllowedError:
    "The browser may not use the microphone. Allow it for this page, next to the address, and try again.",
  NotFoundError: "No microphone was found. Plug one in and try again.",
};

let microphone;

/** It stays open from take to take, so that no first syllable is lost, until the person leaves the screen. */
async function openMicrophone() {
  if (microphone?.stream.active) return microphone;
  closeMicrophone();
  if (!navigator.mediaDevices) {
    throw new Error(
      "Browsers allow a microphone only on the server's own computer, or at an https:// address.",
    );
  }
  const stream = await navigator.mediaDevices.getUserMedia({ audio: NO_FILTERS }).catch((error) => {
    throw new Error(
      TROUBLES[error.name] ?? "The microphone could not be started. Another program may be using it.",
    );
  });
  const context = new AudioContext();
  const analyser = context.createAnalyser();
  context.createMediaStreamSource(stream).connect(analyser);
  return (microphone = { stream, context, analyser });
}

/** The port by which the microphone's samples come. */
async function tap(opened) {
  if (!opened.port) {
    await opened.context.audioWorklet.addModule("/enrol/samples.js");
    const mono = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
    const node = new AudioWorkletNode(opened.context, "samples", mono);
    opened.analyser.connect(node);
    opened.port = node.port;
    node.port.onmessage = () => {}; // or it would hold every sample until a take begins
  }
  return opened.port;
}

export function closeMicrophone() {
  for (const track of microphone?.stream.getTracks() ?? []) track.stop();
  microphone?.context.close();
  microphone = undefined;
}

function loudness(analyser) {
  const samples = new Float32Array(analyser.fftSize);
  analyser.getFloatTimeDomainData(samples);
  const peak = samples.reduce((most, sample) => Math.max(most, Math.abs(sample)), 1e-6);
  return Math.max(0, 1 + (20 * Math.log10(peak)) / QUIETEST_DB);
}

/** A button that records. `before` may refuse by throwing or answering false.
 * `onPart` gets each piece of the sound as it is made, with its number, and `took` gets the whole.
 * `onStart` gets the sample rate, and answers with what is to get the samples. */
export function recordControl({ label, working, hint, before, onStart, onPart, took }) {
  let recorder, finished;
  const control = button(label, () => (recorder ? stop() : start()), "primary large mic");
  control.toggleAttribute("data-linger", true);
  const clock = h("span");
  const level = h("progress", { max: 1, value: 0, "aria-label": "Sound level", hidden: true });

  /** Nothing else can be pressed by mistake from the start of a take until it is dealt with. */
  function lockOthers() {
    const others = [...document.querySelectorAll(":is(nav, main, #operator) button:enabled")].filter(
      (each) => each !== control,
    );
    for (const each of others) each.disabled = true;
    return () => others.forEach((each) => (each.disabled = false));
  }

  async function start() {
    if (finished || (await before?.()) === false) return;
    silence();
    const unlock = lockOthers();
    try {
      const opened = await openMicrophone();
      const { stream, context, analyser } = opened;
      const port = onStart && (await tap(opened).catch(() => {})); // a take can be recorded without it
      const starting = new MediaRecorder(stream, { audioBitsPerSecond: BITS_PER_S });
      const parts = [];
      starting.ondataavailable = ({ data }) => {
        onPart?.(data, parts.length);
        parts.push(data);
      };
      // It also stops if the microphone is unplugged, and what was said until then is kept.
      const stopped = new Promise((resolve) => (starting.onstop = resolve));
      await Promise.race([
        new Promise((resolve) => ((starting.onstart = resolve), starting.start(PART_MS))),
        stopped,
      ]);
      recorder = starting;
      if (port) {
        const onSamples = onStart(context.sampleRate);
        port.onmessage = ({ data }) => onSamples(data);
        stopped.then(() => (port.onmessage = () => {}));
      }
      finished = follow(
        analyser,
        stopped.then(() => new Blob(parts, { type: parts[0]?.type })),
        unlock,
      );
    } catch (error) {
      unlock();
      throw error;
    }
  }

  async function follow(analyser, taken, unlock) {
    const started = performance.now();
    const tick = () => {
      const seconds = Math.floor((performance.now() - started) / 1000);
      clock.textContent = `Recording ${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
      level.value = loudness(analyser);
    };
    const ticker = setInterval(tick, 120);
    tick();
    keepUnsaved(control, true);
    level.hidden = matchMedia("(prefers-reduced-motion: reduce)").matches;
    control.textContent = "Stop";
    control.toggleAttribute("data-scan-only", true);
    control.focus();
    const sound = await taken;
    recorder = undefined;
    clearInterval(ticker);
    [clock.textContent, level.hidden, control.textContent] = ["", true, working];
    control.toggleAttribute("data-scan-only", false); // so that a switch can reach Cancel
    let afterwards;
    try {
      afterwards = await took(sound);
    } catch (error) {
      showProblem(error.message, control);
    }
    unlock();
    finished = undefined;
    keepUnsaved(control, false);
    control.textContent = label;
    (afterwards ?? control).focus();
  }

  function stop() {
    recorder.stop();
    return finished;
  }

  return {
    element: row(control, hint, h("div", { class: "level" }, clock, level)),
    control,
    isBusy: () => Boolean(finished),
  };
}
