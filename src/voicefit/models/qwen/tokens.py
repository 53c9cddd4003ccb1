"""Qwen3-ASR's prompt, and its reply: `language English<asr_text>` (the tag), the text, `<|im_end|>`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jinja2 import TemplateError
from torch import Tensor
from transformers.models.qwen3_asr.processing_qwen3_asr import LANGUAGE_CODE_TO_NAME

from voicefit.models.languages import require_language
from voicefit.text import is_unspaced

LANGUAGES = sorted(LANGUAGE_CODE_TO_NAME)
_CONTEXT = "<context>"  # marks where the chat template puts a system message


class QwenTokens:
    def __init__(self, processor: Any, vocabulary_size: int, base: str) -> None:
        tokenizer = processor.tokenizer
        self._backend, self._base = tokenizer.backend_tokenizer, base
        ids: dict[str, int] = tokenizer.get_vocab()
        self.end, self._other_end = ids["<|im_end|>"], ids["<|endoftext|>"]
        self._before_context, self._after_context, self.after_audio = (
            tokenizer.encode(part, add_special_tokens=False) for part in _prompt(processor)
        )
        self._tags = {code: [*self.encode(_heading(code)), ids["<asr_text>"]] for code in (*LANGUAGES, None)}
        self.tag_start = self.encode("language")  # what precedes the language's name
        self._unwritable = torch.ones(vocabulary_size, dtype=torch.bool)  # some rows stand for no token
        self._unwritable[[*(set(ids.values()) - set(tokenizer.added_tokens_decoder)), self.end]] = False

    def encode(self, text: str) -> list[int]:
        """Control tokens typed in the text stay text, even `<asr_text>`, which is not marked as special."""
        pieces = self._backend.pre_tokenizer.pre_tokenize_str(self._backend.normalizer.normalize_str(text))
        return [token.id for piece, _ in pieces for token in self._backend.model.tokenize(piece)]

    def before_audio(self, context: Sequence[int]) -> list[int]:
        """`context` is what the user says of the clip, such as its names. It goes in as the system message."""
        return [*self._before_context, *context, *self._after_context]

    def encode_later_word(self, word: str) -> list[int]:
        return self.encode(word if is_unspaced(word) else f" {word}")

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._backend.decode(list(tokens)))

    def tag(self, language: str | None) -> list[int]:
        """None gives `language None`, which the base writes when it hears no speech."""
        return self._tags[None if language is None else self.code(language)]

    def code(self, language: str) -> str:
        """As Qwen3-ASR spells it."""
        return require_language(LANGUAGES, language, self._base)

    def name(self, language: str | None) -> list[int]:
        """The tag, after `tag_start`."""
        return self.tag(language)[len(self.tag_start) :]

    def reply(self, text: str, language: str | None) -> tuple[list[int], int]:
        """The tokens after the prompt, and how many of the last of them are labels.

        Silence is in no language. It teaches only to end at once, also when a language is imposed.
        """
        tokens = [*self.tag(language), *self.encode(text), self.end]
        return tokens, len(tokens) if text or language is None else 1

    def writable(self, logits: Tensor) -> Tensor:
        """Leaves the logits (rows, tokens) of text, and one end that stands for both of the base's."""
        allowed = logits.masked_fill(self._unwritable, -math.inf)
        allowed[:, self.end] = logits[:, [self.end, self._other_end]].amax(-1)
        return allowed


def _heading(language: str | None) -> str:
    return f"language {LANGUAGE_CODE_TO_NAME[language] if language else None}"


def _prompt(processor: Any) -> list[str]:
    """The text before the system message, between that and the audio, and after, from the base's chat template."""
    try:
        (request,) = processor.apply_transcription_request(np.zeros(1), "en", _CONTEXT, tokenize=False)
    except TemplateError as error:
        raise ValueError(f"its chat template is damaged ({error}).") from error
    prompt, tag, rest = request.rpartition(f"{_heading('en')}<asr_text>")
    if not tag or rest or prompt.count(processor.audio_token) != 1 or prompt.count(_CONTEXT) != 1:
        raise ValueError("its chat template does not ask for a transcript of one clip.")
    return list(prompt.replace(_CONTEXT, processor.audio_token).split(processor.audio_token))
