"""Training on a clip over 30 s with a base that understands nothing."""

import numpy as np
import pytest
import tiny
from tiny.adapters import base_at
from tiny.corpus import write_corpus, write_rows, write_wav

from voicefit.corpus import ReadOptions
from voicefit.models import Decoded
from voicefit.models.whisper import Whisper
from voicefit.progress import SILENT
from voicefit.recipe import load_recipe
from voicefit.runs.data import UnusableRows, prepare, read_corpora
from voicefit.runs.workflow import by_use
from voicefit.training import Batches

TEXT = "Open the window, please."


@pytest.fixture
def prepared(tiny_base, tmp_path, monkeypatch):
    def prepare_(word_s, pause_s, log_probability=-1.5):
        heard = Decoded("Mmm hmm.", "en", log_probability=log_probability)
        monkeypatch.setattr(Whisper, "decode", lambda _, clips, options: [heard] * len(clips))
        words = [np.pad(tiny.babble(word_s, seed), (0, int(16000 * pause_s))) for seed in range(4)]
        write_wav(tmp_path / "slow.wav", np.concatenate(words))
        train = write_rows(tmp_path / "slow.jsonl", [{"audio_filepath": "slow.wav", "text": TEXT}])
        dev, test = (
            write_corpus(tmp_path, name, clips=2, seed=seed) for seed, name in enumerate(("dev", "test"), 7)
        )
        base, recipe = base_at(tiny_base()), load_recipe(None, {"noise_clips": False})
        data = prepare(read_corpora(by_use(train, dev, test, None), ReadOptions()), base, recipe, SILENT)
        return data, Batches(data.train.utterances, base, recipe, 1).examples(0)

    return prepare_


@pytest.mark.parametrize(
    ("word_s", "pause_s", "seconds", "said"), [(2, 15, 9, "shortens its pauses"), (10, 0.4, 29, "tempo")]
)
def test_it_is_trained_on_whole_with_its_whole_text(word_s, pause_s, seconds, said, prepared):
    data, (example,) = prepared(word_s, pause_s)
    assert example.text == TEXT
    assert example.language is not None
    assert 0.85 * seconds < len(example.samples) / 16000 <= min(30, 1.15 * seconds)
    assert [said in fault.message for fault in data.warnings if fault.kind == "clip-too-long"] == [True]


@pytest.mark.parametrize(("word_s", "log_probability"), [(16, -1.5), (10, -0.1)])
def test_too_much_speech_or_a_text_that_was_clearly_not_said_is_refused(word_s, log_probability, prepared):
    with pytest.raises(UnusableRows, match="could not be aligned"):
        prepared(word_s, 0.4, log_probability)
