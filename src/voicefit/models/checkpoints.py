"""Finding a base's files, in a folder or on the hub. One that is on disk needs no network."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache

from voicefit.errors import VoicefitError
from voicefit.files import read_text
from voicefit.store.card import base_location

_SMALL_FILES = ["*.json", "*.txt", "*.jinja", "*.model"]
_WEIGHTS = (["model.safetensors", "model-*.safetensors"], ["pytorch_model.bin", "pytorch_model-*.bin"])


@dataclass(frozen=True)
class Checkpoint:
    name: str  # a hub id, or a folder's absolute path
    revision: str | None
    folder: Path

    @property
    def config(self) -> dict[str, Any]:
        path = self.folder / "config.json"
        try:
            return dict(json.loads(read_text(path)))
        except (ValueError, TypeError) as error:
            raise VoicefitError(f"{path} is damaged. Download or copy the base again.") from error

    def with_weights(self) -> "Checkpoint":
        """The same checkpoint, downloaded whole if it is not yet."""
        if self.revision is not None and not self._is_whole():
            with _explained(self.name):
                for weights in _WEIGHTS:
                    if not _has_weights(self.folder) or weights is _WEIGHTS[0]:
                        snapshot_download(
                            self.name, revision=self.revision, allow_patterns=_SMALL_FILES + weights
                        )
        return self

    def _is_whole(self) -> bool:
        kinds = self.config.get("architectures") or [""]
        headless = kinds[0].endswith(("Model", "ForPreTraining", "ForXVector"))  # and so with no tokenizer
        needed = ["*processor_config.json", *([] if headless else ["tokenizer*"])]
        return _has_weights(self.folder) and all(any(self.folder.glob(name)) for name in needed)


def find_checkpoint(name: str, revision: str | None = None) -> Checkpoint:
    """Fetches no more than `config.json`, so that a request can be refused before the weights come."""
    name = base_location(name)
    folder = Path(name).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise VoicefitError(f"The base {name} has no config.json. Give a Transformers checkpoint folder.")
        return Checkpoint(str(folder.resolve()), None, folder)
    if folder.is_absolute() or name.startswith(".") or name.count("/") > 1:
        raise VoicefitError(f"The base folder {name} does not exist. Give --base with where it is now.")
    with _explained(name):
        cached = try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(cached, str):
            folder = Path(cached).parent
        else:
            folder = Path(str(snapshot_download(name, revision=revision, allow_patterns=["config.json"])))
    return Checkpoint(name, folder.name, folder)


def find_file(name: str, file: str) -> Path:
    """One file of a model that is not in Transformers' layout."""
    if (folder := Path(name).expanduser()).is_dir():
        if not (folder / file).is_file():
            raise VoicefitError(f"The folder {name} has no {file}. Check the path.")
        return folder / file
    with _explained(name):
        cached = try_to_load_from_cache(name, file)
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, file))


def _has_weights(folder: Path) -> bool:
    for single in ("model.safetensors", "pytorch_model.bin"):
        index = folder / f"{single}.index.json"
        shards = set(json.loads(read_text(index))["weight_map"].values()) if index.is_file() else {single}
        if (folder / single).is_file() or all((folder / shard).is_file() for shard in shards):
            return True
    return False


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, httpx2.HTTPError) as error:
        raise VoicefitError(
            f"The model {name!r} is not a folder, and could not be fetched from the Hugging Face hub "
            f"({(str(error).strip() or repr(error)).splitlines()[0]}). "
            "Check its name, the connection and the free disk space."
        ) from error
