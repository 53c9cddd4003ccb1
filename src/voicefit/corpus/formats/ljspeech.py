"""LJSpeech's metadata.csv and its imitations: `clip|text` or `clip|original text|text`, with no header."""

from collections.abc import Iterable
from pathlib import Path

from voicefit.corpus.collect import Collector
from voicefit.corpus.formats.table import Row
from voicefit.corpus.locate import without_suffix
from voicefit.corpus.utterance import Origin


def read_ljspeech(path: Path, rows: Iterable[Row], into: Collector) -> None:
    """The last field is the text: in LJSpeech it has numbers spelt as they were spoken."""
    roles = into.roles(["id", "audio", "original_text", "text"], path)
    for number, cells in rows:
        clip, *texts = [cell.strip() for cell in cells] or [""]
        if clip in ("", "sep=") and not any(texts):
            continue
        while len(texts) > 1 and not texts[-1]:
            texts.pop()
        origin = Origin(path, number)
        with into.row(origin):
            if len(texts) not in (1, 2) or (texts[-1].isdecimal() and " " in texts[0]):
                raise ValueError(
                    "The row is not clip|text or clip|original text|text. "
                    "Correct it, or name the columns in a first line such as audio|text|speaker."
                )
            row = {"id": without_suffix(clip), "audio": clip, "original_text": texts[0], "text": texts[-1]}
            is_kept = texts[0] != texts[-1] and "original_text" not in roles.values()
            into.add_cells(row, roles, {"original_text": texts[0]} if is_kept else {}, origin)
