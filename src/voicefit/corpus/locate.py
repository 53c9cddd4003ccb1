"""From a path as a manifest spells it to the file on this machine. It looks at names and opens no audio."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

from voicefit.corpus.folders import (
    is_aside,
    is_audio_name,
    is_named_after,
    is_text_name,
    loose,
    owner_of,
    walk,
    without_suffix,
)
from voicefit.errors import some

AUDIO_FOLDERS = ("clips", "wavs", "wav", "audio", "sph")  # where corpora keep the files that they name barely

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_DRIVE = re.compile(r"[A-Za-z]:(/|$)")
_MAX_PATH_CHARS = 4096
_SEARCH_DEPTH = 5  # folders: data/audio/train/speaker/session


def checked_path(written: str) -> str:
    if _URL.match(written):
        raise ValueError(f"{written} is a URL, and voicefit opens none. Download it and give its path.")
    if len(written) > _MAX_PATH_CHARS or "\0" in written:
        raise ValueError(f"{written[:60]!r} is not a file's path. Correct it.")
    return written


def _listing(folder: Path) -> dict[str, list[str]]:
    """The folder's files by loose name, and its audio files by loose stem too."""
    found: dict[str, list[str]] = {}
    try:
        names = sorted(entry.name for entry in folder.iterdir())
    except OSError:
        return found
    for name in names:
        for key in {loose(name), loose(without_suffix(name))}:
            found.setdefault(key, []).append(name)
    return found


class Locator:
    """Finds the files that one manifest names. A file that is nowhere keeps the path it was given."""

    def __init__(self, base: Path, roots: Sequence[Path] = ()) -> None:
        self.base = base
        self.moved: dict[Path, str] = {}  # folder here -> the absent folder that it stands in for
        self._roots = (base, *roots)
        self._folders = lru_cache(maxsize=65536)(self._candidates)
        self._listing = lru_cache(maxsize=64)(_listing)
        self._named_after = lru_cache(maxsize=1)(self._find_named_after)
        self._has_audio = lru_cache(maxsize=1)(self._find_audio)

    def find(self, written: str, list_name: str = "") -> Path:
        """A list that is named after a subfolder, as anna.txt or train.txt may be, searches no other."""
        head, slash, name = checked_path(written).replace("\\", "/").rpartition("/")
        head = head or slash
        given, folders, stand_ins = self._folders(head)
        if path := self._first(folders, name):
            return path
        if not head:
            return self._further_down(name, folders, list_name) or given / name
        # Two absent folders never share a stand-in: both speakers' 001.wav would become one file.
        path = self._first((f for f in stand_ins if self.moved.get(f, head) == head), name)
        if path:
            self.moved[path.parent] = head
        return path or given / name

    def holds(self, written: str) -> bool:
        """Whether this names a recording that is here."""
        try:
            return is_audio_name((path := self.find(written)).name) and os.path.isfile(path)  # noqa: PTH113
        except ValueError:
            return "/" not in written and loose(written) in self._below  # several have that name

    def _further_down(self, name: str, usual: list[Path], list_name: str) -> Path | None:
        """The one recording of this name in any subfolder. A file that is gone from among its fellows is not."""
        if is_audio_name(name) and self._has_audio(tuple(usual)):
            return None
        matches = self._below.get(loose(name), [])
        if matches and (own := self._named_after(list_name)):
            matches = [path for path in matches if path.parent in own]
        if len(matches) > 1:
            raise ValueError(f"{name} could be {some(matches)}. Give its folder too.")
        return matches[0] if matches else None

    def _find_named_after(self, list_name: str) -> set[Path]:
        depth = len(self._top.parts)
        return {
            folder
            for folder in self._audio_folders
            if any(is_named_after(list_name, name) for name in folder.parts[depth:])
        }

    def _find_audio(self, folders: Sequence[Path]) -> bool:
        return any(is_audio_name(name) for folder in folders for name in self._listing(folder))

    @cached_property
    def _top(self) -> Path:
        """Where a search starts. From a folder such as `transcripts`, it covers those beside that folder too."""
        return self.base.parent if is_text_name(self.base.name) else self.base

    @cached_property
    def _below(self) -> dict[str, list[Path]]:
        """Recordings by name and by stem."""
        found = defaultdict(list)
        for path in walk(self._top, _SEARCH_DEPTH):
            if is_audio_name(path.name) and not any(map(is_aside, path.parts[len(self._top.parts) : -1])):
                for key in (loose(path.name), loose(path.stem)):
                    found[key].append(path)
        return found

    @cached_property
    def _audio_folders(self) -> set[Path]:
        return {path.parent for paths in self._below.values() for path in paths}

    def _first(self, folders: Iterable[Path], name: str) -> Path | None:
        for folder in folders:
            if os.path.isfile(f"{folder}/{name}"):  # noqa: PTH113 (false, not an error, for an overlong name)
                return folder / name
            matches = [match for match in self._listing(folder).get(loose(name), ()) if is_audio_name(match)]
            if len(matches) > 1:
                raise ValueError(f"{name} could be {' or '.join(matches)} in {folder}. Keep or name one.")
            if matches:
                return folder / matches[0]
        return None

    def _candidates(self, head: str) -> tuple[Path, list[Path], list[Path]]:
        """The folder as given; where it is under a root; failing that, its last parts under a root."""
        given = _joined(self.base, head)
        places = [Path(unicodedata.normalize(form, str(given))) for form in ("NFC", "NFD")]
        places = [given, *places, *(_joined(root, head) for root in self._roots)]
        if head:
            places.append(_joined(self.base.parent, head))
        places += [_joined(self.base / folder, head) for folder in AUDIO_FOLDERS]
        if not head and is_text_name(self.base.parent.name):  # txt/anna goes with wav/anna
            places += [self.base.parent.parent / folder / self.base.name for folder in AUDIO_FOLDERS]
        if folders := _existing(places):
            return given, folders[:1] if head else folders, []
        parts = [part for part in head.split("/") if part not in ("", ".", "..") and not _DRIVE.match(part)]
        tails = ["/".join(parts[start:]) for start in range(max(0, len(parts) - 8), len(parts) + 1)]
        # A speaker's folder that is gone from this corpus is missing, whatever else has its files' names.
        is_foreign = _DRIVE.match(head) or (head.startswith("/") and not given.is_relative_to(self.base))
        stand_ins = (
            _joined(root, tail)
            for tail in tails
            for root in self._roots
            if tail or is_foreign or not owner_of(tuple(parts[-1:])) or loose(parts[-1]) == loose(root.name)
        )
        return given, [], _existing(stand_ins)


def _joined(root: Path, head: str) -> Path:
    return Path(os.path.normpath(root / head))


def _existing(folders: Iterable[Path]) -> list[Path]:
    return [folder for folder in dict.fromkeys(folders) if os.path.isdir(folder)]  # noqa: PTH112
