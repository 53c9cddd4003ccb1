"""Which recording a transcript belongs to: the nearest of its name, and never one in another speaker's folder."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path

from voicefit.corpus.folders import Owner, is_aside, is_audio_name, is_text_name, loose, names_text, owner_of

# What may stand between a recording's name and a transcript's suffix: talk.en.srt, Recording.transcript.vtt.
_QUALIFIER = re.compile(r"(\.([a-z]{2}([-_]\w+)?|normalized|prompt|trans)|[-_. ](text|transcript(ion)?))$")
_TWO_LETTERS = re.compile(r"\.([a-z]{2})(?![a-z])")
_CAPTION_QUALIFIER = re.compile(r"\.([a-z]{3}|forced|captions?)$")
_MICROPHONE = re.compile(r"([-_. ](mic\d+|audio)|\.ch\d+)$")  # p225_001_mic2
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


@cache
def _may_qualify(end: str) -> bool:
    """Two letters must be a language's, as in talk.en.srt and not in talk.ok.txt, or Zoom's mark for captions."""
    from langcodes import tag_is_valid

    code = _TWO_LETTERS.match(end)
    return not is_aside(end) and (not code or code[1] == "cc" or tag_is_valid(code[1]))


def _nearest(transcript: Path, found: list[Path]) -> list[Path]:
    """Those that share most of its path: room1/text goes with room1/audio, though a room may be a microphone."""
    if len(found) < 2:
        return found
    shared = [len(os.path.commonpath([transcript, path])) for path in found]
    most = max(shared)
    return [path for path, length in zip(found, shared, strict=True) if length == most]


class Recordings:
    """The audio files under `root`, found by the place and name of a transcript."""

    def __init__(self, root: Path, files: Sequence[Path], transcripts: Sequence[Path]) -> None:
        self.paths = [path for path in files if is_audio_name(path.name)]
        self._depth = len(root.parts)
        self._text_folders = _text_folders(self.paths, transcripts)
        self._named: dict[str, dict[Owner, list[Path]]] = defaultdict(lambda: defaultdict(list))
        self._in_folder: dict[Path, list[Path]] = defaultdict(list)
        self._with_audio: set[Owner] = set()
        self.by_name_alone: list[tuple[Path, Path]] = []  # numbered pairs for which no folder's name vouches
        stems = {loose(path.stem) for path in self.paths}
        for path in self.paths:
            stem, owner = loose(path.stem), self.owner(path)
            take = _MICROPHONE.sub("", stem)
            for name in {stem, loose(path.name), stem if take in stems else take}:
                self._named[name][owner].append(path)
            self._in_folder[path.parent].append(path)
            self._with_audio.add(owner)
        self._transcripts = [path for path in transcripts if not is_about_corpus(path)]
        self._with_text = {self.owner(path) for path in self._transcripts}
        self._without_text = [(each, set(each)) for each in self._with_audio - self._with_text]
        self._kin = cache(self._find_kin)

    def owner(self, path: Path) -> Owner:
        folders = path.parts[self._depth : -1]
        return owner_of(folders[:-1] if self._text_folders and path.parent in self._text_folders else folders)

    def has_name(self, written: str) -> bool:
        return loose(written.replace("\\", "/").rpartition("/")[2]) in self._named

    def folder_of_list(self, listing: Path) -> Owner | None:
        """Whose recordings a list is of: the folder that it is named after, its own, or one that matches that."""
        owner = self.owner(listing)
        named = owner + owner_of((listing.stem,))
        for each in (named, owner):
            if each in self._with_audio:
                return each
        if any(set(named) < set(each) for each in self._kin(named)):
            return named
        return owner if self._kin(owner) else None

    def of(self, transcript: Path, is_timed: bool = False, name: str | None = None) -> list[Path]:
        """The recordings of its name, or of `name`. `rivals` says whether several can all be right."""
        name = self._without_qualifiers(loose(name or transcript.stem), is_timed)
        if name is None:
            return []
        owner, by_owner = self.owner(transcript), self._named[name]
        own = by_owner.get(owner, [])
        if transcript.parent in self._in_folder:  # a folder with audio keeps its transcripts to itself
            return [path for path in own if path.parent == transcript.parent]
        if owner in self._with_audio or any(map(is_aside, owner)):
            return _nearest(transcript, own)
        if not owner and len(by_owner) > 1:  # no folder's name says whose it is
            owners = set(by_owner)
        elif not (owners := by_owner.keys() & self._kin(owner)) and self._may_go_by_name(name):
            owners = set(by_owner)
            if name.isdecimal():
                self.by_name_alone.append((transcript, by_owner[min(owners)][0]))
        return [path for each in sorted(owners) for path in by_owner[each]]

    def alone_with(self, transcript: Path) -> list[Path]:
        """For a file called phrase.txt or the like, the recording of a folder that has just one."""
        beside = self._in_folder.get(transcript.parent, [])
        return beside if len(beside) == 1 and is_text_name(transcript.stem) else []

    def rivals(self, found: Sequence[Path]) -> bool:
        """Whether these are different recordings, and not one take as several microphones heard it."""
        places = {(path.parent, loose(path.stem)) for path in found}
        return len(places) < len(found) or len({self.owner(path) for path in found}) > 1

    def _without_qualifiers(self, name: str, is_timed: bool) -> str | None:
        """The name that a recording has: talk, for talk.en."""
        while name not in self._named:
            end = _QUALIFIER.search(name) or (_CAPTION_QUALIFIER.search(name) if is_timed else None)
            if not end or not _may_qualify(end[0]):
                return None
            name = name[: end.start()]
        return name

    def _may_go_by_name(self, name: str) -> bool:
        """Whether folders that do not correspond may be ignored. Every speaker may have a clip of one number."""
        needs = all if name.isdecimal() else any
        return needs((self._has_one_text_folder, self._names_decide))

    @cached_property
    def _has_one_text_folder(self) -> bool:
        """Whether one folder at the top holds all the text. In txt/anna or anna_text, the name is a speaker's."""
        named = (
            path for path in self._transcripts if self._without_qualifiers(loose(path.stem), is_timed=True)
        )
        places = {path.parts[self._depth : -1] for path in named}
        return len(places) == 1 and all(len(names) == 1 and not names_text(names[0]) for names in places)

    @cached_property
    def _names_decide(self) -> bool:
        """Whether text and audio are filed apart, under folders that do not correspond, and match one to one."""
        names = Counter(
            loose(path.stem) for path in self._transcripts if not any(map(is_aside, self.owner(path)))
        )
        matched = [name for name, count in names.items() if count == len(self._named.get(name, ())) == 1]
        return (
            not self._with_text & self._with_audio
            and (self._has_one_text_folder or max(len(self._with_text), len(self._with_audio)) > 1)
            and len(matched) > max(1, len(self.paths) / 2, names.total() / 2)
            and {owner for name in matched for owner in self._named[name]} == self._with_audio
        )

    def _find_kin(self, owner: Owner) -> set[Owner]:
        """Folders of audio with no transcripts whose names add to this one's, or leave some out."""
        words = set(owner)
        return {each for each, others in self._without_text if words < others or others < words}
