"""The server's bounds. `docs/serving.md` lists them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    upload_bytes: int = 25 * 2**20  # of one recording, as at OpenAI
    audio_s: float = 3600.0  # of one recording, decoded
    adapter_bytes: int = 8 * 2**30  # of an uploaded adapter: enough for a large base tuned in full
    field_bytes: int = 2**16  # of a form's text field
    requests: int = 64  # transcriptions received and not yet answered
    requests_per_speaker: int = 16
    cache_bytes: int = 2**30  # of resident adapters
    stalled_s: float = 60.0  # how long a client may send, or read, nothing in the middle of a request

    @property
    def body_bytes(self) -> int:
        """Of any request but an adapter's upload: a recording, and the fields that go with it."""
        return self.upload_bytes + 2**20
