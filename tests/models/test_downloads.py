"""Fetching a base, from a mock of the hub on loopback."""

import shutil
import signal
import subprocess
import sys

import pytest
from huggingface_hub import constants
from tiny.corpus import contents
from tiny.hub import NAME, mock_hub

from voicefit.errors import VoicefitError
from voicefit.models import checkpoints
from voicefit.models.checkpoints import find_checkpoint

NEEDED = {
    "config.json": b'{"architectures": ["WhisperForConditionalGeneration"]}',
    "model.safetensors.index.json": b'{"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}}',
    "model-1.safetensors": b"first weights",
    "model-2.safetensors": b"second weights",
    "preprocessor_config.json": b"extractor",
    "generation_config.json": b"generation",
    "tokenizer.json": b"tokenizer",
    "tokenizer_config.json": b"its settings",
    "merges.txt": b"merges",
}
UNNEEDED = {
    "pytorch_model.bin": b"a pickle",
    "vocabs/nld.txt": b"one of a thousand",
    "old/config.json": b"{}",
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with mock_hub(NEEDED | UNNEEDED, tmp_path, monkeypatch) as server:
        yield server


def fetched():
    return contents(find_checkpoint(NAME).with_weights().folder)


def test_only_what_is_needed_is_fetched_and_only_once(hub):
    assert [path.name for path in find_checkpoint(NAME).folder.iterdir()] == ["config.json"]
    assert fetched() == NEEDED
    hub.asked.clear()
    assert fetched() == NEEDED
    assert not hub.asked


def test_a_base_with_no_safetensors_gets_its_other_weights(hub):
    hub.files = {name: content for name, content in hub.files.items() if "safetensors" not in name}
    assert "pytorch_model.bin" in fetched()


@pytest.mark.parametrize("lost", NEEDED)
def test_a_download_is_completed_whichever_file_it_was_killed_before(lost, hub):
    (find_checkpoint(NAME).with_weights().folder / lost).resolve().unlink()
    assert fetched() == NEEDED


@pytest.mark.parametrize("has_list", [False, True])
def test_offline_a_whole_base_opens_and_a_partial_one_is_refused(has_list, hub, monkeypatch):
    """Transformers downloads file by file, and so leaves no list of them."""
    folder = find_checkpoint(NAME).with_weights().folder
    if not has_list:
        shutil.rmtree(folder.parents[1] / "trees")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert fetched() == NEEDED
    (folder / "tokenizer.json").resolve().unlink()
    with pytest.raises(VoicefitError, match="Check the connection"):
        fetched()


@pytest.mark.posix("signals")
def test_ctrl_c_stops_a_download_and_the_next_command_completes_it(hub):
    hub.stalls_on = "model-2.safetensors"
    code = (  # as in a terminal, even where this process was told to ignore the signal
        "import runpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        f"runpy.run_path({checkpoints.__file__!r})['find_checkpoint']({NAME!r}).with_weights()"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True) as child:
        try:
            assert hub.stalled.wait(300)
            child.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in child.communicate(timeout=120)[1]
        finally:
            child.kill()
    hub.stalls_on = None
    assert fetched() == NEEDED


@pytest.mark.parametrize("has_config", [False, True])
@pytest.mark.parametrize(
    ("refusal", "message"),
    [
        ((401, "GatedRepo"), "is gated. Accept its terms .* `hf auth login`"),
        ((403, "GatedRepo"), "is gated. Accept its terms .* `hf auth login`"),
        ((401, "RepoNotFound"), "Check its name. If it is private, log in"),
    ],
)
def test_a_model_that_needs_an_account_says_to_log_in(refusal, message, has_config, hub):
    if has_config:
        find_checkpoint(NAME)
    hub.refusal = refusal
    with pytest.raises(VoicefitError, match=message):
        fetched()
