"""From corpora to the sets and labels that a run trains on."""

import pytest
import tiny
from tiny.corpus import read_rows, write_corpus, write_rows, write_wav

from voicefit.corpus import ReadOptions
from voicefit.models import Decoded, load_model
from voicefit.models.whisper import Whisper
from voicefit.progress import SILENT
from voicefit.recipe import load_recipe
from voicefit.runs.data import prepare, read_corpora
from voicefit.runs.labels import in_base_typography


def prepared(base, paths, **settings):
    return prepare(read_corpora(paths, ReadOptions()), load_model(base), load_recipe(None, settings), SILENT)


def test_languages_are_found_before_restyling_and_apart_for_general_speech(tiny_base, tmp_path, monkeypatch):
    train, general = (
        write_corpus(tmp_path, n, 16, seed=i, language=None) for i, n in enumerate(["train", "general"])
    )
    write_rows(train, [row | {"text": "HIJ EN I"} for row in read_rows(train)])
    monkeypatch.setattr(
        Whisper, "detect_language", lambda _, examples: "nl" if "HIJ" in examples[0].text else "en"
    )
    data = prepared(tiny_base(), {"train": [train], "retain": [general]}, language="auto")
    assert {(row.text, row.language) for row in data.train.utterances} == {("Hij en i.", "nl")}
    assert [{row.language for row in each.utterances} for each in data.held_out] == [{"nl"}, {"en"}]


def test_silence_is_trained_on_and_never_held_out(corpus, tiny_base):
    silence = {
        "text": "",
        "audio_filepath": write_wav(corpus.with_name("quiet.wav"), 0 * tiny.babble(1)).name,
    }
    rows = [row | (silence if index < 10 else {}) for index, row in enumerate(read_rows(corpus))]
    data = prepared(tiny_base(), {"train": [write_rows(corpus.with_name("silent.jsonl"), rows)]})
    assert sum(row.text == "" for row in data.train.utterances) == 10
    assert all(row.text for each in (data.dev, *data.held_out) for row in each.utterances)


@pytest.mark.parametrize(
    ("change", "basis"), [({"speaker": "new"}, "speaker"), ({"text": "NEW"}, "text"), ({}, "audio")]
)
def test_the_development_set_is_as_new_as_the_test_set(change, basis, corpus, tiny_base, tmp_path):
    test = write_corpus(tmp_path, clips=16, seed=4)
    write_rows(test, [row | change for row in read_rows(test)])
    notes = prepared(tiny_base(), {"train": [corpus], "test": [test]}).notes
    assert f"The development data was cut from the training data, by {basis}." in notes


def test_an_adapter_to_continue_from_gives_its_language(tiny_base, tmp_path):
    corpora = read_corpora({"train": [write_corpus(tmp_path, clips=16, language=None)]}, ReadOptions())
    assert prepare(corpora, load_model(tiny_base()), load_recipe(), SILENT, "nl").language == "nl"


def test_labels_in_a_script_with_no_capitals_take_the_bases_marks(tiny_base, tmp_path, monkeypatch):
    corpus = write_corpus(tmp_path, clips=24)
    write_rows(corpus, [row | {"text": "你好你是谁"} for row in read_rows(corpus)])
    monkeypatch.setattr(Whisper, "decode", lambda self, clips, options: [Decoded("你好，你是水？")])
    data = in_base_typography(
        prepared(tiny_base(), {"train": [corpus]}), load_model(tiny_base()), load_recipe(), SILENT
    )
    assert {row.text for row in data.train.utterances} == {"你好，你是谁？"}
