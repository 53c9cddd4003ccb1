"""A person's versions: where each came from, and which is in use."""

from pathlib import Path
from typing import Any

from voicefit.errors import VoicefitError
from voicefit.serve.enrolment.job import adapter_digest
from voicefit.serve.enrolment.records import VersionNote, VersionNotes, write_record
from voicefit.serve.enrolment.speaker import Speaker
from voicefit.store.library import Library, Version
from voicefit.store.records import read_record


def describe_versions(speaker: Speaker, library: Library) -> list[dict[str, Any]]:
    """Oldest first. One that was added from outside has an empty note."""
    notes = _notes(speaker)
    return [
        {"version": each.number, "created": each.created} | notes.get(each.digest, VersionNote()).model_dump()
        for each in library.versions(speaker.name)
    ]


def keep_version(speaker: Speaker, library: Library, adapter: Path, note: VersionNote) -> Version:
    """Adds it without putting it to use. Safe to repeat: the same adapter is kept once."""
    digest = adapter_digest(adapter)
    with speaker.held():
        _write_note(speaker, digest, note)
        if all(each.digest != digest for each in library.versions(speaker.name)):
            library.add(speaker.name, adapter, live=False)
        return next(each for each in library.versions(speaker.name) if each.digest == digest)


def note_last_result(speaker: Speaker, library: Library) -> None:
    """Format 1 kept no notes, but its last result tells of the version that it made."""
    result = speaker.result
    if result and result.comparison and result.version and not speaker.notes_file.exists():
        for version in library.versions(speaker.name):
            if version.digest == result.rival:
                _write_note(speaker, version.digest, VersionNote(scores=result.comparison.scores))


def group_names(library: Library) -> list[str]:
    """An enrolled person's adapter is left out: they agreed to its use for themselves alone."""
    return [each.name for each in library.all_live() if not library.enrolment_folder(each.name).exists()]


def group_version(library: Library, group: str) -> Version:
    if group in group_names(library) and (version := library.live(group)):
        return version
    raise VoicefitError(
        f"The store has no group's adapter named {group[:64]!r}. Add one with `voicefit adapters add`, under a "
        "name that is not an enrolled person's."
    )


def join_group(speaker: Speaker, library: Library, group: str) -> Version:
    """Copies the group's adapter in as one of their versions. It is put to use if they had none."""
    with speaker.held():
        had_none = not library.versions(speaker.name)
        copy = keep_version(speaker, library, group_version(library, group).folder, VersionNote(group=group))
        if had_none:
            library.choose(speaker.name, copy.number)
        return copy


def starting_version(speaker: Speaker, library: Library) -> Version | None:
    """Their own copy of the group's adapter, so that a change to the group's cannot disturb a training."""
    if (group := speaker.profile.start_from) is None:
        return None
    digests = {digest for digest, note in _notes(speaker).items() if note.group == group}
    copies = [each for each in library.versions(speaker.name) if each.digest in digests]
    return copies[-1] if copies else join_group(speaker, library, group)


def _notes(speaker: Speaker) -> dict[str, VersionNote]:
    return (read_record(speaker.notes_file, VersionNotes) or VersionNotes()).notes


def _write_note(speaker: Speaker, digest: str, note: VersionNote) -> None:
    write_record(speaker.notes_file, VersionNotes(notes=_notes(speaker) | {digest: note}))
