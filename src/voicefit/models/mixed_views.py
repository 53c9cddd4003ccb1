"""One pass of an encoder over packed clips, each with its own speaker's adapter.

A short clip has so few frames that its time goes into reading the frozen matrices. So each is read once for all
clips, and only what an adapter adds is computed clip by clip.
"""

from collections.abc import Mapping, Sequence
from typing import TypeVar, cast

from torch import Tensor, nn

from voicefit.adapter_targets import Frames, LowRankUpdate, current_frames, using_frames
from voicefit.models.base import SpeechModel

_Model = TypeVar("_Model", bound=SpeechModel)
Projections = Mapping[str, nn.Module]  # by path


def adapted_projections(view: SpeechModel) -> Projections | None:
    """Those in which a view differs from its base. None if it differs elsewhere too, as with a head of its own."""
    base = view.frozen_network
    frozen = set(base.parameters() if base else ())  # a view can outlive its base
    at_sites = {
        site.path: view.network.get_submodule(site.path) for site in view.sites() if site.role != "layer"
    }
    adapted = {
        path: module for path, module in at_sites.items() if not frozen.issuperset(module.parameters())
    }
    known = frozen.union(*(module.parameters() for module in adapted.values()))
    return adapted if known.issuperset(view.network.parameters()) else None


def mixed_view(view: _Model, clips: Sequence[Projections]) -> _Model:
    """Like `view`, but for these clips alone, in this order. The first clip's projections are the view's own."""
    mixed, base = view.view(), cast(nn.Module, view.frozen_network)  # without a base, it has no `Projections`
    for path in {path for own in clips for path in own}:
        frozen = base.get_submodule(path)
        mixed.network.set_submodule(path, PerClipLinear(frozen, [own.get(path, frozen) for own in clips]))
    return mixed


class PerClipLinear(nn.Module):
    """Applies to each clip's rows its own projection: the frozen one, that plus LoRA, or any other."""

    def __init__(self, frozen: nn.Module, projections: Sequence[nn.Module]) -> None:
        super().__init__()
        self._frozen, self._projections = frozen, projections

    def forward(self, rows: Tensor) -> Tensor:
        lengths = list(cast(Frames, current_frames()).lengths)
        output: Tensor = self._frozen(rows)
        for projection, inputs, own in zip(
            self._projections, rows.split(lengths), output.split(lengths), strict=True
        ):
            if self._is_lora(projection):
                down, up, scale = cast(LowRankUpdate, projection).low_rank()
                own.addmm_(nn.functional.linear(inputs, down), up.T.to(own.dtype), alpha=scale)
            elif projection is not self._frozen:
                with using_frames(Frames.packed([len(inputs)])):
                    own.copy_(projection(inputs))
        return output

    def _is_lora(self, projection: nn.Module) -> bool:
        """A low-rank update of the frozen matrix itself, and not of a changed copy."""
        below = getattr(projection, "base_layer", None)
        return hasattr(projection, "low_rank") and getattr(below, "weight", None) is self._frozen.weight
