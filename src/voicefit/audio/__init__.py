"""Audio in: any supported file as mono float32 at 16 kHz, whole, by span, or in blocks."""

from voicefit.audio.container import AudioError
from voicefit.audio.reading import AudioInfo, Recording, probe, read_audio, stream_audio
from voicefit.audio.samples import SAMPLE_RATE, Samples

__all__ = [
    "SAMPLE_RATE",
    "AudioError",
    "AudioInfo",
    "Recording",
    "Samples",
    "probe",
    "read_audio",
    "stream_audio",
]
