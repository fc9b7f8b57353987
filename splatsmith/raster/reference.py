"""The reference rasteriser: evaluates every splat at every pixel, in torch.

It defines the expected image and, through autograd, the expected gradients of every backend.
"""

import numpy as np
import torch
from torch import Tensor

from ..core import raster_constants
from ..core.cameras import Camera
from ..core.gaussians import Gaussians
from ..core.harmonics import C0, evaluate_sh_rest_basis
from ..core.rotations import compute_rotation_entries
from .torch_model import BlendOutput, SplatGeometry, TorchModel


def project_splats(
    means: Tensor, quats: Tensor, scales: Tensor, camera: Camera, orthographic: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """Return pixel-space means (N, 2), unfiltered covariances (N, 2, 2) and depths (N,).

    The covariances exclude the low-pass filter. With `orthographic`, the focal lengths are in
    pixels per world unit.
    """
    world_to_camera = means.new_tensor(camera.world_to_camera)
    focal_lengths = means.new_tensor([camera.fx, camera.fy])
    principal_point = means.new_tensor([camera.cx, camera.cy])
    image_size = means.new_tensor([camera.width, camera.height])

    camera_means = means @ world_to_camera[:3, :3].T + world_to_camera[:3, 3]
    depths = camera_means[:, 2]
    divisor = (
        torch.ones_like(camera_means[:, 2:])
        if orthographic
        else camera_means[:, 2:].clamp(raster_constants.NEAR_PLANE)
    )
    direction = camera_means[:, :2] / divisor
    margin = raster_constants.JACOBIAN_MARGIN * image_size
    clamped_direction = direction.clamp(
        (-margin - principal_point) / focal_lengths,
        (image_size + margin - principal_point) / focal_lengths,
    )
    jacobian = torch.cat(
        [
            torch.diag_embed(focal_lengths / divisor),
            (-focal_lengths * clamped_direction / divisor)[..., None],
        ],
        dim=2,
    )
    if orthographic:
        jacobian = jacobian * means.new_tensor([1, 1, 0])

    unit_quats = torch.nn.functional.normalize(quats, dim=1)
    rotations = torch.stack(compute_rotation_entries(*unit_quats.T), dim=1).reshape(-1, 3, 3)
    axes = jacobian @ world_to_camera[:3, :3] @ (rotations * scales[:, None, :])
    return direction * focal_lengths + principal_point, axes @ axes.mT, depths


def evaluate_sh(sh: Tensor, directions: Tensor) -> Tensor:
    """Return the colours (N, 3) of `sh` (N, K, 3) along unnormalised `directions` (N, 3)."""
    basis = torch.stack(
        evaluate_sh_rest_basis(*torch.nn.functional.normalize(directions, dim=1).T), dim=1
    )
    sh_rest_color = (basis[:, : sh.shape[1] - 1, None] * sh[:, 1:]).sum(dim=1)
    return (C0 * sh[:, 0] + sh_rest_color + raster_constants.SH_COLOR_OFFSET).clamp(min=0)


def rasterize_splats(
    geometry: SplatGeometry,
    features: Tensor,
    camera: Camera,
    antialiased: bool = False,
    orthographic: bool = False,
) -> BlendOutput:
    """Alpha-composite the splats' `features` (N, D) front to back."""
    means, quats, scales, opacities = geometry
    centers, unfiltered_covariances, depths = project_splats(
        means, quats, scales, camera, orthographic
    )
    covariances = unfiltered_covariances + raster_constants.LOW_PASS_VARIANCE * torch.eye(
        2, dtype=unfiltered_covariances.dtype
    )
    if antialiased:
        opacities = (
            opacities * (unfiltered_covariances.det() / covariances.det()).clamp(min=1e-20).sqrt()
        )
    conics = covariances.inverse()

    rows, columns = torch.arange(camera.height) + 0.5, torch.arange(camera.width) + 0.5
    pixels = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1).to(means.dtype)
    blended = means.new_zeros(camera.height, camera.width, features.shape[1])
    transmittance = means.new_ones(camera.height, camera.width)
    is_terminated = torch.zeros_like(transmittance, dtype=torch.bool)
    retained_tensors = []  # For each splat: its index, the pixel offsets, and the unclamped α.
    for splat in torch.argsort(depths, stable=True):
        offsets = pixels - centers[splat]
        squared_distance = (offsets @ conics[splat] * offsets).sum(dim=-1)
        alpha = opacities[splat] * torch.exp(-squared_distance / 2)
        if alpha.requires_grad:
            offsets.retain_grad()
            alpha.retain_grad()
            retained_tensors.append((splat, offsets, alpha))
        alpha = alpha.clamp(max=raster_constants.MAX_ALPHA)
        alpha = alpha * (
            (alpha >= raster_constants.MIN_ALPHA) & (depths[splat] >= raster_constants.NEAR_PLANE)
        )
        is_terminated = is_terminated | (
            transmittance * (1 - alpha) <= raster_constants.MIN_TRANSMITTANCE
        )
        weight = alpha * transmittance * ~is_terminated
        blended = blended + weight[..., None] * features[splat]
        transmittance = transmittance - weight

    def get_statistics() -> tuple[Tensor, Tensor]:
        screen_gradients, sensitivities = means.new_zeros(2, len(means))
        for splat, offsets, alpha in retained_tensors:
            screen_gradients[splat] = torch.as_tensor(offsets.grad).abs().sum()
            sensitivities[splat] = (alpha * torch.as_tensor(alpha.grad)).square().sum()
        return screen_gradients, sensitivities

    return blended, 1 - transmittance[..., None], get_statistics


def render_image(gaussians: Gaussians, camera: Camera, orthographic: bool = False) -> np.ndarray:
    """Render an RGBA image (H, W, 4) with premultiplied alpha, in float64."""
    arrays = (gaussians.means, gaussians.quats, gaussians.scales, gaussians.opacities, gaussians.sh)
    means, quats, scales, opacities, sh = (torch.tensor(p, dtype=torch.float64) for p in arrays)
    rgb = evaluate_sh(sh, means - means.new_tensor(camera.center))
    geometry_tensors = (means, quats, scales, opacities)
    color, alpha, _ = rasterize_splats(
        geometry_tensors, rgb, camera, gaussians.antialiased, orthographic
    )
    return torch.cat([color, alpha], dim=-1).numpy()


class ReferenceModel(TorchModel):
    """A float64 backend on the reference rasteriser, for testing other backends' training steps."""

    device = torch.device("cpu")
    dtype = torch.float64

    def _evaluate_sh(self, sh: Tensor, directions: Tensor) -> Tensor:
        return evaluate_sh(sh, directions)

    def _rasterize_splats(
        self, geometry: SplatGeometry, features: Tensor, camera: Camera
    ) -> BlendOutput:
        return rasterize_splats(geometry, features, camera, self.antialiased)
