"""An export's accuracy in its own runtime: `python benchmarks/exports.py ADAPTER CORPUS --to ctranslate2|onnx`.

faster-whisper is called with its default options, and ONNX Runtime through the exported `transcribe.py`.
voicefit searches greedily, as the ONNX runner does, and again with faster-whisper's beam if asked.
"""

import argparse
import json
import runpy
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

from voicefit.audio import Samples
from voicefit.corpus import load_audio, read_corpus, require_clean
from voicefit.exporting import export
from voicefit.recognizer import Recognizer
from voicefit.scoring import Reference, compare, score_system


def stock_runtime(target: str, folder: Path) -> Callable[[Samples], str]:
    threads = torch.get_num_threads()
    if target == "onnx":
        return runpy.run_path(str(folder / "transcribe.py"))["Transcriber"](folder, threads).transcribe
    from faster_whisper import WhisperModel

    model = WhisperModel(str(folder), cpu_threads=threads)
    return lambda samples: "".join(segment.text for segment in model.transcribe(samples)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adapter", type=Path)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--to", choices=["ctranslate2", "onnx"], required=True)
    parser.add_argument("--normalizer", default="default")
    parser.add_argument("--beam-size", type=int, help="also score voicefit with this beam")
    arguments = parser.parse_args()
    rows = require_clean(read_corpus(arguments.corpus))
    references = [Reference(row.id, row.text or "") for row in rows]
    with tempfile.TemporaryDirectory() as scratch:
        done = export(arguments.adapter, arguments.to, Path(scratch) / "export")
        print(json.dumps({"verification": done.to_json()["verification"]}), flush=True)
        transcribe = stock_runtime(arguments.to, done.folder)
        texts = {row.id: transcribe(load_audio(row)).strip() for row in rows}
    exported = score_system(references, texts, arguments.normalizer)
    print(
        json.dumps({"runtime": done.runtime, "clips": len(rows), "wer": round(exported.rate, 4)}), flush=True
    )
    recognizer = Recognizer(adapter=arguments.adapter)
    for beam_size in filter(None, (1, arguments.beam_size)):
        transcripts = recognizer.transcribe_all(rows, beam_size=beam_size)
        own = {row.id: transcript.text for row, transcript in zip(rows, transcripts, strict=True)}
        score = score_system(references, own, arguments.normalizer)
        figures = {
            "runtime": "voicefit",
            "beam_size": beam_size,
            "wer": round(score.rate, 4),
            "clips_with_the_exports_text": sum(own[id_] == text for id_, text in texts.items()),
            "export_against_this": compare(score, exported).to_json(),
        }
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
