"""The settings that choose training data."""

import re

from pydantic import BaseModel, ConfigDict, Field

from voicefit.errors import VoicefitError, unknown

BY_SIMILARITY = ("tscds", "maxsim", "mmr")
STRATEGIES = (*BY_SIMILARITY, "random", "metadata")

_PART = r"(\d{1,9}(?:\.\d{1,9})?)\s*(h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?)\s*"
_UNITS_S = {"h": 3600, "m": 60, "s": 1}


class Selection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    budget: str | None = None  # None: nothing is selected, and all is used
    target: str | None = None  # a corpus
    strategy: str = "tscds"
    where: str | None = None
    embedding: str = "base"
    layer: int | None = Field(default=None, ge=0)
    clusters: int | None = Field(default=None, ge=1, le=1000)
    mmr_lambda: float = Field(default=0.7, ge=0, le=1)

    @property
    def budget_s(self) -> float:
        text = (self.budget or "").strip().lower()
        parts = re.findall(_PART, text) if re.fullmatch(f"(?:{_PART}){{1,3}}", text) else []
        if not (seconds := sum(float(number) * _UNITS_S[unit[0]] for number, unit in parts)):
            raise VoicefitError(
                f"Cannot read the budget {self.budget!r}. Give a time with its unit, such as 20m, 1.5h or 90s."
            )
        return seconds

    def check(self) -> None:
        """Refuses what is missing, and what would have no effect."""
        usual = Selection()
        if self == usual:
            return
        if self.budget is None:
            raise VoicefitError("Choosing training data needs a budget. Set select.budget, such as 20m.")
        _ = self.budget_s
        if self.strategy not in STRATEGIES:
            raise unknown("strategy", self.strategy, STRATEGIES)
        if self.strategy in BY_SIMILARITY and self.target is None:
            raise VoicefitError(
                f"The strategy {self.strategy} needs a target: some audio of the people you care about. Give "
                "--target (select.target in a recipe), or choose the strategy random or metadata."
            )
        if self.strategy == "metadata" and self.where is None:
            raise VoicefitError(
                "The strategy metadata needs a filter, such as --where 'age <= 15' (select.where in a recipe)."
            )
        if self.strategy == "random" and self.where is not None:
            raise VoicefitError("A random choice among filtered clips is the strategy metadata. Choose that.")
        if self.strategy != "mmr" and self.mmr_lambda != usual.mmr_lambda:
            raise VoicefitError(f"mmr_lambda is for the strategy mmr, not {self.strategy}. Leave it out.")
        for key in ("embedding", "layer", "clusters") if self.target is None else ():
            if getattr(self, key) != getattr(usual, key):
                raise VoicefitError(f"Without a target nothing is embedded. Leave out the {key}.")
