"""Per-pixel SSIM (Wang et al. 2004), with an 11 × 11 Gaussian window (σ = 1.5) and zero padding."""

import math

from .ops import Scalar, Vector

SSIM_RADIUS = 5
_GAUSSIAN_WEIGHTS = [
    math.exp(-(offset**2) / (2 * 1.5**2)) for offset in range(-SSIM_RADIUS, SSIM_RADIUS + 1)
]
SSIM_WINDOW = tuple(weight / sum(_GAUSSIAN_WEIGHTS) for weight in _GAUSSIAN_WEIGHTS)
_C1, _C2 = 0.01**2, 0.03**2


def compute_ssim(
    mean_x: Scalar, mean_y: Scalar, mean_squares: Scalar, mean_products: Scalar
) -> Vector:
    """Return SSIM and its derivatives by `mean_x`, `mean_squares` and `mean_products`.

    The arguments are the local means μx, μy, Q of x² + y², and P of x·y. Then S = a1·a2 / (b1·b2),
    with the luminance terms a1, b1 and the contrast-structure terms a2, b2:

        a1 = 2·μx·μy + C1          b1 = μx² + μy² + C1
        a2 = 2·(P − μx·μy) + C2    b2 = Q − μx² − μy² + C2

    By the quotient rule, with ∂a1/∂μx = −∂a2/∂μx = 2·μy and ∂b1/∂μx = −∂b2/∂μx = 2·μx:

        ∂S/∂μx = 2·(μy·(a2 − a1) − μx·S·(b2 − b1)) / (b1·b2)
        ∂S/∂Q  = −S / b2
        ∂S/∂P  = 2·a1 / (b1·b2)

    The window G is symmetric, so the blur is its own adjoint, and the gradient of ΣS at a pixel is

        ∂ΣS/∂x = G∗(∂S/∂μx) + 2·x·G∗(∂S/∂Q) + y·G∗(∂S/∂P)
    """
    a1, b1 = 2 * mean_x * mean_y + _C1, mean_x * mean_x + mean_y * mean_y + _C1
    a2 = 2 * (mean_products - mean_x * mean_y) + _C2
    b2 = mean_squares - mean_x * mean_x - mean_y * mean_y + _C2
    inverse_denominator = 1 / (b1 * b2)
    ssim = a1 * a2 * inverse_denominator
    grad_mean_x = 2 * inverse_denominator * (mean_y * (a2 - a1) - mean_x * ssim * (b2 - b1))
    return ssim, grad_mean_x, -ssim * inverse_denominator * b1, 2 * a1 * inverse_denominator
