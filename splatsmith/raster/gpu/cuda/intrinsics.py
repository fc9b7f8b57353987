"""Device intrinsics: thread indices, shared memory, barriers, ballots, shuffles and reductions.

Several of numba-cuda's equivalents query the GPU at compile time. These compile without one.
"""

from collections.abc import Callable
from typing import Any, cast

import numba.cuda
from llvmlite import ir

from .kernel_layout import GROUP_STRIDE, SLOT_COUNT, SLOT_SIZE, WARP_SIZE
from .tracing import (
    FLOAT_IR,
    INT_IR,
    TracedBool,
    TracedFloat,
    TracedPointer,
    create_intrinsic,
    emit_inline_ptx,
    trace_formula,
    types,
)

cuda: Any = numba.cuda  # threadIdx and blockIdx are typed only inside a kernel.
int32: Any = types.int32
int64: Any = types.int64
uint32: Any = types.uint32
float32: Any = types.float32
_INT64_IR = ir.IntType(64)
_GLOBAL_ADDRESS_SPACE, _SHARED_ADDRESS_SPACE = 1, 3


def jit_inline[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` as a device function that is always inlined."""
    return cast(Callable[P, R], cuda.jit(device=True, inline="always")(function))


def _create_ptx_intrinsic(function: Any, instruction: str, constraints: str, signature: Any) -> Any:
    def emit_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        if signature.return_type != types.none:
            result_type = context.get_value_type(signature.return_type)
            return emit_inline_ptx(builder, instruction, constraints, result_type, values)
        emit_inline_ptx(builder, instruction, constraints, ir.VoidType(), values)
        return context.get_dummy_value()

    return create_intrinsic(function, lambda *_: (signature, emit_code))


sync_block = _create_ptx_intrinsic(lambda: None, "bar.sync 0;", "~{memory}", types.none())
sync_warp = _create_ptx_intrinsic(lambda: None, "bar.warp.sync -1;", "~{memory}", types.none())
# Returns the mask of the lanes whose flag is set. All 32 lanes must execute a ballot or a shuffle.
ballot = _create_ptx_intrinsic(
    lambda flag: None,
    "{ .reg .pred p; setp.ne.u32 p, $1, 0; vote.sync.ballot.b32 $0, p, -1; }",
    "=r,r,~{memory}",
    uint32(uint32),
)
shuffle_from_lane = _create_ptx_intrinsic(
    lambda value, lane: None,
    "shfl.sync.idx.b32 $0, $1, $2, 31, -1;",
    "=r,r,r,~{memory}",
    int32(int32, int32),
)
find_lowest_set_bit = _create_ptx_intrinsic(
    lambda bits: None,
    "{ .reg .b32 t; brev.b32 t, $1; bfind.shiftamt.u32 $0, t; }",
    "=r,r",
    int32(uint32),
)
cast_float_to_bits = _create_ptx_intrinsic(
    lambda number: None, "mov.b32 $0, $1;", "=r,f", int32(float32)
)


def _cast_to_global_pointer(builder: Any, pointer: Any) -> Any:
    return builder.addrspacecast(pointer, pointer.type.pointee.as_pointer(_GLOBAL_ADDRESS_SPACE))


def _build_pointer_offset(pointer: Any, _: Any) -> Any:
    return pointer(pointer, int64), lambda _, builder, __, values: builder.gep(
        values[0], values[1:]
    )


def _build_atomic_add(pointer: Any, _: Any) -> Any:
    def emit_code(_: Any, builder: Any, __: Any, values: Any) -> Any:
        address = _cast_to_global_pointer(builder, values[0])
        return builder.atomic_rmw("add", address, values[1], "monotonic")

    return pointer.dtype(pointer, pointer.dtype), emit_code


offset_pointer = create_intrinsic(lambda pointer, count: None, _build_pointer_offset)
# Adds to an integer in global memory atomically, and returns its previous value.
add_atomic = create_intrinsic(lambda pointer, count: None, _build_atomic_add)


def allocate_shared_array(name: str, element_type: Any, count: int) -> Any:
    """Return an intrinsic that returns a pointer to `count` elements of shared memory."""

    def emit_code(context: Any, builder: Any, *_: Any) -> Any:
        element_ir = context.get_value_type(element_type)
        array = ir.GlobalVariable(
            builder.module, ir.ArrayType(element_ir, count), name, _SHARED_ADDRESS_SPACE
        )
        array.linkage, array.align = "internal", 16
        array.initializer = array.value_type(ir.Undefined)
        base_pointer = builder.bitcast(array, element_ir.as_pointer(_SHARED_ADDRESS_SPACE))
        return builder.addrspacecast(base_pointer, element_ir.as_pointer())

    return create_intrinsic(lambda: None, lambda: (types.CPointer(element_type)(), emit_code))


@jit_inline
def get_thread_index() -> int:
    thread_index: int = int32(cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x)
    return thread_index


@jit_inline
def get_row_pointer(table: Any, splat: int) -> Any:
    """Return a pointer to the splat's first column. Its columns are WARP_SIZE floats apart."""
    return offset_pointer(table, (splat >> 5) * GROUP_STRIDE + (splat & 31))


@jit_inline
def get_accumulator_slot(totals: Any, first_index: int) -> Any:
    """Return a pointer to element `first_index` of this block's slot in `totals`."""
    return offset_pointer(
        totals, ((cuda.blockIdx.x + cuda.blockIdx.y) & (SLOT_COUNT - 1)) * SLOT_SIZE + first_index
    )


@trace_formula
def accumulate_warp_sums(target: TracedPointer, addends: tuple[TracedFloat, ...]) -> None:
    """Atomically add the warp's sum of addends[i] to target[i]. All lanes must execute this.

    In each round of the butterfly reduction, a lane keeps half of its values and sends the other
    half. Twelve sums thus take 13 shuffles instead of 60, and end in twelve lanes, which add them
    with one instruction. Index -1 marks a lane that holds a duplicate.
    """
    builder = target.builder
    lane = emit_inline_ptx(builder, "mov.u32 $0, %laneid;", "=r", INT_IR, [])

    def shuffle_xor(number: TracedFloat, lane_mask: int) -> TracedFloat:
        instruction = f"shfl.sync.bfly.b32 $0, $1, {lane_mask}, 31, -1;"
        return TracedFloat(
            builder,
            emit_inline_ptx(builder, instruction, "=f,f,~{memory}", FLOAT_IR, [number.value]),
        )

    partial_sums = [(number, INT_IR(index)) for index, number in enumerate(addends)]
    for distance in (WARP_SIZE >> power for power in range(1, 6)):
        is_upper_lane = TracedBool(
            builder, builder.icmp_signed("!=", builder.and_(lane, INT_IR(distance)), INT_IR(0))
        )
        reduced_sums = [
            (
                b.where(is_upper_lane, a) + shuffle_xor(a.where(is_upper_lane, b), distance),
                builder.select(is_upper_lane.value, b_index, a_index),
            )
            for (a, a_index), (b, b_index) in zip(
                partial_sums[::2], partial_sums[1::2], strict=False
            )
        ]
        if len(partial_sums) % 2:
            a, a_index = partial_sums[-1]
            reduced_sums.append(
                (
                    a + shuffle_xor(a, distance),
                    builder.select(is_upper_lane.value, INT_IR(-1), a_index),
                )
            )
        partial_sums = reduced_sums
    ((total, index),) = partial_sums
    with builder.if_then(builder.icmp_signed(">=", index, INT_IR(0))):
        address = _cast_to_global_pointer(builder, builder.gep(target.value, [index]))
        values = [builder.ptrtoint(address, _INT64_IR), total.value]
        emit_inline_ptx(
            builder, "red.global.add.f32 [$0], $1;", "l,f,~{memory}", ir.VoidType(), values
        )
