"""Corpora in any format: reading, their sound, our manifest, and leak-free splits."""

from voicefit.corpus.collect import ReadOptions
from voicefit.corpus.manifest import write_manifest
from voicefit.corpus.prepare import ConvertResult, SplitResult, Written, convert, split
from voicefit.corpus.read import DEMO_CORPUS, read_corpus, read_with, require_clean
from voicefit.corpus.sound import audio_source, load_audio, stream_utterance, with_duration
from voicefit.corpus.splitting import Split, split_utterances
from voicefit.corpus.utterance import Clip, Corpus, Fault, Origin, Utterance
from voicefit.text.languages import asked_language, language_code

__all__ = [
    "DEMO_CORPUS",
    "Clip",
    "ConvertResult",
    "Corpus",
    "Fault",
    "Origin",
    "ReadOptions",
    "Split",
    "SplitResult",
    "Utterance",
    "Written",
    "asked_language",
    "audio_source",
    "convert",
    "language_code",
    "load_audio",
    "read_corpus",
    "read_with",
    "require_clean",
    "split",
    "split_utterances",
    "stream_utterance",
    "with_duration",
    "write_manifest",
]
