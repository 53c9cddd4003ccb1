"""Everything that a killed run needs to go on exactly as it would have, and the one file that holds it."""

import json
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from voicefit.adapted_model import Adapted
from voicefit.errors import VoicefitError
from voicefit.recipe import Recipe
from voicefit.scoring import ErrorCounts
from voicefit.tensors import read_tensors, write_tensors
from voicefit.training.batches import Batches
from voicefit.training.distributed import ProcessGroup
from voicefit.training.gradients import Accumulator

_SAVE_EVERY_S = 30.0
_UNREAD_LOSSES = 20  # on a GPU, where reading one waits for all the work that is queued


@dataclass
class History:
    step: int = 0
    losses: list[float] = field(default_factory=list)  # one for each step
    dev_curve: list[tuple[int, float]] = field(default_factory=list)  # step, error rate
    chosen_step: int = 0
    finished: bool = False
    clips: int = 0
    audio_s: float = 0.0
    peak_bytes: int = 0  # on the device, in one process
    seconds: float = 0.0  # audio and features included, decoding and saving not


class TrainingState:
    def __init__(
        self, adapted: Adapted, accumulator: Accumulator, recipe: Recipe, learning_rate: float
    ) -> None:
        self.adapted, self.accumulator, self._recipe, self._rate = adapted, accumulator, recipe, learning_rate
        self.weights, self.buffers = adapted.trainable(), adapted.model.trained_buffers()
        self.optimizer = torch.optim.AdamW(
            self.weights.values(),
            learning_rate,
            betas=(0.9, 0.98),
            weight_decay=recipe.weight_decay,
            fused=True,
        )
        self.history = History()
        self._trained: dict[str, Tensor] = {**self.weights, **self.buffers}
        self._chosen: dict[str, Tensor] = {}
        self._unread: list[Tensor] = []
        self._timed_to = time.perf_counter()

    def record(self, step: int, loss: Tensor, batches: Batches) -> None:
        history = self.history
        history.step, history.finished = step, step == batches.steps
        history.clips += len(batches.indices(step - 1))
        history.audio_s += batches.duration_s(step - 1)
        history.peak_bytes = max(history.peak_bytes, self.accumulator.peak_bytes)
        self._unread.append(loss)
        if not loss.is_cuda or len(self._unread) == _UNREAD_LOSSES:
            self._read_losses()
        self._count_time()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Brings the history and the model up to date. What happens within is not counted as training time."""
        self._read_losses()
        self._count_time()
        self.adapted.model.refresh()
        yield
        self._timed_to = time.perf_counter()

    def keep_unless_worse(self, errors: ErrorCounts | None) -> None:
        """Keeps the latest weights that are not clearly worse than the best, and stops when they stay so.

        The lowest of several rates on a small set is mostly luck, and would often throw training away.
        """
        history, clearly_worse = self.history, False
        if errors is not None:
            history.dev_curve.append((history.step, errors.rate))
            best = min((rate for step, rate in history.dev_curve if self._can_stop(step)), default=1.0)
            standard_error = math.sqrt(best * max(0.0, 1 - best) / max(1, errors.length))
            clearly_worse = self._recipe.checkpoint == "best" and errors.rate > best + 2 * standard_error
        if not self._can_stop(history.step):
            return
        if not clearly_worse:
            self._chosen, history.chosen_step = self._copy(), history.step
        elif sum(step > history.chosen_step for step, _ in history.dev_curve) >= self._recipe.patience:
            history.finished = True

    def return_to_chosen(self) -> None:
        self._set_weights(self._chosen)

    def save(self, path: Path) -> None:
        groups: dict[str, Mapping[str, Tensor]] = {"weights": self._trained, "chosen": self._chosen}
        groups |= {f"optimizer{index}": s for index, s in self.optimizer.state_dict()["state"].items()}
        groups |= {f"method{index}": m.training_state() for index, m in enumerate(self.adapted.methods)}
        memory = [self.accumulator.micro_batch_s, self.accumulator.checkpointing]
        write_tensors(
            path,
            {
                f"{group}/{name}": tensor
                for group, tensors in groups.items()
                for name, tensor in tensors.items()
            },
            {"history": json.dumps(asdict(self.history)), "memory": json.dumps(memory)},
        )

    def load(self, path: Path) -> None:
        tensors, metadata = read_tensors(path)
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            if group in ("weights", "chosen") and name not in self._trained:  # PEFT's name for a LoRA factor
                name = name.replace("lora_A.default.weight", "down").replace("lora_B.default.weight", "up")
            groups.setdefault(group, {})[name] = tensor
        self._set_weights(groups["weights"])
        self._chosen = groups.get("chosen", {})
        moments = {
            int(g.removeprefix("optimizer")): s for g, s in groups.items() if g.startswith("optimizer")
        }
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        for index, method in enumerate(self.adapted.methods):
            method.resume(groups.get(f"method{index}", {}))
        self.history = History(**json.loads(metadata["history"]))
        self.history.dev_curve = [(step, rate) for step, rate in self.history.dev_curve]
        micro_batch_s, checkpointing = json.loads(metadata["memory"])
        self.accumulator.micro_batch_s = min(self.accumulator.micro_batch_s, micro_batch_s)
        self.accumulator.checkpointing |= checkpointing

    def _read_losses(self) -> None:
        unread, self._unread = self._unread, []
        for loss in map(float, unread):
            if not math.isfinite(loss):
                raise VoicefitError(
                    f"The loss became NaN or infinite at step {len(self.history.losses) + 1}, so training stopped "
                    f"and no adapter was saved. Try a lower rate (--set learning_rate={self._rate / 5:g}) or "
                    "--set precision=fp32, with --overwrite or another --out."
                )
            self.history.losses.append(loss)

    def _count_time(self) -> None:
        since, self._timed_to = self._timed_to, time.perf_counter()
        self.history.seconds += self._timed_to - since

    def _can_stop(self, step: int) -> bool:
        return all(method.can_stop(step) for method in self.adapted.methods)

    def _copy(self) -> dict[str, Tensor]:
        return {name: weight.detach().to("cpu", copy=True) for name, weight in self._trained.items()}

    def _set_weights(self, values: Mapping[str, Tensor]) -> None:
        for name, weight in self._trained.items():
            weight.data.copy_(values[name])
        self.adapted.model.refresh()


class Checkpoints:
    """The file that a run resumes from. Every process reads it, and the main one writes it."""

    def __init__(self, path: Path | None, group: ProcessGroup) -> None:
        self._path, self._group, self._due = path, group, time.monotonic() + _SAVE_EVERY_S

    def resume(self, state: TrainingState) -> bool:
        if self._path is not None and self._path.exists():
            state.load(self._path)
        if self._group.broadcast(state.history.step) != state.history.step:
            raise VoicefitError(
                f"This machine cannot see {self._path}. Put --out on a disk that all of them share."
            )
        return state.history.step > 0

    def save(self, state: TrainingState) -> None:
        if self._path is not None and self._group.is_main:
            with state.paused():
                started = time.monotonic()
                state.save(self._path)
                self._due = time.monotonic() + max(_SAVE_EVERY_S, 20 * (time.monotonic() - started))

    def save_if_due(self, state: TrainingState) -> None:
        if time.monotonic() > self._due:
            self.save(state)
