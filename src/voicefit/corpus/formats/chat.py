"""TalkBank's CHAT: each utterance that is linked to the recording is a span, as it was said and without its codes."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from voicefit.corpus.collect import BadTranscriptFile, Collector
from voicefit.corpus.plain_text import UNINTELLIGIBLE
from voicefit.corpus.utterance import Origin
from voicefit.errors import counted
from voicefit.text.languages import language_code

_MAIN_LINE = re.compile(r"\*([^:\s]+):\s*(.*)", re.DOTALL)
_BULLET = re.compile(r"[\x15•](?:%\w+:\"[^\"]*\"_)?(\d{1,10})_(\d{1,10})-?[\x15•]")
_MEDIA = re.compile(r"^@Media:\s*([^,\n]+)", re.MULTILINE)
_REPEATS = re.compile(r"\[x\s*(\d+)")
_MOST_REPEATS = 200
# What the parser would leave among the words, or turn into words.
_EVENT = re.compile(r"(?<!\S)&[=*{}]\S*")  # &=laughs, and another speaker's &*MOT:mhm
_REPEATED_SOUND = re.compile(r"↫([^↫\s]+)↫")  # ↫b-b↫boy
_UNTRANSCRIBED = re.compile(r"(?<!\S)(www|yyy|xx|yy)(?!\S)")
_TERMINATOR = re.compile(r"(?<!\S)\+[^\w\s]*?([.?!]?)(?!\S)")  # +... and +/?
_PROSODY = re.compile(r"[:^ˈˌ↑↓⇗↗→↘⇘°◉▁▔☺∆∇⁎⁇∬Ϋ∮§≈≋∙⌈⌉⌊⌋≠∾↻∞≡]")


def read_chat(path: Path, into: Collector, audio: Path) -> None:
    text = into.whole_text(path)
    entries = list(_entries(text))
    header = _parsed(path, [entry for _, entry in entries if entry.startswith("@")]).headers()[0]
    people = {person.code: person for person in header.participants}
    language = language_code(header.languages[0]) if len(header.languages) == 1 else None
    untimed = []
    for number, entry in entries:
        origin = Origin(path, number)
        with into.row(origin):
            if entry.startswith(("@", "%")):
                continue
            if not (main := _MAIN_LINE.fullmatch(entry)):
                raise ValueError(
                    "The line is not CHAT. Start it with *, % or @, or with a tab if it continues one."
                )
            times = [int(time) / 1000 for bullet in _BULLET.findall(main[2]) for time in bullet]
            if not (words := _said(path, _BULLET.sub(" ", main[2]))):
                continue
            if not times:
                untimed.append(origin)
                continue
            person = people.get(main[1])
            tags = {"role": person.role} if person and person.role else {}
            into.add_span(audio, min(times), max(times), words, main[1], origin, language=language, tags=tags)
    if untimed:
        message = f"Left out, for lack of a link to the recording: {counted(len(untimed), 'utterance')}, from here on."
        into.warn("no-times", message, untimed[0])
    elif not any(entry.startswith("*") for _, entry in entries):
        into.warn("no-spans", "It has no utterances, so the recording is not used.", Origin(path))


def chat_recording(text: str) -> str | None:
    """The name of the recording that a CHAT file is linked to."""
    return match[1].strip() if (match := _MEDIA.search(text)) else None


def _entries(text: str) -> Iterator[tuple[int, str]]:
    """Each line with those that continue it, and its number, which the parser does not keep."""
    number = 1
    for entry in re.split(r"\n(?![ \t])", text):
        if entry.strip():
            yield number, entry.strip().replace("\n", " ")
        number += entry.count("\n") + 1


def _parsed(path: Path, lines: list[str]) -> Any:
    from rustling.chat import CHAT

    try:
        return CHAT.from_strs(["\n".join(lines)], parallel=False, strict=False, mor_tier=None, gra_tier=None)
    except ValueError as error:
        raise BadTranscriptFile(f"{path} is not a CHAT transcript ({error}). Check it with CLAN.") from error


def _said(path: Path, coded: str) -> str:
    """With repetitions, fillers and false starts, and without what was only meant. Empty if nothing is said."""
    if sum(int(count[:9]) for count in _REPEATS.findall(coded)) > _MOST_REPEATS:
        raise ValueError(f"The line has over {_MOST_REPEATS} repetitions. Correct its [x N].")
    coded = _UNTRANSCRIBED.sub(UNINTELLIGIBLE, _EVENT.sub(" ", _REPEATED_SOUND.sub(r"\1-", coded)))
    audible = " ".join(
        each.audible or "" for each in _parsed(path, [f"*X:\t{' '.join(coded.split())}"]).utterances()
    )
    words = re.sub(r"[+_]", " ", _PROSODY.sub("", _TERMINATOR.sub(r"\1", audible)))
    words = re.sub(r" +([,.?!;])", r"\1", re.sub("[„‡]", ",", words)).strip(" ,")
    return words if re.search(r"\w", words) else ""
