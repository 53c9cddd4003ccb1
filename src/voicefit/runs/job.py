"""The steps of one run, from when its data is ready until its adapter is saved."""

import math
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from voicefit.adapted_model import Adapted, save_adapter
from voicefit.adapters import can_merge, quantization
from voicefit.corpus import write_manifest
from voicefit.corpus.read import describe
from voicefit.errors import VoicefitError, counted
from voicefit.files import write_text
from voicefit.models import SpeechModel, TokenModel, save_as_base
from voicefit.models.export import exporter_of
from voicefit.progress import SILENT, Progress, describe_duration
from voicefit.recipe import defaults
from voicefit.report.summary import SetSummary
from voicefit.report.wording import megabytes
from voicefit.runs.directory import RunDirectory
from voicefit.runs.hypotheses import (
    Recognition,
    recognise,
    recognise_with_base,
    score_hypotheses,
    write_hypotheses,
)
from voicefit.runs.result import (
    HOW_TO_GET_A_VERDICT,
)
from voicefit.runs.selecting import Selected
from voicefit.runs.sets import DataSet, RunData
from voicefit.runs.start import Start
from voicefit.runs.strength import TRIED, choose_strength
from voicefit.scoring import ErrorCounts, Score
from voicefit.training import Batches, History, ProcessGroup, train

_WARNINGS_SHOWN = 5
_GREEDY = 1  # the development set's beam: it is decoded many times, and only compared with itself


class Job:
    """Each step can be repeated after a kill."""

    def __init__(
        self, start: Start, data: RunData, directory: RunDirectory, progress: Progress, group: ProcessGroup
    ) -> None:
        self.group = group
        self.start, self.recipe, self.data, self.progress = start, start.recipe, data, progress
        self.work, self.checkpoint = directory.work, directory.checkpoint
        self.epochs = defaults.epochs(self.recipe, len(data.train.utterances), start.family)
        continued_s = data.train.duration_s if start.adapter else math.inf
        self.learning_rate = defaults.learning_rate(self.recipe, start.plan, start.family, continued_s)
        self.strength = self.recipe.strength  # None until it is chosen
        self._usual_strength = start.card.strength if start.card else defaults.USUAL_STRENGTH
        self.strength_curve: list[tuple[float, float]] = []
        self.untrained: dict[str, Score] = {}  # on the development set: "base", then any "start"
        self._at_step: dict[int, Mapping[str, Recognition]] = {}
        self._teacher: Any = None
        self.trainable_parameters = 0

    def record_data(self, selected: Selected | None) -> None:
        if selected is not None:
            write_text(self.work / "selection.html", selected.report())
            skipped = (*selected.skipped, *self.data.skipped)
            self.data = replace(self.data, notes=(selected.note, *self.data.notes), skipped=skipped)
        data, progress = self.data, self.progress
        for each in data.sets:
            write_manifest(self.work / "data" / f"{each.name}.jsonl", each.utterances)
            size = set_summary(each)
            progress.say(f"{each.name}: {size.clips:,} clips, {describe_duration(size.duration_s)}.")
        for note in data.notes:
            progress.say(note)
        if data.held_out[0].drafts:
            progress.say(f"There will be no verdict, since the test set holds drafts. {HOW_TO_GET_A_VERDICT}")
        for fault in (*data.warnings[:_WARNINGS_SHOWN], *data.skipped):
            progress.say(f"{'Skipped' if fault.severity == 'error' else 'Warning'}: {describe(fault)}")
        if more := data.warnings[_WARNINGS_SHOWN:]:
            progress.say(f"The report lists {len(more):,} more warnings.")

    def attach(self, base: SpeechModel) -> Adapted:
        texts, plan = [clip.label for clip in self.data.train.utterances], self.start.plan
        if self.start.from_scratch:
            base = self.start.load(texts)  # its alphabet comes from the training part alone
        steps = self.epochs * defaults.steps_per_epoch(self.recipe, len(texts))
        adapted = self.start.adapted(base, texts, steps)
        if self.start.from_scratch or not adapted.can_scale:
            if self.strength not in (None, 1):
                raise VoicefitError(
                    f"{self.recipe.base} gets new weights for this text, so there is no base to scale back to. "
                    "Leave out the strength."
                )
            self.strength = 1.0
        if self.group.is_main and not self.start.from_scratch:
            self._score_untrained(base, adapted)
        # Under qlora, keeping the base to teach would spend the memory that the method saves.
        if self.data.replay and not quantization(plan) and isinstance(base, TokenModel):
            self._teacher = base.view(self.recipe.window)
        self.trainable_parameters = sum(weight.numel() for weight in adapted.trainable().values())
        size = megabytes(sum(tensor.nbytes for tensor in adapted.tensors().values()))
        self.progress.say(
            f"Method {plan.method}: {self.trainable_parameters:,} trainable parameters, {size} on disk; "
            f"{counted(self.epochs, 'epoch')} on {self.device}."
        )
        if not can_merge(plan):
            way = "exports only to ONNX" if exporter_of(type(base)).has_graphs else "cannot be exported"
            self.progress.say(
                f"What the method {plan.method} trains cannot be merged into its base, so it {way}; lora can."
            )
        return adapted

    def _score_untrained(self, base: SpeechModel, adapted: Adapted) -> None:
        heard: dict[str, Mapping[str, Recognition]] = {}
        if base.can_decode:
            heard["base"] = recognise_with_base(base, self.data.dev, self.progress, self.work, _GREEDY)
        if self.start.card:
            heard["start"] = self._on_dev(adapted, self.start.card.strength)
        for system, texts in heard.items():
            self.untrained[system] = score = self.keep(self.data.dev, texts, system)
            self.progress.say(f"{system.title()}: {score.metric.upper()} on dev is {score.rate:.1%}.")

    def train(self, adapted: Adapted) -> History:
        def evaluate(step: int) -> ErrorCounts:
            self._at_step[step] = self._on_dev(adapted, self.strength or self._usual_strength)
            score = self.keep(self.data.dev, self._at_step[step], f"step-{step}")
            self.progress.say(f"Step {step}: {score.metric.upper()} on dev is {score.rate:.1%}.")
            return score.counts

        data, recipe = self.data, self.recipe
        replayed = data.replay.utterances if data.replay else ()
        batches = Batches(
            data.train.utterances, adapted.model, recipe, self.epochs, replayed, data.replay_is_synthetic
        )
        teacher, self._teacher = self._teacher, None
        history = train(
            adapted,
            batches,
            recipe,
            self.learning_rate,
            evaluate,
            self.checkpoint,
            self.progress,
            self.group,
            teacher,
        )
        if self.group.is_main:
            self._save(adapted, history.chosen_step)
        return history

    def _save(self, adapted: Adapted, step: int) -> None:
        shutil.rmtree(self.output, ignore_errors=True)  # of an attempt that was killed later
        if self.start.from_scratch:
            save_as_base(adapted.model, self.output)
            return
        if self.strength is None:
            self.strength = self._choose_strength(adapted, step)
        adapted.scale(self.strength)
        save_adapter(
            adapted, self.output, self.data.language, self.settings, self.data.train.digest, self.strength
        )

    def _choose_strength(self, adapted: Adapted, step: int) -> float:
        scores, known = {}, {self._usual_strength: self._at_step.get(step)}
        with self.progress.task("Choosing the strength") as update:
            for done, strength in enumerate(TRIED, 1):
                heard = known.get(strength) or self._on_dev(adapted, strength)
                scores[strength] = self.keep(self.data.dev, heard, f"strength-{strength:g}")
                update(done, len(TRIED))
        base = self.untrained["base"]
        self.strength_curve = [(strength, score.rate) for strength, score in {0.0: base, **scores}.items()]
        chosen = choose_strength(self.untrained.get("start", base), scores, self._usual_strength)
        self.progress.say(f"The development set chose a strength of {chosen:g}.")
        return chosen

    def _on_dev(self, adapted: Adapted, strength: float) -> Mapping[str, Recognition]:
        with adapted.scaled(strength):
            return recognise(adapted.model, self.data.dev, SILENT, "", _GREEDY)

    @property
    def device(self) -> str:
        compute, size = self.start.compute, self.group.size
        threads = f", {counted(torch.get_num_threads(), 'thread')}" if compute.device.type == "cpu" else ""
        return f"{compute}{threads}" + (f", in each of {size} processes" if size > 1 else "")

    @property
    def output(self) -> Path:
        return self.work / ("model" if self.start.from_scratch else "adapter")

    @property
    def settings(self) -> dict[str, Any]:
        """The recipe with its defaults filled in."""
        plan = self.start.plan
        shape = plan.model_dump(include={"method", *defaults.METHODS[plan.method].settable})
        found = {"learning_rate": self.learning_rate, "epochs": self.epochs, "language": self.data.language}
        values = self.recipe.model_dump(mode="json") | shape | found | {"strength": self.strength}
        values["augment"] = defaults.augmentation(self.recipe, self.start.family).model_dump(mode="json")
        if self.data.replay is None:
            values["replay_share"] = 0
        if self.recipe.select.budget is None:
            del values["select"]
        return {key: value for key, value in values.items() if value is not None}

    def keep(self, data: DataSet, heard: Mapping[str, Recognition], system: str) -> Score:
        write_hypotheses(self.work / "hypotheses" / f"{data.name}.{system}.jsonl", heard)
        return score_hypotheses(data.utterances, heard, self.recipe.normalizer, system)


def set_summary(data: DataSet) -> SetSummary:
    speakers = {utterance.speaker for utterance in data.utterances if utterance.speaker}
    return SetSummary(data.name, data.use, len(data.utterances), data.duration_s, len(speakers), data.drafts)
