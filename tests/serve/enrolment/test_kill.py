"""A real server and a real training process, through kill -9."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

import httpx2
import psutil
import pytest
from serve.enrolling import KEY, Person, is_running, sound, until


@contextmanager
def server(base, folder):
    log, recipe = folder / "server.log", folder / "recipe.toml"
    recipe.write_text("epochs = 6\nbatch_size = 4\nstrength = 0.8\nreplay_share = 0\n")
    options = ["--base", base, "--store", folder / "store", "--port", "0", "--recipe", recipe]
    environment = os.environ | {"VOICEFIT_API_KEY": KEY, "VOICEFIT_CACHE": str(folder / "shared-cache")}
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "voicefit", "serve", *options], stderr=output, env=environment
        )
    try:
        until(lambda: "Listening" in log.read_text() or process.poll() is not None)
        address = re.search(r"http://[\d.:]+", log.read_text())
        assert address, log.read_text()
        with httpx2.Client(base_url=address[0], timeout=600, trust_env=False) as http:
            yield http, psutil.Process(process.pid)
    finally:
        process.kill()
        process.wait()


@pytest.mark.posix("signals")
def test_recordings_and_training_survive_a_killed_server(tiny_base, tmp_path):
    with server(tiny_base(), tmp_path) as (http, process):
        person = Person.enrol(http, tmp_path / "store", "first").read()
        person.ok("POST", "/training")
        until(lambda: list(person.job.run.glob("*/checkpoint.safetensors")) or person.state["result"])
        (child,) = process.children()
        child.suspend()  # so that it cannot finish first
        assert "VOICEFIT_API_KEY" not in child.environ()
        last = person.record("The last take.", sound(99)).json()
        kept = person.call("GET", f"/recordings/{last['id']}").content
    child.resume()
    until(lambda: not is_running(child.pid))
    assert not person.job.outcome_file.exists()

    with server(tiny_base(), tmp_path) as (person.http, _):
        assert (len(person.takes), person.takes[-1]) == (51, last)
        assert person.call("GET", f"/recordings/{last['id']}").content == kept
        result = person.result()
        assert result["error"] is None
        assert len(result["comparison"]["sentences"]) == 15
        fewer_errors = result["comparison"]["after"] < result["comparison"]["before"]
        assert (result["kept_as"], person.state["version"]) == (1, 1 if fewer_errors else None)
    assert "Resuming after step" in (person.folder / "training.log").read_text()
    assert {path.name for path in (tmp_path / "shared-cache").iterdir()} == {"digests"}  # of the base alone
    assert "last take" not in (tmp_path / "server.log").read_text()
