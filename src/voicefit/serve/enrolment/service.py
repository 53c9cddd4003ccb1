"""Enrolment's settings and parts, and what the page is told about a person."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any

from voicefit.audio.turns import DEFAULT_PAUSE_S
from voicefit.corpus import asked_language
from voicefit.models import DecodeOptions
from voicefit.recipe import Recipe, load_recipe
from voicefit.runs.start import Start
from voicefit.serve.context import Context, Preferences
from voicefit.serve.enrolment import versions
from voicefit.serve.enrolment.held_out import sentence_keys
from voicefit.serve.enrolment.importing import Importer
from voicefit.serve.enrolment.model_files import ModelFiles
from voicefit.serve.enrolment.options import EnrolmentOptions
from voicefit.serve.enrolment.people import People
from voicefit.serve.enrolment.prompts import STARTER, STARTER_LANGUAGE, read_prompts, sentence_key
from voicefit.serve.enrolment.records import Profile, PromptList
from voicefit.serve.enrolment.speaker import Speaker
from voicefit.serve.enrolment.trainer import Trainer
from voicefit.serve.enrolment.words import checked_words
from voicefit.serve.errors import ApiError

OWN_PROMPTS = "own"
_log = logging.getLogger(__name__)


class Enrolment:
    def __init__(self, context: Context, options: EnrolmentOptions) -> None:
        self.context, recipe = context, _recipe(context, options)
        asked = self.checked_language(options.language or recipe.language)
        # Each list with its language, the first that suits a person being theirs.
        self._lists: list[tuple[PromptList, str | None]] = [
            (PromptList(source="starter", sentences=read_prompts(STARTER)), STARTER_LANGUAGE)
        ]
        if options.prompts:
            given = PromptList(source=str(options.prompts.resolve()), sentences=read_prompts(options.prompts))
            self._lists.insert(0, (given, asked))
        self.language = asked if options.language or recipe.language else self._lists[0][1]
        self.people, self.trainer, self.importer = People(context), Trainer(context, recipe), Importer()
        self.model_files = ModelFiles(context)
        self.decoding = asyncio.Semaphore(2)  # a take is decoded whole, so this bounds the memory

    def start(self) -> None:
        self.people.recover(self._bring_up_to_date)
        self.trainer.start(self.people.whole())
        self.model_files.start(self.people.all())

    def stop(self) -> None:
        self.importer.stop()
        self.trainer.stop()
        self.model_files.stop()

    def add(self, name: str, language: str | None, group: str | None, adopt: bool) -> Speaker:
        library = self.context.library
        if group is not None:
            self._check_group(group)
            if library.enrolment_folder(group) == library.enrolment_folder(name):
                raise ApiError(400, "That is the group's name. Choose another for the person.", param="name")
        elif not self.context.engine.base.can_decode and library.live(name) is None:
            reason = "This base writes no text, so a training would have nothing to be compared with."
            raise ApiError(400, f"{reason} Choose a group's adapter to start from.")
        speaker = self.people.add(Profile(name=name, language=self.checked_language(language)), adopt)
        self._bring_up_to_date(speaker)
        if group is not None:
            self.set_group(speaker, group)
        return speaker

    def delete(self, speaker: Speaker) -> None:
        with speaker.held():
            self.importer.discard(speaker)
            self.model_files.discard(speaker)
            self.people.delete(speaker, self.trainer.cancel)

    def checked_language(self, name: str | None) -> str | None:
        """Refused now if the base lacks it, and not after an hour of reading."""
        if code := asked_language(name):
            self.context.engine.base.check_options(DecodeOptions(code))
        return code

    def set_language(self, speaker: Speaker, code: str | None) -> None:
        """Prompts that came from the server follow the language: reading another would teach the wrong one."""
        with speaker.held():
            if code != speaker.profile.language:
                speaker.update(language=code)
                if speaker.prompts is None or speaker.prompts.source != OWN_PROMPTS:
                    speaker.set_prompts(self.server_prompts(code))

    def set_group(self, speaker: Speaker, group: str | None) -> None:
        with speaker.held():
            if group is not None:
                self._check_group(group)
                versions.join_group(speaker, self.context.library, group)
            speaker.update(start_from=group)

    def server_prompts(self, language: str | None) -> PromptList | None:
        suited = (each for each, code in self._lists if code is None or language in (None, code))
        return next(suited, None)

    def set_words(self, speaker: Speaker, words: Sequence[str]) -> None:
        kept = checked_words(words)
        if new := [word for word in kept if word not in speaker.profile.words]:
            self.context.engine.check_words(speaker.name, new)
        speaker.update(words=kept)

    def preferences_of(self, name: str) -> Preferences:
        if (speaker := self.people.find(name)) is None:
            return Preferences()
        if speaker.damage:  # their adapter still works
            _log.error("Transcribing without a person's words: %s", speaker.damage)
        return Preferences(speaker.profile.language, speaker.profile.words, speaker.profile.pause_s)

    def summary(self, speaker: Speaker) -> dict[str, Any]:
        """A row of the operator's list."""
        with speaker.held():
            takes, profile, result = speaker.takes, speaker.profile, speaker.result
            live, prompts = self.context.library.live(speaker.name), speaker.prompts
            read, skipped = sentence_keys(takes), set(map(sentence_key, profile.skipped))
            unread = [
                text for text in (prompts.sentences if prompts else ()) if sentence_key(text) not in read
            ]
            left = [text for text in unread if sentence_key(text) not in skipped]
            return {
                "name": speaker.name,
                "language": profile.language,
                "consent": profile.consent,
                "recordings": len(takes),
                "duration_s": round(sum(take.duration_s for take in takes), 3),
                "last_recorded": takes[-1].at if takes else None,
                "prompts": len(prompts.sentences) if prompts else 0,
                "own_prompts": prompts is not None and prompts.source == OWN_PROMPTS,
                "prompt": left[0] if left else None,
                "prompts_left": len(left),
                "prompts_skipped": len(unread) - len(left),
                "sentences_missing": speaker.division.missing,
                "start_from": profile.start_from,
                "version": live.number if live else None,
                "versions": versions.describe_versions(speaker, self.context.library),
                "training": self.trainer.status(speaker),
                "failure": result.error if result else None,
                "import": self.importer.status(speaker),
            }

    def describe(self, speaker: Speaker) -> dict[str, Any]:
        with speaker.held():
            summary, result = self.summary(speaker), speaker.result
            return summary | {
                "model": speaker.name if summary["version"] else self.context.base_id,
                "words": speaker.profile.words,
                "pause_s": speaker.profile.pause_s or DEFAULT_PAUSE_S,
                "revision": speaker.revision,
                "model_file": self.model_files.status(speaker),
                "nothing_new": self.trainer.has_trained(speaker),
                "result": result and result.model_dump(exclude={"format_version", "inputs", "rival"}),
            }

    def _check_group(self, group: str) -> None:
        """Not every method can be trained further."""
        recipe = Recipe(base=self.context.base, device=self.context.device)
        Start.continuing(recipe, versions.group_version(self.context.library, group).folder)

    def _bring_up_to_date(self, speaker: Speaker) -> None:
        """A person keeps their list, and follows changes to its file. One with none gets the server's."""
        own, offered = speaker.prompts, self.server_prompts(speaker.profile.language)
        if offered and offered != own and (own is None or own.source == offered.source):
            speaker.set_prompts(offered)
        versions.note_last_result(speaker, self.context.library)


def _recipe(context: Context, options: EnrolmentOptions) -> Recipe:
    """Adapters must fit the server's base, whichever one a recipe names."""
    own = load_recipe(options.recipe).model_fields_set
    machine = {"device": context.device, "precision": context.precision}
    settings = {key: value for key, value in machine.items() if key not in own}
    recipe = load_recipe(options.recipe, {**settings, "base": context.base})
    Start.of(recipe)  # refused now, and not after an hour of reading
    return recipe
