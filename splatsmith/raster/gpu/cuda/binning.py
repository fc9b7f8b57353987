"""Projection and tile binning: builds an unsorted list of sort keys for each tile."""

from typing import Any

from ....core.raster_constants import MIN_ALPHA, NEAR_PLANE
from ...math import projection
from ...math.ops import Scalar, Vector, where
from ...math.projection import CameraParameters
from ...math.spherical_harmonics import evaluate_sh
from ...math.vectors import dot, multiply_elementwise
from .footprint import (
    RECORD_DEPTH,
    RECORD_IS_VISIBLE,
    SplatRecord,
    compute_tile_bounds,
    is_overlapping_square,
)
from .intrinsics import (
    add_atomic,
    ballot,
    cast_float_to_bits,
    cuda,
    find_lowest_set_bit,
    get_row_pointer,
    get_thread_index,
    int32,
    int64,
    jit_inline,
    offset_pointer,
    uint32,
)
from .kernel_layout import RECORD_SIZE, TILE_SIZE, TRAIN_MODE, WARP_SIZE, KernelArguments
from .tracing import TracedPointer, emit_switch, trace_formula

_MAX_TILES_PER_THREAD = 8  # A larger splat is binned by its whole warp, for load balancing.


@trace_formula
def _compute_footprint(
    rows: TracedPointer, camera: CameraParameters, antialiased: Scalar
) -> Vector:
    """Project a splat, and return the fields of its `SplatRecord`."""

    def project_geometry(antialiased: bool) -> Vector:
        splat = projection.project_splat(rows, camera, antialiased)
        return splat.x, splat.y, splat.ex, splat.ey, splat.fy, splat.opacity, splat.depth

    x, y, ex, ey, fy, opacity, depth = emit_switch(antialiased, (False, True), project_geometry)
    record = SplatRecord(x, y, ex, ey, fy, opacity.log2(), depth, x.cast_to_float(1))
    _, tile_count_x, _, tile_count_y = compute_tile_bounds(record, camera.width, camera.height)
    is_finite = (x + y + ey + 1 / ex + 1 / fy) * 0 == 0
    is_visible = (
        (depth >= NEAR_PLANE)
        & (opacity >= MIN_ALPHA)
        & (tile_count_x * tile_count_y > 0)
        & is_finite
    )
    return *record[:RECORD_IS_VISIBLE], where(is_visible, record.is_visible, 0)


@trace_formula
def _store_visible_record(
    rows: TracedPointer,
    camera: CameraParameters,
    exposure_gain: Vector,
    degree: Scalar,
    footprint: Vector,
    record: TracedPointer,
) -> None:
    """Evaluate the SH colour and store the record. A non-finite colour culls the splat."""
    ray = projection.compute_view_ray(rows, camera)
    color = multiply_elementwise(
        emit_switch(degree, range(4), lambda degree: evaluate_sh(rows, ray, degree)), exposure_gain
    )
    is_finite = dot(color, color) * 0 == 0
    record.store_float4s(
        (
            *footprint[:RECORD_IS_VISIBLE],
            where(is_finite, footprint[RECORD_IS_VISIBLE], 0),
            *color,
            0,
        )
    )


@trace_formula
def _mark_record_culled(record: TracedPointer) -> None:
    record.store_float4s((0, 0, 0, 0), first_float4=1)


@trace_formula
def _clear_gradient_sums(gradient_sums: TracedPointer) -> None:
    gradient_sums.store_float4s((0,) * RECORD_SIZE)


def project_splats(arguments: KernelArguments) -> None:
    """One thread per splat: apply the activations, project, cull, and evaluate the SH colour."""
    splat = get_thread_index()
    if splat >= arguments.splat_count:
        return
    rows = get_row_pointer(arguments.table, splat)
    record = offset_pointer(arguments.records, splat * RECORD_SIZE)
    footprint = _compute_footprint(rows, arguments.camera, arguments.antialiased)
    if cast_float_to_bits(footprint[RECORD_IS_VISIBLE]) == 0:
        _mark_record_culled(record)
        return
    _store_visible_record(
        rows, arguments.camera, arguments.step.exposure_gain, arguments.degree, footprint, record
    )
    if arguments.mode == TRAIN_MODE:
        _clear_gradient_sums(offset_pointer(arguments.gradient_sums, splat * RECORD_SIZE))


@trace_formula
def _load_footprint(record: TracedPointer) -> Vector:
    return record.load_float4s(2)


@trace_formula
def _compute_footprint_tile_bounds(footprint: Vector, camera: CameraParameters) -> Vector:
    return compute_tile_bounds(SplatRecord(*footprint), camera.width, camera.height)


@trace_formula
def _is_overlapping_tile(footprint: Vector, tile_x: Scalar, tile_y: Scalar) -> Scalar:
    return is_overlapping_square(
        SplatRecord(*footprint), tile_x * TILE_SIZE, tile_y * TILE_SIZE, TILE_SIZE
    )


@jit_inline
def _visit_tiles(
    arguments: KernelArguments, splat: int, first_index: int, stride: int, write_keys: bool
) -> None:
    """Count the pair, or write its key, in each tile that the splat overlaps.

    Visits every `stride`th tile of the splat's bounding box, starting at `first_index`.
    """
    footprint = _load_footprint(offset_pointer(arguments.records, splat * RECORD_SIZE))
    tile_bounds = _compute_footprint_tile_bounds(footprint, arguments.camera)
    left = int32(tile_bounds[0])
    box_width = uint32(tile_bounds[1])
    top = int32(tile_bounds[2])
    box_height = uint32(tile_bounds[3])
    # Positive floats sort in the same order as their bit patterns.
    key = int64(cast_float_to_bits(footprint[RECORD_DEPTH])) << 32 | splat
    index = uint32(first_index)
    while index < uint32(box_width * box_height):
        row = uint32(index // box_width)
        tile_x, tile_y = int32(left + int32(index - row * box_width)), int32(top + int32(row))
        index = uint32(index + uint32(stride))
        if _is_overlapping_tile(footprint, tile_x, tile_y):
            tile = tile_y * arguments.tile_count_x + tile_x
            if write_keys:
                cursor = add_atomic(offset_pointer(arguments.tile_cursors, tile), 1)
                # Stays in bounds even if count_tile_pairs rounded its overlap test differently.
                if cursor < arguments.tile_pair_counts[tile]:
                    arguments.sort_keys[arguments.tile_offsets[tile] + cursor] = key
            else:
                add_atomic(offset_pointer(arguments.tile_pair_counts, tile), 1)


@jit_inline
def _visit_pairs(arguments: KernelArguments, write_keys: bool) -> None:
    splat, lane = get_thread_index(), cuda.threadIdx.x & (WARP_SIZE - 1)
    is_large = False
    if splat < arguments.splat_count and is_splat_visible(arguments, splat):
        _, box_width, _, box_height = _compute_footprint_tile_bounds(
            _load_footprint(offset_pointer(arguments.records, splat * RECORD_SIZE)),
            arguments.camera,
        )
        is_large = int32(box_width * box_height) > _MAX_TILES_PER_THREAD
        if not is_large:
            _visit_tiles(arguments, splat, 0, 1, write_keys)
    pending_lanes = ballot(is_large)
    while pending_lanes:
        _visit_tiles(
            arguments,
            splat - lane + find_lowest_set_bit(pending_lanes),
            lane,
            WARP_SIZE,
            write_keys,
        )
        pending_lanes = uint32(pending_lanes & (pending_lanes - 1))


@jit_inline
def is_splat_visible(arguments: KernelArguments, splat: int) -> bool:
    bits: int = cast_float_to_bits(arguments.records[splat * RECORD_SIZE + RECORD_IS_VISIBLE])
    return bits != 0


def count_tile_pairs(arguments: KernelArguments) -> None:
    """One thread per splat: count the pairs of each tile in `tile_pair_counts`."""
    _visit_pairs(arguments, False)


def allocate_tile_ranges(arguments: KernelArguments) -> None:
    """One thread per tile: reserve its range of `sort_keys` with an atomic addition.

    The ranges may be in any order, so no prefix sum is needed.
    """
    tile = get_thread_index()
    if tile < arguments.tile_count_x * arguments.tile_count_y:
        arguments.tile_offsets[tile] = add_atomic(
            arguments.pair_count, arguments.tile_pair_counts[tile]
        )


def write_tile_keys(arguments: KernelArguments) -> None:
    """One thread per splat: write its keys. If the pairs exceed `key_capacity`, write none."""
    if arguments.pair_count[0] <= arguments.key_capacity:
        _visit_pairs(arguments, True)


@jit_inline
def get_tile_keys(arguments: KernelArguments) -> tuple[Any, int]:
    """Return a pointer to the sort keys of this block's tile, and their count."""
    tile = cuda.blockIdx.y * arguments.tile_count_x + cuda.blockIdx.x
    written_count, pair_count = arguments.tile_cursors[tile], arguments.tile_pair_counts[tile]
    keys = offset_pointer(arguments.sort_keys, arguments.tile_offsets[tile])
    return keys, written_count if written_count < pair_count else pair_count
