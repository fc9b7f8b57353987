"""A Numba SIMD type of 16 float32 lanes, with arithmetic and comparisons.

Explicit vectors keep a kernel's state in registers without relying on the auto-vectoriser. LLVM
maps one to a single register with AVX-512, two with AVX2 and four on ARM. Scalar operands are cast
to float32 and broadcast.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from ..math import ops

SIMD_WIDTH = 16
FLOAT_VECTOR_IR = ir.VectorType(ir.FloatType(), SIMD_WIDTH)
INT_VECTOR_IR = ir.VectorType(ir.IntType(32), SIMD_WIDTH)


class _SimdFloatType(types.Type):
    element_type = ir.FloatType()


class _SimdMaskType(types.Type):
    element_type = ir.IntType(1)


@register_model(_SimdFloatType)
@register_model(_SimdMaskType)
class _SimdDataModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        vector_type = ir.VectorType(numba_type.element_type, SIMD_WIDTH)
        super().__init__(manager, numba_type, vector_type)  # type: ignore[no-untyped-call]


SIMD_FLOAT, SIMD_MASK = _SimdFloatType("SimdFloat"), _SimdMaskType("SimdMask")


def call_llvm_intrinsic(builder: Any, name: str, *values: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name` on float vectors."""
    function_type = ir.FunctionType(FLOAT_VECTOR_IR, [FLOAT_VECTOR_IR] * len(values))
    function = cgutils.get_or_insert_function(  # type: ignore[no-untyped-call]
        builder.module, function_type, f"llvm.{name}.v{SIMD_WIDTH}f32"
    )
    return builder.call(function, values)


def shuffle_vectors(builder: Any, a: Any, b: Any, lane_indices: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(INT_VECTOR_IR, lane_indices))


def _cast_to_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type in (SIMD_FLOAT, SIMD_MASK):
        return value
    scalar = context.cast(builder, value, numba_type, types.float32)
    vector = builder.insert_element(FLOAT_VECTOR_IR(ir.Undefined), scalar, ir.IntType(32)(0))
    return shuffle_vectors(builder, vector, vector, [0] * SIMD_WIDTH)


def register_simd_operation(
    function: Any, result_type: Any, emit: Callable[..., Any], *signatures: tuple[Any, ...]
) -> None:
    """Lower `function` to `emit(builder, *vectors)` for arguments matching any of `signatures`."""

    def infer_result_type(*argument_types: Any) -> Any:
        return (
            result_type
            if any(
                all(map(isinstance, argument_types, argument_classes))
                for argument_classes in signatures
            )
            else None
        )

    typers = (
        lambda a: infer_result_type(a),
        lambda a, b: infer_result_type(a, b),
        lambda a, b, c: infer_result_type(a, b, c),
    )
    type_callable(function)(lambda _: typers[len(signatures[0]) - 1])

    def emit_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_cast_to_vector(context, builder, *pair) for pair in pairs))

    for argument_classes in signatures:
        lower_builtin(function, *argument_classes)(emit_call)  # type: ignore[no-untyped-call]


UNARY_SIGNATURES = ((_SimdFloatType,),)
BINARY_SIGNATURES = (
    (_SimdFloatType, _SimdFloatType),
    (_SimdFloatType, types.Number),
    (types.Number, _SimdFloatType),
)


def _make_arithmetic_emitter(name: str) -> Callable[..., Any]:
    # FMA contraction is the only fast-math flag, so NaN propagates.
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",))


def _make_comparison_emitter(comparison_operator: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(comparison_operator, a, b)


def _make_min_max_emitter(comparison_operator: str) -> Callable[..., Any]:
    """Return an emitter that selects its second operand on NaN, so clamping also removes NaN."""
    return lambda builder, a, b: builder.select(
        builder.fcmp_ordered(comparison_operator, a, b), a, b
    )


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        register_simd_operation(
            _function, SIMD_FLOAT, _make_arithmetic_emitter(_instruction), *BINARY_SIGNATURES
        )
for _name, _comparison_operator in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
}.items():
    register_simd_operation(
        getattr(operator, _name),
        SIMD_MASK,
        _make_comparison_emitter(_comparison_operator),
        *BINARY_SIGNATURES,
    )
register_simd_operation(
    operator.and_,
    SIMD_MASK,
    lambda builder, a, b: builder.and_(a, b),
    (_SimdMaskType, _SimdMaskType),
)
register_simd_operation(
    operator.or_, SIMD_MASK, lambda builder, a, b: builder.or_(a, b), (_SimdMaskType, _SimdMaskType)
)
register_simd_operation(
    operator.neg, SIMD_FLOAT, lambda builder, a: builder.fneg(a), *UNARY_SIGNATURES
)
register_simd_operation(
    abs, SIMD_FLOAT, lambda builder, a: call_llvm_intrinsic(builder, "fabs", a), *UNARY_SIGNATURES
)
register_simd_operation(
    ops.sqrt,
    SIMD_FLOAT,
    lambda builder, a: call_llvm_intrinsic(builder, "sqrt", a),
    *UNARY_SIGNATURES,
)
register_simd_operation(ops.minimum, SIMD_FLOAT, _make_min_max_emitter("<"), *BINARY_SIGNATURES)
register_simd_operation(ops.maximum, SIMD_FLOAT, _make_min_max_emitter(">"), *BINARY_SIGNATURES)
register_simd_operation(
    ops.where,
    SIMD_FLOAT,
    lambda builder, mask, if_true, if_false: builder.select(mask, if_true, if_false),
    *((_SimdMaskType, *argument_classes) for argument_classes in BINARY_SIGNATURES),
)


def create_simd_function(result_type: Any, *signatures: tuple[Any, ...]) -> Callable[[Any], Any]:
    """Return a decorator that makes `emit(builder, *vectors)` callable as `emit(*vectors)`."""

    def register_emitter(emit: Any) -> Any:
        register_simd_operation(emit, result_type, emit, *signatures)
        return emit

    return register_emitter


@create_simd_function(SIMD_FLOAT, (types.Number,))
def broadcast_scalar(builder: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""
    return scalar


@create_simd_function(SIMD_FLOAT, (types.Number,))
def create_lane_sequence(builder: Any, first: Any) -> Any:
    """Return the vector (first, first + 1, …, first + 15)."""
    return builder.fadd(first, FLOAT_VECTOR_IR([float(lane) for lane in range(SIMD_WIDTH)]))


@create_simd_function(SIMD_FLOAT, *UNARY_SIGNATURES)
def floor(builder: Any, value: Any) -> Any:
    return call_llvm_intrinsic(builder, "floor", value)


@create_simd_function(types.int64, (_SimdMaskType,))
def pack_mask_bits(builder: Any, mask: Any) -> Any:
    """Return `mask` as an integer, with lane 0 in the least significant bit."""
    return builder.zext(builder.bitcast(mask, ir.IntType(SIMD_WIDTH)), ir.IntType(64))


@create_simd_function(types.float32, *UNARY_SIGNATURES)
def sum_lanes(builder: Any, value: Any) -> Any:
    for distance in (8, 4, 2, 1):
        swapped = shuffle_vectors(
            builder, value, value, [lane ^ distance for lane in range(SIMD_WIDTH)]
        )
        value = builder.fadd(value, swapped)
    return builder.extract_element(value, ir.IntType(32)(0))
