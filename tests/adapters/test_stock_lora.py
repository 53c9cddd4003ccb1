"""A LoRA of stock PEFT's gives PEFT's own output, or is refused by name."""

import json
import pickle
import shutil

import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file
from tiny.adapters import base_at, train_briefly
from tiny.corpus import contents
from tiny.stock_lora import in_peft, write_stock_lora
from transformers import WhisperFeatureExtractor
from typer.testing import CliRunner

from voicefit import Recognizer, VoicefitError
from voicefit.adapted_model import load_adapter, save_adapter
from voicefit.cli import app
from voicefit.models import DecodeOptions, DecodeRequest, Example
from voicefit.models.batching import decode_all
from voicefit.recipe import Recipe
from voicefit.runs.start import Start
from voicefit.store.card import read_card
from voicefit.store.library import Library

pytestmark = pytest.mark.filterwarnings("ignore:::peft")
EXAMPLE = Example(tiny.babble(0.9), "a cat", "en")
PATTERNS = {"rank_pattern": {"v_proj": 2, r"0\.fc1": 6}, "alpha_pattern": {r"^model\.decoder.*q_proj": 20}}
EVERYTHING = {
    "target_modules": ["q_proj", "fc1", "conv2"],
    "modules_to_save": ["final_layer_norm"],
    "bias": "lora_only",
    "use_dora": True,
}
SHAPES = {
    "plain": {"task_type": "SEQ_2_SEQ_LM", "lora_dropout": 0.05},
    "all linear": {"target_modules": "all-linear"},
    "some layers": {
        "target_modules": r".*decoder.*_attn\.[kv]_proj",
        "exclude_modules": ["1.self_attn.k_proj"],
    },
    "patterns": {"target_modules": ["q_proj", "v_proj", "fc1"], **PATTERNS},
    "rsLoRA": {"use_rslora": True, **PATTERNS},
    "DoRA": {"use_dora": True, "use_rslora": True, **PATTERNS},
    "convolutions": {"target_modules": ["conv1", "conv2"]},
    "head": {"target_modules": ["q_proj", "proj_out"]},
    "embedding": {"target_modules": ["q_proj", "embed_tokens"]},
    "saved head": {"modules_to_save": ["proj_out"]},
    "saved modules": {"modules_to_save": ["embed_tokens", "conv1", "layer_norm", "fc2"]},
    "biases": {"bias": "all", "modules_to_save": ["fc1"]},
    "everything": EVERYTHING,
}


@torch.no_grad()
def loss_in_peft(base, adapter):
    tokens = base_at(base).tokens
    prompt, text = tokens.prompt("en"), tokens.encode(EXAMPLE.text)
    heard = WhisperFeatureExtractor.from_pretrained(base)(
        EXAMPLE.samples, sampling_rate=16000, return_tensors="pt"
    )
    model = in_peft(base, adapter)
    # Transformers asks a convolution for its stride, which PEFT's wrapper lacks.
    has_convolution = "conv2" in model.active_peft_config.target_modules
    model = model.merge_and_unload() if has_convolution else model.get_base_model()
    logits = model(heard.input_features, decoder_input_ids=torch.tensor([prompt + text])).logits[0]
    labels = torch.tensor([*text, tokens.end])
    return float(torch.nn.functional.cross_entropy(logits[len(prompt) - 1 :], labels, reduction="sum"))


@torch.no_grad()
def loss(model):
    return float(model.loss([EXAMPLE]))


def loaded(base, adapter):
    return load_adapter(base_at(base), adapter)[0]


@pytest.fixture(scope="module")
def stock(tiny_base, tmp_path_factory):
    return write_stock_lora(tiny_base(), tmp_path_factory.mktemp("stock"), **EVERYTHING)


@pytest.fixture
def copy(stock, tmp_path):
    return shutil.copytree(stock, tmp_path / "copy")


def configure(adapter, **changes):
    path = adapter / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("shape", SHAPES)
def test_whisper_computes_what_peft_does_alone_and_beside_its_base(shape, tiny_base, tmp_path):
    base = base_at(tiny_base())
    before = loss(base)  # which also packs its layers
    adapted = loaded(tiny_base(), write_stock_lora(tiny_base(), tmp_path, **SHAPES[shape]))
    assert loss(adapted.model) == pytest.approx(loss_in_peft(tiny_base(), tmp_path), rel=1e-5)
    assert loss(adapted.model) != pytest.approx(before, rel=1e-4)
    assert loss(base) == before
    if shape in ("head", "biases", "patterns"):
        requests = [
            DecodeRequest(m, EXAMPLE.samples[:4000], DecodeOptions("en")) for m in (base, adapted.model)
        ]
        alone = [decode_all([request])[0].log_probability for request in requests]
        assert [each.log_probability for each in decode_all(requests)] == pytest.approx(alone, rel=1e-4)


@pytest.mark.parametrize("family", ["wav2vec2", "parakeet-ctc", "parakeet-tdt", "qwen3-asr"])
def test_other_families_compute_what_pefts_merged_model_does(family, tiny_base, tmp_path):
    base, adapter = tiny_base(family), tmp_path / "adapter"
    targets = ["q_proj", "projection", "intermediate_dense"] if family == "wav2vec2" else "all-linear"
    write_stock_lora(base, adapter, 0.03, target_modules=targets, bias="all", modules_to_save=["norm"])
    merged = shutil.copytree(base, tmp_path / "merged")
    in_peft(base, adapter).merge_and_unload().save_pretrained(merged)
    assert loss(base_at(base)) != pytest.approx(loss(base_at(str(merged))), rel=1e-3)
    assert loss(loaded(base, adapter).model) == pytest.approx(loss(base_at(str(merged))), rel=1e-4)


def test_it_decodes_on_the_full_window_and_its_folder_is_left_alone(stock):
    before = contents(stock)
    assert Recognizer(adapter=stock).model.window.kind == "full"
    assert contents(stock) == before


def test_it_trains_on_and_scales_and_peft_loads_the_result(stock, tiny_base, tmp_path):
    base, start = base_at(tiny_base()), Start.continuing(Recipe(precision="fp32"), stock)
    adapted = start.adapted(base, [EXAMPLE.text], steps=8)
    first = loss(adapted.model)
    assert first == pytest.approx(loss_in_peft(tiny_base(), stock), rel=1e-5)
    with adapted.scaled(1e-6):
        assert loss(adapted.model) == pytest.approx(loss(base), rel=1e-4)
    assert loss(adapted.model) == first
    train_briefly(adapted, [EXAMPLE])
    assert loss(adapted.model) < first
    adapted.scale(0.7)
    save_adapter(adapted, tmp_path / "next", "en", {}, "", 0.7)
    for again in (
        loss(loaded(tiny_base(), tmp_path / "next").model),
        loss_in_peft(tiny_base(), tmp_path / "next"),
    ):
        assert again == pytest.approx(loss(adapted.model), rel=1e-5)
    assert not any(tiny_base().encode() in path.read_bytes() for path in (tmp_path / "next").iterdir())


def test_it_merges_unless_it_parts_tied_weights(stock, tiny_base, tmp_path):
    adapted, view = loaded(tiny_base(), stock), base_at(tiny_base()).view()
    view.network.load_state_dict(
        {k: v.clone() for k, v in adapted.merged().items()}, strict=False, assign=True
    )
    assert loss(view) == pytest.approx(loss(adapted.model), rel=1e-5)
    head = write_stock_lora(tiny_base(), tmp_path / "head", modules_to_save=["proj_out"])
    with pytest.raises(VoicefitError, match=r"changes proj_out\.weight and not model\.decoder\.embed_tokens"):
        loaded(tiny_base(), head).merged()


def test_a_store_takes_it_with_a_card_for_its_base(stock, tiny_base, tmp_path):
    result = CliRunner().invoke(app, ["adapters", "add", "anna", str(stock), "--store", str(tmp_path)])
    assert result.exit_code == 0, result.exception
    kept = Library(tmp_path).live("anna").folder
    assert read_card(kept).base.digest == base_at(tiny_base()).identity.digest
    assert loss(loaded(tiny_base(), kept).model) == loss(loaded(tiny_base(), stock).model)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"peft_type": "IA3"}, "type 'IA3'"),
        ({"init_lora_weights": "pissa_niter_4"}, "init_lora_weights='pissa_niter_4'"),
        ({"lora_bias": True}, "sets lora_bias"),
        ({"layer_replication": [[0, 2]]}, "sets layer_replication"),
        ({"of_a_later_release": 1}, "sets of_a_later_release"),
        ({"r": "many"}, "bad value for r"),
        ({"r": 5}, "rank of .* is not 5"),
        ({"use_dora": False}, "not those that its configuration describes"),
        ({"target_modules": ["fc1"]}, "not those that its configuration describes"),
        ({"rank_pattern": {"(": 1}}, "cannot be used"),
        ({"base_model_name_or_path": None}, "names no base. Give --base"),
    ],
)
def test_a_configuration_that_cannot_be_honoured_is_named(copy, changes, message):
    configure(copy, **changes)
    with pytest.raises(VoicefitError, match=message):
        Recognizer(adapter=copy)


def test_a_base_that_it_was_not_made_for_is_refused(copy, tiny_base):
    with pytest.raises(VoicefitError, match="was made for"):
        Recognizer(tiny_base(seed=1), copy)
    configure(copy, base_model_name_or_path="/a/folder/on/another/machine")
    Recognizer(tiny_base(), copy)
    with pytest.raises(VoicefitError, match="no such weight"):
        Recognizer(tiny_base("wav2vec2"), copy)
    weights = copy / "adapter_model.safetensors"
    save_file(load_file(weights) | {"base_model.model.proj_out.weight": torch.ones(7, 3)}, copy / "new")
    (copy / "new").replace(weights)
    with pytest.raises(VoicefitError, match=r"changes proj_out\.weight.*changed the vocabulary"):
        Recognizer(tiny_base(), copy)


def test_a_pickle_is_never_opened(copy):
    class Trace:
        def __reduce__(self):
            return open, (str(copy / "opened"), "w")

    (copy / "adapter_model.safetensors").unlink()
    (copy / "adapter_model.bin").write_bytes(pickle.dumps(Trace()))
    with pytest.raises(VoicefitError, match=r"adapter_model\.bin, a pickle"):
        Recognizer(adapter=copy)
    assert not (copy / "opened").exists()
