"""One training's folder: a snapshot of the data, and all that the child process writes."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from voicefit.files import atomic_folder, file_digest, json_digest, write_json_lines
from voicefit.serve.enrolment.held_out import Division
from voicefit.serve.enrolment.records import (
    Record,
    Take,
    Unused,
    Versioned,
    now,
    write_record,
)
from voicefit.serve.enrolment.speaker import Speaker
from voicefit.store.card import CARD_FILE
from voicefit.store.private import sync_folder
from voicefit.store.records import read_record

Stage = Literal["preparing", "learning", "testing"]


class Order(Versioned):
    at: str
    data: str  # a digest
    unused: tuple[Unused, ...]


class Standing(Record):
    stage: Stage = "preparing"
    done: float | None = None  # the share of this stage
    left_s: float | None = None


class Job:
    """It exists from Train until its result is stored, and is then removed whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.order_file, self.recipe_file = folder / "order.json", folder / "recipe.json"
        self.standing_file, self.outcome_file = folder / "progress.json", folder / "outcome.json"
        self.train, self.test = folder / "train.jsonl", folder / "test.jsonl"
        self.run, self.cache, self.scratch = folder / "run", folder / "cache", folder / "tmp"
        self.adapter = self.run / "adapter"

    @classmethod
    def of(cls, speaker: Speaker) -> "Job":
        return cls(speaker.folder / "training")

    @property
    def order(self) -> Order | None:
        return read_record(self.order_file, Order)

    @property
    def standing(self) -> Standing:
        return read_record(self.standing_file, Standing) or Standing()

    def create(self, speaker: Speaker, division: Division) -> None:
        """The sound is linked, so a take can be redone meanwhile at no cost in space."""
        self.remove()
        with atomic_folder(self.folder) as scratch:
            new = Job(scratch)
            (scratch / "audio").mkdir(mode=0o700)
            for path, takes in ((new.train, division.train), (new.test, division.test)):
                for take in takes:
                    _link(speaker.audio(take.id), scratch / "audio" / f"{take.id}.wav")
                write_json_lines(path, (take.row(speaker.name, speaker.profile.language) for take in takes))
            write_record(new.order_file, Order(at=now(), data=data_digest(division), unused=division.unused))
        sync_folder(speaker.folder)

    def remove(self) -> None:
        self.order_file.unlink(missing_ok=True)  # first, so that half a job is never resumed
        if self.folder.exists():
            shutil.rmtree(self.folder)


def data_digest(division: Division) -> str:
    def listed(takes: Iterable[Take]) -> list[tuple[str, str]]:
        return sorted((take.id, take.text) for take in takes)

    return json_digest([listed(division.train), listed(division.test)])


def adapter_digest(folder: Path) -> str:
    """Its card lists the digest of every other file."""
    return file_digest(folder / CARD_FILE)


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # not every file system has links
        shutil.copy(source, target)
