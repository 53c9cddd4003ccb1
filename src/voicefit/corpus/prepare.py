"""`convert` and `split`: from any corpus to manifests that other tools can read too."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from voicefit.corpus.collect import ReadOptions
from voicefit.corpus.embedded import SOURCE_FILE, place_in_file
from voicefit.corpus.folders import is_audio_name
from voicefit.corpus.in_memory import Data, one_corpus, paths_of
from voicefit.corpus.manifest import write_manifest, write_manifests
from voicefit.corpus.read import read_with, require_usable
from voicefit.corpus.sound import STALE_DURATION_S, audio_source, measured
from voicefit.corpus.splitting import TRAIN, checked_shares, split_utterances
from voicefit.corpus.utterance import Fault, Utterance
from voicefit.errors import VoicefitError
from voicefit.files import refuse_to_replace, write_bytes

_SIGNATURES = {b"RIFF": ".wav", b"fLaC": ".flac", b"OggS": ".ogg", b"ID3": ".mp3", b"\xff": ".mp3"}


@dataclass(frozen=True)
class Written:
    """One manifest that was written."""

    path: Path
    utterances: int
    labelled: int
    speakers: int
    duration_s: float  # of the rows that have a duration
    without_duration: int

    @classmethod
    def of(cls, path: Path, rows: Sequence[Utterance]) -> "Written":
        return cls(
            path,
            utterances=len(rows),
            labelled=sum(row.text is not None for row in rows),
            speakers=len({row.speaker for row in rows} - {None}),
            duration_s=round(math.fsum(row.duration_s or 0 for row in rows), 3),
            without_duration=sum(row.duration_s is None for row in rows),
        )

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "path": str(self.path)}


@dataclass(frozen=True)
class ConvertResult:
    manifest: Written
    faults: tuple[Fault, ...]  # warnings, and an error for each row that was skipped on request

    def to_json(self) -> dict[str, Any]:
        return {**self.manifest.to_json(), **_faults_json(self.faults)}


@dataclass(frozen=True)
class SplitResult:
    parts: dict[str, Written]
    by: str
    notes: tuple[str, ...]
    faults: tuple[Fault, ...]

    def to_json(self) -> dict[str, Any]:
        parts = {name: part.to_json() for name, part in self.parts.items()}
        return {"parts": parts, "by": self.by, "notes": list(self.notes), **_faults_json(self.faults)}


def convert(
    data: Data,
    out: Path | str,
    *,
    columns: Mapping[str, str] | None = None,
    channel: int | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
    overwrite: bool = False,
) -> ConvertResult:
    """Write any corpus as one manifest, with durations measured wherever the audio can be read."""
    out = Path(out)
    if out.suffix.lower() not in (".jsonl", ".json") or out.is_dir():
        raise VoicefitError(
            f"The output is one JSON Lines file. Give a name such as {out.stem or 'all'}.jsonl."
        )
    refuse_to_replace([out], overwrite)
    rows, faults = _measured_rows(data, ReadOptions(columns, channel, encoding), skip_bad_rows)
    rows = _with_files(rows, out.parent.resolve() / f"{out.stem}_audio")
    write_manifest(out, rows)
    return ConvertResult(Written.of(out, rows), faults)


def split(
    data: Data,
    out: Path | str,
    *,
    dev: float = 0.1,
    test: float = 0.1,
    by: str = "auto",
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    channel: int | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
    overwrite: bool = False,
) -> SplitResult:
    """Write train.jsonl, dev.jsonl and test.jsonl in the folder `out`. A share of 0 leaves that part out."""
    out = Path(out)
    shares = {name: share for name, share in (("dev", dev), ("test", test)) if share != 0}
    if not shares:
        raise VoicefitError(
            "With no share for dev or test there is nothing to split. Use `voicefit convert`."
        )
    checked_shares(shares, by)
    paths = {name: out / f"{name}.jsonl" for name in (TRAIN, "dev", "test")}
    data = one_corpus(data)
    if set(paths_of([data])) & set(paths_of(paths.values())):
        raise VoicefitError(f"The split would replace {data}, which it is made from. Choose another folder.")
    refuse_to_replace(paths.values(), overwrite)
    rows, faults = _measured_rows(data, ReadOptions(columns, channel, encoding), skip_bad_rows)
    cut = split_utterances(rows, shares, seed, by)
    parts = {name: _with_files(part, out.resolve() / "audio") for name, part in cut.parts.items()}
    write_manifests({path: parts.get(name) for name, path in paths.items()})
    written = {name: Written.of(paths[name], part) for name, part in parts.items()}
    return SplitResult(written, cut.by, cut.notes, faults)


def _measured_rows(
    data: Data, options: ReadOptions, skip_bad_rows: bool
) -> tuple[list[Utterance], tuple[Fault, ...]]:
    corpus = read_with(data, options)
    require_usable(corpus, skip_bad_rows)
    rows, faults = [], list(corpus.faults)
    for row in corpus.utterances:
        row, problem = _measured(row)
        rows.append(row)
        if problem:
            faults.append(Fault("warning", *problem, row.origin, row.id))
    return rows, tuple(faults)


def _measured(row: Utterance) -> tuple[Utterance, tuple[str, str] | None]:
    """The row with its true duration where that can be had, and the kind and message of any problem."""
    try:
        if not row.embedded and not row.audio.is_file():
            return row, ("missing-audio", f"There is no file {row.audio}, so it was not measured.")
        true, warning = measured(row)
    except (VoicefitError, OSError) as error:
        return row, ("bad-audio", f"It could not be measured. {error}")
    if row.duration_s and true.duration_s and abs(true.duration_s - row.duration_s) > STALE_DURATION_S:
        message = (
            f"The stated duration was {row.duration_s:g} s; the audio's is {true.duration_s:g} s. "
            "To use only the start of a file, give the row an offset of 0."
        )
        return true, ("wrong-duration", message)
    return true, ("header-mismatch", warning) if warning else None


def _with_files(rows: Sequence[Utterance], folder: Path) -> list[Utterance]:
    """Embedded audio written out as it is. Files are named by content, so none replaces another."""
    files = {}
    for row in sorted((row for row in rows if row.embedded), key=place_in_file):
        data = audio_source(row)
        if isinstance(data, bytes):
            files[row.id] = folder / f"{hashlib.sha256(data).hexdigest()[:20]}{_suffix(row, data)}"
            if not files[row.id].exists():
                write_bytes(files[row.id], data)
    return [replace(row, audio=files[row.id], embedded=None) if row.embedded else row for row in rows]


def _suffix(row: Utterance, data: bytes) -> str:
    name = str(row.tags.get(SOURCE_FILE, ""))
    named = PurePosixPath(name).suffix.lower() if is_audio_name(name) else ".audio"
    return next((suffix for start, suffix in _SIGNATURES.items() if data.startswith(start)), named)


def _faults_json(faults: Sequence[Fault]) -> dict[str, Any]:
    def listed(severity: str) -> list[dict[str, Any]]:
        return [fault.to_json() for fault in faults if fault.severity == severity]

    return {"skipped": listed("error"), "warnings": listed("warning")}
