"""Whisper's text and control tokens. Their ids differ between sizes, so all are read from the base."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

from tokenizers import Tokenizer
from tokenizers.pre_tokenizers import ByteLevel

from voicefit.models.checkpoints import Checkpoint
from voicefit.models.languages import require_language
from voicefit.models.weights import quietly
from voicefit.text.languages import spelling_in

_WORDS = ByteLevel(add_prefix_space=False)


def read_tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    if (path := checkpoint.folder / "tokenizer.json").is_file():
        try:
            return Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises nothing narrower
            raise ValueError(f"{path.name}: {error}") from error
    from transformers import WhisperTokenizer  # an older base has only the parts of one

    with quietly():
        return cast(Tokenizer, WhisperTokenizer.from_pretrained(checkpoint.folder).backend_tokenizer)


class WhisperTokens:
    def __init__(self, tokenizer: Tokenizer, generation: Any, config: Any, base: str) -> None:
        self._backend, self._base = tokenizer, base
        ids: dict[str, int] = {
            token.content: id_ for id_, token in tokenizer.get_added_tokens_decoder().items()
        }
        self.end, self.start = ids["<|endoftext|>"], ids["<|startoftranscript|>"]
        self._previous = ids["<|startofprev|>"]
        self.no_speech = ids.get("<|nospeech|>") or ids["<|nocaptions|>"]
        self._no_timestamps, self._transcribe = ids["<|notimestamps|>"], ids["<|transcribe|>"]
        self._translate = ids["<|translate|>"]
        self.multilingual: bool = getattr(generation, "is_multilingual", config.vocab_size != 51864)
        tags = {name[2:-2]: id_ for name, id_ in ids.items() if self.start < id_ < self._translate}
        self.languages = dict(sorted(tags.items())) if self.multilingual else {"en": tags["en"]}
        # Symbols that the base is kept from writing, since its training data used them for non-speech.
        suppressed = getattr(generation, "suppress_tokens", None) or ()
        self.symbols = {str(tokenizer.id_to_token(id_)): id_ for id_ in suppressed if id_ < self.end}
        self.blank = self.encode("", space=True)[0]
        self.room: int = config.max_target_positions - len(self.prompt(None))  # for a text
        # Whisper was trained with up to half of its positions for earlier text.
        self.context_room: int = config.max_target_positions // 2 - 1

    def encode(self, text: str, space: bool = False) -> list[int]:
        """As the model writes it, after a space. Control tokens typed in the text stay text."""
        pieces = _WORDS.pre_tokenize_str(f" {text}" if text or space else "")
        return [token.id for piece, _ in pieces for token in self._backend.model.tokenize(piece)]

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._backend.decode(list(tokens)))

    def symbols_in(self, texts: Iterable[str]) -> tuple[str, ...]:
        used = {token for text in texts for token in self.encode(text)}
        return tuple(symbol for symbol, id_ in self.symbols.items() if id_ in used)

    def context(self, text: str) -> list[int]:
        """What goes before the prompt to say that `text` came before the clip: as much of its end as fits."""
        return [self._previous, *self.encode(text)[-self.context_room :]] if text else []

    def code(self, language: str) -> str:
        """As Whisper spells it."""
        return require_language(self.languages, language, self._base)

    def prompt(self, language: str | None, translate: bool = False) -> list[int]:
        tag = self.languages[self.code(language or "en")]
        if not self.multilingual:
            return [self.start, self._no_timestamps]
        return [self.start, tag, self._translate if translate else self._transcribe, self._no_timestamps]

    def own_language(self, checkpoint: Checkpoint) -> str | None:
        """The one that a tuned base is set to write. From its files, since loading drops the older settings."""
        generation = checkpoint.generation_config
        if isinstance(named := generation.get("language"), str):  # "dutch", "nl" or "<|nl|>"
            name = named.lower().strip("<|>")
            if name in self.languages:
                return name
            from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

            return spelling_in(self.languages, TO_LANGUAGE_CODE.get(name, name))
        codes = {id_: code for code, id_ in self.languages.items()}
        if generation.get("task"):  # Transformers then passes over the older setting
            return None
        if not (forced := generation.get("forced_decoder_ids")):
            forced = checkpoint.config.get("forced_decoder_ids") or ()
            del codes[self.languages["en"]]  # OpenAI's config.json forces English in every multilingual base
        return next((codes[id_] for _, id_ in forced if id_ in codes), None)
