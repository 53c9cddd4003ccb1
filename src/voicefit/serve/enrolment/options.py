"""What the operator chooses about enrolment."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class EnrolmentOptions:
    prompts: Path | None = None  # one sentence a line; None is the English starter set
    language: str | None = None  # of the prompts, and of a new person unless another is given
    recipe: Path | None = None  # a TOML file or a preset's name, as for `adapt`
