"""A folder of audio with no manifest: each recording's transcript, if it has one, shares its name."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from voicefit.corpus.collect import Collector
from voicefit.corpus.columns import fold
from voicefit.corpus.formats.librispeech import TRANSCRIPTS, read_librispeech
from voicefit.corpus.formats.stm import read_stm
from voicefit.corpus.formats.subtitles import read_subtitles
from voicefit.corpus.formats.textgrid import read_textgrid
from voicefit.corpus.limits import read_whole
from voicefit.corpus.locate import is_audio_name, loose
from voicefit.corpus.utterance import Origin, Utterance
from voicefit.corpus.values import parse_text
from voicefit.errors import VoicefitError, some

TIMED_READERS: dict[str, Callable[[Path, Collector, Path], None]] = {
    ".srt": read_subtitles,
    ".vtt": read_subtitles,
    ".textgrid": read_textgrid,
    ".stm": read_stm,
}
_PLAIN = (".txt", ".lab")
_FOLDER = "folder"  # the one column that a folder has
_QUALIFIER = re.compile(r"\.(\w{2,4}|[a-z]{2}[-_]\w+|normalized)$")  # talk.en.srt, clip.wav.txt
_NOTES = re.compile(r"readme|licen[cs]e|copying|changelog|speakers|chapters|books|.*\.original$")
_PHONE_LABEL = re.compile(r"\d+(\.\d+)?\s+\d+(\.\d+)?\s+\S")


class Recordings:
    """The audio files of a folder, found by the name of a transcript."""

    def __init__(self, files: Sequence[Path]) -> None:
        self.paths = [path for path in files if is_audio_name(path.name)]
        self._named: dict[tuple[Path | None, str], list[Path]] = defaultdict(list)
        for path in self.paths:
            for name in (loose(path.stem), loose(path.name)):
                self._named[path.parent, name].append(path)
                self._named[None, name].append(path)

    def of(self, transcript: Path) -> list[Path]:
        """Those beside it; or else any of its name, as where text and audio have a folder each."""
        stem = loose(transcript.stem)
        keys = (
            (folder, name)
            for folder in (transcript.parent, None)
            for name in (stem, _QUALIFIER.sub("", stem))
        )
        return next((self._named[key] for key in keys if key in self._named), [])


def read_folder(files: Sequence[Path], recordings: Recordings, into: Collector) -> None:
    has_chapters = False
    transcripts: dict[Path, list[Path]] = defaultdict(list)
    for path in files:
        if path.name.lower().endswith(TRANSCRIPTS):
            read_librispeech(path, into)
            has_chapters = True
        elif path.suffix.lower() in (*_PLAIN, *TIMED_READERS) and (
            audio := _only_recording(path, recordings, into)
        ):
            transcripts[audio].append(path)
    listed = into.audio_paths()
    by_folder = fold(into.columns.get("speaker", "")) == _FOLDER
    if by_folder:
        into.roles([_FOLDER], into.path)
    for audio in recordings.paths:
        if audio in listed:
            continue
        folder = "/".join(audio.parts[len(into.root.parts) : -1])
        speaker, tags = (folder, {}) if by_folder else ("", {_FOLDER: folder} if folder else {})
        with into.defaults(speaker or None, tags), into.row(Origin(audio)):
            _read_recording(audio, _own(audio, transcripts.get(audio, [])), into)
            if audio not in transcripts and (transcripts or has_chapters):
                message = f"It has no transcript, so it is unlabelled. Put one in {audio.stem}.txt beside it."
                into.warn("empty-text", message, Origin(audio))


def read_timed(path: Path, into: Collector) -> None:
    """One file of subtitles or a TextGrid, with the recording beside it."""
    found = Recordings(sorted(path.parent.iterdir())).of(path) or [path.with_suffix(".wav")]
    if len(found) > 1:
        raise VoicefitError(f"{path}: {_ambiguous(found)}")
    TIMED_READERS[path.suffix.lower()](path, into, found[0])


def _ambiguous(found: Sequence[Path]) -> str:
    return f"It could be the transcript of {some(found)}. Keep exactly one recording of its name beside it."


def _only_recording(transcript: Path, recordings: Recordings, into: Collector) -> Path | None:
    found = recordings.of(transcript)
    if len(found) > 1:
        into.error("bad-row", _ambiguous(found), Origin(transcript))
    elif not found and not _NOTES.match(loose(transcript.stem)):
        into.warn("no-recording", "No recording has this file's name, so it is not used.", Origin(transcript))
    return found[0] if len(found) == 1 else None


def _own(audio: Path, transcripts: list[Path]) -> list[Path]:
    """Where a recording has several, the timed ones before the plain, and those beside it before the rest."""
    beside = [path for path in transcripts if path.parent == audio.parent] or transcripts
    return [path for path in beside if path.suffix.lower() in TIMED_READERS] or beside


def _read_recording(audio: Path, transcripts: list[Path], into: Collector) -> None:
    if re.search(r"[\ud800-\udfff]", str(audio)):
        raise ValueError("Its name is not UTF-8. Rename it.")
    if not transcripts:
        into.add(Utterance("", audio, origin=Origin(audio)))
        return
    first = transcripts[0]
    reader = TIMED_READERS.get(first.suffix.lower())
    try:
        texts = set() if reader else {_plain_text(path) for path in transcripts}
        if len(transcripts if reader else texts) > 1:
            raise ValueError(f"It has several transcripts: {some(transcripts)}. Keep one of them.")
    except VoicefitError as error:
        raise ValueError(str(error)) from error  # one bad file of thousands is a row's fault
    if reader:
        reader(first, into, audio)
        return
    text = texts.pop()
    into.add(Utterance("", audio, text=text, origin=Origin(first)))
    if text is None:
        into.warn_no_text(Origin(first))


def _plain_text(path: Path) -> str | None:
    content = read_whole(path).strip()
    lines = content.splitlines()
    if len(lines) > 1 and all(_PHONE_LABEL.match(line) for line in lines):
        raise ValueError(f"{path} holds timed labels, not a transcript. Give plain text, SRT or a TextGrid.")
    return parse_text(content)
