"""Telling a speaker's name before a colon from words that are said, such as "Note: " or "She said: "."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

_CALLER = r"\+?\d[\d *]{7,20}"  # one who dials in to a meeting
PREFIX = re.compile(rf"[\[*]?([^\W\d_][^:\[\]?!\"]{{0,50}}?|{_CALLER})\]?(?::\s+|：)(?=\S)")
_LABEL = re.compile(r"(?i:(speaker|spk)[ _]?\w{1,3}|interviewe[re]|participant)|INV|PAR|CHI|MOT|FAT|EXP")
_PARTICLES = ("van", "von", "de", "der", "den", "da", "di", "du", "la", "le", "al", "bin")
_READ_OUT = re.compile(
    r"(chapter|step|part|question|answer|number|rule|lesson|tip|example|note|warning|attention|reminder|remember"
    r"|dear|breaking|(s?he|they|i|we) \w+|.* (said|says|asked|asks))\b",
    re.IGNORECASE,
)
_NEARLY_ALL = 0.9


def is_label(words: str) -> bool:
    """True of Speaker 1 and INV, which name a speaker wherever they stand."""
    return bool(_LABEL.fullmatch(words))


def is_read_out(words: str) -> bool:
    return (
        bool(_READ_OUT.match(words))
        or sum(word.islower() and word not in _PARTICLES for word in words.split()) > 2
    )


def speaker_test(turns: Sequence[str]) -> Callable[[str], bool]:
    """Whether the words of a `PREFIX` are a speaker, by what all the turns of a transcript start with."""
    counts = Counter(match[1] for turn in turns if (match := PREFIX.match(turn)))
    names = set(filter(_is_name, counts))
    likely = {name for name in names if " " in name or counts[name] > 1}
    is_usual = counts.total() * 2 > len(turns)
    is_meeting = is_usual and counts.total() >= _NEARLY_ALL * len(turns)
    if is_meeting and (likely or max(counts.values()) > 1):  # where a name may be anything: Anna's iPhone
        speakers = {name for name in counts if not is_read_out(name)}
    elif is_usual:
        speakers = names if len(names) > 1 else likely
    else:
        speakers = likely if len(likely) > 1 else set()
    is_named = is_usual and bool(speakers)

    def is_speaker(words: str) -> bool:
        is_capitals = words.isupper() and len(words) > 2  # as captions for the deaf have it
        return words in speakers or is_label(words) or (_is_name(words) and (is_capitals or is_named))

    return is_speaker


def _is_name(words: str) -> bool:
    parts = re.sub(r"\(.*\)", "", words).split()  # Anna Berg (she/her)
    is_capitalised = all(not part[0].islower() or part in _PARTICLES for part in parts)
    return 0 < len(parts) <= 4 and is_capitalised and not is_read_out(words)
