"""A Kaldi data folder: wav.scp, and any of text, segments, utt2spk, utt2dur, spk2age and their like."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from voicefit.corpus.collect import Collector
from voicefit.corpus.formats.wav_scp import Decoded, decoded_file
from voicefit.corpus.limits import filled_lines
from voicefit.corpus.utterance import Origin, Utterance
from voicefit.corpus.values import parse_seconds, parse_tag, parse_text
from voicefit.text.languages import language_code

_MAP_NAME = re.compile(r"(utt|spk|reco)2(\w+)")
_NOT_TAGS = ("spk", "utt", "dur", "num_frames", "num_samples", "file_and_channel", "uniq")
_ARCHIVE = re.compile(r"\.ark(:\d+)?$")


def is_kaldi_file(path: Path) -> bool:
    is_named = path.name in ("wav.scp", "text", "segments") or _MAP_NAME.fullmatch(path.name)
    return bool(is_named) and (path.parent / "wav.scp").is_file()


def read_kaldi(folder: Path, into: Collector) -> None:
    data = _Folder(folder, into)
    for key in data.rows:
        origin = data.origin(data.rows_name, key)
        with into.row(origin, key):
            into.add(data.utterance(key, origin))
            if data.texts and key not in data.texts:
                into.warn("empty-text", f"{key} is not in the file text, so it is unlabelled.", origin, key)
            elif key in data.texts and not data.texts[key][1]:
                message = f"{key} has no words, which in Kaldi means silence. Type them if it has speech."
                into.warn("no-words", message, data.origin("text", key), key)
    for key in data.texts:
        if key not in data.rows:
            message = f"{key} has a transcript but no line in {data.rows_name}. Add one, or delete this line."
            into.error("missing-audio", message, data.origin("text", key), key)


class _Folder:
    def __init__(self, folder: Path, into: Collector) -> None:
        self._locator = into.locator(folder, *folder.parents[:3])  # the corpus root, above data/train
        names = sorted(path.name for path in folder.iterdir() if is_kaldi_file(path) and path.is_file())
        self._paths = {name: folder / name for name in names}
        self._tables = {name: dict(_lines(path, into)) for name, path in self._paths.items()}
        self._maps = [match for name in names if (match := _MAP_NAME.fullmatch(name))]
        self.rows_name = "segments" if "segments" in names else "wav.scp"
        self.rows = self._tables[self.rows_name]
        self.texts = self._tables.get("text", {})
        self._speakers = {
            key: speaker
            for speaker, (_, keys) in self._tables.get("spk2utt", {}).items()
            for key in keys.split()
        } | {key: speaker for key, (_, speaker) in self._tables.get("utt2spk", {}).items()}

    def origin(self, name: str, key: str) -> Origin:
        return Origin(self._paths[name], self._tables[name][key][0])

    def utterance(self, key: str, origin: Origin) -> Utterance:
        if self.rows_name == "segments":
            recording, offset_s, duration_s, side = _segment(self.rows[key][1])
            whole_s = None
        else:
            recording, offset_s, side = key, 0.0, None
            stated = self._value("utt2dur", key) or self._value("reco2dur", key)
            duration_s = whole_s = parse_seconds(stated, "duration") or None
        source = self._value("wav.scp", recording)
        if not source:
            raise ValueError(f"The recording {recording} has no file in wav.scp. Add it.")
        try:
            written, channel = _source(source)
        except ValueError as error:
            where = f"See wav.scp, row {self.origin('wav.scp', recording).row}. "
            raise ValueError(f"{where if self.rows_name == 'segments' else ''}{error}") from None
        speaker = self._speakers.get(key) or None
        tags = self._tags({"utt": key, "spk": speaker or "", "reco": recording})
        language = tags.pop("lang", None) or tags.pop("language", None)
        return Utterance(
            id=key,
            audio=self._locator.find(written),
            offset_s=offset_s,
            duration_s=duration_s,
            channel=side if channel is None else channel,
            text=(parse_text(self.texts[key][1]) or "") if key in self.texts else None,
            speaker=speaker,
            language=language_code(str(language)) if language else None,
            tags=tags,
            origin=origin,
            whole_s=whole_s,
        )

    def _value(self, name: str, key: str) -> str:
        return self._tables.get(name, {}).get(key, (0, ""))[1]

    def _tags(self, keys: dict[str, str]) -> dict[str, Any]:
        found = {match[2]: self._value(match[0], keys[match[1]]) for match in self._maps}
        return {name: parse_tag(value) for name, value in found.items() if value and name not in _NOT_TAGS}


def _lines(path: Path, into: Collector) -> Iterator[tuple[str, tuple[int, str]]]:
    """Each line's first word, with the line's number and the rest of it."""
    seen: dict[str, int] = {}
    for number, line in filled_lines(path, into.encoding):
        key, *rest = line.split(maxsplit=1)
        if seen.setdefault(key, number) == number:
            yield key, (number, "".join(rest).strip())
        else:
            message = f"The id {key!r} is also on row {seen[key]}. Keep one of the two lines."
            into.error("duplicate-id", message, Origin(path, number), key)


def _segment(line: str) -> tuple[str, float, float | None, int | None]:
    """Recording, offset, duration (an end of -1 is the recording's) and the optional channel."""
    fields = line.split()
    if len(fields) not in (3, 4) or not all(field.isdecimal() for field in fields[3:]):
        raise ValueError("The line is not a segment. Write: utterance recording start end.")
    start_s = parse_seconds(fields[1], "start") or 0.0
    end_s = None if re.fullmatch(r"-1(\.0*)?", fields[2]) else parse_seconds(fields[2], "end")
    duration_s = None if end_s is None else round(end_s - start_s, 9)
    return fields[0], start_s, duration_s, int(fields[3]) if fields[3:] else None


def _source(entry: str) -> Decoded:
    if entry.endswith("|"):
        return decoded_file(entry)
    if _ARCHIVE.search(entry):
        raise ValueError(
            f"{entry} is inside a Kaldi archive. Write it out with wav-copy, and list that file."
        )
    return entry, None
