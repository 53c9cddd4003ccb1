"""What is supposed to have been said: its words, where its sentences end, and who says them."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from pathlib import Path

import regex

from voicefit.corpus import ReadOptions
from voicefit.corpus.collect import Collector
from voicefit.corpus.formats.subtitles import cue_texts
from voicefit.corpus.limits import read_whole, suffix_of, too_large
from voicefit.corpus.plain_text import has_words
from voicefit.corpus.read import located
from voicefit.corpus.speaker_labels import PREFIX, speaker_test
from voicefit.errors import VoicefitError
from voicefit.text import split_words
from voicefit.text.tags import find_tags, without_tags

MAX_SCRIPT_CHARS = 5_000_000  # about 90 hours of speech

_SUBTITLES = (".srt", ".vtt", ".sbv")
_DOCUMENTS = (".doc", ".docx", ".odt", ".pdf", ".rtf", ".pages", ".html", ".htm", ".epub")
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".textgrid", ".eaf", ".cha", ".stm", ".ctm")
_SENTENCE_END = regex.compile(r"[\p{STerm}…][\p{P}\s]*$")
_CLAUSE_END = regex.compile(r"[\p{Term}\p{Pd}][\p{P}\s]*$")
_CUE_TIMES = regex.compile(r"^[\d:.,]+ *--> *[\d:.,]+", regex.MULTILINE)
# What stands before a line and is not said: a time, a number in a list, a bullet, or a heading's mark.
_LINE_MARK = regex.compile(r"^(?:[\[(]\d+:\d\d[\d:.,]*[\])]|\d+:\d\d[\d:.,]*$|[-*•#>]+\s)\s*")
_LIST_NUMBER = regex.compile(r"^\d{1,5}(?:[.)]\s+|\t)(?=\S)")
_TIME = r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?"
_LINE_TIME = regex.compile(rf"^{_TIME}\s+(?:[-–]\s+)?(?=\S)")
# A name above its words, as plays and transcription services set it: "ANNA:", "Anna  0:04" or "Anna (0:04):".
_NAME_ABOVE = regex.compile(
    rf"^(\p{{L}}[^:\n]{{0,50}}?)(?::|(?:  +|\t){_TIME}:?| [\[(]{_TIME}[\])]:?)\n+(?!\S+:\s)(?=\S)",
    regex.MULTILINE,
)
_EMPHASIS = regex.compile(r"(?<!\w)(\*{1,3}|_{1,3})(?=\S)([^*_\n]{1,500})(?<=\S)\1(?!\w)")  # Markdown's
_SOFT_HYPHEN = regex.compile(r"\xad\s*")


class Break(IntEnum):
    """How likely a speaker is to pause between two words."""

    NONE = 0
    CLAUSE = 1
    SENTENCE = 2


@dataclass(frozen=True)
class Script:
    words: Sequence[str]  # each with any space before it, so that they join to the text
    breaks: Sequence[Break]  # after each word
    speakers: Sequence[str | None]

    @classmethod
    def of(cls, text: str) -> "Script":
        return cls.of_lines((None, line) for line in text.splitlines())

    @classmethod
    def of_lines(cls, lines: Iterable[tuple[str | None, str]]) -> "Script":
        """From each line's speaker and text. An empty line ends a paragraph."""
        rows = [(speaker, _words(line)) for speaker, line in lines]
        ends = [words[-1] for _, words in rows if words]
        has_marks = (
            sum(bool(_SENTENCE_END.search(word)) for _, words in rows for word in words) > len(ends) / 4
        )
        # In punctuated text, a line that ends with no mark is often only wrapped.
        at_line_end = Break.CLAUSE if has_marks else Break.SENTENCE
        words, breaks, speakers = list[str](), list[Break](), list[str | None]()
        for (speaker, own), (next_speaker, following) in pairwise([*rows, (None, [])]):
            words += own
            breaks += map(_break_after, own)
            speakers += [speaker] * len(own)
            if own:
                goes_on = following and speaker == next_speaker
                breaks[-1] = max(breaks[-1], at_line_end if goes_on else Break.SENTENCE)
        return cls(words, breaks, speakers)

    @classmethod
    def joined(cls, scripts: Sequence["Script"]) -> "Script":
        return cls(
            [word for script in scripts for word in script.words],
            [each for script in scripts for each in script.breaks],
            [speaker for script in scripts for speaker in script.speakers],
        )

    def text(self, start: int, end: int) -> str:
        return "".join(self.words[start:end]).strip()

    def speaker(self, start: int, end: int) -> str | None:
        """The one who says all of these words, if one does."""
        speakers = set(self.speakers[start:end])
        return speakers.pop() if len(speakers) == 1 else None


def read_script(path: Path, encoding: str | None = None) -> Script:
    """Plain text, or subtitles without their times. Speakers' names and notes in brackets are not speech."""
    suffix = suffix_of(path := located(path))
    is_other = path.is_dir() or suffix in (*_DOCUMENTS, *_TABLES)
    if is_other or (content := read_whole(path, encoding)).startswith(r"{\rtf"):  # TextEdit's, renamed
        raise VoicefitError(f"{path} is not a script. Give the words as plain text (.txt), SRT or WebVTT.")
    if len(content) > MAX_SCRIPT_CHARS:
        raise too_large(path, f"{MAX_SCRIPT_CHARS:,} characters in a script")
    if suffix in _SUBTITLES or _CUE_TIMES.search(content):
        lines = cue_texts(path, Collector(path, ReadOptions(encoding=encoding)))
    else:
        lines = _plain_lines(content)
    script = Script.of_lines((speaker, without_tags(line)) for speaker, line in lines)
    if not script.words:
        raise VoicefitError(f"{path} holds no words. Check that it is the script.")
    return script


def _plain_lines(content: str) -> list[tuple[str | None, str]]:
    content = unicodedata.normalize("NFC", _SOFT_HYPHEN.sub("", content))
    content = _EMPHASIS.sub(lambda found: found[0] if found[0] in find_tags(found[0]) else found[2], content)
    lines = [_LINE_MARK.sub("", line.strip()) for line in content.splitlines()]
    filled = [line for line in lines if line]
    for mark in (_LIST_NUMBER, _LINE_TIME):  # on a few lines only, it is said
        if sum(bool(mark.match(line)) for line in filled) > len(filled) / 2:
            lines = [mark.sub("", line) for line in lines]
    lines = _NAME_ABOVE.sub(r"\1: ", "\n".join(lines)).split("\n")
    is_speaker, speaker, turns = speaker_test([line for line in lines if line]), None, []
    for line in lines:
        prefix = PREFIX.match(line)
        if prefix and is_speaker(prefix[1]):
            speaker = prefix[1]
            turns += [(speaker, ""), (speaker, line[prefix.end() :])]
        else:
            turns.append((speaker, line))
    return turns


def _words(line: str) -> list[str]:
    """A lone mark, such as a dash, stays with a word beside it."""
    line, words, start, end = " " + " ".join(line.split()), list[str](), 0, 0
    for word in split_words(line):
        end = line.index(word, end) + len(word)
        if has_words(word):
            words.append(line[start:end])
            start = end
        elif words:
            words[-1] += line[start:end]
            start = end
    return words


def _break_after(word: str) -> Break:
    if _SENTENCE_END.search(word):
        return Break.SENTENCE
    return Break.CLAUSE if _CLAUSE_END.search(word) else Break.NONE
