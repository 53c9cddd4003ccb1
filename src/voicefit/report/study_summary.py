"""What a study hands to its report. Rates are fractions."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean, stdev
from typing import Any

from voicefit.scoring.seeds import PairedTest


@dataclass(frozen=True)
class Cost:
    """Of one cell, or the mean over a row's seeds."""

    parameters: int
    adapter_bytes: int
    train_seconds: float
    peak_memory_bytes: int
    minutes: float  # of audio trained on
    learning_rate: float


@dataclass(frozen=True)
class Line:
    """A row of the study, or an untouched base, on one held-out set."""

    label: str
    base: str
    rates: Sequence[float]  # one for each finished seed
    is_base: bool = False
    failed: int = 0  # seeds
    unfinished: int = 0
    cost: Cost | None = None
    versus_base: PairedTest | None = None
    rival: str | None = None
    versus_rival: PairedTest | None = None

    @property
    def mean(self) -> float | None:
        return fmean(self.rates) if self.rates else None

    @property
    def spread(self) -> float | None:
        """The standard deviation over seeds."""
        return stdev(self.rates) if len(self.rates) > 1 else None

    def test_with(self, other: "Line") -> PairedTest | None:
        """The test between the two, whichever of them holds it. None if they were not compared."""
        for one, two in ((self, other), (other, self)):
            if two.is_base and one.base == two.base:
                return one.versus_base
            if one.rival == two.label:
                return one.versus_rival
        return None

    def to_json(self) -> dict[str, Any]:
        tests = {"versus_base": self.versus_base, "versus_rival": self.versus_rival}
        found = {name: test and asdict(test) | {"verdict": test.verdict} for name, test in tests.items()}
        return asdict(self) | {"mean": self.mean, "spread": self.spread} | found


@dataclass(frozen=True)
class Series:
    """Rows that differ only in how much audio they had."""

    label: str
    base_rate: float | None
    points: Sequence[tuple[float, Line]]  # by minutes, rising

    def share(self, line: Line) -> float | None:
        """Its part of the gain that the most audio gave. None if that gave none."""
        last = self.points[-1][1].mean
        if self.base_rate is None or last is None or line.mean is None or last >= self.base_rate:
            return None
        return (self.base_rate - line.mean) / (self.base_rate - last)


@dataclass(frozen=True)
class Table:
    title: str
    role: str  # test or retain
    is_first: bool  # of its corpus's sets
    metric: str
    clips: int
    resampled: str | None
    lines: Sequence[Line]
    curves: Sequence[Series] = ()
    budgets: Sequence[Series] = ()

    def to_json(self) -> dict[str, Any]:
        def points(series: Series) -> dict[str, Any]:
            each = [
                {"minutes": at, "mean": line.mean, "share": series.share(line)} for at, line in series.points
            ]
            return {"label": series.label, "points": each}

        return {
            **{key: getattr(self, key) for key in ("title", "role", "metric", "clips", "resampled")},
            "rows": [line.to_json() for line in self.lines],
            "curves": list(map(points, self.curves)),
            "budgets": list(map(points, self.budgets)),
        }


@dataclass(frozen=True)
class CellOutcome:
    label: str
    folder: str  # under `cells`
    status: str  # finished, failed or unfinished
    reason: str | None
    cost: Cost | None
    rates: Mapping[str, float]  # by table. A trial that lost its search has none


@dataclass(frozen=True)
class Trial:
    """One learning rate of a search."""

    label: str
    factor: float
    dev_error: float | None
    chosen: bool


@dataclass(frozen=True)
class StudySummary:
    title: str
    normalizer: str
    tables: Sequence[Table]
    cells: Sequence[CellOutcome]
    trials: Sequence[Trial] = ()
    devices: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        return {
            "title": self.title,
            "normalizer": self.normalizer,
            "devices": list(self.devices),
            "tables": [table.to_json() for table in self.tables],
            "cells": list(map(asdict, self.cells)),
            "trials": list(map(asdict, self.trials)),
        }
