"""Tasks on a Ray cluster. Only their folders' paths go through Ray, so its nodes must share the disk."""

import logging
import socket
from collections.abc import Generator, Sequence
from typing import Any

from voicefit.errors import VoicefitError, install_command
from voicefit.workers.children import JOB, Child, Task

_RETRIES = 3  # after the loss of a worker or a node. A task resumes from what it had saved
_USUAL_THREADS = 4
_CONNECT_S, _LOOK_EVERY_S = 10, 120


def on_ray(
    tasks: Sequence[Task], address: str, most_at_once: int | None, threads: int | None
) -> Generator[tuple[Task, int | str], None, None]:
    """Each task with its exit code, or with what kept it from having one."""
    try:
        import ray
    except ImportError as error:
        raise VoicefitError(f"Ray is not installed. Run: {install_command('ray')}") from error
    is_ours = not ray.is_initialized()
    if is_ours:
        _require_listening(address)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError) as error:
            raise VoicefitError(f"Could not join the Ray cluster at {address}: {error}") from error
    running: dict[Any, Task] = {}
    try:
        cpus, gpus = _needs(_alive(ray), threads)
        remote = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=_RETRIES)(_run)
        waiting = list(reversed(tasks))
        while waiting or running:
            while waiting and len(running) < (most_at_once or len(tasks)):
                task = waiting.pop()
                running[remote.remote(task, cpus)] = task
            ended, _ = ray.wait(list(running), timeout=_LOOK_EVERY_S)
            if not ended and not any(
                n.get("CPU", 0) >= cpus and n.get("GPU", 0) >= gpus for n in _alive(ray)
            ):
                raise VoicefitError(
                    "The cluster has lost every node that fits a task. The same command resumes."
                )
            for reference in ended:
                try:
                    outcome: int | str = ray.get(reference)
                except ray.exceptions.RayTaskError as error:
                    outcome = (
                        f"{error.cause} Every node needs the same voicefit, and the same folders and paths."
                    )
                except ray.exceptions.RayError:
                    outcome = "The cluster lost the worker that ran it, again and again."
                yield running.pop(reference), outcome
    finally:
        for reference in running:
            ray.cancel(reference, force=True)
        if is_ours:
            ray.shutdown()


def _require_listening(address: str) -> None:
    """Ray itself would try a wrong address for many minutes, and take some names as a wish for a new cluster."""
    host, _, port = address.rpartition(":")
    if address == "auto":
        return
    if not host or "/" in host or not port.isdecimal() or int(port) >= 2**16:
        raise VoicefitError(f"Cannot read --ray {address!r}. Give the head's HOST:PORT, or auto.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_S).close()
    except OSError as error:
        raise VoicefitError(
            f"No Ray cluster answers at {address}: {error.strerror or error}. "
            "Start one with `ray get-auth-token --generate` and then `ray start --head`."
        ) from error


def _alive(ray: Any) -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _needs(nodes: Sequence[dict[str, float]], threads: int | None) -> tuple[int, int]:
    """Each task's cores and GPUs: one, if the cluster has any."""
    with_gpus = [node for node in nodes if node.get("GPU")]
    room = max(int(node.get("CPU", 0) // node.get("GPU", 1)) for node in with_gpus or nodes)
    if (threads or 1) > room:
        raise VoicefitError(
            f"No node of the cluster has {threads or 1} cores for a task. Start its workers, or give fewer --threads."
        )
    return threads or min(room, _USUAL_THREADS), int(bool(with_gpus))


def _run(task: Task, threads: int) -> int:
    for path in (task.folder / JOB, task.working_folder):
        if not path.exists():
            raise VoicefitError(f"{socket.gethostname()} cannot see {path}.")
    return Child(task, {"OMP_NUM_THREADS": str(threads)}).wait()
