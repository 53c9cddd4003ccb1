"""Writing our manifest: JSON Lines in NeMo's spelling, which `read_corpus` reads back unchanged."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from voicefit.corpus.columns import usual_role
from voicefit.corpus.formats.jsonl import EMBEDDED_KEY, TAGS_KEY
from voicefit.corpus.utterance import Utterance
from voicefit.errors import VoicefitError
from voicefit.files import PARTIAL, atomic_file, move, refuse_to_replace, require_writable


def write_manifest(path: Path | str, utterances: Iterable[Utterance]) -> None:
    """Replaces `path`. Audio under its folder gets a relative path, so that the two can move together."""
    with atomic_file(Path(path)) as file:
        file.writelines(manifest_lines(Path(path), utterances))


def manifest_lines(path: Path, utterances: Iterable[Utterance]) -> Iterator[bytes]:
    folder = path.parent.resolve().parts
    for utterance in utterances:
        line = json.dumps(_row(utterance, folder), ensure_ascii=False, default=str)
        yield f"{line}\n".encode(errors="backslashreplace")


def write_manifests(parts: Mapping[Path, Iterable[Utterance] | None]) -> None:
    """Replaces a set of manifests, and removes those given None. Old and new never stand side by side."""
    staged = {path: path.with_name(PARTIAL + path.name) for path in parts}
    try:
        for path, utterances in parts.items():
            if utterances is not None:
                write_manifest(staged[path], utterances)
        for path in parts:
            path.unlink(missing_ok=True)
        for path, utterances in parts.items():
            if utterances is not None:
                move(staged[path], path)
    except OSError as error:
        raise VoicefitError(
            f"Could not replace {error.filename}: {error.strerror}. Check the path."
        ) from error
    finally:
        for path in filter(Path.exists, staged.values()):
            path.unlink()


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


def require_manifest_name(path: Path) -> None:
    if path.suffix.lower() != ".jsonl" or path.is_dir():
        raise VoicefitError(f"The output is a manifest. Give a name such as {path.stem or 'rows'}.jsonl.")


def require_new_manifest(path: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    """For a manifest that comes after long work. `inputs` are resolved."""
    require_manifest_name(path)
    if path.resolve() in inputs:
        raise VoicefitError(f"The output would replace {path}, which it is made from. Choose another --out.")
    refuse_to_replace([path], overwrite)
    require_writable(path)
