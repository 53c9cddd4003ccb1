"""The earlier name of `vad`."""

from voicefit.audio.vad import FRAMES_PER_S, HOP, audible, has_pitch, is_steady, level_db, quiet_frames, runs

__all__ = ["FRAMES_PER_S", "HOP", "audible", "has_pitch", "is_steady", "level_db", "quiet_frames", "runs"]
