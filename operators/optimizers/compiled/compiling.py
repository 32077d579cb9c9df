"""Compiles with numba, through its disk cache where some folder can be written."""

import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Not "fast": infinite bounds must keep their meaning. Kernels allocate nothing, so they need no
# reference counts.
OPTIONS = {"fastmath": {"contract", "nsz"}, "error_model": "numpy", "_nrt": False}
SUMS_OPTIONS = OPTIONS | {"fastmath": {"contract", "nsz", "reassoc"}}


def compiled(function: Function) -> Function:
    return cast(Function, _cached(partial(numba.njit, nogil=True, **OPTIONS), function))


def compiled_sums(function: Function) -> Function:
    """For plain loops of products, which run several times as fast if added up in any order."""
    return cast(Function, _cached(partial(numba.njit, nogil=True, **SUMS_OPTIONS), function))


def inlined_sums(function: Function) -> Function:
    """For a part of `compiled_sums` that each event calls, as a call copies all its arguments."""
    return cast(Function, numba.njit(forceinline=True, **SUMS_OPTIONS)(function))


def inlined(function: Function) -> Function:
    return cast(Function, numba.njit(forceinline=True, **OPTIONS)(function))


@cache
def pointer_to(derivatives: Callable[..., Any]) -> Any:
    """Its `address` is valid for as long as it lives."""
    signature = "UniTuple(float64, 2)(float64, float64, float64)"
    return _cached(partial(numba.cfunc, signature, error_model="numpy"), derivatives)


def _cached(compiler: Callable[..., Any], function: Callable[..., Any]) -> Any:
    try:
        return compiler(cache=True)(function)
    except RuntimeError:  # No folder can be written.
        return compiler(cache=False)(function)


class _Announcer(event.Listener):  # type: ignore[misc]
    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].__module__.startswith(__package__):
            self.said = True
            logging.getLogger("hushstream").info(
                "compiling the optimizers' kernels, which takes a few seconds"
            )

    def on_end(self, _: object) -> None: ...


event.register("numba:compile", _Announcer())
