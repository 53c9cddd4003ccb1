"""`check`: every fault in a corpus at once. Torch is loaded only for a base."""

from collections.abc import Callable, Mapping
from pathlib import Path

from voicefit.corpus import ReadOptions, read_with
from voicefit.corpus.checks import CheckResult, check_corpora
from voicefit.errors import VoicefitError
from voicefit.files import Paths, listed


def check(
    paths: Paths,
    base: str | Path | None = None,
    language: str | None = None,
    columns: Mapping[str, str] | None = None,
    channel: int | None = None,
    on_progress: Callable[[int, int], None] | None = None,
    encoding: str | None = None,
) -> CheckResult:
    """Every fault in the corpora. With a `base`, also its limits, and the transcripts likeliest to be wrong."""
    if language is not None and base is None:
        raise VoicefitError("--language only tells a model what to listen for. Add --base, or leave it out.")
    options = ReadOptions(columns, channel, encoding)
    corpora = [(None, read_with(path, options)) for path in listed(paths)]
    if base is None:
        return check_corpora(corpora, None, on_progress)
    from voicefit.runs.base_checks import check_with_base

    return check_with_base(corpora, str(base), language, on_progress)
