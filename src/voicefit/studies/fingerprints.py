"""Knowing a cell's inputs by their content, so that results outlive a move and never pass for those of changed data."""

import hashlib
import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from voicefit.corpus import Corpus, read_with, require_clean
from voicefit.corpus.read import read_unlabelled
from voicefit.files import file_digest, json_digest
from voicefit.recipe import Recipe
from voicefit.recipe.defaults import FAMILIES, augmentation, learning_rate, resolve
from voicefit.recipe.loading import flat_settings
from voicefit.studies.source import Data

SKIP_CURE = "Correct them, or put skip_bad_rows = true under [recipe]."


def settings_in_full(recipe: Recipe) -> dict[str, Any]:
    """With the defaults filled in, for whichever family the base proves to be: they change between releases."""
    plan = resolve(recipe)
    by_family = {
        name: [
            learning_rate(recipe, plan, name),
            recipe.strength or "chosen",
            usual.replays,
            augmentation(recipe, name).model_dump(mode="json"),
            recipe.epochs or [usual.epochs, usual.fewest_steps, usual.most_epochs],
        ]
        for name, usual in FAMILIES.items()
    }
    values = flat_settings(recipe.model_dump(mode="json", exclude={"seed", "learning_rate", "strength"}))
    return values | plan.model_dump() | {"split_seed": recipe.split_seed or 0, "by_family": by_family}


class Fingerprints:
    """Reads each file once."""

    def __init__(self) -> None:
        self._known: dict[str, str] = {}
        self._file = cache(_digest)

    def of(self, data: Data, recipe: Recipe) -> str:
        """Of the corpora, the target of a choice, and any model that is a folder."""
        target, models = recipe.select.target, (recipe.base, recipe.select.embedding)
        if (asked := repr((data, target, models, recipe.skip_bad_rows))) not in self._known:
            groups = (data.train, [data.dev] if data.dev else [], data.test, data.retain)
            corpora = [[read_with(path, data.options) for path in group] for group in groups]
            for group in (data.replay, [target] if target else []):
                corpora.append([read_unlabelled(Path(path), data.options) for path in group])
            rows = [[self._rows(corpus, recipe.skip_bad_rows) for corpus in group] for group in corpora]
            self._known[asked] = json_digest([rows, list(map(self._model, models))])
        return self._known[asked]

    def _rows(self, corpus: Corpus, skip_bad_rows: bool) -> str:
        digest = hashlib.sha256()
        for row in corpus.utterances if skip_bad_rows else require_clean(corpus, SKIP_CURE):
            place = [self._file(row.audio), row.embedded, row.offset_s, row.duration_s, row.channel]
            facts = [row.id, *place, row.text, row.speaker, row.language, dict(row.tags)]
            digest.update(json.dumps(facts, sort_keys=True, default=str).encode())
        return digest.hexdigest()

    def _model(self, name: str) -> object:
        if not (Path(name) / "config.json").exists():
            return name
        return {path.name: self._file(path) for path in Path(name).iterdir()}


def _digest(path: Path) -> str | None:
    """A file that cannot be read is for the cell to name."""
    with suppress(OSError):
        return file_digest(path) if path.is_file() else None
    return None
