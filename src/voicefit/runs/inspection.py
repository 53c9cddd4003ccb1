"""The checks that need a base: what it cannot take, and which transcripts it doubts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rapidfuzz.distance import Levenshtein

from voicefit.corpus import Fault, Utterance, language_code, read_corpus
from voicefit.corpus.checks import CheckedCorpus, CheckResult, Role, Suspect, check_corpora
from voicefit.corpus.checks.run import in_reading_order
from voicefit.errors import some
from voicefit.models import DecodeOptions, SpeechModel, load_model
from voicefit.recognizer import decode_utterances
from voicefit.runs.long_clips import Unaligned, divide
from voicefit.text import Style, normalizer, restyle

_SUSPECTS = 20
_SHORT_TEXT = 10  # characters added to every length, so that one misheard word does not head the list


@dataclass(frozen=True)
class Rules:
    model: SpeechModel

    def faults(self, utterance: Utterance, role: Role) -> list[Fault]:
        def fault(kind: str, message: str, error: bool) -> Fault:
            return Fault("error" if error else "warning", kind, message, utterance.origin, utterance.id)

        faults, duration_s = [], utterance.duration_s or 0
        if utterance.text is None:
            return []
        if unknown := sorted(self.model.unknown_characters(utterance.text)):
            message = (
                f"The base cannot write {some([repr(c) for c in unknown], 10)}. Training adds what it needs."
            )
            faults.append(fault("unknown-characters", message, error=False))
        # Held-out clips are only decoded, and those may be of any length.
        if role in ("train", None) and duration_s <= self.model.max_clip_s:
            text = restyle([utterance.text], [utterance.language], "auto")[0]
            if reason := self.model.label_fault(text, None, duration_s):
                message = (
                    f"{utterance.id} cannot be trained on: {reason}. Correct the text, or divide the clip."
                )
                faults.append(fault("label-too-long", message, error=True))
        return faults


def divide_long_clips(model: SpeechModel, corpus: CheckedCorpus) -> CheckedCorpus:
    """Each over-long clip becomes spans and a warning, or else an error. No audio or text is dropped."""
    utterances, digests, faults = [], dict(corpus.digests), []
    for utterance in corpus.utterances:
        if utterance.text is None or (utterance.duration_s or 0) <= model.max_clip_s:
            utterances.append(utterance)
            continue
        fact = f"{utterance.id} is {utterance.duration_s:.1f} s long, and the base trains on {model.max_clip_s:g} s"
        try:
            spans = divide(model, utterance)
        except Unaligned as reason:
            message = (
                f"{fact}. Its text could not be aligned: {reason}. "
                "Divide it yourself, with offsets and durations or with subtitles."
            )
            faults.append(Fault("error", "clip-too-long", message, utterance.origin, utterance.id))
            continue
        message = f"{fact}. Training divides it, with its text, into {len(spans)} spans by forced alignment."
        faults.append(Fault("warning", "clip-too-long", message, utterance.origin, utterance.id))
        utterances += spans
        digests |= {span.id: f"{digests[utterance.id]}:{span.offset_s}:{span.duration_s}" for span in spans}
    return replace(
        corpus,
        utterances=tuple(utterances),
        digests=digests,
        faults=in_reading_order([*corpus.faults, *faults]),
        unusable_rows=corpus.unusable_rows + sum(fault.severity == "error" for fault in faults),
    )


def with_text(corpus: CheckedCorpus, style: Style, language: str | None) -> CheckedCorpus:
    """In the transcript style that the model is trained in, and in `language` if one is given."""
    labelled = [utterance for utterance in corpus.utterances if utterance.text is not None]
    languages = [language or utterance.language for utterance in labelled]
    texts = restyle([utterance.text or "" for utterance in labelled], languages, style)
    rows = (
        replace(u, text=text, language=code) for u, text, code in zip(labelled, texts, languages, strict=True)
    )
    return replace(corpus, utterances=tuple(rows))


def check(
    paths: Sequence[Path | str],
    base: str | None = None,
    language: str | None = None,
    columns: Mapping[str, str] | None = None,
    channel: int | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> CheckResult:
    """Every fault in the corpora. With a `base`, also its limits, and the transcripts likeliest to be wrong."""
    corpora = [(None, read_corpus(path, columns, channel)) for path in paths]
    if base is None:
        return check_corpora(corpora, None, on_progress)
    model, code = load_model(base), language and language_code(language)
    result = check_corpora(corpora, Rules(model), on_progress)
    checked, labelled = [], list[Utterance]()
    for corpus in result.corpora:
        divided = divide_long_clips(model, with_text(corpus, "auto", code))
        checked.append(replace(corpus, faults=divided.faults, unusable_rows=divided.unusable_rows))
        labelled += with_text(corpus, "keep", code).utterances
    return CheckResult(tuple(checked), _suspects(model, labelled, on_progress) if model.can_decode else ())


def _suspects(
    model: SpeechModel, utterances: Sequence[Utterance], on_progress: Callable[[int, int], None] | None
) -> tuple[Suspect, ...]:
    """By the share of characters heard otherwise. A hard voice gets words wrong, but few letters."""
    suspects = []
    for done, (index, transcript) in enumerate(decode_utterances(model, utterances, DecodeOptions()), 1):
        row = utterances[index]
        # English is also compared with numbers spelt one way, or "3" for "three" would look like a fault.
        names = (
            ("default", "whisper-english") if (row.language or transcript.language) == "en" else ("default",)
        )
        score = min(_mismatch(normalizer(n)(row.text or ""), normalizer(n)(transcript.text)) for n in names)
        if score > 0:
            suspects.append(Suspect(row.id, row.origin, row.text or "", transcript.text, score))
        if on_progress:
            on_progress(done, len(utterances))
    return tuple(sorted(suspects, key=lambda suspect: (-suspect.score, suspect.id))[:_SUSPECTS])


def _mismatch(text: str, heard: str) -> float:
    return Levenshtein.distance(text, heard) / (max(len(text), len(heard)) + _SHORT_TEXT)
