"""What an encoder's layer makes of a clip, in any family."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voicefit.audio import Samples
from voicefit.models.base import Example, SpeechModel
from voicefit.sites import current_frames


class _Reached(Exception):
    """The layers above need not run."""


def encoder_layers(model: SpeechModel) -> list[str]:
    return [site.path for site in model.sites() if site.part == "encoder" and site.role == "layer"]


@torch.no_grad()
def layer_states(view: SpeechModel, clip: Samples, layers: Sequence[int]) -> list[Tensor]:
    """The output (frames, width) of each of these layers, over the clip's own frames.

    Layers count from 1, and 0 is the first one's input. No other thread may be using `view`.
    """
    paths, found = encoder_layers(view), dict[int, Tensor]()

    def keep(layer: int, states: Any) -> None:
        frames = current_frames()
        if frames is None or not frames.lengths:  # Whisper's stored silence
            return
        rows = (states[0] if isinstance(states, tuple) else states).flatten(0, -2)
        found[layer] = rows[: frames.lengths[0]].float().cpu()
        if layer == max(layers):
            raise _Reached

    def hook(layer: int) -> Any:
        module = view.network.get_submodule(paths[max(layer - 1, 0)])
        if layer == 0:
            return module.register_forward_pre_hook(lambda _, inputs: keep(0, inputs))
        return module.register_forward_hook(lambda _, __, output: keep(layer, output))

    hooks = [hook(layer) for layer in layers]
    try:
        view.run_encoder([Example(clip, "")])
    except _Reached:
        pass
    finally:
        for each in hooks:
            each.remove()
    return [found[layer] for layer in layers]
