"""View-dependent splat colour from spherical harmonics (SH), and its gradient."""

from ...core.harmonics import C0, C1, C2, C3, evaluate_sh_rest_basis
from ...core.raster_constants import SH_COLOR_OFFSET
from ..columns import SH
from .ops import Scalar, TableRows, Vector, maximum, sqrt
from .vectors import add_scaled_vector, dot, get_vector, scale_vector, set_vector


def _normalize_ray(ray: Vector) -> tuple[Vector, Scalar]:
    """Return the unit direction of `ray` and the reciprocal of its length."""
    inverse_length = 1 / sqrt(dot(ray, ray) + 1e-30)
    return scale_vector(ray, inverse_length), inverse_length


def evaluate_sh(rows: TableRows, ray: Vector, degree: int) -> Vector:
    """Return the RGB colour along the world-space `ray`, clamped at 0, using SH up to `degree`."""
    (x, y, z), _ = _normalize_ray(ray)
    basis = evaluate_sh_rest_basis(x, y, z)
    color = add_scaled_vector(
        (SH_COLOR_OFFSET, SH_COLOR_OFFSET, SH_COLOR_OFFSET), get_vector(rows, SH), C0
    )
    for k in range(15):
        if k < degree * (degree + 2):
            color = add_scaled_vector(color, get_vector(rows, SH + 3 + 3 * k), basis[k])
    return maximum(color[0], 0.0), maximum(color[1], 0.0), maximum(color[2], 0.0)


def _compute_basis_gradient(rows: TableRows, basis_index: int, grad_color: Vector) -> Scalar:
    """Return ∂L/∂Y_k = sh_k·∂L/∂colour for the basis function k = `basis_index`."""
    return dot(get_vector(rows, SH + 3 * basis_index), grad_color)


def compute_sh_mean_gradient(
    rows: TableRows, ray: Vector, degree: int, grad_color: Vector
) -> Vector:
    """Return the part of ∂L/∂mean (world space) that acts through the view direction.

    `grad_color` must be 0 in the channels that were clamped. With d = ray / |ray| and colour = 0.5
    + Σ_k Y_k(d)·sh_k, the chain rule gives

        g = ∂L/∂d = Σ_k (sh_k·∂L/∂colour)·∇Y_k(d)

    Each term below is the gradient of one polynomial of `evaluate_sh_rest_basis`. Because ray =
    mean − camera centre and ∂d/∂ray = (I − d·dᵀ) / |ray|:

        ∂L/∂mean = (g − (g·d)·d) / |ray|
    """
    direction, inverse_length = _normalize_ray(ray)
    x, y, z = direction
    xx, yy, zz, xy, xz, yz = x * x, y * y, z * z, x * y, x * z, y * z
    zero = 0 * x
    grad = (zero, zero, zero)
    if degree >= 1:
        grad = (
            _compute_basis_gradient(rows, 3, grad_color),
            _compute_basis_gradient(rows, 1, grad_color),
            -_compute_basis_gradient(rows, 2, grad_color),
        )
        grad = scale_vector(grad, -C1)
    if degree >= 2:
        grad = add_scaled_vector(
            grad, (y, x, zero), C2[0] * _compute_basis_gradient(rows, 4, grad_color)
        )
        grad = add_scaled_vector(
            grad, (zero, z, y), -C2[0] * _compute_basis_gradient(rows, 5, grad_color)
        )
        grad = add_scaled_vector(
            grad, (-x, -y, 2 * z), 2 * C2[1] * _compute_basis_gradient(rows, 6, grad_color)
        )
        grad = add_scaled_vector(
            grad, (z, zero, x), -C2[0] * _compute_basis_gradient(rows, 7, grad_color)
        )
        grad = add_scaled_vector(
            grad, (x, -y, zero), 2 * C2[2] * _compute_basis_gradient(rows, 8, grad_color)
        )
    if degree >= 3:
        grad = add_scaled_vector(
            grad, (2 * xy, xx - yy, zero), -3 * C3[0] * _compute_basis_gradient(rows, 9, grad_color)
        )
        grad = add_scaled_vector(
            grad, (yz, xz, xy), C3[1] * _compute_basis_gradient(rows, 10, grad_color)
        )
        grad = add_scaled_vector(
            grad,
            (-2 * xy, 4 * zz - xx - 3 * yy, 8 * yz),
            -C3[2] * _compute_basis_gradient(rows, 11, grad_color),
        )
        grad = add_scaled_vector(
            grad,
            (-2 * xz, -2 * yz, 2 * zz - xx - yy),
            3 * C3[3] * _compute_basis_gradient(rows, 12, grad_color),
        )
        grad = add_scaled_vector(
            grad,
            (4 * zz - 3 * xx - yy, -2 * xy, 8 * xz),
            -C3[2] * _compute_basis_gradient(rows, 13, grad_color),
        )
        grad = add_scaled_vector(
            grad, (2 * xz, -2 * yz, xx - yy), C3[4] * _compute_basis_gradient(rows, 14, grad_color)
        )
        grad = add_scaled_vector(
            grad,
            (xx - yy, -2 * xy, zero),
            -3 * C3[0] * _compute_basis_gradient(rows, 15, grad_color),
        )
    return scale_vector(add_scaled_vector(grad, direction, -dot(grad, direction)), inverse_length)


def update_sh_rest(rows: TableRows, ray: Vector, degree: int, color_delta: Vector) -> None:
    """Add Y_k(ray direction)·`color_delta` (RGB) to each SH coefficient of degree 1 to `degree`.

    ∂L/∂sh_k = Y_k·∂L/∂colour, so this is a gradient step if `color_delta` is ∂L/∂colour times the
    factors that `adam.update_sh_dc` returns.
    """
    (x, y, z), _ = _normalize_ray(ray)
    basis = evaluate_sh_rest_basis(x, y, z)
    for k in range(15):
        if k < degree * (degree + 2):
            set_vector(
                rows,
                SH + 3 + 3 * k,
                add_scaled_vector(get_vector(rows, SH + 3 + 3 * k), color_delta, basis[k]),
            )
