"""The checks, in order."""

from collections.abc import Callable, Sequence

from voicefit.corpus.checks.measure import Row, Sheet, measure_rows
from voicefit.corpus.checks.result import BaseRules, CheckedCorpus, CheckResult, Role
from voicefit.corpus.checks.rows import check_rows
from voicefit.corpus.checks.sharing import check_sharing
from voicefit.corpus.utterance import Corpus, Fault


def check_corpora(
    corpora: Sequence[tuple[Role, Corpus]],
    rules: BaseRules | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> CheckResult:
    """Decode every row and collect every fault. `on_progress` gets the rows done and the rows in all."""
    sheets = [
        Sheet(corpus.path, role, [Row(utterance) for utterance in corpus.utterances], list(corpus.faults))
        for role, corpus in corpora
    ]
    rows = [row for sheet in sheets for row in sheet.rows]
    for done, _ in enumerate(measure_rows(rows), 1):
        if on_progress:
            on_progress(done, len(rows))
    for sheet in sheets:
        check_rows(sheet, rules)
    check_sharing(sheets)
    return CheckResult(tuple(_finished(sheet) for sheet in sheets))


def _finished(sheet: Sheet) -> CheckedCorpus:
    usable = [row for row in sheet.rows if row.is_usable]
    unread = {(fault.origin, fault.utterance_id) for fault in sheet.faults if fault.severity == "error"}
    faults = [*sheet.faults, *(fault for row in sheet.rows for fault in row.faults)]
    return CheckedCorpus(
        sheet.path,
        sheet.role,
        utterances=tuple(row.utterance for row in usable),
        digests={row.utterance.id: row.sound.digest for row in usable if row.sound},
        faults=in_reading_order(faults),
        unusable_rows=len(unread) + len(sheet.rows) - len(usable),
    )


def in_reading_order(faults: Sequence[Fault]) -> tuple[Fault, ...]:
    return tuple(sorted(faults, key=_file_and_row))


def _file_and_row(fault: Fault) -> tuple[str, int]:
    return (str(fault.origin.file), fault.origin.row or 0) if fault.origin else ("", 0)
