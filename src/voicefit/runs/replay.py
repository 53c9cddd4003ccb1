"""General speech on which training reminds the model of what it knew: the user's own, or the built-in."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from voicefit.corpus import Clip, load_audio, read_corpus, require_clean
from voicefit.errors import VoicefitError
from voicefit.models import DecodeOptions, SpeechModel
from voicefit.progress import Progress, describe_duration
from voicefit.recipe import Recipe, defaults
from voicefit.runs.hypotheses import recognise_with_base
from voicefit.runs.sets import DataSet, RunData, random_part

_LANGUAGE_CLIPS = 5
_BUILT_IN = Path(__file__).parents[1] / "replay_corpus" / "replay.jsonl"


def with_replay(
    data: RunData, base: SpeechModel, recipe: Recipe, epochs: int, progress: Progress, work: Path
) -> RunData:
    """The base transcribes the user's speech: only as much as training will get through."""
    if data.replay is None:
        return _with_built_in(data, base, recipe) if recipe.replay_share else data
    wanted_s = recipe.replay_share * epochs * data.train.duration_s + base.max_clip_s
    part = _with_language(random_part(data.replay, wanted_s, recipe.seed), base)
    heard = recognise_with_base(base, part, progress, work)
    rows = [
        replace(row, text=text)
        for row in part.utterances
        if (text := heard[row.id].text)
        and not heard[row.id].has_flag("loop")
        and not base.label_fault(text, row.language, row.duration_s)
    ]
    if not rows:
        raise VoicefitError(
            "The base hears no words in the audio to replay. Give speech that it recognises well."
        )
    labelled = replace(part, utterances=tuple(rows))
    note = (
        f"Training replays {describe_duration(labelled.duration_s)} of the {describe_duration(data.replay.duration_s)} "
        "of general speech, with the base's own transcripts."
    )
    if dropped := len(part.utterances) - len(rows):
        note += f" It leaves out {dropped:,} clips in which the base heard nothing, or looped."
    return replace(data, replay=labelled, notes=(*data.notes, note))


def _with_built_in(data: RunData, base: SpeechModel, recipe: Recipe) -> RunData:
    rows = []
    if defaults.replays_built_in(recipe, base.family, data.language):
        # They come with the package, so their stated durations are true and their ids tell them apart.
        stated = require_clean(read_corpus(_BUILT_IN))
        clips = (Clip.of(row, row.duration_s, row.id) for row in stated if row.duration_s)
        rows = [clip for clip in clips if not base.label_fault(clip.label, clip.language, clip.duration_s)]
    if not rows:
        if recipe.replay_share != Recipe().replay_share:
            raise VoicefitError(
                "replay_share needs general speech, and the built-in speech is only for Whisper in English. "
                "Give --replay, or leave it out."
            )
        return data
    replay = DataSet("replay", "replay", tuple(rows))
    note = "Training also replays voicefit's synthetic general speech, so that the model forgets less."
    return replace(data, replay=replay, replay_is_synthetic=True, notes=(*data.notes, note))


def _with_language(part: DataSet, base: SpeechModel) -> DataSet:
    """Rows that name none take the one that the base hears most. It need not be the training data's."""
    if not (unnamed := [row for row in part.utterances if not row.language]):
        return part
    heard = base.decode([load_audio(row) for row in unnamed[:_LANGUAGE_CLIPS]], DecodeOptions())
    ((language, _),) = Counter(each.language for each in heard).most_common(1)
    return replace(
        part, utterances=tuple(replace(r, language=r.language or language) for r in part.utterances)
    )
