"""Audio in: any supported file as mono float32 at 16 kHz, whole, by span, or in blocks."""

from voicefit.audio.reading import AudioInfo, probe, read_audio, stream_audio
from voicefit.audio.samples import SAMPLE_RATE, Samples

__all__ = ["SAMPLE_RATE", "AudioInfo", "Samples", "probe", "read_audio", "stream_audio"]
