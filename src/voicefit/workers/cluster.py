"""Tasks on a Ray cluster. Only their folders' paths go through Ray, so its nodes must share the disk."""

import logging
import socket
from collections.abc import Generator, Sequence
from typing import Any

from voicefit.errors import VoicefitError
from voicefit.workers.children import JOB, Task, start_child, wait_for

_RETRIES = 3  # after the loss of a worker or a node. A task resumes from what it had saved
_USUAL_THREADS = 4
_CONNECT_S = 10


def on_ray(
    tasks: Sequence[Task], address: str, most_at_once: int | None, threads: int | None
) -> Generator[tuple[Task, int | None], None, None]:
    """Each task with its exit code, or None if its worker was lost every time."""
    try:
        import ray
    except ImportError as error:
        raise VoicefitError("Ray is not installed. Run pip install 'voicefit[ray]'.") from error
    is_ours = not ray.is_initialized()
    if is_ours:
        _require_listening(address)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError) as error:
            raise VoicefitError(f"Could not join the Ray cluster at {address}: {error}") from error
    running: dict[Any, Task] = {}
    try:
        cpus, gpus = _needs([node["Resources"] for node in ray.nodes() if node["Alive"]], threads)
        remote, waiting = (
            ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=_RETRIES)(_run),
            list(reversed(tasks)),
        )
        while waiting or running:
            while waiting and len(running) < (most_at_once or len(tasks)):
                task = waiting.pop()
                running[remote.remote(task, cpus)] = task
            (ended,), _ = ray.wait(list(running))
            task = running.pop(ended)
            try:
                code = ray.get(ended)
            except ray.exceptions.RayTaskError as error:
                raise VoicefitError(
                    f"A node of the cluster could not start a task: {error.cause} Every node needs the same "
                    "voicefit, and the same folders under the same paths."
                ) from error
            except ray.exceptions.RayError:
                code = None
            yield task, code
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
            f"No Ray cluster answers at {address}: {error.strerror or error}. Start one with `ray start --head`."
        ) from error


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
    if not (task.folder / JOB).exists():
        raise VoicefitError(f"{socket.gethostname()} cannot see {task.folder}.")
    return wait_for(start_child(task, {"OMP_NUM_THREADS": str(threads)}))
