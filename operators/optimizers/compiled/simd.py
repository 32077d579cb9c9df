"""SIMD for compiled code: a pack is eight floats, each in its own lane.

On ten or a hundred features, the checks and remainders of a loop that the compiler has vectorised
cost more than its arithmetic. So kernels work on vectors padded to whole packs, and operators act
on every lane. LLVM maps a pack onto whichever registers the CPU has.

numba's cache does not watch this file, so a change of meaning here needs an edit in its users.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import UniTuple
from numba.extending import lower_builtin, models, register_model, type_callable

from ...arrays import Floats

LANES = 8
FUSING = ("contract", "nsz")  # Not "fast": infinite bounds must keep their meaning.
DOUBLE, INDEX = ir.DoubleType(), ir.IntType(32)
FLOATS, BITS = ir.VectorType(DOUBLE, LANES), ir.VectorType(ir.IntType(1), LANES)

Emitter = Callable[..., Any]
"""Takes LLVM's builder and the arguments, and returns the result."""


def padded(count: int, size: int) -> Floats:
    """Vectors of zeros, in whole packs."""
    return np.zeros((count, -(-size // LANES) * LANES))


def empty_aligned(count: int, size: int) -> Floats:
    """Vectors in whole packs, each on a cache line, for the data that a kernel reads most."""
    room = np.empty(count * (length := -(-size // LANES) * LANES) + LANES)
    start = -room.__array_interface__["data"][0] // room.itemsize % LANES
    return room[start : start + count * length].reshape(count, length)


def to_table(vectors: Floats) -> Floats:
    """Row i holds every vector's ith pack, so one pointer serves all."""
    count, rows = len(vectors), vectors.shape[1] // LANES
    table = empty_aligned(rows, count * LANES)
    table.reshape(rows, count, LANES)[:] = vectors.reshape(count, rows, LANES).swapaxes(0, 1)
    return table


def from_table(table: Floats) -> Floats:
    return table.reshape(len(table), -1, LANES).swapaxes(0, 1).reshape(-1, len(table) * LANES)


class Lanes(types.Type):
    """The numba type of a pack of floats, of a mask with a bit for each, or of a row of packs."""


PACK, MASK, ROW = map(Lanes, ("pack", "mask", "row"))
SHAPES = {PACK: FLOATS, MASK: BITS, ROW: FLOATS.as_pointer()}
register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, SHAPES[kind]))


def _define(function: Any, result: Any, parameters: tuple[Any, ...], emit: Emitter) -> None:
    """Teach numba a function of packs. A number or a truth beside a real one is broadcast."""
    own = function.__module__ == __name__

    def fits(kind: Any, wanted: Any) -> bool:
        if (wanted == PACK and isinstance(kind, types.Number)) or (wanted, kind) == (
            MASK,
            types.boolean,
        ):
            return True
        return bool(isinstance(kind, wanted) if isinstance(wanted, type) else kind == wanted)

    def typer(a: Any, b: Any = None, c: Any = None, d: Any = None) -> Any:
        given = [kind for kind in (a, b, c, d) if kind is not None]
        ours = own or any(isinstance(kind, Lanes) for kind in given)
        fitting = len(given) == len(parameters) and all(map(fits, given, parameters))
        return result if ours and fitting else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def taken(value: Any, kind: Any, wanted: Any) -> Any:
            if wanted == PACK and kind != PACK:
                return _broadcast(builder, context.cast(builder, value, kind, types.float64))
            if wanted == MASK and kind != MASK:
                return _broadcast(builder, value)
            is_array = isinstance(kind, types.Array)
            return context.make_array(kind)(context, builder, value) if is_array else value

        return emit(builder, *map(taken, values, signature.args, parameters))

    type_callable(function)(lambda _: typer)
    others = [types.Any] * (len(parameters) - 1)
    lower_builtin(function, types.Any if own else Lanes, *others)(lower)
    if not own and parameters == (PACK, PACK):
        lower_builtin(function, types.Number, Lanes)(lower)


def _primitive(result: Any, *parameters: Any) -> Callable[[Emitter], Emitter]:
    """Make an emitter a function of compiled code, where it is called without its builder."""

    def define(emit: Emitter) -> Emitter:
        _define(emit, result, parameters, emit)
        return emit

    return define


def _broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INDEX, LANES)(None))


def _call(name: str, result: Any, builder: Any, *values: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, values, **options)


def _start_of(builder: Any, matrix: Any, number: Any) -> Any:
    offset = builder.mul(number, builder.extract_value(matrix.strides, 0))
    return builder.bitcast(
        builder.gep(builder.bitcast(matrix.data, cgutils.voidptr_t), [offset]), SHAPES[ROW]
    )


@_primitive(ROW, types.Array, types.Integer)
def packs(builder: Any, matrix: Any, number: Any) -> Any:
    """One row of a table, to be indexed by vector; or one padded vector, by its packs."""
    return _start_of(builder, matrix, number)


@_primitive(PACK, types.Array, types.Integer, types.Integer)
def load(builder: Any, matrix: Any, number: Any, i: Any) -> Any:
    """The ith pack of a matrix's row, which must be contiguous, with zeros past its end."""
    place = builder.gep(_start_of(builder, matrix, number), [i])
    left = builder.sub(builder.extract_value(matrix.shape, 1), builder.mul(i, i.type(LANES)))
    with builder.if_else(builder.icmp_signed(">=", left, i.type(LANES))) as (inside, at_end):
        with inside:
            whole = builder.load(place, align=8), builder.block
        with at_end:
            lanes = ir.VectorType(i.type, LANES)(list(range(LANES)))
            wanted = builder.icmp_signed("<", lanes, _broadcast(builder, left))
            loaded = _call("masked.load", FLOATS, builder, place, INDEX(8), wanted, FLOATS(None))
            part = loaded, builder.block
    pack = builder.phi(FLOATS)
    pack.add_incoming(*whole)
    pack.add_incoming(*part)
    return pack


@_primitive(types.void, types.Integer)
def prefetch(builder: Any, address: Any) -> Any:
    """Start to bring an address into the cache. An invalid one does no harm."""
    pointer = builder.inttoptr(address, cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, INDEX, INDEX, INDEX])
    function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
    to_read, to_keep, as_data = INDEX(0), INDEX(3), INDEX(1)
    builder.call(function, [pointer, to_read, to_keep, as_data])
    return cgutils.voidptr_t(None)


@_primitive(PACK, PACK)
def broadcast(builder: Any, number: Any) -> Any:
    return number


@_primitive(PACK, MASK, PACK, PACK)
def where(builder: Any, mask: Any, yes: Any, no: Any) -> Any:
    return builder.select(mask, yes, no)


@_primitive(PACK, PACK, PACK, PACK)
def clip(builder: Any, value: Any, least: Any, most: Any) -> Any:
    value = builder.select(builder.fcmp_ordered("<", value, least), least, value)
    return builder.select(builder.fcmp_ordered(">", value, most), most, value)


@_primitive(types.float64, PACK)
def sum_lanes(builder: Any, pack: Any) -> Any:
    return _call("vector.reduce.fadd", DOUBLE, builder, DOUBLE(-0.0), pack, fastmath=("reassoc",))


@_primitive(types.boolean, MASK)
def any_lane(builder: Any, mask: Any) -> Any:
    bits = ir.IntType(LANES)
    return builder.icmp_unsigned("!=", builder.bitcast(mask, bits), bits(0))


@_primitive(PACK, PACK, PACK)
def copysign(builder: Any, size: Any, sign: Any) -> Any:
    return _call("copysign", FLOATS, builder, size, sign)


@_primitive(UniTuple(types.float64, 2), types.Integer, types.Float, types.Float, types.Float)
def call_at(builder: Any, address: Any, *numbers: Any) -> Any:
    """Call the compiled function at an address, which takes three numbers and returns two."""
    kind = ir.FunctionType(ir.ArrayType(DOUBLE, 2), [DOUBLE] * 3)
    return builder.call(builder.inttoptr(address, kind.as_pointer()), numbers)


def _arithmetic(instruction: str, builder: Any, left: Any, right: Any) -> Any:
    return getattr(builder, instruction)(left, right, flags=FUSING)


def _comparison(symbol: str, builder: Any, left: Any, right: Any) -> Any:
    return builder.fcmp_ordered(symbol, left, right)


def _fetch(builder: Any, row: Any, i: Any) -> Any:
    return builder.load(builder.gep(row, [i]), align=8)


def _store(builder: Any, row: Any, i: Any, pack: Any) -> Any:
    builder.store(pack, builder.gep(row, [i]), align=8)
    return cgutils.voidptr_t(None)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _form in (_name, f"i{_name}"):
        _define(getattr(operator, _form), PACK, (PACK, PACK), partial(_arithmetic, _instruction))
for _name, _symbol in {"le": "<=", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define(getattr(operator, _name), MASK, (PACK, PACK), partial(_comparison, _symbol))
_define(operator.and_, MASK, (MASK, MASK), ir.IRBuilder.and_)
_define(operator.ior, MASK, (MASK, MASK), ir.IRBuilder.or_)
_define(operator.or_, MASK, (MASK, MASK), ir.IRBuilder.or_)
_define(abs, PACK, (PACK,), partial(_call, "fabs", FLOATS))
_define(operator.getitem, PACK, (ROW, types.Integer), _fetch)
_define(operator.setitem, types.void, (ROW, types.Integer, PACK), _store)
