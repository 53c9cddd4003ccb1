"""From placed phrases to the spans that are kept, and the list of all that is not."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from statistics import fmean
from typing import Any, Literal

from rapidfuzz import fuzz
from rapidfuzz.distance import LCSseq

from voicefit.aligning.placing import ENOUGH, HeardPhrase, Placement, WordRange
from voicefit.aligning.script import Break, Script
from voicefit.text import join_texts
from voicefit.text.spelling import letters_of

Kind = Literal["not-said", "not-in-script", "restart", "differs", "unsure"]
PlacedRun = Sequence[tuple[int, Placement]]  # phrases whose words follow each other

KIND_MEANINGS: dict[Kind, str] = {
    "not-said": "the script has words that were not said",
    "not-in-script": "there is speech that the script lacks, such as another speaker's",
    "restart": "the speaker starts again, or repeats",
    "differs": "other words were said than the script has",
    "unsure": "the model cannot tell whether the script was followed",
}

_USUAL_S = 12.0  # a longer sentence is divided, where its words on both sides of a pause are known
_SENTENCE_WORDS, _UNMARKED_S = 30, 5.0  # with no sentence end within so many words, spans are shorter
# Among many sentences some suit a phrase by chance, so one needs more evidence if the words beside it have none.
_LIKELY, _ENOUGH_ALONE = 1.0, 7.5
_HEARD_SHARE = 0.5  # of its letters, for a sentence that shares a phrase with another
_REPEATS = 80  # per cent of a restart's letters that the words beside it have
_FEWEST_REPEATED = 4  # letters
_BESIDE = 15  # words


@dataclass(frozen=True)
class Span:
    """Speech that matches its script. Times count from the start of the recording."""

    start_s: float
    end_s: float
    text: str
    heard: str
    confidence: float
    speaker: str | None


@dataclass(frozen=True)
class Mismatch:
    """What is left out. Words that were not said take no time, and stand where they were due."""

    kind: Kind
    start_s: float
    end_s: float
    text: str  # the script's
    heard: str

    @property
    def when(self) -> str:
        """Such as 0:01:05-0:01:09."""
        return "-".join(dict.fromkeys(str(timedelta(seconds=round(at))) for at in (self.start_s, self.end_s)))

    def to_json(self) -> dict[str, Any]:
        times = {"start": round(self.start_s, 2), "end": round(self.end_s, 2)}
        return {"kind": self.kind, **times, "script": self.text, "heard": self.heard}


@dataclass(frozen=True)
class Alignment:
    spans: tuple[Span, ...]
    mismatches: tuple[Mismatch, ...]
    language: str | None

    @property
    def kept_s(self) -> float:
        return sum(span.end_s - span.start_s for span in self.spans)

    @property
    def speech_s(self) -> float:
        return self.kept_s + sum(each.end_s - each.start_s for each in self.mismatches)


@dataclass(frozen=True)
class Stretch:
    """Phrases that are kept or left out together: about a sentence."""

    phrases: range
    words: WordRange
    fault: Kind | None = None


def stretches_of(
    heard: Sequence[HeardPhrase],
    placed: Sequence[Placement | None],
    script: Script,
    longest_s: float,
    known: Container[int] = (),
) -> Iterator[Stretch]:
    """Runs of placed phrases, cut at sentence ends and wherever the script and the speech part.

    The `known` phrases have their stretches already.
    """
    likely = [each for each in placed if each and each.odds >= _LIKELY]
    starts, ends = {each.start for each in likely}, {each.end for each in likely}
    runs: list[list[tuple[int, Placement]]] = [[]]
    for at, found in enumerate(placed):
        placement = None if at in known else found
        if (
            runs[-1]
            and (heard[at].is_speech or found)
            and _ends_before(runs[-1], at, placement, heard, script)
        ):
            runs.append([])
        if placement:
            runs[-1].append((at, placement))
    for run in filter(None, runs):
        has_neighbour = run[0][1].start in ends or run[-1][1].end in starts
        yield _stretch(run, heard, script, longest_s, ENOUGH if has_neighbour else _ENOUGH_ALONE)


def _ends_before(
    run: PlacedRun, at: int, following: Placement | None, heard: Sequence[HeardPhrase], script: Script
) -> bool:
    (first, _), (_, last) = run[0], run[-1]
    if following is None or following.start != last.end or heard[at].words != heard[first].words:
        return True
    has_marks = Break.SENTENCE in script.breaks[last.end : last.end + _SENTENCE_WORDS]
    is_long = heard[at].phrase.end_s - heard[first].phrase.start_s > (_USUAL_S if has_marks else _UNMARKED_S)
    if script.breaks[last.end - 1] == Break.SENTENCE:
        return last.firm_end or following.firm_start
    return is_long and last.firm_end and following.firm_start


def _stretch(
    run: PlacedRun, heard: Sequence[HeardPhrase], script: Script, longest_s: float, least_odds: float
) -> Stretch:
    (first, opening), (last, closing) = run[0], run[-1]
    phrases, odds = range(first, last + 1), sum(placement.odds for _, placement in run)
    fits = sum(heard[at].phrase.end_s - heard[at].phrase.start_s for at in phrases) <= longest_s
    is_sure = odds >= least_odds and opening.firm_start and closing.firm_end
    fault: Kind | None = None
    if odds < 0 and _is_clear([heard[at] for at in phrases]):
        fault = "differs"
    elif not (is_sure and fits and _has_each_sentence(run, heard, script)):
        fault = "unsure"
    return Stretch(phrases, (opening.start, closing.end), fault)


def _has_each_sentence(run: PlacedRun, heard: Sequence[HeardPhrase], script: Script) -> bool:
    """A sentence that was never said must not pass on the evidence for its neighbour."""
    start, end, language = run[0][1].start, run[-1][1].end, heard[run[0][0]].language
    edges = [
        start,
        *(word for word in range(start + 1, end) if script.breaks[word - 1] == Break.SENTENCE),
        end,
    ]
    letters = [letters_of(script.text(first, last), language) for first, last in pairwise(edges)]
    transcript = letters_of(join_texts(heard[at].text for at, _ in run), language)
    shared = LCSseq.similarity("".join(letters), transcript)
    for index, (first, last) in enumerate(pairwise(edges) if edges[2:] else ()):
        without = LCSseq.similarity("".join(letters[:index] + letters[index + 1 :]), transcript)
        own_odds = sum(each.odds for _, each in run if first <= each.start and each.end <= last)
        if own_odds < ENOUGH and shared - without < _HEARD_SHARE * len(letters[index]) - 1:
            return False
    return True


def _is_clear(spoken: Sequence[HeardPhrase]) -> bool:
    return fmean(each.is_clear for each in spoken) >= 0.5


def mismatches_of(
    heard: Sequence[HeardPhrase],
    phrases: range,
    words: WordRange,
    stretches: Sequence[Stretch],
    script: Script,
) -> Iterator[Mismatch]:
    """Of one recording: its faulty stretches, and all speech and text that lies between any two."""
    if all(each.fault for each in stretches):  # then nothing says where any word belongs
        stretches = []
    at, word = phrases.start, words[0]
    for stretch in [*stretches, Stretch(range(phrases.stop, phrases.stop), (words[1], words[1]))]:
        spoken = [heard[index] for index in range(at, stretch.phrases.start) if heard[index].is_speech]
        text = script.text(word, stretch.words[0])
        if spoken and text:
            yield _mismatch("differs" if _is_clear(spoken) else "unsure", spoken, text)
        elif spoken:
            beside = script.text(max(words[0], word - _BESIDE), min(words[1], word + _BESIDE))
            yield _mismatch(_unscripted(spoken, beside), spoken, text)
        elif text:
            due_s = heard[at - 1].phrase.end_s if at > phrases.start else 0.0
            yield Mismatch("not-said", due_s, due_s, text, "")
        if stretch.fault:
            yield _mismatch(
                stretch.fault, [heard[index] for index in stretch.phrases], script.text(*stretch.words)
            )
        at, word = stretch.phrases.stop, stretch.words[1]


def _mismatch(kind: Kind, spoken: Sequence[HeardPhrase], text: str) -> Mismatch:
    transcript = join_texts(each.text for each in spoken)
    return Mismatch(kind, spoken[0].phrase.start_s, spoken[-1].phrase.end_s, text, transcript)


def _unscripted(spoken: Sequence[HeardPhrase], beside: str) -> Kind:
    language = spoken[0].language
    said, near = letters_of(join_texts(each.text for each in spoken), language), letters_of(beside, language)
    repeats = _FEWEST_REPEATED <= len(said) <= len(near) and fuzz.partial_ratio(said, near) >= _REPEATS
    return "restart" if repeats else "not-in-script"
