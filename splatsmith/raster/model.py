"""The backend interface: a table of splats on one device, rendering and a fused training step."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np

from ..core.cameras import Camera, View
from ..core.gaussians import Gaussians
from . import columns

# Indices of the kernels' sums over an image's pixels. Each colour sum has three elements.
L1_SUM, L2_SUM, RENDERED_COLOR_SUM, TARGET_COLOR_SUM, SSIM_LOSS_SUM = 0, 1, 2, 5, 8


Color = tuple[float, float, float]
BLACK: Color = (0.0, 0.0, 0.0)
WHITE: Color = (1.0, 1.0, 1.0)


class StepParameters(NamedTuple):
    """Parameters of one training step. The defaults compute the loss with learning rates of 0."""

    downscale_factor: int = 1  # Integer factor by which the view is downscaled.
    background: Color = BLACK
    exposure_gain: Color = (1.0, 1.0, 1.0)  # The view's exposure; multiplies splat colours.
    # Loss weights of the mean absolute error (L1), the mean squared error (L2) and 1 − SSIM.
    l1_weight: float = 0.8
    l2_weight: float = 0.0
    ssim_weight: float = 0.2
    # Adam's learning rates. Along each local axis, the mean's rate is mean_size_rate · scale +
    # mean_distance_rate · distance to the camera.
    mean_size_rate: float = 0.0
    mean_distance_rate: float = 0.0
    rotation_rate: float = 0.0
    scale_rate: float = 0.0
    opacity_rate: float = 0.0
    admm_opacity_rate: float = 0.0  # Replaces opacity_rate where ADMM_RHO > 0.
    sh_dc_rate: float = 0.0
    sh_rest_rate: float = 0.0
    # Scales below this fraction of the camera distance do not decrease.
    min_scale_ratio: float = 0.0
    beta1: float = 0.7
    beta2: float = 0.97
    record_gradient_history: bool = False  # Whether to update the GRADIENT_HISTORY columns.


class LossMetrics(NamedTuple):
    """Errors between the rendered and the target image, averaged over pixels and channels."""

    l1_error: float
    l2_error: float
    ssim: float
    rendered_mean_color: np.ndarray  # (3,)
    target_mean_color: np.ndarray  # (3,)
    gradient_norm: float

    @classmethod
    def create_from_means(cls, pixel_means: np.ndarray, gradient_norm: float) -> Self:
        """Create the metrics from a kernel's sums (see `L1_SUM`) divided by the pixel count."""
        l1_error, l2_error, ssim_loss = (pixel_means[[L1_SUM, L2_SUM, SSIM_LOSS_SUM]] / 3).tolist()
        mean_colors = (
            pixel_means[RENDERED_COLOR_SUM : RENDERED_COLOR_SUM + 3],
            pixel_means[TARGET_COLOR_SUM : TARGET_COLOR_SUM + 3],
        )
        return cls(l1_error, l2_error, 1 - ssim_loss, *mean_colors, gradient_norm)


def validate_view_shape(view: View) -> None:
    """Raise ValueError unless the arrays match the camera's size: kernels do not check bounds."""
    size = view.camera.height, view.camera.width
    if view.pixels.shape != (*size, 4) or (view.mask is not None and view.mask.shape != size):
        mask_shape = None if view.mask is None else view.mask.shape
        raise ValueError(
            f"View {view.name} has pixels.shape={view.pixels.shape} and mask.shape={mask_shape}, "
            f"which do not fit its camera with (height, width)={size}. Resize them to match."
        )


class SplatModel(ABC):
    """A table of splats (see `columns`) on one device."""

    oom_error_type: type[Exception] = MemoryError
    # Whether SENSITIVITY sums (α·∂L/∂α)² over pixels, or squares the sum of α·∂L/∂α over a view.
    has_per_pixel_sensitivity = True

    def __init__(self, count: int, degree: int, antialiased: bool) -> None:
        """Create a zero-filled table of `count` rows."""
        self.count = count
        self.active_count = count  # Rows from this index on are neither rendered nor updated.
        self.degree = degree  # Higher SH degrees are neither rendered nor updated.
        self.antialiased = antialiased

    @classmethod
    def create_from_gaussians(cls, gaussians: Gaussians) -> Self:
        model = cls(len(gaussians), gaussians.sh_degree, gaussians.antialiased)
        model._load_gaussians(gaussians)
        return model

    def _load_gaussians(self, gaussians: Gaussians) -> None:
        self.write_columns(0, columns.pack_gaussians(gaussians))

    def get_gaussians(self) -> Gaussians:
        rows = self.read_columns(0, columns.PARAMETER_COUNT)[: self.active_count]
        return columns.unpack_gaussians(rows, self.degree, self.antialiased)

    def read_column(self, column_index: int) -> np.ndarray:
        return self.read_columns(column_index, 1)[:, 0]

    @abstractmethod
    def get_max_magnitudes(self) -> np.ndarray:
        """Return each splat's largest absolute parameter (count,); NaN if any parameter is NaN."""

    @abstractmethod
    def read_columns(self, first_column: int, column_count: int) -> np.ndarray:
        """Return a copy (count, column_count) of consecutive columns."""

    @abstractmethod
    def write_columns(
        self, first_column: int, values: np.ndarray, rows: np.ndarray | None = None
    ) -> None:
        """Write `values` (N, column_count) from `first_column` on, to `rows` (N,) or all rows."""

    @abstractmethod
    def gather_rows(self, rows: np.ndarray) -> None:
        """Replace the table by its `rows`, which may repeat, and make all of them active."""

    @abstractmethod
    def render_image(self, camera: Camera) -> np.ndarray:
        """Render an RGBA image (H, W, 4) with premultiplied alpha."""

    @abstractmethod
    def evaluate_view(self, view: View, background: Color = BLACK) -> LossMetrics:
        """Return the errors of the rendering, clamped to 1, with both images over `background`."""

    @abstractmethod
    def train_step(self, view: View, step: StepParameters) -> LossMetrics:
        """Render `view`, backpropagate the loss and apply one Adam step to the visible splats."""
