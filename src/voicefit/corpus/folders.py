"""What the names of files and folders say: which files are audio, and whose a folder is."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from voicefit.corpus import limits

_SOUND_FILES = (
    "wav flac mp3 m4a aac m4b mp2 ac3 wv w64 aifc ogg oga opus sph au aif aiff caf wma amr awb ul ulaw mulaw al "
    "alaw gsm mka 3ga"
)
_VIDEO_FILES = "ts mts m2ts flv webm mp4 m4v mov mkv avi mpg mpeg wmv 3gp"
AUDIO_SUFFIXES = frozenset(f".{name}" for name in f"{_SOUND_FILES} {_VIDEO_FILES}".split())

# Words that say what kind of file a folder holds, and not whose it is.
_TEXT_WORD = re.compile(
    r"(txt|text[eo]?|tekst(en)?|textgrid|trans|trans[ck]ri[^\W\d]+|trn|prompt|phrase|sentence|script|lab|label"
    r"|annotation|sub|subtitle|caption|srt|vtt|stm|eaf|elan|cha|json|doc|etc|metadata|ref|reference|orthograph(y|ic))s?(files?)?"
)
_AUDIO_WORD = re.compile(
    r"(audio|wave?|flac|sph|ogg|opus|clip|sound|speech|media|video|recording|rec|aufnahmen?|opname)s?(files?)?"
    r"|mp[34]s?|m4a|files|data|raw|\d+k(hz)?|(ch|channel)\d"
    r"|(head|array|lapel|close|near|far|desk|room)(mic)?|(mic|microphone|headset)s?\d*"
)
_ASIDE_WORD = re.compile(
    r"old|bak|backups?|tmp|drafts?|notes?|comments?|translations?|phn|phones|phonemes|hyps?|hypothes[ei]s|logs?"
)
_WORD = re.compile(r"[^\W_]+")

Owner = tuple[str, ...]  # the words of a folder's path that tell one speaker or session from another


def is_audio_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in AUDIO_SUFFIXES


def without_suffix(name: str) -> str:
    return name[: name.rfind(".")] if is_audio_name(name) else name


def loose(name: str) -> str:
    """A file name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


@lru_cache(maxsize=2**16)
def owner_of(folders: Sequence[str]) -> Owner:
    """The same for anna/wav_headMic, anna/prompts and txt/anna: ("anna",). A number counts, as in text2."""
    words = (word for folder in folders for word in _WORD.findall(loose(folder)))
    stems = ((word, word.rstrip("0123456789")) for word in words if not _is_kind(word))
    return tuple(word.removeprefix(stem) if _is_kind(stem) else word for word, stem in stems)


def names_text(name: str) -> bool:
    """Whether a file's or a folder's name says that it holds transcripts."""
    return any(_TEXT_WORD.fullmatch(word) for word in _WORD.findall(loose(name)))


def is_text_name(name: str) -> bool:
    """Whether a name says that and nothing more: phrase, but not anna_phrase."""
    return names_text(name) and not owner_of((name,))


def is_named_after(list_name: str, folder_name: str) -> bool:
    """True of the lists anna, anna_text and train_list, for the folders anna and wav_train."""
    whole, part = owner_of((list_name,)), owner_of((folder_name,))
    return bool(part) and (part == whole or (set(part) < set(whole) and not "".join(part).isdecimal()))


def is_aside(name: str) -> bool:
    """Whether a name says that this is a note, an old version or a recogniser's output."""
    return any(_ASIDE_WORD.fullmatch(word) for word in _WORD.findall(loose(name)))


def _is_kind(word: str) -> bool:
    return bool(_TEXT_WORD.fullmatch(word) or _AUDIO_WORD.fullmatch(word))


def walk(folder: Path, depth: int | None = None) -> Iterator[Path]:
    """Every visible file but a run's, in one order on every system. Linked folders are followed, once each.

    With a `depth` it is a search, which goes down that many folders and passes over any that cannot be listed.
    """

    def fail(error: OSError) -> None:
        raise error

    seen, count = set(), 0
    for name, folders, files in os.walk(folder, onerror=None if depth else fail, followlinks=True):
        here = Path(name)
        is_run = ("unfinished" in folders and (here / "unfinished" / "identity.json").is_file()) or (
            "run.json" in files and "data" in folders
        )
        if (real := here.resolve()) in seen or (is_run and here != folder):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        if len(here.parts) - len(folder.parts) == depth:
            folders.clear()
        if (count := count + len(files)) > limits.MAX_FOLDER_FILES:
            raise limits.too_large(folder, f"{limits.MAX_FOLDER_FILES:,} files")
        yield from (here / name for name in sorted(files) if not name.startswith((".", "~$")))
