"""How library code tells its caller what it is doing, without printing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Update = Callable[[float, float], None]  # (done, total), in any one unit


class Progress:
    """Ignores everything. Subclass it to show or log the work."""

    def say(self, message: str) -> None:
        """A fact worth a line of its own."""

    @contextmanager
    def task(self, description: str) -> Iterator[Update]:
        """A stretch of work, which reports how far it has come."""
        yield lambda done, total: None


SILENT = Progress()


def describe_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
