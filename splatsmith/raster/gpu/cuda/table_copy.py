"""Kernels that read, write and gather the table, with one thread per row."""

from ...columns import COLUMN_COUNT, PARAMETER_COUNT
from ...math.ops import Scalar, where
from .intrinsics import get_row_pointer, get_thread_index, offset_pointer
from .kernel_layout import WARP_SIZE, TableCopyArguments
from .tracing import TracedPointer, trace_formula


def read_columns(arguments: TableCopyArguments) -> None:
    index = get_thread_index()
    if index < arguments.row_count:
        rows = get_row_pointer(arguments.table, index)
        values = offset_pointer(arguments.buffer, index * arguments.column_count)
        for column in range(arguments.column_count):
            values[column] = rows[(arguments.first_column + column) * WARP_SIZE]


def write_columns(arguments: TableCopyArguments) -> None:
    index = get_thread_index()
    if index < arguments.row_count:
        rows = get_row_pointer(arguments.table, arguments.row_indices[index])
        values = offset_pointer(arguments.buffer, index * arguments.column_count)
        for column in range(arguments.column_count):
            rows[(arguments.first_column + column) * WARP_SIZE] = values[column]


def gather_rows(arguments: TableCopyArguments) -> None:
    index = get_thread_index()
    if index < arguments.row_count:
        source = get_row_pointer(arguments.table, arguments.row_indices[index])
        target = get_row_pointer(arguments.buffer, index)
        for column in range(COLUMN_COUNT):
            target[column * WARP_SIZE] = source[column * WARP_SIZE]


@trace_formula
def _compute_max_magnitude(rows: TracedPointer) -> Scalar:
    """Return the largest absolute value of the splat's parameters, or NaN if any is NaN."""
    max_magnitude = rows.cast_to_float(0)
    for column in range(PARAMETER_COUNT):
        magnitude = abs(rows[column])
        # Comparisons with NaN are false: the inner one selects a NaN, and the outer one keeps it.
        max_magnitude = where(
            max_magnitude >= 0,
            where(magnitude <= max_magnitude, max_magnitude, magnitude),
            max_magnitude,
        )
    return max_magnitude


def compute_max_magnitudes(arguments: TableCopyArguments) -> None:
    index = get_thread_index()
    if index < arguments.row_count:
        arguments.buffer[index] = _compute_max_magnitude(get_row_pointer(arguments.table, index))
