"""PTX arithmetic, logic and conversion instructions, on arrays with one element per thread."""

import operator

import numpy as np

PTX_TYPES = {"pred": np.bool_, "f32": np.float32} | {
    f"{letter}{bits}": np.dtype(f"{kind}{bits // 8}").type
    for letter, kind in ("bu", "uu", "si")
    for bits in (16, 32, 64)
}
_MIN_NORMAL_FLOAT32 = np.finfo(np.float32).tiny


def _make_approximate_function(function):
    """Model an .approx.ftz instruction: flush subnormals to zero, and perturb the low 2 bits."""

    def evaluate_approximation(x):
        exact = function(x * (np.abs(x) >= _MIN_NORMAL_FLOAT32))
        perturbed = (exact.view(np.uint32) ^ (x.view(np.uint32) & 3)).view(np.float32)
        magnitude = np.abs(exact)
        return np.where(
            magnitude < _MIN_NORMAL_FLOAT32,
            np.float32(0),
            np.where(magnitude < np.inf, perturbed, exact),
        )

    return evaluate_approximation


def _make_exact_integer_function(function, dtype):
    """Evaluate `function` on Python integers, which do not overflow."""
    return lambda *values: function(*(v.astype(object) for v in values)).astype(dtype)


def _compute_bit_reversal(x):
    bits = np.unpackbits(np.ascontiguousarray(x).view(np.uint8).reshape(-1, 4), axis=1)
    return np.packbits(bits[:, ::-1], axis=1).view(np.uint32)[:, 0]


def _insert_bit_field(bit_field, base, bit_offset, bit_count):
    mask = ~(~np.zeros_like(base) << bit_count) << bit_offset
    return base & ~mask | (bit_field << bit_offset) & mask


def _make_comparison(name, dtype):
    name = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}.get(name, name)
    compare = getattr(operator, name[:2])
    if dtype != np.float32:
        return compare
    if name.endswith("u"):
        return lambda a, b: compare(a, b) | np.isnan(a) | np.isnan(b)
    return (lambda a, b: (a < b) | (a > b)) if name == "ne" else compare


def _make_conversion(opcode_parts, target_dtype, source_dtype):
    if source_dtype != np.float32:
        return lambda x: x.astype(target_dtype)
    round_function = {"rmi": np.floor, "rzi": np.trunc}[opcode_parts[1]]
    if target_dtype == np.float32:
        return round_function
    limits = np.iinfo(target_dtype)
    return lambda x: (
        np.nan_to_num(round_function(x).astype(float))
        .clip(limits.min, limits.max)
        .astype(target_dtype)
    )


_SIMPLE_OPERATIONS = {
    "mov": lambda a: a,
    "cvta.to.global": lambda a: a,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "mul.lo": operator.mul,
    "mad.lo": lambda a, b, c: a * b + c,
    "fma.rn": lambda a, b, c: (a.astype(float) * b + c).astype(np.float32),
    "neg": operator.neg,
    "abs": np.abs,
    "min": np.fmin,
    "max": np.fmax,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "brev": _compute_bit_reversal,
    "bfind.shiftamt": lambda a: (32 - np.frexp(a.astype(float))[1]).astype(np.uint32),
    "rcp.approx.ftz": _make_approximate_function(np.reciprocal),
    "sqrt.approx.ftz": _make_approximate_function(np.sqrt),
    "ex2.approx.ftz": _make_approximate_function(np.exp2),
    "lg2.approx.ftz": _make_approximate_function(np.log2),
}


def decode_opcode(opcode):
    """Return the opcode's function and operand dtypes. The last dtype applies to the rest."""
    opcode_parts = opcode.split(".")
    name, dtype = ".".join(opcode_parts[:-1]), PTX_TYPES[opcode_parts[-1]]
    if name in _SIMPLE_OPERATIONS:
        return _SIMPLE_OPERATIONS[name], [dtype]
    if opcode_parts[0] == "setp" and len(opcode_parts) == 3:
        return _make_comparison(opcode_parts[1], dtype), [dtype]
    if opcode_parts[0] == "cvt":
        return _make_conversion(opcode_parts, PTX_TYPES[opcode_parts[-2]], dtype), [dtype]
    if name == "selp":
        return lambda a, b, flag: np.where(flag, a, b), [dtype, dtype, np.bool_]
    if name in ("shl", "shr"):
        shift = np.left_shift if name == "shl" else np.right_shift
        return lambda a, b: shift(a, np.minimum(b, 64).astype(dtype)), [dtype, np.uint32]
    if opcode in ("bfe.u32", "bfe.u64"):
        return (
            lambda a, bit_offset, bit_count: a >> bit_offset & ~(~np.zeros_like(a) << bit_count),
            [dtype],
        )
    if name == "bfi":
        return _insert_bit_field, [dtype]
    if name == "mul.wide":
        wide_dtype = PTX_TYPES[f"{opcode_parts[-1][0]}{2 * int(opcode_parts[-1][1:])}"]
        return lambda a, b: a.astype(wide_dtype) * b, [dtype]
    if name == "mul.hi":
        return _make_exact_integer_function(
            lambda a, b: a * b >> int(opcode_parts[-1][1:]), dtype
        ), [dtype]
    if name in ("div", "rem") and opcode_parts[-1][0] == "u":
        return np.floor_divide if name == "div" else np.remainder, [dtype]
    raise NotImplementedError(f"The simulator does not implement the opcode {opcode}.")
