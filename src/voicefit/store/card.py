"""The adapter card: everything needed to rebuild an adapter on the right base, and no transcript or path."""

import json
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, Literal

from pydantic import ValidationError

from voicefit.errors import VoicefitError
from voicefit.files import cache_folder, file_digest, json_digest, read_text, write_json, write_text
from voicefit.recipe import Plan, Window
from voicefit.recipe.settings import Settings

CARD_FILE = "voicefit.json"
FORMAT_VERSION = 2
_LOCAL = "local:"  # begins the public name of a base that is a folder


class BaseIdentity(Settings):
    name: str  # a hub id, a folder's absolute path, or that folder's public name
    revision: str | None
    family: str
    digest: str  # of the weights, whatever files they came in

    @property
    def public_name(self) -> str:
        """A path often holds a person's name, so it stays on the machine."""
        path = PurePath(self.name)
        return f"{_LOCAL}{path.name}-{self.digest[:8]}" if path.is_absolute() else self.name

    def or_moved_to(self, base: str | Path | None) -> tuple[str, str | None]:
        """The name and revision to load: these, unless the user gives another place."""
        return (self.name, self.revision) if base is None or str(base) == self.name else (str(base), None)


def note_location(name: str, location: str) -> None:
    """Lets `base_location` find a base by its public name, on this machine."""
    if name.startswith(_LOCAL) and PurePath(location).is_absolute():
        with suppress(VoicefitError, OSError):  # with no cache, the user gives --base
            if not (_location_file(name).is_file() and Path(base_location(name)).is_dir()):
                write_text(_location_file(name), location)


def base_location(name: str) -> str:
    """The folder that a public name stands for. Any other name is its own location."""
    if not name.startswith(_LOCAL):
        return name
    if not _location_file(name).is_file():
        raise VoicefitError(
            f"The base {name} is a folder, and this machine has no note of where. Give --base with its path."
        )
    return read_text(_location_file(name))


def _location_file(name: str) -> Path:
    return cache_folder() / "bases" / json_digest(name)


class Card(Settings):
    format_version: Literal[2] = 2
    voicefit_version: str
    base: BaseIdentity
    plan: Plan
    sites: tuple[str, ...]
    quantization: Literal["nf4"] | None
    window: Window
    language: str | None
    vocabulary: tuple[str, ...] | None  # symbols that the base could not write
    files: dict[str, str]  # name: SHA-256
    recipe: dict[str, Any]  # a record only: loading does not read it
    data_digest: str
    strength: float  # the share of the trained change that the weights hold
    verdict: Literal["better", "inconclusive", "worse"] | None  # None: not judged at this strength

    def refuse_if_worse(self, cure: str = "add --accept-worse") -> None:
        if self.verdict == "worse":
            raise VoicefitError(
                "This adapter was judged worse: in its run's test it made more errors than what it was to "
                f"replace. Keep using that or, to take this one anyway, {cure}."
            )


def write_card(folder: Path, card: Card) -> None:
    write_json(folder / CARD_FILE, card.model_dump(mode="json"))


def record_verdict(folder: Path, verdict: str | None) -> None:
    write_card(folder, read_card(folder).model_copy(update={"verdict": verdict}))


def read_card(folder: Path) -> Card:
    """The card of the adapter in `folder`, once its files are found to be whole."""
    try:
        return _read_card(folder)
    except OSError as error:
        raise VoicefitError(
            f"Could not read the adapter {folder}: {error.strerror}. Check its permissions."
        ) from error


def _read_card(folder: Path) -> Card:
    path = folder / CARD_FILE
    if not path.is_file():
        inner = folder / "adapter"
        cure = f"Give {inner}" if (inner / CARD_FILE).is_file() else "Give the adapter folder of a run"
        raise VoicefitError(f"{folder} is not a voicefit adapter: it has no {CARD_FILE}. {cure}.")
    try:
        values = json.loads(read_text(path))
        if values["format_version"] > FORMAT_VERSION:
            raise VoicefitError(f"{folder} was written by a newer voicefit. Upgrade voicefit to open it.")
        card = Card.model_validate(_from_format_1(values) if values["format_version"] == 1 else values)
    except (ValueError, ValidationError, KeyError, TypeError, AttributeError) as error:
        raise damaged(folder, f"{CARD_FILE} is not a valid card") from error
    if not any(name.endswith(".safetensors") for name in card.files):
        raise damaged(folder, f"the name of its weights is missing from {CARD_FILE}")
    for name, digest in card.files.items():
        if Path(name).name != name or not (folder / name).is_file():
            raise damaged(folder, f"{name} is missing")
        if file_digest(folder / name) != digest:
            raise damaged(folder, f"{name} has changed since it was saved")
    return card


def _from_format_1(values: dict[str, Any]) -> dict[str, Any]:
    strength = values["recipe"].get("strength", 1.0)
    return values | {"format_version": 2, "voicefit_version": "0.1.0", "strength": strength, "verdict": None}


def damaged(folder: Path, reason: str) -> VoicefitError:
    return VoicefitError(
        f"The adapter {folder} is damaged: {reason}. Copy it again from its source, or retrain."
    )
