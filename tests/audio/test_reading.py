import io
import os
import struct
import sys
import tracemalloc
import wave

import av
import numpy as np
import pytest
from audio.audio_files import FORMATS, LENGTH_S, encode, voice, write_sphere
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from voicefit.audio import AudioError, Recording, decoding, probe, read_audio, stream_audio


def error_db(samples, reference):
    return 10 * np.log10(np.mean((samples - reference) ** 2) / np.mean(reference**2) + 1e-20)


@pytest.mark.parametrize("name", ["pcm.wav", "pcm.aiff"])
def test_a_tag_before_the_header_is_passed_over(recording, name):
    tagged = b"ID3\3\0\0\0\0\1\2" + bytes(130) + recording(name).read_bytes()
    assert np.array_equal(read_audio(tagged), read_audio(recording(name)))
    assert np.array_equal(read_audio(tagged, 5, 1), read_audio(recording(name), 5, 1))
    with pytest.raises(AudioError, match="cut short"):
        read_audio(tagged[:100_000])


@pytest.mark.parametrize(("name", "codec"), [("a.aiff", "pcm_s16be"), ("a.w64", "pcm_s16le")])
def test_a_file_that_was_written_to_a_pipe_is_read_to_its_end(tmp_path, name, codec):
    whole = encode(tmp_path / name, voice(3, 16000), codec=codec)
    piped = encode(tmp_path / f"piped-{name}", voice(3, 16000), codec=codec, pipe=True)
    assert piped.read_bytes() != whole.read_bytes()
    assert np.array_equal(read_audio(piped), read_audio(whole))
    assert probe(piped).duration_s == 3


@pytest.mark.parametrize("codec", ["libopus", "vorbis"])
def test_every_link_of_a_chained_ogg_is_read(tmp_path, codec):
    links = [encode(tmp_path / f"{n}.ogg", voice(3, 48000, seed=n), 48000, codec) for n in range(2)]
    chained = b"".join(link.read_bytes() for link in links)
    samples, second = read_audio(chained), read_audio(links[1])[8000:24000]
    assert len(samples) / 16000 == pytest.approx(6, abs=0.1) == probe(chained).duration_s
    at = signal.correlate(samples, second, "valid").argmax()
    assert at > 48000 and error_db(samples[at : at + 16000], second) < -10
    assert np.array_equal(read_audio(chained, 4, 1), samples[64000:80000])


def test_every_format_gives_the_sound_that_was_written(any_format):
    samples, expected = read_audio(any_format), voice(LENGTH_S, 16000)
    delay = signal.correlate(samples[:18000], expected[:16000], "valid").argmax()
    if any_format.suffix == ".wma":  # its decoder drops the start
        samples, expected = (
            samples[:-2000],
            expected[signal.correlate(expected[:18000], samples[:16000], "valid").argmax() :],
        )
        delay = 0
    inner = slice(2000, 100000)
    assert samples.dtype == np.float32
    assert error_db(samples[delay:][inner], expected[inner]) < -6
    # These containers have no way to state their codec's delay.
    if any_format.name not in ("untagged.mp3", "fragmented.mp4", "adts.aac", "broadcast.ts", "dictation.wma"):
        assert delay == 0
        assert len(samples) / 16000 == pytest.approx(LENGTH_S, abs=0.04)


def test_probe_agrees_with_a_full_decode(any_format):
    info = probe(any_format)
    assert info.duration_s == pytest.approx(len(read_audio(any_format)) / 16000, abs=1 / 16000)
    assert info.sample_rate == FORMATS[any_format.name][1]


def test_a_span_equals_the_same_slice_of_a_full_decode(any_format):
    whole = read_audio(any_format)
    with Recording(any_format) as recording:  # forwards, backwards, at the start and to the end
        for first, count in [
            (70001, 8000),
            (100003, 333),
            (50000, 20000),
            (0, 99),
            (17, 40000),
            (111111, None),
        ]:
            times = first / 16000, count and count / 16000
            for span in recording.read(*times), read_audio(any_format, *times):
                assert len(span) == len(whole[first:][:count])
                assert error_db(span, whole[first:][:count]) < -45  # one sample off gives about -4


def test_a_late_span_is_reached_by_seeking(any_format, monkeypatch):
    positions, frames = [], decoding.AudioDecoder.frames

    def watched(*arguments):
        for position, frame in frames(*arguments):
            positions.append(position / frame.sample_rate)
            yield position, frame

    monkeypatch.setattr(decoding.AudioDecoder, "frames", watched)
    read_audio(any_format, 6.0, 0.5)
    assert 3.5 < min(positions) < max(positions) < 6.6


@given(rate=st.sampled_from([4000, 8000, 11025, 16000, 22050, 44056, 44100, 96000]), data=st.data())
def test_any_span_at_any_rate_is_exact(rate, data):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(np.random.default_rng(0).bytes(2 * data.draw(st.integers(1, 3 * rate))))
    whole = read_audio(file.getvalue())
    first = data.draw(st.integers(0, len(whole) - 1))
    count = data.draw(st.integers(1, len(whole) - first))
    assert len(whole) == -(-writer.getnframes() * 16000 // rate)
    span = read_audio(file.getvalue(), first / 16000, count / 16000)
    np.testing.assert_allclose(span, whole[first : first + count], atol=1e-5)


def test_resampling_removes_what_would_alias(tmp_path):
    time = np.arange(48000) / 48000
    low, high = 0.4 * np.sin(2 * np.pi * 1000 * time), 0.4 * np.sin(2 * np.pi * 11000 * time)
    samples = read_audio(encode(tmp_path / "a.wav", low + high, 48000))
    assert error_db(samples[500:-500], low[::3][500:-500]) < -60


def test_spans_are_exact_where_timestamps_follow_a_jittery_clock(recording, tmp_path):
    rng = np.random.default_rng(0)
    with (
        av.open(recording("opus.webm")) as source,
        av.open(tmp_path / "a.webm", "w", options={"live": "1"}) as copy,
    ):
        stream = copy.add_stream_from_template(source.streams.audio[0])
        for packet in source.demux():
            if packet.size:
                packet.pts = packet.dts = round(packet.pts * 1.01) + int(rng.integers(9))
                packet.stream = stream
                copy.mux(packet)
    whole = read_audio(tmp_path / "a.webm")
    assert error_db(read_audio(tmp_path / "a.webm", 6.5, 1.0), whole[104000:120000]) < -45


def test_browser_recordings_have_a_length_though_their_header_has_none(data):
    path = data / "dutch-one-speaker/browser/nl_rhasspy_1.webm"
    with av.open(path) as container:
        assert container.duration is None
        decoded_s = sum(frame.samples for frame in container.decode(audio=0)) / 48000
    assert probe(path).duration_s == probe(path.read_bytes()).duration_s == decoded_s
    assert error_db(read_audio(path, 2.5, 1.0), read_audio(path.read_bytes())[40000:56000]) < -45


@pytest.mark.parametrize("channels", [2, 6, 8])
@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.sph"])
def test_channels_are_chosen_or_averaged_with_no_gain(tmp_path, name, channels):
    sound = np.stack([voice(0.5, 16000, seed) for seed in range(channels)])
    path = (write_sphere if name == "a.sph" else encode)(tmp_path / name, sound)
    assert probe(path).channels == channels
    np.testing.assert_allclose(read_audio(path), sound.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(read_audio(path, 0.1, 0.2, channel=1), sound[1, 1600:4800], atol=1e-4)
    for channel in (-1, channels):
        with pytest.raises(AudioError, match=f"channels 0 to {channels - 1}"):
            read_audio(path, channel=channel)


@pytest.mark.parametrize(("name", "gain"), [("a.wav", -1), ("a.wav", -0.7), ("a.opus", -1)])
def test_a_channel_in_opposite_phase_does_not_cancel_the_other(tmp_path, name, gain):
    sound = voice(3, 48000)
    path = encode(tmp_path / name, np.stack([sound, gain * sound]), 48000)
    for span in ((0, None), (2.2, 0.5)):
        left = read_audio(path, *span, channel=0)
        assert error_db(read_audio(path, *span), left * (1 - gain) / 2) < -30


def test_two_mp3_files_that_were_joined_are_read_whole(recording):
    data = recording("lame.mp3").read_bytes()
    assert len(read_audio(data + data)) / 16000 == pytest.approx(2 * LENGTH_S, abs=0.1)


def test_opposite_offsets_are_not_taken_for_opposite_phase(tmp_path):
    sound = voice(1, 16000) / 20
    np.testing.assert_allclose(
        read_audio(encode(tmp_path / "a.wav", np.stack([sound + 0.3, sound - 0.3]))), sound, atol=1e-4
    )


@pytest.mark.parametrize(
    ("cut", "added", "warning"),
    [
        (352, b"", "11 ms before"),
        (3101, b"", "97 ms before"),
        (1, b"", None),
        (0, b"\x81\x02" * 4000, "8,000 bytes"),
        (0, b"note " * 9000, None),
    ],
    ids=["short", "mid-sample", "one byte", "trailing", "text"],
)
def test_a_wav_header_that_is_slightly_off_is_only_a_warning(recording, cut, added, warning):
    whole = recording("pcm.wav").read_bytes()
    data = whole[: len(whole) - cut] + added
    np.testing.assert_array_equal(
        read_audio(data), read_audio(whole)[: round(LENGTH_S * 16000) - (cut + 1) // 2]
    )
    assert warning in probe(data).warning if warning else probe(data).warning is None


@pytest.mark.parametrize(
    ("magic", "speech", "noise_level"),
    [
        (b"#!AMR\n", b"\x3c" + bytes(31), b"\x44" + bytes(5)),
        (b"#!AMR-WB\n", b"\x14" + bytes(32), b"\x4c" + bytes(5)),
    ],
    ids=["narrow", "wide"],
)
def test_the_pauses_of_a_phone_recording_keep_their_length(magic, speech, noise_level):
    data = magic + (speech * 40 + (noise_level + b"\x7c" * 7) * 5) * 3
    assert (len(read_audio(data)), probe(data).duration_s) == (76800, 4.8)
    assert not read_audio(data, 4.1, 0.5).any()


def test_the_channels_of_a_lossy_call_stay_apart(tmp_path):
    sound = np.stack([voice(1, 48000), np.zeros(48000)])
    path = encode(tmp_path / "call.opus", sound, 48000)
    left, right = (read_audio(path, channel=channel) for channel in (0, 1))
    assert right.std() < 0.1 * left.std()
    np.testing.assert_allclose(read_audio(path), (left + right) / 2, atol=1e-5)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_the_sound_of_a_video_is_timed_from_its_first_picture(tmp_path, name):
    path = encode(tmp_path / name, voice(6, 16000), 16000, "flac", video=True, start_s=1.5)
    expected = np.concatenate([np.zeros(24000), voice(6, 16000)])
    assert probe(path).duration_s == 7.5
    for offset_s, duration_s in [(0, 7.5), (0.5, 0.5), (1, 1), (6, 1)]:
        wanted = expected[round(offset_s * 16000) :][: round(duration_s * 16000)]
        np.testing.assert_allclose(read_audio(path, offset_s, duration_s), wanted, atol=1e-4)


def test_content_decides_the_format_whatever_the_name(recording, tmp_path):
    names = ["wrong.mp3", "none", "wrong.ul", "é %d.WAV"]
    if sys.platform == "linux":  # other systems refuse one or both
        names += ["http:é %d.WAV", os.fsdecode(b"latin\xe9.w\xe9v")]
    for name in names:
        (tmp_path / name).write_bytes(recording("pcm.wav").read_bytes())
        np.testing.assert_array_equal(read_audio(tmp_path / name), read_audio(recording("pcm.wav")))


@pytest.mark.parametrize("size", [0, 0x7FFF0000, 0x7FFFF000, 0xFFFFFFFF])
def test_a_wav_written_to_a_pipe_is_read_to_its_end(recording, size):
    data = bytearray(recording("pcm.wav").read_bytes())
    struct.pack_into("<I", data, data.index(b"data") + 4, size)
    assert len(read_audio(bytes(data))) == round(LENGTH_S * 16000)
    assert probe(bytes(data)).duration_s == LENGTH_S


@pytest.mark.parametrize(
    ("name", "tag"),
    [
        ("lame.mp3", b"APETAGEX" + bytes(2000)),
        ("untagged.mp3", b"TAG" + b"caf\xe9".ljust(125)),
        ("lossless.flac", b"TAG" + b"caf\xe9".ljust(125)),
        ("ogg.opus", b"TAG" + b"caf\xe9".ljust(125)),
        (
            "pcm.wav",
            b"LIST" + struct.pack("<I", 5012) + b"INFOINAM" + struct.pack("<I", 5000) + b"\xe9" * 5000,
        ),
    ],
    ids=lambda value: value[:8] if isinstance(value, str) else "",
)
def test_tags_after_the_sound_change_nothing(recording, name, tag):
    tagged = read_audio(recording(name).read_bytes() + tag)
    np.testing.assert_array_equal(tagged, read_audio(recording(name)))


def test_a_replaced_file_is_not_read_by_the_old_ones_marks(recording, tmp_path):
    for name in ("lame.mp3", "untagged.mp3"):
        (tmp_path / "a.mp3").write_bytes(recording(name).read_bytes())
        assert error_db(read_audio(tmp_path / "a.mp3", 5, 1), read_audio(recording(name))[80000:96000]) < -45


def test_a_long_recording_streams_in_little_memory(tmp_path):
    path = tmp_path / "long.ul"
    with path.open("wb") as file:
        file.truncate(1200 * 8000)
    tracemalloc.start()
    try:
        length = sum(len(block) for block in stream_audio(path))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert length == 1200 * 16000
    assert peak < 20e6  # the whole would take 77 MB
