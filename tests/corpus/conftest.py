import wave

import numpy as np
import pytest


@pytest.fixture
def put(tmp_path):
    """Writes a text file under the test's folder, exactly as given."""

    def write(name, content=""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def put_wav(put):
    """Writes a 16 kHz WAV whose channels each hold one constant level, so that they can be told apart."""

    def write(name, seconds=1.0, levels=(0.25,)):
        path = put(name)
        frames = np.tile(np.round(np.array(levels) * 32768).astype("<i2"), round(seconds * 16000))
        with wave.open(str(path), "wb") as file:
            file.setparams((len(levels), 2, 16000, 0, "NONE", ""))
            file.writeframes(frames.tobytes())
        return path

    return write
