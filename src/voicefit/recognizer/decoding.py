"""The one decode path: split at pauses, batch, decode, join."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, count, islice, pairwise, takewhile

import numpy as np

from voicefit.audio import Samples
from voicefit.audio.pauses import Piece, split_at_pauses
from voicefit.audio.slow_speech import join_slow_speech, shorten_pauses
from voicefit.corpus import Utterance, stream_utterance
from voicefit.models import DecodeOptions, Decoder
from voicefit.progress import Update, unreported
from voicefit.recognizer.parallel import parallel_map, worker_count
from voicefit.recognizer.pieces import decode_pieces
from voicefit.recognizer.transcript import Segment, Transcript

_CLIPS_AT_ONCE = 96  # for each worker: the more, the less of the time a batch is half empty
_SECONDS_AT_ONCE = 1200  # between the workers
_UNKNOWN_S = 12.0  # stands for a duration that is not stated
_FEW_PIECES = 8
_PAUSE_LEFT = 60  # frames, of silence, hiss or hum within a long recording's piece
_WORTH_WORKERS = 32  # clips or pieces; starting workers takes as long as decoding several
_WARM_UP_CLIPS = 2  # decoded first, so that the workers share the weights that this packs


def decode_recording(
    decoder: Decoder, blocks: Iterable[Samples], options: DecodeOptions, promptly: bool = False
) -> Iterator[Segment]:
    """Any length, holding about forty minutes of audio at a time. `promptly` takes less, for the same text.

    A segment with no text is the trace of a piece that was dropped.
    """
    return _decode_long(decoder, _pieces(decoder, blocks), options, promptly)


def decode_utterances(
    decoder: Decoder, utterances: Sequence[Utterance], options: DecodeOptions, update: Update = unreported
) -> Iterator[tuple[int, Transcript]]:
    """Each utterance's index and transcript, in the order that batches best. Its own language is used."""
    by_language: dict[str | None, list[int]] = {}
    for index in sorted(range(len(utterances)), key=lambda index: utterances[index].duration_s or 0):
        by_language.setdefault(utterances[index].language, []).append(index)
    for language in by_language:
        decoder.check_options(replace(options, language=language))

    def transcribe(indices: Sequence[int]) -> dict[int, Transcript | None]:
        clips = {index: _few_pieces(decoder, utterances[index]) for index in indices}
        spoken = replace(options, language=utterances[indices[0]].language)
        found = iter(decode_pieces(decoder, list(chain(*clips.values())), spoken))
        return {
            i: Transcript.of(chain(*islice(found, len(own)))) if own else None for i, own in clips.items()
        }

    workers, long = worker_count(decoder) if len(utterances) >= _WORTH_WORKERS else 1, []
    first, *groups = [
        group for own in by_language.values() for group in _groups(utterances, own, workers)
    ] or [[]]
    ahead = _WARM_UP_CLIPS if workers > 1 else 0
    shares = [group[start::workers] for group in (first[ahead:], *groups) for start in range(workers)]
    warm_up = map(transcribe, filter(None, [first[:ahead]]))
    done = 0
    update(done, len(utterances))
    for found in chain(warm_up, parallel_map(transcribe, filter(None, shares), workers)):
        long += [index for index, transcript in found.items() if transcript is None]
        ready = [(index, transcript) for index, transcript in found.items() if transcript is not None]
        update(done := done + len(ready), len(utterances))
        yield from ready
    for index in long:
        spoken = replace(options, language=utterances[index].language)
        yield index, Transcript.of(decode_recording(decoder, stream_utterance(utterances[index]), spoken))
        update(done := done + 1, len(utterances))


def _groups(utterances: Sequence[Utterance], indices: Sequence[int], workers: int) -> Iterator[list[int]]:
    group, total_s = list[int](), 0.0
    for index in indices:
        group.append(index)
        total_s += utterances[index].duration_s or _UNKNOWN_S
        if len(group) == workers * _CLIPS_AT_ONCE or total_s >= _SECONDS_AT_ONCE:
            yield group
            group, total_s = [], 0.0
    yield group


def _few_pieces(decoder: Decoder, utterance: Utterance) -> list[Piece]:
    """Empty for one that is to be decoded by itself: it is long, or its pieces must settle on a language."""
    if (utterance.duration_s or 0) >= _FEW_PIECES * decoder.info.usual_clip_s:
        return []
    most = _FEW_PIECES if utterance.language else 1
    pieces = list(islice(_pieces(decoder, stream_utterance(utterance)), most + 1))
    return pieces if len(pieces) <= most else []


def _pieces(decoder: Decoder, blocks: Iterable[Samples]) -> Iterator[Piece]:
    info = decoder.info
    pieces = join_slow_speech(split_at_pauses(blocks, info.usual_clip_s, info.max_clip_s), info.max_clip_s)
    if not info.is_autoregressive or info.usual_clip_s == info.max_clip_s:  # a full window costs the same
        return pieces
    return (
        piece
        if piece.start_s < info.max_clip_s or piece.omitted or piece.is_steady
        else shorten_pauses(piece, _PAUSE_LEFT)
        for piece in pieces
    )


def _decode_long(
    decoder: Decoder, pieces: Iterator[Piece], options: DecodeOptions, promptly: bool = False
) -> Iterator[Segment]:
    size = 1 if promptly and options.language else _FEW_PIECES  # so that the first words come soon
    if options.language and not promptly:
        ahead = _taken(pieces, _WORTH_WORKERS)
        size = _FEW_PIECES if len(ahead) == _WORTH_WORKERS else _WORTH_WORKERS  # a few minutes are one batch
        pieces = chain(ahead, pieces)
    while chunk := _taken(pieces, size):
        results = decode_pieces(decoder, chunk, options)
        if options.language is None and (language := _main_language(results)):
            # One short piece is often misjudged, so the first few settle it for the recording.
            options = replace(options, language=language)
            wrong = [
                i for i, own in enumerate(results) if any(s.text and s.language != language for s in own)
            ]
            again = dict(zip(wrong, decode_pieces(decoder, [chunk[i] for i in wrong], options), strict=True))
            results = [again.get(index, own) for index, own in enumerate(results)]
        yield from chain.from_iterable(results)
        size = min(2 * size, _FEW_PIECES)
        if options.language and not promptly:
            yield from _decode_rest(decoder, pieces, options)


def _decode_rest(decoder: Decoder, pieces: Iterator[Piece], options: DecodeOptions) -> Iterator[Segment]:
    """In chunks that grow, so that the workers start soon and later have full batches."""
    first = _taken(pieces, _WORTH_WORKERS)
    workers = worker_count(decoder) if len(first) == _WORTH_WORKERS else 1
    sizes = (min(_WORTH_WORKERS * 2**number, workers * _CLIPS_AT_ONCE) for number in count(1))
    chunks = takewhile(bool, chain([first], (_taken(pieces, size) for size in sizes)))
    shares = (share for chunk in chunks for share in _shares(chunk, workers))
    for results in parallel_map(partial(decode_pieces, decoder, options=options), shares, workers):
        yield from chain.from_iterable(results)


def _taken(pieces: Iterator[Piece], most: int) -> list[Piece]:
    taken, total_s = [], 0.0
    for piece in islice(pieces, most):
        taken.append(piece)
        if (total_s := total_s + piece.duration_s) >= _SECONDS_AT_ONCE:
            break
    return taken


def _shares(pieces: Sequence[Piece], workers: int) -> list[Sequence[Piece]]:
    """Runs of pieces in order, each with about as much sound."""
    ends_s = np.cumsum([0 if piece.is_steady else piece.duration_s for piece in pieces])
    cuts = [0, *np.searchsorted(ends_s, ends_s[-1] * np.arange(1, workers) / workers, "right"), len(pieces)]
    return [pieces[start:end] for start, end in pairwise(cuts)]


def _main_language(results: Sequence[Sequence[Segment]]) -> str | None:
    frames: Counter[str | None] = Counter()
    for segment in chain.from_iterable(results):
        if segment.text:
            frames[segment.language] += round(100 * (segment.end_s - segment.start_s))
    return max(frames, key=frames.__getitem__, default=None)
