"""Finding a base's files, in a folder or on the hub. One that is on disk needs no network."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from huggingface_hub import get_cached_repo_tree, hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import CachedRepoTreeNotFoundError

from voicefit.errors import VoicefitError
from voicefit.files import read_json
from voicefit.recipe.settings import AUTO_BASE
from voicefit.store.card import base_location
from voicefit.store.hub import explained, hub_file

# What Transformers reads besides the weights. A repository may hold much else: MMS has thousands of files.
_SMALL_FILES = (
    "generation_config.json",
    "*processor_config.json",
    "tokenizer*",
    "vocab.*",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "normalizer.json",
    "chat_template.*",
)
_WEIGHTS = (  # in each format: the single file, or else the index and its shards
    ("model.safetensors", "model.safetensors.index.json", "model-*.safetensors"),
    ("pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*.bin"),
)


@dataclass(frozen=True)
class Checkpoint:
    name: str  # a hub id, or a folder's absolute path
    revision: str | None
    folder: Path

    @property
    def config(self) -> dict[str, Any]:
        return _read_object(self.folder / "config.json")

    @property
    def generation_config(self) -> dict[str, Any]:
        path = self.folder / "generation_config.json"
        return _read_object(path) if path.is_file() else {}

    def weight_files(self) -> list[Path]:
        if not (files := _weight_files(self.folder)):
            raise OSError("It has no model.safetensors or pytorch_model.bin, or lacks a part of one.")
        return files

    def stamp(self) -> list[tuple[int, ...]]:
        """What any write to its weights or its configuration changes. Empty if it has no weights on disk."""
        files = _weight_files(self.folder)
        stats = [path.stat() for path in (*files, self.folder / "config.json")] if files else []
        return [
            (each.st_dev, each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in stats
        ]

    def with_weights(self) -> "Checkpoint":
        """The same checkpoint, downloaded whole if it is not yet."""
        if self.revision is not None:
            with explained(self.name):
                # One by one in this thread: a pool's threads would download on after Ctrl-C.
                for file in self._missing_files():
                    hf_hub_download(self.name, file, revision=self.revision)
        return self

    def _missing_files(self) -> list[str]:
        """By the hub's list of files, which its cache keeps. So a download that was killed anywhere goes on."""
        try:
            listed = get_cached_repo_tree(self.name, revision=self.revision)
        except CachedRepoTreeNotFoundError:
            if self._looks_whole():  # another program downloaded it, file by file
                return []
            snapshot_download(self.name, revision=self.revision, allow_patterns=["config.json"])
            listed = get_cached_repo_tree(self.name, revision=self.revision)

        def matching(patterns: Sequence[str]) -> list[str]:
            on_top = (file.path for file in listed if "/" not in file.path)
            return [name for name in on_top if any(fnmatchcase(name, pattern) for pattern in patterns)]

        wanted = matching(_SMALL_FILES)
        if not _weight_files(self.folder):
            wanted += next(filter(None, map(matching, _WEIGHTS)), [])
        return [name for name in wanted if not (self.folder / name).is_file()]

    def _looks_whole(self) -> bool:
        kinds = self.config.get("architectures") or [""]
        headless = kinds[0].endswith(("Model", "ForPreTraining", "ForXVector"))  # and so with no tokenizer
        has_tokenizer = any((self.folder / name).is_file() for name in ("tokenizer.json", "vocab.json"))
        has_extractor = any(self.folder.glob("*processor_config.json"))
        return bool(_weight_files(self.folder)) and has_extractor and (headless or has_tokenizer)


def find_checkpoint(name: str, revision: str | None = None) -> Checkpoint:
    """Fetches no more than `config.json`, so that a request can be refused before the weights come."""
    name = base_location(name)
    folder = Path(name).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise VoicefitError(f"The base {name} has no config.json. Give a Transformers checkpoint folder.")
        return Checkpoint(str(folder.resolve()), None, folder)
    if name == AUTO_BASE:
        raise VoicefitError(
            "Only `adapt` can choose a base by itself. Give a hub id or a folder as the base."
        )
    if folder.is_absolute() or name.startswith(".") or name.count("/") > 1:
        raise VoicefitError(f"The base folder {name} does not exist. Give --base with where it is now.")
    with explained(name):
        folder = hub_file(name, "config.json", revision).parent
    return Checkpoint(name, folder.name, folder)


def is_downloaded(name: str) -> bool:
    config = (
        f"{name}/config.json" if Path(name).is_absolute() else try_to_load_from_cache(name, "config.json")
    )
    return isinstance(config, str) and bool(_weight_files(Path(config).parent))


def find_file(name: str, file: str) -> Path:
    """One file of a model that is not in Transformers' layout."""
    if (folder := Path(name).expanduser()).is_dir():
        if not (folder / file).is_file():
            raise VoicefitError(f"The folder {name} has no {file}. Check the path.")
        return folder / file
    with explained(name):
        return hub_file(name, file)


def _read_object(path: Path) -> dict[str, Any]:
    return read_json(path, "Download or copy the base again.")


def _weight_files(folder: Path) -> list[Path]:
    """Empty if some are missing."""
    for single, index_name, _ in _WEIGHTS:
        index = folder / index_name
        is_sharded = index.is_file() and not (folder / single).is_file()
        names = sorted(set(_read_object(index)["weight_map"].values())) if is_sharded else [single]
        if all((folder / name).is_file() for name in names):
            return [folder / name for name in names]
    return []
