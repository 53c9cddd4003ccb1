"""Tags: what transcribers write in brackets about the sound, such as [noise], <unk> and (laughs)."""

from functools import cache

import regex

ONE_WORD_TAG = r"\[[^\s\[\]]+\]|<[^\s<>]+>"  # [noise], <unk>
_SOUND = (
    r"laugh(?:s|ing|ter)?|chuckl(?:es?|ing)|giggl(?:es?|ing)|cough(?:s|ing)?|sigh(?:s|ing)?|sniff(?:s|les|ing)?"
    r"|sneez(?:es?|ing)|breath(?:s|es|y|ing)?|(?:in|ex)hal(?:es?|ing)|gasps?|groans?|yawns?|cries|crying|throat"
    r"|smacks?|clicks?|beeps?|whisper(?:s|ed|ing)|noises?|music|applause|clapping|cheering|silence|sil|pause"
    r"|lacht|lachen|gelach|musik|muziek|applaus|rires?|musique|applaudissements|risas?|risos|música|aplausos"
    r"|смех|музыка|笑|笑声|音楽|音乐|拍手|掌声|웃음"
)
_UNHEARD = r"inaudible|unintelligible|indistinct|unclear|crosstalk|%\p{L}+|\*|\?+"
_WORD = r"[\p{L}\d.:]{1,20}"
# Round brackets also hold words that are read out, so there a tag must name a sound, first or last.
_NAMED = rf"(?:{_WORD} ){{0,2}}(?:{_SOUND}|{_UNHEARD})|(?:{_SOUND}|{_UNHEARD})(?: {_WORD}){{1,2}}"
_TAG = (  # compiled at first use, which takes 50 ms
    rf"(?i)\[(?=[^\[\]]{{0,80}}\p{{L}})[^\[\]]{{1,80}}\]|</?\p{{L}}[^\s<>]{{0,40}}>|\{{\p{{L}}[\p{{L}}_]{{1,30}}\}}"
    rf"|[(（] ?(?:{_NAMED}) ?[)）]|<(?:{_NAMED})>|\*(?:{_NAMED})\*|\{{[a-z]:[\d ]*\}}|\+\+\p{{L}}{{1,30}}\+\+"
)
_OPENS_TAG = regex.compile(r"[\[<{(（*+]")
_NAMES_SOUND = rf"(?i)(?<!\p{{L}})(?:{_SOUND})(?!\p{{L}})"
_compiled = cache(regex.compile)


def find_tags(text: str) -> list[str]:
    return list(_compiled(_TAG).findall(text)) if _OPENS_TAG.search(text) else []


def without_tags(text: str) -> str:
    return str(_compiled(_TAG).sub(" ", text)) if _OPENS_TAG.search(text) else text


def names_sound(tag: str) -> bool:
    """True of [noise] and (clears throat), and false of <unk> and [read the next line]."""
    return len(tag.split()) <= 2 and bool(_compiled(_NAMES_SOUND).search(tag))
