"""Enrols one speaker through a real server's API with few sentences, and counts how often a version goes live.

    python benchmarks/enrolment.py --out runs/enrolment

Each seed draws its own sentences, and seeds the training. The server never sees the test corpus. The same command
resumes. It exits 1 if a version that went live is significantly worse than the base on the test corpus.
"""

import argparse
import json
import random
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import httpx2
from measuring import DATA, serving

import voicefit
from voicefit.corpus import Utterance, load_audio, read_corpus, require_clean
from voicefit.files import read_text, write_json, write_text
from voicefit.serve.enrolment.prompts import sentence_key
from voicefit.serve.enrolment.sound import as_wav
from voicefit.store.library import Library


def answer(reply: httpx2.Response) -> dict[str, Any]:
    if not reply.is_success:
        sys.exit(f"{reply.request.url.path}: {reply.text}")
    return reply.json()


def drawn(corpus: Path, sentences: int, seed: int) -> list[Utterance]:
    distinct = {sentence_key(clip.text or ""): clip for clip in require_clean(read_corpus(corpus))}
    return random.Random(f"{sentences}-{seed}").sample(list(distinct.values()), sentences)


def trained(http: httpx2.Client, name: str, clips: Sequence[Utterance]) -> dict[str, Any]:
    """The person's state once their training has ended. Each step can be repeated."""
    own = f"/v1/speakers/{name}"
    if not http.get(own).is_success:
        answer(http.post("/v1/speakers", json={"name": name, "language": clips[0].language or "auto"}))
    person = answer(http.put(f"{own}/consent", json={"agreed": True}))
    if not person["training"] and not person["nothing_new"]:
        for clip in clips:
            answer(
                http.post(
                    f"{own}/recordings", files={"file": as_wav(load_audio(clip))}, data={"text": clip.text}
                )
            )
        person = answer(http.post(f"{own}/training"))
    while person["training"]:
        time.sleep(2)
        person = answer(http.get(own))
    if person["result"]["error"]:
        sys.exit(person["result"]["error"])
    return person


def transcripts(test: Path, out: Path, **system: Any) -> Path:
    if not out.exists():
        voicefit.evaluate(test, out=out, **system)
    return out


def measure(asked: argparse.Namespace, sentences: int, seed: int) -> dict[str, Any]:
    name = f"{sentences}-sentences-seed-{seed}"
    folder = asked.out / name
    if not (folder / "person.json").exists():
        write_text(
            folder / "recipe.toml", f"seed = {seed}\n{read_text(asked.recipe) if asked.recipe else ''}"
        )
        with serving(asked.base, folder / "store", [f"--recipe={folder / 'recipe.toml'}"]) as (http, _):
            write_json(folder / "person.json", trained(http, name, drawn(asked.train, sentences, seed)))
    person = json.loads(read_text(folder / "person.json"))
    found = {
        "sentences": sentences,
        "seed": seed,
        "held_out": {
            key: person["result"]["comparison"][key] for key in ("tested", "before", "after", "verdict")
        },
        "live": person["version"] is not None,
    }
    if live := Library(folder / "store").live(name):
        language = person["language"]
        before = transcripts(asked.test, asked.out / "base.jsonl", base=asked.base, language=language)
        after = transcripts(
            asked.test, folder / "test.jsonl", base=asked.base, adapter=live.folder, language=language
        )
        (paired,) = voicefit.score(asked.test, before, after).comparisons
        found["test"] = {
            "before": paired.baseline.rate,
            "after": paired.other.rate,
            "verdict": paired.verdict,
        }
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True, help="a folder for the stores and the transcripts")
    parser.add_argument("--train", type=Path, default=DATA / "dutch-one-speaker" / "train.jsonl")
    parser.add_argument("--test", type=Path, default=DATA / "dutch-one-speaker" / "test.jsonl")
    parser.add_argument("--sentences", type=int, nargs="+", default=[50, 100, 200])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--base", default="openai/whisper-tiny")
    parser.add_argument("--recipe", type=Path, help="a TOML file that sets no seed")
    asked, is_any_worse = parser.parse_args(), False
    for seed in range(asked.seeds):
        for sentences in asked.sentences:
            found = measure(asked, sentences, seed)
            print(json.dumps(found), flush=True)
            is_any_worse |= found.get("test", {}).get("verdict") == "worse"
    sys.exit(is_any_worse)


if __name__ == "__main__":
    main()
