"""SIMD loads, stores and transposes. Array indices are flat and not bounds-checked."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import overload

from ..math import ops
from .jit import INLINE_JIT_OPTIONS, intrinsic
from .simd import FLOAT_VECTOR_IR, INT_VECTOR_IR, SIMD_FLOAT, SIMD_WIDTH, shuffle_vectors

_CACHE_LINE_BYTES = 64


def allocate_aligned_zeros(count: int, dtype: type = np.float32) -> np.ndarray:
    """Return a zeroed 1D array aligned to a cache line, so that no vector load spans two lines."""
    byte_count = count * np.dtype(dtype).itemsize
    raw = np.zeros(byte_count + _CACHE_LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE_BYTES
    return raw[start : start + byte_count].view(dtype)


def compute_element_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit the address of values[0][values[1]]."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(data, [context.cast(builder, values[1], signature.args[1], types.intp)])


@intrinsic
def load_vector(_: Any, array: Any, index: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.bitcast(
            compute_element_address(context, builder, signature, values),
            FLOAT_VECTOR_IR.as_pointer(),
        )
        return builder.load(pointer, align=4, typ=FLOAT_VECTOR_IR)

    return SIMD_FLOAT(array, index), emit_code


@intrinsic
def store_vector(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.bitcast(
            compute_element_address(context, builder, signature, values),
            FLOAT_VECTOR_IR.as_pointer(),
        )
        builder.store(values[2], pointer, align=4)

    return types.void(array, index, SIMD_FLOAT), emit_code


@intrinsic
def load_scalar(_: Any, array: Any, index: Any) -> Any:
    """Return array[index], without Numba's wraparound check for negative indices."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(compute_element_address(context, builder, signature, values))

    return array.dtype(array, index), emit_code


@intrinsic
def request_prefetch(_: Any, array: Any, index: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.bitcast(
            compute_element_address(context, builder, signature, values), cgutils.voidptr_t
        )
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, int32, int32, int32])
        function = cgutils.get_or_insert_function(  # type: ignore[no-untyped-call]
            builder.module, function_type, "llvm.prefetch.p0"
        )
        # A read, with maximum temporal locality, into the data cache.
        builder.call(function, [pointer, int32(0), int32(3), int32(1)])

    return types.void(array, index), emit_code


# In a kernel, `ops.TableRows` is (table, offset): 16 splats, with one vector per column.
@overload(ops.get_column, jit_options=INLINE_JIT_OPTIONS, strict=False)
def _get_column_overload(rows: Any, column: Any) -> Any:
    return lambda rows, column: load_vector(rows[0], rows[1] + column * SIMD_WIDTH)


@overload(ops.set_column, jit_options=INLINE_JIT_OPTIONS, strict=False)
def _set_column_overload(rows: Any, column: Any, value: Any) -> Any:
    return lambda rows, column, value: store_vector(rows[0], rows[1] + column * SIMD_WIDTH, value)


@intrinsic
def load_bytes(_: Any, array: Any, index: Any, stride: Any, count: Any) -> Any:
    """Load `count` unsigned integers at `stride`; return their four bytes, lowest first.

    Each byte is a float vector. Lanes from `count` on repeat the last integer.
    """

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        base_address = compute_element_address(context, builder, signature, values)
        step = values[2]
        count = values[3]
        vector_type = ir.VectorType(context.get_data_type(array.dtype), SIMD_WIDTH)
        slot = cgutils.alloca_once(builder, vector_type)  # type: ignore[no-untyped-call]
        is_contiguous = builder.and_(
            builder.icmp_signed("==", step, step.type(1)),
            builder.icmp_signed(">=", count, count.type(SIMD_WIDTH)),
        )
        with builder.if_else(is_contiguous) as (vector_load, gather_load):
            with vector_load:
                pointer = builder.bitcast(base_address, vector_type.as_pointer())
                builder.store(builder.load(pointer, align=1, typ=vector_type), slot)
            with gather_load:
                vector, last_lane = vector_type(ir.Undefined), builder.sub(count, count.type(1))
                for lane in map(count.type, range(SIMD_WIDTH)):
                    source_lane = builder.select(
                        builder.icmp_signed("<", lane, last_lane), lane, last_lane
                    )
                    item = builder.load(builder.gep(base_address, [builder.mul(source_lane, step)]))
                    vector = builder.insert_element(vector, item, lane)
                builder.store(vector, slot)
        words = builder.load(slot)
        words = words if vector_type == INT_VECTOR_IR else builder.zext(words, INT_VECTOR_IR)
        shifted = (
            builder.lshr(words, INT_VECTOR_IR([shift] * SIMD_WIDTH)) for shift in (0, 8, 16, 24)
        )
        byte_vectors = [
            builder.sitofp(
                builder.and_(word_vector, INT_VECTOR_IR([255] * SIMD_WIDTH)), FLOAT_VECTOR_IR
            )
            for word_vector in shifted
        ]
        return context.make_tuple(builder, signature.return_type, byte_vectors)

    result_type = types.UniTuple(SIMD_FLOAT, 4)  # type: ignore[no-untyped-call]
    return result_type(array, index, types.intp, types.intp), emit_code


def _swap_lane_runs(builder: Any, a: Any, b: Any, run_length: int) -> tuple[Any, Any]:
    """Swap the odd runs of `run_length` lanes in `a` with the even runs in `b`."""
    low = [
        lane + SIMD_WIDTH - run_length if lane & run_length else lane for lane in range(SIMD_WIDTH)
    ]
    high = [lane + run_length for lane in low]
    return shuffle_vectors(builder, a, b, low), shuffle_vectors(builder, a, b, high)


@intrinsic
def transpose_vectors(_: Any, vectors: Any) -> Any:
    """Transpose n vectors as an n × n matrix of runs of 16/n lanes.

    With n = 16 this converts between one lane per splat and one vector per splat. With n = 4 it
    converts between four rows of pixels and four blocks of 4 × 4.
    """

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = cgutils.unpack_tuple(builder, values[0])  # type: ignore[no-untyped-call]
        distance = 1
        while distance < len(rows):
            run_length = distance * SIMD_WIDTH // len(rows)
            for low in (index for index in range(len(rows)) if not index & distance):
                high = low + distance
                rows[low], rows[high] = _swap_lane_runs(builder, rows[low], rows[high], run_length)
            distance *= 2
        return context.make_tuple(builder, signature.return_type, rows)

    return vectors(vectors), emit_code


@intrinsic
def sum_each_vector(_: Any, vectors: Any) -> Any:
    """Return a vector whose lane i is the sum of vectors[i]; the other lanes are undefined."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = cgutils.unpack_tuple(builder, values[0])  # type: ignore[no-untyped-call]
        for run_length in (1, 2, 4, 8):
            pairs = zip(rows[::2], [*rows[1::2], rows[-1]], strict=False)
            rows = [builder.fadd(*_swap_lane_runs(builder, a, b, run_length)) for a, b in pairs]
        return rows[0]

    return SIMD_FLOAT(vectors), emit_code


@intrinsic
def load_vector_block(_: Any, array: Any, index: Any) -> Any:
    """Load 16 consecutive vectors."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        base_address = builder.bitcast(
            compute_element_address(context, builder, signature, values),
            FLOAT_VECTOR_IR.as_pointer(),
        )
        addresses = (
            builder.gep(base_address, [ir.IntType(32)(i)], source_etype=FLOAT_VECTOR_IR)
            for i in range(SIMD_WIDTH)
        )
        rows = [builder.load(address, align=4, typ=FLOAT_VECTOR_IR) for address in addresses]
        return context.make_tuple(builder, signature.return_type, rows)

    result_type = types.UniTuple(SIMD_FLOAT, SIMD_WIDTH)  # type: ignore[no-untyped-call]
    return result_type(array, index), emit_code
