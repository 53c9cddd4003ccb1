"""Reading a corpus in any format."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from voicefit.corpus.collect import Collector, ReadOptions
from voicefit.corpus.columns import checked_columns
from voicefit.corpus.folders import is_audio_name
from voicefit.corpus.formats.detect import read_any, shards
from voicefit.corpus.in_memory import Data, Rows, Source, one_corpus, read_rows
from voicefit.corpus.utterance import Corpus, Fault, Utterance
from voicefit.errors import VoicefitError, counted
from voicefit.files import reading

DEMO_CORPUS = Path(__file__).parents[1] / "demo_corpus"
_FAULTS_SHOWN = 20
_WARNINGS_SHOWN = 3  # of each kind


def read_corpus(
    path: Data,
    columns: Mapping[str, str] | None = None,
    channel: int | None = None,
    encoding: str | None = None,
) -> Corpus:
    """The utterances of a file, a folder or data in memory, and a fault for each bad row. Opens no audio.

    `columns` maps roles to column names ({"text": "Satz"}); `channel`, from 0, picks one channel of every
    recording; `encoding` is that of text files that are not Unicode. A file that cannot be read at all
    raises VoicefitError.
    """
    return read_with(path, ReadOptions(columns, channel, encoding))


def read_with(data: Data, options: ReadOptions) -> Corpus:
    source = one_corpus(data)
    if isinstance(source, Rows):
        return read_rows(source, options)
    if isinstance(source, Corpus):
        return source
    into = Collector(located(source), options)
    with reading(into.path):
        read_any(into.path, into)
    return into.finish()


def read_unlabelled(source: Source, options: ReadOptions) -> Corpus:
    """The columns were named for another corpus. This one needs no text, and plain audio has no columns."""
    is_plain = isinstance(source, Path) and (source.is_dir() or is_audio_name(source.name))
    named = {} if is_plain else checked_columns(options.columns)
    return read_with(
        source, replace(options, columns={role: name for role, name in named.items() if role != "text"})
    )


def located(path: Path) -> Path:
    """The corpus's absolute path. A file may be a link into a download cache: its neighbours lie beside the link."""
    with reading(path):
        if not path.is_dir() and not path.is_file() and not shards(path):
            raise VoicefitError(f"There is no file or folder {path}. Check the path.")
        return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def first_faults(faults: Sequence[Fault], command: str) -> list[str]:
    """Indented lines for an error message. `command` lists the rest."""
    lines = [f"  {describe(fault)}" for fault in faults[:_FAULTS_SHOWN]]
    if rest := faults[_FAULTS_SHOWN:]:
        lines.append(f"  and {len(rest):,} more, which `{command}` lists.")
    return lines


def require_clean(corpus: Corpus, advice: str = "") -> tuple[Utterance, ...]:
    """The corpus's utterances, provided that no row was lost in reading it."""
    errors = [fault for fault in corpus.faults if fault.severity == "error"]
    if errors:
        lines = first_faults(errors, "voicefit check")
        count = counted(len(errors), "row")
        raise VoicefitError("\n".join([f"{count} of {corpus.path} cannot be used:", *lines, advice]).rstrip())
    return corpus.utterances


def require_usable(corpus: Corpus, skip_bad_rows: bool) -> None:
    """For a command that has --skip-bad-rows, which is no help where every row is bad."""
    if not skip_bad_rows or not corpus.utterances:
        require_clean(corpus, "Correct them, or pass --skip-bad-rows." if corpus.utterances else "")


def summarised(warnings: Iterable[Fault]) -> Iterator[str]:
    """A line for each of the first few of a kind, and one that counts the rest."""
    counts: Counter[str] = Counter()
    for fault in warnings:
        counts[fault.kind] += 1
        if counts[fault.kind] <= _WARNINGS_SHOWN:
            yield describe(fault)
    for kind, count in counts.items():
        if count > _WARNINGS_SHOWN:
            yield f"{count - _WARNINGS_SHOWN:,} more of the kind {kind}, which `voicefit check` lists."


def describe(fault: Fault) -> str:
    """One line, with controls and invisible characters spelled out, since one may be why a path is not found."""
    line = f"{fault.origin}: {fault.message}" if fault.origin else fault.message
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
