"""What a study is to run. It is stored beside the results, so that the report needs nothing else."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Literal

from voicefit.recipe.settings import Settings
from voicefit.studies.source import Data


def short_name(name: str) -> str:
    """A hub id as it is, and a path by its last two parts."""
    return "/".join(PurePath(name).parts[-2:]) if PurePath(name).is_absolute() else name


class Row(Settings):
    """One recipe on one corpus, over its seeds."""

    key: str  # of its settings and data: all that its results depend on
    inputs: str  # the fingerprint of its data
    method: str
    parts: dict[str, str]  # of its label, by the setting that each describes
    corpus: str
    settings: dict[str, Any]  # dotted, without the seed and whatever is at its default
    seeds: tuple[int, ...]
    against: int | None = None  # the row that it is tested against
    searched_by: int | None = None  # the row whose search gives it its learning rate

    @property
    def base(self) -> str:
        return str(self.settings["base"])

    def label(self, without: str = "") -> str:
        return ", ".join(text for key, text in self.parts.items() if key != without) or self.method


@dataclass(frozen=True)
class Cell:
    row: Row
    seed: int
    rate_factor: float = 1.0
    trains: bool = True  # False: only the row's base is scored

    @property
    def name(self) -> str:
        """Its folder's, which no change of label or order alters."""
        if not self.trains:
            return f"base-{self.row.key}"
        factor = "" if self.rate_factor == 1 else f"-x{self.rate_factor!r}"
        return f"{self.row.method}-{self.row.key}-s{self.seed}{factor}"

    @property
    def label(self) -> str:
        what = (
            f"{self.row.label()}, seed {self.seed}"
            if self.trains
            else f"{short_name(self.row.base)}, untouched"
        )
        factor = "" if self.rate_factor == 1 else f", rate × {self.rate_factor:g}"
        return f"{self.row.corpus}: {what}{factor}" if self.row.corpus else what + factor


class StudyPlan(Settings):
    format_version: Literal[1] = 1
    title: str
    normalizer: str
    corpora: dict[str, Data]
    rows: tuple[Row, ...]
    factors: tuple[float, ...] = ()

    def trials(self, row: Row) -> list[Cell]:
        """The cells whose development error decides this row's learning rate."""
        if row.searched_by is None:
            return []
        leader = self.rows[row.searched_by]
        return [Cell(leader, leader.seeds[0], factor) for factor in self.factors]

    def by_seed(self) -> Iterator[tuple[Row, int]]:
        """Every row's first seed comes before any second, so that a study cut short still compares them all."""
        for place in range(max(len(row.seeds) for row in self.rows)):
            yield from ((row, row.seeds[place]) for row in self.rows if place < len(row.seeds))
