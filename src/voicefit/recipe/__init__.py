"""Every setting and its default."""

from voicefit.recipe.defaults import METHODS, Plan, resolve
from voicefit.recipe.loading import load_recipe
from voicefit.recipe.settings import DEFAULT_BASE, Recipe, Window

__all__ = ["DEFAULT_BASE", "METHODS", "Plan", "Recipe", "Window", "load_recipe", "resolve"]
