"""A run's folder: what may replace it, and how a stopped run resumes in it."""

import errno
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from filelock import FileLock
from safetensors import SafetensorError
from tiny.corpus import contents, read_rows, write_rows

from voicefit import VoicefitError
from voicefit.recipe import METHODS


class Killed(BaseException):
    pass


def results(folder):
    return contents(folder, (".lock", "run.json", "report.html"))  # those two hold timings


def test_a_finished_run_is_never_replaced_unasked(copy, adapt, corpus, tmp_path):
    before = contents(copy)
    adapt(copy)
    fewer = write_rows(corpus.with_name("fewer.jsonl"), read_rows(corpus)[1:])
    for change in ({"seed": 1}, {"train": fewer}):
        with pytest.raises(VoicefitError, match=r"finished run.*--overwrite"):
            adapt(copy, **change)
    assert contents(copy) == before
    adapt(copy, method="gc-lora", epochs=1, overwrite=True)
    assert {path.name for path in (copy / "adapter").iterdir()} == {
        "README.md",
        "voicefit.json",
        "weights.safetensors",
    }


def test_a_nan_loss_stops_the_run_and_spares_the_one_it_was_to_replace(copy, adapt):
    before = contents(copy / "adapter")
    with pytest.raises(VoicefitError, match=r"NaN.*learning_rate"):
        adapt(copy, learning_rate=1e30, overwrite=True)
    assert contents(copy / "adapter") == before
    assert adapt(copy).record["recipe"]["learning_rate"] is None


def test_a_kill_at_any_write_resumes_to_the_same_result(finished, adapt, copy, monkeypatch):
    """Every file arrives by a rename. Each attempt dies at the first rename that none has died at before."""
    shutil.rmtree(copy)
    rename, seen = Path.replace, []

    def dying(source, target):
        name = (Path(target).name, copy / "unfinished" in Path(target).parents)
        watched = name[0].startswith(
            ("checkpoint", "adapter", "test.adapted", "run.", "hypotheses", "report")
        )
        if watched and seen.count(name) < 1:
            seen.append(name)
            raise Killed
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", dying)
    while True:
        try:
            run = adapt(copy)
            break
        except Killed:
            continue
    assert len(seen) >= 10
    assert results(copy) == results(finished.folder)
    assert run.record["losses"] == finished.record["losses"]


@pytest.mark.parametrize(
    ("target", "error"),
    [
        ("voicefit.tensors.save_file", SafetensorError("I/O error: No space left on device (os error 28)")),
        ("os.fsync", OSError(errno.ENOSPC, "No space left on device")),
    ],
)
def test_a_full_disk_is_explained_and_the_run_resumes(target, error, finished, adapt, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(target, fail)
        with pytest.raises(VoicefitError, match="Free some disk space"):
            adapt(tmp_path / "run")
    assert results(adapt(tmp_path / "run").folder) == results(finished.folder)


def test_an_unfinished_run_is_kept_from_another_command(adapt_quickly, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("voicefit.runs.job.save_adapter", lambda *_: (_ for _ in ()).throw(Killed()))
        with pytest.raises(Killed):
            adapt_quickly(tmp_path / "run")
    with pytest.raises(VoicefitError, match="unfinished run with other"):
        adapt_quickly(tmp_path / "run", seed=5)
    assert (tmp_path / "run" / "unfinished" / "checkpoint.safetensors").exists()


@pytest.mark.parametrize("name", ["data", "adapter", "unfinished"])
def test_a_users_own_files_are_never_replaced(name, adapt, tmp_path):
    (tmp_path / name).mkdir()
    (tmp_path / name / "mine.txt").write_text("mine")
    with pytest.raises(VoicefitError, match="not part of a run"):
        adapt(tmp_path, overwrite=True)
    assert (tmp_path / name / "mine.txt").read_text() == "mine"


def test_overwriting_spares_what_was_added_to_a_run_and_another_tools_record(copy, adapt):
    with pytest.raises(VoicefitError, match="inside the run's own data"):
        adapt(copy, copy / "data" / "train.jsonl", overwrite=True)
    (copy / "data" / "fixed.jsonl").write_text("mine")
    with pytest.raises(VoicefitError, match=r"data/fixed.jsonl, which is not part of a run"):
        adapt(copy, overwrite=True)
    (copy / "run.json").write_text("{}")
    with pytest.raises(VoicefitError, match=r"holds run.json"):
        adapt(copy, overwrite=True)


def test_overwriting_spares_a_base_inside_the_run_however_its_path_is_written(
    copy, adapt, tiny_base, monkeypatch
):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(copy))
    shutil.copytree(tiny_base(), copy / "model")
    with pytest.raises(VoicefitError, match="inside the run's own model"):
        adapt(copy, base="~/model", overwrite=True)


def test_a_changed_default_makes_another_run(copy, adapt, monkeypatch):
    monkeypatch.setitem(METHODS, "lora", replace(METHODS["lora"], rank=2))
    with pytest.raises(VoicefitError, match="other data or settings"):
        adapt(copy)


def test_two_runs_cannot_share_a_folder(adapt, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(VoicefitError, match="Another run"):
        adapt(tmp_path)


def test_a_finished_run_with_a_damaged_adapter_is_an_error(copy, adapt):
    (copy / "adapter" / "adapter_model.safetensors").write_bytes(b"")
    with pytest.raises(VoicefitError, match=r"(?s)damaged.*--overwrite"):
        adapt(copy)
