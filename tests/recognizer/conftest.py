import pytest

from voicefit import Recognizer


@pytest.fixture(scope="module")
def recognizer():
    return Recognizer("openai/whisper-tiny", device="cpu", precision="fp32")  # some tests are close calls
