"""Time and peak memory of reading a large manifest: `python benchmarks/manifest.py [--rows N]`.

Each generated manifest is read in a process of its own, at a tenth of the size and at the full size, so
that the time per row shows whether reading is linear. The audio files that it names do not exist.
"""

import argparse
import csv
import json
import platform
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from measuring import in_own_process

from voicefit.corpus import read_corpus, require_clean

WORDS = (
    "river",
    "seven",
    "under",
    "bright",
    "window",
    "because",
    "the",
    "we",
    "carried",
    "morning",
    "slowly",
)


def generated_rows(count: int) -> Iterator[dict[str, object]]:
    rng = random.Random(0)
    for number in range(count):
        speaker = f"{number // 500:05d}"
        yield {
            "audio_filepath": f"audio/{speaker}/{number:09d}.flac",
            "duration": round(rng.uniform(1, 15), 3),
            "text": " ".join(rng.choices(WORDS, k=rng.randint(5, 25))),
            "speaker": speaker,
            "language": "en",
            "age": rng.randint(6, 80),
            "gender": rng.choice("fm"),
        }


def generate(path: Path, count: int) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row) + "\n" for row in generated_rows(count))
        else:
            writer = csv.DictWriter(file, list(next(generated_rows(1))))
            writer.writeheader()
            writer.writerows(generated_rows(count))


def measure(path: Path) -> dict[str, object]:
    started = time.perf_counter()
    rows = len(require_clean(read_corpus(path)))
    seconds = time.perf_counter() - started
    return {
        "format": path.suffix[1:],
        "rows": rows,
        "file_mb": round(path.stat().st_size / 1e6, 1),
        "seconds": round(seconds, 2),
        "microseconds_per_row": round(seconds / rows * 1e6, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    runs = []
    for suffix in (".jsonl", ".csv"):
        for count in (max(1, rows // 10), rows):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "manifest").with_suffix(suffix)
                generate(path, count)
                runs.append(in_own_process(measure, path))
    print(json.dumps({"python": platform.python_version(), "runs": runs}, indent=2))


if __name__ == "__main__":
    main()
