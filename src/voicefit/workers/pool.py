"""Where tasks run, and how many at once."""

import os
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass

import psutil

from voicefit.errors import VoicefitError
from voicefit.workers.children import Child, Task, record_end

MOST_WORKERS = 1024


@dataclass(frozen=True)
class Workers:
    count: int | None = None  # tasks at once. None: one here, and as many as fit on a cluster
    threads: int | None = None  # for each task
    ray: str | None = None  # a cluster's address

    def __post_init__(self) -> None:
        for option, number in (("--workers", self.count), ("--threads", self.threads)):
            if number is not None and not 1 <= number <= MOST_WORKERS:
                raise VoicefitError(f"{option} is {number}. Give a number from 1 to {MOST_WORKERS:,}.")

    @property
    def are_several(self) -> bool:
        return self.ray is not None or (self.count or 1) > 1

    def run(self, tasks: Sequence[Task]) -> Iterator[Task]:
        """Each task as it ends. `failure_of` its folder says whether it failed, and that stops no other."""
        if not tasks:
            return
        if self.ray is None:
            ends = self._here(tasks)
        else:
            from voicefit.workers.cluster import on_ray

            ends = on_ray(tasks, self.ray, self.count, self.threads)
        with closing(ends):
            for task, code in ends:
                record_end(task, code)
                yield task

    def _here(self, tasks: Sequence[Task]) -> Generator[tuple[Task, int | str], None, None]:
        waiting, free = list(reversed(tasks)), list(reversed(range(self.count or 1)))
        running: dict[Future[int], tuple[Task, int, Child]] = {}
        with ThreadPoolExecutor(len(free)) as waiters:
            try:
                while waiting or running:
                    while waiting and free:
                        task, place = waiting.pop(), free.pop()
                        child = Child(task, self._environment(place))
                        running[waiters.submit(child.wait)] = task, place, child
                    for ended in wait(running, return_when=FIRST_COMPLETED).done:
                        task, place, _ = running.pop(ended)
                        free.append(place)
                        yield task, ended.result()
            finally:
                for _, _, child in running.values():
                    child.kill()

    def _environment(self, place: int) -> dict[str, str]:
        """Workers share out the cores, and take the visible GPUs in turn."""
        count, environment = self.count or 1, {}
        if self.threads or count > 1:
            environment["OMP_NUM_THREADS"] = str(self.threads or max(1, _cores() // count))
        if count > 1 and (visible := os.environ.get("CUDA_VISIBLE_DEVICES")):
            devices = visible.split(",")
            environment["CUDA_VISIBLE_DEVICES"] = devices[place % len(devices)]
        return environment


def _cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)
