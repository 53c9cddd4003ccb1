"""Enrolment's settings and parts, and what the page is told about a person."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any

from voicefit.corpus import asked_language
from voicefit.errors import VoicefitError
from voicefit.models import DecodeOptions
from voicefit.recipe import Recipe, load_recipe
from voicefit.runs.start import Start
from voicefit.serve.context import Context
from voicefit.serve.enrolment.held_out import divide
from voicefit.serve.enrolment.options import EnrolmentOptions
from voicefit.serve.enrolment.people import People
from voicefit.serve.enrolment.prompts import STARTER, STARTER_LANGUAGE, read_prompts, sentence_key
from voicefit.serve.enrolment.speaker import Speaker, checked_words
from voicefit.serve.enrolment.trainer import Trainer

_log = logging.getLogger(__name__)


class Enrolment:
    def __init__(self, context: Context, options: EnrolmentOptions) -> None:
        self.context, self.prompts = context, read_prompts(options.prompts or STARTER)
        recipe = _recipe(context, options)
        asked = self.checked_language(options.language or recipe.language)
        self.prompts_language = asked if options.prompts else STARTER_LANGUAGE
        self.language = asked if options.language or recipe.language else self.prompts_language
        self.people = People(context)
        self.trainer = Trainer(self.people, context, recipe)
        self.decoding = asyncio.Semaphore(2)  # a take is decoded whole, so this bounds the memory

    def start(self) -> None:
        self.people.recover()
        self.trainer.start()

    def stop(self) -> None:
        self.trainer.stop()

    def checked_language(self, name: str | None) -> str | None:
        """Refused now if the base lacks it, and not after an hour of reading."""
        if code := asked_language(name):
            self.context.engine.base.check_options(DecodeOptions(code))
        return code

    def set_words(self, speaker: Speaker, words: Sequence[str]) -> None:
        kept = checked_words(words)
        if new := [word for word in kept if word not in speaker.profile.words]:
            self.context.engine.check_words(speaker.name, new)
        speaker.update(words=kept)

    def words_for(self, name: str) -> Sequence[str]:
        try:
            speaker = self.people.find(name)
            return speaker.profile.words if speaker else ()
        except VoicefitError as error:  # their adapter still works
            _log.error("Transcribing without a person's words: %s", error)
            return ()

    def prompts_for(self, speaker: Speaker) -> tuple[str, ...]:
        """None in another language than theirs: reading those would teach the wrong one."""
        known = {self.prompts_language, speaker.profile.language} - {None}
        return self.prompts if len(known) < 2 else ()

    def summary(self, speaker: Speaker) -> dict[str, Any]:
        takes, live = speaker.takes, self.context.library.live(speaker.name)
        return {
            "name": speaker.name,
            "language": speaker.profile.language,
            "consent": speaker.profile.consent,
            "recordings": len(takes),
            "duration_s": round(sum(take.duration_s for take in takes), 3),
            "prompts": len(self.prompts_for(speaker)),
            "version": live.number if live else None,
            "training": self.trainer.status(speaker),
        }

    def describe(self, speaker: Speaker) -> dict[str, Any]:
        with speaker.held():
            summary, takes, skipped = self.summary(speaker), speaker.takes, set(speaker.profile.skipped)
            result, sides = speaker.result, speaker.sides
        read = {sentence_key(take.text) for take in takes}
        unread = [text for text in self.prompts_for(speaker) if sentence_key(text) not in read]
        left = [text for text in unread if sentence_key(text) not in skipped]
        return summary | {
            "model": speaker.name if summary["version"] else self.context.base,
            "prompt": left[0] if left else None,
            "prompts_left": len(left),
            "prompts_skipped": len(unread) - len(left),
            "sentences_missing": divide(takes, sides).missing,
            "words": speaker.profile.words,
            "result": result and result.model_dump(exclude={"format_version", "inputs", "rival"}),
        }


def _recipe(context: Context, options: EnrolmentOptions) -> Recipe:
    """Adapters must fit the server's base, whichever one a recipe names."""
    own = load_recipe(options.recipe).model_fields_set
    machine = {"device": context.device, "precision": context.precision}
    settings = {key: value for key, value in machine.items() if key not in own}
    recipe = load_recipe(options.recipe, {**settings, "base": context.base})
    Start.of(recipe)  # refused now, and not after an hour of reading
    if recipe.replay_share != Recipe().replay_share:
        raise VoicefitError("Enrolment replays no general speech. Leave replay_share out of its recipe.")
    return recipe
