"""The checkpoint format: named arrays, independent of the column layout of a `SplatModel`.

| arrays | written by |
|---|---|
| checkpoint_version, step_index, schedule, exposure_log_gains, smoothed_*, counts | `Trainer` |
| one (N, ...) float32 array for each of `_MODEL_FIELDS`, active_count, sh_degree | `export_model` |
| search_* | the splat count search of `pruning.pruner` |
| lod_*, level_0_*, level_1_*, ... | `pruning.lod.LodBuilder` |

Every `restore_state` passes its argument through `migrate_checkpoint` first.
"""

import math

import numpy as np

from ..core.errors import SplatsmithError
from ..core.gaussians import Gaussians
from ..raster import columns
from ..raster.model import SplatModel

CHECKPOINT_VERSION = 2

type Checkpoint = dict[str, np.ndarray]
# Array name -> (first column, shape of one row). An extent of -1 takes all remaining columns.
type _FieldLayout = dict[str, tuple[int, tuple[int, ...]]]

_PARAMETER_FIELDS: _FieldLayout = {
    "means": (columns.MEAN, (3,)),
    "quats": (columns.QUAT, (4,)),
    "log_scales": (columns.LOG_SCALE, (3,)),
    "opacity_logits": (columns.LOGIT, ()),
    "sh": (columns.SH, (-1, 3)),
}
_MODEL_FIELDS: _FieldLayout = _PARAMETER_FIELDS | {
    "sh": (columns.SH, (16, 3)),
    "adam_first_moments": (columns.FIRST_MOMENT, (columns.GRADIENT_COUNT,)),
    "adam_second_moments": (columns.SECOND_MOMENT, (columns.GRADIENT_COUNT,)),
    "adam_first_moment_biases": (columns.FIRST_MOMENT_BIAS, ()),
    "adam_second_moment_biases": (columns.SECOND_MOMENT_BIAS, ()),
    "admm_rhos": (columns.ADMM_RHO, ()),
    "admm_targets": (columns.ADMM_TARGET, ()),
    "admm_duals": (columns.ADMM_DUAL, ()),
    "priorities": (columns.PRIORITY, ()),
    "visible_counts": (columns.VISIBLE_COUNT, ()),
    "screen_gradients": (columns.SCREEN_GRADIENT, ()),
    "blend_weights": (columns.BLEND_WEIGHT, ()),
    "sensitivities": (columns.SENSITIVITY, ()),
    "gradient_history": (columns.GRADIENT_HISTORY, (columns.GRADIENT_HISTORY_LENGTH,)),
}


def _split_table(table: np.ndarray, layout: _FieldLayout, prefix: str = "") -> Checkpoint:
    """Return each field of `table` (N, C) as an array named `prefix` + its name."""
    arrays = {}
    for name, (first_column, shape) in layout.items():
        end_column = None if -1 in shape else first_column + math.prod(shape)
        arrays[prefix + name] = table[:, first_column:end_column].reshape(len(table), *shape)
    return arrays


def _join_table(
    state: Checkpoint, layout: _FieldLayout, column_count: int, prefix: str = ""
) -> np.ndarray:
    """Return the table (N, column_count) that `_split_table` splits into the arrays of `state`."""
    table = np.zeros((len(state[prefix + "means"]), column_count), np.float32)
    for name, (first_column, _) in layout.items():
        values = state[prefix + name].reshape(len(table), -1)
        table[:, first_column : first_column + values.shape[1]] = values
    return table


def create_scalar_arrays(**scalars: float) -> Checkpoint:
    """Return each of `scalars` as a 0-dimensional array."""
    return {name: np.array(value) for name, value in scalars.items()}


def export_model(model: SplatModel) -> Checkpoint:
    """Return a copy of the parameters, Adam state, ADMM state and statistics of `model`."""
    # One read for each field yields contiguous arrays, which are saved without another copy.
    arrays = {
        name: model.read_columns(first_column, math.prod(shape)).reshape(model.count, *shape)
        for name, (first_column, shape) in _MODEL_FIELDS.items()
    }
    return arrays | create_scalar_arrays(active_count=model.active_count, sh_degree=model.degree)


def restore_model(state: Checkpoint, model: SplatModel) -> None:
    """Write the result of `export_model` into `model`, which has as many rows as `state`."""
    model.write_columns(0, _join_table(state, _MODEL_FIELDS, columns.COLUMN_COUNT))
    model.active_count = int(state["active_count"])


def export_gaussians(splats: Gaussians, prefix: str) -> Checkpoint:
    """Return the parameters of `splats`, as arrays whose names start with `prefix`."""
    return _split_table(columns.pack_gaussians(splats), _PARAMETER_FIELDS, prefix)


def restore_gaussians(state: Checkpoint, prefix: str, antialiased: bool) -> Gaussians:
    """Return the splats that `export_gaussians` stored under `prefix`."""
    coefficient_count = state[prefix + "sh"].shape[1]
    table = _join_table(state, _PARAMETER_FIELDS, columns.SH + 3 * coefficient_count, prefix)
    return columns.unpack_gaussians(table, math.isqrt(coefficient_count) - 1, antialiased)


def migrate_checkpoint(state: Checkpoint) -> Checkpoint:
    """Return `state` in the current format, without modifying it. Unknown keys are preserved."""
    version = int(state.get("checkpoint_version", 1))
    if version > CHECKPOINT_VERSION:
        raise SplatsmithError(
            f"The checkpoint has checkpoint_version={version}, but this release of Splatsmith "
            f"reads versions up to {CHECKPOINT_VERSION}. Update Splatsmith to resume this job."
        )
    return _migrate_from_version_1(state) if version == 1 else state


# Version 1, written by Splatsmith 0.1.0, has no version key. Its layout is frozen below, and must
# not follow changes to `columns` or `TrainingSchedule`.
_V1_PARAMETER_FIELDS: _FieldLayout = {
    "means": (0, (3,)),
    "quats": (3, (4,)),
    "log_scales": (7, (3,)),
    "opacity_logits": (10, ()),
    "sh": (11, (-1, 3)),
}
_V1_MODEL_FIELDS: _FieldLayout = _V1_PARAMETER_FIELDS | {
    "sh": (11, (16, 3)),
    "adam_first_moments": (59, (13,)),
    "adam_second_moments": (72, (13,)),
    "adam_first_moment_biases": (85, ()),
    "adam_second_moment_biases": (86, ()),
    "admm_rhos": (87, ()),
    "admm_targets": (88, ()),
    "admm_duals": (89, ()),
    "priorities": (90, ()),
    "visible_counts": (91, ()),
    "screen_gradients": (92, ()),
    "blend_weights": (93, ()),
    "sensitivities": (94, ()),
    "gradient_history": (95, (10,)),
}
# Positional array -> the names of its elements, in row-major order.
_V1_SCALAR_NAMES = {
    "numbers": ("step_index", "count_before_pruning", "active_count", "sh_degree"),
    "figures": ("smoothed_psnr", "smoothed_loss", "smoothed_gradient_norm"),
    # The third element, the SH degree, is implied by the shape of search_sh.
    "search_numbers": ("search_trial_count", "search_trial_limit"),
    "search_bounds": (
        "search_passing_count",
        "search_passing_psnr",
        "search_failing_count",
        "search_failing_psnr",
    ),
    "level_numbers": ("lod_completed_count", "lod_is_finishing_early"),
}
_V1_RENAMED_ARRAYS = {"exposure": "exposure_log_gains", "search_protected": "search_protected_mask"}
_V1_RENAMED_SCHEDULE_FIELDS = {
    "steps": "step_count",
    "dense": "max_count",
    "final": "final_count",
    "pace": "lr_scale",
    "shrink": "downscale_factor",
    "full_size_from": "full_resolution_from",
    "expose_from": "exposure_from",
    "grow_until": "densify_until",
    "settle_from": "lr_decay_from",
    "grow_every": "densify_interval",
    "prune_every": "prune_interval",
    "harmonics_rate": "sh_rest_rate",
    "harmonics_decay": "sh_rest_decay",
    "structure": "ssim_weight",
    "squared": "l2_weight",
    "squared_at_last": "final_l2_weight",
}


def _migrate_from_version_1(state: Checkpoint) -> Checkpoint:
    """Return the version 1 `state` in version 2."""
    migrated = create_scalar_arrays(checkpoint_version=2, backdrop_count=0)
    for key, array in state.items():
        if key in _V1_SCALAR_NAMES:
            scalars = zip(_V1_SCALAR_NAMES[key], array.flat, strict=False)
            migrated |= create_scalar_arrays(**dict(scalars))
        elif key == "table":
            migrated |= _split_table(array, _V1_MODEL_FIELDS)
        elif key == "search_splats":
            migrated |= _split_table(array, _V1_PARAMETER_FIELDS, "search_")
        elif key.startswith("level_"):
            migrated |= _split_table(array, _V1_PARAMETER_FIELDS, f"{key}_")
        elif key == "plan":
            fields = [
                (_V1_RENAMED_SCHEDULE_FIELDS.get(name, name), array.dtype[name])
                for name in array.dtype.names or ()
            ]
            migrated["schedule"] = np.array(array.item(), fields)
        else:
            migrated[_V1_RENAMED_ARRAYS.get(key, key)] = array
    return migrated
