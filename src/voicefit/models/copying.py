"""Copying only the part of a module tree that differs."""

import weakref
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
    copied: _Module = _replaced(root, dict(new))
    return copied


def _replaced(module: nn.Module | None, done: dict[int, Any]) -> Any:
    """It makes no cycle of references, so a copy's tensors are freed as soon as it is dropped."""
    if module is None or id(module) in done:
        return done.get(id(module))
    state, changed = vars(module), dict[str, Any]()
    for kind in ("_modules", "_parameters", "_buffers"):
        for name, item in state[kind].items():
            other = _replaced(item, done) if kind == "_modules" else done.get(id(item), item)
            if other is not item:
                changed.setdefault(kind, dict(state[kind]))[name] = other
    twin = done[id(module)] = object.__new__(type(module)) if changed else module
    if changed:
        vars(twin).update(state, **changed)
        if isinstance(forward := state.get("forward"), MethodType):
            twin.forward = MethodType(forward.__func__, weakref.proxy(twin))
    return twin
