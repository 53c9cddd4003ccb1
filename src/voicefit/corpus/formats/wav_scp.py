"""The file and channel that a Kaldi or Lhotse command would decode. The command is read, never run."""

import re
import shlex
from collections.abc import Callable, Collection
from pathlib import PurePosixPath

_SHELL = re.compile(r"[$`;&<>*?\n]")
_STDIO = ("-", "/dev/stdin", "/dev/stdout", "pipe:", "pipe:0", "pipe:1")
_SOX_VALUED = ("-t", "-r", "-c", "-b", "-e", "--type", "--rate", "--channels", "--bits", "--encoding")
_SOX_PLAIN = re.compile(
    r"-[qRDGLBs24]|-V\d?|-[rcb]\d+k?|-twav|--no-dither|--(type|rate|channels|bits|encoding)=.+"
)
_SOX_EFFECTS = re.compile(r"(?:(?:remix (\d+|-)|rate(?: -[a-zA-Z])*(?: [\d.]+k?)?|channels 1|dither) )*")
_FFMPEG_VALUED = (
    "-i",
    "-f",
    "-ar",
    "-ac",
    "-acodec",
    "-c:a",
    "-ab",
    "-b:a",
    "-v",
    "-loglevel",
    "-sample_fmt",
)

Decoded = tuple[str, int | None]  # a path, and a channel from 0


class _DoesMore(Exception):
    """The command does something besides decoding one file."""


def decoded_file(command: str) -> Decoded:
    """Raises ValueError, naming the command, unless it only decodes one file."""
    command = command.strip().removesuffix("|").strip()
    try:
        if _SHELL.search(command):
            raise _DoesMore
        stages = [_stage(shlex.split(stage)) for stage in command.split("|")]
        channels = [channel for _, channel in stages if channel is not None]
        if [path in _STDIO for path, _ in stages] != [False] + [True] * (len(stages) - 1) or channels[1:]:
            raise _DoesMore
    except (_DoesMore, ValueError):
        raise ValueError(
            f"The command {' '.join(command.split())[:200]!r} does more than decode one file, and voicefit "
            "runs no commands. Run it yourself, save the audio, and list that file instead."
        ) from None
    return stages[0][0], channels[0] if channels else None


def _stage(words: list[str]) -> Decoded:
    reader = _PROGRAMS.get(PurePosixPath(words[0]).name) if words else None
    if reader is None:
        raise _DoesMore
    return reader(words[1:])


def _parsed(words: list[str], valued: Collection[str], plain: str) -> tuple[dict[str, str], list[str]]:
    """Options that take a value, and the operands. `plain` matches the other options that are harmless."""
    options, operands = {}, []
    rest = iter(words)
    for word in rest:
        if word in valued and word not in options:
            options[word] = next(rest, "")
        elif word == "-" or not word.startswith("-"):
            operands.append(word)
        elif not re.fullmatch(plain, word):
            raise _DoesMore
    return options, operands


def _only(operands: list[str]) -> str:
    if len(operands) != 1:
        raise _DoesMore
    return operands[0]


def _channel(counted_from_one: str | None) -> int | None:
    if counted_from_one in (None, "-"):
        return None
    if (channel := int(counted_from_one or 0) - 1) < 0:
        raise _DoesMore
    return channel


def _flac(words: list[str]) -> Decoded:
    return _only(_parsed(words, (), r"-[cdsfF]+|--(decode|stdout|silent|totally-silent|force)")[1]), None


def _sph2pipe(words: list[str]) -> Decoded:
    options, operands = _parsed(words, ("-f", "-c"), r"-[pua]")
    return _only(operands), _channel(options.get("-c"))


def _ffmpeg(words: list[str]) -> Decoded:
    options, operands = _parsed(words, _FFMPEG_VALUED, r"-(y|vn|nostdin|hide_banner)")
    if "-i" not in options or _only(operands) not in _STDIO:
        raise _DoesMore
    if {"-ar", "-ac"} & set(words[: words.index("-i")]):  # it would reinterpret the input
        raise _DoesMore
    return options["-i"], None


def _sox(words: list[str]) -> Decoded:
    """sox [options] INPUT [options] - [effects], where the effects only pick a channel or a rate."""
    operands: list[str] = []
    rest = iter(words)
    for word in rest:
        if not operands and word.startswith(("-r", "--rate")):  # it would reinterpret the input
            raise _DoesMore
        if word in _SOX_VALUED:
            next(rest, "")
        elif word == "-" or not word.startswith("-"):
            operands.append(word)
        elif not _SOX_PLAIN.fullmatch(word):
            raise _DoesMore
        if len(operands) == 2:
            break
    effects = "".join(f"{word} " for word in rest)
    match = _SOX_EFFECTS.fullmatch(effects)
    if len(operands) != 2 or operands[1] not in _STDIO or not match or effects.count("remix") > 1:
        raise _DoesMore
    return operands[0], _channel(match[1])


_PROGRAMS: dict[str, Callable[[list[str]], Decoded]] = {
    "cat": lambda words: (_only(_parsed(words, (), "")[1]), None),
    "ffmpeg": _ffmpeg,
    "flac": _flac,
    "sox": _sox,
    "sph2pipe": _sph2pipe,
}
