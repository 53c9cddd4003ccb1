"""Keys, tokens, hosts, origins, limits, and what logs and metrics hold."""

import logging
import os
import re
import signal
import subprocess
import sys

import httpx2
import pytest
from playwright.sync_api import sync_playwright
from tiny import babble
from tiny.adapters import write_adapter
from tiny.server import CLIP, KEY, serving, wait_until, wav

from voicefit import VoicefitError
from voicefit.serve.access import check_origins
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
        tiny_base(),
        tmp_path_factory.mktemp("store"),
        limits=LIMITS,
        hosts=["voice.test"],
        origins=["App://Dictation/", "https://notes.test:443"],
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
        ({"Origin": "app://dictation.other"}, 403),
        ({"Origin": "http://notes.test"}, 403),
        ({"Host": "other.test", "Origin": "https://notes.test"}, 403),
    ],
)
def test_other_hosts_and_origins_get_nothing(served, headers, status):
    headers = {name: value.replace("PORT", str(served.port)) for name, value in headers.items()}
    for path in ("/health", "/v1/models"):
        reply = served.http.get(path, headers=headers)
        assert reply.status_code == status
        assert not any(name.startswith("access-control") for name in reply.headers)
        assert "default-src 'self'" in reply.headers["Content-Security-Policy"]


@pytest.mark.parametrize("origin", ["app://dictation", "https://notes.test"])
def test_a_named_origin_gets_cors_on_every_reply_and_still_needs_the_key(served, origin):
    path, asking = "/v1/audio/transcriptions", {"Origin": origin, "Authorization": ""}
    wishes = {"Method": "POST", "Headers": "authorization,x-stainless-os", "Private-Network": "true"}
    preflight = asking | {f"Access-Control-Request-{name}": value for name, value in wishes.items()}
    form = {"data": {"model": "first-voice"}, "files": {"file": CLIP}}
    replies = [
        served.http.options(path, headers=preflight),
        served.http.post(path, headers={"Origin": origin}, **form),
        served.http.post(path, headers=asking, **form),
        served.http.post(path, headers={"Origin": origin}, content=bytes(LIMITS.body_bytes + 1)),
    ]
    assert [reply.status_code for reply in replies] == [200, 200, 401, 413]
    assert {reply.headers["Access-Control-Allow-Origin"] for reply in replies} == {origin}
    assert replies[0].headers["Access-Control-Allow-Headers"] == wishes["Headers"]
    assert not any("Access-Control-Allow-Credentials" in reply.headers for reply in replies)
    assert served.http.options(path, headers=preflight | {"Origin": "null"}).status_code == 403


@pytest.mark.parametrize("origin", ["*", "https://*.test", "notes.test", "https://notes.test/page", ""])
def test_only_an_origin_can_be_allowed(origin):
    with pytest.raises(VoicefitError, match="is not an origin"):
        check_origins([origin])


def test_a_page_from_a_file_reads_text_and_warning_only_once_null_is_allowed(
    chromium, served, tiny_base, tmp_path, caplog
):
    """That is how Chromium loads an Electron app's window."""
    dictate = """async ([port, key, model, bytes]) => {
        const body = new FormData(), headers = {Authorization: `Bearer ${key}`};
        body.append("file", new Blob([new Uint8Array(bytes)]), "audio.wav");
        body.append("model", model);
        body.append("include[]", "logprobs");
        return fetch(`http://127.0.0.1:${port}/v1/audio/transcriptions`, {method: "POST", body, headers}).then(
            async reply => [(await reply.json()).text, reply.headers.get("Voicefit-Warning")], () => "refused");
    }"""
    (tmp_path / "app.html").write_text("<title>App</title>")
    with (
        serving(tiny_base(), tmp_path / "store", origins=["null"]) as allowing,
        sync_playwright() as playwright,
    ):
        flags = ["--disable-background-networking", "--disable-component-update"]
        page, base = (
            playwright.chromium.launch(executable_path=chromium, args=flags).new_page(),
            served.context.base,
        )
        page.goto((tmp_path / "app.html").as_uri())
        text, warning = page.evaluate(dictate, [allowing.port, KEY, base, list(CLIP)])
        assert text == allowing.text(base) and "include left out" in warning
        assert page.evaluate(dictate, [served.port, KEY, base, list(CLIP)]) == "refused"
    assert "--allow-origin null" in caplog.text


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

    monkeypatch.setattr(served.context, "preferences_of", fail)
    assert served.post("first-voice").status_code == 500
    metrics = served.http.get("/metrics").text
    assert 'voicefit_requests_total{route="/v1/audio/transcriptions",status="200"}' in metrics
    assert "RuntimeError" in caplog.text and "/v1/adapters/{name} 200" in caplog.text
    for secret in (text, token, KEY, "private", "first-voice"):
        assert secret not in caplog.text + metrics


@pytest.mark.posix("signals")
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
