"""How library code tells its caller what it is doing, without printing."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Update = Callable[[float, float], None]  # (done, total), in any one unit


def unreported(done: float, total: float) -> None:
    """The `Update` that shows nothing."""


class Progress:
    """Ignores everything. Subclass it to show or log the work."""

    def say(self, message: str) -> None:
        """A fact worth a line of its own."""

    @contextmanager
    def task(self, description: str) -> Iterator[Update]:
        """A stretch of work, which reports how far it has come. Its pace is timed from its first report."""
        yield unreported


SILENT = Progress()


class TimeLeft:
    """Estimates it from a task's pace since its first update, because a resumed task does not start from 0."""

    def __init__(self) -> None:
        self._first: tuple[float, float] | None = None  # (when, done)

    def seconds(self, done: float, total: float) -> float | None:
        """None until the task has advanced, and a second has passed."""
        now = time.monotonic()
        if self._first is None or done < self._first[1]:
            self._first = now, done
        elapsed, gained = now - self._first[0], done - self._first[1]
        return elapsed * max(0, total - done) / gained if gained > 0 and elapsed >= 1 else None


def describe_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def describe_p(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
