"""The steps of one run, once its data is ready."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from voicefit.adapted import Adapted, fresh_adapter, load_adapter, save_adapter
from voicefit.adapters import can_merge
from voicefit.corpus import write_manifest
from voicefit.corpus.read import describe
from voicefit.errors import VoicefitError, counted
from voicefit.files import write_text
from voicefit.models import SpeechModel, load_model, save_as_base
from voicefit.models.portable import portable_kind
from voicefit.progress import SILENT, Progress, describe_duration
from voicefit.recipe import defaults
from voicefit.report import render_run
from voicefit.report.summary import RunSummary, SetResult, SetSummary
from voicefit.report.wording import megabytes
from voicefit.runs.directory import RunDirectory
from voicefit.runs.hypotheses import Heard, recognise, recognise_with_base, score_hypotheses, write_hypotheses
from voicefit.runs.result import checkpoint_notes, result_json, spelling_notes, summarise
from voicefit.runs.selecting import Selected
from voicefit.runs.sets import DataSet, RunData
from voicefit.runs.start import Start
from voicefit.scoring import ErrorCounts, Score, compare
from voicefit.training import Batches, History, Team, train

_WARNINGS_SHOWN = 5


class Job:
    """Each step can be repeated after a kill."""

    def __init__(
        self, start: Start, data: RunData, directory: RunDirectory, progress: Progress, team: Team
    ) -> None:
        self.team = team
        self.start, self.recipe, self.data, self.progress = start, start.recipe, data, progress
        self.work, self.checkpoint = directory.work, directory.checkpoint
        self.epochs = defaults.epochs(self.recipe, len(data.train.utterances), start.family)
        self.learning_rate = defaults.learning_rate(self.recipe, start.plan, start.family)
        self.strength = defaults.strength(self.recipe, start.plan, start.family)
        self.trainable_parameters = 0

    def record_data(self, selected: Selected | None) -> None:
        if selected is not None:
            write_text(self.work / "selection.html", selected.report())
            skipped = (*selected.skipped, *self.data.skipped)
            self.data = replace(self.data, notes=(selected.note, *self.data.notes), skipped=skipped)
        data, progress = self.data, self.progress
        for each in data.sets:
            write_manifest(self.work / "data" / f"{each.name}.jsonl", each.utterances)
            size = _summary(each)
            progress.say(f"{each.name}: {size.clips:,} clips, {describe_duration(size.duration_s)}.")
        for note in data.notes:
            progress.say(note)
        for fault in (*data.warnings[:_WARNINGS_SHOWN], *data.skipped):
            progress.say(f"{'Skipped' if fault.severity == 'error' else 'Warning'}: {describe(fault)}")
        if more := data.warnings[_WARNINGS_SHOWN:]:
            progress.say(f"The report lists {len(more):,} more warnings.")

    def attach(self, base: SpeechModel) -> Adapted:
        texts, plan = [utterance.text or "" for utterance in self.data.train.utterances], self.start.plan
        if self.start.from_scratch:
            base = self.start.load(texts)  # its alphabet comes from the training part alone
        steps = self.epochs * defaults.steps_per_epoch(self.recipe, len(texts))
        adapted = fresh_adapter(
            base, plan, self.recipe.window, base.vocabulary_for(texts), self.recipe.seed, steps
        )
        if self.strength != 1 and (self.start.from_scratch or adapted.model.new_parameters()):
            raise VoicefitError(
                f"{self.recipe.base} gets new weights for this text, so there is no base to scale back to. "
                "Leave out the strength."
            )
        self.trainable_parameters = sum(weight.numel() for weight in adapted.trainable().values())
        size = megabytes(sum(tensor.nbytes for tensor in adapted.tensors().values()))
        self.progress.say(
            f"Method {plan.method}: {self.trainable_parameters:,} trainable parameters, {size} on disk; "
            f"{self.epochs} epochs on {self._device}."
        )
        if not can_merge(plan):
            way = "exports only to ONNX" if portable_kind(type(base)).has_graphs else "cannot be exported"
            self.progress.say(
                f"What the method {plan.method} trains cannot be merged into its base, so it {way}; lora can."
            )
        return adapted

    def train(self, adapted: Adapted) -> History:
        def evaluate(step: int) -> ErrorCounts:
            heard = recognise(adapted.model, self.data.dev, SILENT, "")
            score = self._keep(self.data.dev, heard, f"step-{step}")
            self.progress.say(f"Step {step}: {score.metric.upper()} on dev is {score.rate:.1%}.")
            return score.counts

        replayed = self.data.replay.utterances if self.data.replay else ()
        batches = Batches(self.data.train.utterances, adapted.model, self.recipe, self.epochs, replayed)
        history = train(
            adapted,
            batches,
            self.recipe,
            self.learning_rate,
            evaluate,
            self.checkpoint,
            self.progress,
            self.team,
        )
        if self.team.leads and not self._output.exists():
            if self.start.from_scratch:
                save_as_base(adapted.model, self._output)
            else:
                save_adapter(
                    adapted, self._output, self.data.language, self._settings, self.data.train.digest
                )
        return history

    def conclude(self, history: History) -> dict[str, Any]:
        """Scores what is on disk, since that is what the user will load."""
        base_scores: dict[str, Score] = {}
        if self.start.from_scratch:
            model = load_model(str(self._output), self.start.compute)
        else:
            untouched = self.start.load()
            model = load_adapter(untouched, self._output)[0].model
            for each in (self.data.dev, *self.data.held_out) if untouched.can_decode else ():
                base_scores[each.name] = self._keep(
                    each, recognise_with_base(untouched, each, self.progress, self.work), "base"
                )
        results = []
        for each in self.data.held_out:
            score = self._keep(
                each, recognise(model, each, self.progress, f"Adapted on {each.name}"), "adapted"
            )
            base = base_scores.get(each.name)
            role: Any = each.use
            results.append(
                SetResult(
                    each.name, role, len(each.utterances), base, score, compare(base, score) if base else None
                )
            )
        first, size = result_json(results[0]), sum(path.stat().st_size for path in self._output.iterdir())
        step_zero = [(0, base_scores["dev"].rate)] if base_scores else []
        by_dev = self.recipe.checkpoint == "best"
        choice = checkpoint_notes(history.dev_curve, history.chosen_step) if by_dev else []
        summary = RunSummary(
            self.recipe.base,
            self.start.plan.method,
            first["verdict"],
            summarise(results),
            results,
            losses=list(enumerate(history.losses, 1)),
            dev_curve=[*step_zero, *history.dev_curve],
            chosen_step=history.chosen_step,
            data=[_summary(each) for each in self.data.sets],
            facts=[
                ("Trainable parameters", f"{self.trainable_parameters:,}"),
                ("Size on disk", megabytes(size)),
                ("Training time", describe_duration(history.seconds)),
                ("Peak memory", f"{history.peak_bytes / 1e9:,.1f} GB"),
                ("Device", self._device),
            ],
            notes=[*self.data.notes, *choice, *spelling_notes(results)],
            warnings=self.data.warnings,
            skipped=self.data.skipped,
            recipe=self._settings,
        )
        write_text(self.work / "report.html", render_run(summary))
        return {
            **{key: first[key] for key in ("verdict", "base", "adapted", "comparison")},
            "summary": summary.verdict_text,
            "sets": [
                result_json(result) | {"digest": each.reference_digest}
                for result, each in zip(results, self.data.held_out, strict=True)
            ],
            "trainable_parameters": self.trainable_parameters,
            "adapter_bytes": size,
            "train_clips": history.clips,
            "train_seconds": history.seconds,
            "peak_memory_bytes": history.peak_bytes,
            "device": self._device,
            "chosen_step": history.chosen_step,
            "dev_curve": summary.dev_curve,
            "losses": history.losses,
            "data": [asdict(each) for each in summary.data],
            "notes": summary.notes,
            "warnings": [fault.to_json() for fault in self.data.warnings],
            "skipped": [fault.to_json() for fault in self.data.skipped],
            "settings": self._settings,
        }

    @property
    def _device(self) -> str:
        compute, size = self.start.compute, self.team.size
        threads = f", {counted(torch.get_num_threads(), 'thread')}" if compute.device.type == "cpu" else ""
        return f"{compute}{threads}" + (f", in each of {size} processes" if size > 1 else "")

    @property
    def _output(self) -> Path:
        return self.work / ("model" if self.start.from_scratch else "adapter")

    @property
    def _settings(self) -> dict[str, Any]:
        """The recipe with its defaults filled in."""
        plan = self.start.plan
        shape = plan.model_dump(include={"method", *defaults.METHODS[plan.method].settable})
        found = {"learning_rate": self.learning_rate, "epochs": self.epochs, "language": self.data.language}
        values = self.recipe.model_dump(mode="json") | shape | found | {"strength": self.strength}
        if self.data.replay is None:
            del values["replay_share"]
        if self.recipe.select.budget is None:
            del values["select"]
        return {key: value for key, value in values.items() if value is not None}

    def _keep(self, data: DataSet, heard: Mapping[str, Heard], system: str) -> Score:
        write_hypotheses(self.work / "hypotheses" / f"{data.name}.{system}.jsonl", heard)
        return score_hypotheses(data.utterances, heard, self.recipe.normalizer, system)


def _summary(data: DataSet) -> SetSummary:
    speakers = {utterance.speaker for utterance in data.utterances if utterance.speaker}
    return SetSummary(data.name, data.use, len(data.utterances), data.duration_s, len(speakers))
