"""Recordings made for tests, in every container and codec."""

from types import SimpleNamespace

import av
import numpy as np

LENGTH_S = 8.003
# name: (codec, sample rate, container options)
FORMATS = {
    "pcm.wav": ("pcm_s16le", 16000, {}),
    "pcm24.wav": ("pcm_s24le", 44100, {}),
    "float.wav": ("pcm_f32le", 22050, {}),
    "unsigned.wav": ("pcm_u8", 11025, {}),
    "mulaw.wav": ("pcm_mulaw", 8000, {}),
    "adpcm.wav": ("adpcm_ima_wav", 16000, {}),
    "headerless.ul": ("pcm_mulaw", 8000, {}),
    "headerless.al": ("pcm_alaw", 8000, {}),
    "mulaw.au": ("pcm_mulaw", 8000, {}),
    "pcm.aiff": ("pcm_s16be", 32000, {}),
    "pcm.caf": ("pcm_s16le", 16000, {}),
    "lossless.flac": ("flac", 44100, {}),
    "lame.mp3": ("libmp3lame", 44100, {}),
    "untagged.mp3": ("libmp3lame", 16000, {"write_xing": "0"}),
    "aac.m4a": ("aac", 44100, {}),
    "fragmented.mp4": ("aac", 48000, {"movflags": "empty_moov", "frag_duration": "1000000"}),
    "alac.m4a": ("alac", 16000, {}),
    "adts.aac": ("aac", 22050, {}),
    "ogg.opus": ("libopus", 48000, {}),
    "vorbis.ogg": ("vorbis", 44100, {}),
    "opus.webm": ("libopus", 48000, {}),
    "browser.webm": ("libopus", 48000, {"live": "1"}),
    "vorbis.webm": ("vorbis", 44100, {}),
    "aac.mkv": ("aac", 44100, {}),
    "broadcast.ts": ("mp2", 48000, {}),
    "dictation.wma": ("wmav2", 16000, {}),
}


def voice(duration_s, rate, seed=0):
    """Tones below 3 kHz that never repeat, so that a slice taken one sample off is plainly different."""
    rng = np.random.default_rng(seed)
    time = np.arange(round(duration_s * rate)) / rate
    tones = [
        np.sin(2 * np.pi * hertz * time + 9 * np.sin(rng.uniform(2, 9) * time)) for hertz in (310, 1130, 2570)
    ]
    return (0.15 * np.sum(tones, axis=0)).astype(np.float32)


def encode(path, samples, rate=16000, codec=None, options=None, video=False, start_s=0.0, pipe=False):
    """Write `samples`, of shape (n,) or (channels, n)."""
    codec = codec or {".wav": "pcm_s16le", ".flac": "flac", ".opus": "libopus"}[path.suffix]
    samples = np.atleast_2d(samples).astype(np.float32)
    if codec == "vorbis":  # this encoder takes only stereo
        samples = np.broadcast_to(samples, (2, samples.shape[1]))
    layout = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}[len(samples)]
    piped = []
    target = (
        SimpleNamespace(name=path.name, write=lambda data: piped.append(data) or len(data))
        if pipe
        else str(path)
    )
    with av.open(target, "w", container_options=dict(options or {})) as container:
        picture = container.add_stream("mpeg4", rate=2, width=16, height=16) if video else None
        fast = {"compression_level": "0"} if codec == "libopus" else {"aac_coder": "fast"}
        sound = container.add_stream(codec, rate=rate, layout=layout, options={"strict": "-2", **fast})
        sound.bit_rate = 48000
        for index in range(round(2 * samples.shape[1] / rate) if video else 0):
            image = av.VideoFrame.from_ndarray(np.zeros((24, 16), np.uint8), "yuv420p")
            image.pts = index
            container.mux(picture.encode(image))
        container.start_encoding()
        for start in range(0, samples.shape[1], rate):
            frame = av.AudioFrame.from_ndarray(
                samples[:, start : start + rate].T.reshape(1, -1).copy(), "flt", layout
            )
            frame.sample_rate, frame.pts = rate, start + round(start_s * rate)
            container.mux(sound.encode(frame))
        container.mux(sound.encode(None))
    if pipe:
        path.write_bytes(b"".join(piped))
    return path


def encode_format(folder, name, duration_s):
    codec, rate, options = FORMATS[name]
    return encode(folder / name, voice(duration_s, rate), rate, codec, options)


def write_sphere(path, samples, rate=16000, coding="pcm"):
    """NIST SPHERE, which the decoding library cannot write. `samples` has shape (n,) or (channels, n)."""
    samples = np.atleast_2d(samples)
    header = (
        f"NIST_1A\n   1024\nchannel_count -i {len(samples)}\nsample_count -i {samples.shape[1]}\n"
        f"sample_rate -i {rate}\nsample_n_bytes -i 2\nsample_byte_format -s2 01\n"
        f"sample_coding -s{len(coding)} {coding}\nend_head\n"
    )
    path.write_bytes(header.encode().ljust(1024) + np.round(samples.T * 32768).astype("<i2").tobytes())
    return path
