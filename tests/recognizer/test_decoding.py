"""The decode path's own decisions, with a scripted model in place of a real one."""

from dataclasses import replace

import numpy as np
import pytest
import webvtt
from tiny import babble

from voicefit.audio.pauses import Piece
from voicefit.models import Decoded, DecodeOptions, Word
from voicefit.recognizer import Segment, Transcript, decode_recording
from voicefit.recognizer.pieces import decode_pieces
from voicefit.recognizer.segments import segments_of
from voicefit.recognizer.subtitles import render

OPTIONS = DecodeOptions("en")
QUIET = np.zeros(16000, np.float32)


class Scripted:
    max_clip_s, usual_clip_s = 30.0, 12.0

    def __init__(self, hear):
        self.hear = hear

    def decode(self, clips, options):
        return [self.hear(len(clip) / 16000, options) for clip in clips]


def heard(hear, samples):
    return Transcript.of(decode_pieces(Scripted(hear), [Piece(0, samples)], OPTIONS)[0])


def test_a_stutter_survives():
    stutter = "I I I I I I I I want want want want tea."
    transcript = heard(lambda _, options: Decoded("lost" if options.max_repeats else stutter), babble(4))
    assert (transcript.text, transcript.looped) == (stutter, False)


@pytest.mark.parametrize("loop", [Decoded("the " * 9, finished=False), Decoded("and so " * 40)])
def test_a_loop_is_retried_and_flagged(loop):
    transcript = heard(lambda _, options: Decoded("And so on.") if options.max_repeats else loop, babble(3))
    assert (transcript.text, transcript.looped) == ("And so on.", True)
    assert transcript.to_json()["segments"][0]["flags"] == ["loop"]


def test_a_long_piece_that_overflows_is_decoded_in_halves():
    transcript = heard(lambda duration_s, _: Decoded("Part.", finished=duration_s < 16), babble(20))
    assert transcript.text == "Part. Part."


def test_the_models_doubt_alone_discards_no_voice():
    doubtful = Decoded("Water.", log_probability=-2.0, no_speech=0.99)
    assert heard(lambda *_: doubtful, 1e-3 * babble(3)).text == "Water."
    bursts = np.random.default_rng(0).normal(0, 0.1, 48000) * np.abs(np.sin(np.arange(48000) / 2000))
    assert heard(lambda *_: doubtful, bursts.astype(np.float32)).text == ""
    assert (
        heard(
            lambda *_: replace(doubtful, no_speech=0.1, log_probability=-1.0), bursts.astype(np.float32)
        ).text
        == "Water."
    )


def test_one_language_is_settled_for_a_recording():
    def hear(duration_s, options):
        return Decoded("Words.", options.language or ("cy" if duration_s < 6 else "en"))

    blocks = [part for length_s in (3, 9, 9, 3, 9) for part in (babble(length_s), *[QUIET] * 4)]
    segments = list(decode_recording(Scripted(hear), blocks, DecodeOptions()))
    assert [segment.language for segment in segments] == ["en"] * 5


def test_a_recording_is_read_only_a_little_ahead_of_its_text():
    taken = []
    blocks = (taken.append(1) or np.concatenate([babble(9), QUIET]) for _ in range(10_000))
    next(decode_recording(Scripted(lambda *_: Decoded("Words.", "en")), blocks, OPTIONS))
    assert len(taken) < 20


def test_segments_follow_sentences_and_words_shed_their_pauses():
    piece = Piece(160_000, np.concatenate([QUIET, babble(1), QUIET, QUIET, babble(1), QUIET]))
    words = (Word(" One.", 0.0, 2.5), Word(" Two.", 2.5, 6.0))
    segments = segments_of(piece, Decoded("One. Two.", "en", words), looped=False)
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
