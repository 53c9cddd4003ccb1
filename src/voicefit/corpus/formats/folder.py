"""A folder of audio with no manifest: each recording's transcript, if it has one, is a file of its own."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from voicefit.corpus.collect import Collector
from voicefit.corpus.folders import is_audio_name, loose, owner_of
from voicefit.corpus.formats.chat import chat_recording, read_chat
from voicefit.corpus.formats.delimited import Layout, read_delimited
from voicefit.corpus.formats.librispeech import is_chapter, read_librispeech
from voicefit.corpus.formats.stm import read_stm
from voicefit.corpus.formats.subtitles import read_subtitles
from voicefit.corpus.formats.tiers import elan_recording, is_alignment, read_elan, read_textgrid
from voicefit.corpus.leaks import SAME_TAKE
from voicefit.corpus.limits import read_start
from voicefit.corpus.pairing import Recordings, is_about_corpus
from voicefit.corpus.utterance import Origin, Utterance
from voicefit.corpus.values import parse_seconds, parse_text
from voicefit.errors import VoicefitError, some

TimedReader = Callable[[Path, Collector, Path], None]

# Where a recording has several, the first of these is read.
TIMED_READERS: dict[str, TimedReader] = {
    ".eaf": read_elan,
    ".cha": read_chat,
    ".stm": read_stm,
    ".textgrid": read_textgrid,
    ".vtt": read_subtitles,
    ".srt": read_subtitles,
    ".sbv": read_subtitles,
}
_TABLE_RANK, _PLAIN_RANK, _ALIGNMENT_RANK = range(len(TIMED_READERS), len(TIMED_READERS) + 3)
_PLAIN = (".txt", ".lab", ".trn")
_TABLES = (".csv", ".tsv")
_LINKED_RECORDING = {".eaf": elan_recording, ".cha": chat_recording}
_FOLDER = "folder"  # the one column that a folder has
# .cc is Zoom's live captions.
_SECOND_CHOICE = re.compile(r"(\.cc|[-_ ](text|transcript(ion)?))$", re.IGNORECASE)
_SESSION = re.compile(r"(session|sess)[ _-]?\d\w*", re.IGNORECASE)
_AUDACITY_LABEL = re.compile(r"(\d+[.,]\d+)\t(\d+[.,]\d+)(?:\t([^\t]*))?")
_TIMED_HEADER = re.compile(r"[^\n]{0,200}(start|sttime|begin|offset)", re.IGNORECASE)


class Folder:
    """The files under a folder, and the transcripts that are named after each of its recordings."""

    def __init__(self, root: Path, files: Sequence[Path]) -> None:
        self.root, self.files = root, files
        self.texts = [
            path
            for path in files
            if path.suffix.lower() in (*_PLAIN, *TIMED_READERS) and not is_chapter(path)
        ]
        self.recordings = Recordings(root, files, self.texts)
        self.paired = {
            path: found
            for path in (*self.texts, *(path for path in files if path.suffix.lower() in _TABLES))
            if (found := self.recordings.of(path, is_timed=path.suffix.lower() in TIMED_READERS))
        }


def read_folder(folder: Folder, into: Collector) -> None:
    chapters = [path for path in folder.files if is_chapter(path)]
    for path in chapters:
        read_librispeech(path, into)
    listed = into.audio_paths()
    transcripts, same_take = _transcripts(folder, into)
    outranked: list[Path] = []
    unlisted = [path for path in folder.recordings.paths if path not in listed]
    with with_folders(into, same_take):
        for audio in unlisted:
            with into.row(origin := Origin(audio)):
                if re.search(r"[\ud800-\udfff]", str(audio)):
                    raise ValueError("Its name is not UTF-8. Rename it.")
                if audio in transcripts:
                    outranked += _read_best(audio, transcripts[audio], into)
                    continue
                into.add(Utterance("", audio, origin=origin))
                if transcripts or chapters:
                    cure = f"Put one in {audio.stem}.txt beside it."
                    into.warn("empty-text", f"It has no transcript, so it is unlabelled. {cure}", origin)
    for transcript, audio in folder.recordings.by_name_alone[:1]:
        message = (
            f"It is taken for the transcript of {audio}, and the others likewise, by their numbers alone. "
            "If the two folders are different speakers', give them one at a time."
        )
        into.warn("paired-by-name", message, Origin(transcript))
    name_unread(outranked, "since another transcript of the same recording is", into)
    if any(path not in transcripts for path in unlisted):
        known = {*chapters, *folder.texts, *folder.recordings.paths, *into.warned_of}
        known.update(path for paths in transcripts.values() for path in paths)
        passed_over = [path for path in folder.files if path not in known and not is_about_corpus(path)]
        name_unread(
            passed_over, "though some audio is unlabelled. If one holds transcripts, give its path", into
        )


def read_timed(path: Path, into: Collector) -> None:
    """One timed transcript, with the recording beside it or in a folder of audio nearby."""
    beside = Recordings(path.parent, sorted(path.parent.iterdir()), [path])
    found = beside.of(path, is_timed=True) or _linked(path, beside, into)
    if len(found) > 1:
        raise VoicefitError(f"{path}: {_ambiguous(found)}")
    locator = into.locator(path.parent)
    try:
        found = found or [locator.find(path.stem) if locator.holds(path.stem) else path.with_suffix(".wav")]
    except ValueError as error:
        raise VoicefitError(f"{path}: {error}") from error
    (_timed_reader(path, into) or read_delimited)(path, into, found[0])


def is_timed(path: Path, into: Collector) -> bool:
    """Of a file that may as well be a list of millions of clips, so only its start is read."""
    return path.suffix.lower() in TIMED_READERS or bool(
        _by_start(path, read_start(path, into.encoding), into)
    )


def with_folders(into: Collector, same_take: Mapping[Path, str]) -> AbstractContextManager[None]:
    """Gives the rows added inside the column `folder`, or on request the speaker whose folder holds their audio."""
    by_folder = into.is_speaker_column(_FOLDER, into.path)
    root = into.root.parts

    def of_audio(audio: Path) -> tuple[str | None, dict[str, str]]:
        names = audio.parts[len(root) : -1] if audio.parts[: len(root)] == root else ()
        tags = {SAME_TAKE: same_take[audio]} if audio in same_take else {}
        if not by_folder:
            return None, {_FOLDER: "/".join(names), **tags} if names else tags
        own = [name for name in names if owner_of((name,)) and not _SESSION.fullmatch(name)]
        return "/".join(own or names) or None, tags

    return into.defaults(of_audio)


def _transcripts(folder: Folder, into: Collector) -> tuple[dict[Path, list[Path]], dict[Path, str]]:
    """Each recording's transcripts; and for a take's further microphones, the column that names its first."""
    recordings, same_take = folder.recordings, {}
    transcripts: dict[Path, list[Path]] = defaultdict(list)
    tables = dict.fromkeys(path for path in folder.paired if path.suffix.lower() in _TABLES)
    for path in (*folder.texts, *tables):
        with into.row(Origin(path)):
            if path in tables and not _timed_reader(path, into):
                continue
            found = folder.paired.get(path) or _linked(path, recordings, into) or recordings.alone_with(path)
            if recordings.rivals(found):
                raise ValueError(_ambiguous(found))
            if not found and not is_about_corpus(path) and path not in into.warned_of:
                message = "No recording of its name is beside it or in a matching folder of audio, so it is not read."
                into.warn("no-recording", message, Origin(path))
            for audio in found:
                transcripts[audio].append(path)
                if audio != found[0]:
                    same_take[audio] = Path(os.path.relpath(found[0], audio.parent)).as_posix()
    return transcripts, same_take


def _linked(path: Path, recordings: Recordings, into: Collector) -> list[Path]:
    """The recording that a transcript itself names."""
    find_name = _LINKED_RECORDING.get(path.suffix.lower())
    name = find_name and find_name(into.whole_text(path))
    return recordings.of(path, name=name) if name else []


def _ambiguous(found: Sequence[Path]) -> str:
    return f"It could be the transcript of {some(found)}. Keep exactly one recording of its name beside it."


def _read_best(audio: Path, transcripts: list[Path], into: Collector) -> list[Path]:
    """Reads the recording's best transcript, and returns the others."""
    best, beside = _best(audio, transcripts, into)
    if reader := _timed_reader(best[0], into):
        timed = [path for path in beside if path.suffix.lower() in TIMED_READERS]
        if best[1:] or len({loose(path.stem) for path in timed}) > 1:  # talk.en.srt and talk.nl.vtt
            raise _several(beside)
        reader(best[0], into, audio)
    else:
        texts = {
            parse_text(into.plain_text(into.whole_text(path), audio.stem, Origin(path))) for path in best
        }
        if len(texts) > 1:
            raise _several(beside)
        into.add(Utterance("", audio, text=min(texts, key=str), origin=Origin(best[0])))
        if None in texts:
            into.warn_no_text(Origin(best[0]))
    return [path for path in transcripts if path not in best]


def _best(audio: Path, transcripts: list[Path], into: Collector) -> tuple[list[Path], list[Path]]:
    """Those of the first rank, and all that were considered: the ones beside the audio, unless they are alignments."""
    if len(transcripts) == 1:
        return transcripts, transcripts
    edited = [path for path in transcripts if not _SECOND_CHOICE.search(path.stem)] or transcripts
    beside = [path for path in edited if path.parent == audio.parent] or edited
    ranks = {path: _rank(path, into) for path in transcripts}
    if all(ranks[path] == _ALIGNMENT_RANK for path in beside):
        beside = transcripts
    first = min(ranks[path] for path in beside)
    return [path for path in beside if ranks[path] == first], beside


def _several(transcripts: Sequence[Path]) -> ValueError:
    return ValueError(f"It has several transcripts: {some(transcripts)}. Keep one of them.")


def _rank(path: Path, into: Collector) -> int:
    """Timed transcripts come before plain ones, and those before a grid of words and phones."""
    suffix = path.suffix.lower()
    if suffix == ".textgrid" and is_alignment(path, into):
        return _ALIGNMENT_RANK
    if suffix in TIMED_READERS:
        return list(TIMED_READERS).index(suffix)
    return _TABLE_RANK if suffix in _TABLES else -1 if _timed_reader(path, into) else _PLAIN_RANK


def _timed_reader(path: Path, into: Collector) -> TimedReader | None:
    """The reader of one recording's transcript, if that has times."""
    return TIMED_READERS.get(path.suffix.lower()) or _by_start(path, into.whole_text(path).lstrip(), into)


def _by_start(path: Path, start: str, into: Collector) -> TimedReader | None:
    """A .txt may be a table with times, or labels from Audacity."""
    if _AUDACITY_LABEL.fullmatch(start.partition("\n")[0]):
        return _read_audacity
    is_table = _TIMED_HEADER.search(start[:2000]) and Layout(path, into, is_audio_name).is_timed
    return read_delimited if is_table else None


def _read_audacity(path: Path, into: Collector, audio: Path) -> None:
    for number, line in enumerate(into.whole_text(path).split("\n"), 1):
        origin = Origin(path, number)
        with into.row(origin):
            if not line.strip() or line.startswith("\\\t"):  # the label's range of frequencies
                continue
            if not (label := _AUDACITY_LABEL.fullmatch(line.strip())):
                raise ValueError(
                    "The line is not a label. Write its start, end and text with tabs between them."
                )
            start_s, end_s = (parse_seconds(time, "time") or 0.0 for time in label.group(1, 2))
            into.add_span(audio, start_s, end_s, label[3] or "", None, origin)


def name_unread(paths: Sequence[Path], why: str, into: Collector) -> None:
    """One warning for each kind of file."""
    by_suffix = defaultdict(list)
    for path in dict.fromkeys(paths):
        by_suffix[path.suffix.lower()].append(path)
    for same in by_suffix.values():
        names = some([path.relative_to(into.root) for path in same[1:]], 10)
        others = f" The same goes for {names}." if names else ""
        into.warn("unread-file", f"It is not read, {why}.{others}", Origin(same[0]))
