"""Speech to text with the ONNX model in this folder. It needs: pip install onnxruntime numpy tokenizers
(and onnx-asr, for Parakeet TDT)

    python transcribe.py clip.wav [more.wav ...]

Or from Python, with mono float samples at 16 kHz:

    from transcribe import Transcriber
    text = Transcriber("path/to/this/folder").transcribe(samples)
"""

import argparse
import importlib
import itertools
import json
import math
import os
import sys
import wave
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]

SAMPLE_RATE = 16000
_FRAME = 160  # samples
_PAUSE = 25  # frames
_SOFT_PEAK, _NOTHING = 0.1, 1e-6  # a clip with a peak between these is amplified to the first
_LONGEST_LOOP = 40  # tokens
_PROVIDERS = ["CPUExecutionProvider"]


class Decoded(NamedTuple):
    text: str
    log_probability: float  # the mean over its tokens
    finished: bool = True  # False: stopped at the bound on tokens

    def loops(self, samples: int) -> bool:
        words = self.text.split()
        too_fast = len(words) > 8 * samples / SAMPLE_RATE + 2 and len(words) >= 2.5 * len(set(words))
        return too_fast or not self.finished


class Transcriber:
    """`threads` of 0 lets ONNX Runtime choose."""

    def __init__(self, folder: str | Path, threads: int = 0) -> None:
        self._folder, self._threads = Path(folder), threads
        self._config = json.loads((self._folder / "decoding.json").read_text(encoding="utf-8"))
        if self._config["kind"] == "ctc":
            self._model = self._session("model.onnx")
        elif self._config["kind"] == "tdt":
            options = self._options()  # before onnx-asr imports ONNX Runtime
            self._model = importlib.import_module("onnx_asr").load_model(
                "nemo-conformer-tdt", self._folder, sess_options=options, providers=_PROVIDERS
            )
        else:
            from tokenizers import Tokenizer

            self._encoder, self._decoder = self._session("encoder.onnx"), self._session("decoder.onnx")
            self._tokenizer = Tokenizer.from_file(str(self._folder / "tokenizer.json"))

    def transcribe(self, samples: Samples) -> str:
        """Any length."""
        samples = np.asarray(samples)
        if samples.ndim != 1 or samples.dtype.kind != "f" or not np.isfinite(samples).all():
            raise ValueError("Give one channel of finite floats at 16 kHz.")
        texts = (self._guarded(piece) for piece in self._pieces(samples.astype(np.float32)))
        return " ".join(filter(None, texts))

    def decode(self, clip: Samples, max_repeats: int | None = None) -> Decoded:
        """Greedy search on one clip of at most 30 s, just as it is."""
        if not 0 < len(clip) <= self._config["longest_s"] * SAMPLE_RATE:
            raise ValueError(f"decode takes 1 sample to {self._config['longest_s']:g} s. Use transcribe.")
        if self._config["kind"] == "tdt":
            return self._tdt(clip)
        return self._ctc(clip) if self._config["kind"] == "ctc" else self._whisper(clip, max_repeats)

    def _session(self, name: str) -> Any:
        options = self._options()
        return sys.modules["onnxruntime"].InferenceSession(str(self._folder / name), options, _PROVIDERS)

    def _options(self) -> Any:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import; it is on by default
        runtime = importlib.import_module("onnxruntime")
        runtime.disable_telemetry_events()
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self._threads, 3
        return options

    def _pieces(self, samples: Samples) -> Iterator[Samples]:
        """A long recording is cut where it is quietest, into pieces of about the usual length."""
        longest, usual = (round(self._config[key] * SAMPLE_RATE) for key in ("longest_s", "usual_s"))
        limit = longest
        while len(samples) > limit:
            power = np.square(samples[: usual // _FRAME * _FRAME]).reshape(-1, _FRAME).mean(1)
            first = len(power) // 3
            quietest = int(np.convolve(power[first:], np.ones(_PAUSE), "valid").argmin())
            cut = (first + quietest + _PAUSE // 2) * _FRAME
            yield samples[:cut]
            samples, limit = samples[cut:], min(longest, usual * 4 // 3)
        yield samples

    def _guarded(self, piece: Samples) -> str:
        """Digital silence has no words, and a loop gets another try with fewer repeats allowed."""
        peak = float(np.abs(piece).max(initial=0))
        if peak < _NOTHING:
            return ""
        piece = piece * np.float32(max(1.0, _SOFT_PEAK / peak))
        for max_repeats in (None, 2, 1):
            decoded = self.decode(piece, max_repeats)
            if not decoded.loops(len(piece)):
                break
        return decoded.text

    def _ctc(self, clip: Samples) -> Decoded:
        (frames,) = self._model.run(None, {"samples": clip})
        letters, scores = [], []
        for row, run in itertools.groupby(
            zip(frames.argmax(1), frames.max(1), strict=True), lambda at: at[0]
        ):
            if row != self._config["blank"]:
                letters.append(self._config["symbols"][row])
                scores.append(max(float(score) for _, score in run))
        return Decoded(" ".join("".join(letters).split()), sum(scores) / max(1, len(scores)))

    def _tdt(self, clip: Samples) -> Decoded:
        padded = np.pad(clip, (0, max(0, 2 * _FRAME - len(clip))))  # the features need two frames
        found = self._model.with_timestamps().recognize(padded)
        return Decoded(
            " ".join("".join(found.tokens).split()), sum(found.logprobs) / max(1, len(found.tokens))
        )

    def _whisper(self, clip: Samples, max_repeats: int | None) -> Decoded:
        config, end = self._config, self._config["end"]
        names = [output.name for output in self._encoder.get_outputs()]
        audio = dict(zip(names, self._encoder.run(None, {"samples": clip}), strict=True))
        past = {name.replace("audio", "past"): audio[name][:, :, :0] for name in names[1:]}

        def step(token: int) -> Any:
            logits, *present = self._decoder.run(None, {"token": np.array([token], np.int64)} | audio | past)
            past.update(zip(list(past), present, strict=True))
            return logits

        prompts = config["prompts"]
        logits = step(next(iter(prompts.values()))[0])
        language = config["language"] or max(prompts, key=lambda code: logits[prompts[code][1]])
        for token in prompts[language][1:]:
            logits = step(token)
        logits[config["banned_first"]] = -math.inf
        rate = config["tokens_per_s"][language]
        bound = min(24 + math.ceil(rate * len(clip) / SAMPLE_RATE), config["most_tokens"])
        tokens: list[int] = []
        total = 0.0
        while True:
            logits[config["banned"]] = -math.inf
            scores = logits[: end + 1] - logits[: end + 1].max()
            scores -= np.log(np.exp(scores).sum())
            scores[_repeating(tokens, max_repeats)] = -math.inf
            token = int(scores.argmax())
            total += float(scores[token])
            if token == end or len(tokens) >= bound:
                return Decoded(
                    self._tokenizer.decode(tokens).strip(), total / (len(tokens) + 1), token == end
                )
            tokens.append(token)
            logits = step(token)


def _repeating(tokens: list[int], max_repeats: int | None) -> list[int]:
    """The tokens that would begin one repeat too many."""
    if max_repeats is None:
        return []
    lengths = range(1, min(_LONGEST_LOOP, len(tokens) // max_repeats) + 1)
    return [tokens[-n] for n in lengths if tokens[-n * max_repeats :] == tokens[-n:] * max_repeats]


def read_wav(path: str | Path) -> Samples:
    """16-bit samples at 16 kHz. Several channels are averaged."""
    cure = "Convert it: ffmpeg -i INPUT -ar 16000 -c:a pcm_s16le clip.wav"
    try:
        with wave.open(str(path), "rb") as file:
            if (file.getframerate(), file.getsampwidth()) != (SAMPLE_RATE, 2):
                raise ValueError(f"{path} is not 16-bit audio at 16 kHz. {cure}")
            values = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels())
    except (wave.Error, EOFError) as error:
        raise ValueError(f"{path} is not a plain WAV file. {cure}") from error
    samples: Samples = (values.mean(1) / 32768).astype(np.float32)
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints the text of each recording on a line.")
    parser.add_argument("audio", nargs="+", help="WAV files: 16-bit, 16 kHz")
    paths = parser.parse_args().audio
    transcriber = Transcriber(Path(__file__).parent)
    for path in paths:
        try:
            samples = read_wav(path)
        except (OSError, ValueError) as error:
            sys.exit(f"Error: {error}")
        sys.stdout.buffer.write(f"{transcriber.transcribe(samples)}\n".encode())


if __name__ == "__main__":
    main()
