"""A study file, checked, with its parameters filled in and its paths made absolute."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from voicefit.corpus import DEMO_CORPUS, ReadOptions
from voicefit.errors import VoicefitError, unknown
from voicefit.files import read_text
from voicefit.recipe.loading import PRESETS, flat_settings, parse_toml
from voicefit.recipe.settings import Settings

_PARAMETER = re.compile(r"\{(\w+)\}")
_MODELS = ("base", "select.embedding")  # a hub id, or a folder


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Texts = Annotated[tuple[str, ...], BeforeValidator(as_list)]


class Data(Settings):
    """What `adapt` takes beside its recipe."""

    train: Texts = Field(min_length=1)
    dev: str | None = None
    test: Texts = ()
    retain: Texts = ()
    replay: Texts = ()
    columns: dict[str, str] | None = None
    channel: int | None = Field(default=None, ge=0)
    encoding: str | None = None

    @property
    def options(self) -> ReadOptions:
        return ReadOptions(self.columns, self.channel, self.encoding)


class Search(Settings):
    factors: tuple[Annotated[float, Field(gt=0)], ...] = Field(min_length=2, max_length=20)
    per: Texts | None = None  # rows that agree in these settings share a search. None: each has its own


class Source(Settings):
    title: str = ""
    seeds: tuple[int, ...] = Field(default=(), max_length=1000)
    parameters: dict[str, str] = Field(default_factory=dict)
    corpus: Data | None = None
    corpora: dict[str, Data] = Field(default_factory=dict)
    recipe: dict[str, Any] = Field(default_factory=dict)
    grid: Annotated[tuple[dict[str, Any], ...], BeforeValidator(as_list)] = ({},)
    search: Search | None = None


def read_source(path: Path, given: Mapping[str, str]) -> Source:
    """Every corpus is in `corpora`, and every setting is under its dotted name."""
    try:
        source = Source.model_validate(parse_toml(read_text(path), str(path)))
    except ValidationError as error:
        faults = " ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors())
        raise VoicefitError(
            f"{path}: {faults} A study has {', '.join(Source.model_fields)}; a corpus has "
            f"{', '.join(Data.model_fields)}. Settings go under [recipe] or [grid]."
        ) from None
    if bool(source.corpus) == bool(source.corpora):
        raise VoicefitError(f"{path} needs either one [corpus], or a [corpora.NAME] for each of several.")
    for name in given.keys() - source.parameters.keys():
        if not source.parameters:
            raise VoicefitError(
                f"{path} has no [parameters], so there is no {name} to set. Edit the file instead."
            )
        raise unknown("parameter", name, source.parameters)
    values = {"demo": str(DEMO_CORPUS), **source.parameters, **given}
    if unset := [name for name, value in values.items() if not value]:
        raise VoicefitError(
            f"{path} needs {' '.join(f'--set {name}=...' for name in unset)}: its comments say what."
        )
    filler = _Filler(values, frozenset(given), path.resolve().parent)
    corpora = {"": source.corpus} if source.corpus else source.corpora
    return source.model_copy(
        update={
            "title": source.title or path.stem,
            "corpus": None,
            "corpora": {name: filler.data(data) for name, data in corpora.items()},
            "recipe": filler.settings(source.recipe),
            "grid": tuple(map(filler.settings, source.grid)),
        }
    )


@dataclass(frozen=True)
class _Filler:
    values: Mapping[str, str]
    given: frozenset[str]
    folder: Path

    def data(self, data: Data) -> Data:
        paths: dict[str, Any] = {
            use: tuple(map(self._path, getattr(data, use))) for use in ("train", "test", "retain", "replay")
        }
        return data.model_copy(update=paths | {"dev": data.dev and self._path(data.dev)})

    def settings(self, table: Mapping[str, Any]) -> dict[str, Any]:
        return {key: self._setting(key, value) for key, value in flat_settings(table).items()}

    def _setting(self, key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [self._setting(key, each) for each in value]
        if not isinstance(value, str):
            return value
        is_path = key == "select.target" or (key == "preset" and self._text(value) not in PRESETS)
        if is_path or (key in _MODELS and (Path(self._path(value)) / "config.json").exists()):
            return self._path(value)
        return self._text(value)

    def _text(self, text: str) -> str:
        return _PARAMETER.sub(lambda found: self.values.get(found[1], found[0]), text)

    def _path(self, text: str) -> str:
        """A path starts from the study's folder, unless it was typed on the command line."""
        first = _PARAMETER.match(text)
        origin = Path.cwd() if first and first[1] in self.given else self.folder
        path = origin / Path(self._text(text)).expanduser()
        return str(
            path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        )  # a link keeps its name
