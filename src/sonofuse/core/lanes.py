"""Four floats in one register, for kernels.

Numba vectorises only long loops. The channels of a voxel and the axes of a vector are too few, so kernels load them
with `quad`, and use +, - and * on them as on numbers.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_INT = ir.IntType(32)
_LANES = {types.float32: ir.VectorType(ir.FloatType(), 4), types.float64: ir.VectorType(ir.DoubleType(), 4)}
_intrinsic: Callable[..., Callable[..., Any]] = (
    intrinsic  # its own type counts the first argument, which callers omit
)


class _Quad(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"quad({dtype})")


@register_model(_Quad)
class _QuadModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _LANES[kind.dtype])


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, 4)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, 4)(None))


def _masked(name: str, context: Any, builder: Any, signature: Any, args: Any, stored: Any = None) -> Any:
    """Load or store the first `count` lanes, so that nothing past an array's end is touched."""
    (array, at, count), dtype = args[:3], signature.args[0].dtype
    floats = _LANES[dtype]
    data = context.make_array(signature.args[0])(context, builder, array).data
    where = builder.bitcast(builder.gep(data, [at]), floats.as_pointer())
    count = _repeated(builder, context.cast(builder, count, signature.args[2], types.int32))
    place = where, _INT(4), builder.icmp_signed("<", ir.VectorType(_INT, 4)([0, 1, 2, 3]), count)
    operands, result = (
        ((*place, floats(None)), floats) if stored is None else ((stored, *place), ir.VoidType())
    )
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.{name}.v4f{dtype.bitwidth}.p0"),
        operands,
    )


def _is_plain(array: Any) -> bool:
    return array.dtype in _LANES and array.layout == "C"


@_intrinsic
def quad(_: Any, array: Any, at: Any, count: Any) -> Any:
    """Up to four values of a contiguous array of floats, from a flat index. The other lanes are 0."""
    return (
        (_Quad(array.dtype)(array, types.intp, count), lambda *call: _masked("load", *call))
        if _is_plain(array)
        else None
    )


@_intrinsic
def put(_: Any, array: Any, at: Any, count: Any, values: Any) -> Any:
    """The reverse of `quad`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _masked("store", context, builder, signature, args, args[3])
        return context.get_dummy_value()

    return (types.none(array, types.intp, count, values), emit) if _is_plain(array) else None


def _teach(operation: Callable[..., Any], instruction: str) -> None:
    """A number beside a quad stands for four of itself."""

    @type_callable(operation)
    def result_type(_: Any) -> Any:
        return lambda *sides: next((side for side in sides if isinstance(side, _Quad)), None)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        dtype = signature.return_type.dtype
        sides = (
            value
            if isinstance(kind, _Quad)
            else _repeated(builder, context.cast(builder, value, kind, dtype))
            for value, kind in zip(args, signature.args, strict=True)
        )
        return getattr(builder, instruction)(*sides, flags=("contract",))

    for kinds in (_Quad, _Quad), (_Quad, types.Number), (types.Number, _Quad):
        lower_builtin(operation, *kinds)(emit)


@_intrinsic
def lane(_: Any, values: Any, index: Any) -> Any:
    """One of a quad's values."""
    return values.dtype(values, index), lambda context, builder, signature, args: builder.extract_element(
        *args
    )


_teach(operator.add, "fadd")
_teach(operator.sub, "fsub")
_teach(operator.mul, "fmul")
