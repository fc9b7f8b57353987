"""SIMD exponentials and logarithms, from float32 bit manipulation and short polynomials."""

import math
from typing import Any

from numba.extending import overload

from ..math import ops
from ..math.ops import Scalar, maximum, minimum
from .jit import INLINE_JIT_OPTIONS, jit_inline
from .simd import (
    BINARY_SIGNATURES,
    FLOAT_VECTOR_IR,
    INT_VECTOR_IR,
    SIMD_FLOAT,
    SIMD_WIDTH,
    UNARY_SIGNATURES,
    broadcast_scalar,
    create_simd_function,
)

LOG2_E = math.log2(math.e)
# Adding this rounds a float32 to an integer, which is then in the lowest mantissa bits.
_ROUNDING_BIAS = 1.5 * 2**23
_MANTISSA_BITS = INT_VECTOR_IR([23] * SIMD_WIDTH)


@create_simd_function(SIMD_FLOAT, *BINARY_SIGNATURES)
def _scale_by_power_of_two(builder: Any, value: Any, biased_exponent: Any) -> Any:
    """Return value·2ⁿ, where `biased_exponent` is n + _ROUNDING_BIAS."""
    exponent = builder.shl(builder.bitcast(biased_exponent, INT_VECTOR_IR), _MANTISSA_BITS)
    return builder.bitcast(
        builder.add(builder.bitcast(value, INT_VECTOR_IR), exponent), FLOAT_VECTOR_IR
    )


@create_simd_function(SIMD_FLOAT, *UNARY_SIGNATURES)
def _extract_biased_exponent(builder: Any, value: Any) -> Any:
    return builder.sitofp(
        builder.lshr(builder.bitcast(value, INT_VECTOR_IR), _MANTISSA_BITS), FLOAT_VECTOR_IR
    )


@jit_inline
def compute_power_of_two(exponent: Scalar) -> Scalar:
    """Return 2^exponent, exactly, for an integer-valued `exponent`."""
    return _scale_by_power_of_two(broadcast_scalar(1.0), exponent + _ROUNDING_BIAS)


@jit_inline
def exp2(x: Scalar) -> Scalar:
    """Return 2^x with a relative error below 4e-6 for |x| < 126; undefined outside that range."""
    rounded = x + _ROUNDING_BIAS
    t = x - (rounded - _ROUNDING_BIAS)
    fraction = 1 + t * (0.69312419 + t * (0.24024099 + t * (0.05590643 + t * 0.00958285)))
    return _scale_by_power_of_two(fraction, rounded)


@jit_inline
def log2(x: Scalar) -> Scalar:
    """Return log2(x) within 1e-6, for x > 0."""
    exponent_value = _extract_biased_exponent(x * math.sqrt(2)) - 127
    mantissa = _scale_by_power_of_two(x, _ROUNDING_BIAS - exponent_value)
    t = (mantissa - 1) / (mantissa + 1)
    tt = t * t
    return exponent_value + 2 * LOG2_E * t * (1 + tt * (1 / 3 + tt * (1 / 5 + tt * (1 / 7))))


@overload(ops.exp, jit_options=INLINE_JIT_OPTIONS, strict=False)
def _compute_exp_overload(value: Any) -> Any:
    return lambda value: exp2(minimum(maximum(value * LOG2_E, -120.0), 120.0))
