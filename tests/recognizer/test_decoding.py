"""The decode path's own decisions, with a scripted model in place of a real one."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile
import webvtt
from tiny import babble

from voicefit import VoicefitError
from voicefit.audio.pauses import Piece
from voicefit.corpus import Utterance, load_audio
from voicefit.models import Decoded, DecodeOptions, DecoderInfo, NoiseGate, Word
from voicefit.recognizer import Segment, Transcript, decode_recording, decode_utterances
from voicefit.recognizer.pieces import decode_pieces
from voicefit.recognizer.segments import segments_of
from voicefit.recognizer.subtitles import render
from voicefit.runs.hypotheses import Recognition, describe_flags

OPTIONS = DecodeOptions("en")
QUIET = np.zeros(16000, np.float32)


class Scripted:
    info = DecoderInfo("scripted", is_autoregressive=True)

    def __init__(self, hear):
        self.hear = hear

    def check_options(self, options):
        pass

    def decode(self, clips, options):
        return [self.hear(len(clip) / 16000, options) for clip in clips]


def heard(hear, samples, options=OPTIONS):
    return Transcript.of(decode_pieces(Scripted(hear), [Piece(0, samples)], options)[0])


def test_a_stutter_survives():
    stutter = "I I I I I I I I want want want want tea."
    transcript = heard(lambda _, options: Decoded("lost" if options.max_repeats else stutter), babble(4))
    assert (transcript.text, transcript.looped) == (stutter, False)


@pytest.mark.parametrize(
    "loop", [Decoded("the " * 9, finished=False), Decoded("and so " * 40), Decoded("plate" * 40)]
)
def test_a_loop_is_retried_and_flagged(loop):
    transcript = heard(lambda _, options: Decoded("And so on.") if options.max_repeats else loop, babble(3))
    assert (transcript.text, transcript.looped) == ("And so on.", True)
    assert transcript.to_json()["segments"][0]["flags"] == ["loop"]


def test_a_long_piece_that_overflows_is_decoded_in_halves():
    transcript = heard(lambda duration_s, _: Decoded("Part.", finished=duration_s < 16), babble(20))
    assert transcript.text == "Part. Part."


def test_a_script_that_fills_the_decoder_is_halved_and_not_called_a_loop():
    text = "ഞാൻ ഇന്ന് രാവിലെ സ്കൂളിൽ പോയി അവിടെ കൂട്ടുകാരെ കണ്ടു"
    transcript = heard(lambda duration_s, _: Decoded(text, "ml", finished=duration_s < 6), babble(7))
    assert (transcript.text, transcript.flags) == (f"{text} {text}", ())


BURSTS = (np.random.default_rng(0).normal(0, 0.1, 48000) * np.abs(np.sin(np.arange(48000) / 2000))).astype(
    "f"
)


def doubting(no_speech, log_probability, evidence):
    """A model to which the sound makes "Water." likelier than silence does, by `evidence`."""
    own = Decoded("Water.", log_probability=log_probability, no_speech=no_speech, token_count=2)
    return lambda _, o: replace(own, log_probability=log_probability - evidence / 2) if o.forced_text else own


@pytest.mark.parametrize(
    ("samples", "model", "gate", "text", "flags"),
    [
        (1e-3 * babble(3), (0.99, -2.0, 0), {}, "Water.", ("doubtful",)),  # a voice
        (BURSTS, (0.7, -0.5, 8), {}, "Water.", ("doubtful",)),  # a whisper
        (BURSTS, (0.1, -0.5, 0), {}, "Water.", ()),
        (BURSTS, (0.7, -0.5, 1), {}, "", ("dropped",)),
        (BURSTS, (0.9, -0.5, 8), {}, "", ("dropped",)),
        (BURSTS, (0.7, -1.5, 8), {}, "", ("dropped",)),
        (BURSTS, (0.9, -1.5, -2), {"min_evidence": 0}, "Water.", ("doubtful",)),
        (BURSTS, (0.9, -1.5, -2), {"no_speech_threshold": 1, "logprob_threshold": -2}, "Water.", ()),
    ],
)
def test_doubtful_text_is_flagged_and_only_noise_is_dropped(samples, model, gate, text, flags):
    transcript = heard(doubting(*model), samples, replace(OPTIONS, gate=NoiseGate(**gate)))
    assert (transcript.text, transcript.flags) == (text, flags)


@pytest.mark.parametrize(
    "gate", [{"no_speech_threshold": 2}, {"logprob_threshold": 1}, {"min_evidence": np.nan}]
)
def test_a_threshold_out_of_range_is_refused(gate):
    with pytest.raises(VoicefitError, match="from 0 to 1"):
        NoiseGate(**gate)


@pytest.mark.parametrize(
    ("hear", "samples", "reason", "text"),
    [
        (doubting(0.9, -1.5, 0), BURSTS, "noise", "Water."),
        (lambda *_: Decoded(""), babble(3), "no-words", ""),
        (None, np.tile(QUIET, 3), "silence", ""),
    ],
)
def test_a_piece_that_gives_no_text_leaves_a_trace(hear, samples, reason, text):
    transcript, span = heard(hear, samples), {"start": 0, "end": 3, "reason": reason, "text": text}
    assert transcript.to_json()["dropped"] == [span]
    assert transcript.warnings() == ["no words were found (dropped) at 0.0-3.0 s"]
    assert Recognition.of(transcript).to_json() == {"text": "", "flags": ["dropped"], "dropped": [span]}
    assert list(describe_flags({"a": Recognition.of(transcript)})) == [
        "In 1 clip, no words were found (dropped): a."
    ]


def timed(text, start_s, end_s):
    edges = np.linspace(start_s, end_s, len(text.split()) + 1)
    return tuple(Word(f" {word}", *edges[at : at + 2]) for at, word in enumerate(text.split()))


SAID = {2: "Here is the first one.", 3: "This one was passed over, for all that.", 1: "The last."}
THREE = np.concatenate([babble(2), QUIET[:8000], 0.2 * babble(3), QUIET[:8000], babble(1)])


@pytest.mark.parametrize(
    "words",
    [
        timed(SAID[2], 0, 2) + timed(SAID[1], 6, 7),
        timed(SAID[2], 0, 2) + timed(SAID[1], 3, 7),  # the alignment spreads the next words over the gap
        timed(SAID[2], 0, 2),
    ],
)
def test_a_skipped_sentence_is_decoded_again_and_nothing_comes_twice(words):
    def hear(duration_s, _):
        skipping = Decoded("".join(word.text for word in words).strip(), words=words)
        return skipping if duration_s > 6 else Decoded(SAID[int(duration_s)])

    transcript = heard(hear, THREE)
    assert (transcript.text, transcript.flags) == (" ".join(SAID.values()), ())


def test_sound_that_still_has_no_words_is_flagged():
    whole = Decoded(SAID[2], words=timed(SAID[2], 0, 2))
    transcript = heard(
        lambda s, _: whole if s > 6 or (s < 2.5 and s > 2) else Decoded("b-b-b-b-b-b-b-b-b-b-b-b"), THREE
    )
    assert (transcript.text, transcript.flags) == (SAID[2], ("gap",))


def test_evenly_slow_speech_is_decoded_once():
    calls, text = [], "Every one of these words takes rather a long time"
    heard(lambda *_: calls.append(1) or Decoded(text, words=timed(text, 0, 9)), babble(9))
    assert len(calls) == 1


def test_words_between_long_pauses_are_heard_together_and_keep_their_times():
    def hear(duration_s, _):
        return Decoded("One. Two. Three.", "en", timed("One. Two. Three.", 0, duration_s))

    blocks = [part for seed in range(3) for part in (babble(1, seed), *[QUIET] * 6)]
    transcript = Transcript.of(decode_recording(Scripted(hear), blocks, replace(OPTIONS, word_times=True)))
    spans = [(segment.start_s, segment.end_s) for segment in transcript.segments]
    assert transcript.text == "One. Two. Three."
    assert spans[0][0] < 0.2 < 7 < np.mean(spans[1]) < 14 < spans[2][1] < 15.2


def test_one_language_is_settled_for_a_recording():
    def hear(duration_s, options):
        return Decoded("Words.", options.language or ("cy" if duration_s < 6 else "en"))

    blocks = [part for length_s in (3, 9, 9, 3, 9) for part in (babble(length_s), *[QUIET] * 4)]
    segments = Transcript.of(decode_recording(Scripted(hear), blocks, DecodeOptions())).segments
    assert [segment.language for segment in segments] == ["en"] * 5


def test_a_recording_is_read_only_a_little_ahead_of_its_text():
    taken = []
    blocks = (taken.append(1) or np.concatenate([babble(9), QUIET]) for _ in range(10_000))
    next(decode_recording(Scripted(lambda *_: Decoded("Words.", "en")), blocks, OPTIONS))
    assert len(taken) < 40


def test_pieces_that_need_another_try_get_it_together():
    sizes, decoder = (
        [],
        Scripted(lambda duration_s, _: Decoded(f"{duration_s:.1f}", finished=duration_s < 16)),
    )
    decode = decoder.decode
    decoder.decode = lambda clips, options: sizes.append(len(clips)) or decode(clips, options)
    lengths_s = [20, 3, 24]
    results = decode_pieces(decoder, [Piece(0, babble(length_s)) for length_s in lengths_s], OPTIONS)
    assert sizes[:2] == [3, 4]
    assert [sum(float(each.text) for each in own) for own in results] == pytest.approx(lengths_s, abs=0.2)


TIMING = Scripted(lambda duration_s, _: Decoded(f"{duration_s:.2f}", "en"))


def use_workers(monkeypatch, workers):
    monkeypatch.setattr("voicefit.recognizer.decoding.worker_count", lambda _: workers)
    monkeypatch.setattr("voicefit.recognizer.decoding._WORTH_WORKERS", 4)


def test_workers_give_a_recordings_text_in_order_up_to_its_damage(monkeypatch):
    def blocks():
        yield from (np.concatenate([babble(7 + seed / 10, seed), QUIET]) for seed in range(30))
        raise VoicefitError("damaged")

    found = {1: [], 2: []}
    for workers, segments in found.items():
        use_workers(monkeypatch, workers)
        with pytest.raises(VoicefitError, match="damaged"):
            segments.extend(decode_recording(TIMING, blocks(), OPTIONS))
    assert found[1] == found[2]
    assert len(found[2]) == 20


def test_workers_give_each_utterance_its_own_text(tmp_path, monkeypatch):
    rows = []
    for number, parts_s in enumerate([*([1 + n / 10] for n in range(11)), [6, 7], [6] * 9]):
        samples = np.concatenate([part for each in parts_s for part in (*[QUIET] * 4, babble(each))][4:])
        soundfile.write(tmp_path / f"{number}.wav", samples, 16000)
        rows.append(
            Utterance(str(number), tmp_path / f"{number}.wav", language=["en", None][number % 3 == 1])
        )
    expected = {
        number: Transcript.of(decode_recording(TIMING, [load_audio(row)], DecodeOptions(row.language)))
        for number, row in enumerate(rows)
    }
    use_workers(monkeypatch, 2)
    reports = []
    assert dict(decode_utterances(TIMING, rows, OPTIONS, lambda *report: reports.append(report))) == expected
    # The time left is right only if the clock starts before the first batch, and a batch counts at once.
    assert (reports[0], reports[-1]) == ((0, 13), (13, 13))
    assert reports == sorted(reports)
    assert len(reports) < 13


def test_segments_follow_sentences_and_words_shed_their_pauses():
    piece = Piece(160_000, np.concatenate([QUIET, babble(1), QUIET, QUIET, babble(1), QUIET]))
    words = (Word(" One.", 0.0, 2.5), Word(" Two.", 2.5, 6.0))
    segments = segments_of(piece, Decoded("One. Two.", "en", words))
    assert [segment.text for segment in segments] == ["One.", "Two."]
    np.testing.assert_allclose([(s.start_s, s.end_s) for s in segments], [(11, 12), (14, 15)], atol=0.12)


def test_subtitles_keep_times_and_text_as_text():
    transcript = Transcript(
        (Segment(0.5, 59.9996, "a <b> & c --> d"), Segment(36_000, 36_001.25, "word " * 12))
    )
    srt, vtt = render(transcript, "srt"), webvtt.from_string(render(transcript, "vtt"))
    assert srt.startswith("1\n00:00:00,500 --> 00:01:00,000\n")
    assert "\n\n2\n10:00:00,000 --> 10:00:01,250\n" in srt
    assert [cue.end for cue in vtt] == ["00:01:00.000", "10:00:01.250"]
    assert vtt[0].raw_text == "a &lt;b&gt; &amp; c --&gt; d"
