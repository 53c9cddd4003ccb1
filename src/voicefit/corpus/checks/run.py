"""The checks in order, and the faults of what rows and corpora have in common, as `corpus.leaks` finds it."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations
from typing import Any

from voicefit.corpus.checks.measure import CorpusCheck, RowCheck, measure_rows
from voicefit.corpus.checks.result import BaseRules, CheckedCorpus, CheckResult, Role
from voicefit.corpus.checks.rows import check_rows
from voicefit.corpus.leaks import SoundIndex, find_copies, sentence_of, speaker_of
from voicefit.corpus.utterance import Clip, Corpus, Fault, Origin
from voicefit.errors import some
from voicefit.progress import Update

# The earlier is blamed, so that skipping leaves a test set whole.
_GIVES_WAY = ("replay", "train", None, "dev", "test")
_QUOTED_CHARS = 60


def check_corpora(
    corpora: Sequence[tuple[Role, Corpus]],
    rules: BaseRules | None = None,
    update: Update | None = None,
) -> CheckResult:
    """Decode every row and collect every fault. `update` gets the rows done and the rows in all."""
    checks = [
        CorpusCheck(
            corpus.path, role, [RowCheck(utterance) for utterance in corpus.utterances], list(corpus.faults)
        )
        for role, corpus in corpora
    ]
    rows = [row for check in checks for row in check.rows]
    for done, _ in enumerate(measure_rows(rows), 1):
        if update:
            update(done, len(rows))
    for check in checks:
        check_rows(check, rules)
    check_sharing(checks)
    return CheckResult(tuple(_finished(check) for check in checks))


def _finished(check: CorpusCheck) -> CheckedCorpus:
    usable = [row.utterance for row in check.rows if row.is_usable and isinstance(row.utterance, Clip)]
    unread = {(fault.origin, fault.utterance_id) for fault in check.faults if fault.severity == "error"}
    faults = [*check.faults, *(fault for row in check.rows for fault in row.faults)]
    return CheckedCorpus(
        check.path,
        check.role,
        utterances=tuple(usable),
        faults=in_reading_order(faults),
        unusable_rows=len(unread) + len(check.rows) - len(usable),
    )


def in_reading_order(faults: Sequence[Fault]) -> tuple[Fault, ...]:
    return tuple(sorted(faults, key=_file_and_row))


def _file_and_row(fault: Fault) -> tuple[str, int]:
    return (str(fault.origin.file), fault.origin.row or 0) if fault.origin else ("", 0)


class _Audible:
    """A corpus's rows that have sound, indexed by it. All silences are alike, and teach nothing of a test."""

    def __init__(self, check: CorpusCheck, copies: Mapping[Any, Hashable]) -> None:
        self.check = check
        self.rows = [row for row in check.rows if row.sound and not row.sound.is_silent]
        self.index = SoundIndex([row.utterance for row in self.rows], copies)


def check_sharing(checks: Sequence[CorpusCheck]) -> None:
    """Flag measured rows that repeat within a corpus or between two, and sum up shared speakers and texts."""
    copies = find_copies(
        [row.utterance for check in checks for row in check.rows if row.sound and checks[1:]]
    )
    corpora = [_Audible(check, copies) for check in checks]
    for corpus in corpora:
        for place, row in enumerate(corpus.rows):
            if (first := corpus.index.same_samples(row.utterance)) is not None and first != place:
                _flag_repeat(row, corpus.rows[first])
    for one, other in combinations(sorted(corpora, key=lambda each: _GIVES_WAY.index(each.check.role)), 2):
        _check_audio(one, other)
        _check_speakers_and_texts(one.check, other.check)


def _flag_repeat(row: RowCheck, first: RowCheck) -> None:
    differs = row.utterance.text != first.utterance.text
    cure = "The transcripts differ, so one may be wrong." if differs else "Remove one, or it counts twice."
    row.flag("warning", "duplicate-audio", f"The audio is the same as at {first.place}. {cure}")


def _check_audio(one: _Audible, other: _Audible) -> None:
    same_use = one.check.role is not None and one.check.role == other.check.role
    cure = (
        "It counts twice." if same_use else "A result on audio already heard means nothing. Remove it here."
    )
    corpus = f"the {other.check.role} set" if other.check.role and not same_use else "another corpus"
    for row in one.rows:
        same = other.index.same_samples(row.utterance)
        if (place := other.index.overlapping(row.utterance) if same is None else same) is None:
            continue
        found = other.rows[place]
        if same is not None:
            relation = "is also in"
        elif row.utterance.channel != found.utterance.channel:
            relation = "is another channel of the same moment in"
        else:
            relation = "overlaps the same recording in"
        message = f"The audio {relation} {corpus}, at {found.place}. {cure}"
        row.flag("warning" if same_use else "error", "shared-audio", message)


def _check_speakers_and_texts(one: CorpusCheck, other: CorpusCheck) -> None:
    for kind, key_of in (("speaker", speaker_of), ("text", sentence_of)):
        ours, theirs = ([key_of(row.utterance) for row in check.rows] for check in (one, other))
        shared = set(ours) & set(theirs) - {None}
        if shared:
            here, there = (sum(key in shared for key in keys) for keys in (ours, theirs))
            spelled = {key: getattr(row.utterance, kind) for key, row in zip(ours, one.rows, strict=True)}
            examples = some([repr(_shortened(each)) for each in sorted(spelled[key] for key in shared)], 3)
            count = f"1 {kind} is" if len(shared) == 1 else f"{len(shared):,} {kind}s are"
            message = (
                f"{count} also in {other.path} ({here:,} of {len(one.rows):,} rows here, "
                f"{there:,} of {len(other.rows):,} there): {examples}. "
                f"That is fine unless the result should hold for new {kind}s."
            )
            one.faults.append(Fault("warning", f"shared-{kind}", message, Origin(one.path)))


def _shortened(text: str) -> str:
    return text if len(text) <= _QUOTED_CHARS else text[:_QUOTED_CHARS] + "…"
