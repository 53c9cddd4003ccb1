"""Putting the texts of successive clips together."""

from collections.abc import Iterable

from voicefit.text.scripts import is_unspaced


def join_texts(texts: Iterable[str]) -> str:
    """With a space between them, except where both are in an unspaced script."""
    pieces: list[str] = []
    for text in filter(None, texts):
        glued = not pieces or (is_unspaced(pieces[-1][-8:]) and is_unspaced(text[:8]))
        pieces.append(text if glued else f" {text}")
    return "".join(pieces)
