import pytest
from audio.audio_files import FORMATS, LENGTH_S, encode_format


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    """Gives the recording for a name in FORMATS, written on first use."""
    folder = tmp_path_factory.mktemp("formats")

    def get(name):
        return folder / name if (folder / name).exists() else encode_format(folder, name, LENGTH_S)

    return get


@pytest.fixture(params=FORMATS)
def any_format(request, recording):
    return recording(request.param)
