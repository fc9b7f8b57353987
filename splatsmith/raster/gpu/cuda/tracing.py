"""Traces the shared formulas of `raster.math` into float32 LLVM IR, so that kernels can call them.

Numba would promote `2 * x` to float64, which most GPUs compute at 1/64 of the float32 rate. So a
formula is executed at compile time on traced values, which implement the methods that `math.ops`
uses and emit a float32 instruction for each operation.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba.cuda import types as numba_types
from numba.cuda.extending import intrinsic

from .kernel_layout import WARP_SIZE

types: Any = numba_types  # mypy sees the built-in module that numba-cuda replaces.
FLOAT_IR, INT_IR = ir.FloatType(), ir.IntType(32)
_FLOAT4_IR = ir.VectorType(FLOAT_IR, 4)


def emit_inline_ptx(
    builder: Any, instruction: str, constraints: str, result_type: Any, values: Sequence[Any]
) -> Any:
    """Emit inline PTX. With a memory clobber in `constraints`, LLVM does not reorder it."""
    function_type = ir.FunctionType(result_type, [value.type for value in values])
    has_side_effects = "~{memory}" in constraints
    assembly = ir.InlineAsm(function_type, instruction, constraints, side_effect=has_side_effects)
    return builder.call(
        assembly, values, attrs=("convergent",) if has_side_effects else ("readnone",)
    )


@dataclass(eq=False)
class _TracedValue:
    builder: Any
    value: Any

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot branch on a traced value. Use `where` or `emit_switch`.")

    def cast_to_float(self, number: Any) -> "TracedFloat":
        if isinstance(number, TracedFloat):
            return number
        return TracedFloat(self.builder, FLOAT_IR(float(np.float32(number))))


class TracedBool(_TracedValue):
    def __and__(self, other: "TracedBool") -> "TracedBool":
        return TracedBool(self.builder, self.builder.and_(self.value, other.value))

    def __or__(self, other: "TracedBool") -> "TracedBool":
        return TracedBool(self.builder, self.builder.or_(self.value, other.value))


type _BinaryOperator = Callable[[TracedFloat, TracedFloat | float], TracedFloat]


def _make_arithmetic_methods(name: str) -> tuple[_BinaryOperator, _BinaryOperator]:
    """Return the operator that emits the LLVM instruction `name`, and its reflected form."""

    def apply_operator(a: "TracedFloat", b: Any) -> "TracedFloat":
        return TracedFloat(a.builder, getattr(a.builder, name)(a.value, a.cast_to_float(b).value))

    return apply_operator, lambda b, a: apply_operator(b.cast_to_float(a), b)


def _make_comparison_method(comparison_operator: str) -> Any:
    return lambda a, b: TracedBool(
        a.builder, a.builder.fcmp_ordered(comparison_operator, a.value, a.cast_to_float(b).value)
    )


class TracedFloat(_TracedValue):
    """A float32 value. Division, sqrt, exp2 and log2 use the approximate instructions (2 ulp)."""

    __add__, __radd__ = _make_arithmetic_methods("fadd")
    __sub__, __rsub__ = _make_arithmetic_methods("fsub")
    __mul__, __rmul__ = _make_arithmetic_methods("fmul")
    __lt__, __le__, __gt__, __ge__, __eq__ = map(
        _make_comparison_method, ("<", "<=", ">", ">=", "==")
    )

    def apply_instruction(self, name: str, *operands: Any) -> "TracedFloat":
        values = [self.value, *(self.cast_to_float(other).value for other in operands)]
        instruction = f"{name}.f32 {', '.join(f'${index}' for index in range(len(values) + 1))};"
        return TracedFloat(
            self.builder,
            emit_inline_ptx(self.builder, instruction, "=f" + ",f" * len(values), FLOAT_IR, values),
        )

    def __neg__(self) -> "TracedFloat":
        return self.cast_to_float(-0.0) - self

    def __abs__(self) -> "TracedFloat":
        return self.apply_instruction("abs")

    def __truediv__(self, other: "TracedFloat | float") -> "TracedFloat":
        return self * (1 / other)

    def __rtruediv__(self, other: float) -> "TracedFloat":
        return self.apply_instruction("rcp.approx.ftz") * other

    def sqrt(self) -> "TracedFloat":
        return self.apply_instruction("sqrt.approx.ftz")

    def exp2(self) -> "TracedFloat":
        return self.apply_instruction("ex2.approx.ftz")

    def log2(self) -> "TracedFloat":
        return self.apply_instruction("lg2.approx.ftz")

    def exp(self) -> "TracedFloat":
        return (self * math.log2(math.e)).exp2()

    def floor(self) -> "TracedFloat":
        return self.apply_instruction("cvt.rmi.f32")

    def multiply_add(self, factor: Any, addend: Any) -> "TracedFloat":
        """Return self·factor + addend as an FMA, which rounds identically in every kernel."""
        return self.apply_instruction("fma.rn", factor, addend)

    def clamp(self, min: Any = None, max: Any = None) -> "TracedFloat":
        """Clamp to [min, max]. If the value is NaN, the result is a limit."""
        lower_bounded = self if min is None else self.apply_instruction("max", min)
        return lower_bounded if max is None else lower_bounded.apply_instruction("min", max)

    def where(self, condition: TracedBool, other: Any) -> "TracedFloat":
        selected = self.builder.select(condition.value, self.value, self.cast_to_float(other).value)
        return TracedFloat(self.builder, selected)


class TracedPointer(_TracedValue):
    """A pointer to float32. As a formula's `rows`, it points to a splat's first table column."""

    def _get_element_address(self, index: int) -> Any:
        return self.builder.gep(self.value, [INT_IR(index)])

    def __getitem__(self, column: int) -> TracedFloat:
        return TracedFloat(
            self.builder, self.builder.load(self._get_element_address(column * WARP_SIZE))
        )

    def __setitem__(self, column: int, number: TracedFloat) -> None:
        self.builder.store(number.value, self._get_element_address(column * WARP_SIZE))

    def _get_float4_address(self, index: int) -> Any:
        return self.builder.bitcast(self._get_element_address(4 * index), _FLOAT4_IR.as_pointer())

    def load_float4s(self, float4_count: int, first_float4: int = 0) -> tuple[TracedFloat, ...]:
        """Load 4·float4_count consecutive floats with 16-byte aligned vector loads."""
        builder = self.builder
        loaded = [
            builder.load(self._get_float4_address(first_float4 + index), align=16)
            for index in range(float4_count)
        ]
        return tuple(
            TracedFloat(builder, builder.extract_element(float4, INT_IR(component)))
            for float4 in loaded
            for component in range(4)
        )

    def store_float4s(self, values: Sequence[Any], first_float4: int = 0) -> None:
        for index in range(len(values) // 4):
            float4 = _FLOAT4_IR(ir.Undefined)
            for component in range(4):
                number = self.cast_to_float(values[4 * index + component])
                float4 = self.builder.insert_element(float4, number.value, INT_IR(component))
            self.builder.store(float4, self._get_float4_address(first_float4 + index), align=16)


def emit_switch(
    selector: Any, cases: Sequence[Any], function: Callable[[Any], Any]
) -> tuple[TracedFloat, ...]:
    """Emit a branch to `function(case)` for the case that equals `selector`, or else the last."""
    if len(cases) == 1:
        return tuple(function(cases[0]) or ())
    builder, branch_results = selector.builder, []
    with builder.if_else((selector == cases[0]).value) as branches:
        for branch, branch_cases in zip(branches, (cases[:1], cases[1:]), strict=True):
            with branch:
                branch_results.append(
                    (emit_switch(selector, branch_cases, function), builder.block)
                )
    phi_nodes = [builder.phi(FLOAT_IR) for _ in branch_results[0][0]]
    for results, block in branch_results:
        for phi, result in zip(phi_nodes, results, strict=True):
            phi.add_incoming(result.value, block)
    return tuple(TracedFloat(builder, phi) for phi in phi_nodes)


def _wrap_argument(builder: Any, numba_type: Any, value: Any) -> Any:
    """Convert an LLVM value to traced values. Integers become float32."""
    if isinstance(numba_type, types.BaseTuple):
        parts = [
            _wrap_argument(builder, element_type, builder.extract_value(value, index))
            for index, element_type in enumerate(numba_type)
        ]
        is_named_tuple = isinstance(numba_type, types.BaseNamedTuple)
        return numba_type.instance_class(*parts) if is_named_tuple else tuple(parts)
    if isinstance(numba_type, types.CPointer):
        return TracedPointer(builder, value)
    if isinstance(numba_type, types.Boolean):
        return TracedBool(builder, value)
    if isinstance(numba_type, types.Integer):
        return TracedFloat(builder, builder.sitofp(value, FLOAT_IR))
    if numba_type != types.float32:
        raise TypeError(f"A formula's float argument must be float32, not {numba_type}.")
    return TracedFloat(builder, value)


def _infer_numba_type(result: Any) -> Any:
    if isinstance(result, tuple):
        return types.BaseTuple.from_types([_infer_numba_type(part) for part in result])
    return {TracedFloat: types.float32, TracedBool: types.boolean, type(None): types.none}[
        type(result)
    ]


def _convert_result_to_ir(context: Any, builder: Any, result: Any) -> Any:
    if isinstance(result, tuple):
        parts = [_convert_result_to_ir(context, builder, part) for part in result]
        return context.make_tuple(builder, _infer_numba_type(result), parts)
    return context.get_dummy_value() if result is None else result.value


def create_intrinsic(
    function: Callable[..., Any], define: Callable[..., Any]
) -> Callable[..., Any]:
    """Create a Numba intrinsic with the name and parameters of `function`.

    `define(*argument_types)` returns the Numba signature and the code generator.
    """

    def infer_signature(_: Any, *argument_types: Any, **keyword_types: Any) -> Any:
        return define(*argument_types, *keyword_types.values())

    # Numba binds the arguments by this signature.
    context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
    ]
    vars(infer_signature)["__signature__"] = inspect.Signature([context, *parameters])
    infer_signature.__name__ = function.__name__
    return cast(Callable[..., Any], intrinsic(infer_signature))


def trace_formula[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make a function of scalars, booleans, pointers and tuples callable from kernels."""

    def trace_call(builder: Any, argument_types: Sequence[Any], values: Sequence[Any]) -> Any:
        return cast(Callable[..., Any], function)(
            *(_wrap_argument(builder, *pair) for pair in zip(argument_types, values, strict=True))
        )

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _convert_result_to_ir(context, builder, trace_call(builder, signature.args, values))

    def build_signature(*argument_types: Any) -> Any:
        # The return type is inferred by tracing into a temporary LLVM function.
        from numba.cuda.descriptor import cuda_target

        parameter_types = [
            cuda_target.target_context.get_value_type(numba_type) for numba_type in argument_types
        ]
        temporary_function = ir.Function(
            ir.Module(), ir.FunctionType(ir.VoidType(), parameter_types), "type_inference"
        )
        result = trace_call(
            ir.IRBuilder(temporary_function.append_basic_block()),
            argument_types,
            temporary_function.args,
        )
        return _infer_numba_type(result)(*argument_types), emit_code

    return create_intrinsic(function, build_signature)
