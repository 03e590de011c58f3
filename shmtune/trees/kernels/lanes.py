"""Vectors of eight lanes as values in kernels, with Python's operators.

A comparison gives a mask, which is a vector of flags. `bits` turns it into an integer.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, imputils
from numba.core.typing import templates
from numba.extending import models, register_model

from shmtune.compiled.jit import intrinsic
from shmtune.trees.kernels.pointers import I8, I32, I64

LANES = 8


class Vector(types.Type):
    """The type of eight numbers or flags that are worked on side by side."""

    def __init__(self, element: Any) -> None:
        super().__init__(f"lanes of {element}")
        self.element = element


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        element = manager.lookup(kind.element).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


MASK, INTEGERS, FLOATS = Vector(types.boolean), Vector(types.int32), Vector(types.float64)
_WORDS, _DOUBLES = ir.VectorType(I32, LANES), ir.VectorType(ir.DoubleType(), LANES)


def _operation(result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    return result(*arguments), lambda context, builder, _, args: emit(builder, *args)


def _shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(list(lanes)))


def _repeat(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, I32(0))
    return _shuffle(builder, one, one, [0] * LANES)


def _spread(context: Any, builder: Any, value: Any, given: Any, kind: Any) -> Any:
    """Let a number stand for a vector that has it in each lane."""
    if isinstance(given, Vector):
        return value
    return _repeat(builder, context.cast(builder, value, given, kind.element))


def _kind_among(operands: Any) -> Vector | None:
    kinds = {each for each in operands if isinstance(each, Vector)}
    return kinds.pop() if len(kinds) == 1 else None


def _define(symbol: Any, on_integers: str, on_floats: str = "", relation: str = "") -> None:
    """Give numbers and vectors one notation, so that a formula is written only once."""

    @templates.infer_global(symbol)
    class _Typing(templates.AbstractTemplate):
        def generic(self, args: Any, _: Any) -> Any:
            kind = _kind_among(args)
            return kind and (MASK if relation else kind)(*map(types.unliteral, args))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind: Any = _kind_among(signature.args)
        pairs = zip(args, signature.args, strict=True)
        operands = [_spread(context, builder, *pair, kind) for pair in pairs]
        build = getattr(builder, on_floats if kind.element in types.real_domain else on_integers)
        return build(relation, *operands) if relation else build(*operands)

    for other in (Vector, types.Number, types.Boolean):
        imputils.lower_builtin(symbol, Vector, other)(emit)
    imputils.lower_builtin(symbol, types.Number, Vector)(emit)


_define(operator.add, "add", "fadd")
_define(operator.sub, "sub", "fsub")
_define(operator.mul, "mul", "fmul")
_define(operator.truediv, "", "fdiv")
_define(operator.and_, "and_")
_define(operator.or_, "or_")
_define(operator.xor, "xor")
_define(operator.lshift, "shl")
_define(operator.rshift, "lshr")
_define(operator.lt, "icmp_signed", "fcmp_ordered", "<")
_define(operator.le, "icmp_signed", "fcmp_ordered", "<=")
_define(operator.gt, "icmp_signed", "fcmp_ordered", ">")
_define(operator.ge, "icmp_signed", "fcmp_ordered", ">=")
_define(operator.eq, "icmp_signed", "fcmp_ordered", "==")
_define(operator.ne, "icmp_signed", "fcmp_unordered", "!=")


@intrinsic
def popcount(_: Any, bits: Any) -> Any:
    return _operation(types.int64, (types.int64,), lambda builder, bits: builder.ctpop(bits))


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    def emit(builder: Any, bits: Any) -> Any:
        return builder.cttz(bits, cgutils.false_bit)

    return _operation(types.int64, (types.int64,), emit)


@intrinsic
def bit_length(_: Any, number: Any) -> Any:
    def emit(builder: Any, number: Any) -> Any:
        return builder.sub(I64(64), builder.ctlz(number, cgutils.false_bit))

    return _operation(types.int64, (types.int64,), emit)


@intrinsic
def repeated(_: Any, value: Any) -> Any:
    return _operation(Vector(types.unliteral(value)), (types.unliteral(value),), _repeat)


@intrinsic
def lane_numbers(_: Any) -> Any:
    return _operation(INTEGERS, (), lambda builder: _WORDS(list(range(LANES))))


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    return _operation(types.int64, (MASK,), lambda b, mask: b.zext(b.bitcast(mask, I8), I64))


@intrinsic
def where(_: Any, mask: Any, chosen: Any, others: Any) -> Any:
    """Do as NumPy's `where` does. One of the choices may be a number."""
    kind, given = _kind_among((chosen, others)), [*map(types.unliteral, (chosen, others))]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args[1:], given, strict=True)
        return builder.select(args[0], *(_spread(context, builder, *pair, kind) for pair in pairs))

    return kind and (kind(MASK, *given), emit)


def _address(builder: Any, pointer: Any, offset: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), kind.as_pointer())


def _read(builder: Any, pointer: Any, offset: Any, element: Any, count: int = LANES) -> Any:
    return builder.load(_address(builder, pointer, offset, ir.VectorType(element, count)), align=1)


def _assembled(builder: Any, values: list[Any]) -> Any:
    vector = ir.VectorType(values[0].type, LANES)(None)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, I32(lane))
    return vector


@intrinsic
def load(_: Any, pointer: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _read(builder, args[0], args[1], context.get_value_type(pointer.dtype))

    return Vector(pointer.dtype)(pointer, types.int64), emit


@intrinsic
def store(_: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    def emit(builder: Any, pointer: Any, offset: Any, vector: Any) -> None:
        builder.store(vector, _address(builder, pointer, offset, vector.type), align=1)

    return _operation(types.void, (pointer, types.int64, Vector(pointer.dtype)), emit)


def _indices(builder: Any, pointer: Any, offset: Any) -> list[Any]:
    places = (builder.gep(pointer, [builder.add(offset, I64(lane))]) for lane in range(LANES))
    return [builder.zext(builder.load(place), I64) for place in places]


@intrinsic
def gather(_: Any, table: Any, indices: Any, offset: Any) -> Any:
    """Return `table[indices[offset : offset + LANES]]`."""

    def emit(builder: Any, table: Any, indices: Any, offset: Any) -> Any:
        places = (builder.gep(table, [index]) for index in _indices(builder, indices, offset))
        return _assembled(builder, [builder.load(place) for place in places])

    return _operation(Vector(table.dtype), (table, indices, types.int64), emit)


@intrinsic
def gather_strided(_: Any, table: Any, stride: Any, indices: Any, offset: Any) -> Any:
    """Return `table[stride * indices[offset : offset + LANES]]`."""

    def emit(builder: Any, table: Any, stride: Any, indices: Any, offset: Any) -> Any:
        steps = (builder.mul(index, stride) for index in _indices(builder, indices, offset))
        return _assembled(builder, [builder.load(builder.gep(table, [step])) for step in steps])

    return _operation(Vector(table.dtype), (table, types.int64, indices, types.int64), emit)


def _level_words(builder: Any, levels: Any, rows: Any, offset: Any) -> list[Any]:
    codes, shift, _ = cgutils.unpack_tuple(builder, levels)
    starts = (builder.shl(row, shift) for row in _indices(builder, rows, offset))
    places = (builder.gep(builder.bitcast(codes, I8.as_pointer()), [start]) for start in starts)
    return [builder.load(builder.bitcast(place, I32.as_pointer()), align=1) for place in places]


@intrinsic
def gather_levels(_: Any, levels: Any, rows: Any, offset: Any) -> Any:
    """Do what `level_at` does, for `rows[offset : offset + LANES]`."""

    def emit(builder: Any, levels: Any, rows: Any, offset: Any) -> Any:
        mask = _repeat(builder, builder.trunc(builder.extract_value(levels, 2), I32))
        return builder.and_(_assembled(builder, _level_words(builder, levels, rows, offset)), mask)

    return _operation(INTEGERS, (levels, rows, types.int64), emit)


def _adding_to_cells(width: int) -> Any:
    """Return a function that adds eight rows' items, of `width` integers each, to their cells.

    It reads all their levels first. With a `stride`, the rows take turns at four sets of cells.
    """

    def emit(
        builder: Any, cells: Any, stride: Any, levels: Any, rows: Any, items: Any, i: Any
    ) -> None:
        kind, mask = (
            ir.VectorType(I64, width) if width > 1 else I64,
            builder.extract_value(levels, 2),
        )
        own = [
            builder.and_(builder.zext(w, I64), mask) for w in _level_words(builder, levels, rows, i)
        ]
        for lane, level in enumerate(own):
            cell = builder.add(level, builder.mul(stride, I64(lane % 4)))
            target = _address(builder, cells, builder.mul(cell, I64(width)), kind)
            item = _address(
                builder, items, builder.mul(builder.add(i, I64(lane)), I64(width)), kind
            )
            both = builder.add(builder.load(target, align=1), builder.load(item, align=1))
            builder.store(both, target, align=1)

    def typer(_: Any, cells: Any, stride: Any, levels: Any, rows: Any, items: Any, i: Any) -> Any:
        return _operation(types.void, (cells, types.int64, levels, rows, items, types.int64), emit)

    return intrinsic(typer)


add_words, add_pairs = _adding_to_cells(1), _adding_to_cells(2)


@intrinsic
def add_at(_: Any, table: Any, places: Any, terms: Any) -> Any:
    """Do `np.add.at(table, places, terms)`."""

    def emit(builder: Any, table: Any, places: Any, terms: Any) -> None:
        for lane in map(I32, range(LANES)):
            cell = builder.gep(table, [builder.zext(builder.extract_element(places, lane), I64)])
            builder.store(
                builder.add(builder.load(cell), builder.extract_element(terms, lane)), cell
            )

    return _operation(types.void, (table, INTEGERS, INTEGERS), emit)


@intrinsic
def add_if_within(_: Any, sums: Any, bounds: Any, keys: Any, terms: Any, first: Any) -> Any:
    """Add four terms, each to the lanes whose bound its key does not exceed."""

    def emit(builder: Any, sums: Any, bounds: Any, keys: Any, terms: Any, first: Any) -> Any:
        add, parts = builder.add if sums.type == _WORDS else builder.fadd, []
        for index in ([builder.add(first, I64(step))] for step in range(4)):
            key, term = (
                _repeat(builder, builder.load(builder.gep(p, index))) for p in (keys, terms)
            )
            parts.append(
                builder.select(builder.icmp_signed(">", key, bounds), sums.type(None), term)
            )
        return add(sums, add(add(*parts[:2]), add(*parts[2:])))

    return _operation(sums, (sums, INTEGERS, keys, terms, types.int64), emit)


@intrinsic
def count_below(_: Any, bounds: Any, keys: Any) -> Any:
    """Return for each lane how many of sixteen keys are below its bound."""

    def emit(builder: Any, bounds: Any, keys: Any) -> Any:
        count = _WORDS(None)
        for index in range(2 * LANES):
            key = _repeat(builder, builder.load(builder.gep(keys, [I64(index)])))
            count = builder.add(count, builder.zext(builder.icmp_signed(">", bounds, key), _WORDS))
        return count

    return _operation(INTEGERS, (INTEGERS, keys), emit)


@intrinsic
def scatter(_: Any, target: Any, places: Any, values: Any) -> Any:
    """Set `target[places[i]] = values[i]` for the first sixteen i."""

    def emit(builder: Any, target: Any, places: Any, values: Any) -> None:
        for first in (0, LANES):
            indices = _indices(builder, places, I64(first))
            for lane, index in enumerate(indices, first):
                builder.store(
                    builder.load(builder.gep(values, [I64(lane)])), builder.gep(target, [index])
                )

    return _operation(types.void, (target, places, values), emit)


@intrinsic
def dot_bytes(_: Any, first: Any, second: Any) -> Any:
    """Return for each lane the sum of the products of its four unsigned bytes."""

    def emit(builder: Any, *both: Any) -> Any:
        total, shorts, wide = (
            _WORDS(None),
            ir.VectorType(ir.IntType(16), 16),
            ir.VectorType(I32, 16),
        )
        for shift in (0, 8):
            moved = (builder.lshr(each, _WORDS([shift] * LANES)) for each in both)
            pairs = (builder.and_(each, _WORDS([0xFF00FF] * LANES)) for each in moved)
            terms = builder.mul(*(builder.sext(builder.bitcast(p, shorts), wide) for p in pairs))
            halves = (_shuffle(builder, terms, terms, range(start, 16, 2)) for start in (0, 1))
            total = builder.add(total, builder.add(*halves))
        return total

    return _operation(INTEGERS, (INTEGERS, INTEGERS), emit)


@intrinsic
def as_floats(_: Any, vector: Any) -> Any:
    """Convert the lanes to float64. Integers must be smaller than 2**51."""

    def emit(builder: Any, lanes: Any) -> Any:
        if vector.element != types.int64:
            return (builder.sitofp if vector == INTEGERS else builder.fpext)(lanes, _DOUBLES)
        offset = _DOUBLES([1.5 * 2.0**52] * LANES)  # its last bits count in ones
        moved = builder.add(lanes, builder.bitcast(offset, lanes.type))
        return builder.fsub(builder.bitcast(moved, _DOUBLES), offset)

    return _operation(FLOATS, (vector,), emit)


def _reduction(relation: str) -> Any:
    """Return a function that adds up the lanes, or with a relation finds the extreme one."""

    def typer(_: Any, vector: Any) -> Any:
        is_float = vector.element in types.real_domain

        def emit(builder: Any, lanes: Any) -> Any:
            compare = builder.fcmp_ordered if is_float else builder.icmp_signed
            for step in (4, 2, 1):
                other = _shuffle(builder, lanes, lanes, [lane ^ step for lane in range(LANES)])
                if relation:
                    lanes = builder.select(compare(relation, lanes, other), lanes, other)
                else:
                    lanes = (builder.fadd if is_float else builder.add)(lanes, other)
            first = builder.extract_element(lanes, I32(0))
            return builder.sext(first, I64) if vector == INTEGERS else first

        return _operation(types.int64 if vector == INTEGERS else vector.element, (vector,), emit)

    return intrinsic(typer)


least, greatest, total_of = _reduction("<"), _reduction(">"), _reduction("")


@intrinsic
def last_lane(_: Any, vector: Any) -> Any:
    """Return a vector that has this one's last lane in every lane."""
    return _operation(vector, (vector,), lambda b, lanes: _shuffle(b, lanes, lanes, [7] * LANES))


@intrinsic
def running_sums(_: Any, vector: Any) -> Any:
    def emit(builder: Any, lanes: Any) -> Any:
        for step in (1, 2, 4):
            shifted = _shuffle(builder, lanes.type(None), lanes, range(8 - step, 16 - step))
            lanes = builder.add(lanes, shifted)
        return lanes

    return _operation(INTEGERS, (INTEGERS,), emit)


def _permute(context: Any, builder: Any, vector: Any, order: Any) -> Any:
    if "+avx2" in context.codegen().magic_tuple()[2].split(","):
        kind = ir.FunctionType(_WORDS, [_WORDS, _WORDS])
        permute = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.permd")
        return builder.call(permute, [vector, order])
    sources = (builder.extract_element(order, I32(lane)) for lane in range(LANES))
    return _assembled(builder, [builder.extract_element(vector, source) for source in sources])


def _arrangement(name: str, sources_of: Callable[[list[int]], list[int]], n_bits: int = 8) -> Any:
    """Return a function that moves a vector's lanes in a way that depends on a mask's `bits`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sets = ([lane for lane in range(n_bits) if bits >> lane & 1] for bits in range(2**n_bits))
        data = bytes(source for lanes in sets for source in sources_of(lanes))
        table = context.insert_unique_const(builder.module, name, cgutils.make_bytearray(data))
        table, offset = builder.bitcast(table, I8.as_pointer()), builder.mul(args[1], I64(LANES))
        return _permute(
            context, builder, args[0], builder.zext(_read(builder, table, offset, I8), _WORDS)
        )

    return intrinsic(lambda _, vector, lanes: (INTEGERS(INTEGERS, types.int64), emit))


def _counts_before(lanes: list[int]) -> list[int]:
    return [sum(each < lane for each in lanes) for lane in range(LANES)]


def _swapped_to_back(lanes: list[int]) -> list[int]:
    order, done, end = list(range(LANES)), 0, max(lanes, default=0)
    while done < end:
        if order[done] in lanes:
            done += 1
        else:
            end -= 1
            order[done], order[end] = order[end], order[done]
    return order


# The lanes of the mask move to the front.
compress = _arrangement("compress", lambda lanes: (lanes + [0] * LANES)[:LANES])
# The first lanes move to those of the mask.
expand = _arrangement("expand", _counts_before)
# The last lanes move to those of the mask, the very last one first.
expand_reversed = _arrangement(
    "expand_reversed", lambda lanes: [LANES - 1 - count for count in _counts_before(lanes)]
)
# One more bit marks where the lanes end. From the front, each lane outside the mask is swapped with
# the last that has not been seen.
swap_to_back = _arrangement("swap_to_back", _swapped_to_back, LANES + 1)
