"""The files of a study's report: one page, the same in Markdown with its charts, and CSV."""

import re
from dataclasses import dataclass, field

from markupsafe import Markup

from voicefit.errors import counted
from voicefit.report import study_charts, study_tables
from voicefit.report.charts import as_file
from voicefit.report.page import render_page
from voicefit.report.study_summary import StudySummary, Table
from voicefit.report.study_tables import Entry, Grid


@dataclass(frozen=True)
class Section:
    heading: str
    note: str
    grid: Grid
    charts: dict[str, Markup] = field(default_factory=dict)  # by the name of its file


def study_files(summary: StudySummary) -> dict[str, str]:
    """Their content, by their paths within the study's folder."""
    chapters = [(table.title, _sections(table, number)) for number, table in enumerate(summary.tables, 1)]
    if summary.trials:
        note = "Each is tried with the first seed. Only the chosen one's test results are used."
        chapters.append(("Learning rates", [Section("", note, study_tables.search_grid(summary.trials))]))
    charts = {name: svg for _, sections in chapters for each in sections for name, svg in each.charts.items()}
    files = {
        "report.html": render_page("study.html", study=summary, chapters=chapters),
        "results.md": _markdown(summary, chapters),
        "results.csv": study_tables.results_csv(summary),
        "cells.csv": study_tables.cells_csv(summary),
        **{f"charts/{name}.svg": as_file(svg) for name, svg in charts.items()},
    }
    return {name: content.encode(errors="replace").decode() for name, content in files.items()}


def _sections(table: Table, number: int) -> list[Section]:
    what = "general speech" if table.role == "retain" else "test speech"
    tests = (
        f"Differences are in points, with a 95% interval from a paired bootstrap over {table.resampled}, widened by "
        "the spread over seeds. With one seed, it leaves out the luck of training. "
        "Each p is corrected by Holm's method for the tests in its column."
        if table.resampled
        else "That is too few for a paired test."
    )
    note = (
        f"The mean ± the standard deviation over seeds, on {counted(table.clips, 'clip')} of {what}. {tests}"
    )
    seeds = study_charts.seeds_chart(table) if table.is_first else None
    sections = [
        Section("", note, study_tables.errors_grid(table), {f"{number}-seeds": seeds} if seeds else {})
    ]
    if table.curves and table.role == "test":
        note = "The share is of the gain over the base that the most audio gave."
        chart = {f"{number}-enrolment": study_charts.enrolment_chart(table)}
        sections.append(Section("How much audio", note, study_tables.curves_grid(table), chart))
    if table.budgets:
        note = "Unless the study says otherwise, each is tested above against a random choice of the same budget."
        sections.append(Section("Which data", note, study_tables.budgets_grid(table)))
    if table.is_first and (rows := len(study_tables.with_costs(table))):
        charts = {
            f"{number}-{cost}": study_charts.pareto_chart(table, cost)
            for cost in study_charts.COSTS
            if rows > 1
        }
        note = "Means over seeds. The charts number the rows as this table does."
        sections.append(Section("What each costs", note, study_tables.costs_grid(table), charts))
    return sections


def _markdown(summary: StudySummary, chapters: list[tuple[str, list[Section]]]) -> str:
    devices = f" Trained on: {'; '.join(summary.devices)}." if summary.devices else ""
    blocks = [f"# {_escaped(summary.title)}", f"Normaliser: {summary.normalizer}.{devices}"]
    for title, sections in chapters:
        blocks.append(f"## {_escaped(title)}")
        for section in sections:
            rows = [list(map(_escaped, section.grid.headings)), ["---"] * len(section.grid.headings)]
            rows += [list(map(_entry, row)) for row in section.grid.rows]
            blocks += [f"### {section.heading}"] * bool(section.heading)
            blocks += [section.note, "\n".join(f"| {' | '.join(row)} |" for row in rows)]
            blocks += [f"![{name.partition('-')[2]}](charts/{name}.svg)" for name in section.charts]
    if failed := [cell for cell in summary.cells if cell.status == "failed"]:
        blocks += ["## Failed", "\n".join(f"- {_escaped(f'{cell.label}: {cell.reason}')}" for cell in failed)]
    return "\n\n".join(blocks) + "\n"


def _entry(entry: Entry) -> str:
    text = _escaped(entry.text)
    if entry.verdict in ("better", "worse"):
        text = f"**{text}, {entry.verdict}**"
    return f"{text} ({_escaped(entry.detail)})" if entry.detail else text


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))
