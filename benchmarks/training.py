"""Training speed and memory beside the usual recipe: `python benchmarks/training.py [--base M]`.

The peer is Transformers + PEFT LoRA on 30 s windows, with the same device, precision, batch size and rank.
It is run twice: on the projections that voicefit adapts by default, and on query and value alone, as most
tutorials have it. Its features are ready before the clock starts, and its first step is not counted.
voicefit runs two epochs of its default recipe from a cold start, and is charged for decoding audio and for features.
"""

import argparse
import json
import random
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from measuring import DATA, in_own_process

from voicefit.adapted import fresh_adapter
from voicefit.corpus import Utterance, load_audio, read_corpus, require_clean
from voicefit.models import choose_compute, load_model
from voicefit.recipe import defaults, load_recipe, resolve
from voicefit.text import restyle
from voicefit.training import Batches, train

PEERS = {
    "same projections": ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"],
    "query and value": ["q_proj", "v_proj"],
}


def clips(arguments: argparse.Namespace) -> list[Utterance]:
    rows = list(require_clean(read_corpus(arguments.data)))
    random.Random(0).shuffle(rows)
    texts = restyle([row.text or "" for row in rows], [row.language for row in rows], "auto")
    return [replace(row, text=text) for row, text in zip(rows, texts, strict=True)][: arguments.clips]


def result(count: int, seconds: float) -> dict[str, Any]:
    figures = {"clips": count, "seconds": round(seconds, 1), "clips_per_s": round(count / seconds, 2)}
    if torch.cuda.is_available():
        figures["peak_gpu_memory_mb"] = round(torch.cuda.max_memory_allocated() / 1e6)
    return figures


def ours(arguments: argparse.Namespace) -> dict[str, Any]:
    recipe = load_recipe(None, {"base": arguments.base})
    base, plan = load_model(recipe.base, choose_compute(precision=arguments.precision)), resolve(recipe)
    adapted = fresh_adapter(base, plan, recipe.window)
    batches = Batches(clips(arguments), adapted.model, recipe, arguments.epochs)
    history = train(adapted, batches, recipe, defaults.learning_rate(recipe, plan, base.family))
    return result(history.clips, history.seconds)


def peer(arguments: argparse.Namespace, targets: list[str]) -> dict[str, Any]:
    from voicefit.adapters.nf4 import import_bitsandbytes_offline

    import_bitsandbytes_offline()
    from peft import LoraConfig, get_peft_model
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    recipe, compute = load_recipe(), choose_compute(precision=arguments.precision)
    plan, size = resolve(recipe), recipe.batch_size
    processor = WhisperProcessor.from_pretrained(arguments.base, language="en", task="transcribe")
    model = WhisperForConditionalGeneration.from_pretrained(arguments.base, dtype=compute.dtype)
    config = LoraConfig(r=plan.rank, lora_alpha=int(plan.alpha), target_modules=targets)
    model = get_peft_model(model.to(compute.device), config).train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-3, fused=True)
    rows, seconds = clips(arguments), []
    for step in range(arguments.peer_steps + 1):
        batch = rows[step * size : (step + 1) * size]
        features = processor(
            audio=[load_audio(row) for row in batch], sampling_rate=16000, return_tensors="pt"
        )
        text = processor.tokenizer([row.text for row in batch], padding=True, return_tensors="pt")
        labels = text.input_ids.masked_fill(text.attention_mask == 0, -100)[:, 1:].to(compute.device)
        started = time.perf_counter()
        with compute.autocast():
            loss = model(input_features=features.input_features.to(compute.device), labels=labels).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        seconds.append(time.perf_counter() - started)
    return result(arguments.peer_steps * size, sum(seconds[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA / "speechocean762" / "children-train.jsonl")
    parser.add_argument("--base", default="openai/whisper-tiny")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--clips", type=int, help="use only this many")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--peer-steps", type=int, default=4)
    arguments = parser.parse_args()
    report = {
        "compute": str(choose_compute(precision=arguments.precision)),
        "threads": torch.get_num_threads(),
    }
    report["voicefit"] = own = in_own_process(ours, arguments)
    for name, targets in PEERS.items():
        other = in_own_process(peer, arguments, targets)
        report[f"peer, {name}"] = other | {
            "speed_ratio": round(own["clips_per_s"] / other["clips_per_s"], 1),
            "memory_ratio": round(own["peak_memory_mb"] / other["peak_memory_mb"], 2),
        }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
