"""Two processes under torchrun, against one."""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from tiny.corpus import write_corpus

import voicefit

SETTINGS = {"epochs": 3, "batch_size": 5, "precision": "fp32", "checkpoint": "last", "join": 0.5}
# A batch of one leaves the second process no clip.
CASES = [
    {"method": "gc-lora+lora"},
    {"method": "adalora"},
    {"method": "adapter", "batch_size": 1, "epochs": 1},
]
PROGRAM = """
import json, sys, voicefit
from voicefit.cli import main
from voicefit.training import state
corpus, out, cases = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
for number, settings in enumerate(cases):
    assert voicefit.adapt(corpus, f"{out}/{number}", **settings).record["train_clips"]

def die_at_the_second(*args, choose=state.TrainingState.keep_unless_worse, calls=[]):
    calls.append(args)
    if len(calls) == 2:
        raise KeyboardInterrupt
    choose(*args)
state.TrainingState.keep_unless_worse = die_at_the_second
try:
    voicefit.adapt(corpus, f"{out}/resumed", **cases[0])
except KeyboardInterrupt:
    sys.argv[1:] = ["adapt", corpus, f"--out={out}/resumed", "--json"]
    sys.argv += [f"--set={key}={value}" for key, value in cases[0].items()]
    main()
"""


@pytest.fixture(scope="module")
def group(tiny_base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("group")
    corpus, cases = (
        write_corpus(folder, clips=16),
        [SETTINGS | {"base": tiny_base("whisper-stopping")} | case for case in CASES],
    )
    (folder / "program.py").write_text(PROGRAM)
    with socket.create_server(("127.0.0.1", 0)) as free:
        where = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *where]
    ended = subprocess.run(
        [*torchrun, folder / "program.py", corpus, folder, json.dumps(cases)],
        capture_output=True,
        text=True,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        timeout=900,
    )
    assert ended.stdout, ended.stderr
    return folder, corpus, cases, ended


def weights(run):
    return load_file(next((run / "adapter").glob("*.safetensors")))


@pytest.mark.parametrize("number", range(len(CASES)))
def test_two_processes_train_what_one_does(group, number, tmp_path):
    folder, corpus, cases, _ = group
    alone, together = voicefit.adapt(corpus, tmp_path, **cases[number]), folder / str(number)
    record = json.loads((together / "run.json").read_text())
    assert "in each of 2 processes" in record["device"]
    assert record["losses"] == pytest.approx(alone.record["losses"], rel=1e-4)
    assert record["train_clips"] == alone.record["train_clips"]
    ours, theirs = (torch.cat([w.flatten() for w in weights(run).values()]) for run in (together, tmp_path))
    assert (ours - theirs).norm() < 2e-3 * theirs.norm()


def test_two_processes_resume_to_the_same_weights_and_report_once(group):
    folder, _, _, ended = group
    assert json.loads(ended.stdout)["report"] == str(folder / "resumed" / "report.html")
    assert ended.stderr.count("Resuming after step") == 1
    torch.testing.assert_close(weights(folder / "resumed"), weights(folder / "0"), rtol=0, atol=0)
