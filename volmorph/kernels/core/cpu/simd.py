"""Explicit vectors for numba kernels.

LLVM vectorises a plain loop well only when it is long. Rows of a block are short, so alias checks and
scalar remainders would take most of the time. These vectors are LLVM's own, which it maps onto whatever
registers the processor has. Nothing here checks bounds.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from volmorph.kernels.core.blocks import Block, DType, host_block

VECTOR = 64
"""The bytes in a vector, which is a cache line, and one register with AVX-512."""
WIDE = 4 * VECTOR
"""The bytes in a wide vector, which has enough independent registers to hide an operation's latency."""
SCALAR = 0
"""The size that stands for a vector of one element."""

_I32, _I64 = ir.IntType(32), ir.IntType(64)


def aligned(size: int, dtype: DType) -> Block:
    """Allocate scratch that starts on a vector, with `size` elements and a vector to spare."""
    return host_block((size + VECTOR // dtype.itemsize,), dtype)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, target: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), target.as_pointer())


def call_llvm(builder: Any, name: str, *operands: Any) -> Any:
    """Call an LLVM intrinsic whose operands and result share one vector type."""
    vector = operands[0].type
    element = {"float": "f32", "double": "f64"}.get(str(vector.element), str(vector.element))
    signature = ir.FunctionType(vector, [vector] * len(operands))
    function = cgutils.get_or_insert_function(
        builder.module, signature, f"llvm.{name}.v{vector.count}{element}"
    )
    return builder.call(function, operands)


def _extrema(dtype: Any) -> tuple[str, str]:
    if isinstance(dtype, types.Float):
        return "maximum", "minimum"
    return ("smax", "smin") if dtype.signed else ("umax", "umin")


def splat_llvm(builder: Any, value: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, _I32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_I32, lanes)(None))


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, size: Any) -> Any:
    """Load a vector of `size` bytes, a constant, from `array[index]` on."""
    if not isinstance(size, types.IntegerLiteral):
        return None
    vector = Vector(array.dtype, max(8 * size.literal_value // array.dtype.bitwidth, 1))

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        target = context.get_value_type(vector)
        return builder.load(_address(context, builder, array, args[0], args[1], target), align=1, typ=target)

    return vector(array, types.intp, size), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store a vector from `array[index]` on."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args[0], args[1], args[2].type), align=1)

    return types.void(array, types.intp, vector), generate


@intrinsic(prefer_literal=True)
def prefetch(_: Any, array: Any, index: Any, size: Any) -> Any:
    """Start to bring `size` bytes, a constant, from `array[index]` on into the level-2 cache.

    Any index is safe.
    """
    if not isinstance(size, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        start = _address(context, builder, array, args[0], args[1], ir.IntType(8))
        signature = ir.FunctionType(ir.VoidType(), [start.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        for line in range(0, size.literal_value, VECTOR):
            builder.call(function, [builder.gep(start, [_I64(line)]), _I32(0), _I32(2), _I32(1)])

    return types.void(array, types.intp, size), generate


@intrinsic(prefer_literal=True)
def load_doubles(_: Any, array: Any, index: Any, size: Any) -> Any:
    """Load elements from `array[index]` on, converted to `size` bytes of float64."""
    if not isinstance(size, types.IntegerLiteral):
        return None
    vector, dtype = Vector(types.float64, max(size.literal_value // 8, 1)), array.dtype

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        stored = ir.VectorType(context.get_value_type(dtype), vector.lanes)
        values = builder.load(
            _address(context, builder, array, args[0], args[1], stored), align=1, typ=stored
        )
        name = "fpext" if isinstance(dtype, types.Float) else "sitofp" if dtype.signed else "uitofp"
        return getattr(builder, name)(values, context.get_value_type(vector))

    return vector(array, types.intp, size), generate


@intrinsic
def store_doubles(_: Any, array: Any, index: Any, vector: Any, low: Any, high: Any) -> Any:
    """Store float64 lanes. For an integer dtype they are clipped to `low..high` and truncated; NaN is 0."""
    dtype = array.dtype

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        values, stored = args[2], ir.VectorType(context.get_value_type(dtype), vector.lanes)
        if isinstance(dtype, types.Float):
            values = builder.fptrunc(values, stored)
        else:
            values = builder.select(builder.fcmp_ordered("==", values, values), values, values.type(None))
            for beyond, limit in (("<", args[3]), (">", args[4])):
                limits = splat_llvm(builder, limit, vector.lanes)
                values = builder.select(builder.fcmp_ordered(beyond, values, limits), limits, values)
            values = (builder.fptosi if dtype.signed else builder.fptoui)(values, stored)
        builder.store(values, _address(context, builder, array, args[0], args[1], stored), align=1)

    return types.void(array, types.intp, vector, types.float64, types.float64), generate


@intrinsic
def splat(_: Any, value: Any, like: Any) -> Any:
    """Return a vector of `like`'s type with `value` in every lane."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return splat_llvm(builder, context.cast(builder, args[0], value, like.dtype), like.lanes)

    return like(value, like), generate


@intrinsic
def pick(_: Any, a: Any, b: Any, maximum: Any) -> Any:
    """Return the lesser or greater of each pair of lanes. NaN wins, and -0.0 is less than 0.0."""
    names = _extrema(a.dtype)

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(args[2], *(call_llvm(builder, name, args[0], args[1]) for name in names))

    return a(a, a, types.boolean), generate


@intrinsic
def pick_bits(_: Any, a: Any, b: Any, maximum: Any) -> Any:
    """Return the minimum or maximum of packed bits, which is their AND or their OR."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(args[2], builder.or_(args[0], args[1]), builder.and_(args[0], args[1]))

    return a(a, a, types.boolean), generate


@intrinsic
def lift(_: Any, a: Any, low: Any, high: Any, step: Any) -> Any:
    """Add `step` to each lane. Integers are first clipped to `low..high`, and wrap around."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        lows, highs, steps = (splat_llvm(builder, value, a.lanes) for value in args[1:])
        if isinstance(a.dtype, types.Float):
            return builder.fadd(args[0], steps)
        sign = "s" if a.dtype.signed else "u"
        return builder.add(
            call_llvm(builder, f"{sign}min", call_llvm(builder, f"{sign}max", args[0], lows), highs), steps
        )

    return a(a, a.dtype, a.dtype, a.dtype), generate


@intrinsic
def funnel(_: Any, low: Any, high: Any, bits: Any) -> Any:
    """Return the low word of each pair `high:low` shifted right by `bits`, which is less than a word."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return call_llvm(builder, "fshr", args[1], args[0], splat_llvm(builder, args[2], low.lanes))

    return low(low, low, low.dtype), generate


@intrinsic
def gather_64(_: Any, array: Any, index: Any, mask: Any) -> Any:
    """Return a word whose bit `k` tells whether `array[index + k] & mask` is not zero."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        target = ir.VectorType(args[2].type, 64)
        values = builder.load(
            _address(context, builder, array, args[0], args[1], target), align=1, typ=target
        )
        masked = builder.and_(values, splat_llvm(builder, args[2], 64))
        return builder.bitcast(builder.icmp_unsigned("!=", masked, target(None)), _I64)

    return types.uint64(array, types.intp, array.dtype), generate


@intrinsic
def spread_64(_: Any, word: Any) -> Any:
    """Return a vector of bytes whose lane `k` is bit `k` of `word`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.VectorType(ir.IntType(1), 64))
        return builder.zext(bits, ir.VectorType(ir.IntType(8), 64))

    return Vector(types.uint8, 64)(types.uint64), generate


@intrinsic
def trailing_zeros(_: Any, word: Any) -> Any:
    """Count the zero bits below the lowest set bit of a word."""
    return word(word), lambda context, builder, _, args: builder.cttz(args[0], ir.IntType(1)(0))


@intrinsic
def scaled(_: Any, a: Any, weight: Any) -> Any:
    """Multiply each lane of a float vector by a number."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.fmul(args[0], splat_llvm(builder, args[1], a.lanes))

    return a(a, a.dtype), generate


@intrinsic
def divided(_: Any, a: Any, divisor: Any) -> Any:
    """Divide each lane of a float vector by a number."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.fdiv(args[0], splat_llvm(builder, args[1], a.lanes))

    return a(a, a.dtype), generate


@intrinsic
def plus(_: Any, a: Any, b: Any, subtract: Any) -> Any:
    """Add or subtract float vectors. It is never fused with a product, which would round unlike SciPy."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(args[2], builder.fsub(args[0], args[1]), builder.fadd(args[0], args[1]))

    return a(a, a, types.boolean), generate


def _less(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
    if isinstance(dtype, types.Float):
        return builder.fcmp_ordered("<", a, b)
    return builder.icmp_signed("<", a, b) if dtype.signed else builder.icmp_unsigned("<", a, b)


@intrinsic
def where_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Return `then` in the lanes where `a < b`, and `otherwise` in the rest, which include those with NaN."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(_less(builder, a.dtype, args[0], args[1]), args[2], args[3])

    return a(a, a, a, a), generate


@intrinsic
def any_less(_: Any, a: Any, b: Any) -> Any:
    """Return whether `a < b` in any lane."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        lanes = builder.bitcast(_less(builder, a.dtype, args[0], args[1]), ir.IntType(a.lanes))
        return builder.icmp_unsigned("!=", lanes, lanes.type(0))

    return types.boolean(a, a), generate


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c` for vectors or for float64 numbers, with one rounding."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        if not isinstance(a, Vector):
            return builder.fma(*args)
        if isinstance(a.dtype, types.Float):
            return call_llvm(builder, "fma", *args)
        return builder.add(builder.mul(args[0], args[1]), args[2])

    return a(a, a, a), generate


@intrinsic
def squared_gap(_: Any, a: Any, low: Any, high: Any) -> Any:
    """Return the square of how far each lane lies outside `low..high`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        lows, highs = (
            splat_llvm(builder, context.cast(builder, value, kind, a.dtype), a.lanes)
            for value, kind in zip(args[1:], (low, high), strict=True)
        )
        inside = builder.select(_less(builder, a.dtype, args[0], lows), lows, args[0])
        inside = builder.select(_less(builder, a.dtype, highs, inside), highs, inside)
        floats = isinstance(a.dtype, types.Float)
        gap = (builder.fsub if floats else builder.sub)(args[0], inside)
        return (builder.fmul if floats else builder.mul)(gap, gap)

    return a(a, low, high), generate


@intrinsic
def increased(_: Any, a: Any, step: Any) -> Any:
    """Add `step` to each lane of an integer vector."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.add(
            args[0], splat_llvm(builder, context.cast(builder, args[1], step, a.dtype), a.lanes)
        )

    return a(a, step), generate


@intrinsic
def ranked_at(_: Any, array: Any, index: Any, offsets: Any, taken: Any) -> Any:
    """Return, lane by lane, the `len(taken)`-th least of the vectors at `index` plus each of the offsets.

    This is Batcher's odd-even merge sort, of which LLVM keeps what that one output depends on. NaN wins.
    """
    vector, count = Vector(array.dtype, 8 * VECTOR // array.dtype.bitwidth), len(offsets)

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        target = context.get_value_type(vector)
        places = [builder.add(args[1], offset) for offset in cgutils.unpack_tuple(builder, args[2])]
        values = [
            builder.load(_address(context, builder, array, args[0], at, target), align=1, typ=target)
            for at in places
        ]
        for low, high in _exchanges(count):
            values[high], values[low] = [
                call_llvm(builder, name, values[low], values[high]) for name in _extrema(array.dtype)
            ]
        return values[len(taken) - 1]

    return vector(array, types.intp, offsets, taken), generate


def _exchanges(count: int) -> Iterator[tuple[int, int]]:
    """Yield the comparators of Batcher's odd-even merge sort (1968) for so many values."""
    for level in range((count - 1).bit_length()):
        merged = 1 << level
        for gap in (merged >> k for k in range(level + 1)):
            for low in range(gap % merged, count - gap):
                in_one_merge = low // (2 * merged) == (low + gap) // (2 * merged)
                if in_one_merge and (low - gap % merged) % (2 * gap) < gap:
                    yield low, low + gap
