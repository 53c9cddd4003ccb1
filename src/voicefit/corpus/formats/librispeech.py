"""LibriSpeech's `SPEAKER-CHAPTER.trans.txt`: `id TEXT` on each line, for the clips beside it."""

from pathlib import Path

from voicefit.corpus.collect import Collector
from voicefit.corpus.limits import filled_lines
from voicefit.corpus.utterance import Origin


def is_chapter(path: Path) -> bool:
    return path.name.lower().endswith(".trans.txt")


def read_librispeech(path: Path, into: Collector) -> None:
    roles = into.roles(["id", "audio", "text", "speaker", "chapter"], path)
    for number, line in filled_lines(path, into.encoding):
        origin = Origin(path, number)
        key, *words = line.split()
        speaker, chapter, _ = key.split("-") if key.count("-") == 2 else (None, None, None)
        row = {"id": key, "audio": key, "text": " ".join(words), "speaker": speaker, "chapter": chapter}
        with into.row(origin, key):
            into.add_cells(row, roles, {"chapter": chapter} if chapter else {}, origin)
