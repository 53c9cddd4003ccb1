"""Faults that show within one corpus: in a row's sound, its text, or the fit between them."""

import math
import unicodedata
from dataclasses import replace

import regex

from voicefit.corpus.checks.measure import Row, Sheet, Sound, with_true_duration
from voicefit.corpus.checks.result import BaseRules
from voicefit.corpus.sound import STALE_DURATION_S
from voicefit.corpus.utterance import Fault, Origin
from voicefit.corpus.values import SILENCE

QUIET_PEAK = 0.001  # 60 dB below full scale
CLIPPED_SHARE = 0.001
DOUBTFUL_LETTERS_PER_S = 30
IMPOSSIBLE_LETTERS_PER_S = 60
_SPARE_S = 0.5  # the times of a short word are rough

_UNSPOKEN = regex.compile(r"[^\p{L}\p{N}]+")
_SYLLABLE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")  # each counts as two letters


def check_rows(sheet: Sheet, rules: BaseRules | None) -> None:
    """Flag the rows of a measured corpus, and give each its true duration."""
    _check_labels(sheet)
    for row in sheet.rows:
        if row.sound is None:
            continue
        _check_stated_duration(row, row.sound)
        row.utterance = with_true_duration(row.utterance, row.sound)
        _check_level(row, row.sound)
        _check_pace(row, row.sound)
        for fault in rules.faults(row.utterance) if rules else ():
            row.faults += (replace(fault, origin=fault.origin or row.place, utterance_id=row.utterance.id),)


def _check_labels(sheet: Sheet) -> None:
    unlabelled = [row for row in sheet.rows if row.utterance.text is None and sheet.role != "replay"]
    if not unlabelled:
        return
    # The reader's warnings about the same rows would only repeat what follows.
    sheet.faults = [fault for fault in sheet.faults if fault.kind != "empty-text"]
    if sheet.role is None and len(unlabelled) == len(sheet.rows):
        message = (
            "No row has a transcript. The corpus can be transcribed, but not trained on or scored. "
            "If it has a text column, name it with --column text=NAME."
        )
        sheet.faults.append(Fault("warning", "unlabelled", message, Origin(sheet.path)))
        return
    for row in unlabelled:
        row.flag("error", "missing-text", f"There is no transcript. Type it, or {SILENCE} for silence.")


def _check_stated_duration(row: Row, sound: Sound) -> None:
    stated_s = row.utterance.duration_s
    if stated_s is not None and abs(stated_s - sound.duration_s) > STALE_DURATION_S:
        message = (
            f"The duration is given as {stated_s:g} s, but {row.utterance.audio} lasts "
            f"{sound.duration_s:.2f} s, and all of it is used. To use a part, give an offset too."
        )
        row.flag("warning", "wrong-duration", message)


def _check_level(row: Row, sound: Sound) -> None:
    text, audio = row.utterance.text, row.utterance.audio
    if sound.is_silent and text != "":
        message = (
            f"The clip from {audio} is digital silence. Check the microphone and the channel, or mark it "
            f"as {SILENCE}."
        )
        row.flag("error" if text else "warning", "silence", message)
    elif sound.peak < QUIET_PEAK and text:
        below_db = -20 * math.log10(sound.peak)
        message = f"The clip from {audio} peaks {below_db:.0f} dB below full scale. Check that it is audible."
        row.flag("warning", "very-quiet", message)
    elif sound.clipped_share > CLIPPED_SHARE:
        message = (
            f"{sound.clipped_share:.1%} of the clip from {audio} is at full scale, so it may be distorted. "
            "Record with less gain."
        )
        row.flag("warning", "clipping", message)


def _check_pace(row: Row, sound: Sound) -> None:
    spoken = _UNSPOKEN.sub("", unicodedata.normalize("NFD", row.utterance.text or ""))
    letters = len(spoken) + len(_SYLLABLE.findall(spoken))
    pace = letters / (sound.duration_s + _SPARE_S)
    if pace > DOUBTFUL_LETTERS_PER_S:
        message = (
            f"The text is too long to be said in {sound.duration_s:.2f} s "
            f"({letters / sound.duration_s:.0f} letters a second). Check that it belongs to this audio."
        )
        row.flag("error" if pace > IMPOSSIBLE_LETTERS_PER_S else "warning", "text-too-long", message)
