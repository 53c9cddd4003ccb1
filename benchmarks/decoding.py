"""Decoding speed beside faster-whisper in int8: `python benchmarks/decoding.py ADAPTER [clips] [request] [hour]`.

The peer runs the same adapter, exported, with a known language and no retries. Both search greedily. It runs in
each of its modes, and its fastest counts. Both sides are warm, have every core, and are charged for decoding
the audio. voicefit's request goes through a real server, and the peer's is a call within the process.
"""

import argparse
import io
import json
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from faster_whisper import BatchedInferencePipeline, WhisperModel, decode_audio
from long_audio import join_clips
from measuring import DATA, serving

from voicefit.audio import SAMPLE_RATE
from voicefit.corpus import Utterance, read_corpus, require_clean
from voicefit.exporting import export
from voicefit.recognizer import Recognizer
from voicefit.scoring import Reference, score_system
from voicefit.store.card import read_card
from voicefit.store.library import Library
from voicefit.text import join_texts

CORES = torch.get_num_threads()


class Peer:
    def __init__(self, folder: Path, language: str | None) -> None:
        self.options = {"language": language, "beam_size": 1, "temperature": 0, "without_timestamps": True}
        self.model = WhisperModel(str(folder), "cpu", compute_type="int8", cpu_threads=CORES)
        self.several = WhisperModel(str(folder), "cpu", compute_type="int8", cpu_threads=1, num_workers=CORES)

    def one(self, audio: Any, model: WhisperModel | None = None, **options: Any) -> str:
        return "".join(
            each.text for each in (model or self.model).transcribe(audio, **self.options | options)[0]
        )

    def in_turn(self, rows: Sequence[Utterance]) -> list[str]:
        return [self.one(str(row.audio)) for row in rows]

    def side_by_side(self, rows: Sequence[Utterance]) -> list[str]:
        with ThreadPoolExecutor(CORES) as threads:
            return list(threads.map(lambda row: self.one(str(row.audio), self.several), rows))

    def batched(self, rows: Sequence[Utterance]) -> list[str]:
        """It batches only the spans of one recording, so each clip gets 30 s of one."""
        whole, spans = np.zeros((len(rows), 30 * SAMPLE_RATE), np.float32), []
        for number, row in enumerate(rows):
            clip = decode_audio(str(row.audio))
            whole[number, : len(clip)] = clip
            spans.append({"start": 30 * number, "end": 30 * number + len(clip) / SAMPLE_RATE})
        texts = [""] * len(rows)
        for segment in self.in_batches(whole.ravel(), clip_timestamps=spans):
            texts[round(segment.start / 30)] += segment.text
        return texts

    def in_batches(self, audio: Any, **options: Any) -> list[Any]:
        pipeline = BatchedInferencePipeline(self.model)
        return list(pipeline.transcribe(audio, batch_size=16, **self.options | options)[0])


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def scored(work: Callable[[], list[str]], said: Sequence[str]) -> dict[str, float]:
    seconds, heard = timed(work)
    references = [Reference(str(number), text) for number, text in enumerate(said)]
    score = score_system(references, {str(number): text for number, text in enumerate(heard)})
    return {"seconds": round(seconds, 2), "wer": round(score.wer, 4)}


def with_ratio(own: dict[str, float], modes: dict[str, dict[str, float]]) -> dict[str, Any]:
    ratio = min(mode["seconds"] for mode in modes.values()) / own["seconds"]
    return {"voicefit": own, "peer": modes, "times_as_fast": round(ratio, 2)}


def clips(arguments: argparse.Namespace, peer: Peer, rows: list[Utterance]) -> dict[str, Any]:
    recognizer, said = Recognizer(adapter=arguments.adapter), [row.text or "" for row in rows]
    recognizer.transcribe_all(rows[:4])
    own = scored(lambda: [each.text for each in recognizer.transcribe_all(rows, beam_size=1)], said)
    modes = {}
    for mode in (peer.in_turn, peer.side_by_side, peer.batched):
        mode(rows[:CORES])
        modes[mode.__name__] = scored(lambda mode=mode: mode(rows), said)
    return {"clips": len(rows), **with_ratio(own, modes)}


def request(arguments: argparse.Namespace, peer: Peer, rows: list[Utterance]) -> dict[str, Any]:
    """The two take turns, so that a change in the machine's speed reaches both."""
    own, other = [], []
    with tempfile.TemporaryDirectory() as store:
        Library(Path(store)).add("speaker", arguments.adapter)
        with serving(read_card(arguments.adapter).base.name, Path(store), ["--beam-size", "1"]) as (
            client,
            _,
        ):
            for sound in (row.audio.read_bytes() for row in rows[: arguments.requests + 1]):
                form = {"data": {"model": "speaker"}, "files": {"file": ("clip", sound)}}
                own.append(
                    timed(
                        lambda form=form: client.post("/v1/audio/transcriptions", **form).raise_for_status()
                    )[0]
                )
                time.sleep(0.1)  # idle threads spin for a while
                other.append(timed(lambda sound=sound: peer.one(io.BytesIO(sound)))[0])
                time.sleep(0.1)
    own_s, other_s = statistics.median(own[1:]), statistics.median(other[1:])
    return {
        "voicefit_ms": round(1000 * own_s),
        "peer_ms": round(1000 * other_s),
        "share": round(own_s / other_s, 2),
    }


def hour(arguments: argparse.Namespace, peer: Peer, rows: list[Utterance]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path, recognizer = Path(folder) / "long.wav", Recognizer(adapter=arguments.adapter)
        said = [join_texts(row.text or "" for row, _, _ in join_clips(arguments.data, arguments.hours, path))]
        recognizer.transcribe_all(rows[:4])
        own = scored(lambda: [recognizer.transcribe(path, beam_size=1).text], said)
        alone = {"vad_filter": True, "condition_on_previous_text": False}
        modes = {
            "batched": scored(lambda: ["".join(each.text for each in peer.in_batches(str(path)))], said),
            "in_turn": scored(lambda: [peer.one(str(path), **alone)], said),
        }
    return {"hours": arguments.hours, **with_ratio(own, modes)}


def windows(arguments: argparse.Namespace, peer: Peer, rows: list[Utterance]) -> dict[str, Any]:
    """What the short window costs in accuracy."""
    said, found = [row.text or "" for row in rows], {}
    for window in ("short", "full"):
        recognizer = Recognizer(adapter=arguments.adapter, window=window)
        found[window] = scored(lambda own=recognizer: [each.text for each in own.transcribe_all(rows)], said)
    return found | {"wer_ratio": round(found["short"]["wer"] / found["full"]["wer"], 3)}


def main() -> None:
    measures = {each.__name__: each for each in (clips, request, hour, windows)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adapter", type=Path)
    parser.add_argument("measures", nargs="*", help=f"of {', '.join(measures)}; all by default")
    parser.add_argument("--data", type=Path, default=DATA / "speechocean762" / "children-test.jsonl")
    parser.add_argument("--clips", type=int, help="use only this many")
    parser.add_argument("--requests", type=int, default=40)
    parser.add_argument("--hours", type=float, default=1.0)
    arguments = parser.parse_intermixed_args()
    rows = list(require_clean(read_corpus(arguments.data)))
    random.Random(0).shuffle(rows)
    with tempfile.TemporaryDirectory() as scratch:
        exported = export(arguments.adapter, "ctranslate2", Path(scratch) / "export")
        peer = Peer(exported.folder, read_card(arguments.adapter).language)
    for name in arguments.measures or measures:
        print(json.dumps({name: measures[name](arguments, peer, rows[: arguments.clips])}), flush=True)


if __name__ == "__main__":
    main()
