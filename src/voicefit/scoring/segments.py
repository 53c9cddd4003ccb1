"""Scoring timed text against timed text, where the two sides cut a recording in different places."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from voicefit.corpus import Utterance
from voicefit.corpus.folders import loose, without_suffix
from voicefit.corpus.leaks import speaker_of
from voicefit.errors import VoicefitError, some
from voicefit.scoring.alignment import align
from voicefit.scoring.transcripts import Transcripts
from voicefit.text import join_texts, sentence_key, split_words

_NAME_RECORDINGS = (".stm", ".json", ".jsonl")


def are_segments(transcripts: Transcripts) -> bool:
    return all(row.is_span for row in transcripts.rows)


def dealt_to_segments(heard: Transcripts, said: Transcripts) -> dict[str, str]:
    """The words heard, by the reference's ids. Those of a track are joined, aligned, and cut where it is cut.

    A track is one channel of a recording, and one speaker in it if both sides name the same speakers.
    """
    # Subtitles and the like name no recording, so ref.srt and hyp.srt are of the same one.
    is_one = all(len({row.audio for row in side.rows}) == 1 for side in (heard, said)) and any(
        side.path.suffix.lower() not in _NAME_RECORDINGS for side in (heard, said)
    )
    by_channel = all(any(row.channel is not None for row in side.rows) for side in (heard, said))
    by_speaker = {speaker_of(row) for row in heard.rows} == {speaker_of(row) for row in said.rows}

    def source(row: Utterance) -> tuple[str, int | None]:
        return "" if is_one else loose(without_suffix(row.audio.name)), row.channel if by_channel else None

    ignored = _tracks(said.ignored, source)
    scored = [
        row
        for row in heard.rows
        if not any(_holds_middle(each, row) for each in ignored.get(source(row), ()))
    ]
    if extra := sorted({source(row)[0] for row in scored} - {source(row)[0] for row in said.rows}):
        raise VoicefitError(
            f"{heard.path} has words for {some(extra)}, which {said.path} lacks. Use the same recording names in both."
        )
    references, hypotheses = (
        _tracks(rows, lambda row: (source(row), by_speaker and speaker_of(row)))
        for rows in (said.rows, scored)
    )
    if (
        hypotheses.keys() - references.keys()
    ):  # a speaker, or a channel, is heard in a recording that they are not in
        references, hypotheses = (_tracks(rows, lambda row: source(row)[0]) for rows in (said.rows, scored))
    texts: dict[str, str] = {}
    for track, segments in references.items():
        texts |= _dealt(
            {row.id: said.texts[row.id] for row in segments},
            join_texts(heard.texts[row.id] for row in hypotheses.get(track, ())),
        )
    return texts


def _tracks(
    rows: Sequence[Utterance], key: Callable[[Utterance], Hashable]
) -> dict[Hashable, list[Utterance]]:
    tracks = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.offset_s):
        tracks[key(row)].append(row)
    return tracks


def _holds_middle(span: Utterance, row: Utterance) -> bool:
    return span.offset_s <= (row.offset_s + row.end_s) / 2 < span.end_s


def _dealt(segments: dict[str, str], heard: str) -> dict[str, str]:
    said = [(id, word) for id, text in segments.items() for word in split_words(text)]
    words = split_words(heard)
    path = align([sentence_key(word) for _, word in said], [sentence_key(word) for word in words]).path
    dealt: dict[str, list[str]] = {id: [] for id in segments}
    ids, left, id = (id for id, _ in said), iter(words), next(iter(segments))
    for step in path:
        id = id if step == "I" else next(ids)
        if step != "D":
            dealt[id].append(next(left))
    return {id: join_texts(own) for id, own in dealt.items()}
