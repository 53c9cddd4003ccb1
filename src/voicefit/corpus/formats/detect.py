"""Which reader a file needs, and which corpus a folder holds."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path

from voicefit.corpus.collect import Collector, ReadOptions
from voicefit.corpus.folders import is_aside, is_audio_name, names_text, walk
from voicefit.corpus.formats.delimited import Layout, read_delimited
from voicefit.corpus.formats.folder import (
    TIMED_READERS,
    Folder,
    is_timed,
    name_unread,
    read_folder,
    read_timed,
    with_folders,
)
from voicefit.corpus.formats.jsonl import first_object, read_jsonl
from voicefit.corpus.formats.kaldi import is_kaldi_file, read_kaldi
from voicefit.corpus.formats.lhotse import lhotse_kind, read_lhotse, supervisions_beside
from voicefit.corpus.formats.librispeech import is_chapter, read_librispeech
from voicefit.corpus.formats.nested_json import clip_name, nested_records, read_nested
from voicefit.corpus.formats.parquet import read_parquet
from voicefit.corpus.formats.spreadsheet import read_spreadsheet
from voicefit.corpus.formats.stm import read_stm
from voicefit.corpus.limits import JSON_SUFFIXES, read_start, suffix_of
from voicefit.corpus.pairing import is_about_corpus
from voicefit.corpus.utterance import Origin, Utterance
from voicefit.errors import VoicefitError, counted, some

_DELIMITED = (".csv", ".tsv", ".psv")
_LISTS = (".txt", ".trn", ".lst", ".list", ".data", ".transcription", "")
_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
_ARCHIVES = (".zip", ".tar", ".tgz", ".7z", ".rar")
_SHARD = re.compile(r"(-\d+-of-\d+(-[0-9a-f]+)?|[-_.]?\d+)\.parquet$")
_MANIFEST_NAME = re.compile(r"(metadata|manifest|filelist|transcript(ion)?s)\.txt")
_OTHER_FACTS = re.compile(
    r"utt2|spk2|speaker(?![-_ ]?\d)|reported|duration|gender|emotion|score|md5|sha\d|checksum", re.IGNORECASE
)
_PART = re.compile(r"(train|dev|val|test|eval)(ing|elopment|id|idation|uation)?(?![a-z])")


def read_any(path: Path, into: Collector) -> None:
    suffix = suffix_of(path)
    if path.is_dir():
        _read_folder(path, into)
    elif is_audio_name(path.name):
        into.add(Utterance("", path, origin=Origin(path)))
    elif is_kaldi_file(path):
        read_kaldi(path.parent, into)
    elif suffix in JSON_SUFFIXES:
        read_json(path, into)
    elif is_chapter(path):
        read_librispeech(path, into)
    elif suffix == ".stm":
        read_stm(path, into)
    elif suffix in (*_DELIMITED, *_LISTS) and read_start(path, into.encoding).startswith("{"):
        read_json(path, into)
    elif suffix in (*_DELIMITED, *_LISTS, *TIMED_READERS):
        (read_timed if is_timed(path, into) else read_delimited)(path, into)
    elif suffix in _WORKBOOKS:
        read_spreadsheet(path, into)
    elif suffix == ".parquet":
        read_parquet(shards(path) or [path], into)
    else:
        raise VoicefitError(f"{path} is not a corpus that voicefit reads. {_cure(suffix)}")


def read_json(path: Path, into: Collector) -> None:
    kind = _json_kind(path, into)
    if kind not in (None, "manifest"):
        read_lhotse(path, kind or "", into)
    elif _may_be_nested(path) and (records := nested_records(path, into)):
        read_nested(path, records, into)
    else:
        read_jsonl(path, into)


def shards(pattern: Path) -> list[Path]:
    """The Parquet files that a name such as train-*.parquet stands for."""
    is_pattern = pattern.name.count("*") == 1 and pattern.suffix == ".parquet"
    return sorted(pattern.parent.glob(pattern.name)) if is_pattern else []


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
        "Give a folder, an audio file, or a JSONL, CSV, TSV, xlsx, Parquet, SRT, VTT, STM, TextGrid, ELAN or "
        "CHAT file."
    )


def _json_kind(path: Path, into: Collector) -> str | None:
    """One of Lhotse's kinds, "manifest" where each row names its audio, or None."""
    first = first_object(path)
    # A Lhotse cut's "recording" is an object, not a path.
    names = [key for key in first if key != "recording" or isinstance(first[key], str)]
    is_seglst = {"session_id", "words"} <= first.keys()
    return "manifest" if is_seglst or "audio" in into.named_roles(names) else lhotse_kind(first)


def _may_be_nested(path: Path) -> bool:
    """Whether the file is one object that is not simply one row, as a manifest of one line is."""
    line, _, rest = read_start(path, None).partition("\n")
    is_row = any(
        isinstance(value, str) and key in ("audio_filepath", "id")
        for key, value in first_object(path).items()
    )
    return suffix_of(path) == ".json" and not (line.rstrip().endswith("}") and (is_row or rest.strip()))


def _read_folder(root: Path, into: Collector) -> None:
    if (root / "wav.scp").is_file():
        read_kaldi(root, into)
        return
    folder = Folder(root, list(walk(root)))
    top, below = (
        [path for path in folder.files if (path.parent == root) == is_top] for is_top in (True, False)
    )
    found = _corpora(top, folder, into) or _corpora(below, folder, into)
    if not found and (parts := _parts(root, {path.parent for path in folder.recordings.paths})):
        raise _several(root, parts)
    if found:
        _read_lists(found, folder, into)
    elif folder.recordings.paths or any(is_chapter(path) for path in folder.files):
        for path in top:
            if (
                suffix_of(path) in (*_DELIMITED, *_WORKBOOKS, *_OTHER_WORKBOOKS, ".jsonl")
                and path not in folder.paired
                and path not in into.warned_of
            ):
                message = "It does not seem to list audio, so it is not used. Give its path to see why."
                into.warn("unread-table", message, Origin(path))
        read_folder(folder, into)
    else:
        files = (
            f" Its files are {some([path.relative_to(root) for path in folder.files])}."
            if folder.files
            else ""
        )
        raise VoicefitError(f"{root} holds no audio and no manifest. Check the path.{files}")


def _read_lists(lists: Sequence[Path], folder: Folder, into: Collector) -> None:
    root = folder.root
    if lists[1:] and not _are_one_corpus(lists, folder):
        raise _several(root, lists)
    into.ids_by_file = len(lists) > 1
    with with_folders(into, {}) if lists[1:] else nullcontext():
        for path in lists:
            read_any(path, into)
    names = some([path.relative_to(root) for path in lists], 3)
    listed = into.audio_paths() | {row.audio for row in into.ignored}
    if unlisted := [path.relative_to(root) for path in folder.recordings.paths if path not in listed]:
        count = counted(len(unlisted), "audio file")
        message = f"Not used, for lack of a row in {names} that could be read: {count} ({some(unlisted)})."
        into.warn("unlisted-audio", message, Origin(root))
    unlabelled = into.audio_paths(only_unlabelled=True)
    unread = [path for path in folder.texts if unlabelled.intersection(folder.paired.get(path, ()))]
    name_unread(unread, f"since the folder is read by {names}, which gives its recording no text", into)


def _several(root: Path, found: Sequence[Path]) -> VoicefitError:
    names = some([path.relative_to(root) for path in found], 12)
    return VoicefitError(f"{root} holds several corpora: {names}. Give the path of one of them.")


def _are_one_corpus(found: Sequence[Path], folder: Folder) -> bool:
    """Whether these are the lists of different speakers or sessions, each with its own audio."""
    owners = {folder.recordings.folder_of_list(path) for path in found if path.is_file()} - {None}
    return len(owners) == len(found) and not _parts(folder.root, [*found, *(path.parent for path in found)])


def _corpora(files: Sequence[Path], folder: Folder, into: Collector) -> list[Path]:
    """The manifests among `files`. Parquet shards of one name count as one."""
    # A plain list may hold any fact about the clips. It is not their text if most have transcripts of their own.
    transcribed = {audio for path in folder.texts for audio in folder.paired.get(path, ())}
    needs_list = len(transcribed) * 2 <= len(folder.recordings.paths)
    found = []
    sharded = defaultdict(list)
    for path in files:
        if path.name == "wav.scp":
            found.append(path.parent)
        elif path.suffix == ".parquet":
            pattern = _SHARD.sub(lambda end: "-*.parquet" if end[0][0] == "-" else "*.parquet", path.name)
            sharded[path.with_name(pattern)].append(path)
        elif not is_kaldi_file(path):
            try:
                if _is_manifest(path, folder, into, needs_list):
                    found.append(path)
            except VoicefitError as error:
                if needs_list and (suffix_of(path) in (*_DELIMITED, ".jsonl") or names_text(path.stem)):
                    raise
                into.warn("unread-file", str(error), Origin(path))
    return found + [pattern if len(paths) > 1 else paths[0] for pattern, paths in sharded.items()]


def _is_manifest(path: Path, folder: Folder, into: Collector, needs_list: bool) -> bool:
    suffix, recordings = suffix_of(path), folder.recordings
    if suffix in _WORKBOOKS:
        try:
            read_spreadsheet(path, Collector(path, ReadOptions(into.columns)))
        except VoicefitError:
            return False
        return True
    if suffix == ".stm":
        return path not in folder.paired  # one named after a recording is its transcript
    if suffix in JSON_SUFFIXES:
        if kind := _json_kind(path, into):
            return not (kind == "recording" and supervisions_beside(path))
        is_list = needs_list and not recordings.has_name(path.stem) and _may_be_nested(path)
        records = nested_records(path, into) if is_list else []
        rows = [[clip_name(record, into), str(record[1].get("text", "a text"))] for record in records]
        return _lists_texts(path, rows, folder, is_headed=any(len(cells) > 1 for _, cells in records))
    is_named = suffix in _DELIMITED or _MANIFEST_NAME.fullmatch(path.name.lower())
    is_other = path in folder.paired or is_about_corpus(path) or is_chapter(path)
    if not is_named and (suffix not in _LISTS or is_other or not needs_list or not path.is_file()):
        return False
    layout = Layout(path, into, lambda cell: is_audio_name(cell) or recordings.has_name(cell))
    if "audio" in layout.roles:
        is_about_clips = "text" not in layout.roles and _OTHER_FACTS.search(path.stem)
        return not is_about_clips and (bool(is_named) or len(layout.roles) > 1)
    if is_named and (
        layout.has_bars or any(len(cells) > 1 and any(map(is_audio_name, cells)) for cells in layout.rows)
    ):
        # With no header and no sentences, it is as likely to give each clip's speaker or class.
        is_doubtful = _OTHER_FACTS.search(path.stem) or not needs_list
        return not layout.is_timed and (not is_doubtful or _has_sentences(layout.rows))
    if len(layout.rows) == 1 and layout.rows[0][0].isalpha() and recordings.alone_with(path):  # phrase.txt
        return False
    return (
        needs_list
        and not layout.is_timed
        and _lists_texts(path, layout.rows, folder, is_headed=bool(layout.roles))
    )


def _lists_texts(path: Path, rows: list[list[str]], folder: Folder, is_headed: bool) -> bool:
    """Whether these rows name recordings that are here, and hold what is said in them and no other fact."""
    named = [cells for cells in rows if len(cells) > 1 and any(map(folder.recordings.has_name, cells[:2]))]
    if (
        len(named) * 2 < min(len(rows) - is_headed, len(folder.recordings.paths))
        or not named
        or is_aside(path.stem)
    ):
        return False
    return (
        is_headed or names_text(path.stem) or (_has_sentences(named) and not _OTHER_FACTS.search(path.stem))
    )


def _has_sentences(rows: list[list[str]]) -> bool:
    """Whether any cell after the first has several words, or is in a script that has no spaces."""
    return any(re.search(r"\s[^\W\d]|[^\0-\u0dff]{3}", cell) for cells in rows for cell in cells[1:])


def _parts(root: Path, places: Iterable[Path]) -> list[Path]:
    """Folders named like train and test, if there are both: read as one, they would leak."""
    parts: dict[Path, str] = {}
    for place in sorted(places):
        names = place.relative_to(root).parts
        for depth, name in enumerate(names, 1):
            if part := _PART.match(name.lower()):
                parts[root.joinpath(*names[:depth])] = part[1]
                break
    return list(parts) if len(set(parts.values())) > 1 else []
