import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from voicefit.cli import app


@pytest.fixture
def files(tmp_path):
    texts = {"ref": "one two three four", "base": "one too three four", "new": "One, two, three, four."}
    for name, text in texts.items():
        (tmp_path / f"{name}.tsv").write_text("".join(f"s{n % 2}-{n}\t{text}\n" for n in range(10)))
    return [str(tmp_path / f"{name}.tsv") for name in texts]


def output(*arguments):
    result = CliRunner().invoke(app, ["score", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_json_has_each_system_and_its_comparison_with_the_first(files):
    result = json.loads(output(*files, "--json"))
    base, new = result["systems"]
    assert [base[key] for key in ("wer", "words", "substitutions", "deletions", "insertions")] == [
        0.25,
        40,
        10,
        0,
        0,
    ]
    assert (base["cer"], new["wer"], base["speakers"]["s1"]["words"]) == (1 / 15, 0, 20)
    (comparison,) = result["comparisons"]
    assert (comparison["interval"], comparison["verdict"]) == ([-0.25, -0.25], "better")
    assert max(comparison["mapsswe_p"], comparison["bootstrap_p"]) < 0.05


def test_tables_show_rates_few_speakers_and_the_verdict(files):
    shown = output(*files)
    assert "25.00" in shown and "s1" in shown and "new.tsv against base.tsv: better" in shown
    assert "s1" not in output(*files, "--no-speakers")
    assert "base.tsv: worse" in output(*files, "--normalizer", "none")


def test_speaker_names_stay_text(tmp_path):
    path = tmp_path / "r.jsonl"
    path.write_text(json.dumps({"id": "1", "text": "a", "speaker": "[/bold]\x1b[2J"}))
    shown = output(path, path, "--speakers")
    assert "[/bold]" in shown and "\x1b" not in shown


def test_scoring_loads_no_torch(files):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "voicefit",
        "score",
        *files,
        "--normalizer=whisper-english",
    ]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "voicefit.scoring" in imports and not {"torch", "transformers"} & set(imports)
