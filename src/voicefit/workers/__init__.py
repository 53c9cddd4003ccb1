"""Independent tasks, each in a process of its own: on this machine, or on a Ray cluster."""

from voicefit.workers.children import LoggedProgress, Task, child_job, end_with_parent, failure_of
from voicefit.workers.pool import Workers

__all__ = ["LoggedProgress", "Task", "Workers", "child_job", "end_with_parent", "failure_of"]
