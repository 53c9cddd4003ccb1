"""Who is asking: the operator, by the key, or one speaker, by a token."""

import hmac
from dataclasses import dataclass
from pathlib import Path

from starlette.requests import HTTPConnection

from voicefit.serve.errors import ApiError
from voicefit.store.secrets import Tokens, digest_of, stored_key


@dataclass(frozen=True)
class Caller:
    is_operator: bool
    speaker: str | None = None

    def reaches(self, name: str) -> bool:
        return self.is_operator or self.speaker == name


class Access:
    def __init__(self, root: Path, key: str | None = None) -> None:
        """Without a `key`, the one whose digest the store holds is accepted."""
        self._root, self._tokens = root, Tokens(root)
        self._key = digest_of(key) if key else None

    def caller(self, request: HTTPConnection) -> Caller:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (secret := secret.strip()):
            raise ApiError(401, "Send the key in the header 'Authorization: Bearer KEY'.", "invalid_api_key")
        key = self._key or stored_key(self._root)
        if key is not None and hmac.compare_digest(digest_of(secret), key):
            return Caller(is_operator=True)
        if (speaker := self._tokens.speaker_of(secret)) is not None:
            return Caller(is_operator=False, speaker=speaker)
        raise ApiError(401, "This key is not valid, or has been replaced by a newer one.", "invalid_api_key")

    def require_operator(self, request: HTTPConnection) -> None:
        if not self.caller(request).is_operator:
            raise ApiError(403, "This needs the operator's key, not a speaker's token.", "operator_only")

    def issue_token(self, name: str) -> str:
        """Any earlier token of this speaker stops working."""
        return self._tokens.issue(name)

    def revoke(self, name: str) -> None:
        self._tokens.revoke(name)
