"""Options that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from voicefit.errors import VoicefitError

CorpusArgument = Annotated[Path, typer.Argument(help="A manifest, table or folder in any supported format.")]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="ROLE=NAME",
        help="Which column holds the audio, text, id, speaker, language, offset, end, duration or channel, "
        "such as text=Satz. May be repeated.",
    ),
]
ChannelOption = Annotated[
    int | None,
    typer.Option("--channel", min=0, help="Use one channel (0 is left, 1 is right), not the mean of all."),
]
EncodingOption = Annotated[
    str | None,
    typer.Option("--encoding", metavar="NAME", help="Of text files that are not Unicode, such as cp1252."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
SkipBadRowsOption = Annotated[
    bool, typer.Option("--skip-bad-rows", help="List the rows that cannot be used, and go on without them.")
]
WorkersOption = Annotated[
    int | None,
    typer.Option("--workers", help="Processes at once. Default: one, or all that fit on a cluster."),
]
RayOption = Annotated[
    str | None,
    typer.Option("--ray", metavar="ADDRESS", help="Work on a Ray cluster: its HOST:PORT, or auto."),
]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]


def parse_columns(pairs: Sequence[str] | None) -> dict[str, str]:
    """`--column` values as `read_corpus` takes them: ["text=Satz"] gives {"text": "Satz"}."""
    columns: dict[str, str] = {}
    for pair in pairs or ():
        role, equals, name = (part.strip() for part in pair.partition("="))
        if not role or not equals:
            raise VoicefitError(f"Cannot read --column {pair!r}. Write ROLE=NAME, such as text=Satz.")
        if columns.setdefault(role, name) != name:
            raise VoicefitError(
                f"--column {role} is given twice, as {columns[role]!r} and {name!r}. Keep one."
            )
    return columns
