"""From what a caller asks for to options that a model is known to honour."""

from collections.abc import Sequence

from voicefit.corpus import asked_language
from voicefit.errors import VoicefitError
from voicefit.models import DecodeOptions, SpeechModel

MAX_BEAM_SIZE, MAX_WORDS = 16, 1000


def checked_options(
    model: SpeechModel,
    language: str | None = None,
    beam_size: int | None = None,
    words: Sequence[str] = (),
    word_times: bool = False,
    prompt: str = "",
    temperature: float = 0.0,
) -> DecodeOptions:
    """A `language` or `beam_size` of None is the model's default. "auto", or no default, detects the language."""
    if temperature:
        beam_size = 1  # a text is either drawn by chance or searched for
    elif beam_size is None:
        beam_size = model.default_beam_size
    if not 1 <= beam_size <= MAX_BEAM_SIZE:
        raise VoicefitError(f"A beam of {beam_size} is out of range. Choose 1 (greedy) to {MAX_BEAM_SIZE}.")
    if isinstance(words, str) or len(words) > MAX_WORDS:
        raise VoicefitError(f"Give the words to favour as a list of at most {MAX_WORDS}.")
    if prompt.strip() and not model.takes_prompt:
        raise VoicefitError(
            f"Only Whisper reads a prompt, and {model.identity.name} is not one. Leave it out, or give its "
            "names and terms as words to favour."
        )
    code = model.language if language is None else asked_language(language)
    favoured = tuple(word.strip() for word in words if word.strip())
    options = DecodeOptions(
        code, beam_size, favoured, word_times, prompt=prompt.strip(), temperature=temperature
    )
    model.check_options(options)
    return options
