"""The operator's key and the speakers' tokens. Only their digests are stored."""

import hashlib
import json
import secrets
from pathlib import Path

from voicefit.errors import VoicefitError
from voicefit.files import write_json
from voicefit.store.names import check_name
from voicefit.store.private import locked, private_folder, sync_folder

_KEY_FILE = "key.json"


def digest_of(secret: str) -> str:
    """A fast hash is enough, since what is stored was made of 256 random bits."""
    return hashlib.sha256(secret.encode(errors="surrogateescape")).hexdigest()


def stored_key(root: Path) -> str | None:
    """The digest of the operator's key, if one has been made."""
    return _field(root / _KEY_FILE, "sha256")


def new_key(root: Path) -> str:
    """Replaces any earlier key. It cannot be read back."""
    key = "vf-" + secrets.token_urlsafe(32)
    write_json(private_folder(root) / _KEY_FILE, {"format_version": 1, "sha256": digest_of(key)})
    return key


class Tokens:
    """A file for each token, named by its digest."""

    def __init__(self, root: Path) -> None:
        self._folder = root / "tokens"

    def speaker_of(self, token: str) -> str | None:
        return _field(self._folder / f"{digest_of(token)}.json", "name")

    def speakers(self) -> list[str]:
        """Everyone who has a token."""
        return [name for path in self._folder.glob("*.json") if (name := _field(path, "name"))]

    def issue(self, name: str) -> str:
        name, token = check_name(name), "vfs-" + secrets.token_urlsafe(32)
        with locked(private_folder(self._folder) / ".lock"):
            self._remove(name)
            write_json(self._folder / f"{digest_of(token)}.json", {"format_version": 1, "name": name})
            sync_folder(self._folder)
        return token

    def revoke(self, name: str) -> None:
        with locked(private_folder(self._folder) / ".lock"):
            self._remove(check_name(name))
            sync_folder(self._folder)

    def _remove(self, name: str) -> None:
        for path in self._folder.glob("*.json"):
            if _field(path, "name") == name:
                path.unlink()


def _field(path: Path, key: str) -> str | None:
    """A damaged file opens nothing."""
    try:
        return str(json.loads(path.read_bytes())[key])
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None
    except OSError as error:
        raise VoicefitError(
            f"Could not read {path.name}: {error.strerror}. Check its permissions."
        ) from error
