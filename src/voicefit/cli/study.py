"""`voicefit study`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import box
from rich.table import Column, Table
from rich.text import Text

from voicefit.cli.console import only_results, print_json, printable
from voicefit.cli.console import out as stdout
from voicefit.cli.model_options import NORMALIZER_HELP
from voicefit.cli.options import JsonOption, RayOption, WorkersOption
from voicefit.cli.progress import ConsoleProgress
from voicefit.cli.tables import VERDICT_STYLES
from voicefit.errors import VoicefitError
from voicefit.progress import describe_duration

if TYPE_CHECKING:
    from voicefit.studies import Study

_EXIT_FAILED_CELLS = 4


def study(
    out: Annotated[Path, typer.Option(help="The study's folder. The same command resumes a killed study.")],
    file: Annotated[Path | None, typer.Argument(help="A TOML file of corpora and grids.")] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="One of the file's parameters; may be repeated."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the cells and the expected time.")] = False,
    report_only: Annotated[
        bool, typer.Option("--report-only", help="Make the report again from the saved hypotheses.")
    ] = False,
    workers: WorkersOption = None,
    threads: Annotated[int | None, typer.Option(help="Cores for each cell. Default: an equal share.")] = None,
    ray: RayOption = None,
    normalizer: Annotated[str | None, typer.Option(help=f"For the report alone: {NORMALIZER_HELP}")] = None,
    json: JsonOption = False,
) -> None:
    """Compare methods, budgets and seeds in one grid of runs. Exits 4 if any cell failed."""
    from voicefit import studies

    if report_only and dry_run:
        raise VoicefitError("Give --report-only or --dry-run, not both.")
    if report_only:
        _show(studies.report_study(out, normalizer=normalizer), json)
        return
    if file is None:
        raise VoicefitError("Name the study's file, such as examples/quick-study.toml.")
    pairs = [assignment.partition("=") for assignment in assignments or ()]
    shared: dict[str, Any] = {"workers": workers, "threads": threads, "progress": ConsoleProgress()}
    shared["parameters"] = {name.strip(): value for name, _, value in pairs}
    if dry_run:
        _show_preview(studies.preview_study(file, out, **shared), json)
    else:
        with only_results():
            result = studies.study(file, out, ray=ray, normalizer=normalizer, **shared)
        _show(result, json)


def _show(result: Study, json: bool) -> None:
    from voicefit.report.study_tables import errors_grid

    if json:
        print_json(result.to_json())
    else:
        for each in result.summary.tables:
            grid = errors_grid(each)
            table = _table(*grid.headings)
            for row, line in zip(grid.rows, each.lines, strict=True):
                texts = [f"{entry.text} {entry.verdict or ''}".strip() for entry in row]
                texts[-1] += f" ({line.rival})" if line.rival else ""
                styles = [VERDICT_STYLES.get(entry.verdict or "", "") for entry in row]
                table.add_row(
                    *(Text(printable(text), style) for text, style in zip(texts, styles, strict=True))
                )
            stdout.print(printable(each.title), table)
        for label, reason in result.failures.items():
            stdout.print(printable(f"Failed: {label}: {' '.join(reason.split())}"))
        if waiting := sum(cell.status == "unfinished" for cell in result.summary.cells):
            stdout.print(f"Unfinished cells: {waiting:,}")
        stdout.print(printable(f"Report: {result.report}"))
    if result.failures:
        raise typer.Exit(_EXIT_FAILED_CELLS)


def _show_preview(preview: dict[str, Any], json: bool) -> None:
    if json:
        print_json(preview)
        return
    table = _table("Cell", "Expected time")
    for cell in preview["cells"]:
        expected = f"unknown: {cell['problem']}" if cell["problem"] else describe_duration(cell["seconds"])
        notes = {"finished": "finished", "failed": f"{expected} (failed before)", "unfinished": expected}
        table.add_row(Text(printable(cell["label"])), Text(printable(notes[cell["status"]])))
    stdout.print(table)
    total = describe_duration(preview["seconds"])
    stdout.print(f"{len(preview['cells']):,} cells. Expected time on this machine: about {total}.")
    if untimed := sum(cell["seconds"] is None for cell in preview["cells"]):
        stdout.print(f"That leaves out the {untimed:,} that could not be timed.")


def _table(*headings: str) -> Table:
    return Table(*(Column(each, overflow="fold") for each in headings), box=box.SIMPLE_HEAD, pad_edge=False)
