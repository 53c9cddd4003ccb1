"""From a language's name to each base's own code, and bases that are set to one language."""

import json
import re
import shutil
from pathlib import Path

import pytest
import tiny
import torch
from safetensors.torch import save_file
from tiny import wav2vec2, whisper
from tiny.adapters import base_at, write_adapter
from tiny.corpus import write_corpus
from tiny.server import serving
from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2ForCTC
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

import voicefit
from voicefit import Recognizer, VoicefitError
from voicefit.models import Example, load_model
from voicefit.text.languages import language_code, spelling_in

CLIP = tiny.babble(0.5)
NAMES = {
    "en": "Singaporean English; Indian English; Irish English; non-native English; UK-English; English India; "
    "Dutch-accented English; English (Singapore); en_US.UTF-8; en (US)",
    "nl": "Belgian Dutch; Dutch (Belgium); Flemish; Dutch language; nld",
    "fr": "French Canadian; français",
    "nn": "Norwegian (Nynorsk)",
    "gsw": "Swiss German",
}


@pytest.mark.parametrize("code", NAMES)
def test_a_variety_of_a_language_is_that_language(code):
    assert dict.fromkeys(NAMES[code].split("; "), code) == {
        name: language_code(name) for name in NAMES[code].split("; ")
    }


@pytest.mark.parametrize("name", ["singaporean", "indian", "irish accent", "turkish german"])
def test_no_language_is_guessed_from_part_of_a_name(name):
    assert language_code(name) == name


def test_every_language_of_whisper_is_found_by_its_name_and_its_standard_code():
    asked = TO_LANGUAGE_CODE | {code: code for code in LANGUAGES}
    asked |= {
        "nb": "no",
        "nb-NO": "no",
        "nob": "no",
        "Bokmål": "no",
        "fil": "tl",
        "Filipino": "tl",
        "tgl": "tl",
    }
    asked |= {"jv": "jw", "jav": "jw", "iw": "he", "in-ID": "id"}
    assert {name: spelling_in(LANGUAGES, language_code(name)) for name in asked} == asked


def test_a_standard_code_gives_whispers_token_in_an_export_too(tmp_path):
    whisper.build(tmp_path / "base", languages=("en", "no"))
    tokens = base_at(str(tmp_path / "base")).tokens
    assert tokens.prompt("nb") == tokens.prompt("no") != tokens.prompt("en")
    adapter = write_adapter(str(tmp_path / "base"), tmp_path / "adapter")
    edit(adapter / "voicefit.json", language="nb")
    voicefit.export(adapter, "transformers", tmp_path / "out", samples=write_corpus(tmp_path, clips=1))
    assert load_model(str(tmp_path / "out")).language == "no"


def test_qwen_takes_either_code_of_filipino(tiny_base):
    tokens = base_at(tiny_base("qwen3-asr")).tokens
    assert tokens.tag("tl") == tokens.tag("fil") != tokens.tag("en")


def edit(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


EN, NL, TRANSCRIBE = 258, 259, 262


@pytest.mark.parametrize(
    ("generation", "config", "language"),
    [
        ({"language": "<|nl|>"}, {}, "nl"),
        ({"language": "Dutch", "task": "transcribe"}, {}, "nl"),
        ({"language": "nl", "_from_model_config": True, "forced_decoder_ids": [[1, EN]]}, {}, "nl"),
        ({"forced_decoder_ids": [[1, NL], [2, TRANSCRIBE]]}, {}, "nl"),
        ({}, {"forced_decoder_ids": [[1, NL], [2, TRANSCRIBE]]}, "nl"),
        ({"task": "transcribe", "forced_decoder_ids": [[1, NL]]}, {}, None),
        # As OpenAI's multilingual bases have it.
        ({"forced_decoder_ids": [[1, None], [2, TRANSCRIBE]]}, {"forced_decoder_ids": [[1, EN]]}, None),
        ({}, {"forced_decoder_ids": [[1, EN]]}, None),
    ],
)
def test_a_whispers_own_language_is_read_wherever_it_is_set(
    generation, config, language, tiny_base, tmp_path
):
    shutil.copytree(tiny_base(), tmp_path, dirs_exist_ok=True)
    edit(tmp_path / "generation_config.json", **generation)
    edit(tmp_path / "config.json", **config)
    assert load_model(str(tmp_path)).language == language


def test_a_bases_own_language_is_the_default_wherever_none_is_given(tiny_base, tmp_path):
    detected = Recognizer(tiny_base()).transcribe(CLIP).language
    own = "nl" if detected != "nl" else "ja"
    base = str(shutil.copytree(tiny_base(), tmp_path / "base"))
    edit(Path(base, "generation_config.json"), language=own)
    recognizer = Recognizer(base)
    heard = [recognizer.transcribe(CLIP, language=asked).language for asked in (None, "auto", "en")]
    assert heard == [own, detected, "en"]

    corpus = write_corpus(tmp_path, clips=8, language=None)
    rows = voicefit.read_corpus(corpus).utterances[:2]
    assert {transcript.language for transcript in recognizer.transcribe_all(rows)} == {own}
    with serving(base, tmp_path / "store") as served:
        reply = served.post(base, response_format="verbose_json").json()
        assert reply["language"] == LANGUAGES[own]
    run = voicefit.adapt(corpus, tmp_path / "run", base=base, method="gc-lora", epochs=1)
    assert recognizer.with_adapter(run.adapter).card.language == own

    edit(run.adapter / "voicefit.json", language=None)  # as after training on several
    assert recognizer.with_adapter(run.adapter).options().language is None


@pytest.fixture
def mms(tmp_path):
    """Its checkpoint holds the English weights, and the Dutch ones lie beside it."""
    folder = tmp_path / "mms"
    wav2vec2.build(folder, large=True, adapter_attn_dim=4)
    english = json.loads((folder / "vocab.json").read_text())
    (folder / "vocab.json").write_text(json.dumps({"eng": english, "nld": english | {"Ë": len(english)}}))
    Wav2Vec2CTCTokenizer(folder / "vocab.json", target_lang="eng").save_pretrained(folder)
    dutch = Wav2Vec2ForCTC.from_pretrained(folder, vocab_size=len(english) + 1, ignore_mismatched_sizes=True)
    weights = {name: torch.randn_like(weight) for name, weight in dutch._get_adapters().items()}
    save_file(weights, folder / "adapter.nld.safetensors", {"format": "pt"})
    return str(folder)


def test_mms_refuses_a_language_whose_weights_it_does_not_hold(mms, tmp_path):
    recognizer = Recognizer(mms)
    assert recognizer.transcribe(CLIP, language="English").language == "en"
    with pytest.raises(VoicefitError, match="for the language 'en', not for 'nl'"):
        recognizer.transcribe(CLIP, language="nl")
    with pytest.raises(VoicefitError, match="for the language 'en', not for 'nl'"):
        voicefit.adapt(write_corpus(tmp_path, clips=8, language="nl"), tmp_path / "run", base=mms)
    adapter = write_adapter(mms, tmp_path / "adapter", "gc-lora")
    assert recognizer.with_adapter(adapter).transcribe(CLIP, language="nl").language == "nl"


def test_the_manuals_copy_of_mms_runs_that_languages_weights(mms, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "methods.md").read_text().partition("### MMS")[2]
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1].replace("facebook/mms-1b-all", mms), {})
    recognizer = Recognizer("mms-nld", precision="fp32")
    assert recognizer.transcribe(CLIP).language == "nl"
    assert not recognizer.model.unknown_characters("Ë")
    stock, wave = Wav2Vec2ForCTC.from_pretrained(mms), torch.tensor((CLIP - CLIP.mean()) / CLIP.std())
    stock.load_adapter("nld")
    found = recognizer.model.log_probabilities(recognizer.model.encode([Example(CLIP, "")])[0])
    torch.testing.assert_close(found, stock(wave[None]).logits[0].log_softmax(-1), atol=1e-2, rtol=1e-3)
