"""A study's tables as text, which the page, the Markdown file and the terminal all show; and as CSV."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from voicefit.progress import describe_duration, describe_p
from voicefit.report.study_summary import Cost, Line, StudySummary, Table, Trial
from voicefit.report.wording import megabytes, signed
from voicefit.scoring.seeds import PairedTest


@dataclass(frozen=True)
class Entry:
    text: str
    detail: str = ""
    verdict: str | None = None


@dataclass(frozen=True)
class Grid:
    """Rows of entries under their headings. The first entry of a row names it."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Entry]]


def errors_grid(table: Table) -> Grid:
    has_rivals = any(line.versus_rival for line in table.lines)
    headings = ["Row", f"{table.metric.upper()} %", "Against the base", "Against another row"]
    rows = [
        [Entry(line.label), _rate(line), _test(line.versus_base), _test(line.versus_rival, line.rival)]
        for line in table.lines
    ]
    return Grid(headings[: 3 + has_rivals], [row[: 3 + has_rivals] for row in rows])


def costs_grid(table: Table) -> Grid:
    rows = [
        [
            f"{number}. {line.label}",
            f"{cost.parameters:,}",
            megabytes(cost.adapter_bytes),
            describe_duration(cost.train_seconds),
            f"{cost.peak_memory_bytes / 1e9:.1f} GB",
            f"{cost.learning_rate:g}",
        ]
        for number, (line, cost) in enumerate(with_costs(table), 1)
    ]
    headings = ["Row", "Parameters", "Size", "Training", "Peak memory", "Learning rate"]
    return Grid(headings, [list(map(Entry, row)) for row in rows])


def with_costs(table: Table) -> list[tuple[Line, Cost]]:
    return [(line, line.cost) for line in table.lines if line.cost]


def curves_grid(table: Table) -> Grid:
    rows = [
        [Entry(curve.label), Entry(f"{at:.3g}"), _rate(line), Entry("" if share is None else f"{share:.0%}")]
        for curve in table.curves
        for at, line in curve.points
        for share in [curve.share(line)]
    ]
    return Grid(["Row", "Minutes", f"{table.metric.upper()} %", "Share of the gain"], rows)


def budgets_grid(table: Table) -> Grid:
    budgets = sorted({at for series in table.budgets for at, _ in series.points})
    rows = [
        [Entry(series.label), *(_rate(lines[at]) if at in lines else Entry("") for at in budgets)]
        for series in table.budgets
        for lines in [dict(series.points)]
    ]
    return Grid([f"Strategy, {table.metric.upper()} %", *(f"{at:g} min" for at in budgets)], rows)


def search_grid(trials: Sequence[Trial]) -> Grid:
    factors = sorted({trial.factor for trial in trials})
    rows: dict[str, list[Entry]] = {}
    for trial in trials:
        at_edge = trial.factor in (factors[0], factors[-1])
        detail = ("chosen, at the edge" if at_edge else "chosen") if trial.chosen else ""
        entry = Entry("no result" if trial.dev_error is None else f"{100 * trial.dev_error:.1f}", detail)
        rows.setdefault(trial.label, [Entry(trial.label)]).append(entry)
    return Grid(["Development error %", *(f"Rate × {factor:g}" for factor in factors)], list(rows.values()))


def _rate(line: Line) -> Entry:
    lacking = [f"{n} {what}" for n, what in ((line.failed, "failed"), (line.unfinished, "unfinished")) if n]
    if line.mean is None:
        return Entry("no score" if line.is_base else "failed" if line.failed else "unfinished")
    spread = "" if line.spread is None else f" ± {100 * line.spread:.1f}"
    seeds = [f"{len(line.rates)} seed{'s' * (len(line.rates) > 1)}"] * (not line.is_base)
    return Entry(f"{100 * line.mean:.1f}{spread}", ", ".join([*seeds, *lacking]))


def _test(test: PairedTest | None, rival: str | None = None) -> Entry:
    if test is None:
        return Entry("")
    low, high = map(signed, test.interval)
    detail = f"{low} to {high}, {describe_p(test.holm_p)}"
    return Entry(signed(test.difference), f"{rival}: {detail}" if rival else detail, test.verdict)


def results_csv(summary: StudySummary) -> str:
    rows = []
    for table in summary.tables:
        for line in table.lines:
            row = {"set": table.title, "row": line.label, "base": line.base, "metric": table.metric}
            counts = {"seeds": len(line.rates), "failed": line.failed, "unfinished": line.unfinished}
            tests = {
                **_columns("base", line.versus_base),
                "rival": line.rival,
                **_columns("rival", line.versus_rival),
            }
            rows.append(
                {**row, "mean": line.mean, "spread": line.spread, **counts, **tests, **_costs(line.cost)}
            )
    return _csv(rows)


def cells_csv(summary: StudySummary) -> str:
    return _csv(
        {"cell": cell.label, "folder": cell.folder, "status": cell.status, "set": name, "rate": rate}
        | _costs(cell.cost)
        | {"reason": cell.reason}
        for cell in summary.cells
        for name, rate in cell.rates.items() or [(None, None)]
    )


def _columns(prefix: str, test: PairedTest | None) -> dict[str, Any]:
    names = [f"{prefix}_{name}" for name in ("difference", "low", "high", "p", "holm_p", "verdict")]
    if test is None:
        return dict.fromkeys(names)
    return dict(zip(names, (test.difference, *test.interval, test.p, test.holm_p, test.verdict), strict=True))


def _costs(cost: Cost | None) -> dict[str, Any]:
    return asdict(cost) if cost else dict.fromkeys(field.name for field in fields(Cost))


def _csv(rows: Iterable[dict[str, Any]]) -> str:
    """With a byte-order mark, without which Excel would not read it as UTF-8."""
    out = io.StringIO()
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    for number, row in enumerate(rows):
        writer.writerows([list(row)] * (number == 0) + [list(map(_inert, row.values()))])
    return "\ufeff" + out.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, quoted or not."""
    if isinstance(value, float):
        return float(f"{value:.6g}")
    is_formula = isinstance(value, str) and value.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return f"'{value}" if is_formula else value
