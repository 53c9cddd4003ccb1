"""Which recording a transcript belongs to: the nearest of its name, and never one in another speaker's folder."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from voicefit.corpus.folders import Owner, is_aside, is_audio_name, loose, names_text, owner_of

# What may stand between a recording's name and a transcript's suffix: talk.en.srt, Recording.transcript.vtt.
_QUALIFIER = re.compile(r"\.([a-z]{2}([-_]\w+)?|normalized|trans|transcript|transcription|prompt)$")
_CAPTION_QUALIFIER = re.compile(r"\.([a-z]{3}|forced|captions?)$")
_MICROPHONE = re.compile(r"[-_. ](mic|ch|channel)\d+$")  # p225_001_mic2
_ABOUT_THE_CORPUS = re.compile(
    r"\d*readme|licen[cs]e|copying|changelog|speakers|chapters|books|.*\.original$"
)


def is_about_corpus(path: Path) -> bool:
    """Whether this is a file that every corpus has beside its data, such as a licence."""
    return bool(_ABOUT_THE_CORPUS.match(loose(path.stem)))


def _text_folders(recordings: Sequence[Path], transcripts: Sequence[Path]) -> set[Path]:
    """Folders with no audio that lie beside audio under one name in several places: anna/zinnen, bert/zinnen."""
    with_audio = {path.parent for path in recordings}
    above_audio = {folder.parent for folder in with_audio}
    beside = {
        folder
        for folder in {path.parent for path in transcripts} - with_audio
        if folder.parent in above_audio
    }
    uses = Counter(folder.name for folder in beside)
    return {folder for folder in beside if uses[folder.name] > 1 and not is_aside(folder.name)}


class Recordings:
    """The audio files under `root`, found by the place and name of a transcript."""

    def __init__(self, root: Path, files: Sequence[Path], transcripts: Sequence[Path]) -> None:
        self.paths = [path for path in files if is_audio_name(path.name)]
        self._depth = len(root.parts)
        self._text_folders = _text_folders(self.paths, transcripts)
        self._named: dict[str, dict[Owner, list[Path]]] = defaultdict(lambda: defaultdict(list))
        self._in_folder: dict[Path, list[Path]] = defaultdict(list)
        for path in self.paths:
            stem = loose(path.stem)
            for name in {stem, loose(path.name), _MICROPHONE.sub("", stem)}:
                self._named[name][self.owner(path)].append(path)
            self._in_folder[path.parent].append(path)
        self._with_audio = {self.owner(path) for path in self.paths}
        self._with_text = {self.owner(path) for path in transcripts if not is_about_corpus(path)}
        self._without_text = [(each, set(each)) for each in self._with_audio - self._with_text]
        self._kin = cache(self._find_kin)

    def owner(self, path: Path) -> Owner:
        folders = path.parts[self._depth : -1]
        return owner_of(folders[:-1] if self._text_folders and path.parent in self._text_folders else folders)

    def has_name(self, written: str) -> bool:
        return loose(written.replace("\\", "/").rpartition("/")[2]) in self._named

    def has_audio_for(self, listing: Path) -> bool:
        """Whether the folder of this list, or the one that matches it, holds recordings."""
        return self.owner(listing) in self._with_audio or bool(self._kin(self.owner(listing)))

    def of(self, transcript: Path, is_timed: bool = False, name: str | None = None) -> list[Path]:
        """The recordings of its name, or of `name`. `rivals` says whether several can all be right."""
        name = loose(name or transcript.stem)
        while name not in self._named:
            end = _QUALIFIER.search(name) or (_CAPTION_QUALIFIER.search(name) if is_timed else None)
            if not end or is_aside(end[0]):
                return []
            name = name[: end.start()]
        owner, by_owner = self.owner(transcript), self._named[name]
        own = by_owner.get(owner, [])
        if transcript.parent in self._in_folder:  # a folder with audio keeps its transcripts to itself
            return [path for path in own if path.parent == transcript.parent]
        if own or owner in self._with_audio or any(map(is_aside, owner)):
            return own
        # One folder of any name with all the text, unless it may be a speaker's, whose clips are numbered.
        is_only_pair = len(self._with_text) == 1 and not name.isdecimal()
        if (
            is_only_pair
            and len(transcript.parts) == self._depth + 2
            and not names_text(transcript.parent.name)
        ):
            return [path for paths in by_owner.values() for path in paths]
        return [path for each in self._kin(owner) for path in by_owner.get(each, ())]

    def alone_with(self, transcript: Path) -> list[Path]:
        """For a file called phrase.txt or the like, the recording of a folder that has just one."""
        beside = self._in_folder.get(transcript.parent, [])
        return (
            beside
            if len(beside) == 1 and names_text(transcript.stem) and not owner_of((transcript.stem,))
            else []
        )

    def rivals(self, found: Sequence[Path]) -> bool:
        """Whether these are different recordings, and not one take as several microphones heard it."""
        places = {(path.parent, loose(path.stem)) for path in found}
        return len(places) < len(found) or len({self.owner(path) for path in found}) > 1

    def _find_kin(self, owner: Owner) -> list[Owner]:
        """Folders of audio with no transcripts whose names add to this one's, or leave some out."""
        words = set(owner)
        return sorted(each for each, others in self._without_text if words < others or others < words)
