"""What the benchmarks share: a process for each measurement, and its peak memory."""

import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def in_own_process(measure: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    with ProcessPoolExecutor(1, get_context("spawn")) as child:
        return child.submit(_with_peak, measure, *arguments).result()


def _with_peak(measure: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    result = measure(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return result | {"peak_memory_mb": round(peak / 1e6)}
