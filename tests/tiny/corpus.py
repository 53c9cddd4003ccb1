"""Small corpora of made-up sounds."""

import json
import wave
from pathlib import Path

from tiny import babble

TEXTS = ["GO ON", "A CAT", "NO", "I SEE", "RED HAT", "BE BOLD", "TWO", "AT SEA"]


def write_wav(path, samples):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
    return path


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_corpus(folder, name="corpus", clips=24, speakers=8, seed=0, language="en"):
    rows = []
    for index in range(clips):
        audio = write_wav(
            folder / f"{name}-{index}.wav", babble(0.6 + 0.02 * (index % 7), 1000 * seed + index)
        )
        text, speaker = TEXTS[index * 3 % len(TEXTS)], f"{name}-{index // -(-clips // speakers)}"
        rows.append({"id": audio.stem, "audio_filepath": audio.name, "text": text, "speaker": speaker})
    return write_rows(
        folder / f"{name}.jsonl", [row | ({"language": language} if language else {}) for row in rows]
    )


def contents(folder, skip=()):
    paths = (path for path in Path(folder).rglob("*") if path.is_file() and path.name not in skip)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
