"""`voicefit select`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from voicefit.cli.console import only_results, print_json, printable
from voicefit.cli.console import out as stdout
from voicefit.cli.convert import show_faults
from voicefit.cli.model_options import DeviceOption, PrecisionOption
from voicefit.cli.options import (
    ChannelOption,
    ColumnOption,
    EncodingOption,
    JsonOption,
    OverwriteOption,
    RayOption,
    SkipBadRowsOption,
    WorkersOption,
    parse_columns,
)
from voicefit.cli.progress import ConsoleProgress


def select(
    pool: Annotated[list[Path], typer.Argument(help="Transcribed speech to choose from, in any format.")],
    budget: Annotated[str, typer.Option(help="How much to choose, such as 20m or 5h.")],
    out: Annotated[Path, typer.Option(help="The manifest to write. Its report goes beside it, as .html.")],
    target: Annotated[Path | None, typer.Option(help="Audio of the people you care about; no text.")] = None,
    strategy: Annotated[str, typer.Option(help="tscds, maxsim, mmr, random or metadata.")] = "tscds",
    where: Annotated[str | None, typer.Option(help="A filter on any column, such as 'age <= 15'.")] = None,
    test: Annotated[
        list[Path] | None, typer.Option(help="A corpus whose speakers are kept out; may be repeated.")
    ] = None,
    embedding: Annotated[
        str, typer.Option(help="base, xlsr, ecapa, or a model's hub id or folder.")
    ] = "base",
    base: Annotated[
        str | None, typer.Option(help="The recogniser to be adapted. Default: openai/whisper-small.")
    ] = None,
    layer: Annotated[int | None, typer.Option(help="The embedding's layer; 0 is the first's input.")] = None,
    clusters: Annotated[
        int | None, typer.Option(help="Cluster the target into this many speakers, whatever its labels.")
    ] = None,
    mmr_lambda: Annotated[float | None, typer.Option(help="MMR's weight on relevance. Default: 0.7.")] = None,
    seed: Annotated[int, typer.Option(help="Of random and metadata.")] = 0,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    workers: WorkersOption = None,
    ray: RayOption = None,
    skip_bad_rows: SkipBadRowsOption = False,
    column: ColumnOption = None,
    channel: ChannelOption = None,
    encoding: EncodingOption = None,
    overwrite: OverwriteOption = False,
    json: JsonOption = False,
) -> None:
    """Choose the training data that sounds most like your speakers, within a budget."""
    from voicefit.runs import selecting

    optional: dict[str, Any] = {"base": base, "mmr_lambda": mmr_lambda}
    with only_results():
        selected = selecting.select(
            pool,
            out,
            budget=budget,
            target=target,
            test=test,
            strategy=strategy,
            where=where,
            embedding=embedding,
            layer=layer,
            clusters=clusters,
            seed=seed,
            device=device,
            precision=precision,
            workers=workers,
            ray=ray,
            skip_bad_rows=skip_bad_rows,
            columns=parse_columns(column),
            channel=channel,
            encoding=encoding,
            overwrite=overwrite,
            progress=ConsoleProgress(),
            **{key: value for key, value in optional.items() if value is not None},
        )
    show_faults(selected.skipped)
    result, report = selected.to_json(), selecting.report_of(out)
    if json:
        print_json({"path": str(out), "report": str(report), **result})
    else:
        minutes, of_minutes = (size["duration_s"] / 60 for size in (result, result["pool"]))
        stdout.print(printable(f"{out}: {result['clips']:,} clips, {minutes:,.1f} of {of_minutes:,.1f} min"))
        stdout.print(printable(f"Report: {report}"))
