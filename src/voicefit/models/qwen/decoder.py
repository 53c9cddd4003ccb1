"""Running the language model over one clip's reply, a few tokens at a time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache


class Reply:
    """A reply as far as it is written. It is one row until `step` makes a row of each hypothesis."""

    def __init__(self, network: Any, prompt: Tensor) -> None:
        """`prompt` holds embeddings: (tokens, width)."""
        self._decoder, self._head, self._device = network.model.language_model, network.lm_head, prompt.device
        self._cache = DynamicCache(config=self._decoder.config)
        self.logits = self._logits(self._run(prompt[None])[:, -1])  # of the next token: (rows, tokens)

    def extend(self, tokens: Sequence[int]) -> None:
        self.logits = self._logits(self._feed([tokens])[:, -1])

    def log_probability(self, tokens: Sequence[int]) -> float:
        """That these tokens, at least two, come next. The reply stays as it was."""
        logits = torch.cat([self.logits, self._logits(self._feed([tokens[:-1]])[0])])
        self._cache.crop(1 - len(tokens))
        return float(logits.log_softmax(-1)[range(len(tokens)), list(tokens)].sum())

    def step(self, parents: Sequence[int], tokens: Sequence[int]) -> Tensor:
        """Row `i` becomes row `parents[i]` continued by `tokens[i]`."""
        if list(parents) != list(range(len(self.logits))):
            self._cache.batch_select_indices(torch.tensor(parents, device=self._device))
        self.logits = self._logits(self._feed([[token] for token in tokens])[:, -1])
        return self.logits

    def _feed(self, tokens: Sequence[Sequence[int]]) -> Tensor:
        return self._run(self._decoder.embed_tokens(torch.tensor(tokens, device=self._device)).float())

    def _run(self, embeddings: Tensor) -> Tensor:
        output = self._decoder(inputs_embeds=embeddings, cache=self._cache, use_cache=True)
        hidden: Tensor = output.last_hidden_state
        return hidden

    def _logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self._head(hidden)
        return logits.float().cpu()
