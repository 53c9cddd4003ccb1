import functools
import gc
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

DATA = Path(os.environ.get("VOICEFIT_DATA") or Path(__file__).resolve().parents[2] / "shared/data").resolve()


def pytest_configure():
    """For the workers, and for every process that a test starts."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers share the cores
    if os.name == "nt":
        os.environ.setdefault("PYTHONUTF8", "1")  # tests read and write text without naming an encoding


@pytest.hookimpl(tryfirst=True)
def pytest_xdist_auto_num_workers(config):
    """The whole suite runs in parallel. Tests that are named run in this process, unless `-n 2` or so is added."""
    return 0 if config.args_source == pytest.Config.ArgsSource.ARGS else None


def pytest_collection_modifyitems(items):
    for item in items:
        if os.name != "posix" and (mark := item.get_closest_marker("posix")):
            item.add_marker(pytest.mark.skip(f"needs POSIX {mark.args[0]}"))


def pytest_collection_finish():
    """Every run collects garbage, and would walk all that the tests have imported."""
    gc.freeze()


@pytest.fixture(scope="session")
def data():
    """The folder of real speech and scoring references, which is no part of the repository."""
    if not DATA.is_dir():
        pytest.skip(f"needs the real speech in {DATA}; VOICEFIT_DATA names another folder")
    return DATA


@pytest.fixture(scope="session")
def lacks():
    """Skips a test for want of a tool, or fails it under `.ci/run`, which installs them all."""
    return pytest.fail if os.environ.get("VOICEFIT_REQUIRE_TOOLS") else pytest.skip


@pytest.fixture(scope="session")
def chromium(lacks):
    return shutil.which("chromium") or lacks("needs chromium on the PATH")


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
