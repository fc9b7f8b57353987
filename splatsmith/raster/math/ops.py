"""Primitives beyond arithmetic. These bodies serve torch; kernels register their own versions."""

from typing import Any

type Scalar = Any
type Vector = tuple[Scalar, ...]
type TableRows = Any  # A group of rows of a model's table: in torch, a tensor (columns, rows).


def get_column(rows: TableRows, column: int) -> Scalar:
    """Return the values of `column`, valid until the next `set_column` of that column."""
    return rows[column]


def set_column(rows: TableRows, column: int, value: Scalar) -> None:
    rows[column] = value


def where(condition: Scalar, if_true: Scalar, if_false: Scalar) -> Scalar:
    return if_true.where(condition, if_false)


def minimum(value: Scalar, limit: Scalar) -> Scalar:
    return value.clamp(max=limit)


def maximum(value: Scalar, limit: Scalar) -> Scalar:
    return value.clamp(min=limit)


def sqrt(value: Scalar) -> Scalar:
    return value.sqrt()


def exp(value: Scalar) -> Scalar:
    return value.exp()
