"""The CPU backend against the autograd reference, on degenerate inputs, and for determinism."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from synthetic_data import compute_psnr, create_orbit_cameras, create_random_gaussians
from training_fixtures import render_view

from splatsmith.core.cameras import View
from splatsmith.raster import columns, reference, selftest
from splatsmith.raster.cpu.model import CpuModel
from splatsmith.raster.model import StepParameters

UPDATE_STEP = StepParameters(
    mean_size_rate=0.05,
    mean_distance_rate=1e-3,
    rotation_rate=0.02,
    scale_rate=0.03,
    opacity_rate=0.1,
    admm_opacity_rate=0.3,
    sh_dc_rate=0.02,
    sh_rest_rate=0.005,
)


def create_noise_view(camera, **view_fields):
    pixels = np.random.default_rng(0).integers(0, 256, (camera.height, camera.width, 4), np.uint8)
    return View("noise", camera, pixels, **view_fields)


def compute_reference_psnr(splats, camera):
    image = CpuModel.create_from_gaussians(splats).render_image(camera)
    return compute_psnr(image, reference.render_image(splats, camera))


def test_images_gradients_and_statistics_match_reference_on_edge_cases():
    comparisons = selftest.check_edge_cases(CpuModel, reference.ReferenceModel)
    assert len(comparisons) >= 8
    assert [comparison for comparison in comparisons if not comparison.passed] == []


@pytest.mark.parametrize(("width", "height"), [(1, 1), (3, 70), (32, 32), (97, 33)])
@pytest.mark.parametrize("degree", [0, 2])
def test_rendering_matches_reference_for_any_size_and_degree(width, height, degree):
    splats = create_random_gaussians(37, degree)
    camera = create_orbit_cameras(3)[1].resize_viewport(width, height)
    assert compute_reference_psnr(splats, camera) > 80


def test_long_tile_list_is_sorted_by_depth():
    splats, camera = create_random_gaussians(1500, 0, size=0.05), create_orbit_cameras(3, 20, 16)[0]
    assert compute_reference_psnr(splats, camera) > 70


@pytest.mark.parametrize("downscale_factor", [1, 3])
def test_train_steps_with_mask_and_admm_penalty_match_reference(downscale_factor):
    splats = create_random_gaussians(30, size=0.2)
    cameras = create_orbit_cameras(2, 70, 50, distance=1.2)
    mask = np.full((50, 70), 255, np.uint8)
    mask[9:30, 21:42] = 0
    step = UPDATE_STEP._replace(
        downscale_factor=downscale_factor,
        background=(0.3, 0.1, 0.9),
        l2_weight=3.0,
        record_gradient_history=True,
    )
    results = []
    for model_class in (CpuModel, reference.ReferenceModel):
        model = model_class.create_from_gaussians(splats)
        model.write_columns(columns.ADMM_RHO, np.full((10, 1), 1e-3, np.float32), np.arange(10))
        metrics = [
            model.train_step(create_noise_view(camera, mask=mask), step) for camera in cameras
        ]
        metric_values = np.concatenate([np.hstack(step_metrics) for step_metrics in metrics])
        statistics = model.read_columns(columns.VISIBLE_COUNT, columns.STATISTIC_COUNT).T
        results.append((model.read_columns(0, columns.PARAMETER_COUNT), metric_values, *statistics))
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-4)


def test_sensitivity_is_squared_at_each_pixel():
    splat, camera = create_random_gaussians(1, 0, size=0.3), create_orbit_cameras(3)[0]
    model = CpuModel.create_from_gaussians(splat)
    black_pixels = np.zeros((camera.height, camera.width, 4), np.uint8)
    rendered_image = model.render_image(camera)[..., :3]
    model.train_step(
        View("black", camera, black_pixels),
        StepParameters(l1_weight=0.0, l2_weight=1.0, ssim_weight=0.0),
    )
    per_pixel_gradients = (2 * rendered_image**2).sum(axis=2) / rendered_image.size
    expected = np.square(per_pixel_gradients, dtype=float).sum()
    assert model.read_column(columns.SENSITIVITY)[0] == pytest.approx(expected, rel=1e-3)


def test_own_rendering_has_zero_error_and_unit_ssim_with_empty_tiles():
    splats = create_random_gaussians(20, size=0.02)
    camera = create_orbit_cameras(3, 300, 200, distance=9)[0]
    metrics = CpuModel.create_from_gaussians(splats).evaluate_view(render_view(splats, camera))
    assert metrics.l2_error < 1e-7
    assert metrics.ssim == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("model_class", [CpuModel, reference.ReferenceModel])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_evaluate_view_composites_both_images_over_background(model_class, has_alpha):
    splats = create_random_gaussians(20)
    camera = create_orbit_cameras(3)[0]
    background = (1.0, 0.5, 0.9)
    splats.sh[:5, 0] = 4  # Colours above 1, which are clamped after compositing.
    view = create_noise_view(camera)
    if not has_alpha:
        view.pixels[..., 3] = 255
    rendered, target = (
        image[..., :3] + (1 - image[..., 3:]) * background
        for image in (reference.render_image(splats, camera), view.pixels / 255)
    )
    expected = np.square(rendered.clip(max=1) - target).mean()
    metrics = model_class.create_from_gaussians(splats).evaluate_view(view, background)
    assert metrics.l2_error == pytest.approx(expected, rel=1e-4)


def test_non_finite_splats_are_culled_and_do_not_propagate():
    splats, camera = create_random_gaussians(40), create_orbit_cameras(3)[0]
    non_finite = splats[np.arange(40)]
    non_finite.means[0], non_finite.scales[1], non_finite.quats[2] = np.nan, np.inf, np.nan
    non_finite.sh[3, 5], non_finite.opacities[4] = np.inf, 0
    model = CpuModel.create_from_gaussians(non_finite)
    assert np.isfinite(model.render_image(camera)).all()
    model.train_step(create_noise_view(camera), UPDATE_STEP)
    assert np.isfinite(model.get_max_magnitudes()[4:]).all()


def test_empty_model_and_inactive_splats_render_nothing():
    splats, camera = create_random_gaussians(40), create_orbit_cameras(3)[0]
    assert not CpuModel.create_from_gaussians(splats[:0]).render_image(camera).any()
    model = CpuModel.create_from_gaussians(splats)
    model.active_count = 21
    np.testing.assert_array_equal(
        model.render_image(camera), CpuModel.create_from_gaussians(splats[:21]).render_image(camera)
    )
    before = model.get_gaussians()
    model.train_step(create_noise_view(camera), UPDATE_STEP)
    assert not model.read_column(columns.VISIBLE_COUNT)[21:].any()
    assert (model.get_gaussians().means != before.means).any()


def test_workspace_reallocation_and_image_resize_leave_no_stale_data():
    splats = create_random_gaussians(3000, 0, size=1.5)
    splats = replace(splats, opacities=splats.opacities * 0.02)
    large_camera = create_orbit_cameras(3, 260, 230)[0]
    small_camera = create_orbit_cameras(3, 50, 90)[1]
    model = CpuModel.create_from_gaussians(splats)
    model.train_step(create_noise_view(large_camera), StepParameters())
    assert model.evaluate_view(create_noise_view(small_camera))[:3] == pytest.approx(
        CpuModel.create_from_gaussians(splats).evaluate_view(create_noise_view(small_camera))[:3]
    )


def test_training_is_deterministic_for_any_thread_count():
    script = (
        "import hashlib; from training_fixtures import create_trainer, run_to_completion;"
        "splats = run_to_completion(create_trainer(steps=120));"
        "print(hashlib.sha1(b''.join(part.tobytes() for part in splats.arrays)).hexdigest())"
    )
    tests_directory = Path(__file__).parents[1]
    python_path = os.pathsep.join(map(str, (tests_directory, tests_directory.parent)))
    digests = {
        subprocess.check_output(
            [sys.executable, "-c", script],
            env=os.environ | {"NUMBA_NUM_THREADS": thread_count, "PYTHONPATH": python_path},
        )
        for thread_count in ("1", "5")
    }
    assert len(digests) == 1
