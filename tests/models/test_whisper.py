"""Our Whisper path against stock Transformers, and the short window against the 30 s one."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from safetensors.torch import save_file
from tiny.adapters import write_adapter
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration, WhisperProcessor

from voicefit.corpus import load_audio, read_corpus
from voicefit.errors import VoicefitError
from voicefit.models import DecodeOptions, Example, choose_compute, load_model
from voicefit.models.whisper import encoder
from voicefit.models.whisper.encoder import mel_filters
from voicefit.recipe import Window

FP32 = choose_compute("cpu", "fp32")
TINY = "openai/whisper-tiny"


def stock(name, clips):
    processor = WhisperProcessor.from_pretrained(name)
    features = processor.feature_extractor(clips, sampling_rate=16000, return_tensors="pt").input_features
    return WhisperForConditionalGeneration.from_pretrained(name), processor.tokenizer, features


@pytest.mark.parametrize("duration_s", [0.013, 1.234, 29.99, 30])
@pytest.mark.parametrize("variant", ["whisper", "whisper-en", "whisper-v3"])
def test_the_full_window_gives_the_stock_loss(variant, duration_s, tiny_base):
    clip = tiny.babble(duration_s)
    network, tokenizer, features = stock(tiny_base(variant), [clip])
    names = ["startoftranscript", *([] if variant == "whisper-en" else ["nl", "transcribe"]), "notimestamps"]
    prompt = tokenizer.convert_tokens_to_ids([f"<|{name}|>" for name in names])
    labels = [*tokenizer.encode(" Één kat.", add_special_tokens=False), tokenizer.eos_token_id]
    logits = network(features, decoder_input_ids=torch.tensor([prompt + labels[:-1]])).logits[
        0, len(prompt) - 1 :
    ]
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor(labels), reduction="sum")
    example = Example(clip, "Één kat.", "en" if variant == "whisper-en" else "nl")
    torch.testing.assert_close(load_model(tiny_base(variant), FP32).loss([example])[0], expected.detach())


@torch.no_grad()
def test_a_prompt_is_stock_whispers_previous_text(tiny_base):
    clip, model = tiny.babble(0.1), load_model(tiny_base(), FP32)
    model.tokens.decode = lambda ids: " ".join(map(str, ids))
    (decoded,) = model.decode([clip], DecodeOptions("en", prompt="Said before."))
    network, tokenizer, features = stock(tiny_base(), [clip])
    before = tokenizer.get_prompt_ids("Said before.").tolist()
    start, written = [*before, *model.tokens.prompt("en")], list(map(int, decoded.text.split()))
    logits = network(features, decoder_input_ids=torch.tensor([start + written])).logits[0]
    logits = logits[len(start) - 1 :, : model.tokens.end + 1]
    logits[:, list(model.tokens.symbols.values())] = -torch.inf
    logits[0, [model.tokens.blank, model.tokens.end]] = -torch.inf
    assert decoded.log_probability == pytest.approx(float(logits.log_softmax(-1).amax(-1).mean()), abs=1e-4)


def test_a_margin_that_reaches_30_s_is_the_full_window(tiny_base):
    base, examples = load_model(tiny_base(), FP32), [Example(tiny.babble(1), "Go.", "en")]
    torch.testing.assert_close(base.view(Window(margin_s=30)).loss(examples), base.loss(examples))
    trained = base.view(Window(training_margin_s=30))
    assert not torch.allclose(trained.loss(examples), base.loss(examples))
    torch.testing.assert_close(trained.forward(trained.collate(examples, training=True)), base.loss(examples))


@torch.no_grad()
def test_a_cut_clip_hears_no_stored_silence_while_its_neighbour_and_its_teacher_do(tiny_base):
    model, clip = load_model(tiny_base(), FP32).view(Window()), tiny.babble(1)
    batch = model.collate(
        [Example(clip, "Go.", "en", cut_window=cut) for cut in (True, False)], training=True
    )
    before = model.forward(batch)
    torch.testing.assert_close(model.forward(batch.for_teacher()), before[1].expand(2))
    silence = model.derived_tensors()
    model.restore_derived(silence | {name: -silence[name] for name in ("values", "output")})
    assert torch.isclose(model.forward(batch), before).tolist() == [True, False]


def test_attention_sinks_stand_for_themselves_and_the_rest_for_all_the_others():
    states = torch.randn(1500, 8, generator=torch.Generator().manual_seed(0))
    states[[3, 700, 1499]] += 20
    kept, log_weights = encoder._kept_positions(states, Window(sinks=2))
    assert kept[log_weights == 0].tolist() == [700, 1499]
    assert log_weights.exp().sum().item() == pytest.approx(1500)
    assert kept.tolist() == sorted(set(kept.tolist()))


def test_stored_silence_stands_in_for_the_padding(tiny_base, monkeypatch):
    """For a clip that is itself that silence, and with every position kept, the short window is exact."""
    monkeypatch.setattr(encoder, "_SILENT_MEL", -1.5)
    base, examples = load_model(tiny_base(), FP32), [Example(np.zeros(9000, np.float32), "Go.", "en")]
    torch.testing.assert_close(base.view(Window(stride=1)).loss(examples), base.loss(examples))


def test_a_control_token_typed_in_a_transcript_stays_text(tiny_base):
    tokens = load_model(tiny_base(), FP32).tokens
    ids = tokens.encode("a <|endoftext|> <|nl|>")
    assert max(ids) < tokens.end
    assert tokens.decode(ids) == " a <|endoftext|> <|nl|>"


def test_an_adapter_may_write_the_symbols_it_was_taught(tiny_base):
    base = load_model(tiny_base(), FP32)
    assert base.vocabulary_for(["No tags."]) is None
    assert base.vocabulary_for(["So [cough] yes."]) == ("[", "]")
    bias = torch.zeros(base.network.config.vocab_size)
    bias[base.tokens.symbols["["]] = 100
    base.network.proj_out.bias = torch.nn.Parameter(bias, requires_grad=False)
    for vocabulary, writes in [(None, False), (("[",), True)]:
        text = base.view(Window(), vocabulary).decode([tiny.babble(0.3)], DecodeOptions("en"))[0].text
        assert ("[" in text) is writes


@pytest.mark.parametrize(("variant", "language"), [("whisper", "yue"), ("whisper-en", "nl")])
def test_a_language_that_the_base_lacks_is_refused(variant, language, tiny_base):
    with pytest.raises(VoicefitError, match=f"does not know the language '{language}'.*en"):
        load_model(tiny_base(variant), FP32).check_options(DecodeOptions(language))


@pytest.fixture(scope="module")
def children(data):
    rows = read_corpus(data / "speechocean762" / "children-train.jsonl").utterances[::29]
    return [load_audio(row) for row in rows]


@pytest.mark.real
@pytest.mark.parametrize(("name", "beam_size"), [(TINY, 1), (TINY, 3), (f"{TINY}.en", 1)])
def test_real_weights_give_the_stock_text(name, beam_size, children):
    network, tokenizer, features = stock(name, children[:3])
    tokens = network.generate(
        features, num_beams=beam_size, **({} if name.endswith(".en") else {"language": "en"})
    )
    expected = [text.strip() for text in tokenizer.batch_decode(tokens, skip_special_tokens=True)]
    assert [
        each.text for each in load_model(name, FP32).decode(children[:3], DecodeOptions("en", beam_size))
    ] == expected


@pytest.mark.real
@pytest.mark.parametrize("beam_size", [1, 4])
def test_real_transcripts_do_not_depend_on_their_batch(beam_size, children):
    model, options = load_model(TINY).view(Window()), DecodeOptions("en", beam_size)
    children = children[beam_size % 2 :: 2]
    assert [each.text for each in model.decode(children, options)] == [
        model.decode([clip], options)[0].text for clip in children
    ]


@pytest.mark.real
@pytest.mark.parametrize(
    ("corpus", "language"), [("digits/train.csv", "en"), ("dutch-one-speaker/train.jsonl", "nl")]
)
def test_the_language_is_found_from_sound_and_text(corpus, language, data):
    examples = [Example(load_audio(row), row.text) for row in read_corpus(data / corpus).utterances[::200]]
    assert load_model(TINY).detect_language(examples) == language


@pytest.mark.parametrize("bins", [80, 128])
def test_the_mel_filters_are_the_stock_extractors(bins):
    stock = torch.from_numpy(WhisperFeatureExtractor(feature_size=bins).mel_filters).float().T
    torch.testing.assert_close(mel_filters(bins), stock, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("layout", ["shards", "bin", "no head", "no tokenizer.json"])
def test_a_base_is_the_same_in_each_layout_that_transformers_has_saved(layout, tiny_base, tmp_path):
    folder = shutil.copytree(tiny_base(), tmp_path / "base")
    stock = WhisperForConditionalGeneration.from_pretrained(folder)
    if layout == "no tokenizer.json":
        tokenizer = json.loads((folder / "tokenizer.json").read_text())
        (folder / "tokenizer.json").unlink()
        (folder / "vocab.json").write_text(json.dumps(tokenizer["model"]["vocab"]))
        (folder / "merges.txt").write_text("#version: 0.2\n")
    else:
        (folder / "model.safetensors").unlink()
    if layout == "shards":
        stock.save_pretrained(folder, max_shard_size="100KB")
    elif layout == "bin":
        torch.save(stock.state_dict(), folder / "pytorch_model.bin")
    elif layout == "no head":
        save_file(stock.model.state_dict(), folder / "model.safetensors")
    examples = [Example(tiny.babble(0.5), "Één keer.", "nl")]
    ours, usual = load_model(str(folder), FP32), load_model(tiny_base(), FP32)
    assert ours.identity.digest == usual.identity.digest
    assert ours.loss(examples) == usual.loss(examples)


def test_weights_that_change_in_place_are_another_base(tiny_base, tmp_path):
    folder = shutil.copytree(tiny_base(), tmp_path / "base")
    first, again = (load_model(str(folder), FP32).identity.digest for _ in range(2))
    shutil.copyfile(Path(tiny_base(seed=1)) / "model.safetensors", folder / "model.safetensors")
    assert first == again != load_model(str(folder), FP32).identity.digest


def test_transcribing_with_lora_imports_neither_transformers_nor_peft(tiny_base, tmp_path):
    adapter = write_adapter(tiny_base(), tmp_path / "adapter", "gc-lora+lora")
    program = (
        "import os, sys, numpy, voicefit; before = dict(os.environ);"
        "voicefit.Recognizer(adapter=sys.argv[1]).transcribe(numpy.sin(numpy.arange(4e3)), sampling_rate=16000);"
        "print(sorted({'transformers', 'peft', 'torch._dynamo'} & sys.modules.keys()), before == dict(os.environ))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, adapter], text=True) == "[] True\n"
