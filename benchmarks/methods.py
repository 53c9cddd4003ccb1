"""Every method, with default settings, on the spoken digits: `python benchmarks/methods.py DIR [METHOD...]`.

The runs are kept in DIR, so the same command resumes.
"""

import argparse
import json
from pathlib import Path

from measuring import DATA

import voicefit
from voicefit.recipe import METHODS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("methods", nargs="*", default=list(METHODS))
    arguments = parser.parse_args()
    for method in arguments.methods:
        record = voicefit.adapt(
            DATA / "digits" / "train.csv",
            arguments.out / method,
            test=DATA / "digits" / "test.csv",
            base="openai/whisper-tiny",
            method=method,
            normalizer="whisper-english",
        ).record
        rates = {side: round(record[side]["wer"], 4) for side in ("base", "adapted")}
        facts = {key: record[key] for key in ("verdict", "trainable_parameters", "train_seconds")}
        print(json.dumps({"method": method, **rates, **facts}), flush=True)


if __name__ == "__main__":
    main()
