"""The manual's commands, examples and links."""

import re
import shlex
import shutil
import tomllib
from contextlib import ExitStack
from pathlib import Path
from textwrap import dedent

import pytest
import typer.main
from tiny.corpus import read_rows, write_rows
from tiny.manual import Samples
from tiny.server import serving
from typer.testing import CliRunner

from voicefit.cli import app
from voicefit.corpus import DEMO_CORPUS
from voicefit.recipe import load_recipe
from voicefit.studies import fingerprints
from voicefit.studies.grid import plan_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMANDS = typer.main.get_command(app).commands
SERVER = "127.0.0.1:8000"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def examples(page):
    """But for the one about MMS, which `models/test_languages.py` runs."""
    return [dedent(block) for block in blocks(page, "python") if "facebook/mms" not in block]


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines())
    words = (shlex.split(line, comments=True) for line in lines)
    return [each[each.index("voicefit") + 1 :] for each in words if "voicefit" in each]


def options(command):
    if hasattr(command, "commands"):
        return set().union(*map(options, command.commands.values()))
    return {name for parameter in command.params for name in parameter.opts if name.startswith("--")}


@pytest.mark.real
def test_the_tutorial_runs_from_top_to_bottom(tmp_path, monkeypatch):
    """On a few of its clips."""
    corpus = shutil.copytree(DEMO_CORPUS, tmp_path / "src" / "voicefit" / "demo_corpus")
    for name, clips in (("train.jsonl", 10), ("test.jsonl", 4)):
        write_rows(corpus / name, read_rows(corpus / name)[:clips])
    monkeypatch.chdir(tmp_path)
    for words in commands(ROOT / "docs" / "tutorial.md"):
        result = CliRunner().invoke(app, words)
        assert result.exit_code == 0, (words, result.exception)
    assert (tmp_path / "runs" / "first-merged" / "config.json").exists()


@pytest.mark.real
@pytest.mark.posix("symbolic links")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_its_python_examples_run_in_order(page, tiny_base, lacks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, names = "".join(examples(page)), {}
    if "pipeline(" in code and not shutil.which("ffmpeg"):
        lacks("needs ffmpeg on the PATH, with which Transformers' pipeline reads a file")
    Samples(tiny_base).make_for(code)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)  # no example may need the Hub
    if "load_dataset" in code:
        monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
        monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)  # or it reports each load
    with ExitStack() as stack:
        address = SERVER
        if SERVER in code:
            served = stack.enter_context(serving(tiny_base(), tmp_path / "store"))
            address, names["token"] = f"127.0.0.1:{served.port}", served.context.access.issue_token("anna")
            monkeypatch.setenv("no_proxy", "127.0.0.1")
        for number, block in enumerate(examples(page), 1):
            exec(compile(block.replace(SERVER, address), f"{page.name}, example {number}", "exec"), names)


@each_page
def test_its_commands_options_and_examples_exist(page, tmp_path, monkeypatch):
    for name, *words in commands(page):
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= options(COMMANDS[name])
        assert all((ROOT / word).exists() for word in words if word.startswith(("examples/", "benchmarks/")))
    monkeypatch.setattr(fingerprints.Fingerprints, "of", lambda *_: "")
    for block in blocks(page, "toml"):
        (tmp_path / "example.toml").write_text(block)
        if "corpus" in tomllib.loads(block):
            plan_study(tmp_path / "example.toml", {})
        else:
            load_recipe(tmp_path / "example.toml")


@each_page
def test_its_links_lead_somewhere(page):
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("name", COMMANDS)
def test_the_reference_has_every_option_of_every_command(name):
    own, _, shared = (ROOT / "docs" / "commands.md").read_text().partition("## Shared options")
    (row,) = re.findall(rf"^\| \[`{name}\b.*", own, re.MULTILINE)
    listed = set(re.findall(r"--[\w-]+", row))
    assert listed <= options(COMMANDS[name]) <= listed | set(re.findall(r"--[\w-]+", shared))


def test_a_ray_cluster_is_started_only_once_it_has_a_token():
    starts = [block for block in blocks(ROOT / "docs" / "scaling.md", "sh") if "ray start --head" in block]
    assert starts
    assert all("ray get-auth-token --generate" in block.partition("ray start")[0] for block in starts)
