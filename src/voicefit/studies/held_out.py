"""Scoring the cells' saved hypotheses, by the held-out set that they are of."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from voicefit.corpus import ReadOptions
from voicefit.files import read_json_lines
from voicefit.scoring import Reference, score_system
from voicefit.scoring.seeds import Tally
from voicefit.scoring.transcripts import read_transcripts
from voicefit.studies.directory import RUN, StudyDirectory
from voicefit.studies.plan import Cell


@dataclass
class HeldOut:
    """Known by its content, so corpora that share one are compared on it."""

    name: str
    role: str
    is_first: bool  # the one that gives a corpus its verdict
    references: list[Reference]
    corpora: list[str] = field(default_factory=list)
    bases: dict[str, Tally] = field(default_factory=dict)
    cells: dict[str, Tally] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{self.corpora[0]}: {self.name}" if len(self.corpora) == 1 and self.corpora[0] else self.name

    def tally(self, path: Path, normalizer: str) -> Tally:
        heard = read_transcripts(path, is_reference=False, options=ReadOptions()).texts
        return Tally.of(score_system(self.references, heard, normalizer, str(path)))


def score_cells(directory: StudyDirectory, finished: Iterable[Cell], normalizer: str) -> list[HeldOut]:
    sets: dict[str, HeldOut] = {}
    for cell in finished:
        run = directory.folder(cell) / RUN
        for place, entry in enumerate(directory.record(cell)["sets"]):
            name = entry["name"]
            if entry["digest"] not in sets:
                references = _references(run / "data" / f"{name}.jsonl")
                sets[entry["digest"]] = HeldOut(name, entry["role"], False, references)
            each, bare = sets[entry["digest"]], run / "hypotheses" / f"{name}.base.jsonl"
            each.is_first |= place == 0
            if cell.row.corpus not in each.corpora:
                each.corpora.append(cell.row.corpus)
            if cell.row.base not in each.bases and bare.exists():
                each.bases[cell.row.base] = each.tally(bare, normalizer)
            if cell.trains:
                each.cells[cell.name] = each.tally(run / "hypotheses" / f"{name}.adapted.jsonl", normalizer)
    return list(sets.values())


def _references(manifest: Path) -> list[Reference]:
    """Only the text of the run's own manifest: the audio may be long gone."""
    rows = read_json_lines(manifest)
    return [Reference(row["id"], row.get("text") or "", row.get("speaker")) for row in rows]
