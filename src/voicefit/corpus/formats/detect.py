"""Which reader a file needs, and which corpus a folder holds."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from voicefit.corpus import limits
from voicefit.corpus.collect import Collector
from voicefit.corpus.formats.delimited import lists_audio, read_delimited
from voicefit.corpus.formats.folder import TIMED_READERS, Recordings, read_folder, read_timed
from voicefit.corpus.formats.jsonl import first_object, read_jsonl
from voicefit.corpus.formats.kaldi import is_kaldi_file, read_kaldi
from voicefit.corpus.formats.lhotse import lhotse_kind, read_lhotse, supervisions_beside
from voicefit.corpus.formats.librispeech import TRANSCRIPTS, read_librispeech
from voicefit.corpus.formats.parquet import read_parquet
from voicefit.corpus.formats.spreadsheet import read_spreadsheet
from voicefit.corpus.formats.stm import read_stm
from voicefit.corpus.formats.table import header_score
from voicefit.corpus.locate import is_audio_name
from voicefit.corpus.utterance import Origin, Utterance
from voicefit.errors import VoicefitError, some

_JSON = (".jsonl", ".json", ".ndjson", ".manifest")
_DELIMITED = (".csv", ".tsv", ".psv")
_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
_ARCHIVES = (".zip", ".tar", ".tgz", ".7z", ".rar")
_SHARD = re.compile(r"(-\d+-of-\d+(-[0-9a-f]+)?|[-_.]?\d+)\.parquet$")
_LISTS = re.compile(r"(metadata|manifest|filelist|transcript(ion)?s)\.txt")
_PART = re.compile(r"(train|dev|val|test|eval)(ing|elopment|id|idation|uation)?(?![a-z])")


def read_any(path: Path, into: Collector) -> None:
    suffix = _suffix(path)
    if path.is_dir():
        _read_folder(path, into)
    elif is_audio_name(path.name):
        into.add(Utterance("", path, origin=Origin(path)))
    elif is_kaldi_file(path):
        read_kaldi(path.parent, into)
    elif suffix in _JSON:
        _read_json(path, into)
    elif path.name.lower().endswith(TRANSCRIPTS):
        read_librispeech(path, into)
    elif suffix in (*_DELIMITED, ".txt"):
        (_read_json if limits.read_start(path).startswith("{") else read_delimited)(path, into)
    elif suffix in _WORKBOOKS:
        read_spreadsheet(path, into)
    elif suffix == ".parquet":
        read_parquet(shards(path) or [path], into)
    elif suffix == ".stm":
        read_stm(path, into)
    elif path.suffix.lower() in TIMED_READERS:
        read_timed(path, into)
    else:
        raise VoicefitError(f"{path} is not a corpus that voicefit reads. {_cure(suffix)}")


def shards(pattern: Path) -> list[Path]:
    """The Parquet files that a name such as train-*.parquet stands for."""
    is_pattern = pattern.name.count("*") == 1 and pattern.suffix == ".parquet"
    return sorted(pattern.parent.glob(pattern.name)) if is_pattern else []


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _cure(suffix: str) -> str:
    if suffix in _OTHER_WORKBOOKS:
        return "Save it as xlsx or as 'CSV UTF-8'."
    if suffix in _ARCHIVES:
        return "Unpack it, and give the folder."
    if suffix == ".ctm":
        return (
            "CTM holds the times of single words, for `voicefit score`. Give the STM file of whole segments."
        )
    return (
        "Give a folder, an audio file, or a JSONL, CSV, TSV, xlsx, Parquet, SRT, VTT, STM or TextGrid file."
    )


def _json_kind(path: Path, into: Collector) -> str | None:
    """One of Lhotse's kinds, "manifest" where each row names its audio, or None."""
    first = first_object(path)
    names = [
        key for key in first if key != "recording" or isinstance(first[key], str)
    ]  # a cut's is an object
    return "manifest" if header_score(names, into.columns) else lhotse_kind(first)


def _read_json(path: Path, into: Collector) -> None:
    kind = _json_kind(path, into)
    if kind in (None, "manifest"):
        read_jsonl(path, into)
    else:
        read_lhotse(path, kind or "", into)


def _read_folder(folder: Path, into: Collector) -> None:
    if (folder / "wav.scp").is_file():
        read_kaldi(folder, into)
        return
    files = list(islice(_walk(folder), limits.MAX_FOLDER_FILES + 1))
    if len(files) > limits.MAX_FOLDER_FILES:
        raise limits.too_large(folder, f"{limits.MAX_FOLDER_FILES:,} files")
    recordings = Recordings(files)
    top = [path for path in files if path.parent == folder]
    found = _corpora(top, recordings, into) or _corpora(files, recordings, into) or _parts(folder, recordings)
    if len(found) > 1:
        raise VoicefitError(
            f"{folder} holds several corpora: {some([path.relative_to(folder) for path in found], 12)}. "
            "Give the path of one of them."
        )
    if found:
        read_any(found[0], into)
        listed = into.audio_paths()
        if unlisted := [path.name for path in recordings.paths if path not in listed]:
            message = (
                f"{len(unlisted):,} audio files are not in {found[0].name}, and not used: {some(unlisted)}."
            )
            into.warn("unlisted-audio", message, Origin(folder))
    elif recordings.paths or any(path.name.lower().endswith(TRANSCRIPTS) for path in files):
        read_folder(files, recordings, into)
        for path in top:
            if _suffix(path) in (*_DELIMITED, *_WORKBOOKS, *_OTHER_WORKBOOKS, ".jsonl") and not recordings.of(
                path
            ):
                message = "It does not seem to list audio, so it is not used. Give its path to see why."
                into.warn("unread-table", message, Origin(path))
    else:
        raise VoicefitError(f"{folder} holds no audio and no manifest. Check the path.")


def _walk(folder: Path) -> Iterator[Path]:
    """Every visible file but a run's, in one order on every system. Linked folders are followed, once each."""

    def fail(error: OSError) -> None:
        raise error

    seen = set()
    for name, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        here = Path(name)
        is_run = (here / "unfinished" / "identity.json").is_file() or (
            "run.json" in files and "data" in folders
        )
        if (real := here.resolve()) in seen or (is_run and here != folder):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        yield from (here / name for name in sorted(files) if not name.startswith((".", "~$")))


def _corpora(files: Sequence[Path], recordings: Recordings, into: Collector) -> list[Path]:
    """The manifests among `files`. Parquet shards of one name count as one."""
    found = []
    sharded = defaultdict(list)
    for path in files:
        if path.name == "wav.scp":
            found.append(path.parent)
        elif path.suffix == ".parquet":
            sharded[
                path.with_name(
                    _SHARD.sub(lambda end: "-*.parquet" if end[0][0] == "-" else "*.parquet", path.name)
                )
            ].append(path)
        elif _is_manifest(path, recordings, into):
            found.append(path)
    return found + [pattern if len(paths) > 1 else paths[0] for pattern, paths in sharded.items()]


def _is_manifest(path: Path, recordings: Recordings, into: Collector) -> bool:
    suffix = _suffix(path)
    if suffix in _WORKBOOKS:
        try:
            read_spreadsheet(path, Collector(path, into.columns, None))
        except VoicefitError:
            return False
        return True
    if suffix == ".stm":
        return not recordings.of(path)  # one named after a recording is its transcript
    if suffix in _JSON:
        kind = _json_kind(path, into)
        return kind is not None and not (kind == "recording" and supervisions_beside(path))
    is_table = suffix in _DELIMITED or _LISTS.fullmatch(path.name.lower()) is not None
    return is_table and lists_audio(path, into.columns)


def _parts(folder: Path, recordings: Recordings) -> list[Path]:
    """Folders named like train and test, if there are both: read as one, they would leak."""
    parts: dict[Path, str] = {}
    for parent in dict.fromkeys(path.parent for path in recordings.paths):
        names = parent.relative_to(folder).parts
        for depth, name in enumerate(names, 1):
            if part := _PART.match(name.lower()):
                parts[folder.joinpath(*names[:depth])] = part[1]
                break
    return list(parts) if len(set(parts.values())) > 1 else []
