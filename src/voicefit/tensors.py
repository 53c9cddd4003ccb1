"""Tensor files. Safetensors only, so that opening one runs no code."""

import errno
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from voicefit.errors import VoicefitError
from voicefit.files import atomic_path


@contextmanager
def as_os_error() -> Iterator[None]:
    """Safetensors reports a failed write, a full disk included, as an error of its own."""
    try:
        yield
    except SafetensorError as error:
        full = any(f"os error {code}" in str(error) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
        raise OSError(errno.ENOSPC if full else errno.EIO, str(error)) from error


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str] = {}) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic_path(path) as scratch, as_os_error():
        save_file(plain, scratch, metadata=dict(metadata) or {"format": "pt"})


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(path, framework="pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name).clone() for name in names}, file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise VoicefitError(f"{path} is damaged ({error}). Restore it from a copy, or delete it.") from error
