"""Completes Blender's Apply Transform and Join for splat objects.

Both transform the means, but not the scales, rotations or SH coefficients, and neither notifies
add-ons. So a snapshot of a few splats is kept per object. If only their means change, by exactly
the change of transform, the other attributes are transformed too.
"""

from dataclasses import dataclass, replace
from typing import cast

import bpy
import numpy as np
from bpy.app import handlers

from ...splatsmith.core.transforms import convert_to_local_space
from .. import libraries
from . import object_transforms, splat_data

_SAMPLE_COUNT = 8
_SAMPLED_ATTRIBUTES = (
    ("position", "vector", slice(0, 3)),
    ("scale", "vector", slice(3, 6)),
    ("rotation", "value", slice(6, 10)),
    ("radiance:sh_0", "vector", slice(10, 13)),  # The only change under a point reflection.
)


@dataclass(frozen=True, eq=False)
class _ObjectSnapshot:
    matrix_basis: np.ndarray  # (4, 4), the object's own transform
    matrix_world: np.ndarray  # (4, 4)
    splat_count: int
    sampled_rows: np.ndarray  # (S, 13), the _SAMPLED_ATTRIBUTES of S splats


@dataclass(frozen=True, eq=False)
class _TransformRepair:
    rows: slice
    old_matrix: np.ndarray  # (4, 4), the transform that the unrepaired attributes assume
    new_matrix: np.ndarray


_snapshots: dict[int, _ObjectSnapshot] = {}
# Blender pushes its undo step before the repair, so undo can restore an unrepaired state.
_repairs: dict[bytes, list[_TransformRepair]] = {}


def _sample_attributes(
    cloud: bpy.types.PointCloud, start_index: int, splat_count: int
) -> np.ndarray:
    rows = (
        np.linspace(start_index, start_index + splat_count - 1, min(splat_count, _SAMPLE_COUNT))
        .astype(int)
        .tolist()
    )
    sample = np.zeros((len(rows), 13))
    for name, key, columns in _SAMPLED_ATTRIBUTES:
        if rows and (attribute := cloud.attributes.get(name)):
            sample[:, columns] = [getattr(attribute.data[row], key) for row in rows]
    return sample


def _capture_snapshot(obj: bpy.types.Object) -> _ObjectSnapshot | None:
    if not splat_data.is_splat_object(obj) or not splat_data.has_required_attributes(
        splat_data.get_point_cloud(obj)
    ):
        return None
    count = len(obj.data.points)
    basis = np.array(obj.matrix_basis, float)
    return _ObjectSnapshot(
        basis,
        object_transforms.get_world_matrix(obj),
        count,
        _sample_attributes(splat_data.get_point_cloud(obj), 0, count),
    )


def _is_position_only_change(
    old_sample: np.ndarray, new_sample: np.ndarray, delta_matrix: np.ndarray
) -> bool:
    """Return whether the means moved by `delta_matrix` (4, 4) and nothing else changed."""
    is_finite = np.isfinite(old_sample).all(axis=1)
    if not is_finite.any():
        return False
    old_sample, new_sample = old_sample[is_finite], new_sample[is_finite]
    expected_means = old_sample[:, :3] @ delta_matrix[:3, :3].T + delta_matrix[:3, 3]
    tolerance = (
        1e-5 * (abs(expected_means).max() + abs(delta_matrix[:3, 3]).max())
        + 1e-4 * np.ptp(expected_means, 0).max()
    )
    return (
        np.array_equal(old_sample[:, 3:], new_sample[:, 3:])
        and abs(new_sample[:, :3] - expected_means).max() <= tolerance
    )


def _detect_apply_repairs(
    old_snapshot: _ObjectSnapshot, new_snapshot: _ObjectSnapshot
) -> list[_TransformRepair]:
    if old_snapshot.sampled_rows.tobytes() == new_snapshot.sampled_rows.tobytes() or np.allclose(
        old_snapshot.matrix_basis[:3, :3], new_snapshot.matrix_basis[:3, :3]
    ):
        return []
    delta_matrix = np.linalg.solve(new_snapshot.matrix_basis, old_snapshot.matrix_basis)
    if not _is_position_only_change(
        old_snapshot.sampled_rows, new_snapshot.sampled_rows, delta_matrix
    ):
        return []
    return [
        _TransformRepair(
            slice(None), new_snapshot.matrix_world @ delta_matrix, new_snapshot.matrix_world
        )
    ]


def _detect_join_repairs(
    obj: bpy.types.Object, old_snapshot: _ObjectSnapshot, new_snapshot: _ObjectSnapshot
) -> list[_TransformRepair]:
    live_uids = {other.session_uid for other in bpy.context.view_layer.objects}
    removed_snapshots = [
        snapshot
        for key, snapshot in _snapshots.items()
        if key not in live_uids and snapshot.splat_count
    ]
    repairs, start = [], old_snapshot.splat_count
    while joined := next(
        (
            snapshot
            for snapshot in removed_snapshots
            if _is_joined_at_index(obj, new_snapshot, snapshot, start)
        ),
        None,
    ):
        has_same_linear_part = np.array_equal(
            joined.matrix_world[:3, :3], new_snapshot.matrix_world[:3, :3]
        )
        if not has_same_linear_part:
            repairs.append(
                _TransformRepair(
                    slice(start, start + joined.splat_count),
                    joined.matrix_world,
                    new_snapshot.matrix_world,
                )
            )
        removed_snapshots.remove(joined)
        start += joined.splat_count
    return repairs


def _is_joined_at_index(
    obj: bpy.types.Object,
    current_snapshot: _ObjectSnapshot,
    joined_snapshot: _ObjectSnapshot,
    start_index: int,
) -> bool:
    if start_index + joined_snapshot.splat_count > current_snapshot.splat_count:
        return False
    delta_matrix = np.linalg.solve(current_snapshot.matrix_world, joined_snapshot.matrix_world)
    return _is_position_only_change(
        joined_snapshot.sampled_rows,
        _sample_attributes(
            splat_data.get_point_cloud(obj), start_index, joined_snapshot.splat_count
        ),
        delta_matrix,
    )


def _apply_repairs(cloud: bpy.types.PointCloud, repairs: list[_TransformRepair]) -> None:
    gaussians = splat_data.read_splats(cloud, planar=True)
    for repair in repairs:
        part = gaussians[repair.rows]
        repaired = replace(
            convert_to_local_space(part, repair.old_matrix, repair.new_matrix), means=part.means
        )
        for array, values in zip(part.arrays, repaired.arrays, strict=True):
            array[:] = values
    splat_data.write_splats(cloud, gaussians)


def _check_and_repair_object(obj: bpy.types.Object) -> None:
    old, new = _snapshots.get(obj.session_uid), _capture_snapshot(obj)
    if new is None:
        return
    state_key = new.sampled_rows.tobytes() + new.matrix_basis.tobytes()
    repairs = _repairs.get(state_key, [])
    if (
        not repairs
        and old
        and new.splat_count
        and object_transforms.is_invertible(new.matrix_world @ new.matrix_basis)
    ):
        if new.splat_count == old.splat_count:
            repairs = _detect_apply_repairs(old, new)
        elif new.splat_count > old.splat_count:
            repairs = _detect_join_repairs(obj, old, new)
    if repairs and libraries.is_local(splat_data.get_point_cloud(obj)):
        _apply_repairs(splat_data.get_point_cloud(obj), repairs)
        new = replace(
            new,
            sampled_rows=_sample_attributes(splat_data.get_point_cloud(obj), 0, new.splat_count),
        )
        if not state_key.startswith(new.sampled_rows.tobytes()):
            _repairs[state_key] = repairs
    _snapshots[obj.session_uid] = new


@handlers.persistent  # type: ignore[untyped-decorator]
def handle_depsgraph_update(scene: bpy.types.Scene, depsgraph: bpy.types.Depsgraph) -> None:
    for obj in [u.id.original for u in depsgraph.updates if isinstance(u.id, bpy.types.Object)]:
        if obj.type == "POINTCLOUD":
            _check_and_repair_object(cast("bpy.types.Object", obj))


@handlers.persistent  # type: ignore[untyped-decorator]
def rebuild_snapshots(*_: object) -> None:
    _snapshots.clear()
    for obj in bpy.data.objects:
        _check_and_repair_object(obj)


@handlers.persistent  # type: ignore[untyped-decorator]
def handle_load_post(*_: object) -> None:
    _repairs.clear()
    rebuild_snapshots()


def clear_state() -> None:
    """Discard all snapshots and recorded repairs."""
    _snapshots.clear()
    _repairs.clear()
