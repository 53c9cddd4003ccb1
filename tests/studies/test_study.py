"""Running a study, and its report, on tiny random models."""

import csv
import json
import shutil
import subprocess
import sys
from statistics import fmean, stdev
from xml.etree import ElementTree

import pytest
from filelock import FileLock
from tiny.corpus import read_rows, write_rows
from typer.testing import CliRunner

import voicefit
from voicefit import VoicefitError
from voicefit.cli import app
from voicefit.report.study_charts import frontier
from voicefit.runs import hypotheses
from voicefit.studies.child import run_cell
from voicefit.studies.directory import StudyDirectory
from voicefit.studies.grid import plan_study
from voicefit.studies.timing import Timer

NAME = "=<b>1|2</b>"
GRIDS = f"""
    [[grid]]
    name = "{NAME}"
    method = "gc-lora"
    minutes = [0.05, 0.1, "all"]
    [[grid]]
    name = "Too much"
    minutes = 60
    seed = 0
    [[grid]]
    method = "adapter"
    select.strategy = "random"
    select.budget = ["8s", "12s"]
    seed = 0
"""


@pytest.fixture(scope="module")
def done(write_study, ran, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return voicefit.study(write_study(folder, GRIDS, top="seeds = [0, 1]"), folder / "out")


@pytest.fixture
def copy(done, tmp_path):
    return shutil.copytree(done.folder, tmp_path / "out")


def run_of(study, label, folder=None):
    (cell,) = [cell for cell in study.summary.cells if cell.label == label]
    return (folder or study.folder) / "cells" / cell.folder / "run"


def lines(study):
    return {line.label: line for line in study.summary.tables[0].lines}


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_row_has_the_mean_and_spread_of_its_runs_and_the_base_comes_first(done):
    runs = [json.loads((run_of(done, f"{NAME}, 0.1 min, seed {s}") / "run.json").read_text()) for s in (0, 1)]
    rates, line = [run["adapted"]["wer"] for run in runs], lines(done)[f"{NAME}, 0.1 min"]
    assert (line.mean, line.spread) == pytest.approx((fmean(rates), stdev(rates)))
    assert line.versus_base.difference == pytest.approx(fmean(rates) - runs[0]["base"]["wer"])
    assert line.cost.adapter_bytes == round(sum(run["adapter_bytes"] for run in runs) / len(runs))
    assert line.cost.peak_memory_bytes > 1e8
    assert next(iter(lines(done).items()))[0] == "Base"


def test_a_cell_is_the_run_that_adapt_makes(done, write_study, tiny_base, tmp_path):
    settings = {"method": "gc-lora", "minutes": 0.1, "epochs": 1, "seed": 1, "split_seed": 0}
    data = write_study.data
    run = voicefit.adapt(
        data / "train.jsonl", tmp_path, test=data / "test.jsonl", base=tiny_base("whisper-brief"), **settings
    )
    own = run_of(done, f"{NAME}, 0.1 min, seed 1") / "adapter" / "weights.safetensors"
    assert own.read_bytes() == (run.adapter / "weights.safetensors").read_bytes()


def test_fewer_minutes_are_part_of_more_and_every_cell_has_the_same_held_out_clips(done):
    def rows(amount, seed, part):
        return read_rows(run_of(done, f"{NAME}, {amount}, seed {seed}") / "data" / f"{part}.jsonl")

    amounts = ("0.05 min", "0.1 min", "all the audio")
    least, more, whole = ({row["id"] for row in rows(amount, 0, "train")} for amount in amounts)
    assert least < more < whole
    assert 6 - 0.72 < sum(row["duration"] for row in rows("0.1 min", 0, "train")) <= 6
    assert more != {row["id"] for row in rows("0.1 min", 1, "train")}
    assert all(
        rows(amount, seed, "dev") == rows("0.1 min", 0, "dev") for amount in amounts for seed in (0, 1)
    )


def test_a_failed_cell_is_shown_as_failed_and_stops_no_other(done):
    assert list(done.failures) == ["Too much, seed 0"]
    assert [cell.status for cell in done.summary.cells].count("finished") == 8
    assert (lines(done)["Too much"].rates, lines(done)["Too much"].failed) == ([], 1)
    for name in ("report.html", "results.md", "cells.csv"):
        assert "minutes=60 is more than" in (done.folder / name).read_text()


def test_again_only_the_failed_and_the_new_cells_run(done, copy, ran, write_study, tmp_path):
    ran.clear()
    file = write_study(
        tmp_path, GRIDS.replace(NAME, "Renamed").replace("0.05, ", "0.07, "), top="seeds = [0, 1]"
    )
    result = CliRunner().invoke(app, ["study", str(file), "--out", str(copy), "--json"])
    cells = {cell["folder"]: cell["label"] for cell in json.loads(result.stdout)["cells"]}
    assert [cells[name] for name in ran] == [
        "Renamed, 0.07 min, seed 0",
        "Too much, seed 0",
        "Renamed, 0.07 min, seed 1",
    ]
    assert result.exit_code == 4
    assert "0.05 min" in result.stderr
    assert (run_of(done, f"{NAME}, 0.05 min, seed 0", copy) / "run.json").exists()


def test_the_report_is_made_again_from_the_hypotheses_without_torch(done, copy):
    run = run_of(done, f"{NAME}, all the audio, seed 0", copy)
    write_rows(run / "hypotheses" / "test.adapted.jsonl", [
        {"id": row["id"], "text": row["text"]} for row in read_rows(run / "data" / "test.jsonl")
    ])  # fmt: skip
    program = "import sys; sys.modules['torch'] = None; from voicefit.cli import main; main()"
    shown = subprocess.run(
        [sys.executable, "-c", program, "study", "--report-only", "--out", copy],
        capture_output=True,
        text=True,
    )
    assert "Failed: Too much" in shown.stdout, shown.stderr
    (row,) = [row for row in table(copy / "results.csv") if row["row"].endswith("all the audio")]
    assert float(row["mean"]) == pytest.approx(lines(done)[f"{NAME}, all the audio"].rates[1] / 2, rel=1e-4)


def test_nothing_is_tested_against_drafts(copy):
    for path in copy.glob("cells/*/run/data/test.jsonl"):
        write_rows(path, [row | {"labelled_by": "teacher", "confidence": 1} for row in read_rows(path)])
    (found,) = voicefit.report_study(copy).summary.tables
    assert "model-labelled drafts" in found.title and found.lines[1].rates
    assert not any(line.versus_base or line.versus_rival for line in found.lines)


def test_the_enrolment_curve_gives_each_points_share_of_the_gain(done, copy):
    for amount, wrong in (("0.05 min", 8), ("0.1 min", 4), ("all the audio", 0)):
        for seed in (0, 1):
            run = run_of(done, f"{NAME}, {amount}, seed {seed}", copy)
            for side, count in (("adapted", wrong), ("base", 8)):
                rows = enumerate(read_rows(run / "data" / "test.jsonl"))
                heard = [{"id": row["id"], "text": "" if n < count else row["text"]} for n, row in rows]
                write_rows(run / "hypotheses" / f"test.{side}.jsonl", heard)
    words = [len(row["text"].split()) for row in read_rows(run / "data" / "test.jsonl")]
    found = voicefit.report_study(copy).to_json()["tables"][0]
    (curve,) = found["curves"]
    assert [point["share"] for point in curve["points"]] == pytest.approx([0, sum(words[4:]) / sum(words), 1])
    assert [point["minutes"] for point in found["budgets"][0]["points"]] == pytest.approx([8 / 60, 12 / 60])


def test_a_name_stays_text_everywhere_and_the_page_loads_nothing(done):
    page, markdown = (done.report.read_text(), (done.folder / "results.md").read_text())
    assert "<b>1|" not in page and "=&lt;b&gt;1|2" in page
    assert not any(word in page for word in ("<script", "<img", "<link", "src="))
    assert page.count("<svg") == len(charts := list((done.folder / "charts").iterdir())) == 5
    assert all(ElementTree.parse(path).getroot().tag.endswith("svg") for path in charts)
    assert r"=\<b\>1\|2" in markdown
    assert table(done.folder / "results.csv")[1]["row"] == f"'{NAME}, 0.05 min"
    assert table(done.folder / "cells.csv")[0]["cell"].startswith("'=")


def test_the_frontier_holds_what_nothing_beats():
    assert frontier([(3, 1), (1, 5), (1, 4), (2, 4), (4, 2), (2, 3)]) == [(1, 4), (2, 3), (3, 1)]


def test_the_base_is_a_row_even_if_no_cell_could_train(write_study, ran, tmp_path):
    study = voicefit.study(write_study(tmp_path, "[grid]\nminutes = 60", test=""), tmp_path / "out")
    assert [(label, len(line.rates)) for label, line in lines(study).items()] == [("Base", 1), ("lora", 0)]


def test_the_search_goes_by_development_error_and_its_rate_serves_the_other_seeds_and_rows(
    write_study, ran, tmp_path, monkeypatch
):
    monkeypatch.setattr(StudyDirectory, "dev_error", lambda self, cell: abs(cell.rate_factor - 0.4))
    body = '[grid]\nmethod = "gc-lora"\nrank = [2, 4]\n[search]\nfactors = [0.5, 1, 1e30]\nper = "method"'
    ran.clear()
    study = voicefit.study(write_study(tmp_path, body, top="seeds = [0, 1]"), tmp_path / "out")
    assert len(ran) == 3 + 3
    assert [(line.cost.learning_rate, len(line.rates)) for line in list(lines(study).values())[1:]] == [
        (1.5e-3, 2)
    ] * 2
    assert [trial.chosen for trial in study.summary.trials] == [True, False, False]
    assert not any(cell.rates for cell in study.summary.cells if "rate × 0.5" not in cell.label)


def test_equal_rows_in_two_searches_each_run_at_their_own_rate(write_study, tmp_path, monkeypatch):
    def dev_error(self, cell):
        return cell.rate_factor if cell.row.settings["rank"] == 2 else -cell.rate_factor

    monkeypatch.setattr(StudyDirectory, "dev_error", dev_error)
    grids = '[[grid]]\nname = "a"\nrank = [2, 4]\n[[grid]]\nname = "b"\nrank = 4\n'
    file = write_study(tmp_path, grids + '[search]\nfactors = [1, 2]\nper = "name"', top="seeds = [0, 1]")
    monkeypatch.setattr(StudyDirectory, "status", lambda self, cell: "finished")
    cells = StudyDirectory(tmp_path / "out", plan_study(file, {})).cells()
    second = [(cell.row.settings["rank"], cell.rate_factor) for cell in cells if cell.seed == 1]
    assert second == [(2, 1), (4, 1), (4, 2)]


def test_a_search_that_fails_stops_no_row_that_shares_it(write_study, ran, tmp_path):
    body = '[grid]\nmethod = "adapter"\nminutes = [60, 0.05]\n[search]\nfactors = [1, 2]\nper = "method"'
    study = voicefit.study(write_study(tmp_path, body), tmp_path / "out")
    assert [(len(line.rates), line.failed) for line in lines(study).values()] == [(1, 0), (0, 1), (1, 0)]


def test_data_that_changes_under_a_running_study_is_not_trained_on(write_study, tmp_path):
    data = shutil.copytree(write_study.data, tmp_path / "data")
    directory = StudyDirectory(tmp_path, plan_study(write_study(tmp_path), {"data": str(data)}))
    write_rows(data / "train.jsonl", read_rows(data / "train.jsonl")[1:])
    with pytest.raises(VoicefitError, match="has changed"):
        run_cell(directory.job(directory.cells()[0]), tmp_path / "run")


def test_a_trials_error_is_that_of_the_checkpoint_kept(done):
    directory = StudyDirectory.open(done.folder)
    cell = directory.cells()[0]
    run = directory.folder(cell) / "run"
    (heard,) = (run / "hypotheses").glob("dev.step-*")
    assert directory.dev_error(cell) == voicefit.score(run / "data" / "dev.jsonl", heard).systems[0].wer


def test_corpora_that_share_a_test_set_share_a_table(write_study, ran, tiny_base, tmp_path):
    data = shutil.copytree(write_study.data, tmp_path / "data")
    write_rows(data / "half.jsonl", read_rows(data / "train.jsonl")[:12])
    corpora = (
        f'[corpora.{name}]\ntrain = "{name}.jsonl"\ntest = "test.jsonl"\n' for name in ("train", "half")
    )
    (data / "s.toml").write_text(
        f'{"".join(corpora)}[recipe]\nbase = "{tiny_base("whisper-brief")}"\nmethod = "adapter"\nepochs = 1'
    )
    study = voicefit.study(data / "s.toml", tmp_path / "out")
    assert list(lines(study)) == ["Base", "train: adapter", "half: adapter"]


def test_a_folder_in_use_or_with_other_files_is_refused(copy, write_study, tmp_path):
    with FileLock(copy / ".lock"), pytest.raises(VoicefitError, match="Another study"):
        voicefit.study(write_study(tmp_path), copy)
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(VoicefitError, match="not part of a study"):
        voicefit.study(write_study(tmp_path), tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"


def test_the_expected_time_follows_the_work(write_study, tmp_path, monkeypatch):
    monkeypatch.setattr("voicefit.studies.timing._pace", lambda work, examples: (work(examples), 1000.0)[1])
    plan = plan_study(write_study(tmp_path, '[grid]\nepochs = [11, 10, 20]\nmethod = "adapter"'), {})
    directory, timer = StudyDirectory(tmp_path, plan), Timer()
    _, ten, twenty = (timer.seconds(directory.job(cell)) for cell in directory.cells())
    audio_s = sum(0.6 + 0.02 * (index % 7) for index in range(24))
    assert twenty - ten == pytest.approx(1000 * 10 * 0.9 * 1.25 * audio_s, rel=0.01)  # with replay


def test_cells_share_the_bases_transcripts_until_the_study_ends(write_study, ran, tmp_path, monkeypatch):
    decode, windows = hypotheses._decode, []
    monkeypatch.setattr(hypotheses, "_decode", lambda *a: windows.append(a[0].window.kind) or decode(*a))
    voicefit.study(write_study(tmp_path, "[[grid]]\nrank = [1, 2]", top="seeds = [0]"), tmp_path / "out")
    assert windows.count("full") == 2  # the base, on the development set and the test set
    assert not list(tmp_path.rglob("*.sqlite"))
