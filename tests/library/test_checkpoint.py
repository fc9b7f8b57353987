"""The checkpoint format, and its migration from version 1."""

from dataclasses import astuple

import numpy as np
import pytest
from synthetic_data import create_random_gaussians
from training_fixtures import create_trainer, run_to_completion

from splatsmith.core.errors import SplatsmithError
from splatsmith.raster import columns
from splatsmith.raster.cpu.model import CpuModel
from splatsmith.training import checkpoint
from splatsmith.training.schedule import TrainingSchedule

# The table of version 1, in column order.
V1_COLUMN_COUNTS = {
    "means": 3,
    "quats": 4,
    "log_scales": 3,
    "opacity_logits": 1,
    "sh": 48,
    "adam_first_moments": 13,
    "adam_second_moments": 13,
    "adam_first_moment_biases": 1,
    "adam_second_moment_biases": 1,
    "admm_rhos": 1,
    "admm_targets": 1,
    "admm_duals": 1,
    "priorities": 1,
    "visible_counts": 1,
    "screen_gradients": 1,
    "blend_weights": 1,
    "sensitivities": 1,
    "gradient_history": 10,
}
V1_SCHEDULE_FIELDS = """
    steps dense final pace shrink full_size_from full_degree_from expose_from grow_until prune_from
    prune_until settle_from grow_every prune_every harmonics_rate harmonics_decay structure squared
    squared_at_last
"""


def convert_to_version_1(state):
    """Return a trainer's checkpoint as Splatsmith 0.1.0 wrote it."""
    values = state["schedule"].item()
    fields = list(zip(V1_SCHEDULE_FIELDS.split(), map(type, values), strict=True))
    counters = ("step_index", "count_before_pruning", "active_count", "sh_degree")
    metrics = ("smoothed_psnr", "smoothed_loss", "smoothed_gradient_norm")
    return {
        "table": np.hstack([state[name].reshape(-1, n) for name, n in V1_COLUMN_COUNTS.items()]),
        "numbers": np.array([state[name] for name in counters]),
        "plan": np.array(values, fields),
        "exposure": state["exposure_log_gains"],
        "figures": np.array([state[name] for name in metrics]),
    }


def test_model_round_trip_preserves_every_column():
    table = np.random.default_rng(0).random((21, columns.COLUMN_COUNT), np.float32)
    source, restored = CpuModel(21, 2, False), CpuModel(21, 2, False)
    source.write_columns(0, table)
    source.active_count = 17
    checkpoint.restore_model(checkpoint.export_model(source), restored)
    np.testing.assert_array_equal(restored.read_columns(0, columns.COLUMN_COUNT), table)
    assert restored.active_count == 17


@pytest.mark.parametrize("sh_degree", range(4))
def test_gaussians_round_trip_preserves_sh_degree(sh_degree):
    expected = create_random_gaussians(5, sh_degree)
    actual = checkpoint.restore_gaussians(checkpoint.export_gaussians(expected, "a_"), "a_", True)
    assert actual.antialiased
    for actual_array, expected_array in zip(actual.arrays, expected.arrays, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, atol=1e-6, strict=True)


def test_version_1_trainer_state_migrates_to_current_arrays():
    trainer = create_trainer(steps=100)
    for _ in range(55):
        trainer.run_step()
    expected = trainer.get_state() | {"backdrop_count": np.array(0)}
    actual = checkpoint.migrate_checkpoint(convert_to_version_1(expected))
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, err_msg=name, strict=True)
    restored_schedule = TrainingSchedule.create_from_record(actual["schedule"])
    assert astuple(restored_schedule) == astuple(trainer.schedule)
    assert checkpoint.migrate_checkpoint(actual) is actual


def test_version_1_search_and_level_arrays_are_migrated():
    table = np.arange(2 * 23, dtype=np.float32).reshape(2, 23)  # SH degree 1.
    state = checkpoint.migrate_checkpoint(
        {
            "search_splats": table,
            "search_protected": np.array([True, False]),
            "search_bounds": np.array([[900, 33.5], [300, 29.0]]),
            "search_numbers": np.array([2, 8, 1]),
            "level_0": table + 100,
            "level_numbers": np.array([1, 0]),
            "job_finishing": np.array(True),
        }
    )
    assert {name: array.item() for name, array in state.items() if array.ndim == 0} == {
        "checkpoint_version": 2,
        "backdrop_count": 0,
        "search_passing_count": 900,
        "search_passing_psnr": 33.5,
        "search_failing_count": 300,
        "search_failing_psnr": 29.0,
        "search_trial_count": 2,
        "search_trial_limit": 8,
        "lod_completed_count": 1,
        "lod_is_finishing_early": 0,
        "job_finishing": True,
    }
    assert state["search_protected_mask"].tolist() == [True, False]
    assert state["search_opacity_logits"].tolist() == [10, 33]
    assert state["level_0_means"].tolist() == [[100, 101, 102], [123, 124, 125]]
    np.testing.assert_array_equal(state["search_sh"], table[:, 11:].reshape(2, 4, 3))


def test_version_1_run_with_backdrop_ends_at_requested_count():
    source, restored = create_trainer(steps=60), create_trainer(steps=60)
    assert source.get_state()["backdrop_count"] == 50
    # Version 1 had no backdrop, so its schedule has the whole budget.
    source.schedule = source.schedule.replace_fields(max_count=800, final_count=200)
    restored.restore_state(convert_to_version_1(source.get_state()))
    assert len(run_to_completion(restored)) == 200


def test_newer_checkpoint_version_is_rejected():
    with pytest.raises(SplatsmithError, match=r"checkpoint_version=3.*up to 2.*Update Splatsmith"):
        create_trainer().restore_state({"checkpoint_version": np.array(3)})
