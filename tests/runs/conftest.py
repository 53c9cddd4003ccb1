import shutil
from functools import partial

import pytest
from tiny.corpus import write_corpus

import voicefit

GIVEN = {"strength": 0.8}  # choosing takes three more decodings, which are slow on a model that never stops


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"), clips=16)


@pytest.fixture(scope="module")
def adapt(corpus, tiny_base):
    def run(out, train=corpus, **settings):
        return voicefit.adapt(
            train, out, **{"base": tiny_base(), "epochs": 2, "batch_size": 8, **GIVEN, **settings}
        )

    return run


@pytest.fixture(scope="module")
def adapt_quickly(adapt, tiny_base):
    """For a test that compares no transcripts."""
    return partial(adapt, base=tiny_base("whisper-stopping"))


@pytest.fixture(scope="module")
def finished(adapt, tmp_path_factory):
    return adapt(tmp_path_factory.mktemp("runs") / "run")


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished.folder, tmp_path / "run")
