"""Praat's TextGrids and ELAN's files: each labelled interval of a transcript's tier is a span of the recording."""

import html
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from voicefit.corpus.collect import BadTranscriptFile, Collector
from voicefit.corpus.columns import fold, usual_role
from voicefit.corpus.plain_text import from_coraal, is_coraal
from voicefit.corpus.utterance import Origin
from voicefit.corpus.values import parse_name, parse_seconds
from voicefit.errors import VoicefitError, some

_TIER = "tier"  # --column speaker=tier: every tier is one speaker's transcript
_TRANSCRIPT = re.compile(r"utterances?|ortho?(graphy|graphic)?|phrases?|speech|tx|txt")
_WORDS = re.compile(r"words?|ortmau")
_OTHER = re.compile(
    r"phone(me|tic)?s?|phn|ipa|mau|kanmau|syllables?|silences|ref|notes?|comments?|translation|ft|gloss|gestures?"
)
_MEDIA = re.compile(r"<MEDIA_DESCRIPTOR\s([^>]{0,9000})>")
_ATTRIBUTE = re.compile(r'(\w+)="([^"]*)"')


@dataclass(frozen=True)
class _Tier:
    name: str
    intervals: list[tuple[float | None, float | None, str]]  # those with a label; ELAN's may lack times
    speaker: str | None = None
    is_dependent: bool = False  # on another tier, as a translation or a gloss is

    def is_called(self, pattern: re.Pattern[str]) -> bool:
        """Also where a speaker is part of the name, as in tx@Anna and "Anna - words"."""
        return any(pattern.fullmatch(fold(part)) for part in (self.name, *re.split(r"[@_ -]", self.name)))

    @property
    def is_transcript(self) -> bool:
        named = self.is_called(_TRANSCRIPT) or any(
            usual_role(part) == "text" for part in re.split("[@_ -]", self.name)
        )
        return named and not self.is_called(_OTHER)

    @property
    def may_be_transcript(self) -> bool:
        return not self.is_dependent and not self.is_called(_OTHER)


def read_textgrid(path: Path, into: Collector, audio: Path) -> None:
    tiers, short = _praat_tiers(path, into)
    for tier in _read_tiers(path, tiers, into, audio):
        if tier.name in short:
            message = f"The tier {tier.name!r} stops before its stated end. Check that the file is whole."
            into.warn("short-tier", message, Origin(path))


def is_alignment(path: Path, into: Collector) -> bool:
    """Whether a TextGrid holds only the times of words or phones, as a forced aligner writes them."""
    tiers = [] if into.columns.get("text") else _praat_tiers(path, into)[0]
    return any(tier.is_called(_WORDS) or tier.is_called(_OTHER) for tier in tiers) and not any(
        tier.is_transcript for tier in tiers
    )


def read_elan(path: Path, into: Collector, audio: Path) -> None:
    from rustling.elan import ELAN

    text = into.whole_text(path)
    try:
        if "</ANNOTATION_DOCUMENT>" not in text[-1000:]:
            raise ValueError("its end is missing")
        (found,) = ELAN.from_strs([text], parallel=False).tiers()
        origin_ms = int(_media(text, audio.stem).get("TIME_ORIGIN", 0))
    except ValueError as error:
        raise BadTranscriptFile(
            f"{path} is not a whole ELAN file ({error}). Save it again in ELAN."
        ) from error

    def seconds(time_ms: int | None) -> float | None:
        return None if time_ms is None else (origin_ms + time_ms) / 1000

    tiers = [
        _Tier(
            name,
            [
                (seconds(each.start_time), seconds(each.end_time), each.value)
                for each in tier.annotations
                if each.value.strip()
            ],
            parse_name(tier.participant, "speaker"),
            is_dependent=tier.parent_id is not None,
        )
        for name, tier in found.items()
    ]
    _read_tiers(path, [tier for tier in tiers if tier.intervals], into, audio)


def elan_recording(text: str) -> str | None:
    """The name of the recording that an ELAN file is linked to."""
    return _file_of(_media(text, "")) or None


def _media(text: str, stem: str) -> dict[str, str]:
    """The description of the linked recording of this name; or else of the first, sound before video."""
    linked = [dict(_ATTRIBUTE.findall(attributes)) for attributes in _MEDIA.findall(text)]
    return min(
        linked,
        key=lambda each: (_file_of(each) != stem, "audio" not in each.get("MIME_TYPE", "")),
        default={},
    )


def _file_of(media: dict[str, str]) -> str:
    return Path(unquote(html.unescape(media.get("MEDIA_URL", ""))).replace("\\", "/")).stem


def _praat_tiers(path: Path, into: Collector) -> tuple[list[_Tier], set[str]]:
    """The tiers of intervals that have text, and the names of those that stop early."""
    from praatio.utilities.errors import PraatioException
    from praatio.utilities.textgrid_io import parseTextgridStr

    text, tiers, short = into.whole_text(path), [], set()
    try:
        for tier in parseTextgridStr(text, includeEmptyIntervals=True)["tiers"]:
            entries = tier["entries"] if tier["class"] == "IntervalTier" else []
            if labelled := [
                (float(start), float(end), label) for start, end, label in entries if label.strip()
            ]:
                tiers.append(_Tier(tier["name"], list(labelled)))
                if float(entries[-1][1]) < float(tier["xmax"]) - 0.01:
                    short.add(tier["name"])
    except (PraatioException, ValueError, LookupError, AttributeError, TypeError, RecursionError) as error:
        raise BadTranscriptFile(
            f"{path} is not a whole TextGrid. In Praat, choose 'Save as text file'."
        ) from error
    return tiers, short


def _read_tiers(path: Path, tiers: list[_Tier], into: Collector, audio: Path) -> list[_Tier]:
    origin = Origin(path)
    by_tier = into.is_speaker_column(_TIER, path)
    if not tiers and not into.columns.get("text"):
        into.warn("no-spans", "No interval has any text, so the recording is not used.", origin)
        return []
    coraal = any(is_coraal(label) for tier in tiers for _, _, label in tier.intervals)
    chosen = _chosen(path, tiers, into, by_tier)
    if unread := [
        tier.name for tier in tiers if tier not in chosen and not tier.is_dependent and tier.speaker
    ]:
        into.warn(
            "unread-tier", f"Not read: {some(unread, 12)}. Choose a tier with --column text=NAME.", origin
        )
    for tier in chosen:
        for start, end, label in tier.intervals:
            with into.row(origin):
                start_s, end_s = parse_seconds(start, "start"), parse_seconds(end, "end")
                if start_s is None or end_s is None:
                    raise ValueError(f"{label[:60]!r} in the tier {tier.name!r} has no times. Align it.")
                speaker = tier.name if by_tier else tier.speaker
                into.add_span(audio, start_s, end_s, from_coraal(label) if coraal else label, speaker, origin)
    return chosen


def _chosen(path: Path, tiers: list[_Tier], into: Collector, by_tier: bool) -> list[_Tier]:
    """The tiers that the user names, or else each speaker's one transcript."""
    names = some([tier.name for tier in tiers], 12)
    if wanted := into.columns.get("text"):
        chosen = [
            tier for tier in tiers if fold(wanted) in (fold(tier.name), fold(tier.name.partition("@")[0]))
        ]
        if not chosen:
            raise VoicefitError(f"{path} has no tier {wanted!r} with text. Choose one of: {names}.")
        into.roles([wanted], path)
        return chosen
    if by_tier:
        return [tier for tier in tiers if tier.may_be_transcript]
    by_speaker = defaultdict(list)
    for tier in tiers:
        by_speaker[tier.speaker].append(tier)
    chosen = []
    for speaker, own in by_speaker.items():
        others = [tier for tier in own if tier.may_be_transcript]
        found = [tier for tier in own if tier.is_transcript] or others
        has_only_words = len(own) > 1 and len(found) == 1 and found[0].is_called(_WORDS)
        if len(found) == 1 and not has_only_words:
            chosen += found
        elif found or speaker or len(by_speaker) == 1:
            raise VoicefitError(
                f"{path} has {'several tiers with text' if tiers[1:] else 'no tier that is plainly a transcript'}: "
                f"{names}. Choose one with --column text=NAME, or pass --column speaker={_TIER} if each is one "
                "speaker's transcript."
            )
    return chosen
