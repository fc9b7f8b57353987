"""The backend that rasterises with gsplat's CUDA kernels."""

import math

import gsplat
import torch
from torch import Tensor

from ...core import raster_constants
from ...core.cameras import Camera
from ..torch_model import BlendOutput, SplatGeometry, TorchModel


class GsplatModel(TorchModel):
    device = torch.device("cuda")
    has_per_pixel_sensitivity = False  # gsplat exposes only gradients summed over pixels.

    def _evaluate_sh(self, sh: Tensor, directions: Tensor) -> Tensor:
        colors: Tensor = gsplat.spherical_harmonics(math.isqrt(sh.shape[1]) - 1, directions, sh)
        return (colors + raster_constants.SH_COLOR_OFFSET).clamp(min=0)

    def _rasterize_splats(
        self, geometry: SplatGeometry, features: Tensor, camera: Camera
    ) -> BlendOutput:
        intrinsics = [[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]
        blended, alpha, meta = gsplat.rasterization(
            *geometry,
            colors=features,
            viewmats=self._create_tensor(camera.world_to_camera)[None],
            Ks=self._create_tensor(intrinsics)[None],
            width=camera.width,
            height=camera.height,
            near_plane=raster_constants.NEAR_PLANE,
            eps2d=raster_constants.LOW_PASS_VARIANCE,
            packed=False,
            absgrad=features.requires_grad,
            rasterize_mode="antialiased" if self.antialiased else "classic",
        )

        def get_statistics() -> tuple[Tensor, Tensor]:
            *_, opacities = geometry
            sensitivities = (opacities * torch.as_tensor(opacities.grad)).square()
            return meta["means2d"].absgrad[0].sum(dim=1), sensitivities

        return blended[0], alpha[0], get_statistics
