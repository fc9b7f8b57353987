"""A splat's screen-space footprint: its record, tile culling, and alpha compositing at a pixel."""

import math
from typing import NamedTuple

from ....core.raster_constants import MAX_ALPHA, MIN_ALPHA, MIN_TRANSMITTANCE
from ...math.ops import Scalar, Vector, sqrt, where
from .kernel_layout import TILE_SIZE

LOG_MIN_ALPHA = math.log2(MIN_ALPHA)
_EXP2_FALLOFF = math.log2(math.e) / 2  # α = 2^(log_opacity − _EXP2_FALLOFF·(e² + f²))
_EXTENT_MARGIN = 0.01  # Pixels added to every extent, to absorb rounding errors.


class SplatRecord(NamedTuple):
    """The first eight floats of a splat's record, in pixels; its RGB colour follows them.

    See `projection.ProjectedSplat` for ex, ey and fy. `log_opacity` has base 2.
    """

    x: Scalar
    y: Scalar
    ex: Scalar
    ey: Scalar
    fy: Scalar
    log_opacity: Scalar
    depth: Scalar
    is_visible: Scalar  # 1 or 0. If 0, the other fields may be stale.

    @property
    def max_squared_distance(self) -> Scalar:
        """The largest squared Mahalanobis distance e² + f² at which α ≥ MIN_ALPHA."""
        return (self.log_opacity - LOG_MIN_ALPHA) / _EXP2_FALLOFF


class GradientSums(NamedTuple):
    """A splat's sums over the pixels of one view, from the backward pass. p is α·∂L/∂α."""

    p: Scalar
    p_e: Scalar
    p_f: Scalar
    p_ee: Scalar
    p_ef: Scalar
    p_ff: Scalar
    grad_red: Scalar
    grad_green: Scalar
    grad_blue: Scalar
    screen_gradient: Scalar  # |∂L/∂x| + |∂L/∂y| of the splat's centre, in pixels.
    blend_weight: Scalar
    sensitivity: Scalar  # p²

    @property
    def moments(self) -> Vector:
        """The argument `moments` of `projection.compute_projection_gradients`."""
        return self.p, self.p_e, self.p_f, self.p_ee, self.p_ef, self.p_ff

    @property
    def grad_color(self) -> Vector:
        return self.grad_red, self.grad_green, self.grad_blue

    @property
    def statistics(self) -> Vector:
        """The argument `statistics` of `adam.accumulate_statistics`."""
        return self.screen_gradient, self.blend_weight, self.sensitivity


RECORD_DEPTH = SplatRecord._fields.index("depth")
RECORD_IS_VISIBLE = SplatRecord._fields.index("is_visible")
RECORD_COLOR = len(SplatRecord._fields)
BLEND_WEIGHT_SUM = GradientSums._fields.index("blend_weight")


def compute_tile_bounds(record: SplatRecord, width: Scalar, height: Scalar) -> Vector:
    """Return the bounding box in tiles: (first column, columns, first row, rows).

    A count is 0 if the ellipse covers no pixel centre of the image along that axis.
    """

    def compute_tile_span(center: Scalar, extent: Scalar, size: Scalar) -> Vector:
        first_pixel = (-(0.5 + _EXTENT_MARGIN + extent - center).floor()).clamp(min=0)
        last_pixel = (center + extent + _EXTENT_MARGIN - 0.5).floor().clamp(max=size - 1)
        first_tile = (first_pixel.clamp(max=size) / TILE_SIZE).floor()
        return first_tile, where(
            first_pixel <= last_pixel, (last_pixel / TILE_SIZE).floor() - first_tile + 1, 0
        )

    radius, shear = sqrt(record.max_squared_distance.clamp(min=0)), record.ey / record.fy
    span_x = compute_tile_span(record.x, radius * sqrt(1 + shear * shear) / record.ex, width)
    return *span_x, *compute_tile_span(record.y, radius / record.fy, height)


def is_overlapping_square(
    record: SplatRecord, left: Scalar, top: Scalar, square_size: int
) -> Scalar:
    """Test exactly whether the ellipse intersects the square of pixel centres at (left, top)."""
    x, y, ex, ey, fy = record[:5]
    dx_range = (left + (0.5 - _EXTENT_MARGIN) - x, left + (square_size - 0.5 + _EXTENT_MARGIN) - x)
    dy_range = (top + (0.5 - _EXTENT_MARGIN) - y, top + (square_size - 0.5 + _EXTENT_MARGIN) - y)

    def compute_squared_distance(dx: Scalar, dy: Scalar) -> Scalar:
        e, f = ex * dx + ey * dy, fy * dy
        return e * e + f * f

    # The nearest point lies on one of the two edges that face the centre.
    dx, dy = x.cast_to_float(0).clamp(*dx_range), x.cast_to_float(0).clamp(*dy_range)
    vertical_edge_distance = compute_squared_distance(
        dx, (dx * (-ex * ey / (ey * ey + fy * fy))).clamp(*dy_range)
    )
    horizontal_edge_distance = compute_squared_distance((dy * (-ey / ex)).clamp(*dx_range), dy)
    return vertical_edge_distance.clamp(max=horizontal_edge_distance) <= record.max_squared_distance


def composite_pixel(record: SplatRecord, x: Scalar, y: Scalar, transmittance: Scalar) -> Vector:
    """Composite a splat at pixel position (x, y). Return (α, α·T, e, f, new transmittance).

    A negative transmittance T marks a pixel that has terminated early. Explicit FMAs fix the
    rounding, so that the backward pass takes the same branches as the forward pass.
    """
    dx, dy = x - record.x, y - record.y
    e, f = record.ey.multiply_add(dy, record.ex * dx), record.fy * dy
    log_alpha = e.multiply_add(e, f * f).multiply_add(-_EXP2_FALLOFF, record.log_opacity)
    alpha = where(log_alpha >= LOG_MIN_ALPHA, log_alpha.exp2().clamp(max=MAX_ALPHA), 0)
    next_transmittance = (-alpha).multiply_add(transmittance, transmittance)
    is_active = next_transmittance > MIN_TRANSMITTANCE
    alpha = where(is_active, alpha, 0)
    return (
        alpha,
        alpha * transmittance,
        e,
        f,
        where(is_active, next_transmittance, -abs(transmittance)),
    )
