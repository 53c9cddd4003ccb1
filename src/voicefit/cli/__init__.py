"""The `voicefit` command. A command imports what it needs when it runs, so that `--help` starts at once."""

import sys

import typer

from voicefit.cli import adapt, check, convert, evaluate, score, split, transcribe
from voicefit.cli.console import err, printable
from voicefit.errors import VoicefitError

app = typer.Typer(
    help="Adapt a pretrained speech recogniser to the voices it fails on.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    adapt.demo,
    adapt.adapt,
    transcribe.transcribe,
    evaluate.evaluate,
    score.score,
    check.check,
    convert.convert,
    split.split,
):
    app.command(cls=adapt.AdaptCommand if command is adapt.adapt else None)(command)


def main() -> None:
    try:
        app()
    except VoicefitError as error:
        err.print("Error: " + "\n".join(map(printable, str(error).split("\n"))))
        sys.exit(1)
