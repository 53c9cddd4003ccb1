"""Enrols one speaker's corpus through a real server's API, trains, and scores the base and the live adapter.

    python benchmarks/enrolment.py
    python benchmarks/enrolment.py --minutes 5

The server never sees the test corpus before training. It exits 1 unless an adapter went live and is better on it.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import httpx2
from measuring import DATA, serving

from voicefit.corpus import Utterance, load_audio, read_corpus, require_clean, with_duration
from voicefit.scoring import Reference, Score, compare, score_system
from voicefit.serve.enrolment.sound import as_wav

NAME = "speaker"
OWN = f"/v1/speakers/{NAME}"


def answer(reply: httpx2.Response) -> dict[str, Any]:
    if not reply.is_success:
        sys.exit(f"{reply.request.url.path}: {reply.text}")
    return reply.json()


def clips_of(corpus: Path, minutes: float | None) -> list[Utterance]:
    clips, total_s = [], 0.0
    for clip in map(with_duration, require_clean(read_corpus(corpus))):
        if minutes is not None and total_s >= 60 * minutes:
            break
        clips.append(clip)
        total_s += clip.duration_s or 0
    return clips


def upload(clip: Utterance) -> dict[str, bytes]:
    return {"file": as_wav(load_audio(clip))}


def enrol(http: httpx2.Client, clips: Sequence[Utterance]) -> list[str]:
    """With the speaker's own token from here on. Returns why any clip was refused."""
    token = answer(http.post("/v1/speakers", json={"name": NAME, "language": clips[0].language or "auto"}))[
        "token"
    ]
    http.headers["Authorization"] = f"Bearer {token}"
    answer(http.put(f"{OWN}/consent", json={"agreed": True}))
    refused = []
    for clip in clips:
        reply = http.post(f"{OWN}/recordings", files=upload(clip), data={"text": clip.text})
        if not reply.is_success:
            refused.append(f"{clip.id}: {reply.json()['error']['message']}")
    return refused


def train(http: httpx2.Client) -> dict[str, Any]:
    person, shown = answer(http.post(f"{OWN}/training")), None
    while training := person["training"]:
        if (standing := f"{training['stage']} {round(training['done'] or 0, 1):.0%}") != shown:
            print(shown := standing, file=sys.stderr)
        time.sleep(2)
        person = answer(http.get(OWN))
    if person["result"]["error"]:
        sys.exit(person["result"]["error"])
    return person


def scored(http: httpx2.Client, model: str, clips: Sequence[Utterance], language: str | None) -> Score:
    fields = {"model": model} | ({"language": language} if language else {})
    heard = {
        clip.id: answer(http.post("/v1/audio/transcriptions", files=upload(clip), data=fields))["text"]
        for clip in clips
    }
    return score_system([Reference(clip.id, clip.text or "") for clip in clips], heard)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--train", type=Path, default=DATA / "dutch-one-speaker" / "train.jsonl")
    parser.add_argument("--test", type=Path, default=DATA / "dutch-one-speaker" / "test.jsonl")
    parser.add_argument("--minutes", type=float, help="enrol only the first so many")
    parser.add_argument("--test-minutes", type=float, help="test on only the first so many")
    parser.add_argument("--base", default="openai/whisper-tiny")
    parser.add_argument("--recipe", type=Path)
    parser.add_argument("--store", type=Path, help="a new folder in which to keep the store")
    asked = parser.parse_args()
    clips, tests = clips_of(asked.train, asked.minutes), clips_of(asked.test, asked.test_minutes)
    options = [f"--recipe={asked.recipe}"] if asked.recipe else []
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving(asked.base, asked.store or Path(scratch), options) as (http, _),
    ):
        base = answer(http.get("/v1/models"))["data"][0]["id"]
        refused = enrol(http, clips)
        started = time.monotonic()
        person = train(http)
        held_out = person["result"]["comparison"]
        found = {
            "recordings": person["recordings"],
            "minutes": round(person["duration_s"] / 60, 1),
            "refused": refused,
            "unused": person["result"]["unused"],
            "training_s": round(time.monotonic() - started),
            "held_out": held_out | {"sentences": len(held_out["sentences"])},
            "live_version": person["version"],
            "test_clips": len(tests),
        }
        before = scored(http, base, tests, person["language"])
        found["base_wer"] = before.wer
        if person["version"]:
            after = scored(http, NAME, tests, person["language"])
            found |= {"adapted_wer": after.wer, "verdict": compare(before, after).verdict}
    print(json.dumps(found, indent=2, ensure_ascii=False))
    sys.exit(found.get("verdict") != "better")


if __name__ == "__main__":
    main()
