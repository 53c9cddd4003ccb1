"""Make the synthetic corpus that `voicefit demo` trains on.

Piper voices read demo_sentences.txt, and every clip goes through the same poor channel, which an
adapter can learn. Piper is not a dependency of voicefit, so use an environment of its own:

    python -m venv /tmp/piper
    /tmp/piper/bin/pip install piper-tts av scipy huggingface-hub
    /tmp/piper/bin/python scripts/make_demo_corpus.py

This replaces the audio and manifests in src/voicefit/demo_corpus. Everything is seeded, but another
release of Piper, ONNX Runtime or Opus may give slightly different audio.
"""

import json
import random
import shutil
from pathlib import Path

import av
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from piper import PiperVoice, SynthesisConfig
from scipy import signal

Samples = NDArray[np.float32]

SENTENCES = Path(__file__).with_name("demo_sentences.txt")
CORPUS = Path(__file__).resolve().parents[1] / "src" / "voicefit" / "demo_corpus"
SPLITS = {"train": 240, "dev": 40, "test": 80}
SEED = 0
SAMPLE_RATE = 16000
BIT_RATE = 12000

# Each voice, and the factor by which its pitch and formants are raised.
VOICES = {"en_US-ljspeech-medium": 1.43, "en_US-john-medium": 1.5, "en_GB-cori-high": 1.27}
BAND_HZ = (300, 3400)
REVERBERATION_S = 0.35  # time for the room's echo to fall by 60 dB
ECHO_DB = -8.0  # the echo's energy against the direct sound's
SNR_DB = 25.0
MARGIN_S = 0.1


def load_voice(name: str) -> PiperVoice:
    locale, speaker, quality = name.split("-")
    model = f"en/{locale}/{speaker}/{quality}/{name}.onnx"
    return PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", f) for f in (model, f"{model}.json")))


def speak(voice: PiperVoice, text: str, shift: float) -> Samples:
    """Speak slowly and play back fast: pitch and formants rise, as a child's do, at an ordinary pace."""
    chunks = voice.synthesize(text, SynthesisConfig(length_scale=shift))
    slow = np.concatenate([chunk.audio_float_array for chunk in chunks])
    return signal.resample(slow, round(len(slow) * SAMPLE_RATE / (voice.config.sample_rate * shift)))


def room() -> Samples:
    """The impulse response of one small room, the same for every clip."""
    time_s = np.arange(round(REVERBERATION_S * SAMPLE_RATE)) / SAMPLE_RATE
    echo = np.random.default_rng(SEED).standard_normal(len(time_s)) * 10 ** (-3 * time_s / REVERBERATION_S)
    echo *= 10 ** (ECHO_DB / 20) / np.linalg.norm(echo)
    echo[0] = 1.0
    return echo.astype(np.float32)


def degrade(speech: Samples, rng: np.random.Generator) -> Samples:
    """The room, then steady noise, then a narrow-band microphone."""
    padded = np.pad(speech, round(MARGIN_S * SAMPLE_RATE))
    heard = signal.fftconvolve(padded, room())[: len(padded)]
    band = signal.butter(6, BAND_HZ, "bandpass", fs=SAMPLE_RATE, output="sos")
    heard, noise = signal.sosfilt(band, [heard, rng.standard_normal(len(heard))])
    heard += noise * 10 ** (-SNR_DB / 20) * heard.std() / noise.std()
    return (0.7 * heard / np.abs(heard).max()).astype(np.float32)


def write_opus(path: Path, samples: Samples, bit_rate: int = BIT_RATE) -> None:
    frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
    frame.sample_rate, frame.pts = SAMPLE_RATE, 0
    with av.open(str(path), "w", format="ogg", options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream("libopus", rate=SAMPLE_RATE, layout="mono", bit_rate=bit_rate)
        container.mux([*stream.encode(frame), *stream.encode(None)])


def main() -> None:
    sentences = SENTENCES.read_text(encoding="utf-8").splitlines()
    if not len(sentences) == len(set(sentences)) == sum(SPLITS.values()):
        raise SystemExit(f"{SENTENCES} must hold {sum(SPLITS.values())} different sentences.")
    random.Random(SEED).shuffle(sentences)
    onnxruntime.set_seed(SEED)  # Piper draws its noise inside the model
    voices = [(name, load_voice(name)) for name in VOICES]
    rng = np.random.default_rng(SEED)

    shutil.rmtree(CORPUS / "audio", ignore_errors=True)
    (CORPUS / "audio").mkdir(parents=True)
    for split, clips in SPLITS.items():
        rows = []
        for index in range(clips):
            text, (name, voice) = sentences.pop(), voices[index % len(voices)]
            samples = degrade(speak(voice, text, VOICES[name]), rng)
            row = {
                "id": f"{split}-{index:03}",
                "audio_filepath": f"audio/{split}-{index:03}.opus",
                "duration": len(samples) // (SAMPLE_RATE // 1000) / 1000,
                "text": text,
                "speaker": f"synthetic-{name.split('-')[1]}",
                "language": "en",
            }
            write_opus(CORPUS / row["audio_filepath"], samples)
            rows.append(row)
        lines = "".join(json.dumps(row) + "\n" for row in rows)
        (CORPUS / f"{split}.jsonl").write_text(lines, encoding="utf-8")
        print(f"{split}: {clips} clips, {sum(row['duration'] for row in rows) / 60:.1f} min")


if __name__ == "__main__":
    main()
