"""Praat TextGrids: each labelled interval of the transcript's tier is a span of the recording."""

from pathlib import Path
from typing import Any

from voicefit.corpus import limits
from voicefit.corpus.collect import BadTranscriptFile, Collector
from voicefit.corpus.columns import fold, usual_role
from voicefit.corpus.utterance import Origin, Utterance
from voicefit.corpus.values import parse_seconds, parse_text
from voicefit.errors import VoicefitError, some

_TIER = "tier"  # --column speaker=tier: every tier is one speaker's transcript
_TRANSCRIPT_TIERS = ("utterance", "utterances", "ortho", "orthography", "phrase", "phrases")


def read_textgrid(path: Path, into: Collector, audio: Path) -> None:
    by_speaker = fold(into.columns.get("speaker", "")) == _TIER
    if by_speaker:
        into.roles([_TIER], path)
    origin = Origin(path)
    for tier in _chosen(path, _interval_tiers(path), into, by_speaker):
        if float(tier.entries[-1].end) < tier.maxTimestamp - 0.01:
            message = f"The tier {tier.name!r} stops before its stated end. Check that the file is whole."
            into.warn("short-tier", message, origin)
        for start, end, label in tier.entries:
            with into.row(origin):
                if (text := parse_text(label)) is not None:
                    start_s, end_s = parse_seconds(start, "start") or 0.0, parse_seconds(end, "end") or 0.0
                    speaker = tier.name if by_speaker else None
                    duration_s = round(end_s - start_s, 9)
                    into.add(Utterance("", audio, start_s, duration_s, None, text, speaker, origin=origin))


def _interval_tiers(path: Path) -> list[Any]:
    from praatio import textgrid
    from praatio.utilities.errors import PraatioException

    if path.stat().st_size > limits.MAX_WHOLE_BYTES:
        raise limits.too_large(path, f"{limits.MAX_WHOLE_BYTES // limits.MIB} MiB")
    try:
        grid = textgrid.openTextgrid(str(path), True, reportingMode="silence", duplicateNamesMode="rename")
    except (PraatioException, ValueError, LookupError, AttributeError, TypeError, RecursionError) as error:
        raise BadTranscriptFile(
            f"{path} is not a whole TextGrid in UTF-8 or UTF-16. In Praat, choose 'Save as text file'."
        ) from error
    tiers = [tier for tier in grid.tiers if isinstance(tier, textgrid.IntervalTier)]
    return [tier for tier in tiers if any(entry.label.strip() for entry in tier.entries)]


def _chosen(path: Path, tiers: list[Any], into: Collector, by_speaker: bool) -> list[Any]:
    names = [tier.name for tier in tiers]
    if wanted := into.columns.get("text"):
        chosen = [tier for tier in tiers if fold(tier.name) == fold(wanted)]
        if not chosen:
            raise VoicefitError(f"{path} has no tier {wanted!r} with text. Choose one of: {some(names, 12)}.")
        into.roles([wanted], path)
        return chosen
    if not tiers:
        into.warn("no-spans", "No interval has any text, so the recording is not used.", Origin(path))
    if by_speaker or len(tiers) <= 1:
        return tiers
    chosen = [
        tier for tier in tiers if usual_role(tier.name) == "text" or fold(tier.name) in _TRANSCRIPT_TIERS
    ]
    if len(chosen) != 1:
        raise VoicefitError(
            f"{path} has several tiers with text: {some(names, 12)}. Choose one with --column text=NAME, "
            f"or pass --column speaker={_TIER} if each is one speaker's transcript."
        )
    return chosen
