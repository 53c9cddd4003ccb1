"""The threads that run the model. They take clips from each speaker in turn, and decode what they can together."""

import copy
import threading
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field

import torch

from voicefit.audio import Samples
from voicefit.models import Decoded, DecodeOptions, DecodeRequest, SpeechModel
from voicefit.serve.metrics import Metrics

_WORKERS = 2  # one computes while the other is in Python; more would only wait for the interpreter
_BATCH_CLIPS = 16
_BATCH_S = 150.0  # of audio as the encoder computes it: this bounds a batch's memory, and the wait behind it


@dataclass(eq=False)
class _Job:
    clip: DecodeRequest
    key: Hashable | None
    cancelled: threading.Event
    result: Future[Decoded] = field(default_factory=Future)


class Scheduler:
    def __init__(self, base: SpeechModel, metrics: Metrics, threads: int) -> None:
        """`threads` is how many the workers may compute with, between them."""
        self._base, self._metrics, self._threads = base, metrics, threads
        self._changed = threading.Condition()
        self._waiting: OrderedDict[str, deque[_Job]] = OrderedDict()  # by speaker, the next in turn first
        self._workers: list[threading.Thread] = []
        self._count = min(_WORKERS, threads) if base.compute.device.type == "cpu" else 1
        self._busy, self._stopping = 0, False

    def start(self) -> None:
        self._stopping = False
        self._workers = [threading.Thread(target=self._work, daemon=True) for _ in range(self._count)]
        for worker in self._workers:
            worker.start()

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            for jobs in self._waiting.values():
                for job in jobs:
                    job.result.set_exception(CancelledError())
            self._waiting.clear()
            self._changed.notify_all()
        for worker in self._workers:
            worker.join()

    def queued(self, model: SpeechModel, speaker: str, cancelled: threading.Event) -> SpeechModel:
        """`model`, but its `decode` waits for the workers. So a request takes the one ordinary decode path."""

        def decode(clips: Sequence[Samples], options: DecodeOptions) -> list[Decoded]:
            jobs = [
                _Job(DecodeRequest(model, c, options), model.batch_key(len(c), options), cancelled)
                for c in clips
            ]
            with self._changed:
                if cancelled.is_set() or self._stopping:
                    raise CancelledError
                if jobs:
                    self._waiting.setdefault(speaker, deque()).extend(jobs)
                    self._changed.notify()
            return [job.result.result() for job in jobs]

        stand_in = copy.copy(model)
        vars(stand_in)["decode"] = decode
        return stand_in

    def drop_cancelled(self) -> None:
        with self._changed:
            for speaker, jobs in list(self._waiting.items()):
                for job in [job for job in jobs if job.cancelled.is_set()]:
                    self._remove(speaker, job)
                    job.result.set_exception(CancelledError())

    def _work(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._stopping)
            if self._stopping:
                return False
            speaker, jobs = next(iter(self._waiting.items()))
            batch = [self._take(speaker, jobs[0])]
            self._busy += 1
            self._share_threads()
            if self._waiting:
                self._changed.notify()
        try:
            if batch[0].key is None:
                self._run_alone(batch[0])
            else:
                self._run_together(batch)
        finally:
            with self._changed:
                self._busy -= 1
        self._metrics.batch.observe(len(batch))
        return True

    def _run_alone(self, job: _Job) -> None:
        try:
            job.result.set_result(job.clip.model.decode([job.clip.samples], job.clip.options)[0])
        except Exception as error:
            job.result.set_exception(error)

    def _run_together(self, batch: list[_Job]) -> None:
        try:
            results = self._base.decode_together(self._gather(batch))
        except Exception:  # so that one speaker's fault stays their own
            for job in batch:
                self._run_alone(job)
        else:
            for job, decoded in zip(batch, results, strict=True):
                job.result.set_result(decoded)

    def _gather(self, batch: list[_Job]) -> Iterator[DecodeRequest]:
        """Never waits for company: a clip joins if it has come by the time the one before is encoded."""
        total_s = 0.0
        while True:
            clip = batch[-1].clip
            yield clip
            total_s += clip.model.computed_s(len(clip.samples))
            with self._changed:
                alike = (
                    (s, job) for s, jobs in self._waiting.items() for job in jobs if job.key == batch[0].key
                )
                found = next(alike, None) if len(batch) < _BATCH_CLIPS and total_s < _BATCH_S else None
                if found is not None:
                    batch.append(self._take(*found))
                self._share_threads()
            if found is None:
                return

    def _take(self, speaker: str, job: _Job) -> _Job:
        self._waiting.move_to_end(speaker)
        self._remove(speaker, job)
        return job

    def _remove(self, speaker: str, job: _Job) -> None:
        self._waiting[speaker].remove(job)
        if not self._waiting[speaker]:
            del self._waiting[speaker]

    def _share_threads(self) -> None:
        """A worker that has the machine to itself uses all of it. The setting is the calling thread's own."""
        is_alone = self._busy == 1 and not self._waiting
        threads = self._threads if is_alone else self._threads // self._count
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
