"""The whole `voicefit transcribe` command on one clip, against a faster-whisper script on the same adapter."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from measuring import DATA

from voicefit.corpus import read_corpus, require_clean

PEER = """
import os, sys
from faster_whisper import WhisperModel
model = WhisperModel(sys.argv[1], "cpu", compute_type="int8", cpu_threads=os.cpu_count())
print(*(s.text for s in model.transcribe(sys.argv[2], "en", beam_size=4, without_timestamps=True)[0]))
"""


def timed(command: list[str]) -> tuple[float, str]:
    began = time.perf_counter()
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    return time.perf_counter() - began, text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adapter", help="an English LoRA adapter for Whisper")
    parser.add_argument("converted", help="its folder from `voicefit export --to ctranslate2`")
    parser.add_argument("--clip", type=Path, help="by default the children's first test clip")
    parser.add_argument("--peer-python", default=sys.executable, help="one without torch starts soonest")
    parser.add_argument("--rounds", type=int, default=5)
    arguments, options = parser.parse_known_args()
    children = DATA / "speechocean762" / "children-test.jsonl"
    clip = str(arguments.clip or require_clean(read_corpus(children))[0].audio)
    ours = [sys.executable, "-m", "voicefit", "transcribe"]
    commands = {
        "voicefit": [*ours, clip, "--adapter", arguments.adapter, *options],
        "faster-whisper": [arguments.peer_python, "-c", PEER, arguments.converted, clip],
    }
    rounds = [{name: timed(command) for name, command in commands.items()} for _ in range(arguments.rounds)]
    seconds = {name: round(statistics.median(each[name][0] for each in rounds), 2) for name in commands}
    texts = {name: rounds[0][name][1] for name in commands}
    ratio = round(seconds["voicefit"] / seconds["faster-whisper"], 2)
    print(json.dumps({"median_s": seconds, "times_the_peer": ratio, "texts": texts}, indent=2))


if __name__ == "__main__":
    main()
