"""Fills a template. Every report extends templates/base.html, and escapes all text that it is given."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from voicefit.errors import counted
from voicefit.progress import describe_duration
from voicefit.report import charts, wording


def render_page(template: str, **context: object) -> str:
    environment = Environment(
        loader=PackageLoader("voicefit.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=wording.percent,
        signed=wording.signed,
        bare_p=wording.bare_p,
        duration=describe_duration,
        counted=counted,
        shorten=wording.shorten,
        settings=_settings,
        without_folders=wording.without_folders,
    )
    page = environment.get_template(template).render(colours=charts.COLOURS, **context)
    return page.encode(errors="replace").decode()  # a file's name may not be valid Unicode


def _settings(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Nested settings under the dotted names that `--set` takes."""
    for key, value in table.items():
        if isinstance(value, Mapping) and value:
            yield from _settings(value, f"{prefix}{key}.")
        else:
            value = wording.without_folders(value, value) if isinstance(value, str) else value
            shown = "not set" if value is None else json.dumps(value, ensure_ascii=False, default=str)
            yield f"{prefix}{key}", shown
