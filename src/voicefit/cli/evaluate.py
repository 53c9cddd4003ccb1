"""`voicefit evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from voicefit.cli import model_options as options
from voicefit.cli.console import out as stdout
from voicefit.cli.console import print_json
from voicefit.cli.options import (
    ChannelOption,
    ColumnOption,
    EncodingOption,
    JsonOption,
    OverwriteOption,
    parse_columns,
)
from voicefit.cli.progress import ConsoleProgress
from voicefit.cli.tables import score_tables


def evaluate(
    data: Annotated[Path, typer.Argument(help="Transcribed speech, in any format.")],
    base: options.BaseOption = None,
    adapter: options.AdapterOption = None,
    out: Annotated[Path | None, typer.Option(help="Write the hypotheses here, as JSON Lines.")] = None,
    normalizer: Annotated[str, typer.Option(help=options.NORMALIZER_HELP)] = "default",
    language: options.LanguageOption = None,
    beam_size: options.BeamOption = None,
    words: options.WordsOption = None,
    window: options.WindowOption = None,
    no_speech_threshold: options.NoSpeechOption = None,
    logprob_threshold: options.LogprobOption = None,
    min_evidence: options.EvidenceOption = None,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = "auto",
    column: ColumnOption = None,
    channel: ChannelOption = None,
    encoding: EncodingOption = None,
    overwrite: OverwriteOption = False,
    json: JsonOption = False,
) -> None:
    """Decode a corpus and score it."""
    options.require_model(base, adapter)
    from voicefit.runs import evaluation

    score = evaluation.evaluate(
        data,
        base=base,
        adapter=adapter,
        out=out,
        normalizer=normalizer,
        language=language,
        beam_size=beam_size,
        words=options.read_words(words),
        window=window,
        gate=options.noise_gate(no_speech_threshold, logprob_threshold, min_evidence),
        device=device,
        precision=precision,
        columns=parse_columns(column),
        channel=channel,
        encoding=encoding,
        overwrite=overwrite,
        progress=ConsoleProgress(),
    )
    if json:
        print_json(score.to_json())
    else:
        stdout.print(score_tables([score]))
