import functools
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data():
    """The folder of real speech and scoring references beside the checkout."""
    if not SHARED_DATA.is_dir():
        if os.environ.get("CI"):
            pytest.fail(f"CI must have the real data at {SHARED_DATA}")
        pytest.skip("needs the real speech in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="module", autouse=True)
def private_cache(tmp_path_factory):
    """No file's results depend on which others a worker ran before it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VOICEFIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_base(tmp_path_factory):
    """`tiny_base("whisper")` is the folder of a tiny random checkpoint: see `tiny.BUILDERS`."""

    @functools.cache
    def folder(name="whisper", seed=0):
        import tiny

        return str(tiny.build(name, tmp_path_factory.mktemp(name), seed))

    return folder
