"""Faults that show within one corpus: in a row's sound, its text, or the fit between them."""

import math
import unicodedata
from collections import Counter
from dataclasses import replace

import regex

from voicefit.corpus import drafts
from voicefit.corpus.checks.measure import CorpusCheck, Measurement, RowCheck
from voicefit.corpus.checks.result import BaseRules
from voicefit.corpus.sound import STALE_DURATION_S
from voicefit.corpus.utterance import Clip, Fault, Origin
from voicefit.corpus.values import SILENCE
from voicefit.errors import counted, some
from voicefit.text.scripts import SYLLABLE
from voicefit.text.tags import find_tags, without_tags

QUIET_PEAK = 0.001  # 60 dB below full scale
CLIPPED_SHARE = 0.001
DOUBTFUL_LETTERS_PER_S = 30
IMPOSSIBLE_LETTERS_PER_S = 60
_SPARE_S = 0.5  # the times of a short word are rough

_UNSPOKEN = regex.compile(r"[^\p{L}\p{N}]+")
_GARBLED = regex.compile("\ufffd|Ã[\xa0-\xbf]|â€|\\p{Cc}|(?:[ÐÑØÙ][^\0-\x7f]){2}")  # é read as Ã©


def check_rows(check: CorpusCheck, rules: BaseRules | None) -> None:
    """Flag the rows of a measured corpus, and make each that has sound a `Clip`."""
    _check_labels(check)
    _check_texts(check)
    _check_drafts(check)
    for row in check.rows:
        if row.sound is None:
            continue
        _check_stated_duration(row, row.sound)
        row.utterance = clip = Clip.of(row.utterance, row.sound.duration_s, row.sound.digest)
        if row.sound.warning:
            row.flag("warning", "header-mismatch", row.sound.warning)
        if drafts.is_doubtful(clip):  # training leaves it out, whatever its text
            continue
        _check_level(row, row.sound)
        _check_pace(row, row.sound)
        for fault in rules.faults(clip) if rules else ():
            row.faults += (replace(fault, origin=fault.origin or row.place, utterance_id=row.utterance.id),)


def _check_labels(check: CorpusCheck) -> None:
    unlabelled = [row for row in check.rows if row.utterance.text is None and check.role != "replay"]
    if not unlabelled:
        return
    # The reader's warnings about the same rows would only repeat what follows.
    check.faults = [fault for fault in check.faults if fault.kind != "empty-text"]
    if check.role is None and len(unlabelled) == len(check.rows):
        message = (
            "No row has a transcript. The corpus can be transcribed, but not trained on or scored. "
            "If it has a text column, name it with --column text=NAME. `voicefit label` drafts transcripts."
        )
        check.faults.append(Fault("warning", "unlabelled", message, Origin(check.path)))
        return
    reasons = {fault.origin: fault.message for fault in check.faults if fault.kind == "not-speech"}
    explained = {row.place for row in unlabelled} & reasons.keys()
    check.faults = [
        each for each in check.faults if each.kind != "not-speech" or each.origin not in explained
    ]
    for row in unlabelled:
        if row.place in explained:
            row.flag("error", "not-speech", reasons[row.place])
        else:
            row.flag("error", "missing-text", f"There is no transcript. Type it, or {SILENCE} for silence.")


def _check_drafts(check: CorpusCheck) -> None:
    """A run says this itself, in its notes."""
    rows = [row.utterance for row in check.rows]
    if check.role is not None or not (count := sum(map(drafts.is_draft, rows))):
        return
    message = f"{counted(count)} of {counted(len(rows), 'row')} are model-labelled drafts that no person has checked. "
    if drafts.teachers_failed(rows):
        message += "The teachers do not understand this speech, so `adapt` leaves them all out."
    else:
        message += f"`adapt` leaves out the {counted(sum(map(drafts.is_doubtful, rows)))} doubtful ones."
    if (sampled := sum(map(drafts.in_test_sample, rows))) < drafts.VERDICT_CLIPS:
        message += (
            f" A verdict needs {drafts.VERDICT_CLIPS} clips that a person has checked, and the random sample has "
            f"{sampled}. `voicefit review` asks for them first."
        )
    check.faults.append(Fault("warning", "model-labelled", message, Origin(check.path)))


def _check_texts(check: CorpusCheck) -> None:
    labelled = [(row, text) for row in check.rows if (text := row.utterance.text)]
    for row, text in labelled:
        if garbled := _GARBLED.search(text):
            message = f"The text has {garbled[0]!r}, as text in the wrong encoding does. Check --encoding."
            row.flag("warning", "garbled-text", message)
    if tagged := [(row, tags) for row, text in labelled if (tags := find_tags(text))]:
        commonest = [tag for tag, _ in Counter(tag for _, tags in tagged for tag in tags).most_common()]
        message = (
            f"Tags are in the text of {counted(len(tagged), 'row')}, from this one on: {some(commonest)}. "
            "A model learns to write them, unless you remove them. Only the normalizer verbatim scores them."
        )
        tagged[0][0].flag("warning", "sound-tags", message)


def _check_stated_duration(row: RowCheck, sound: Measurement) -> None:
    stated_s = row.utterance.duration_s
    if stated_s is not None and abs(stated_s - sound.duration_s) > STALE_DURATION_S:
        message = (
            f"The duration is given as {stated_s:g} s, but {row.utterance.audio} lasts "
            f"{sound.duration_s:.2f} s, and all of it is used. To use a part, give an offset too."
        )
        row.flag("warning", "wrong-duration", message)


def _check_level(row: RowCheck, sound: Measurement) -> None:
    text, audio = row.utterance.text, row.utterance.audio
    if sound.is_silent and text != "":
        message = (
            f"The clip from {audio} is digital silence. Check the microphone and the channel, or mark it "
            f"as {SILENCE}."
        )
        row.flag("error" if text else "warning", "silence", message)
    elif text == "" and sound.has_voice:
        message = (
            f"The clip from {audio} is marked as silence, but holds a voice. Type what is said, or remove the row: "
            "it would teach the model to leave speech out."
        )
        row.flag("error", "voice-in-silence", message)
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


def _check_pace(row: RowCheck, sound: Measurement) -> None:
    if not row.utterance.text:
        return
    spoken = _UNSPOKEN.sub("", unicodedata.normalize("NFD", without_tags(row.utterance.text)))
    letters = len(spoken) + len(SYLLABLE.findall(spoken))
    pace = letters / (sound.duration_s + _SPARE_S)
    if pace > DOUBTFUL_LETTERS_PER_S:
        message = (
            f"The text is too long to be said in {sound.duration_s:.2f} s "
            f"({letters / sound.duration_s:.0f} letters a second). Check that it belongs to this audio."
        )
        row.flag("error" if pace > IMPOSSIBLE_LETTERS_PER_S else "warning", "text-too-long", message)
