"""From a path as a manifest spells it to the file on this machine. It looks at names and opens no audio."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

AUDIO_SUFFIXES = frozenset(
    [
        ".wav",
        ".flac",
        ".mp3",
        ".m4a",
        ".aac",
        ".m4b",
        ".mp2",
        ".ac3",
        ".wv",
        ".w64",
        ".aifc",
        ".ts",
        ".mts",
        ".m2ts",
        ".flv",
        ".ogg",
        ".oga",
        ".opus",
        ".webm",
        ".sph",
        ".au",
        ".aif",
        ".aiff",
        ".caf",
        ".wma",
        ".amr",
        ".ul",
        ".ulaw",
        ".mulaw",
        ".al",
        ".alaw",
        ".gsm",
        ".mka",
        ".mp4",
        ".m4v",
        ".mov",
        ".mkv",
        ".avi",
        ".mpg",
        ".mpeg",
        ".wmv",
        ".3gp",
    ]
)
AUDIO_FOLDERS = ("clips", "wavs", "wav", "audio", "sph")  # where corpora keep the files that they name barely

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_DRIVE = re.compile(r"[A-Za-z]:(/|$)")
_MAX_PATH_CHARS = 4096


def is_audio_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in AUDIO_SUFFIXES


def without_suffix(name: str) -> str:
    return name[: name.rfind(".")] if is_audio_name(name) else name


def loose(name: str) -> str:
    """A file name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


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

    def find(self, written: str) -> Path:
        if _URL.match(written):
            raise ValueError(f"{written} is a URL, and voicefit opens none. Download it and give its path.")
        if len(written) > _MAX_PATH_CHARS or "\0" in written:
            raise ValueError(f"{written[:60]!r} is not a file's path. Correct it.")
        head, slash, name = written.replace("\\", "/").rpartition("/")
        head = head or slash
        given, folders, stand_ins = self._folders(head)
        if path := self._first(folders, name):
            return path
        # Two absent folders never share a stand-in: both speakers' 001.wav would become one file.
        path = self._first((f for f in stand_ins if self.moved.get(f, head) == head), name)
        if path:
            self.moved[path.parent] = head
        return path or given / name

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
        if folders := _existing(places):
            return given, folders[:1] if head else folders, []
        parts = [part for part in head.split("/") if part not in ("", ".", "..") and not _DRIVE.match(part)]
        tails = ("/".join(parts[start:]) for start in range(max(0, len(parts) - 8), len(parts) + 1))
        return given, [], _existing(_joined(root, tail) for tail in tails for root in self._roots)


def _joined(root: Path, head: str) -> Path:
    return Path(os.path.normpath(root / head))


def _existing(folders: Iterable[Path]) -> list[Path]:
    return [folder for folder in dict.fromkeys(folders) if os.path.isdir(folder)]  # noqa: PTH112
