"""`voicefit export`."""

from pathlib import Path
from typing import Annotated

import typer

from voicefit.cli.console import out as stdout
from voicefit.cli.console import print_json, printable
from voicefit.cli.model_options import AcceptWorseOption
from voicefit.cli.options import (
    ChannelOption,
    ColumnOption,
    EncodingOption,
    JsonOption,
    OverwriteOption,
    parse_columns,
)
from voicefit.cli.progress import ConsoleProgress


def export(
    adapter: Annotated[Path, typer.Argument(help="An adapter's folder.")],
    to: Annotated[str, typer.Option(help="transformers, ctranslate2 (for faster-whisper) or onnx.")],
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    samples: Annotated[
        Path | None,
        typer.Option(help="Speech to check it on, in any corpus format. Default: the run's, or the demo's."),
    ] = None,
    base: Annotated[str | None, typer.Option(help="Where the adapter's base is, if it has moved.")] = None,
    column: ColumnOption = None,
    channel: ChannelOption = None,
    encoding: EncodingOption = None,
    accept_worse: AcceptWorseOption = False,
    overwrite: OverwriteOption = False,
    json: JsonOption = False,
) -> None:
    """Write a model for another runtime, and check it there."""
    columns = parse_columns(column)
    from voicefit import exporting

    done = exporting.export(
        adapter,
        to,
        out,
        base=base,
        samples=samples,
        columns=columns,
        channel=channel,
        encoding=encoding,
        accept_worse=accept_worse,
        overwrite=overwrite,
        progress=ConsoleProgress(),
    )
    if json:
        print_json(done.to_json())
        return
    check = done.verification
    lines = [
        f"Wrote {done.folder} ({done.size_bytes / 1e6:,.0f} MB).",
        f"{done.runtime} gives voicefit's text on {check.clips} clips of {done.samples}.",
    ]
    if check.defaults_difference is not None:
        lines.append(f"With its default options, {check.defaults_difference:.0%} of the words differ.")
    for line in (*lines, *done.notes):
        stdout.print(printable(line))
