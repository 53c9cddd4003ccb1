"""Keys, tokens, hosts, origins, limits, and what logs and metrics hold."""

import logging
import os
import re
import signal
import subprocess
import sys

import httpx2
import pytest
from tiny import babble
from tiny.adapters import write_adapter
from tiny.server import CLIP, KEY, serving, wait_until, wav

from voicefit.serve.limits import Limits
from voicefit.store.secrets import new_key

LIMITS = Limits(upload_bytes=200_000, audio_s=2, stalled_s=5)
ADMIN = [
    ("GET", "/metrics"),
    ("GET", "/v1/adapters"),
    ("GET", "/v1/adapters/first-voice"),
    ("POST", "/v1/adapters/first-voice"),
    ("POST", "/v1/adapters/first-voice/rollback"),
    ("DELETE", "/v1/adapters/first-voice"),
]
OTHERS = [("POST", "/v1/audio/transcriptions"), ("GET", "/v1/models"), ("GET", "/v1/models/first-voice")]


@pytest.fixture(scope="module")
def served(tiny_base, tmp_path_factory):
    adapter = write_adapter(tiny_base(), tmp_path_factory.mktemp("adapter"), "gc-lora")
    with serving(
        tiny_base(), tmp_path_factory.mktemp("store"), limits=LIMITS, hosts=["voice.test"]
    ) as served:
        for name in ("first-voice", "second-voice"):
            served.context.engine.add(name, adapter)
        yield served


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


@pytest.mark.parametrize(("method", "path"), ADMIN + OTHERS)
def test_nothing_but_health_is_answered_without_the_key(served, method, path):
    for header in ("", "Bearer", "Bearer wrong", f"Basic {KEY}"):
        reply = served.http.request(method, path, headers={"Authorization": header}, params={"key": KEY})
        assert (reply.status_code, reply.json()["error"]["code"]) == (401, "invalid_api_key")
    assert served.http.get("/health", headers={"Authorization": ""}).json() == {"status": "ok"}


def test_a_token_reaches_its_own_adapter_and_the_base_only(served):
    token, base = served.context.access.issue_token("first-voice"), served.context.base
    assert [served.post(model, key=token).status_code for model in ("first-voice", base)] == [200, 200]
    other, nobody = (served.post(model, key=token) for model in ("second-voice", "third-voice"))
    assert (other.status_code, other.text.replace("second", "third")) == (404, nobody.text)
    assert [model.id for model in served.openai(token).models.list()] == [
        served.context.base_id,
        "first-voice",
    ]
    assert served.http.get("/v1/models/second-voice", headers=bearer(token)).status_code == 404
    assert {served.http.request(*route, headers=bearer(token)).status_code for route in ADMIN} == {403}


def test_a_token_ends_when_replaced_or_revoked_and_none_is_stored(served):
    access = served.context.access
    old, new = access.issue_token("first-voice"), access.issue_token("first-voice")
    unused_key = new_key(served.context.root)  # the server was given a key of its own

    def status(secret):
        return served.http.get("/v1/models", headers=bearer(secret)).status_code

    assert (status(old), status(new), status(unused_key)) == (401, 200, 401)
    stored = b"".join(bytes(p) + p.read_bytes() for p in served.context.root.rglob("*") if p.is_file())
    assert not any(secret.encode() in stored for secret in (new, unused_key, KEY))
    access.revoke("first-voice")
    assert status(new) == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:PORT", "Origin": "http://localhost:PORT"}, 200),
        ({"Host": "[::1]:PORT"}, 200),
        ({"Host": "Voice.test", "Origin": "https://voice.test"}, 200),
        ({"Origin": "https://voice.test"}, 200),  # a proxy that rewrites the host
        ({"Host": "other.test:PORT"}, 403),
        ({"Host": "localhost.other.test", "Origin": "http://localhost.other.test"}, 403),
        ({"Host": "other.test@localhost"}, 403),
        ({"Origin": "https://other.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_other_hosts_and_origins_get_nothing(served, headers, status):
    headers = {name: value.replace("PORT", str(served.port)) for name, value in headers.items()}
    for path in ("/health", "/v1/models"):
        reply = served.http.get(path, headers=headers)
        assert reply.status_code == status
        assert not any(name.startswith("access-control") for name in reply.headers)
        assert "default-src 'self'" in reply.headers["Content-Security-Policy"]


def test_too_much_is_refused_by_size_stated_or_not_and_by_length(served):
    assert served.post("first-voice", bytes(LIMITS.upload_bytes + 1)).status_code == 413
    start = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    kind, chunks = (
        {"Content-Type": "multipart/form-data; boundary=x"},
        iter([start, bytes(LIMITS.body_bytes)]),
    )
    assert served.http.post("/v1/audio/transcriptions", content=chunks, headers=kind).status_code == 413
    for duration_s in (2.5, 5):  # the header of the second gives it away
        assert served.post("first-voice", wav(babble(duration_s))).json()["error"]["code"] == "too_long"


def test_a_large_upload_is_refused_before_it_is_sent_and_a_stalled_one_is_dropped(served):
    with served.begin("first-voice", missing=2**21, prompt="x" * 2**21) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    with served.begin("first-voice", missing=100) as connection:
        assert connection.recv(12) == b"HTTP/1.1 408"
    wait_until(lambda: served.metric("queued_requests") == 0)


def test_logs_and_metrics_hold_no_text_names_or_secrets(served, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "voicefit")
    token = served.context.access.issue_token("first-voice")
    text = served.text("first-voice", key=token, prompt="private prompt")
    served.http.get("/v1/adapters/first-voice?private")
    served.http.get("/private")

    def fail(name):
        raise RuntimeError(text)

    monkeypatch.setattr(served.context, "words_for", fail)
    assert served.post("first-voice").status_code == 500
    metrics = served.http.get("/metrics").text
    assert 'voicefit_requests_total{route="/v1/audio/transcriptions",status="200"}' in metrics
    assert "RuntimeError" in caplog.text and "/v1/adapters/{name} 200" in caplog.text
    for secret in (text, token, KEY, "private", "first-voice"):
        assert secret not in caplog.text + metrics


def test_the_command_makes_a_key_binds_loopback_and_keeps_the_store_to_itself(tiny_base, tmp_path):
    store, log = tmp_path / "store", tmp_path / "log"
    command = [
        sys.executable,
        "-m",
        "voicefit",
        "serve",
        "--base",
        tiny_base(),
        "--store",
        store,
        "--port",
        "0",
    ]
    env = {name: value for name, value in os.environ.items() if name != "VOICEFIT_API_KEY"}
    with log.open("w") as file, subprocess.Popen(command, stderr=file, env=env) as server:
        try:
            wait_until(lambda: "Listening" in log.read_text() or server.poll() is not None)
            key, url = re.search(r"once: (\S+)\n.*(http://127\.0\.0\.1:\d+)", log.read_text()).groups()
            with httpx2.Client(base_url=url, timeout=120, trust_env=False) as http:
                form = {"data": {"model": tiny_base()}, "files": {"file": CLIP}}
                assert http.post("/v1/audio/transcriptions", headers=bearer(key), **form).json()["text"]
                assert http.post("/v1/audio/transcriptions", headers=bearer(KEY), **form).status_code == 401
            second = subprocess.run(command, capture_output=True, text=True, env=env)
            assert second.returncode == 1 and "Another server is using" in second.stderr
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0 and "Traceback" not in log.read_text()
