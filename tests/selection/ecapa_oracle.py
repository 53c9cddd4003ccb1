"""Saves a random ECAPA as SpeechBrain lays one out, and compares its loader with ours: FOLDER CLIP."""

import importlib.util
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch

from voicefit.corpus import Utterance, load_audio
from voicefit.errors import VoicefitError
from voicefit.selection.embedders import Ecapa

if not importlib.util.find_spec("torchaudio"):  # SpeechBrain imports it; ECAPA does not use it
    sys.modules["torchaudio"] = types.ModuleType("torchaudio")
    sys.modules["torchaudio"].__version__ = "2.9.1"

from speechbrain.inference.classifiers import EncoderClassifier

folder, clip = Path(sys.argv[1]), Utterance("", Path(sys.argv[2]))
(folder / "hyperparams.yaml").write_text(
    """
pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
modules:
  compute_features: !new:speechbrain.lobes.features.Fbank {n_mels: 80}
  mean_var_norm: !new:speechbrain.processing.features.InputNormalization {norm_type: sentence, std_norm: false}
  embedding_model: !new:speechbrain.lobes.models.ECAPA_TDNN.ECAPA_TDNN
    {input_size: 80, channels: [32, 32, 32, 32, 96], attention_channels: 16, lin_neurons: 12}
"""
)
stock = EncoderClassifier.from_hparams(str(folder))
torch.save(stock.mods.embedding_model.state_dict(), folder / "embedding_model.ckpt")
expected = stock.encode_batch(torch.tensor(load_audio(clip)))[0, 0]
np.testing.assert_allclose(Ecapa(str(folder), torch.device("cpu")).embed(clip), expected, atol=1e-5)

torch.save({"not a tensor": Path()}, folder / "embedding_model.ckpt")
with pytest.raises(VoicefitError, match="not the plain weights"):
    Ecapa(str(folder), torch.device("cpu"))
