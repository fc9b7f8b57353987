"""The training and held-out views of pruning: photos, or teacher images for distillation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ..core.cameras import Camera, View
from ..core.errors import SplatsmithError
from ..core.gaussians import Gaussians
from ..core.settings import Settings
from ..raster import columns
from ..raster.devices import RasterDevice
from ..raster.model import Color, SplatModel, StepParameters
from ..training.evaluation import evaluate_views
from ..training.normalization import NormalizedSpace, compute_morton_order
from ..training.trainer import get_view_cameras
from . import view_sampling
from .teacher import TeacherViews

_TRAINING_VIEW_COUNT, _HELD_OUT_VIEW_COUNT = 300, 16
_MAX_SHOT_FRAME_COUNT = 1000  # Longer shots are subsampled evenly.
_PIXELS_PER_SPLAT = 10
_MIN_IMAGE_SIZE = 512
_CAMERA_JITTER_FRACTION = 0.004  # Of the median distance from the cameras to the splats.


@dataclass(frozen=True)
class DistillationViews:
    training_views: Sequence[View]
    held_out_views: Sequence[View]
    source: str  # "photos", "around", "inside" or "shot"
    candidate_rows: np.ndarray  # Indices of the splats that may be retained.

    @property
    def uses_photos(self) -> bool:
        return self.source == "photos"

    def _create_normalized_model(
        self, splats: Gaussians, device: RasterDevice
    ) -> tuple[SplatModel, list[View]]:
        """Return a model and the held-out views in normalised space.

        There, the near plane is independent of the scene's units.
        """
        space = NormalizedSpace.fit_to_cameras(get_view_cameras(self.held_out_views), splats.means)
        views = [
            replace(view, camera=space.normalize_camera(view.camera))
            for view in self.held_out_views
        ]
        return device.model_class.create_from_gaussians(space.normalize_gaussians(splats)), views

    def evaluate_held_out(self, splats: Gaussians, device: RasterDevice) -> np.ndarray:
        """Return PSNR and SSIM (views, backgrounds, 2) of the world-space `splats`."""
        return evaluate_views(*self._create_normalized_model(splats, device))

    def render_held_out(
        self, splats: Gaussians, view_index: int, background: Color, device: RasterDevice
    ) -> np.ndarray:
        """Render the world-space `splats` (H, W, 3) in a held-out view, over `background`."""
        model, views = self._create_normalized_model(splats, device)
        image = model.render_image(views[view_index].camera)
        composited: np.ndarray = image[..., :3] + (1 - image[..., 3:]) * background
        return composited


def _compute_visibility_mask(teacher_model: SplatModel, cameras: Sequence[Camera]) -> np.ndarray:
    """Return which splats (N,) contribute to a pixel of any of `cameras`.

    A step with zero learning rates accumulates VISIBLE_COUNT and changes no parameter.
    """
    for camera in cameras:
        blank_pixels = np.zeros((camera.height, camera.width, 4), np.uint8)
        teacher_model.train_step(View("", camera, blank_pixels), StepParameters())
    return teacher_model.read_column(columns.VISIBLE_COUNT) > 0


def _limit_camera_size(camera: Camera, max_size: int) -> Camera:
    factor = min(1, max_size / max(camera.width, camera.height))
    return camera.resize_viewport(
        *(max(1, round(size * factor)) for size in (camera.width, camera.height))
    )


def create_photo_views(
    splats: Gaussians, views: Sequence[View], held_out_views: Sequence[View]
) -> DistillationViews:
    sampled_means = splats.means[:: -(-len(splats) // 10_000)]
    if not any(camera.is_in_frustum(sampled_means).any() for camera in get_view_cameras(views)):
        raise SplatsmithError(
            f"None of the capture's {len(views):,} cameras sees the splats. Choose the capture "
            "that they were trained on, or prune without photos."
        )
    return DistillationViews(views, held_out_views, "photos", np.arange(len(splats)))


def create_teacher_views(
    splats: Gaussians,
    model_class: type[SplatModel],
    view_source: str | Sequence[Camera],
    final_count: int,
    settings: Settings,
    up: ArrayLike = (0, 0, 1),
) -> DistillationViews:
    """Return views rendered from the world-space `splats`, to distill them into `final_count`.

    `view_source` is "auto", "around", "inside", or the cameras of a shot. `up` only sets the
    cameras' roll: views are sampled from above and below alike.
    """
    rng, max_size = np.random.default_rng(settings.seed), settings.max_size
    # In normalised space, the near plane is independent of the splats' units.
    space = NormalizedSpace.fit_to_points(splats.means)
    order = compute_morton_order(space.normalize_points(splats.means))
    normalized_splats = space.normalize_gaussians(splats[order])
    teacher_model = model_class.create_from_gaussians(normalized_splats)
    if isinstance(view_source, str):
        sampler = view_sampling.ViewSampler(normalized_splats, model_class, up, rng)
        source = view_source
        if source == "auto":
            source = "inside" if sampler.is_interior_scene() else "around"
        image_size = min(
            max_size, max(_MIN_IMAGE_SIZE, round(math.sqrt(final_count * _PIXELS_PER_SPLAT)))
        )
        sample_views = (
            sampler.sample_interior_views if source == "inside" else sampler.sample_exterior_views
        )
        cameras = sample_views(_TRAINING_VIEW_COUNT + _HELD_OUT_VIEW_COUNT, image_size)
        held_out_cameras, cameras = cameras[:_HELD_OUT_VIEW_COUNT], cameras[_HELD_OUT_VIEW_COUNT:]
        rows = order
    else:
        source = "shot"
        sampled_cameras = view_source[:: -(-len(view_source) // _MAX_SHOT_FRAME_COUNT)]
        shot_cameras = [
            space.normalize_camera(_limit_camera_size(camera, max_size))
            for camera in sampled_cameras
        ]
        is_visible = _compute_visibility_mask(teacher_model, shot_cameras)
        if not is_visible.any():
            raise SplatsmithError(
                f"The camera sees none of the splats in {len(shot_cameras):,} frames. "
                "Aim it at them."
            )
        shot_space = NormalizedSpace.fit_to_cameras(
            shot_cameras, normalized_splats.means[is_visible]
        )
        position_sigma = _CAMERA_JITTER_FRACTION * shot_space.unit_length
        held_out_cameras = view_sampling.sample_jittered_views(
            shot_cameras, _HELD_OUT_VIEW_COUNT, position_sigma, rng
        )
        rows = order[is_visible]
        cameras = shot_cameras[:: -(-len(shot_cameras) // _TRAINING_VIEW_COUNT)]
        cameras += view_sampling.sample_jittered_views(
            shot_cameras, max(0, _TRAINING_VIEW_COUNT // 3 - len(cameras)), position_sigma, rng
        )
    held_out_views = TeacherViews(teacher_model, held_out_cameras, space)
    if not any(view.pixels[..., 3].any() for view in held_out_views):
        raise SplatsmithError(
            f"The {len(held_out_views)} held-out views see nothing: all {len(splats):,} splats "
            "are transparent or too small. Check their opacities and scales."
        )
    return DistillationViews(
        TeacherViews(teacher_model, cameras, space), held_out_views, source, np.sort(rows)
    )
