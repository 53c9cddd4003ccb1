"""LJSpeech's metadata.csv and its imitations: `clip|text` or `clip|original text|text`, with no header."""

from pathlib import Path

from voicefit.corpus.collect import Collector
from voicefit.corpus.limits import read_lines
from voicefit.corpus.locate import without_suffix
from voicefit.corpus.utterance import Origin


def read_ljspeech(path: Path, into: Collector) -> None:
    """The last field is the text: in LJSpeech it has numbers spelt as they were spoken."""
    roles = into.roles(["id", "audio", "original_text", "text"], path)
    for number, line in enumerate(read_lines(path), 1):
        clip, *texts = (field.strip() for field in line.split("|"))
        if not clip and not any(texts):
            continue
        origin = Origin(path, number)
        with into.row(origin):
            if len(texts) not in (1, 2) or (len(texts) == 2 and texts[1].isdecimal() and " " in texts[0]):
                raise ValueError(
                    "The row is not clip|text or clip|original text|text. "
                    "Correct it, or name the columns in a first line such as audio|text|speaker."
                )
            text = texts[-1] or texts[0]
            row = {"id": without_suffix(clip), "audio": clip, "original_text": texts[0], "text": text}
            is_kept = texts[0] != text and "original_text" not in roles.values()
            into.add_cells(row, roles, {"original_text": texts[0]} if is_kept else {}, origin)
