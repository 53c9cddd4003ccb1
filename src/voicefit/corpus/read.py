"""Reading a corpus in any format."""

from collections.abc import Mapping
from pathlib import Path

from voicefit.corpus.collect import Collector
from voicefit.corpus.columns import checked_columns
from voicefit.corpus.formats.detect import read_any, shards
from voicefit.corpus.locate import is_audio_name
from voicefit.corpus.utterance import Corpus, Fault, Utterance
from voicefit.errors import VoicefitError, counted

DEMO_CORPUS = Path(__file__).parents[1] / "demo_corpus"
_FAULTS_SHOWN = 10


def read_corpus(
    path: Path | str, columns: Mapping[str, str] | None = None, channel: int | None = None
) -> Corpus:
    """The utterances of a file or folder, and a fault for each row that cannot be used. Opens no audio.

    `columns` maps roles to column names ({"text": "Satz"}); `channel`, from 0, picks one channel of
    every recording. A file that cannot be read at all raises VoicefitError.
    """
    path = Path(path)
    if channel is not None and channel < 0:
        raise VoicefitError(f"There is no channel {channel}. Channels count from 0.")
    try:
        if not path.is_dir() and not path.is_file() and not shards(path):
            raise VoicefitError(f"There is no file or folder {path}. Check the path.")
        # A file may be a link into a download cache: its neighbours lie beside the link.
        path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        collector = Collector(path, checked_columns(columns), channel)
        read_any(path, collector)
    except OSError as error:
        raise VoicefitError(
            f"Could not read {error.filename or path}: {error.strerror or error}. Check the path."
        ) from error
    return collector.finish()


def read_unlabelled(path: Path, columns: Mapping[str, str] | None, channel: int | None) -> Corpus:
    """The columns were named for another corpus. This one needs no text, and plain audio has no columns."""
    named = {} if path.is_dir() or is_audio_name(path.name) else checked_columns(columns)
    return read_corpus(path, {role: name for role, name in named.items() if role != "text"}, channel)


def require_clean(corpus: Corpus, advice: str = "") -> tuple[Utterance, ...]:
    """The corpus's utterances, provided that no row was lost in reading it."""
    errors = [fault for fault in corpus.faults if fault.severity == "error"]
    if errors:
        lines = [f"  {describe(fault)}" for fault in errors[:_FAULTS_SHOWN]]
        if len(errors) > _FAULTS_SHOWN:
            lines.append(f"  and {len(errors) - _FAULTS_SHOWN:,} more, which `voicefit check` lists.")
        count = counted(len(errors), "row")
        raise VoicefitError("\n".join([f"{count} of {corpus.path} cannot be used:", *lines, advice]).rstrip())
    return corpus.utterances


def describe(fault: Fault) -> str:
    """One line, in which nothing from the file can act on a terminal."""
    line = f"{fault.origin}: {fault.message}" if fault.origin else fault.message
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
