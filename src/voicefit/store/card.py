"""The adapter card: everything needed to rebuild an adapter on the right base, and no transcript."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from voicefit.errors import VoicefitError
from voicefit.files import file_digest, read_text, write_json
from voicefit.recipe import Plan, Window
from voicefit.recipe.settings import Settings

CARD_FILE = "voicefit.json"
FORMAT_VERSION = 1


class BaseIdentity(Settings):
    name: str  # a hub id, or a folder's absolute path
    revision: str | None
    family: str
    digest: str  # of the weights, whatever files they came in


class Card(Settings):
    format_version: Literal[1] = 1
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


def write_card(folder: Path, card: Card) -> None:
    write_json(folder / CARD_FILE, card.model_dump(mode="json"))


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
        card = Card.model_validate(values)
    except (ValueError, ValidationError, KeyError, TypeError) as error:
        raise damaged(folder, f"{CARD_FILE} is not a valid card") from error
    if not any(name.endswith(".safetensors") for name in card.files):
        raise damaged(folder, f"the name of its weights is missing from {CARD_FILE}")
    for name, digest in card.files.items():
        if Path(name).name != name or not (folder / name).is_file():
            raise damaged(folder, f"{name} is missing")
        if file_digest(folder / name) != digest:
            raise damaged(folder, f"{name} has changed since it was saved")
    return card


def damaged(folder: Path, reason: str) -> VoicefitError:
    return VoicefitError(
        f"The adapter {folder} is damaged: {reason}. Copy it again from its source, or retrain."
    )
