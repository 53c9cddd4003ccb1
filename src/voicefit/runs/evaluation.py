"""`evaluate`: decode a corpus and score it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from voicefit.corpus import Corpus, Fault, Utterance, read_corpus, require_clean
from voicefit.corpus.checks import check_corpora
from voicefit.corpus.drafts import is_draft
from voicefit.corpus.in_memory import Data, one_corpus, paths_of
from voicefit.corpus.read import summarised
from voicefit.corpus.sound import measured
from voicefit.errors import VoicefitError
from voicefit.files import refuse_to_replace, require_writable
from voicefit.models import choose_compute
from voicefit.progress import SILENT, Progress
from voicefit.recognizer import NoiseGate, Recognizer
from voicefit.runs.hypotheses import Recognition, describe_flags, score_hypotheses, write_hypotheses
from voicefit.scoring import Score
from voicefit.text import normalizer as find_normalizer

_STILL_SCORABLE = ("silence", "voice-in-silence", "text-too-long")


def evaluate(
    data: Data,
    *,
    base: str | Path | None = None,
    adapter: str | Path | None = None,
    out: str | Path | None = None,
    normalizer: str = "default",
    language: str | None = None,
    beam_size: int | None = None,
    words: Sequence[str] = (),
    window: str | None = None,
    gate: NoiseGate | None = None,
    device: str = "auto",
    precision: str = "auto",
    columns: Mapping[str, str] | None = None,
    channel: int | None = None,
    encoding: str | None = None,
    sampling_rate: float | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Score:
    """`out` gets the hypotheses, which `score` can then compare with another system's.

    `data` is a path, or is in memory (a DatasetDict gives its test split). `sampling_rate` is that of bare arrays.
    """
    find_normalizer(normalizer)
    source = one_corpus(data, "data", sampling_rate, use="test")
    utterances = _scorable(read_corpus(source, columns, channel, encoding), progress)
    if drafted := sum(map(is_draft, utterances)):
        progress.say(
            f"Warning: {drafted:,} of the {len(utterances):,} references are model-labelled drafts, so the score "
            "measures agreement with their teachers, and not accuracy. Check them with `voicefit review`."
        )
    if out is not None:
        if Path(out).resolve() in paths_of([source]):
            raise VoicefitError(
                f"The hypotheses would replace {out}, which they are made from. Choose another --out."
            )
        refuse_to_replace([Path(out)], overwrite)
        require_writable(Path(out))
    precision = choose_compute(device, precision).precision  # as `adapt` scores, so that the figures agree
    recognizer = Recognizer(base, adapter, window=window, device=device, precision=precision, gate=gate)
    transcripts = recognizer.transcribe_all(
        utterances, language=language, beam_size=beam_size, words=words, progress=progress
    )
    heard = {u.id: Recognition.of(t) for u, t in zip(utterances, transcripts, strict=True)}
    for line in describe_flags(heard):
        progress.say(line)
    if out is not None:
        write_hypotheses(Path(out), heard)
    return score_hypotheses(utterances, heard, normalizer, str(adapter or recognizer.model.identity.name))


def _scorable(corpus: Corpus, progress: Progress) -> tuple[Utterance, ...]:
    """Every row, or an error for all that lack sound or text: a score that skipped some would mislead."""
    utterances, faults = [], list(corpus.faults)
    for utterance in corpus.utterances:
        try:
            if utterance.text is None:
                raise VoicefitError(
                    "There is no transcript to score against. For the text alone, use transcribe."
                )
            utterance, warning = measured(utterance)
            utterances.append(utterance)
            if warning:
                faults.append(Fault("warning", "header-mismatch", warning, utterance.origin, utterance.id))
        except VoicefitError as error:
            faults.append(Fault("error", "unscorable", str(error), utterance.origin, utterance.id))
    spans = Corpus(
        corpus.path, tuple(row for row in utterances if row.is_span)
    )  # nothing has opened these yet
    faults += (
        fault for fault in check_corpora([("test", spans)]).errors if fault.kind not in _STILL_SCORABLE
    )
    for line in summarised([fault for fault in faults if fault.severity == "warning"]):
        progress.say(f"Warning: {line}")
    return require_clean(replace(corpus, utterances=tuple(utterances), faults=tuple(faults)))
