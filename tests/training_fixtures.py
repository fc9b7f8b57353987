"""A small synthetic scene and its views, for the training and pruning tests."""

from dataclasses import replace
from functools import cache

import numpy as np
from synthetic_data import create_orbit_cameras, create_random_gaussians

from splatsmith import raster
from splatsmith.core.cameras import View
from splatsmith.core.settings import Settings
from splatsmith.pruning.teacher import quantize_to_uint8
from splatsmith.training.trainer import Trainer


def render_view(splats, camera, has_alpha=False):
    pixels = quantize_to_uint8(raster.render_image(splats, camera, "cpu"))
    if not has_alpha:
        pixels[..., 3] = 255
    return View("synthetic", camera, pixels, has_alpha)


@cache
def get_training_scene(has_alpha=False):
    """Return the ground-truth splats, their training views and their held-out views."""
    ground_truth = create_random_gaussians(150, degree=1, size=0.15)
    ground_truth = replace(ground_truth, opacities=ground_truth.opacities**0.3)
    views = [render_view(ground_truth, camera, has_alpha) for camera in create_orbit_cameras(40)]
    return ground_truth, [view for index, view in enumerate(views) if index % 8], views[::8]


def create_seed_points():
    points = np.random.default_rng(1).uniform(-0.5, 0.5, (600, 3))
    return points, np.full(points.shape, 128, np.uint8)


def create_settings(**overrides):
    return Settings(**{"steps": 500, "splats": 200, "device": "cpu"} | overrides)


def create_trainer(views=None, **overrides):
    return Trainer.create_from_points(
        create_settings(**overrides),
        views or get_training_scene()[1],
        *create_seed_points(),
        max_count=800,
    )


def run_to_completion(optimizer):
    while not optimizer.is_done:
        optimizer.run_step()
    return optimizer.get_gaussians()
