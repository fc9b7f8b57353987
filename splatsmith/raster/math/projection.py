"""EWA projection of a 3D Gaussian to a screen-space ellipse, and its gradient.

Notation: W is the world-to-camera rotation, R the splat's rotation, s its scales, and a0, a1, a2
the rows of W·R. The camera-space mean is z·(u, v, 1), and (ũ, ṽ) is (u, v) clamped to the widened
frustum. The perspective Jacobian times W·R·diag(s) is the 2 × 3 matrix M with the rows

    X = (fx / z)·(a0 − ũ·a2) ⊙ s
    Y = (fy / z)·(a1 − ṽ·a2) ⊙ s

The screen covariance is Σ = M·Mᵀ + LOW_PASS_VARIANCE·I. Its inverse is factored as UᵀU with the
upper triangular U of `ProjectedSplat`, so a pixel offset d has whitened coordinates (e, f) = U·d.
"""

from typing import NamedTuple

from ...core.cameras import Camera
from ...core.raster_constants import JACOBIAN_MARGIN, LOW_PASS_VARIANCE, NEAR_PLANE
from ...core.rotations import compute_rotation_entries
from ..columns import LOG_SCALE, LOGIT, MEAN, QUAT
from .ops import Scalar, TableRows, Vector, exp, get_column, maximum, minimum, sqrt, where
from .vectors import (
    add_scaled_vector,
    cross,
    dot,
    get_vector,
    multiply_elementwise,
    multiply_matrix_vector,
    multiply_transposed_matrix_vector,
    scale_vector,
)

_EPSILON = 1e-20


class CameraParameters(NamedTuple):
    """A pinhole camera as plain numbers, for passing to kernels."""

    rotation: tuple[Vector, ...]  # World to camera, row-major.
    center: Vector
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int

    @classmethod
    def create_from_camera(cls, camera: Camera, downscale_factor: int = 1) -> "CameraParameters":
        """Convert `camera`. Downscaling drops the rows and columns that fill no whole pixel."""
        fx, fy, cx, cy = (
            float(v) / downscale_factor for v in (camera.fx, camera.fy, camera.cx, camera.cy)
        )
        rotation = tuple(map(tuple, camera.rotation.tolist()))
        center = tuple(camera.center.tolist())
        width = int(camera.width) // downscale_factor
        height = int(camera.height) // downscale_factor
        return cls(rotation, center, fx, fy, cx, cy, width, height)


class ProjectedSplat(NamedTuple):
    """A splat in screen space: α = opacity·exp(−(e² + f²)/2) at (dx, dy) pixels from (x, y).

    Here e = ex·dx + ey·dy and f = fy·dy, that is U = [[ex, ey], [0, fy]]. Unlike the usual conic,
    this triangular factor stays accurate in float32 for highly anisotropic splats.
    """

    x: Scalar
    y: Scalar
    ex: Scalar
    ey: Scalar
    fy: Scalar
    opacity: Scalar
    depth: Scalar
    variance_x: Scalar
    variance_y: Scalar
    # The remaining fields are saved for the backward pass.
    ray: Vector  # From the camera centre to the mean, in world space.
    direction: Vector  # (u, v) = (x/z, y/z)
    clamped_direction: Vector  # (ũ, ṽ)
    axes: tuple[Vector, ...]  # The rows of W·R.
    scales: Vector
    screen_axes_x: Vector  # X: the x components of the three scaled axes, in pixels.
    screen_axes_y: Vector  # Y: their y components.
    opacity_compensation: Scalar  # √(det(M·Mᵀ) / det Σ) with antialiasing, otherwise 1.


def get_unit_quat(rows: TableRows) -> Vector:
    w, vector = get_column(rows, QUAT), get_vector(rows, QUAT + 1)
    factor = 1 / sqrt(w * w + dot(vector, vector) + _EPSILON)
    return w * factor, vector[0] * factor, vector[1] * factor, vector[2] * factor


def compute_rotation_matrix(quat: Vector) -> tuple[Vector, ...]:
    a, b, c, d, e, f, g, h, i = compute_rotation_entries(quat[0], quat[1], quat[2], quat[3])
    return (a, b, c), (d, e, f), (g, h, i)


def get_scales(rows: TableRows) -> Vector:
    log_scales = get_vector(rows, LOG_SCALE)
    return exp(log_scales[0]), exp(log_scales[1]), exp(log_scales[2])


def get_opacity(rows: TableRows) -> Scalar:
    return 1 / (1 + exp(-get_column(rows, LOGIT)))


def compute_view_ray(rows: TableRows, camera: CameraParameters) -> Vector:
    return add_scaled_vector(get_vector(rows, MEAN), camera.center, -1.0)


def _clamp_to_frustum(
    direction: Scalar, focal_length: float, principal_point: float, image_size: int
) -> Scalar:
    margin = JACOBIAN_MARGIN * image_size
    low = (-margin - principal_point) / focal_length
    high = (image_size + margin - principal_point) / focal_length
    return minimum(maximum(direction, low), high)


def project_splat(rows: TableRows, camera: CameraParameters, antialiased: bool) -> ProjectedSplat:
    """Project the splats in `rows` to pixel coordinates. No splat is culled here."""
    ray = compute_view_ray(rows, camera)
    x, y, depth = multiply_matrix_vector(camera.rotation, ray)
    inverse_depth = 1 / maximum(depth, NEAR_PLANE)
    u, v = x * inverse_depth, y * inverse_depth
    clamped_u = _clamp_to_frustum(u, camera.fx, camera.cx, camera.width)
    clamped_v = _clamp_to_frustum(v, camera.fy, camera.cy, camera.height)

    rotation = compute_rotation_matrix(get_unit_quat(rows))
    axes = (
        multiply_transposed_matrix_vector(rotation, camera.rotation[0]),
        multiply_transposed_matrix_vector(rotation, camera.rotation[1]),
        multiply_transposed_matrix_vector(rotation, camera.rotation[2]),
    )
    scales = get_scales(rows)
    axes_x = multiply_elementwise(
        add_scaled_vector(axes[0], axes[2], -clamped_u),
        scale_vector(scales, camera.fx * inverse_depth),
    )
    axes_y = multiply_elementwise(
        add_scaled_vector(axes[1], axes[2], -clamped_v),
        scale_vector(scales, camera.fy * inverse_depth),
    )

    # det(M·Mᵀ) = |X × Y|², a sum of squares, which avoids catastrophic cancellation.
    normal = cross(axes_x, axes_y)
    unfiltered_determinant = dot(normal, normal)
    variance_x = dot(axes_x, axes_x) + LOW_PASS_VARIANCE
    variance_y = dot(axes_y, axes_y) + LOW_PASS_VARIANCE
    determinant = unfiltered_determinant + LOW_PASS_VARIANCE * (
        variance_x + variance_y - LOW_PASS_VARIANCE
    )
    ex = sqrt(variance_y / determinant)
    fy = 1 / sqrt(variance_y)
    ey = -ex * dot(axes_x, axes_y) * fy * fy
    opacity_compensation = sqrt(unfiltered_determinant / determinant) if antialiased else 1 + 0 * ex
    return ProjectedSplat(
        camera.fx * u + camera.cx,
        camera.fy * v + camera.cy,
        ex,
        ey,
        fy,
        get_opacity(rows) * opacity_compensation,
        depth,
        variance_x,
        variance_y,
        ray,
        (u, v),
        (clamped_u, clamped_v),
        axes,
        scales,
        axes_x,
        axes_y,
        opacity_compensation,
    )


def _compute_axes_gradients(
    projected: ProjectedSplat, moments: Vector, antialiased: bool
) -> tuple[Vector, ...]:
    """Return ∂L/∂X and ∂L/∂Y, the rows of ∂L/∂M.

    ln α = ln opacity − dᵀΣ⁻¹d / 2, so with w = (e, f) = U·d, ∂ln α/∂Σ = Uᵀ·w·wᵀ·U / 2. Weighting by
    p = ∂L/∂ln α, summing over pixels and applying Σ = M·Mᵀ + constant gives

        ∂L/∂M = Uᵀ·S·U·M,  where S = sum(p·w·wᵀ)

    Antialiasing adds (ln |n|² − ln det Σ) / 2 to ln α, with n = X × Y. The second term has the
    gradient −Σ⁻¹·M = −UᵀU·M, which subtracts sum(p) from the diagonal of S. The first adds
    sum(p)·(Y × n) / |n|² to ∂L/∂X and sum(p)·(n × X) / |n|² to ∂L/∂Y.
    """
    sum_p, _, _, sum_pee, sum_pef, sum_pff = moments
    if antialiased:
        sum_pee, sum_pff = sum_pee - sum_p, sum_pff - sum_p
    whitened_e = add_scaled_vector(
        scale_vector(projected.screen_axes_x, projected.ex), projected.screen_axes_y, projected.ey
    )
    whitened_f = scale_vector(projected.screen_axes_y, projected.fy)
    grad_e = add_scaled_vector(scale_vector(whitened_e, sum_pee), whitened_f, sum_pef)
    grad_f = add_scaled_vector(scale_vector(whitened_e, sum_pef), whitened_f, sum_pff)
    grad_axes_x = scale_vector(grad_e, projected.ex)
    grad_axes_y = add_scaled_vector(scale_vector(grad_e, projected.ey), grad_f, projected.fy)
    if antialiased:
        normal = cross(projected.screen_axes_x, projected.screen_axes_y)
        factor = sum_p / (dot(normal, normal) + _EPSILON)
        grad_axes_x = add_scaled_vector(grad_axes_x, cross(projected.screen_axes_y, normal), factor)
        grad_axes_y = add_scaled_vector(grad_axes_y, cross(normal, projected.screen_axes_x), factor)
    return grad_axes_x, grad_axes_y


def compute_projection_gradients(
    projected: ProjectedSplat, camera: CameraParameters, moments: Vector, antialiased: bool
) -> tuple[Vector, ...]:
    """Return the gradients of the mean (world space), the rotation (local axes) and the log scales.

    `moments` are the sums over pixels of p = α·∂L/∂α times 1, e, f, e², e·f and f². With gX and gY
    from `_compute_axes_gradients`:

    Log scales. X and Y are proportional to s, so ∂L/∂ln s = gX ⊙ X + gY ⊙ Y.

    Rotation. The rows rx = a0 − ũ·a2 and ry = a1 − ṽ·a2 have the gradients hx = (fx / z)·gX ⊙ s and
    hy = (fy / z)·gY ⊙ s. A small rotation θ about the local axes, R·(I + [θ]×), adds r × θ to each
    row r, so ∂L/∂θ = hx × rx + hy × ry.

    Mean. The offset d decreases as the screen position (fx·u + cx, fy·v + cy) increases, so that
    position has the gradient Uᵀ·(sum(p·e), sum(p·f)). An unclamped u also acts through rx, which
    adds −hx·a2 to ∂L/∂u; likewise v. As u, v, X and Y are all proportional to 1/z:

        ∂L/∂ln z = −(u·∂L/∂u + v·∂L/∂v + gX·X + gY·Y)
        ∂L/∂mean = Wᵀ·(∂L/∂u, ∂L/∂v, ∂L/∂ln z) / z
    """
    grad_axes_x, grad_axes_y = _compute_axes_gradients(projected, moments, antialiased)
    grad_log_scales = add_scaled_vector(
        multiply_elementwise(grad_axes_x, projected.screen_axes_x),
        multiply_elementwise(grad_axes_y, projected.screen_axes_y),
        1.0,
    )

    inverse_depth = 1 / maximum(projected.depth, NEAR_PLANE)
    u, v = projected.direction
    clamped_u, clamped_v = projected.clamped_direction
    axes = projected.axes
    grad_row_x = multiply_elementwise(
        grad_axes_x, scale_vector(projected.scales, camera.fx * inverse_depth)
    )
    grad_row_y = multiply_elementwise(
        grad_axes_y, scale_vector(projected.scales, camera.fy * inverse_depth)
    )
    grad_rotation = add_scaled_vector(
        cross(grad_row_x, add_scaled_vector(axes[0], axes[2], -clamped_u)),
        cross(grad_row_y, add_scaled_vector(axes[1], axes[2], -clamped_v)),
        1.0,
    )

    _, sum_pe, sum_pf, _, _, _ = moments
    grad_u = camera.fx * projected.ex * sum_pe - where(
        u == clamped_u, dot(grad_row_x, axes[2]), 0.0
    )
    grad_v = camera.fy * (projected.ey * sum_pe + projected.fy * sum_pf)
    grad_v = grad_v - where(v == clamped_v, dot(grad_row_y, axes[2]), 0.0)
    grad_log_depth = -(
        grad_u * u + grad_v * v + grad_log_scales[0] + grad_log_scales[1] + grad_log_scales[2]
    )
    grad_mean = multiply_transposed_matrix_vector(
        camera.rotation, scale_vector((grad_u, grad_v, grad_log_depth), inverse_depth)
    )
    return grad_mean, grad_rotation, grad_log_scales
