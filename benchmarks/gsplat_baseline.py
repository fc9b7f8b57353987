"""The baseline of gpu.py: gsplat's rasteriser and default strategy, with torch's Adam."""

from collections.abc import Sequence

import gsplat
import numpy as np
import torch
from gsplat.strategy.ops import reset_opa

from splatsmith.core.cameras import View
from splatsmith.core.gaussians import Gaussians
from splatsmith.raster import columns
from splatsmith.raster.torch_model import compute_mean_ssim

LEARNING_RATES = {
    "means": 1.6e-4,
    "scales": 5e-3,
    "quats": 1e-3,
    "opacities": 5e-2,
    "sh0": 2.5e-3,
    "shN": 2.5e-3 / 20,
}


class GsplatBaselineTrainer:
    def __init__(
        self, initial_gaussians: Gaussians, views: Sequence[View], step_count: int, device: str
    ) -> None:
        def convert_to_tensor(values: object) -> torch.Tensor:
            return torch.tensor(np.asarray(values), dtype=torch.float32, device=device)

        sh = np.zeros((len(initial_gaussians), 16, 3), np.float32)
        sh[:, : initial_gaussians.sh.shape[1]] = initial_gaussians.sh
        logits = columns.logit(initial_gaussians.opacities)
        initial_values = (
            initial_gaussians.means,
            np.log(initial_gaussians.scales),
            initial_gaussians.quats,
            logits,
            sh[:, :1],
            sh[:, 1:],
        )
        self.splats = torch.nn.ParameterDict(
            dict(zip(LEARNING_RATES, map(convert_to_tensor, initial_values), strict=True))
        )
        camera_centers = np.array([view.camera.center for view in views])
        scene_scale = 1.1 * float(
            np.linalg.norm(camera_centers - camera_centers.mean(axis=0), axis=1).max()
        )
        self.optimizers = {
            name: torch.optim.Adam([self.splats[name]], rate, eps=1e-15)
            for name, rate in (
                LEARNING_RATES | {"means": LEARNING_RATES["means"] * scene_scale}
            ).items()
        }
        self.means_lr_decay = 0.01 ** (1 / step_count)
        self.strategy = gsplat.DefaultStrategy(refine_stop_iter=step_count // 2)
        self.strategy.check_sanity(self.splats, self.optimizers)
        self.strategy_state = self.strategy.initialize_state(scene_scale)
        self.target_images = [torch.tensor(view.pixels, device=device) for view in views]
        cameras = [view.camera for view in views]
        self.view_matrices = convert_to_tensor([camera.world_to_camera for camera in cameras])
        self.intrinsics = convert_to_tensor(
            [[[c.fx, 0, c.cx], [0, c.fy, c.cy], [0, 0, 1]] for c in cameras]
        )
        self.step_index = 0
        self._rng = np.random.default_rng(0)

    def run_step(self, degree: int | None = None, ssim_weight: float = 0.2) -> None:
        splats = self.splats
        step = self.step_index
        view_index = int(self._rng.integers(len(self.target_images)))
        target_image = self.target_images[view_index][..., :3] / 255
        rendered_images, _, info = gsplat.rasterization(
            splats["means"],
            splats["quats"],
            splats["scales"].exp(),
            splats["opacities"].sigmoid(),
            torch.cat([splats["sh0"], splats["shN"]], dim=1),
            self.view_matrices[view_index : view_index + 1],
            self.intrinsics[view_index : view_index + 1],
            width=target_image.shape[1],
            height=target_image.shape[0],
            sh_degree=min(step // 1000, 3) if degree is None else degree,
            packed=False,
        )
        strategy_arguments = (splats, self.optimizers, self.strategy_state, step, info)
        self.strategy.step_pre_backward(*strategy_arguments)
        loss = (1 - ssim_weight) * (rendered_images[0] - target_image).abs().mean()
        if ssim_weight:
            images = (image.permute(2, 0, 1) for image in (rendered_images[0], target_image))
            loss = loss + ssim_weight * (1 - compute_mean_ssim(*images))
        loss.backward()
        for optimizer in self.optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        self.optimizers["means"].param_groups[0]["lr"] *= self.means_lr_decay
        self.strategy.step_post_backward(*strategy_arguments, packed=False)
        # DefaultStrategy never resets the opacities, because its condition uses & instead of `and`.
        if 0 < step < self.strategy.refine_stop_iter and step % self.strategy.reset_every == 0:
            reset_opa(splats, self.optimizers, self.strategy_state, 2 * self.strategy.prune_opa)
        self.step_index += 1

    def get_gaussians(self) -> Gaussians:
        arrays = {name: parameter.detach().cpu().numpy() for name, parameter in self.splats.items()}
        return Gaussians(
            arrays["means"],
            arrays["quats"],
            np.exp(arrays["scales"]),
            columns.sigmoid(arrays["opacities"]),
            np.concatenate([arrays["sh0"], arrays["shN"]], axis=1),
        )
