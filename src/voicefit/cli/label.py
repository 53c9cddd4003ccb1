"""`voicefit label` and `voicefit align`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from voicefit.cli.console import err, print_json, printable
from voicefit.cli.console import out as stdout
from voicefit.cli.model_options import DeviceOption, PrecisionOption
from voicefit.cli.options import (
    ChannelOption,
    ColumnOption,
    EncodingOption,
    JsonOption,
    OverwriteOption,
    SkipBadRowsOption,
    parse_columns,
)
from voicefit.cli.progress import ConsoleProgress
from voicefit.errors import counted
from voicefit.progress import describe_duration

LanguageOption = Annotated[
    str | None, typer.Option(help="The language spoken, such as en. Default: detected.")
]
_MISMATCHES_SHOWN = 40
_QUOTED_CHARS = 160


def label(
    audio: Annotated[
        list[Path], typer.Argument(help="Recordings of any length, folders of them, or corpora.")
    ],
    out: Annotated[Path, typer.Option(help="The manifest, F.jsonl. The same command resumes after a kill.")],
    teacher: Annotated[
        list[str] | None,
        typer.Option(
            help="A hub id or folder; may be repeated. Default: two that suit the language and machine."
        ),
    ] = None,
    language: LanguageOption = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    skip_bad_rows: SkipBadRowsOption = False,
    column: ColumnOption = None,
    channel: ChannelOption = None,
    encoding: EncodingOption = None,
    overwrite: OverwriteOption = False,
    json: JsonOption = False,
) -> None:
    """Draft transcripts with stronger models, each with a confidence."""
    from voicefit.corpus.drafts import VERDICT_CLIPS
    from voicefit.runs import drafting

    result = drafting.label(
        audio,
        out,
        teachers=teacher or (),
        language=language,
        device=device,
        precision=precision,
        columns=parse_columns(column),
        channel=channel,
        encoding=encoding,
        skip_bad_rows=skip_bad_rows,
        overwrite=overwrite,
        progress=ConsoleProgress(),
    )
    review = f"`voicefit review {out} --out {out.with_stem(f'{out.stem}-checked')}`"
    if json:
        print_json(result.to_json())
    else:
        confident_s = sum(row.duration_s for row in result.confident)
        stdout.print(printable(f"Wrote {counted(len(result.drafts), 'model-labelled draft')} to {out}."))
        stdout.print(f"Confident: {counted(len(result.confident))}, {describe_duration(confident_s)}.")
    if result.failed:
        err.print(
            printable(
                "Warning: the teachers do not understand this speech, so `adapt` will not train on their drafts. "
                f"Check --language, or correct the drafts with {review}. If there is a script, use `voicefit align`."
            ),
            style="yellow",
        )
    elif not json:
        stdout.print(
            printable(
                f"`voicefit adapt` trains on those. For a verdict it needs {VERDICT_CLIPS} clips that a person has "
                f"checked: {review} asks for them first, and then for the most doubtful drafts."
            )
        )


def align(
    recording: Annotated[Path, typer.Argument(help="One recording, of any length.")],
    script: Annotated[
        Path, typer.Argument(help="What is said in it: plain text, or subtitles with any times.")
    ],
    out: Annotated[Path, typer.Option(help="The manifest of spans, F.jsonl.")],
    base: Annotated[
        str | None, typer.Option(help="A hub id or folder. Default: openai/whisper-small.")
    ] = None,
    language: LanguageOption = None,
    rounds: Annotated[
        int | None,
        typer.Option(min=0, help="How often at most to adapt to a hard voice and align again. Default: 2."),
    ] = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    channel: ChannelOption = None,
    encoding: EncodingOption = None,
    overwrite: OverwriteOption = False,
    json: JsonOption = False,
) -> None:
    """Cut a long recording by its script, and list what does not match."""
    from voicefit.aligning import KIND_MEANINGS, ROUNDS
    from voicefit.runs import script_alignment

    result = script_alignment.align(
        recording,
        script,
        out,
        base=base,
        language=language,
        rounds=ROUNDS if rounds is None else rounds,
        device=device,
        precision=precision,
        channel=channel,
        encoding=encoding,
        overwrite=overwrite,
        progress=ConsoleProgress(),
    )
    if json:
        print_json(result.to_json())
        return
    for each in result.mismatches[:_MISMATCHES_SHOWN]:
        stdout.print(f"{each.when}  {each.kind}", style="bold")
        for name, text in (("script:", each.text), ("heard: ", each.heard)):
            if text:
                stdout.print(printable(f"  {name} {text[:_QUOTED_CHARS]}{'…' * (len(text) > _QUOTED_CHARS)}"))
    if result.mismatches:
        stdout.print(f"\nLeft out, and all listed in {printable(str(result.mismatches_path))}:")
    for kind, count in Counter(each.kind for each in result.mismatches).most_common():
        stdout.print(f"  {count:,} {kind}: {KIND_MEANINGS[kind]}")
    stdout.print(
        printable(
            f"Wrote {counted(len(result.spans), 'span')} to {out}: {describe_duration(result.kept_s)}, "
            f"{result.kept_share:.0%} of the speech."
        )
    )
