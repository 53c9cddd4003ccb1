"""`voicefit adapt`, `voicefit demo` and `voicefit rescale`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import box
from rich.table import Table
from typer.core import TyperCommand

from voicefit.cli.console import out as stdout
from voicefit.cli.console import print_json, printable
from voicefit.cli.model_options import DEVICE_HELP, NORMALIZER_HELP, PRECISION_HELP, AdapterArgument
from voicefit.cli.options import (
    ChannelOption,
    ColumnOption,
    EncodingOption,
    JsonOption,
    OverwriteOption,
    SkipBadRowsOption,
    parse_columns,
)
from voicefit.cli.progress import ConsoleProgress
from voicefit.cli.tables import VERDICT_STYLES
from voicefit.errors import VoicefitError
from voicefit.progress import describe_p

if TYPE_CHECKING:
    from voicefit.runs.record import Run

_EXIT_WORSE = 3


class AdaptCommand(TyperCommand):
    """Refuses the slips that the parser would take as training on held-out data, or as dropping a set."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = [part for word in args for part in (word.split("=", 1) if word.startswith("--") else [word])]
        if words.count("--dev") > 1:
            raise VoicefitError("There can be only one --dev. Put the development clips in one manifest.")
        rest = super().parse_args(ctx, args)
        train = [Path(path) for path in ctx.params.get("train") or ()]
        for option, value, following in zip(words, words[1:], words[2:], strict=False):
            if (
                option in ("--dev", "--test", "--retain", "--replay")
                and train[1:]
                and Path(following) in train
            ):
                raise VoicefitError(
                    f"{following} comes after {option} {value}, and would be trained on. Give each such set "
                    f"its own {option}, and put the training data straight after `adapt`."
                )
        return rest


def adapt(
    train: Annotated[list[Path], typer.Argument(help="Transcribed speech, in any format.")],
    out: Annotated[Path, typer.Option(help="The run's folder. The same command resumes a killed run.")],
    dev: Annotated[Path | None, typer.Option(help="Picks the checkpoint. Default: cut from TRAIN.")] = None,
    test: Annotated[
        list[Path] | None, typer.Option(help="Gives the verdict; may be repeated. Default: cut from TRAIN.")
    ] = None,
    retain: Annotated[
        list[Path] | None, typer.Option(help="General speech, to show what was forgotten; may be repeated.")
    ] = None,
    replay: Annotated[
        list[Path] | None,
        typer.Option(
            help="General speech, with no text, to forget less. Default: built-in, for Whisper in English."
        ),
    ] = None,
    from_adapter: Annotated[
        str | None, typer.Option("--from", help="An adapter to continue from. The verdict is against it.")
    ] = None,
    base: Annotated[
        str | None,
        typer.Option(help="A hub id, a folder, or auto: the best of a few. Default: openai/whisper-small."),
    ] = None,
    method: Annotated[str | None, typer.Option(help="Such as lora (the default), gc-lora or full.")] = None,
    language: Annotated[
        str | None, typer.Option(help="Such as en. Default: the data's, or detected.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Of the splits, the order and the first weights.")] = None,
    normalizer: Annotated[str | None, typer.Option(help=NORMALIZER_HELP)] = None,
    recipe: Annotated[str | None, typer.Option(help="A TOML file of settings, or a preset's name.")] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting; may be repeated.")
    ] = None,
    device: Annotated[str | None, typer.Option(help=DEVICE_HELP)] = None,
    precision: Annotated[str | None, typer.Option(help=PRECISION_HELP)] = None,
    skip_bad_rows: SkipBadRowsOption = False,
    column: ColumnOption = None,
    channel: ChannelOption = None,
    encoding: EncodingOption = None,
    overwrite: OverwriteOption = False,
    json: JsonOption = False,
) -> None:
    """Train an adapter and say whether it helped. Exits 3 if it made recognition worse."""
    from voicefit.recipe.loading import load_recipe, parse_assignments

    flags = {"base": base, "method": method, "language": language, "seed": seed, "normalizer": normalizer}
    flags |= {"device": device, "precision": precision}
    given = {key: value for key, value in flags.items() if value is not None}
    chosen = load_recipe(
        recipe,
        given | ({"skip_bad_rows": True} if skip_bad_rows else {}) | parse_assignments(assignments or ()),
    )
    from voicefit.runs import workflow  # after the recipe, so that a mistyped setting is told at once

    run = workflow.adapt(
        train,
        out,
        dev=dev,
        test=test,
        retain=retain,
        replay=replay,
        from_adapter=from_adapter,
        recipe=chosen,
        columns=parse_columns(column),
        channel=channel,
        encoding=encoding,
        overwrite=overwrite,
        progress=ConsoleProgress(),
    )
    _show(run, json)


def demo(
    out: Annotated[Path, typer.Option(help="The run's folder.")] = Path("voicefit-demo"),
    overwrite: OverwriteOption = False,
    json: JsonOption = False,
) -> None:
    """Adapt whisper-tiny to a small corpus of synthetic speech that ships with voicefit."""
    from voicefit.runs.demo import demo as run_demo

    _show(run_demo(out, overwrite=overwrite, progress=ConsoleProgress()), json)


def rescale(
    adapter: AdapterArgument,
    strength: Annotated[float, typer.Option(help="The share of the trained change to keep, up to 1.")],
    out: Annotated[Path, typer.Option(help="The new adapter's folder.")],
    base: Annotated[str | None, typer.Option(help="Where the adapter's base is, if it has moved.")] = None,
    overwrite: OverwriteOption = False,
    json: JsonOption = False,
) -> None:
    """Write the same adapter at another strength, with no training."""
    from voicefit.runs.strength import rescale as write

    write(adapter, strength, out, base=base, overwrite=overwrite)
    if json:
        print_json({"adapter": str(out), "strength": strength})
    else:
        stdout.print(printable(f"Wrote {out} at strength {strength:g}. `voicefit evaluate` can score it."))


def _show(run: Run, json: bool) -> None:
    if not run.is_main:
        return
    if json:
        print_json(run.to_json())
    else:
        sides = ("base", "start", "adapted") if run.record.get("start") else ("base", "adapted")
        table = Table(
            "Set", "", *map(str.title, sides), "MAPSSWE", "Verdict", box=box.SIMPLE_HEAD, pad_edge=False
        )
        table.columns[0].overflow = "fold"
        for row in run.record["sets"]:
            metric = row["adapted"]["metric"]
            rates = (f"{row[side][metric]:.1%}" if row[side] else "-" for side in sides)
            p = describe_p(row["comparison"]["mapsswe_p"]) if row["comparison"] else "-"
            name = row["name"] + (" (retain)" if row["role"] == "retain" else "")
            table.add_row(name, metric.upper(), *rates, p, row["verdict"] or "-")
        stdout.print(table)
        stdout.print(printable(f"{run.adapter.name.capitalize()}: {run.adapter}"))
        verdict = f"Verdict: {run.verdict}. " if run.verdict else ""
        stdout.print(verdict + run.summary, style=VERDICT_STYLES.get(run.verdict or ""))
        for caveat in run.caveats:
            stdout.print(caveat)
        stdout.print(printable(f"Report: {run.report}"))
    if run.verdict == "worse":
        raise typer.Exit(_EXIT_WORSE)
