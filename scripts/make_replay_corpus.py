"""Make the synthetic general speech that `voicefit adapt` replays, so that an adapter forgets less.

Piper voices read replay_sentences.txt. Every clip gets an adult voice and a microphone of its own;
training adds rooms and noise. Run it in the environment that make_demo_corpus.py describes:

    /tmp/piper/bin/pip install praat-parselmouth
    /tmp/piper/bin/python scripts/make_replay_corpus.py

This replaces the audio and the manifest in src/voicefit/replay_corpus.
"""

import json
import random
from pathlib import Path

import numpy as np
import onnxruntime
import parselmouth
from make_demo_corpus import SAMPLE_RATE, SEED, VOICES, Samples, load_voice, write_opus
from piper import PiperVoice, SynthesisConfig
from scipy import fft, signal

SENTENCES = Path(__file__).with_name("replay_sentences.txt")
CORPUS = Path(__file__).resolve().parents[1] / "src" / "voicefit" / "replay_corpus"
BIT_RATE = 18000

TURNS = ("ljspeech", "john", "cori", "john")  # the one man speaks as often as the two women
FORMANTS = {"ljspeech": (0.82, 1.05), "john": (0.9, 1.15), "cori": (0.82, 1.05)}  # factors
PITCH_HZ = {"ljspeech": (120, 230), "john": (85, 165), "cori": (120, 230)}
PACE = (0.85, 1.3)  # the factor on each sound's length
COLOUR_DB = 5.0  # the spread of a microphone's response
MARGIN_S = (0.1, 0.5)


def speak(voice: PiperVoice, name: str, text: str, rng: np.random.Generator) -> Samples:
    formants = rng.uniform(*FORMANTS[name])
    manner = SynthesisConfig(
        length_scale=rng.uniform(*PACE) * formants,
        noise_scale=rng.uniform(0.5, 0.9),
        noise_w_scale=rng.uniform(0.6, 1.1),
    )
    spoken = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text, manner)])
    moved = signal.resample(spoken, round(len(spoken) * SAMPLE_RATE / (voice.config.sample_rate * formants)))
    if rng.random() < 0.5:  # resampling moved the pitch with the formants; part them again
        sound = parselmouth.Sound(moved.astype(float), SAMPLE_RATE)
        pitch_hz, liveliness = rng.uniform(*PITCH_HZ[name]), rng.uniform(0.6, 1.3)
        moved = parselmouth.praat.call(sound, "Change gender", 60, 500, 1, pitch_hz, liveliness, 1).values[0]
    return moved


def record(speech: Samples, rng: np.random.Generator) -> Samples:
    """Through a microphone with a smooth random response, with some quiet before and after."""
    padded = np.pad(speech, (rng.uniform(*MARGIN_S, 2) * SAMPLE_RATE).astype(int))
    corners_hz = [0, 150, 400, 1000, 2000, 4000, 6000, 8000]
    gains_db = rng.normal(0, COLOUR_DB, len(corners_hz)) + np.linspace(
        0, rng.uniform(-10, 4), len(corners_hz)
    )
    response = 10 ** (np.interp(fft.rfftfreq(len(padded), 1 / SAMPLE_RATE), corners_hz, gains_db) / 20)
    heard = fft.irfft(fft.rfft(padded) * response, len(padded))
    heard = np.pad(heard, (0, -len(heard) % (SAMPLE_RATE // 100)))  # spans start on whole hundredths
    return (0.7 * heard / np.abs(heard).max()).astype(np.float32)


def main() -> None:
    sentences = SENTENCES.read_text(encoding="utf-8").splitlines()
    random.Random(SEED).shuffle(sentences)
    onnxruntime.set_seed(SEED)
    parselmouth.praat.run(f"random_initializeWithSeedUnsafelyButPredictably({SEED})")
    voices = {name.split("-")[1]: load_voice(name) for name in VOICES}
    rng = np.random.default_rng(SEED)

    clips: dict[str, list[Samples]] = {name: [] for name in voices}
    rows = []
    for index, text in enumerate(sentences):
        name = TURNS[index % len(TURNS)]
        samples = record(speak(voices[name], name, text, rng), rng)
        rows.append(
            {
                "id": f"replay-{index:03}",
                "audio_filepath": f"{name}.opus",
                "offset": sum(map(len, clips[name])) / SAMPLE_RATE,
                "duration": len(samples) / SAMPLE_RATE,
                "text": text,
                "speaker": f"synthetic-{name}",
                "language": "en",
            }
        )
        clips[name].append(samples)
    CORPUS.mkdir(exist_ok=True)
    for name, own in clips.items():
        write_opus(CORPUS / f"{name}.opus", np.concatenate(own), BIT_RATE)
    (CORPUS / "replay.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    print(f"{len(rows)} clips, {sum(row['duration'] for row in rows) / 60:.1f} min")


if __name__ == "__main__":
    main()
