"""Writing our manifest: JSON Lines in NeMo's spelling, which `read_corpus` reads back unchanged."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from voicefit.corpus.columns import usual_role
from voicefit.corpus.formats.jsonl import EMBEDDED_KEY, TAGS_KEY
from voicefit.corpus.utterance import Utterance
from voicefit.files import atomic_file


def write_manifest(path: Path | str, utterances: Iterable[Utterance]) -> None:
    """Replaces `path`. Audio under its folder gets a relative path, so that the two can move together."""
    path = Path(path)
    folder = path.parent.resolve().parts
    with atomic_file(path) as file:
        for utterance in utterances:
            line = json.dumps(_row(utterance, folder), ensure_ascii=False, default=str)
            file.write(f"{line}\n".encode(errors="backslashreplace"))


def _row(utterance: Utterance, folder: tuple[str, ...]) -> dict[str, Any]:
    audio = utterance.audio.absolute()
    is_inside = audio.parts[: len(folder)] == folder
    known = {
        "id": utterance.id,
        "audio_filepath": "/".join(audio.parts[len(folder) :]) if is_inside else str(audio),
        EMBEDDED_KEY: utterance.embedded and asdict(utterance.embedded),
        "offset": utterance.offset_s if utterance.is_span else None,
        "duration": utterance.duration_s,
        "channel": utterance.channel,
        "text": utterance.text,
        "speaker": utterance.speaker,
        "language": utterance.language,
    }
    row: dict[str, Any] = {key: value for key, value in known.items() if value is not None}
    for name, value in utterance.tags.items():
        is_reserved = usual_role(name) or name in (EMBEDDED_KEY, TAGS_KEY)
        (row.setdefault(TAGS_KEY, {}) if is_reserved else row)[name] = value
    return row
