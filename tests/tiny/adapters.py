"""Adapters with random weights, each of which changes what its base writes in a way of its own."""

import functools

import torch

from voicefit.adapted import fresh_adapter, save_adapter
from voicefit.models import choose_compute, load_model
from voicefit.recipe import load_recipe, resolve


@functools.cache
def base_at(name):
    return load_model(name, choose_compute("cpu", "fp32"))


@torch.no_grad()
def write_adapter(base, folder, method="lora", seed=0, spread=0.1, vocabulary=None, **settings):
    model = base_at(base)
    recipe = load_recipe(None, {"method": method} | ({} if method == "full" else {"rank": 4}) | settings)
    adapted = fresh_adapter(model, resolve(recipe, model.has_decoder), recipe.window, vocabulary, seed)
    generator = torch.Generator().manual_seed(seed)
    for weight in adapted.trainable().values():
        weight += spread * torch.randn(weight.shape, generator=generator)
    save_adapter(adapted, folder, "en", {}, "")
    return folder
