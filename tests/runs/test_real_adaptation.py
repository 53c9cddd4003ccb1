"""What only real weights can show: that the defaults teach, and keep the text usable."""

import json
import os

import pytest
from typer.testing import CliRunner

import voicefit
from voicefit.cli import app
from voicefit.corpus import DEMO_CORPUS, load_audio, read_corpus
from voicefit.models import Example, load_model
from voicefit.models.typography import in_own_typography
from voicefit.recipe import Window
from voicefit.text import normalizer, restyle
from voicefit.text.style import count_marks

pytestmark = pytest.mark.real


def test_one_epoch_on_the_demo_corpus_is_a_proven_gain(tmp_path):
    train, dev, test = (
        read_corpus(DEMO_CORPUS / f"{name}.jsonl").utterances[:clips]
        for name, clips in (("train", None), ("dev", 8), ("test", 40))
    )
    run = voicefit.adapt(train, tmp_path, dev=dev, test=test, base="openai/whisper-tiny", epochs=1)
    assert run.verdict == "better"


@pytest.mark.skipif(
    not os.environ.get("VOICEFIT_SLOW_TESTS"), reason="takes minutes; set VOICEFIT_SLOW_TESTS=1"
)
def test_the_demo_halves_the_errors_and_keeps_its_question_marks(tmp_path):
    result = CliRunner().invoke(app, ["demo", "--out", str(tmp_path), "--json"], catch_exceptions=False)
    record = json.loads(result.stdout)
    assert record["verdict"] == "better"
    assert record["adapted"]["wer"] < record["base"]["wer"] / 2
    marks = record["sets"][0]["marks"]
    assert marks["adapted"]["question_marks"] >= 0.7 * marks["reference"]["question_marks"] > 0


def test_labels_in_capitals_get_back_their_question_marks_and_names():
    corpus = read_corpus(DEMO_CORPUS.with_name("replay_corpus") / "replay.jsonl")
    rows = corpus.utterances[:48]
    bare = restyle([normalizer("default")(row.text).upper() for row in rows], ["en"] * len(rows))
    examples = [Example(load_audio(row), text, "en") for row, text in zip(rows, bare, strict=True)]
    model = load_model("openai/whisper-tiny").view(Window())
    labels = [text for at in range(0, 48, 12) for text in in_own_typography(model, examples[at : at + 12])]
    assert list(map(normalizer("default"), labels)) == list(map(normalizer("default"), bare))
    written, restored = count_marks(row.text for row in rows), count_marks(labels)
    assert count_marks(bare)["commas"] == 0
    least = dict.fromkeys(written, 0.5) | {"commas": 0.4}  # many are optional, and just under half come back
    assert all(least[kind] * written[kind] <= restored[kind] <= 1.5 * written[kind] for kind in written), (
        written,
        restored,
    )
