"""Adapters from a mock of the hub, and what ours give to the hub and to PEFT."""

import json
import shutil
from pathlib import Path

import peft
import pytest
import torch
from huggingface_hub import ModelCard, constants, hf_hub_download
from tiny.adapters import write_adapter
from tiny.corpus import TEXTS, contents, read_rows, write_corpus, write_rows
from tiny.hub import COMMIT, NAME, mock_hub
from tiny.stock_lora import in_peft, write_stock_lora
from transformers.utils.hub import hf_api
from typer.testing import CliRunner

import voicefit
from voicefit import Recognizer, VoicefitError
from voicefit.cli import app
from voicefit.store.card import read_card
from voicefit.store.hub import find_adapter


@pytest.fixture
def hub(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    with mock_hub({}, tmp_path / "cache", monkeypatch) as server:
        yield server


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("annas-folder"), "annas-clips", clips=8)


def go_offline(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def test_transformers_uses_the_mock_and_later_tests_do_not(tmp_path):
    """Or each of their downloads would retry a closed port for a minute."""
    with pytest.MonkeyPatch.context() as patch, mock_hub({}, tmp_path, patch) as server:
        assert hf_api().endpoint == server.url
    assert hf_api().endpoint == constants.ENDPOINT != server.url


@pytest.mark.parametrize("kind", ["lora", "gc-lora", "stock"])
def test_an_adapter_is_fetched_once_with_only_its_own_files(hub, kind, tiny_base, tmp_path):
    if kind == "stock":
        folder = write_stock_lora(tiny_base(), tmp_path / "adapter")
    else:
        folder = write_adapter(tiny_base(), tmp_path / "adapter", kind)
    hub.files = contents(folder) | {"training_args.bin": b"a pickle"}
    assert Recognizer(adapter=NAME).card == Recognizer(adapter=folder).card
    hub.asked.clear()
    for name in (NAME, f"{NAME}@{COMMIT}", f"hf://{NAME}"):
        assert contents(find_adapter(name)).keys() == contents(folder).keys() - {"README.md"}
    assert hub.asked == []


def test_what_peft_downloaded_works_offline(hub, tiny_base, tmp_path, monkeypatch):
    hub.files = contents(write_stock_lora(tiny_base(), tmp_path / "stock"))
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        hf_hub_download(NAME, name)
    go_offline(monkeypatch)
    assert Recognizer(adapter=NAME).card.plan.rank == 4


def test_every_command_takes_one(hub, tiny_base, tmp_path, corpus):
    hub.files = contents(
        write_stock_lora(tiny_base("wav2vec2"), tmp_path / "stock", modules_to_save=["lm_head"])
    )
    for words in (
        ["transcribe", corpus.with_name("annas-clips-0.wav"), "--adapter", NAME],
        ["evaluate", corpus, "--adapter", NAME],
        ["rescale", NAME, "--strength", "0.5", "--out", "weaker"],
        ["export", NAME, "--to", "transformers", "--out", "merged", "--samples", corpus],
        ["adapters", "add", "anna", NAME, "--store", "voices"],
    ):
        result = CliRunner().invoke(app, list(map(str, words)))
        assert result.exit_code == 0, (words, result.exception)
    settings = {"epochs": 1, "strength": 0.8}
    run = voicefit.adapt(corpus, "run", from_adapter=NAME, **settings)
    assert read_card(run.adapter).plan == read_card(tmp_path / "stock").plan
    assert "| Base | Starting adapter | Adapted |" in (run.adapter / "README.md").read_text()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"config.json": b"{}"}, "give it as --base"),
        ({"adapter_config.json": b"{}", "adapter_model.bin": b""}, "a pickle"),
        ({"voicefit.json": b"[]"}, "not a valid card"),
    ],
)
def test_a_repository_that_is_no_adapter_is_named(hub, files, message):
    hub.files = files
    with pytest.raises(VoicefitError, match=message):
        Recognizer(adapter=NAME)
    with pytest.raises(
        VoicefitError, match="The adapter 'example/other' is not a folder, and could not be fetched"
    ):
        Recognizer(adapter="example/other")


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("runs/ana", "Did you mean runs/anna"),
        ("run/anna", "Did you mean runs/anna"),
        ("runs/berta", "give hf://runs/berta"),
        ("./berta/adapter", "Check the path"),
        ("other/berta/adapter", "Check the path"),
        ("berta/adapter", "give hf://berta/adapter"),
        ("berta", "Check the path"),
        ("~/berta-has-no-such-folder", "Check the path"),
        ("Berta Berg/adapter", "Check the path"),
    ],
)
def test_a_mistyped_path_is_not_sent_to_the_hub(hub, name, hint):
    Path("runs/anna").mkdir(parents=True)
    error = CliRunner().invoke(app, ["rescale", name, "--strength", "0.5", "--out", "weaker"]).exception
    assert isinstance(error, VoicefitError) and hint in str(error)
    with pytest.raises(VoicefitError, match="no adapter folder"):
        find_adapter(Path(NAME))
    assert hub.asked == []


@pytest.mark.parametrize(
    ("family", "method"), [("whisper", "lora"), ("whisper", "dora"), ("wav2vec2", "lora")]
)
def test_auto_peft_model_loads_ours_as_its_model_card_says(
    hub, family, method, tiny_base, tmp_path, monkeypatch
):
    hub.files = contents(tiny_base(family))
    monkeypatch.setattr("tiny.adapters.base_at", lambda name: Recognizer(name, precision="fp32").model)
    ours = write_adapter(NAME, tmp_path / "adapter", method)
    go_offline(monkeypatch)
    card, found = ModelCard.load(ours / "README.md"), {}
    assert (card.data.base_model, card.data.language, card.data.library_name) == (NAME, ["en"], "peft")
    exec(card.text.partition("```python")[2].partition("```")[0].replace("ADAPTER", str(ours)), found)
    assert isinstance(found["model"], peft.PeftModel)
    torch.testing.assert_close(found["model"].state_dict(), in_peft(tiny_base(family), ours).state_dict())


def test_the_model_card_has_the_results_and_nothing_private(corpus, tiny_base, tmp_path):
    general = write_corpus(tmp_path, "annas-friends", clips=2, speakers=1, seed=1)
    write_rows(general, [row | {"labelled_by": "teacher", "confidence": 1} for row in read_rows(general)])
    base = shutil.copytree(tiny_base("wav2vec2"), tmp_path / "annas-base")
    choice = {"budget": "5s", "strategy": "metadata", "where": "speaker != 'anna'"}
    settings = {"base": base, "epochs": 1, "strength": 0.8, "select": choice}
    run = voicefit.adapt(corpus, tmp_path / "annas-run", retain=general, **settings)
    card = ModelCard.load(run.adapter / "README.md")
    record = json.loads((tmp_path / "annas-run" / "run.json").read_text())
    starts = (f"Test | {record['base']['utterances']}", "General speech | 2")
    for start, each in zip(starts, record["sets"], strict=True):
        rates = f"{each['base']['wer']:.1%} | {each['adapted']['wer']:.1%}"
        assert f"| {start} | WER | {rates} |" in card.text
    assert "2 of the 2 general speech texts were model-labelled" in card.text
    assert card.data.base_model is None  # the hub would refuse a folder's name
    for private in ("anna", str(tmp_path), tiny_base("wav2vec2"), *(text for text in TEXTS if " " in text)):
        for shared in (path for path in run.adapter.iterdir() if path.suffix != ".safetensors"):
            assert private.lower() not in shared.read_text().lower()
    for overwrite in (False, True):
        weaker = voicefit.rescale(run.adapter, 0.5, tmp_path / "weaker", overwrite=overwrite)
    text = (weaker / "README.md").read_text()
    assert "0.5 of the trained change" in text and "no verdict" in text and "WER" not in text


def test_a_runs_path_given_in_the_wrong_folder_is_not_sent_to_the_hub(hub):
    with pytest.raises(VoicefitError, match="no adapter folder runs/anna"):
        find_adapter("runs/anna")
    assert hub.asked == []
