"""Whisper's text and control tokens. Their ids differ between sizes, so all are read from the base."""

from collections.abc import Iterable, Sequence
from typing import Any

from voicefit.errors import VoicefitError


class Tokens:
    def __init__(self, tokenizer: Any, generation: Any, config: Any, base: str) -> None:
        self._backend, self._base = tokenizer.backend_tokenizer, base
        ids: dict[str, int] = tokenizer.get_vocab()
        self.end, self.start = ids["<|endoftext|>"], ids["<|startoftranscript|>"]
        self._previous = ids["<|startofprev|>"]
        self.no_speech = ids.get("<|nospeech|>") or ids["<|nocaptions|>"]
        self._no_timestamps, self._transcribe = ids["<|notimestamps|>"], ids["<|transcribe|>"]
        self.multilingual: bool = getattr(generation, "is_multilingual", config.vocab_size != 51864)
        tags = {name[2:-2]: id_ for name, id_ in ids.items() if self.start < id_ < ids["<|translate|>"]}
        self.languages = dict(sorted(tags.items())) if self.multilingual else {"en": tags["en"]}
        # Symbols that the base is kept from writing, since its training data used them for non-speech.
        self.symbols = {
            self._backend.id_to_token(id_): id_ for id_ in generation.suppress_tokens or () if id_ < self.end
        }
        self.blank = self.encode("", space=True)[0]
        self.room: int = config.max_target_positions - len(self.prompt(None))  # for a text
        # Whisper was trained with up to half of its positions for earlier text.
        self.context_room: int = config.max_target_positions // 2 - 1

    def encode(self, text: str, space: bool = False) -> list[int]:
        """As the model writes it, after a space. Control tokens typed in the text stay text."""
        pieces = self._backend.pre_tokenizer.pre_tokenize_str(f" {text}" if text or space else "")
        return [token.id for piece, _ in pieces for token in self._backend.model.tokenize(piece)]

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._backend.decode(list(tokens)))

    def symbols_in(self, texts: Iterable[str]) -> tuple[str, ...]:
        used = {token for text in texts for token in self.encode(text)}
        return tuple(symbol for symbol, id_ in self.symbols.items() if id_ in used)

    def context(self, text: str) -> list[int]:
        """What goes before the prompt to say that `text` came before the clip: as much of its end as fits."""
        return [self._previous, *self.encode(text)[-self.context_room :]] if text else []

    def prompt(self, language: str | None) -> list[int]:
        if language is not None and language not in self.languages:
            raise VoicefitError(
                f"The base {self._base} does not know the language {language!r}. Choose another base, or give "
                f"--language with the nearest that it knows: {', '.join(self.languages)}."
            )
        if not self.multilingual:
            return [self.start, self._no_timestamps]
        return [self.start, self.languages[language or "en"], self._transcribe, self._no_timestamps]
