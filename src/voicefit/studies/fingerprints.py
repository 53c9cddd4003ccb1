"""Knowing a corpus by its content, so that results outlive a move and never pass for those of changed data."""

import hashlib
import json
from functools import cache
from pathlib import Path

from voicefit.corpus import Corpus, read_corpus
from voicefit.corpus.read import read_unlabelled
from voicefit.files import file_digest, json_digest
from voicefit.studies.source import Data


class Fingerprints:
    """Reads each file once."""

    def __init__(self) -> None:
        self._known: dict[str, str] = {}
        self._sound = cache(lambda audio: file_digest(audio) if audio.is_file() else None)

    def of(self, data: Data, target: str | None) -> str:
        if (asked := repr((data, target))) not in self._known:
            groups = (data.train, [data.dev] if data.dev else [], data.test, data.retain)
            found = [
                [self._rows(read_corpus(p, data.columns, data.channel)) for p in group] for group in groups
            ]
            aim = target and self._rows(read_unlabelled(Path(target), data.columns, data.channel))
            general = [self._rows(read_unlabelled(Path(p), data.columns, data.channel)) for p in data.replay]
            self._known[asked] = json_digest([found, aim, *general])
        return self._known[asked]

    def _rows(self, corpus: Corpus) -> str:
        digest = hashlib.sha256()
        for row in corpus.utterances:
            place = [self._sound(row.audio), row.embedded, row.offset_s, row.duration_s, row.channel]
            facts = [row.id, *place, row.text, row.speaker, row.language, dict(row.tags)]
            digest.update(json.dumps(facts, sort_keys=True, default=str).encode())
        return digest.hexdigest()
