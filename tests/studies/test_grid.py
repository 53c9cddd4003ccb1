"""From a study file to its rows."""

import re
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
from tiny.corpus import read_rows, write_rows, write_wav

from voicefit import VoicefitError
from voicefit.recipe.defaults import FAMILIES
from voicefit.studies import fingerprints
from voicefit.studies.grid import plan_study

ROOT = Path(__file__).parents[2]
SHIPPED = sorted([*ROOT.glob("examples/**/*.toml"), *ROOT.glob("benchmarks/studies/*.toml")])


@pytest.fixture
def plan(write_study, tmp_path):
    return lambda *args, given={}, **parts: plan_study(write_study(tmp_path, *args, **parts), given)


def rivals(plan):
    return {row.label(): None if row.against is None else plan.rows[row.against].label() for row in plan.rows}


def test_lists_are_crossed_and_every_first_seed_comes_first(plan):
    found = plan('[grid]\nmethod = ["lora", "dora"]\nrank = [4, 8]\nwarmup = 0.2', top="seeds = [3, 1]")
    assert [row.label() for row in found.rows] == [f"{m}, rank {r}" for m in ("lora", "dora") for r in (4, 8)]
    assert [seed for _, seed in found.by_seed()] == [3] * 4 + [1] * 4
    assert {(row.settings["warmup"], row.settings["split_seed"]) for row in found.rows} == {(0.2, 0)}


def test_a_range_is_one_value_and_a_list_of_ranges_is_an_axis(plan):
    assert len(plan("[grid]\naugment.noise_snr_db = [5, 9]").rows) == 1
    assert len(plan("[grid.augment]\nnoise_snr_db = [[5, 9], [0, 5]]").rows) == 2


def test_a_row_is_tested_against_the_named_grids_most_similar_row_or_else_the_first(plan):
    grids = """[[grid]]
        name = "LoRA"
        rank = [4, 8]
        [[grid]]
        name = "GC"
        method = "gc-lora"
        rank = [4, 8]
        against = "LoRA"
    """
    assert rivals(plan(grids)) == {
        "LoRA, rank 4": None,
        "LoRA, rank 8": "LoRA, rank 4",
        "GC, rank 4": "LoRA, rank 4",
        "GC, rank 8": "LoRA, rank 8",
    }


def test_a_choice_of_data_is_tested_against_random_at_its_budget(plan):
    grid = '[grid.select]\nstrategy = ["mmr", "random"]\nbudget = ["5s", "9s"]\ntarget = "{data}/test.jsonl"'
    assert rivals(plan(grid)) == {
        "mmr, 5s": "random, 5s",
        "mmr, 9s": "random, 9s",
        "random, 5s": None,
        "random, 9s": None,
    }


def test_a_rows_key_follows_what_decides_its_result_and_nothing_else(plan, write_study, tmp_path):
    def key(body="", **more):
        return plan(body, **more).rows[0].key

    same = (
        '[grid]\nname = "Mine"',
        '[grid]\nmethod = "lora"\ntargets = "attention-ff"',
        '[grid]\ndevice = "cpu"',
    )
    assert {key(body) for body in same} == {key()} != {key("[grid]\nrank = 3")}
    moved = shutil.copytree(write_study.data, tmp_path / "moved")
    keys = [key(), key(given={"data": str(moved)})]
    write_wav(moved / "test-0.wav", tiny.babble(0.6, 77))  # as long as before
    keys.append(key(given={"data": str(moved)}))
    write_rows(moved / "train.jsonl", [row | {"text": "NO"} for row in read_rows(moved / "train.jsonl")])
    keys.append(key(given={"data": str(moved)}))
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3


def test_a_changed_default_or_base_gives_new_cells_and_a_compared_machine_setting_counts(
    plan, tiny_base, tmp_path, monkeypatch
):
    base = shutil.copytree(tiny_base("whisper-brief"), tmp_path / "base")
    keys = [plan().rows[0].key, plan('[grid]\nbase = "base"').rows[0].key]
    shutil.copy(Path(tiny_base("whisper-brief", seed=1)) / "model.safetensors", base)
    keys.append(plan('[grid]\nbase = "base"').rows[0].key)
    monkeypatch.setitem(FAMILIES, "whisper", replace(FAMILIES["whisper"], rate_scale=2))
    keys += [row.key for row in (*plan().rows, *plan("[grid]\nmicro_batch_s = [5, 9]").rows)]
    assert keys[0] == keys[1]
    assert len(set(keys)) == 5


def test_a_path_starts_from_the_file_unless_it_was_typed(write_study, tmp_path, monkeypatch):
    shutil.copytree(write_study.data, tmp_path / "a" / "speech")
    shutil.copytree(write_study.data, tmp_path / "speech")
    file = tmp_path / "a" / "s.toml"
    file.write_text(
        '\ufeff[parameters]\r\nat = "speech"\r\n[corpus]\r\ntrain = "{at}/train.jsonl"', newline=""
    )
    monkeypatch.chdir(tmp_path)
    found = [plan_study(file, given).corpora[""].train[0] for given in ({}, {"at": "speech"})]
    assert found == [str(tmp_path / each / "train.jsonl") for each in ("a/speech", "speech")]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"body": "[grid]\nrnak = [4]"}, "Did you mean rank"),
        ({"body": '[grid]\nmethod = ["lora", "full"]\nrank = 4'}, "In method=full, rank=4: .* of their own"),
        ({"body": "[grid]\nrank = []"}, "list of rank is empty"),
        ({"body": "[grid]\nseed = [-1]"}, "seed=-1"),
        ({"body": "[grid]\nname = [1]"}, "one text"),
        ({"body": '[grid]\ncorpus = "other"'}, "Unknown corpus"),
        ({"body": '[grid]\nagainst = "nobody"'}, "Unknown row to test against"),
        ({"body": '[[grid]]\nname = "a"\n[[grid]]\nname = "a"\nrank = 2'}, "both called 'a'"),
        ({"body": '[grid]\nnormalizer = ["default", "none"]'}, "one normalizer"),
        ({"body": '[grid.select]\nbudget = "5s"\nstrategy = "random"', "test": ""}, "test set of its own"),
        ({"body": '[search]\nfactors = [1, 2]\nper = "metod"'}, "Unknown setting to search per"),
        (
            {"body": f"[grid]\nrank = {list(range(1, 200))}\nepochs = {list(range(1, 200))}"},
            "limit is 10,000",
        ),
        ({"recipe": "rank = [4, 8]"}, "A list belongs in a grid"),
        ({"recipe": 'preset = ["a", "b"]'}, "one preset"),
        ({"top": "rank = 4"}, "Settings go under"),
        ({"top": "title = unquoted"}, "not valid TOML"),
        ({"given": {"date": "x"}}, "Unknown parameter 'date'"),
        ({"given": {"data": ""}}, "--set data=..."),
        ({"given": {"data": "/nowhere"}}, "nowhere"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(plan, parts, message):
    with pytest.raises(VoicefitError, match=message):
        plan(**parts)


@pytest.mark.parametrize("file", SHIPPED, ids=lambda path: path.stem)
def test_every_shipped_study_is_valid_and_says_what_its_parameters_are(file, monkeypatch):
    monkeypatch.setattr(
        fingerprints.Fingerprints, "of", lambda self, data, recipe: repr((data, recipe.base, recipe.select))
    )
    unset = [
        name for name, value in tomllib.loads(file.read_text()).get("parameters", {}).items() if not value
    ]
    rows = plan_study(file, dict.fromkeys(unset, "given")).rows
    assert len(rows) > 1
    windowed = [row.settings for row in rows if any(key.startswith("window") for key in row.settings)]
    assert all("whisper" in settings.get("base", "whisper") for settings in windowed)  # others refuse one
    assert all(re.search(rf"^{name} = \"\" +# \w", file.read_text(), re.MULTILINE) for name in unset)


def test_a_studys_corpus_may_name_its_encoding(tmp_path):
    (tmp_path / "m.csv").write_bytes("file;text\na.wav;très chaud\n".encode("cp1252"))
    path = tmp_path / "study.toml"
    path.write_text('[corpus]\ntrain = "m.csv"\n')
    with pytest.raises(VoicefitError, match="not UTF-8"):
        plan_study(path, {})
    path.write_text('[corpus]\ntrain = "m.csv"\nencoding = "cp1252"\n')
    assert [data.encoding for data in plan_study(path, {}).corpora.values()] == ["cp1252"]
