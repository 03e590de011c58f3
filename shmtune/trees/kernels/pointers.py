"""Lets kernels use C structures and raw pointers.

A kernel that takes one pointer is cheap to call and quick to compile, unlike one that takes a
tuple of thirty arrays. Indexing a pointer also skips Numba's test for negative indices.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils, imputils
from numba.core.typing import templates
from numba.extending import models, register_model

from shmtune.compiled.jit import intrinsic

I8, I32, I64 = (ir.IntType(bits) for bits in (8, 32, 64))


class Struct(types.Type):
    """The type of a pointer to a structure. Python sees the same memory through `dtype`.

    A field is a NumPy scalar type, or a list of one scalar type or `Struct` for a pointer.
    """

    def __init__(self, name: str, /, **fields: Any) -> None:
        super().__init__(name)
        self.stored = {field: _numba_type(kind) for field, kind in fields.items()}
        layout = [(f, np.intp if isinstance(kind, list) else kind) for f, kind in fields.items()]
        self.dtype: Any = np.dtype(layout, align=True)

    def seen(self, field: str) -> Any:
        """Return the type that kernels see. All integers are 64 bits wide there."""
        stored = self.stored[field]
        return types.int64 if isinstance(stored, types.Integer) else stored

    def element_dtype(self, field: str) -> Any:
        """Return the dtype of what a pointer field points to."""
        target = self.stored[field]
        return target.dtype if isinstance(target, Struct) else np.dtype(target.dtype.name)

    def address(self, context: Any, builder: Any, base: Any, field: str) -> Any:
        byte = builder.gep(base, [I64(self.dtype.fields[field][1])])
        return builder.bitcast(byte, context.get_data_type(self.stored[field]).as_pointer())


def _numba_type(kind: Any) -> Any:
    if not isinstance(kind, list):
        return from_dtype(np.dtype(kind))
    return kind[0] if isinstance(kind[0], Struct) else types.CPointer(_numba_type(kind[0]))


register_model(Struct)(models.OpaqueModel)


@templates.infer_getattr
class _Fields(templates.AttributeTemplate):
    key = Struct

    def generic_resolve(self, struct: Struct, field: str) -> Any:  # type: ignore[override]
        return struct.seen(field) if field in struct.stored else None


@imputils.lower_getattr_generic(Struct)
def _read_field(context: Any, builder: Any, struct: Struct, base: Any, field: str) -> Any:
    stored = struct.stored[field]
    value = context.unpack_value(builder, stored, struct.address(context, builder, base, field))
    return context.cast(builder, value, stored, struct.seen(field))


@imputils.lower_setattr_generic(Struct)
def _write_field(context: Any, builder: Any, signature: Any, args: Any, field: str) -> None:
    struct, given = signature.args
    value = context.cast(builder, args[1], given, struct.stored[field])
    address = struct.address(context, builder, args[0], field)
    context.pack_value(builder, struct.stored[field], value, address)


def pointer_to(struct: Struct) -> Any:
    """Return a function with which kernels turn an address into a pointer to `struct`."""

    def from_address(_: Any, address: Any) -> Any:
        return struct(types.int64), lambda c, builder, s, args: builder.inttoptr(
            args[0], cgutils.voidptr_t
        )

    return intrinsic(from_address)


@intrinsic
def start_of(_: Any, array: Any) -> Any:
    """Return a pointer to a contiguous array's first element."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def at(_: Any, pointer: Any, offset: Any) -> Any:
    """Return the pointer that is `offset` elements further on."""
    step = pointer.dtype.itemsize if isinstance(pointer, Struct) else 1

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [builder.mul(args[1], I64(step))])

    return pointer(pointer, types.int64), emit


@intrinsic
def as_bytes(_: Any, pointer: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], I8.as_pointer())

    return types.CPointer(types.uint8)(pointer), emit


@intrinsic
def level_at(_: Any, levels: Any, row: Any) -> Any:
    """Read a row's level. One masked load serves columns of one, two and four bytes a row.

    `levels` holds the column's address, the logarithm of its width, and the mask.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        codes, shift, mask = cgutils.unpack_tuple(builder, args[0])
        address = builder.gep(codes, [builder.shl(args[1], shift)])
        word = builder.load(builder.bitcast(address, I32.as_pointer()), align=1)
        return builder.and_(builder.zext(word, I64), mask)

    return types.int64(levels, types.int64), emit
