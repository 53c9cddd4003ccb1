"""Writes `0.1.0/` with that release. It is for no other version: see README.md."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx2
import tiny
import torch
from serve.enrolling import SENTENCES, Person, bearer, sound, until
from tiny.corpus import TEXTS, write_rows, write_wav
from transformers import WhisperForConditionalGeneration

from voicefit import Recognizer
from voicefit.audio import read_audio
from voicefit.models import Example

BASE, REVISION = "example/tiny-whisper", "1" * 40
SNAPSHOT = Path("hub", "models--example--tiny-whisper", "snapshots", REVISION)
PLACEHOLDER = "@RELEASED@"
CLIP_S = 0.2
RECIPE = {"device": "cpu", "precision": "fp32", "rank": 2, "epochs": 6, "learning_rate": 0.02}
SETTINGS = [word for key, value in RECIPE.items() for word in ("--set", f"{key}={value}")]
ADAPT = ["adapt", "corpus/train.jsonl", "--test", "corpus/test.jsonl", *SETTINGS]
VOICEFIT = [sys.executable, "-m", "voicefit"]


def toml(values):
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items())


def voicefit(*words):
    return subprocess.run([*VOICEFIT, *words], check=True, stdout=subprocess.PIPE, text=True).stdout


def make_base():
    """In the hub's cache, as a download leaves it. bf16 halves its size."""
    SNAPSHOT.mkdir(parents=True)
    tiny.build("whisper", SNAPSHOT)
    model = WhisperForConditionalGeneration.from_pretrained(SNAPSHOT, dtype=torch.bfloat16)
    # So that an adapter can teach it to be sure of a token, and to stop: the end token's row starts as zeros.
    model.model.decoder.layer_norm.weight.data *= 4
    model.proj_out.weight.data[model.config.eos_token_id] = torch.linspace(-0.3, 0.3, model.config.d_model)
    model.save_pretrained(SNAPSHOT)
    # Whisper never begins with a lone space. Bytes that UTF-8 does not use give way to a space and a capital.
    tokenizer = json.loads((SNAPSHOT / "tokenizer.json").read_text())
    for unused, capital in zip("øùúûü", "ACMNO", strict=True):
        tokenizer["model"]["vocab"][f"Ġ{capital}"] = tokenizer["model"]["vocab"].pop(unused)
        tokenizer["model"]["merges"].append(["Ġ", capital])
    (SNAPSHOT / "tokenizer.json").write_text(json.dumps(tokenizer))
    (SNAPSHOT.parents[1] / "refs").mkdir()
    (SNAPSHOT.parents[1] / "refs" / "main").write_text(REVISION)


def make_corpus():
    Path("corpus").mkdir()
    for name, seeds in (("train", range(100, 112)), ("test", range(112, 116))):
        for seed in seeds:
            write_wav(Path(f"corpus/{seed}.wav"), tiny.babble(CLIP_S, seed))
        rows = [
            {"id": f"{name}-{n}", "audio_filepath": f"{n}.wav", "text": TEXTS[n % 8], "speaker": f"s{n // 2}"}
            for n in seeds
        ]
        write_rows(Path(f"corpus/{name}.jsonl"), [row | {"language": "en"} for row in rows])


def make_study():
    corpus = toml({"train": "corpus/train.jsonl", "test": "corpus/test.jsonl"})
    grid = toml({"method": ["lora", "gc-lora"]})
    Path("study.toml").write_text(
        f"[corpus]\n{corpus}[recipe]\n{toml({'base': BASE} | RECIPE)}[[grid]]\n{grid}"
    )
    voicefit("study", "study.toml", "--out", "study", "--workers", "1")


def make_store():
    """Version 1 is uploaded, and version 2 is the person's own training, which beats it."""
    Path("enrolment.toml").write_text(
        toml(RECIPE | {"rank": 4, "epochs": 40, "strength": 1, "checkpoint": "last", "join": 0})
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["serve", "--base", BASE, "--store", "store", "--port", str(port), "--recipe", "enrolment.toml"]
    with Path("server.log").open("w") as log:
        server = subprocess.Popen([*VOICEFIT, *command, "--precision", "fp32"], stdout=log, stderr=log)
    try:
        with httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as http:
            until(lambda: answers(http))
            key = re.search(r"[\w-]{40,}", Path("server.log").read_text())[0]
            return {"key": key} | enrol(http, bearer(key))
    finally:
        server.terminate()
        server.wait()


def answers(http):
    with suppress(httpx2.ConnectError):
        return http.get("/health").is_success


def enrol(http, operator):
    name = "Speaker É"
    made = http.post("/v1/speakers", json={"name": name, "language": "en"}, headers=operator)
    person = Person(http, Path("store"), name, made.raise_for_status().json()["token"])
    person.ok("PUT", "/consent", json={"agreed": True})
    person.ok("POST", "/skipped", json={"text": person.state["prompt"]})
    person.ok("PUT", "/words", json={"words": ["Zoë", "baclofen"]})
    person.read(SENTENCES[:50], duration_s=CLIP_S)
    person.record("Call Zoë.", sound(50, CLIP_S), source="dictated").raise_for_status()
    (first,) = Path("study/cells").glob("gc-lora*/run/adapter")
    files = [("files", (path.name, path.read_bytes())) for path in first.iterdir()]
    http.post(f"/v1/adapters/{name}", files=files, headers=operator).raise_for_status()
    person.ok("POST", "/training")
    result = person.result()
    assert result["version"] == 2, result["error"] or result["comparison"]["verdict"]
    held_out = {sentence["text"] for sentence in result["comparison"]["sentences"]}
    deleted = next(take for take in person.takes if take["text"] in held_out)
    person.ok("DELETE", f"/recordings/{deleted['id']}")
    time.sleep(1)  # an idle server stores the silence states
    return {
        "token": person.token,
        "person": person.state,
        "recordings": person.takes,
        "deleted": deleted,
        "versions": http.get(f"/v1/adapters/{name}", headers=operator).json(),
    }


def losses(adapter):
    model = Recognizer(BASE, adapter, device="cpu", precision="fp32").model
    examples = [Example(read_audio(Path(f"corpus/{n}.wav")), TEXTS[n % 8], "en") for n in range(112, 116)]
    with torch.no_grad():
        return model.loss(examples).tolist()


def main(out):
    make_base()
    make_corpus()
    command = [*ADAPT, "--base", BASE, "--out", "run"]
    voicefit(*command)
    voicefit(*ADAPT, "--base", str(SNAPSHOT), "--method", "gc-lora", "--out", "other-run")
    Path("other-run/adapter").rename("gc-lora")
    shutil.rmtree("other-run")
    make_study()
    expected = {"adapt": command, "store": make_store()}
    adapters = [Path("run/adapter"), Path("gc-lora"), *sorted(Path("store").glob("adapters/*/[12]"))]
    expected["losses"] = {"base": losses(None)} | {path.as_posix(): losses(path) for path in adapters}
    Path("expected.json").write_text(json.dumps(expected, indent=1, ensure_ascii=False) + "\n")
    Path("server.log").unlink()
    for path in filter(Path.is_file, Path().rglob("*")):
        path.write_bytes(path.read_bytes().replace(os.fsencode(Path.cwd()), PLACEHOLDER.encode()))
    shutil.copytree(Path(), out)


if __name__ == "__main__":
    destination = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
        os.chdir(folder)
        os.environ["VOICEFIT_CACHE"] = cache
        main(destination)
