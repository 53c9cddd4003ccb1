"""Progress on standard error: a bar in a terminal, and now and then a line in a log."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich import progress as bars

from voicefit.cli.console import err, printable
from voicefit.progress import Progress, TimeLeft, Update, describe_duration

_LOG_EVERY_S = 20.0


class ConsoleProgress(Progress):
    def say(self, message: str) -> None:
        err.print(printable(message))

    @contextmanager
    def task(self, description: str) -> Iterator[Update]:
        logged, time_left = time.monotonic(), TimeLeft()
        columns = (
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.fields[left]}"),
        )
        bar = bars.Progress(*columns, console=err, transient=True)
        row = bar.add_task(description, total=None, left="")

        def update(done: float, total: float) -> None:
            nonlocal logged
            if (left_s := time_left.seconds(done, total)) is None:
                return
            now, left = time.monotonic(), f"{describe_duration(left_s)} left"
            bar.update(row, completed=done, total=total, left=left)
            if not err.is_terminal and now - logged > _LOG_EVERY_S and done < total:
                logged = now
                self.say(f"{description}: {done / total:.0%}, about {left}.")

        with ExitStack() as stack:
            if err.is_terminal:
                stack.enter_context(bar)
            yield update
