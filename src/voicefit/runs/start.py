"""What a run starts from. A request that cannot work is refused here, before any weights are fetched."""

from collections.abc import Sequence
from dataclasses import dataclass

from voicefit.adapters import check_plan
from voicefit.errors import VoicefitError
from voicefit.models import (
    SCRATCH_BASES,
    Compute,
    SpeechModel,
    choose_compute,
    family_of,
    find_checkpoint,
    load_model,
    new_model,
)
from voicefit.recipe import Plan, Recipe, resolve


@dataclass(frozen=True)
class Start:
    recipe: Recipe
    plan: Plan
    family: str
    compute: Compute
    revision: str | None = None

    @classmethod
    def of(cls, recipe: Recipe) -> "Start":
        compute = choose_compute(recipe.device, recipe.precision)
        if recipe.base in SCRATCH_BASES:
            if recipe.method not in (None, "full"):
                raise VoicefitError(
                    f"{recipe.base} starts from random weights, so {recipe.method} has nothing to adapt. "
                    "Leave out --method to train it from scratch; its DIR/model then takes any method."
                )
            plan = resolve(recipe.model_copy(update={"method": "full"}), has_decoder=False)
            start, windowed = cls(recipe, plan, "conformer", compute), False
        else:
            if not recipe.convolution_module:
                raise VoicefitError(f"convolution_module=false is only for {', '.join(SCRATCH_BASES)}.")
            check_plan(resolve(recipe))
            checkpoint = find_checkpoint(recipe.base)
            family = family_of(checkpoint)
            plan = resolve(recipe, family.has_decoder)
            check_plan(plan)
            start, windowed = (
                cls(recipe, plan, family.family, compute, checkpoint.revision),
                family.has_window,
            )
        if recipe.window != Recipe().window and not windowed:
            raise VoicefitError(
                f"Only Whisper has a window to set, and {recipe.base} is not one. Leave it out."
            )
        return start

    @property
    def from_scratch(self) -> bool:
        return self.recipe.base in SCRATCH_BASES

    def load(self, texts: Sequence[str] = ()) -> SpeechModel:
        """`texts` give a model that is trained from scratch its alphabet."""
        recipe = self.recipe
        if self.from_scratch:
            return new_model(recipe.base, texts, self.compute, recipe.seed, recipe.convolution_module)
        return load_model(recipe.base, self.compute, self.revision)
