"""The library's own files: the store's header, and each speaker's index of versions."""

import json
from pathlib import Path
from typing import Literal, TypeVar

from voicefit.errors import VoicefitError
from voicefit.recipe.settings import Settings
from voicefit.store.card import BaseIdentity

FORMAT_VERSION = 1


class Header(Settings):
    format_version: Literal[1] = 1
    base: BaseIdentity | None


class Entry(Settings):
    number: int
    digest: str
    method: str
    created: int
    replaced: int | None  # the version that was live before it


class Index(Settings):
    format_version: Literal[1] = 1
    name: str
    live: int
    versions: tuple[Entry, ...]


_Record = TypeVar("_Record", Header, Index)


def read_record(path: Path, kind: type[_Record]) -> _Record | None:
    try:
        values = json.loads(path.read_bytes())
        if values["format_version"] > FORMAT_VERSION:
            raise VoicefitError(f"{path} was written by a newer voicefit. Upgrade voicefit to open it.")
        return kind.model_validate(values)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise VoicefitError(f"Could not read {path}: {error.strerror}. Check its permissions.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise damaged_record(path) from error


def damaged_record(path: Path) -> VoicefitError:
    return VoicefitError(
        f"{path} is damaged. Restore it from a copy, or remove it and add the adapter again."
    )
