"""`check` with a base: what it cannot take, and which transcripts it doubts."""

from collections.abc import Sequence
from dataclasses import replace

from rapidfuzz.distance import Levenshtein

from voicefit.corpus import Clip, Corpus, asked_language
from voicefit.corpus.checks import CheckResult, Role, Suspect, check_corpora
from voicefit.models import DecodeOptions, SpeechModel, load_model
from voicefit.progress import Progress, Update
from voicefit.recognizer import decode_utterances
from voicefit.runs.labels import Rules, fitted, in_language, restyled
from voicefit.text import normalizer

_SUSPECTS = 20
_SHORT_TEXT = 10  # characters added to every length, so that one misheard word does not head the list


def check_with_base(
    corpora: Sequence[tuple[Role, Corpus]],
    base: str,
    language: str | None,
    progress: Progress,
) -> CheckResult:
    model, code = load_model(base), asked_language(language)
    model.check_options(DecodeOptions(code))
    with progress.task("Checking") as update:
        result = check_corpora(corpora, Rules(model), update)
    checked, labelled = [], list[Clip]()
    for corpus in result.corpora:
        spoken = in_language(corpus, code or model.language, overrule=code is not None)
        styled, _ = restyled(spoken, "auto")
        trained = fitted(model, styled)
        refused = {fault.utterance_id for fault in trained.faults if fault.severity == "error"}
        refused -= {fault.utterance_id for fault in corpus.faults if fault.kind == "duplicate-id"}
        usable = tuple(row for row in corpus.utterances if row.id not in refused)
        checked.append(
            replace(corpus, utterances=usable, faults=trained.faults, unusable_rows=trained.unusable_rows)
        )
        labelled += (row for row in spoken.utterances if row.text is not None)
    with progress.task("Transcribing") as update:
        return CheckResult(tuple(checked), _suspects(model, labelled, update) if model.can_decode else ())


def _suspects(model: SpeechModel, utterances: Sequence[Clip], update: Update) -> tuple[Suspect, ...]:
    """By the share of characters heard otherwise. A hard voice gets words wrong, but few letters."""
    suspects = []
    for index, transcript in decode_utterances(model, utterances, DecodeOptions(), update):
        row = utterances[index]
        # English is also compared with numbers spelt one way, or "3" for "three" would look like a fault.
        names = (
            ("default", "whisper-english") if (row.language or transcript.language) == "en" else ("default",)
        )
        score = min(_mismatch(normalizer(n)(row.label), normalizer(n)(transcript.text)) for n in names)
        if score > 0:
            suspects.append(Suspect(row.id, row.origin, row.label, transcript.text, score))
    return tuple(sorted(suspects, key=lambda suspect: (-suspect.score, suspect.id))[:_SUSPECTS])


def _mismatch(text: str, heard: str) -> float:
    return Levenshtein.distance(text, heard) / (max(len(text), len(heard)) + _SHORT_TEXT)
