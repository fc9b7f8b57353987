"""GaussianSpa's ADMM round and each of its extensions."""

from dataclasses import replace

import numpy as np
import pytest
from synthetic_data import create_orbit_cameras, create_random_gaussians
from training_fixtures import (
    create_settings,
    create_trainer,
    get_training_scene,
    render_view,
    run_to_completion,
)

from splatsmith.raster import columns
from splatsmith.raster.cpu.model import CpuModel
from splatsmith.raster.model import StepParameters
from splatsmith.training import gaussianspa
from splatsmith.training.evaluation import evaluate_gaussians


def create_model_with_sensitivities(sensitivities):
    model = CpuModel.create_from_gaussians(create_random_gaussians(len(sensitivities)))
    model.write_columns(columns.SENSITIVITY, np.array(sensitivities, np.float32)[:, None])
    return model


def get_opacities(model):
    return columns.sigmoid(model.read_column(columns.LOGIT))


def test_budget_decays_from_initial_to_final_count():
    def compute_budgets(schedule):
        return [
            gaussianspa.compute_splat_budget(schedule, 1600, 100, progress)
            for progress in (0, 0.25, 0.5, 1)
        ]

    assert compute_budgets("geometric") == [1600, 800, 400, 100]
    assert compute_budgets("cosine") == [1600, 1380, 850, 100]
    assert compute_budgets("constant") == [100] * 4


def test_admm_round_matches_paper():
    model = CpuModel.create_from_gaussians(
        replace(create_random_gaussians(4), opacities=np.float32([0.9, 0.5, 0.4, 0.1]))
    )
    settings = create_settings(score="opacity", dormancy=False, penalty=6.0)
    gaussianspa.run_admm_round(model, 2, settings, 0, 1)
    np.testing.assert_allclose(model.read_column(columns.ADMM_DUAL), [0, 0, 0.4, 0.1], atol=1e-6)
    np.testing.assert_allclose(model.read_column(columns.ADMM_RHO), [0, 0, 3, 3])
    np.testing.assert_allclose(model.read_column(columns.ADMM_TARGET)[2:], [-0.4, -0.1], atol=1e-6)
    # A splat whose opacity resists the penalty re-enters the budget through its dual variable.
    gaussianspa.run_admm_round(model, 2, settings, 1, 1)
    assert (model.read_column(columns.ADMM_RHO) > 0).tolist() == [False, True, False, True]


def test_admm_penalty_applies_outside_frustum():
    model = create_model_with_sensitivities([1, 0] * 20)
    initial_opacities = get_opacities(model)
    gaussianspa.run_admm_round(model, 20, create_settings(dormancy=False), 0, 1)
    off_axis_camera = replace(create_orbit_cameras(3)[0], cx=9000.0)
    for _ in range(5):
        model.train_step(
            render_view(create_random_gaussians(1), off_axis_camera),
            StepParameters(opacity_rate=0.1, admm_opacity_rate=0.3),
        )
    np.testing.assert_array_equal(get_opacities(model)[::2], initial_opacities[::2])
    assert (get_opacities(model)[1::2] < initial_opacities[1::2]).all()


def test_zero_penalty_deletes_splats_immediately():
    model = create_model_with_sensitivities([3, 1, 2, 0])
    gaussianspa.run_admm_round(model, 2, create_settings(penalty=0.0), 0, 1)
    assert model.read_column(columns.SENSITIVITY).tolist() == [3, 2]


@pytest.mark.parametrize("score_type", ["sensitivity", "weight", "gradient"])
def test_occluded_opaque_splat_scores_below_visible_splats(score_type):
    splats, camera = create_random_gaussians(5, 0), create_orbit_cameras(3)[0]
    splats.means[:] = np.outer([0.3, 0.2, 0.1, 0.05, -0.3], camera.center)
    splats.scales[:4], splats.scales[4], splats.opacities[:] = 1, 0.02, [0.95, 0.99, 0.99, 0.99, 1]
    model = CpuModel.create_from_gaussians(splats)
    for _ in range(3):
        model.train_step(
            render_view(create_random_gaussians(9), camera),
            StepParameters(record_gradient_history=True),
        )
    rows = gaussianspa.select_retained_rows(model, 4, create_settings(score=score_type))
    assert rows.tolist() == [0, 1, 2, 3]
    assert 4 in gaussianspa.select_retained_rows(model, 4, create_settings(score="opacity"))


def test_gradient_score_prefers_low_variance():
    model = CpuModel.create_from_gaussians(
        replace(create_random_gaussians(2), opacities=np.float32([0.5, 0.5]))
    )
    model.write_columns(columns.GRADIENT_HISTORY, np.float32([[1] * 10, [1, -1] * 5]))
    constant_score, alternating_score = gaussianspa.compute_importance_scores(model, "gradient")
    assert constant_score > 2 * alternating_score


def test_dormant_splats_are_reactivated_and_can_reenter_budget():
    model, settings = create_model_with_sensitivities([1] * 200 + [0] * 50), create_settings()
    model.write_columns(columns.LOGIT, np.full((50, 1), -9, np.float32), np.arange(200, 250))
    gaussianspa.run_admm_round(model, 200, settings, 0, 1)
    assert (model.count, model.active_count) == (250, 205)
    assert (get_opacities(model)[200:205] > 1 / 255).all()
    model.write_columns(columns.SENSITIVITY, np.float32([[5]]), np.array([202]))
    gaussianspa.prune_to_count(model, 200, settings)
    assert model.read_column(columns.SENSITIVITY).max() == 5


def test_dormancy_reduces_active_splat_count():
    def count_pruning_splat_steps(dormancy):
        trainer, total = create_trainer(dormancy=dormancy, splats=80), 0
        while not trainer.is_done:
            trainer.run_step()
            total += trainer.get_status().count * (trainer.get_status().stage == "Pruning")
        return total

    assert count_pruning_splat_steps(True) < 0.7 * count_pruning_splat_steps(False)


def test_regions_retain_minimum_splat_count():
    splats = create_random_gaussians(2048, 0)
    is_distant = np.arange(2048) < 512
    splats.means[is_distant] = splats.means[is_distant] * 0.1 + 3
    model = CpuModel.create_from_gaussians(splats)
    model.write_columns(
        columns.SENSITIVITY, np.where(is_distant, 1e-6, 1).astype(np.float32)[:, None]
    )
    retained_rows = [
        gaussianspa.select_retained_rows(model, 400, create_settings(regions=is_enabled))
        for is_enabled in (False, True)
    ]
    assert [len(rows) for rows in retained_rows] == [400, 400]
    assert is_distant[retained_rows[0]].sum() == 0
    assert is_distant[retained_rows[1]].sum() >= 10


def record_step_parameters(monkeypatch, **overrides):
    steps, train_step = [], CpuModel.train_step

    def record_train_step(model, view, step_parameters):
        steps.append(step_parameters)
        return train_step(model, view, step_parameters)

    with monkeypatch.context() as patch:
        patch.setattr(CpuModel, "train_step", record_train_step)
        run_to_completion(create_trainer(steps=100, **overrides))
    return steps


def test_gentleness_and_colour_weight_apply_from_start_of_pruning(monkeypatch):
    default_steps = record_step_parameters(monkeypatch)
    overridden_steps = record_step_parameters(monkeypatch, gentleness=0.1, colour_weight=1.5)
    rates = [overridden_steps[i].scale_rate / default_steps[i].scale_rate for i in (10, 55, 99)]
    weights = [overridden_steps[i].l1_weight / default_steps[i].l1_weight for i in (10, 55, 99)]
    assert rates == pytest.approx([1, 0.1, 1])
    assert weights == pytest.approx([1, 1.5, 1.5])


@pytest.mark.parametrize(
    "overrides",
    [{"score": "opacity"}, {"score": "gradient"}, {"schedule": "constant"}, {"regions": True}],
)
def test_every_variant_reaches_final_count(overrides):
    result = run_to_completion(create_trainer(steps=300, **overrides))
    assert len(result) == 200
    assert evaluate_gaussians(result, get_training_scene()[2], "cpu").psnr > 24
