from dataclasses import replace

import numpy as np
import pytest
from synthetic_data import create_random_gaussians
from training_fixtures import (
    create_seed_points,
    create_settings,
    create_trainer,
    get_training_scene,
    render_view,
    run_to_completion,
)

from splatsmith import raster
from splatsmith.core.cameras import Camera
from splatsmith.core.errors import SplatsmithError
from splatsmith.raster.cpu.model import CpuModel
from splatsmith.training import presets
from splatsmith.training.evaluation import evaluate_gaussians
from splatsmith.training.normalization import NormalizedSpace
from splatsmith.training.trainer import Trainer

NO_POINTS = np.zeros((0, 3)), np.zeros((0, 3), np.uint8)


def compute_held_out_psnr(splats):
    return evaluate_gaussians(splats, get_training_scene()[2], "cpu").psnr


@pytest.fixture(scope="module")
def baseline_psnr():
    return compute_held_out_psnr(run_to_completion(create_trainer()))


def test_training_densifies_to_max_count_and_prunes_to_final_count():
    trainer, statuses = create_trainer(), []
    while not trainer.is_done:
        trainer.run_step()
        statuses.append(trainer.get_status())
    assert [*dict.fromkeys(status.stage for status in statuses)] == [
        "Training",
        "Pruning",
        "Fine-tuning",
    ]
    assert max(status.count for status in statuses) == 800
    assert np.all(np.diff([status.fraction for status in statuses]) > 0)
    assert statuses[-1].fraction == 1
    assert statuses[-1].loss < statuses[0].loss / 5
    result = trainer.get_gaussians()
    assert (len(result), result.sh_degree) == (200, 3)
    assert compute_held_out_psnr(result) > 30


@pytest.mark.parametrize(("steps", "splats"), [(1, 50), (3, 5000), (30, 1)])
def test_final_count_is_exact_for_short_runs(steps, splats):
    trainer = Trainer.create_from_points(
        create_settings(steps=steps, splats=splats), get_training_scene()[1], *create_seed_points()
    )
    assert len(run_to_completion(trainer)) == splats


def test_final_count_equals_max_count_without_pruning():
    trainer = Trainer.create_from_points(
        create_settings(steps=60, splats=900, prune=False, degree=1),
        get_training_scene()[1],
        *create_seed_points(),
    )
    result = run_to_completion(trainer)
    assert (len(result), result.sh_degree, trainer.get_status().stage) == (900, 1, "Training")


def test_training_is_invariant_to_units_and_origin(baseline_psnr):
    distant_space = NormalizedSpace(np.array([-3.0, 8.0, 1.0]), 1e-3)
    _, views, held_out_views = get_training_scene()
    views, held_out_views = (
        [replace(view, camera=distant_space.normalize_camera(view.camera)) for view in part]
        for part in (views, held_out_views)
    )
    points, colors = create_seed_points()
    trainer = Trainer.create_from_points(
        create_settings(), views, distant_space.normalize_points(points), colors, max_count=800
    )
    assert evaluate_gaussians(
        run_to_completion(trainer), held_out_views, "cpu"
    ).psnr == pytest.approx(baseline_psnr, abs=1.0)


def test_alpha_views_train_from_random_points_and_preserve_silhouette():
    _, views, held_out_views = get_training_scene(has_alpha=True)
    result = run_to_completion(Trainer.create_from_points(create_settings(), views, *NO_POINTS))
    assert evaluate_gaussians(result, held_out_views, "cpu").psnr > 28
    alpha = raster.render_image(result, held_out_views[0].camera, "cpu")[..., 3]
    assert np.abs(alpha - held_out_views[0].pixels[..., 3] / 255).mean() < 0.02


def test_psnr_is_minimum_over_black_and_white_backgrounds():
    ground_truth, _, held_out_views = get_training_scene()
    result = evaluate_gaussians(ground_truth, held_out_views, "cpu")
    assert result.psnr == result.psnr_over_white < 10 < 40 < result.psnr_over_black
    assert evaluate_gaussians(ground_truth, get_training_scene(has_alpha=True)[2], "cpu").psnr > 40


def test_dark_surfaces_are_opaque():
    points = np.random.default_rng(0).uniform((-2, -2, 0), (2, 2, 0), (1500, 3))
    cameras = [
        Camera.create_look_at((x, y, 2), (0, 0, 0), (0, 1, 0), 70, 64, 48)
        for x in (-0.5, 0, 0.5)
        for y in (-0.3, 0, 0.3)
    ]
    floor = replace(create_random_gaussians(1500, 0, size=0.3), means=points.astype(np.float32))
    floor.sh[points[:, 0] > 0] = -2  # A black half.
    views = [render_view(floor, camera) for camera in cameras]
    trainer = Trainer.create_from_points(
        create_settings(), views, points, np.full(points.shape, 128, np.uint8)
    )
    result = run_to_completion(trainer)
    assert trainer.notices == []
    assert raster.render_image(result, cameras[4], "cpu")[..., 3].min() > 0.9
    assert evaluate_gaussians(result, views, "cpu").psnr_over_white > 28


def test_black_backdrop_is_opaque_and_preserves_subject_psnr():
    trainer = create_trainer(splats=400)
    result = run_to_completion(trainer)
    assert "dark backdrop" in trainer.notices[0] and len(result) == 400
    assert (
        raster.render_image(result, get_training_scene()[2][0].camera, "cpu")[..., 3].min() > 0.98
    )
    assert compute_held_out_psnr(result) > 30


def test_fully_transparent_images_are_rejected():
    views = [
        replace(view, pixels=view.pixels * 0) for view in get_training_scene(has_alpha=True)[1]
    ]
    with pytest.raises(SplatsmithError, match="transparent"):
        Trainer.create_from_points(create_settings(), views, *NO_POINTS)


def test_masked_pixels_are_ignored(baseline_psnr):
    views, rng = [], np.random.default_rng(0)
    for view in get_training_scene()[1]:
        x, y = rng.integers(10, 30, 2)
        pixels, mask = view.pixels.copy(), np.full(view.pixels.shape[:2], 255, np.uint8)
        pixels[y : y + 16, x : x + 16], mask[y : y + 16, x : x + 16] = 255, 0
        views.append(replace(view, pixels=pixels, mask=mask))
    assert compute_held_out_psnr(run_to_completion(create_trainer(views))) > baseline_psnr - 2


def test_varying_exposure_and_white_balance_are_compensated(baseline_psnr):
    views, rng = [], np.random.default_rng(0)
    log_gains = rng.normal(0, 0.2, (35, 1)) + rng.normal(0, 0.07, (35, 3))
    for view, gain in zip(
        get_training_scene()[1], np.exp(log_gains - log_gains.mean(axis=0)), strict=True
    ):
        pixels = (view.pixels * (*gain, 1)).clip(0, 255).round().astype(np.uint8)
        views.append(replace(view, pixels=pixels))
    compensated, uncompensated = (
        compute_held_out_psnr(run_to_completion(create_trainer(views, exposure=is_enabled)))
        for is_enabled in (True, False)
    )
    assert compensated > uncompensated + 2
    assert compensated > baseline_psnr - 2


@pytest.mark.parametrize("checkpoint_step", [90, 260, 450])
def test_restored_run_equals_uninterrupted_run(checkpoint_step):
    uninterrupted, restored = create_trainer(), create_trainer()
    for _ in range(checkpoint_step):
        uninterrupted.run_step()
    restored.restore_state(uninterrupted.get_state())
    np.testing.assert_array_equal(
        run_to_completion(restored).sh, run_to_completion(uninterrupted).sh
    )


def test_finish_early_prunes_to_final_count_after_restore():
    trainer, restored = create_trainer(steps=5000), create_trainer(steps=5000)
    for _ in range(200):
        trainer.run_step()
    trainer.finish_early()
    restored.restore_state(trainer.get_state())
    result = run_to_completion(restored)
    assert (len(result), restored.get_status().step) == (200, 500)
    assert compute_held_out_psnr(result) > 27


def test_nan_and_diverged_splats_are_replaced(baseline_psnr):
    trainer = create_trainer()
    for _ in range(100):
        trainer.run_step()
    state = trainer.get_state()
    state["means"][:5, 0], state["sh"][5:9, 0, 0] = np.nan, 1e30
    trainer.restore_state(state)
    result = run_to_completion(trainer)
    assert len(result) == 200
    assert result.compute_finite_mask().all()
    assert compute_held_out_psnr(result) > baseline_psnr - 2
    assert any("NaN" in notice for notice in trainer.notices)


def test_out_of_memory_reduces_max_count_and_continues(monkeypatch):
    train_step = CpuModel.train_step

    def train_step_with_memory_limit(model, *arguments):
        if model.count > 2500:
            raise MemoryError
        return train_step(model, *arguments)

    monkeypatch.setattr(CpuModel, "train_step", train_step_with_memory_limit)
    trainer = Trainer.create_from_points(
        create_settings(steps=300), get_training_scene()[1], *create_seed_points(), max_count=4000
    )
    assert len(run_to_completion(trainer)) == 200
    assert trainer.schedule.max_count <= 2500
    assert "Out of memory" in trainer.notices[-1]


def test_continued_training_improves_psnr():
    pretrained = run_to_completion(create_trainer(steps=100))
    trainer = Trainer.create_from_gaussians(create_settings(), get_training_scene()[1], pretrained)
    assert compute_held_out_psnr(run_to_completion(trainer)) > compute_held_out_psnr(pretrained) + 1


def test_presets_scale_with_quality_device_and_capture():
    def create_schedule(preset="standard", is_gpu=False, size=64):
        views = [
            replace(view, pixels=np.full((size, size, 4), 255, np.uint8))
            for view in get_training_scene()[1]
        ]
        return presets.create_training_schedule(
            create_settings(preset=preset, steps=None, splats=None), views, is_gpu
        )

    assert (
        create_schedule("draft").step_count
        < create_schedule().step_count
        < create_schedule("best").step_count
    )
    assert create_schedule().final_count < create_schedule(is_gpu=True).final_count
    assert (
        create_schedule().final_count
        < create_schedule(size=256).final_count
        < create_schedule(size=256).max_count
    )


def test_sh_decay_applies_only_to_long_runs_with_few_views():
    def create_schedule(preset, view_count):
        settings = create_settings(preset=preset, steps=None)
        return presets.create_training_schedule(
            settings, get_training_scene()[1][:1] * view_count, False
        )

    assert create_schedule("best", 100).sh_rest_decay > 0
    assert (
        create_schedule("best", 300).sh_rest_decay
        == create_schedule("standard", 100).sh_rest_decay
        == 0
    )
    assert (
        create_schedule("standard", 10).step_count
        < create_schedule("best", 10).step_count
        < create_schedule("best", 100).step_count
    )

    def compute_sh_rest_std(decay):
        trainer = create_trainer()
        trainer.schedule = trainer.schedule.replace_fields(sh_rest_decay=decay)
        return run_to_completion(trainer).sh[:, 1:].std()

    assert compute_sh_rest_std(5e-3) < 0.8 * compute_sh_rest_std(0.0)
