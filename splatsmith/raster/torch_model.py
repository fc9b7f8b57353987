"""Base class of the backends that compute their gradients with torch autograd."""

import math
from abc import abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..core.cameras import Camera, View
from ..core.harmonics import count_coefficients
from . import columns
from .math import adam, ssim_loss
from .math.projection import CameraParameters
from .math.vectors import add_scaled_vector, cross
from .model import BLACK, Color, LossMetrics, SplatModel, StepParameters

SplatGeometry = tuple[Tensor, Tensor, Tensor, Tensor]  # means, quats, scales, opacities
# The blended features (H, W, D), alpha (H, W, 1), and a function that, after the backward pass,
# returns each splat's absolute screen gradient (N,) and sensitivity (N,).
BlendOutput = tuple[Tensor, Tensor, Callable[[], tuple[Tensor, Tensor]]]


def compute_mean_ssim(x: Tensor, y: Tensor) -> Tensor:
    """Return the mean SSIM of two images (3, H, W), with zero padding."""
    maps = torch.cat([x, y, x * x + y * y, x * y])[None]
    window = x.new_tensor(ssim_loss.SSIM_WINDOW).expand(12, 1, 1, -1)
    maps = functional.conv2d(maps, window, padding=(0, ssim_loss.SSIM_RADIUS), groups=12)
    maps = functional.conv2d(maps, window.mT, padding=(ssim_loss.SSIM_RADIUS, 0), groups=12)
    ssim_map: Tensor = ssim_loss.compute_ssim(*maps[0].chunk(4))[0]
    return ssim_map.mean()


class TorchModel(SplatModel):
    """Stores the table as a tensor (columns, splats). Subclasses evaluate SH and rasterise."""

    device: torch.device
    dtype = torch.float32
    oom_error_type = torch.OutOfMemoryError

    def __init__(self, count: int, degree: int, antialiased: bool) -> None:
        super().__init__(count, degree, antialiased)
        self._table = torch.zeros(columns.COLUMN_COUNT, count, dtype=self.dtype, device=self.device)

    @abstractmethod
    def _evaluate_sh(self, sh: Tensor, directions: Tensor) -> Tensor:
        """Return the colours (N, 3) of `sh` (N, K, 3) along unnormalised `directions` (N, 3)."""

    @abstractmethod
    def _rasterize_splats(
        self, geometry: SplatGeometry, features: Tensor, camera: Camera
    ) -> BlendOutput:
        """Alpha-composite the splats' `features` (N, D) front to back."""

    def _create_tensor(self, values: object) -> Tensor:
        return torch.tensor(values, device=self.device).to(self.dtype)

    def get_max_magnitudes(self) -> np.ndarray:
        return self._table[: columns.PARAMETER_COUNT].abs().amax(dim=0).cpu().numpy()

    def read_columns(self, first_column: int, column_count: int) -> np.ndarray:
        return (
            self._table[first_column : first_column + column_count].T.float().cpu().numpy().copy()
        )

    def write_columns(
        self, first_column: int, values: np.ndarray, rows: np.ndarray | None = None
    ) -> None:
        indices = slice(None) if rows is None else torch.tensor(rows, device=self.device)
        self._table[first_column : first_column + values.shape[1], indices] = self._create_tensor(
            values
        ).T

    def gather_rows(self, rows: np.ndarray) -> None:
        self._table = self._table[:, torch.tensor(rows, device=self.device)]
        self.count = self.active_count = len(rows)

    def _get_splat_tensors(self) -> list[Tensor]:
        """Return copies of the active means, unit quats, log scales, opacities and SH."""
        rows = self._table[:, : self.active_count].T
        sh_end = columns.SH + 3 * count_coefficients(self.degree)
        sh = torch.unflatten(rows[:, columns.SH : sh_end], 1, (-1, 3))
        quats = functional.normalize(rows[:, columns.QUAT : columns.LOG_SCALE], dim=1)
        log_scales = rows[:, columns.LOG_SCALE : columns.LOGIT]
        opacities = rows[:, columns.LOGIT].sigmoid()
        tensors = (rows[:, columns.MEAN : columns.QUAT], quats, log_scales, opacities, sh)
        return [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors]

    def _render_splats(
        self, splats: list[Tensor], camera: Camera, *extra_features: Tensor
    ) -> BlendOutput:
        means, quats, log_scales, opacities, sh = splats
        colors = self._evaluate_sh(sh, means - self._create_tensor(camera.center))
        geometry = (means, quats, log_scales.exp(), opacities)
        return self._rasterize_splats(geometry, torch.cat([colors, *extra_features], dim=1), camera)

    def render_image(self, camera: Camera) -> np.ndarray:
        color, alpha, _ = self._render_splats(self._get_splat_tensors(), camera)
        return torch.cat([color, alpha], dim=-1).float().cpu().numpy()

    def _compute_loss_terms(
        self,
        color: Tensor,
        alpha: Tensor,
        view: View,
        step: StepParameters,
        max_color: float = math.inf,
    ) -> Tensor:
        """Return (9,): L1 error, L2 error, SSIM, mean rendered RGB and mean target RGB."""

        def resample_image(pixels: np.ndarray) -> Tensor:
            return functional.avg_pool2d(
                self._create_tensor(pixels).permute(2, 0, 1) / 255, step.downscale_factor
            )

        background, target_rgba = self._create_tensor(step.background), resample_image(view.pixels)
        rendered = (
            color * self._create_tensor(step.exposure_gain) + (1 - alpha) * background
        ).permute(2, 0, 1)
        rendered = rendered.clamp(max=max_color)
        target = target_rgba[:3] + (1 - target_rgba[3]) * background[:, None, None]
        is_valid = (
            target_rgba[3:] >= 0
            if view.mask is None
            else resample_image(view.mask[..., None]) > 0.5
        )
        mean_colors = [(image * is_valid).mean(dim=(1, 2)) for image in (rendered, target)]
        rendered, target = (
            rendered.where(is_valid, rendered.detach()),
            target.where(is_valid, rendered.detach()),
        )
        error = rendered - target
        errors = [error.abs().mean(), error.square().mean(), compute_mean_ssim(rendered, target)]
        return torch.cat([torch.stack(errors), *mean_colors])

    @staticmethod
    def _create_loss_metrics(loss_terms: Tensor, gradient_norm: Tensor) -> LossMetrics:
        scalars = torch.cat([loss_terms.detach(), gradient_norm[None]]).cpu().numpy().astype(float)
        l1_error, l2_error, ssim, *colors, norm = scalars.tolist()
        rendered_mean_color, target_mean_color = np.reshape(colors, (2, 3))
        return LossMetrics(l1_error, l2_error, ssim, rendered_mean_color, target_mean_color, norm)

    def evaluate_view(self, view: View, background: Color = BLACK) -> LossMetrics:
        color, alpha, _ = self._render_splats(self._get_splat_tensors(), view.camera)
        loss_terms = self._compute_loss_terms(
            color, alpha, view, StepParameters(background=background), max_color=1.0
        )
        return self._create_loss_metrics(loss_terms, loss_terms.new_zeros(()))

    def train_step(self, view: View, step: StepParameters) -> LossMetrics:
        camera = Camera(
            view.camera.world_to_camera,
            *CameraParameters.create_from_camera(view.camera, step.downscale_factor)[2:],
        )
        # A zero feature channel leaves the image unchanged, and its gradient is the blending
        # weight.
        weight_probe = self._table.new_zeros(self.active_count, 1, requires_grad=True)
        splats = [tensor.requires_grad_() for tensor in self._get_splat_tensors()]
        blended, alpha, get_statistics = self._render_splats(splats, camera, weight_probe)
        loss_terms = self._compute_loss_terms(blended[..., :3], alpha, view, step)
        loss = loss_terms[:3] @ self._create_tensor(
            [step.l1_weight, step.l2_weight, -step.ssim_weight]
        )
        (loss + blended[..., 3].sum()).backward()  # type: ignore[no-untyped-call]
        *gradients, weights = [torch.as_tensor(tensor.grad) for tensor in (*splats, weight_probe)]
        with torch.no_grad():
            screen_gradients, sensitivities = get_statistics()
            statistics = (screen_gradients, weights[:, 0], sensitivities)
            norm = self._apply_adam_step(splats, gradients, statistics, camera, step)
        return self._create_loss_metrics(loss_terms, norm)

    def _apply_adam_step(
        self,
        splats: list[Tensor],
        gradients: list[Tensor],
        statistics: tuple[Tensor, Tensor, Tensor],
        camera: Camera,
        step: StepParameters,
    ) -> Tensor:
        """Apply one Adam step to the visible splats, and return the gradient's L2 norm.

        Autograd gives the gradient (g_w, g_v) of the unit quaternion q = (w, v), but Adam works in
        its tangent space. A small rotation θ about the splat's local axes gives q ⊗ (1, θ/2), so dw
        = −v·θ/2 and dv = (w·θ + v × θ)/2. With g_v·(v × θ) = θ·(g_v × v):

            ∂L/∂θ = (g_v × v + w·g_v − g_w·v) / 2
        """
        rows = self._table[:, : self.active_count]
        means, quats, *_ = splats
        grad_means, grad_quats, grad_log_scales, grad_opacities, grad_sh = gradients
        (w, *vector), (grad_w, *grad_vector) = quats.T, grad_quats.T / 2
        grad_rotations = add_scaled_vector(
            add_scaled_vector(cross(tuple(grad_vector), tuple(vector)), tuple(grad_vector), w),
            tuple(vector),
            -grad_w,
        )
        squared_norms = torch.stack(
            [*grad_means.T, *grad_rotations, *grad_log_scales.T, grad_opacities, *grad_sh[:, 0].T]
        )
        squared_norms = squared_norms.square().sum(dim=0)
        _, blend_weights, _ = statistics
        is_visible = (blend_weights > 0) & squared_norms.isfinite()

        bias_corrections = adam.update_bias_correction(rows, is_visible, step)
        distance = (means - self._create_tensor(camera.center)).norm(dim=1)
        adam.update_geometry(
            rows,
            (tuple(grad_means.T), grad_rotations, tuple(grad_log_scales.T)),
            distance,
            is_visible,
            bias_corrections,
            step,
        )
        adam.update_opacity(rows, grad_opacities, is_visible, bias_corrections, step)
        sh_rest_factors = torch.stack(
            adam.update_sh_dc(rows, tuple(grad_sh[:, 0].T), is_visible, bias_corrections, step),
            dim=1,
        )
        sh_rest_deltas = (grad_sh[:, 1:] * sh_rest_factors[:, None]).flatten(1).T
        rows[columns.SH + 3 : columns.SH + 3 + len(sh_rest_deltas)] += sh_rest_deltas.where(
            is_visible, 0
        )
        adam.accumulate_statistics(rows, statistics, grad_opacities, is_visible, step)
        return squared_norms.where(is_visible, 0).sum().sqrt()
