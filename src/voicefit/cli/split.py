"""`voicefit split`: leak-free training, development and test manifests."""

from pathlib import Path
from typing import Annotated

import typer

from voicefit.cli.console import err, print_json
from voicefit.cli.console import out as stdout
from voicefit.cli.convert import show_faults, show_written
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


def split(
    data: CorpusArgument,
    out: Annotated[Path, typer.Option("--out", help="The folder for train.jsonl, dev.jsonl and test.jsonl.")],
    dev: Annotated[float, typer.Option(help="The development share of the duration; 0 for none.")] = 0.1,
    test: Annotated[float, typer.Option(help="The test share of the duration; 0 for none.")] = 0.1,
    by: Annotated[
        str, typer.Option(help="What the parts may not share: auto, speaker, text or audio.")
    ] = "auto",
    seed: Annotated[int, typer.Option(help="The same seed gives the same split.")] = 0,
    column: ColumnOption = None,
    channel: ChannelOption = None,
    encoding: EncodingOption = None,
    skip_bad_rows: SkipBadRowsOption = False,
    overwrite: OverwriteOption = False,
    json: JsonOption = False,
) -> None:
    """Cut a corpus into parts that share no speaker or, where speakers are few, no text."""
    from voicefit import corpus

    with err.status("Reading and measuring"):
        result = corpus.split(
            data,
            out,
            dev=dev,
            test=test,
            by=by,
            seed=seed,
            columns=parse_columns(column),
            channel=channel,
            encoding=encoding,
            skip_bad_rows=skip_bad_rows,
            overwrite=overwrite,
        )
    show_faults(result.faults)
    if json:
        print_json(result.to_json())
        return
    for part in result.parts.values():
        show_written(part)
    stdout.print(f"No {result.by} is in two parts.")
    for note in result.notes:
        stdout.print(note)
