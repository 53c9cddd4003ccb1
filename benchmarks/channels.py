"""Copies of the children's speech through simulated channels: `python benchmarks/channels.py DIR`.

`telephone` keeps 300 to 3,400 Hz. `room` has echoes of 0.4 to 0.9 s, and noise 5 to 15 dB below the speech.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from measuring import DATA
from scipy.io import wavfile

from voicefit.audio import SAMPLE_RATE
from voicefit.audio.augment import Augmentation, augment
from voicefit.corpus import load_audio, read_corpus, require_clean, write_manifest

CHANNELS = {
    "telephone": Augmentation(telephone=1),
    "room": Augmentation(reverb=1, reverb_rt60_s=(0.4, 0.9), noise=1, noise_snr_db=(5, 15)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out, rng = parser.parse_args().out.resolve(), np.random.default_rng(0)
    for channel, effects in CHANNELS.items():
        (out / channel / "audio").mkdir(parents=True)
        for name in ("children-train.jsonl", "children-test.jsonl"):
            rows = []
            for row in require_clean(read_corpus(DATA / "speechocean762" / name)):
                rows.append(replace(row, audio=out / channel / "audio" / f"{row.id}.wav"))
                wavfile.write(rows[-1].audio, SAMPLE_RATE, augment(load_audio(row), effects, rng))
            write_manifest(out / channel / name, rows)


if __name__ == "__main__":
    main()
