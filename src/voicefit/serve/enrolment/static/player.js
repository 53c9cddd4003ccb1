// Everything that makes a sound: recordings, and text read aloud. One plays at a time.

import { button, setLabel } from "./dom.js";

const player = new Audio();
let stopCurrent;

export function silence() {
  stopCurrent?.();
}

/** A button that starts a sound, and stops it when pressed again. `start(ended)` answers with how to stop it. */
function soundButton(label, stopLabel, about, start) {
  const control = button(label, toggle, null, about);
  let stop;
  function ended() {
    if (stopCurrent === ended) stopCurrent = undefined;
    const stopping = stop;
    stop = undefined;
    stopping?.();
    setLabel(control, label, about);
  }
  async function toggle() {
    if (stop) return ended();
    stop = await start(ended);
    stopCurrent = ended;
    setLabel(control, stopLabel, about);
  }
  return control;
}

/** `sound()` answers with the recording. */
export const listenButton = (sound, about) =>
  soundButton("Listen", "Stop", about, async (ended) => {
    const recording = await sound();
    silence();
    URL.revokeObjectURL(player.src);
    player.src = URL.createObjectURL(recording);
    player.onended = ended;
    await player.play().catch((error) => {
      if (error.name !== "AbortError") throw new Error("This browser could not play the recording.");
    });
    return () => player.pause();
  });

globalThis.speechSynthesis?.getVoices(); // browsers load them at the first call

/** Only a voice of this device is used: the others send the text to a company's server. */
function localVoice(language) {
  const local = (globalThis.speechSynthesis?.getVoices() ?? []).filter((voice) => voice.localService);
  const suited = local.filter((voice) => !language || voice.lang.toLowerCase().split(/[-_]/)[0] === language);
  const voice = suited.find((each) => each.default) ?? suited[0];
  if (voice) return voice;
  throw new Error("This device has no voice of its own for your language. Add one in its speech settings.");
}

export const readAloudButton = (text, language) =>
  soundButton("Read aloud", "Stop reading", null, (ended) => {
    const voice = localVoice(language());
    const utterance = Object.assign(new SpeechSynthesisUtterance(text()), { voice, lang: voice.lang });
    silence();
    utterance.onend = utterance.onerror = ended;
    speechSynthesis.speak(utterance);
    return () => {
      utterance.onend = utterance.onerror = null;
      speechSynthesis.cancel();
    };
  });
