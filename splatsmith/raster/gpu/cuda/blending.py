"""Front-to-back alpha blending: the forward and the backward pass.

A block processes one tile, and each of its four warps one quadrant of 8 × 8 pixels, two per lane.
A warp culls 32 splats at a time against its quadrant, composites only those that overlap it, and
terminates when its pixels are opaque. There is no block-wide barrier.
"""

from typing import Any

from ....core.raster_constants import MAX_ALPHA
from ...math.ops import Scalar, Vector, where
from ...math.vectors import add_scaled_vector, dot
from ...model import L1_SUM
from .binning import get_tile_keys
from .footprint import (
    RECORD_COLOR,
    GradientSums,
    SplatRecord,
    composite_pixel,
    is_overlapping_square,
)
from .intrinsics import (
    accumulate_warp_sums,
    allocate_shared_array,
    ballot,
    cuda,
    find_lowest_set_bit,
    float32,
    get_accumulator_slot,
    int32,
    jit_inline,
    offset_pointer,
    shuffle_from_lane,
    sync_warp,
    uint32,
)
from .kernel_layout import (
    RECORD_SIZE,
    RENDER_MODE,
    RENDERED_PLANE,
    TARGET_PLANE,
    TILE_SIZE,
    WARP_SIZE,
    KernelArguments,
)
from .loss import compute_pixel_errors, load_color, store_rendered_pixel
from .tracing import TracedPointer, trace_formula

_QUADRANT_SIZE = TILE_SIZE // 2
_SECOND_PIXEL_OFFSET = _QUADRANT_SIZE // 2  # Rows between a lane's two pixels.
_get_batch_memory = allocate_shared_array("batches", float32, 4 * WARP_SIZE * RECORD_SIZE)


@jit_inline
def _get_thread_coordinates() -> tuple[int, int, int, int]:
    """Return (left, top) of the warp's quadrant, and (x, y) of the lane's first pixel."""
    thread = cuda.threadIdx.x
    left = int32(cuda.blockIdx.x * TILE_SIZE + (thread >> 5 & 1) * _QUADRANT_SIZE)
    top = int32(cuda.blockIdx.y * TILE_SIZE + (thread >> 6) * _QUADRANT_SIZE)
    return left, top, int32(left + (thread & 7)), int32(top + (thread >> 3 & 3))


@trace_formula
def _copy_and_cull_record(
    source: TracedPointer, target: TracedPointer, left: Scalar, top: Scalar
) -> Scalar:
    """Copy a record, and return whether the splat overlaps the quadrant at (left, top)."""
    record_values = source.load_float4s(3)
    target.store_float4s(record_values)
    return is_overlapping_square(
        SplatRecord(*record_values[:RECORD_COLOR]), left, top, _QUADRANT_SIZE
    )


@jit_inline
def _load_batch(
    arguments: KernelArguments, keys: Any, key_count: int, batch: Any, left: int, top: int
) -> tuple[int, int]:
    """Copy up to 32 records to `batch`, in shared memory.

    Return the lane's splat index, and the mask of the lanes whose splat overlaps the quadrant.
    """
    lane = cuda.threadIdx.x & (WARP_SIZE - 1)
    splat, is_overlapping = int32(0), False
    sync_warp()  # All lanes have finished reading the previous batch.
    if lane < key_count:
        splat = int32(keys[lane])
        record = offset_pointer(arguments.records, splat * RECORD_SIZE)
        is_overlapping = _copy_and_cull_record(
            record, offset_pointer(batch, lane * RECORD_SIZE), left, top
        )
    sync_warp()
    return splat, ballot(is_overlapping)


@trace_formula
def _initialize_pixels(x: Scalar, y: Scalar, width: Scalar, height: Scalar) -> tuple[Vector, ...]:
    """Return the lane's two pixels as (T, r, g, b). Outside the image, T = -1 (terminated)."""
    zero = x.cast_to_float(0)
    rows = (y, y + _SECOND_PIXEL_OFFSET)
    return tuple((where((x < width) & (row < height), zero + 1, -1), *(zero,) * 3) for row in rows)


@trace_formula
def _has_active_pixel(pixels: tuple[Vector, ...]) -> Scalar:
    return (pixels[0][0] > 0) | (pixels[1][0] > 0)


@trace_formula
def _composite_splat(
    record_pointer: TracedPointer, x: Scalar, y: Scalar, pixels: tuple[Vector, ...]
) -> tuple[Vector, ...]:
    record_values, next_pixels = record_pointer.load_float4s(3), []
    for offset_y, (transmittance, *color) in zip(
        (0.5, 0.5 + _SECOND_PIXEL_OFFSET), pixels, strict=True
    ):
        _, weight, _, _, next_transmittance = composite_pixel(
            SplatRecord(*record_values[:RECORD_COLOR]), x + 0.5, y + offset_y, transmittance
        )
        next_pixels.append(
            (
                next_transmittance,
                *add_scaled_vector(tuple(color), record_values[RECORD_COLOR:], weight),
            )
        )
    return tuple(next_pixels)


@trace_formula
def _add_elementwise(a: Vector, b: Vector) -> Vector:
    return tuple(first + second for first, second in zip(a, b, strict=True))


def blend_tile(arguments: KernelArguments) -> None:
    """One block per tile: render it and, except in RENDER_MODE, accumulate its pixel errors."""
    keys, key_count = get_tile_keys(arguments)
    batch = offset_pointer(_get_batch_memory(), (cuda.threadIdx.x >> 5) * WARP_SIZE * RECORD_SIZE)
    left, top, x, y = _get_thread_coordinates()
    pixels = _initialize_pixels(x, y, arguments.width, arguments.height)
    batch_start = int32(0)
    while batch_start < key_count and ballot(_has_active_pixel(pixels)):
        _, pending_lanes = _load_batch(
            arguments, offset_pointer(keys, batch_start), key_count - batch_start, batch, left, top
        )
        while pending_lanes:
            pixels = _composite_splat(
                offset_pointer(batch, find_lowest_set_bit(pending_lanes) * RECORD_SIZE),
                x,
                y,
                pixels,
            )
            pending_lanes = uint32(pending_lanes & (pending_lanes - 1))
        batch_start = int32(batch_start + WARP_SIZE)
    if arguments.mode == RENDER_MODE:
        store_rendered_pixel(arguments, x, y, pixels[0])
        store_rendered_pixel(arguments, x, y + _SECOND_PIXEL_OFFSET, pixels[1])
    else:
        upper_errors = compute_pixel_errors(arguments, x, y, pixels[0])
        lower_errors = compute_pixel_errors(arguments, x, y + _SECOND_PIXEL_OFFSET, pixels[1])
        accumulate_warp_sums(
            get_accumulator_slot(arguments.totals, L1_SUM),
            _add_elementwise(upper_errors, lower_errors),
        )


@trace_formula
def _create_backward_state(pixel: Vector, gradient: Vector, rendered_color: Vector) -> Vector:
    """Return a pixel's backward state: T, ∂L/∂colour (3), and ∂L/∂colour · remaining colour."""
    return pixel[0], *gradient, dot(gradient, rendered_color)


@jit_inline
def _load_backward_state(arguments: KernelArguments, x: int, y: int, pixel: Vector) -> Vector:
    return _create_backward_state(
        pixel,
        load_color(arguments, TARGET_PLANE, x, y),
        load_color(arguments, RENDERED_PLANE, x, y),
    )


@trace_formula
def _composite_splat_backward(
    record_pointer: TracedPointer, x: Scalar, y: Scalar, pixels: tuple[Vector, ...]
) -> tuple[Any, ...]:
    """Return the pixels' states after the splat, its `GradientSums`, and whether it contributed.

    The pixel colour is C = Σ cᵢ·αᵢ·Tᵢ, and the colour Rᵢ behind splat i has the factor 1 − αᵢ. With
    g = ∂L/∂C, p = αᵢ·∂L/∂αᵢ = αᵢ·Tᵢ·(g·cᵢ) − (g·Rᵢ)·αᵢ/(1 − αᵢ), or 0 where α is clamped.
    `raster/cpu/blending.py` has the full derivation.
    """
    record_values = record_pointer.load_float4s(3)
    record, next_pixels, pixel_sums = SplatRecord(*record_values[:RECORD_COLOR]), [], []
    for offset_y, (transmittance, grad_r, grad_g, grad_b, remaining_term) in zip(
        (0.5, 0.5 + _SECOND_PIXEL_OFFSET), pixels, strict=True
    ):
        alpha, weight, e, f, next_transmittance = composite_pixel(
            record, x + 0.5, y + offset_y, transmittance
        )
        splat_term = weight * dot(record_values[RECORD_COLOR:], (grad_r, grad_g, grad_b))
        remaining_term = remaining_term - splat_term
        next_pixels.append((next_transmittance, grad_r, grad_g, grad_b, remaining_term))
        p = where(alpha < MAX_ALPHA, splat_term - remaining_term * (alpha / (1 - alpha)), 0)
        pe, pf = p * e, p * f
        moments = (p, pe, pf, pe * e, pe * f, pf * f)
        screen_gradient = record.ex * abs(pe) + abs(record.ey * pe + record.fy * pf)
        grad_color = (weight * grad_r, weight * grad_g, weight * grad_b)
        pixel_sums.append((*moments, *grad_color, screen_gradient, weight, p * p))
    sums = GradientSums(*(a + b for a, b in zip(*pixel_sums, strict=True)))
    return tuple(next_pixels), tuple(sums), sums.blend_weight > 0


def blend_tile_backward(arguments: KernelArguments) -> None:
    """One block per tile: accumulate each splat's `GradientSums`.

    The order of the atomic additions varies, so the last bits differ between runs.
    """
    keys, key_count = get_tile_keys(arguments)
    batch = offset_pointer(_get_batch_memory(), (cuda.threadIdx.x >> 5) * WARP_SIZE * RECORD_SIZE)
    left, top, x, y = _get_thread_coordinates()
    initial_pixels = _initialize_pixels(x, y, arguments.width, arguments.height)
    pixels = (
        _load_backward_state(arguments, x, y, initial_pixels[0]),
        _load_backward_state(arguments, x, y + _SECOND_PIXEL_OFFSET, initial_pixels[1]),
    )
    batch_start = int32(0)
    while batch_start < key_count and ballot(_has_active_pixel(pixels)):
        splat, pending_lanes = _load_batch(
            arguments, offset_pointer(keys, batch_start), key_count - batch_start, batch, left, top
        )
        while pending_lanes:
            lane = find_lowest_set_bit(pending_lanes)
            pending_lanes = uint32(pending_lanes & (pending_lanes - 1))
            pixels, sums, has_contribution = _composite_splat_backward(
                offset_pointer(batch, lane * RECORD_SIZE), x, y, pixels
            )
            if ballot(has_contribution):
                accumulate_warp_sums(
                    offset_pointer(
                        arguments.gradient_sums, shuffle_from_lane(splat, lane) * RECORD_SIZE
                    ),
                    sums,
                )
        batch_start = int32(batch_start + WARP_SIZE)
