"""`voicefit convert`: any corpus to our manifest."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from voicefit.cli.console import err, print_json
from voicefit.cli.console import out as stdout
from voicefit.cli.options import (
    ChannelOption,
    ColumnOption,
    CorpusArgument,
    EncodingOption,
    JsonOption,
    OverwriteOption,
    SkipBadRowsOption,
    parse_columns,
)
from voicefit.errors import counted

if TYPE_CHECKING:
    from voicefit.corpus import Fault, Written


def convert(
    data: CorpusArgument,
    out: Annotated[Path, typer.Option("--out", help="The manifest to write, such as all.jsonl.")],
    column: ColumnOption = None,
    channel: ChannelOption = None,
    encoding: EncodingOption = None,
    skip_bad_rows: SkipBadRowsOption = False,
    overwrite: OverwriteOption = False,
    json: JsonOption = False,
) -> None:
    """Write a corpus in any format as a JSON Lines manifest."""
    from voicefit import corpus

    with err.status("Reading and measuring"):
        result = corpus.convert(
            data,
            out,
            columns=parse_columns(column),
            channel=channel,
            encoding=encoding,
            skip_bad_rows=skip_bad_rows,
            overwrite=overwrite,
        )
    show_faults(result.faults)
    if json:
        print_json(result.to_json())
    else:
        show_written(result.manifest)


def show_written(manifest: "Written") -> None:
    facts = [counted(manifest.utterances, "utterance"), f"{manifest.duration_s / 60:,.1f} min"]
    if manifest.speakers:
        facts.append(counted(manifest.speakers, "speaker"))
    if manifest.labelled < manifest.utterances:
        facts.append(f"{manifest.utterances - manifest.labelled:,} without text")
    if manifest.without_duration:
        facts.append(f"{manifest.without_duration:,} without a duration")
    stdout.print(f"{manifest.path}: {', '.join(facts)}")


def show_faults(faults: Sequence["Fault"]) -> None:
    """Every skipped row, and the first few warnings of each kind."""
    from voicefit.corpus.read import describe, summarised

    for line in summarised(fault for fault in faults if fault.severity == "warning"):
        err.print(f"Warning: {line}")
    for fault in faults:
        if fault.severity == "error":
            err.print(f"Skipped {describe(fault)}")
