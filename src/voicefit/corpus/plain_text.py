"""Telling what was said from what else people keep as text: times, paths, codes, notes and tables."""

import re

from voicefit.corpus.columns import fold, usual_role
from voicefit.corpus.folders import loose, without_suffix
from voicefit.corpus.speaker_labels import PREFIX, is_label, is_read_out
from voicefit.text.tags import find_tags, names_sound, without_tags

IGNORED = "ignore_time_segment_in_scoring"  # NIST's mark for a stretch that is not transcribed
UNINTELLIGIBLE = "xxx"

_FILE = re.compile(
    r"(\S*|\S*[/\\].*)\.(jpe?g|png|gif|bmp|svg|wav|flac|mp[34]|m4a|txt|trn|pdf)", re.IGNORECASE
)
_CODE = re.compile(r"((xx+|yyy|www|n/a|/?unintelligible/?)(?!\w)[ .,?!]*)+", re.IGNORECASE)
_SPOKEN = re.compile(r"[^\W_]|[%&+=@°$€£]")
_PAUSE = re.compile(
    r"[\[<({]?(sil|sp|pau|p:|sl)[\])>}]?|[\[<({](pause|silence)[ \d.]*[\])>}]|[#_]|\([\d.]+\)", re.I
)
_GAP = re.compile(r"(?<![\w.@/-])(xxx|yyy)(?![\w@/-]|\.\w)")  # in capitals it is a size or a number

_CORAAL_PAUSE = re.compile(r"\(pause \d+\.\d+\)")
_CORAAL_GAP = re.compile(r"/(RD-[\w-]+|unintelligible|inaudible|\?+)/", re.IGNORECASE)

_NUMBER = r"\d+(?:[.,]\d+)?"
_SAMPLE_COUNTS = re.compile(r"(0\s+\d{4,}|\d+\s+\d{5,})\s+(?=.*[^\W\d_])")  # TIMIT: 0 46797 She had
_LABEL = re.compile(rf"({_NUMBER})\s+({_NUMBER})\s+\S")
_SURE_LABEL = re.compile(
    rf"\d+[.,]\d+\s+\d+[.,]\d+\s+[^\d\s]|{_NUMBER}\t{_NUMBER}(\t|$)|(\d+\.\d+[,;|]){{2}}[^\d\s]"
)
_SAMPLE_LABEL = re.compile(rf"{_NUMBER}\s+\d{{3,}}\s+[^\d\s]\S*")
_CLOCK = re.compile(r"[\[(]?\d+:\d\d")
_SURE_CLOCK = re.compile(r"[\[(]\d+:\d\d[\d:.,]*\s*[-\])]|\d+:\d\d[:.,]\d\d[\d.,]*\s+\S|.*-->")
_STAMP = re.compile(  # a date with its time; a speaker and a time, or a credit, as transcription services write
    r"\d{1,4}[./-]\d\d?[./-]\d{2,4},?[ T]\d\d?:\d\d[\d:]*( \S+){0,3}|\S+( \S+){0,3}(  +|\t)\d+:\d\d(:\d\d)?"
    r"|Transcribed by \S+"
)
_ID_FIRST = re.compile(r"([^\s:|,;]+)([\s:|,;]+)(?=\S)")
_ID_LAST = re.compile(r"(?<=\s)\(([^\s()]+)\)$")
_TIMES_FIRST = re.compile(r"0 \d{4,} [^\W\d_]|\[\d+:\d\d[\d:.,]*\s*[-\]]|\d+:\d\d[\d:.,]* -->")
_SQUARE = re.compile(r"\[[^\[\]]*\]")
_UNSPACED_COMMA = re.compile(r"[^\d\s][,;]\S|\S[,;][^\d\s]")
_MARKUP = re.compile(r"""\{\s*["\\]|\[\s*[{"]|<\?xml|<!DOCTYPE|File type =|#!MLF|@Begin|@UTF8""")
_FIELD = re.compile(r"([^\W\d][\w .-]{0,30}?)\s*[:=]\s+(\S.*)")
_FIELD_NAMES = re.compile(
    r"date|time|timestamp|recorded(on|at|by)?|session|take|prompt(id|number)|participant|subject|name|age|sex"
    r"|gender|mic|microphone|device|samplerate|conf|confidence|notes?|comments?|status"
)
_WORD = re.compile(r"(?<![\w/\\])(?![ap]m\b|utc\b|gmt\b)[^\W\d_]{2,}(?![\w/\\]|-\d)", re.IGNORECASE)
_DATE_OR_ID = re.compile(r"\d[:/._-]\d|[^\W\d][_-]?\d|\d[^\W\d]|\d{6}|\d\.?\d*\s+\d+\.\d")
_DATE_IN_WORDS = re.compile(
    r"(\w{3,9},? )?(\d\d?[ -]\w{3,9}|\w{3,9}  ?\d\d?),?[ -](\d{4}|[\d:]{8} \d{4})[ ,\d:apm]*", re.I
)


def why_not_speech(text: str) -> str | None:
    """What a whole text is, if it is no transcript. A named sound alone, such as [cough], is one."""
    if text.lower() == IGNORED:
        return "the mark of a stretch that is not transcribed"
    if "." in text[-5:] and len(text) < 500 and _FILE.fullmatch(text):
        return "a file's name"
    if _CODE.fullmatch(text):
        return "a code for speech that is not transcribed"
    if _GAP.search(text.lower() if text.isupper() else text):
        return "partly a code for speech that is not transcribed"
    if _SURE_LABEL.match(text) or _TIMES_FIRST.match(text):
        return "a label with its times"
    if has_words(text):
        return None
    if tags := find_tags(text):
        return None if all(map(names_sound, tags)) else "an instruction or a note"
    return "only punctuation"


def has_words(text: str) -> bool:
    return bool(_SPOKEN.search(without_tags(text)))


def is_pause(label: str) -> bool:
    """Whether a timed label is one of those that aligners and transcribers give a pause."""
    return bool(_PAUSE.fullmatch(label))


def is_coraal(text: str) -> bool:
    return bool(_CORAAL_PAUSE.search(text))


def from_coraal(text: str) -> str:
    """CORAAL puts words that overlap in square brackets, and a guess or a bleeped name between slashes."""
    if is_pause(text.strip()):
        return text
    text = _CORAAL_GAP.sub(f" {UNINTELLIGIBLE} ", _CORAAL_PAUSE.sub(" ", text))
    return re.sub(r"[\[\]/]", "", text)


def plain_transcript(content: str, name: str) -> tuple[str, list[str]]:
    """The words in a file that holds one clip's transcript, and the notes beside them that were left out.

    `name` is the clip's. Raises ValueError where the words cannot be told from the rest.
    """
    lines = [line.strip() for line in content.splitlines() if line.strip()]
    if not lines:
        return "", []
    if len(lines) == 1 and (counts := _SAMPLE_COUNTS.match(lines[0])):
        if is_pause(lines[0][counts.end() :]):
            raise ValueError("holds timed labels, not a plain transcript. Give only the words.")
        lines = [lines[0][counts.end() :]]
    lines[0] = _without_own_name(lines[0], name)
    fields = [match for line in lines if (match := _FIELD.fullmatch(line))]
    named = [field for field in fields if usual_role(field[1]) == "text" or fold(field[1]) == "prompt"]
    if len(named) == 1 and (len(lines) > 1 or fold(named[0][1]).startswith("transcript")):
        return named[0][2], [line for line in lines if line != named[0][0]]
    notes = [line for line in lines if _is_note(line, name)] if len(lines) > 1 else []
    if len(notes) == len(lines) - 1:
        lines = list(set(lines) - set(notes))  # the one that is left
    if what := _structure(lines):
        raise ValueError(f"holds {what}, not a plain transcript. Give only the words, or SRT or a TextGrid.")
    if notes and len(lines) > 1:
        raise ValueError(f"has a line that is not speech, {notes[0][:60]!r}. Keep only the words said.")
    if (prefix := PREFIX.match(lines[0])) and is_label(prefix[1]):
        lines[0] = lines[0][prefix.end() :]
        notes.append(prefix[0].strip())
    text = " ".join(lines)
    if has_words(text):
        asides = [tag for tag in find_tags(text) if tag[0] == "[" and " " in tag and not names_sound(tag)]
        unwanted = set(asides)  # lead [as in lead the way]
        text = _SQUARE.sub(lambda found: " " if found[0] in unwanted else found[0], text)
        notes += asides
    return text, notes


def _without_own_name(line: str, name: str) -> str:
    """A line as it is in a list, with the clip's id before or after it. A name such as 7 or yes may be said."""
    may_be_said = name.isalpha() or (name.isdecimal() and not name.startswith("00"))
    if (first := _ID_FIRST.match(line)) and loose(without_suffix(first[1])) == loose(name):
        is_set_apart = len(first[1]) > len(name) or "\t" in first[2] or "|" in first[2]
        return line[first.end() :] if is_set_apart or not may_be_said else line
    last = _ID_LAST.search(line)
    is_own = last and loose(without_suffix(last[1])) == loose(name) and not may_be_said
    return line[: last.start()] if last and is_own else line


def _is_note(line: str, name: str) -> bool:
    """Whether one of several lines is a date, an id, a label's times, or a field such as "Speaker: 12"."""
    if (field := _FIELD.fullmatch(line)) and (usual_role(field[1]) or _FIELD_NAMES.fullmatch(fold(field[1]))):
        return True
    label, _, value = line[:200].rpartition(" ")  # ID 0042
    if (usual_role(label) or _FIELD_NAMES.fullmatch(fold(label))) and re.search(r"\d{3}|\d[:/-]\d", value):
        return True
    if line.startswith(("#", ";;")) or _SURE_LABEL.match(line):
        return True
    if any(pattern.fullmatch(line) for pattern in (_SAMPLE_LABEL, _DATE_IN_WORDS, _STAMP)):
        return True
    return not _WORD.search(line) and bool(_DATE_OR_ID.search(line) or line == name)


def _structure(lines: list[str]) -> str | None:
    """What the lines are, if they have a form that speech has not."""
    several = len(lines) > 1
    if _MARKUP.match(lines[0]):
        return "data in another format"
    if any(map(_SURE_LABEL.match, lines)) or (several and all(map(_LABEL.match, lines))):
        return "timed labels"
    if any(map(_SURE_CLOCK.match, lines)) or sum(bool(_CLOCK.match(line)) for line in lines) > 1:
        return "times"
    if any(all(line.count(separator) >= 2 - several for line in lines) for separator in "\t|"):
        return "a table"
    if (
        several
        and all(map(_UNSPACED_COMMA.search, lines))
        and len({len(re.split("[,;]", line)) for line in lines}) == 1
    ):
        return "a table"
    labels = [field[1] for line in lines if (field := _FIELD.fullmatch(line)) and not is_read_out(field[1])]
    if several and (len(labels) * 2 > len(lines) or sum(map(is_label, labels)) > 1):
        return "speakers' names or fields"
    return None
