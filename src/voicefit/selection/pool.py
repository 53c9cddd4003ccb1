"""The pool and the target, checked, and the pool rid of what must not be trained on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from voicefit.corpus import Clip, Corpus, Fault, require_clean
from voicefit.corpus.checks import check_corpora
from voicefit.corpus.leaks import speaker_of
from voicefit.corpus.spoken import spoken_spans
from voicefit.errors import VoicefitError
from voicefit.progress import Progress

_PIECE_S, _LONGEST_TARGET_CLIP_S = 6.0, 30.0


@dataclass(frozen=True)
class Pool:
    clips: list[Clip]
    sources: dict[str, int]  # which of the pool's corpora each clip is from, by its digest
    target: list[Clip]
    kept_out: dict[str, int]  # how many clips, by the reason
    skipped: list[Fault]


def gather(
    corpora: Sequence[Corpus],
    target: Corpus | None,
    held_out: Sequence[Corpus],
    skip_bad_rows: bool,
    progress: Progress,
) -> Pool:
    """Decodes everything once: a clip is known by its sound, under whatever name it comes."""
    given = [*([target] if target else []), *held_out]
    rows = [row for corpus in given for row in corpus.utterances]
    others = Corpus(
        given[0].path if given else Path(),
        tuple(replace(row, id=str(number), text=None) for number, row in enumerate(rows)),
        tuple(fault for corpus in given for fault in corpus.faults),
    )
    with progress.task("Reading the audio") as update:
        *pools, rest = check_corpora([*(("train", c) for c in corpora), (None, others)], None, update).corpora
    errors = [[fault for fault in each.faults if fault.severity == "error"] for each in (*pools, rest)]
    shared = [[fault for fault in each if fault.kind == "shared-audio"] for each in errors]
    skipped = []
    for corpus, faults, excused in zip((*pools, rest), errors, shared, strict=True):
        ids = {fault.utterance_id for fault in excused}
        skipped += (own := [fault for fault in faults if fault.utterance_id not in ids])
        if not skip_bad_rows:
            require_clean(Corpus(corpus.path, (), tuple(own)), "Correct them, or pass --skip-bad-rows.")

    kept_out = Counter(
        {"in the target or the test data": sum(len({f.utterance_id for f in s}) for s in shared)}
    )
    test_speakers = {speaker_of(row) for corpus in held_out for row in corpus.utterances} - {None}
    clips: list[Clip] = []
    sources: dict[str, int] = {}
    for source, corpus in enumerate(pools):
        for row in corpus.utterances:
            if speaker_of(row) in test_speakers:
                kept_out["of test speakers"] += 1
            elif row.digest in sources:
                kept_out["that repeat another"] += 1
            else:
                clips.append(row)
                sources[row.digest] = source
    own_rows = len(target.utterances) if target else 0
    pieces = [  # a long recording may hold several people, and its silences are nobody
        span
        for row in rest.utterances
        if int(row.id) < own_rows
        for span in spoken_spans(row, _PIECE_S, _LONGEST_TARGET_CLIP_S)
    ]
    if target and not pieces:
        raise VoicefitError(f"The target {target.path} holds no speech. Give some audio of your speakers.")
    return Pool(clips, sources, pieces, dict(+kept_out), skipped)
