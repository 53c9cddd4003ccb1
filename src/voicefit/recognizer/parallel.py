"""Decoding a large job in forked processes, one for each core, which share the model's memory.

Much of the path from a file to its text is small operations that use one core. Threads gain little there,
since each operation hands over the interpreter's lock.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

import torch

from voicefit.errors import VoicefitError
from voicefit.models import Decoder, SpeechModel
from voicefit.workers import end_with_parent

_MOST_WORKERS = 4  # each holds a batch of its own; with more cores, one process computes on them all

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")
_work: Callable[[Any], Any]  # in a worker


def worker_count(decoder: Decoder) -> int:
    """1 wherever forking is not safe: off Linux, on a GPU, or while another thread may hold a library's lock."""
    on_cpu = isinstance(decoder, SpeechModel) and decoder.compute.device.type == "cpu"
    main = threading.main_thread()
    is_alone = threading.current_thread() is main and all(
        t.daemon or t is main for t in threading.enumerate()
    )
    can_fork = sys.platform == "linux" and is_alone and multiprocessing.parent_process() is None
    cores = torch.get_num_threads()
    return cores if on_cpu and can_fork and cores <= _MOST_WORKERS else 1


def parallel_map(work: Callable[[_Job], _Result], jobs: Iterable[_Job], workers: int) -> Iterator[_Result]:
    """The results in order, with at most two jobs ahead for each worker. Only jobs and results are pickled."""
    if workers == 1:
        yield from map(work, jobs)
        return
    lifeline, futures = os.pipe(), deque[Future[_Result]]()
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (work, *lifeline))
    try:
        for future in _submitted(pool, jobs):
            futures.append(future)
            while futures and (futures[0].done() or len(futures) >= 2 * workers):
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    except BrokenProcessPool as error:
        raise VoicefitError(
            "A process that was decoding was killed, probably for want of memory. Set OMP_NUM_THREADS=1 to "
            "decode in one process."
        ) from error
    finally:
        if futures:  # nobody waits for them
            os.write(lifeline[1], bytes(workers))
        pool.shutdown()
        for end in lifeline:
            os.close(end)


def _submitted(pool: ProcessPoolExecutor, jobs: Iterable[Any]) -> Iterator[Future[Any]]:
    try:
        for job in jobs:
            yield pool.submit(_run, job)
    except VoicefitError as error:  # the text before a damaged part of a file comes first
        failed = Future[Any]()
        failed.set_exception(error)
        yield failed


def _start(work: Callable[[Any], Any], lifeline: int, parents_end: int) -> None:
    global _work
    _work = work
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    gc.freeze()  # or collecting would copy every page of the parent's objects
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.close(parents_end)
    end_with_parent(lambda size: os.read(lifeline, size))


def _run(job: Any) -> Any:
    return _work(job)
