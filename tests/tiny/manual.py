"""The files and models that the manual's Python examples take for granted.

An example that needs another gets it from a row of `Samples.files`. A folder named as a model of the hub is
opened in its place, so the examples run as they are written.
"""

import csv
import shutil
from importlib import resources
from pathlib import Path

import numpy as np

import voicefit
from tiny import babble
from tiny.adapters import write_adapter
from tiny.corpus import TEXTS, read_rows, write_corpus, write_rows, write_wav
from voicefit.corpus import load_audio
from voicefit.models import find_checkpoint
from voicefit.models.candidates import CANDIDATES
from voicefit.recipe import DEFAULT_BASE

REAL = "openai/whisper-tiny"
NEED_REAL_WEIGHTS = ("align(", "voicefit-demo")  # a random model writes no words; the demo's base is real
SPEECH = Path(resources.files("voicefit") / "replay_corpus" / "replay.jsonl")  # synthetic, and clear


class Samples:
    """Makes them in the current folder."""

    def __init__(self, tiny_base):
        self._tiny_base = lambda name="whisper-stopping": tiny_base(name)

    def make_for(self, code):
        """Only those that `code` names, since some are slow to make."""
        needs_real = any(text in code for text in NEED_REAL_WEIGHTS)
        base = find_checkpoint(REAL).with_weights().folder if needs_real else self._tiny_base()
        makers = {name: make for name, make in self.files().items() if f'"{name}' in code}
        for name, make in makers.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            make(Path(name))
        for each in CANDIDATES:
            Path(each.name).parent.mkdir(exist_ok=True)
            Path(each.name).symlink_to(base if each.name in (REAL, DEFAULT_BASE) else self._tiny_base())

    def files(self):
        return {
            "clip.wav": lambda path: write_wav(path, babble(1)),
            "talk.mp3": _speech,
            "story.m4a": _speech,
            "story.txt": lambda path: path.write_text(read_rows(SPEECH)[0]["text"]),
            "call.wav": _stereo,
            "train.csv": lambda path: _table(path, clips=8, seed=0),
            "test.csv": lambda path: _table(path, clips=2, seed=1),
            "other.csv": lambda path: _table(path, clips=2, seed=2),
            "recordings": _folder,
            "recordings.xlsx": _workbook,
            "user/recordings": _dataset,
            "ref.trn": lambda path: path.write_text("the cat sat (a-1)\n"),
            "base.trn": lambda path: path.write_text("the hat sat (a-1)\n"),
            "adapted.trn": lambda path: path.write_text("the cat sat (a-1)\n"),
            "runs/anna/adapter": lambda path: write_adapter(self._tiny_base(), path),
            "./voicefit-demo/adapter": lambda path: write_adapter(REAL, path),
            "anna-hf": lambda path: _export(path, self._tiny_base(), "transformers"),
            "anna-ct2": lambda path: _export(path, REAL, "ctranslate2"),  # it assumes Whisper's vocabulary
            "anna-onnx": lambda path: _export(path, self._tiny_base("parakeet-tdt"), "onnx"),
        }


def _speech(path):
    """A WAV file whatever its name: every reader goes by the content."""
    return write_wav(path, load_audio(voicefit.read_corpus(SPEECH).utterances[0]))


def _stereo(path):
    import soundfile

    soundfile.write(path, np.stack([babble(25), babble(25, 1)], 1), 16000)


def _rows(name, clips, seed):
    return read_rows(write_corpus(Path(), name, clips, seed=seed))


def _table(path, clips, seed):
    rows = _rows(path.stem, clips, seed)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])


def _folder(path):
    path.mkdir()
    for seed, text in enumerate(TEXTS):
        write_wav(path / f"{seed}.wav", babble(0.6, seed)).with_suffix(".txt").write_text(text)


def _workbook(path):
    import openpyxl

    book = openpyxl.Workbook()
    for row in (["file", "Satz"], [write_wav(Path("satz.wav"), babble(1)).name, "Guten Tag."]):
        book.active.append(row)
    book.save(path)


def _dataset(path):
    from datasets import Audio, Dataset

    for seed, (split, clips) in enumerate({"train": 8, "test": 2}.items()):
        rows = [
            {"audio": {"bytes": Path(row["audio_filepath"]).read_bytes()}, "text": row["text"]}
            for row in _rows(split, clips, seed)
        ]
        Dataset.from_list(rows).cast_column("audio", Audio()).to_parquet(path / f"{split}.parquet")


def _export(path, base, to):
    adapter = write_adapter(base, Path("exported"), spread=0.002 if base == REAL else 0.15)
    samples = write_rows(Path("sample.jsonl"), [{"audio_filepath": _speech(Path("sample.wav")).name}])
    voicefit.export(adapter, to, path, samples=samples)
    shutil.rmtree(adapter)
