"""Which reader a file or folder needs."""

from pathlib import Path

from voicefit.corpus.collect import Collector
from voicefit.corpus.formats.delimited import read_delimited
from voicefit.corpus.formats.jsonl import read_jsonl


def read_any(path: Path, into: Collector) -> None:
    (read_delimited if path.suffix.lower() in (".csv", ".tsv") else read_jsonl)(path, into)
