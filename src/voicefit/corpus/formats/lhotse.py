"""Lhotse manifests: cuts, or supervisions with their recordings, or recordings alone."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from voicefit.corpus.collect import Collector
from voicefit.corpus.formats.jsonl import json_objects
from voicefit.corpus.formats.wav_scp import decoded_file
from voicefit.corpus.utterance import Origin, Utterance
from voicefit.corpus.values import parse_name, parse_seconds, parse_text
from voicefit.errors import VoicefitError
from voicefit.text.languages import language_code

Item = Mapping[str, Any]

_SUPERVISIONS = re.compile("supervisions?")
_RECORDINGS = re.compile("recordings?")


def lhotse_kind(item: Item) -> str | None:
    """What one of a manifest's objects is to Lhotse, if anything."""
    if str(item.get("type")).endswith("Cut"):
        return "cut"
    if "sources" in item and "sampling_rate" in item:
        return "recording"
    return "supervision" if {"recording_id", "start", "duration"} <= item.keys() else None


def supervisions_beside(recordings: Path) -> Path | None:
    return _beside(recordings, _RECORDINGS, "supervision")


def read_lhotse(path: Path, kind: str, into: Collector) -> None:
    if kind == "recording" and (supervisions := supervisions_beside(path)):
        path, kind = supervisions, "supervision"
    recordings = _recordings(path, into) if kind == "supervision" else {}
    for origin, item in json_objects(path, into):
        with into.row(origin):
            try:
                for recording, start_s, segment in _segments(item, kind, recordings):
                    into.add(_utterance(recording, start_s, segment, origin, into))
            except (KeyError, TypeError, AttributeError) as error:
                raise ValueError(
                    f"The row is not a whole Lhotse {kind} ({error}). Export it again."
                ) from None


def _beside(path: Path, word: re.Pattern[str], other: str) -> Path | None:
    names = (word.sub(spelling, path.name) for spelling in (f"{other}s", other))
    return next((p for name in names if (p := path.with_name(name)) != path and p.is_file()), None)


def _recordings(supervisions: Path, into: Collector) -> dict[str, Item]:
    path = _beside(supervisions, _SUPERVISIONS, "recording")
    if path is None:
        raise VoicefitError(
            f"{supervisions} holds Lhotse supervisions, which name no audio, and no recordings manifest lies "
            "beside it. Name the two alike (supervisions.jsonl, recordings.jsonl), or give the cuts."
        )
    return {str(item.get("id")): item for _, item in json_objects(path, into)}


def _segments(item: Item, kind: str, recordings: Mapping[str, Item]) -> Iterator[tuple[Item, float, Item]]:
    """Each segment, with its recording and the time in that from which its start counts."""
    if kind == "recording":
        yield item, 0.0, _whole(item)
    elif kind == "supervision":
        if item["recording_id"] not in recordings:
            raise ValueError(f"The recording {item['recording_id']!r} is not among the recordings. Add it.")
        yield recordings[item["recording_id"]], 0.0, item
    elif item["type"] not in ("Cut", "MonoCut", "MultiCut"):
        raise ValueError(
            f"A {item['type']} is mixed as it is loaded. Write it out with Lhotse's save_audios."
        )
    elif not item.get("recording"):
        raise ValueError(
            "The cut has features but no recording, and voicefit needs audio. Export it with one."
        )
    else:
        for segment in item.get("supervisions") or [_whole(item)]:
            yield item["recording"], item["start"], {"channel": item.get("channel"), **segment}


def _whole(item: Item) -> Item:
    """A supervision with no text, over all of a recording or a cut."""
    return {"id": item["id"], "start": 0, "duration": item["duration"]}


def _utterance(recording: Item, start_s: float, segment: Item, origin: Origin, into: Collector) -> Utterance:
    if changes := [step["name"] for step in recording.get("transforms") or () if step["name"] != "Resample"]:
        raise ValueError(f"The recording is changed as it is loaded ({changes[0]}). Give the unchanged one.")
    written, channel = _source(recording["sources"], segment.get("channel"))
    folder = origin.file.parent
    if (duration_s := parse_seconds(segment["duration"], "duration")) is None:
        raise ValueError("The row has no duration. Export it again.")
    language = parse_name(segment.get("language"), "language")
    text = segment.get("text")
    gender = {"gender": segment["gender"]} if segment.get("gender") else {}
    return Utterance(
        id=parse_name(segment["id"], "id") or "",
        audio=into.locator(folder, *folder.parents[:3]).find(written),
        offset_s=parse_seconds(round(start_s + segment["start"], 9), "start") or 0.0,
        duration_s=duration_s,
        channel=channel,
        text=None if text is None else parse_text(text) or "",
        speaker=parse_name(segment.get("speaker"), "speaker"),
        language=language and language_code(language),
        tags={**gender, **(segment.get("custom") or {})},
        origin=origin,
        whole_s=parse_seconds(recording.get("duration"), "duration") or None,
    )


def _source(sources: list[Item], channel: int | list[int] | None) -> tuple[str, int | None]:
    """The one file that holds the wanted channels, and which of its own that is (None: all of them)."""
    every = [number for source in sources for number in source["channels"]]
    wanted = every if channel is None else channel if isinstance(channel, list) else [channel]
    for source in sources:
        held = source["channels"]
        if set(wanted) == set(held) or (len(wanted) == 1 and wanted[0] in held):
            if source["type"] not in ("file", "command", "url"):
                raise ValueError(f"Audio of type {source['type']!r} is not a file. Use Lhotse's save_audios.")
            written = source["source"]
            written, piped = decoded_file(written) if source["type"] == "command" else (written, None)
            return written, piped if set(wanted) == set(held) else held.index(wanted[0])
    raise ValueError(f"The channels {wanted} are not one channel, or all, of one file. Choose one in Lhotse.")
