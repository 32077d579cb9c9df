"""Compiles with numba, through its disk cache where some folder can be written."""

import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar, cast

import numba
from numba.core import compiler, event, types
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.types.misc import VarArg, unliteral
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

Function = TypeVar("Function", bound=Callable[..., Any])

# Not "fast": infinite bounds must keep their meaning. Kernels allocate nothing, so they need no
# reference counts.
OPTIONS = {"fastmath": {"contract", "nsz"}, "error_model": "numpy", "_nrt": False}
SUMS_OPTIONS = OPTIONS | {"fastmath": {"contract", "nsz", "reassoc"}}


def compiled(function: Function) -> Function:
    return _kernel(function, OPTIONS)


def compiled_sums(function: Function) -> Function:
    """For plain loops of products, which run several times as fast if added up in any order."""
    return _kernel(function, SUMS_OPTIONS)


def subroutine(function: Function) -> Function:
    """For a function that only kernels call."""
    return _part_of_kernels(function, OPTIONS)


def subroutine_sums(function: Function) -> Function:
    return _part_of_kernels(function, SUMS_OPTIONS)


def inlined(function: Function) -> Function:
    """For a subroutine that each event calls, as a call copies all its arguments."""
    return _part_of_kernels(function, OPTIONS | {"forceinline": True})


def inlined_sums(function: Function) -> Function:
    return _part_of_kernels(function, SUMS_OPTIONS | {"forceinline": True})


@cache
def pointer_to(derivatives: Callable[..., Any]) -> Any:
    """Its `address` is valid for as long as it lives."""
    signature = "UniTuple(float64, 2)(float64, float64, float64)"
    return _cached(partial(numba.cfunc, signature, error_model="numpy"), derivatives)


def _cached(decorator: Callable[..., Any], function: Callable[..., Any]) -> Any:
    try:
        return decorator(cache=True)(function)
    except RuntimeError:  # No folder can be written.
        return decorator(cache=False)(function)


def _kernel(function: Function, options: dict[str, Any]) -> Function:
    njit = partial(numba.njit, nogil=True, no_cfunc_wrapper=True)
    return cast(Function, _cached(partial(njit, **options), function))


def _part_of_kernels(function: Function, options: dict[str, Any]) -> Function:
    """Let kernels call a function, which becomes machine code only as a part of each.

    `njit` would also optimise and assemble it alone, and again in each function above it, which
    doubles the time to compile.
    """

    @cache
    def translated(*kinds: Any) -> Any:
        flags, target = compiler.Flags(), cpu_target.target_context
        cpu_target.options.parse_as_flags(flags, options | {"nopython": True})
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        library = _Unoptimised(target.codegen(), function.__name__)
        return compiler.compile_extra(
            target.typing_context, target, function, kinds, None, flags, {}, library
        )

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, kinds: Any, _: object) -> Any:
            return translated(*map(unliteral, kinds)).signature

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = translated(*signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, arguments)

    infer_global(function, types.Function(Typing))
    lower_builtin(function, VarArg(types.Any))(call)
    return function


class _Unoptimised(JITCodeLibrary):  # type: ignore[misc]
    """LLVM's code for a function, which is left as it is until a kernel links it in."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None: ...

    def _finalize_final_module(self) -> None:
        self._finalized = True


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
