"""Copying only the part of a module tree that differs."""

from collections.abc import Mapping
from types import MethodType
from typing import Any, TypeVar

from torch import Tensor, nn

_Module = TypeVar("_Module", bound=nn.Module)


def with_replaced(root: _Module, new: Mapping[int, Tensor | nn.Module]) -> _Module:
    """`root` with each tensor or submodule whose `id` is in `new` replaced.

    A module is copied only if something in it or below it is replaced. All else is shared, the tables of
    hooks included, so neither tree may be changed afterwards.
    """
    done: dict[int, Any] = dict(new)

    def visit(module: nn.Module | None) -> Any:
        if module is None or id(module) in done:
            return done.get(id(module))
        state, changed = vars(module), {}
        for kind in ("_modules", "_parameters", "_buffers"):
            items = {
                name: visit(item) if kind == "_modules" else done.get(id(item), item)
                for name, item in state[kind].items()
            }
            if any(item is not state[kind][name] for name, item in items.items()):
                changed[kind] = items
        twin = done[id(module)] = object.__new__(type(module)) if changed else module
        if changed:
            vars(twin).update(state, **changed)
            if isinstance(forward := state.get("forward"), MethodType):
                twin.forward = MethodType(forward.__func__, twin)
        return twin

    copied: _Module = visit(root)
    return copied
