import io
import json
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from audio.audio_files import encode, voice
from rich.console import Console
from typer.testing import CliRunner

from voicefit.cli import app
from voicefit.cli.check import print_faults
from voicefit.corpus import Fault, Origin
from voicefit.corpus.checks import CheckResult, Suspect


@pytest.fixture
def manifest(tmp_path):
    encode(tmp_path / "a.wav", voice(1.5, 16000))
    encode(tmp_path / "b.wav", voice(3, 16000, 1))

    def write(*rows, name="m.csv"):
        (tmp_path / name).write_text("\n".join(["path,text,speaker", *rows]))
        return str(tmp_path / name)

    return write


def run(*arguments):
    return CliRunner().invoke(app, ["check", *map(str, arguments)])


def test_warnings_alone_exit_0_and_the_summary_is_printed(manifest):
    result = run(manifest("a.wav,one,ann", "b.wav,two,bob", "a.wav,three,ann"))
    assert result.exit_code == 0
    lines = [" ".join(line.split()).rstrip("█# ") for line in result.stdout.splitlines()]
    assert lines[1:4] == ["3 usable clips, 0.00 hours (0.1 minutes), 2 speakers", "1 to 2 s 2", "2 to 4 s 1"]
    assert "m.csv, row 4: The audio is the same as at" in result.stdout
    assert lines[-1] == "0 errors, 1 warning."


def test_an_error_exits_1_and_json_holds_every_fault(manifest):
    path = manifest("a.wav,one,ann", "b.wav,,ann", *(f"gone{number}.wav,two,bob" for number in range(30)))
    result = run(path, "--json")
    report = json.loads(result.stdout)
    (corpus,) = report["corpora"]
    assert (result.exit_code, report["errors"], report["warnings"]) == (1, 31, 0)
    assert (corpus["utterances"], corpus["unusable_rows"], corpus["hours"]) == (1, 31, 1.5 / 3600)
    assert [(fault["file"], fault["row"]) for fault in corpus["faults"]] == [(path, n) for n in range(3, 34)]


def test_audio_inside_parquet_is_compared_with_files(manifest, tmp_path):
    cells = [{"bytes": (tmp_path / name).read_bytes(), "path": name} for name in ("a.wav", "b.wav")]
    pq.write_table(pa.table({"audio": cells, "text": ["x", "y"]}), tmp_path / "p.parquet")
    result = run(tmp_path / "p.parquet", manifest("b.wav,two,bob"), "--json")
    faults = json.loads(result.stdout)["corpora"][0]["faults"]
    assert [(fault["row"], fault["kind"]) for fault in faults] == [(2, "shared-audio")]


def test_a_language_without_a_base_is_refused(manifest):
    assert "--base" in str(run(manifest("a.wav,one,ann"), "--language", "nl").exception)


def test_suspects_are_printed_in_order(manifest, monkeypatch):
    suspects = (Suspect("a", Origin(Path("m"), 7), "cat", "dog", 1.0), Suspect("b", None, "is", "it", 0.5))
    monkeypatch.setattr("voicefit.runs.inspection.check", lambda *_: CheckResult((), suspects))
    shown = " ".join(run("m").stdout.split())
    assert "m, row 7 (score 1.00) text: cat heard: dog b (score 0.50) text: is heard: it" in shown
    assert json.loads(run("m", "--json").stdout)["suspects"][0] == {
        "id": "a", "file": "m", "row": 7, "text": "cat", "heard": "dog", "score": 1.0,
    }  # fmt: skip


def printed(faults):
    console = Console(file=io.StringIO(), markup=False, soft_wrap=True)
    print_faults(faults, console)
    return console.file.getvalue()


def test_every_row_of_a_long_list_of_faults_is_still_named():
    rows = [*range(1, 60), 70, 72, 73]
    text = printed(Fault("error", "silence", "Silent.", Origin(Path("m.csv"), row)) for row in rows)
    assert "silence: 62 errors" in text
    assert "m.csv, row 20: Silent." in text
    assert "m.csv, rows 21-59, 70, 72-73" in text


def test_users_text_cannot_drive_the_terminal():
    text = printed([Fault("warning", "odd", "[red]\x1b]0;title\x07\n\udce9", Origin(Path("\x1b[2J")))])
    assert r"\x1b[2J: [red]\x1b]0;title\x07\n\udce9" in text


def test_no_torch_is_loaded_without_a_base(manifest):
    command = [sys.executable, "-X", "importtime", "-m", "voicefit", "check", manifest("a.wav,one,ann")]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "av" in imports
    assert not {"torch", "transformers"} & set(imports)
