"""The languages that a base knows."""

from collections.abc import Collection

from voicefit.errors import VoicefitError
from voicefit.text.languages import spelling_in

# Of parakeet-tdt-0.6b-v3, whose files do not list them.
PARAKEET_LANGUAGES = frozenset(
    "bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk".split()  # noqa: SIM905
)


def require_language(known: Collection[str], language: str, base: str) -> str:
    """The base's own code for a language, which must be one of those `known` to it."""
    if (code := spelling_in(known, language)) is None:
        raise VoicefitError(
            f"The base {base} does not know the language {language!r}. Choose another base, or give "
            f"--language with the nearest that it knows: {', '.join(known)}."
        )
    return code
