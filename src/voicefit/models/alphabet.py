"""The symbols that a CTC or transducer head writes, and fitting transcripts to them."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import regex

from voicefit.errors import VoicefitError, some
from voicefit.text.normalize import lower_case

WORD_START = "▁"  # a space, as SentencePiece spells it
_CONTROL = regex.compile(r"<.+>|\[.+\]")  # <unk>, [PAD], <|en|>
_INVISIBLE = regex.compile(r"[\p{Cf}--[\u200c\u200d]]", regex.V1)  # the two joiners are spelling
# Signs that are spoken, and marks that are part of a word (don't, 3.5), count as letters.
_PUNCTUATION = regex.compile(
    r"(?!(?<=[\p{L}\p{M}])'\p{L}|(?<=\d)[.,:]\d)[[\p{P}<>]--[%‰&@§]]",
    regex.V1,
)
_APOSTROPHES = "’‘ʼ`´"


@dataclass(frozen=True)
class Alphabet:
    """One symbol for each row of a head. The blank, and control tokens such as <unk>, are empty strings."""

    own: tuple[str, ...]  # the base's
    blank: int
    added: tuple[str, ...] = ()  # characters in rows after those
    subwords: Any = None  # the `tokenizers.Tokenizer` of a base whose symbols are not single characters

    @classmethod
    def of_tokenizer(cls, tokenizer: Any, rows: int, blank: int) -> "Alphabet":
        delimiter = getattr(tokenizer, "word_delimiter_token", None)
        symbols, special = [""] * rows, set(tokenizer.all_special_tokens)
        for token, row in tokenizer.get_vocab().items():
            if row >= rows or row == blank:
                continue
            if token == delimiter:
                symbols[row] = " "
            elif token not in special and not _CONTROL.fullmatch(token):
                shown = token.lower() if getattr(tokenizer, "do_lower_case", False) else token
                symbols[row] = shown.replace(WORD_START, " ")
        return cls(tuple(symbols), blank, subwords=getattr(tokenizer, "backend_tokenizer", None))

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        return self.own + self.added

    def extended(self, added: Sequence[str]) -> "Alphabet":
        return replace(self, added=tuple(added))

    def fit(self, text: str) -> str:
        """The text in the base's case, less the punctuation that it lacks. No letter or digit is lost."""
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).replace(WORD_START, " ")
        text = text.translate({ord(mark): "'" for mark in _APOSTROPHES if mark not in self._own_characters})
        gap = " " if " " in self._own_characters else ""
        text = _PUNCTUATION.sub(lambda mark: mark[0] if mark[0] in self._own_characters else gap, text)
        return " ".join(self._in_case(text).split())

    def missing(self, texts: Iterable[str]) -> tuple[str, ...]:
        """The characters that these texts need and the head has no row for."""
        return tuple(sorted({character for text in texts for character in self.fit(text)} - set(self._rows)))

    def encode(self, text: str) -> list[int]:
        text = self.fit(text)
        if missing := sorted(set(text) - self._rows.keys()):
            raise VoicefitError(
                f"The model cannot write {some([repr(character) for character in missing])}, "
                f"in the text that starts {text[:40]!r}. Correct the text, or adapt the model on such text."
            )
        if self.subwords is None:
            return [self._rows[character] for character in text]
        rows = []
        for word, _ in self.subwords.pre_tokenizer.pre_tokenize_str(text):
            for piece in self._pieces.findall(word):
                if piece in self.added:
                    rows.append(self._rows[piece])
                else:
                    rows += [token.id for token in self.subwords.model.tokenize(piece)]
        return rows

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {symbol: row for row, symbol in enumerate(self.symbols) if len(symbol) == 1}

    @cached_property
    def _own_characters(self) -> set[str]:
        return {symbol for symbol in self.own if len(symbol) == 1}

    @cached_property
    def _pieces(self) -> Any:
        """Cuts a word at each added character, which the base's tokenizer does not know."""
        added = "".join(map(regex.escape, self.added))
        return regex.compile(f"[^{added}]+|." if added else ".+")

    @cached_property
    def _in_case(self) -> Callable[[str], str]:
        upper = sum(character.isupper() for character in self._own_characters)
        lower = sum(character.islower() for character in self._own_characters)
        if upper > 2 * lower:
            return lambda text: "".join(map(_capital, lower_case(text)))
        if 2 * upper <= lower:
            turkish = "ı" in self._rows
            return lambda text: lower_case(text.replace("I", "ı") if turkish else text)
        return lambda text: "".join(map(self._known_case, text))

    def _known_case(self, character: str) -> str:
        own = self._own_characters
        return character.swapcase() if character not in own and character.swapcase() in own else character


NO_LETTERS = Alphabet(("", " "), blank=0)  # of a model that has no head yet


def _capital(letter: str) -> str:
    """Only where that loses nothing: ß is not SS, and ı is not the I of i."""
    return letter.upper() if letter.upper().lower() == letter else letter
