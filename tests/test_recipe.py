import re
from pathlib import Path

import pytest

from voicefit.errors import VoicefitError
from voicefit.recipe import METHODS, Recipe, defaults, load_recipe, resolve
from voicefit.recipe.loading import PRESETS, parse_assignments


def test_settings_lie_over_a_file_without_clearing_its_tables(tmp_path):
    (tmp_path / "r.toml").write_text("epochs = 2\nrank = 4\n[augment]\nnoise = 0.5\n", encoding="utf-8-sig")
    given = parse_assignments(
        ["epochs=3", "learning_rate=1e-3", "language=no", "augment.noise_snr_db=[5, 9]"]
    )
    recipe = load_recipe(tmp_path / "r.toml", given)
    assert (recipe.epochs, recipe.rank, recipe.learning_rate, recipe.language) == (3, 4, 1e-3, "no")
    assert (recipe.augment.noise, recipe.augment.noise_snr_db) == (0.5, (5, 9))
    assert recipe.augment.speed == Recipe().augment.speed
    assert load_recipe(recipe) == recipe


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        ("epoch=3", "Did you mean epochs"),
        ("epochs", "KEY=VALUE"),
        ("epochs=0", "epochs='0'"),
        ("learning_rate=nan", "learning_rate"),
        ("method=qora", "Choose one of: lora"),
        ("normalizer=basic", "whisper-english"),
        ("method=lora kernel=15", "no setting kernel=15. It is for: gc-lora"),
        ("method=gc-lora parts=decoder", "no setting parts"),
        ("method=full rank=4", "no setting rank"),
        ("method=gc-lora kernel=32", "odd"),
        ("method=gc-lora norm_groups=3", "must divide"),
    ],
)
def test_a_bad_setting_is_named(assignments, message):
    with pytest.raises(VoicefitError, match=message):
        load_recipe(None, parse_assignments(assignments.split()))


@pytest.mark.parametrize("method", METHODS)
def test_without_a_decoder_the_encoder_is_the_default(method):
    assert resolve(Recipe(method=method), has_decoder=False).parts == "encoder"


def test_the_presets_hold_the_papers_settings():
    assert set(PRESETS) == {"gc-lora-paper", "per-patient-paper"}
    gc, patient = load_recipe("gc-lora-paper"), load_recipe("per-patient-paper")
    plan = resolve(gc)
    assert (plan.method, plan.rank, plan.kernel, gc.learning_rate, gc.epochs) == ("gc-lora", 8, 31, 1e-4, 10)
    assert (patient.rank, patient.targets, patient.epochs, patient.checkpoint) == (16, "attention", 5, "last")


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[1] / "docs" / "recipe.md").read_text()
    assert {key.split(".")[0] for key in re.findall(r"^\| `([\w.*]+)`", manual, re.M)} == set(
        Recipe.model_fields
    )


@pytest.mark.parametrize(("seconds", "rate"), [(10, 1e-4), (180, 1.5e-4), (1200, 1e-3), (9000, 1e-3)])
def test_little_new_audio_trains_an_earlier_adapter_gently(seconds, rate):
    recipe, given = load_recipe(), load_recipe(None, {"learning_rate": 0.02})
    assert defaults.learning_rate(recipe, resolve(recipe), "whisper", seconds) == pytest.approx(rate)
    assert defaults.learning_rate(given, resolve(given), "whisper", seconds) == 0.02
