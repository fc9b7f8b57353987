"""3-vectors as tuples of scalars, and 3 × 3 matrices as tuples of rows."""

from .ops import Scalar, TableRows, Vector, get_column, set_column


def get_vector(rows: TableRows, column: int) -> Vector:
    return get_column(rows, column), get_column(rows, column + 1), get_column(rows, column + 2)


def set_vector(rows: TableRows, column: int, vector: Vector) -> None:
    set_column(rows, column, vector[0])
    set_column(rows, column + 1, vector[1])
    set_column(rows, column + 2, vector[2])


def dot(a: Vector, b: Vector) -> Scalar:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def scale_vector(vector: Vector, factor: Scalar) -> Vector:
    return vector[0] * factor, vector[1] * factor, vector[2] * factor


def multiply_elementwise(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


def add_scaled_vector(a: Vector, b: Vector, factor: Scalar) -> Vector:
    """Return a + factor·b."""
    return a[0] + b[0] * factor, a[1] + b[1] * factor, a[2] + b[2] * factor


def multiply_matrix_vector(matrix: tuple[Vector, ...], vector: Vector) -> Vector:
    """Return matrix @ vector."""
    return dot(matrix[0], vector), dot(matrix[1], vector), dot(matrix[2], vector)


def multiply_transposed_matrix_vector(matrix: tuple[Vector, ...], vector: Vector) -> Vector:
    """Return matrixᵀ @ vector."""
    return add_scaled_vector(
        add_scaled_vector(scale_vector(matrix[0], vector[0]), matrix[1], vector[1]),
        matrix[2],
        vector[2],
    )
