"""Draws seed points with their colours, which Blender's Solid shading omits on point clouds."""

from typing import Any, cast

import bpy
import gpu
import numpy as np
from bpy.app.handlers import persistent

from ..scene.cameras import seed_objects
from ..scene.splats.splat_data import is_splat_object

_POINT_SIZE_PIXELS = 2.5
_batches: dict[int, Any] = {}  # By the object's session_uid.


def _get_point_batch(obj: bpy.types.Object, depsgraph: bpy.types.Depsgraph, shader: Any) -> Any:
    from gpu_extras.batch import batch_for_shader

    if obj.session_uid not in _batches:
        cloud = obj.evaluated_get(depsgraph).data
        points = seed_objects.read_positions(
            cast("bpy.types.Mesh | bpy.types.PointCloud", cloud), np.eye(4)
        ).astype(np.float32)
        colors = np.ones((len(points), 4), np.float32)
        colors[:, :3] = seed_objects.read_colors(
            cast("bpy.types.Mesh | bpy.types.PointCloud", cloud), len(points)
        ) / np.float32(255)
        attributes = {"pos": points, "color": colors}
        _batches[obj.session_uid] = len(points) and batch_for_shader(shader, "POINTS", attributes)  # type: ignore[arg-type]
    return _batches[obj.session_uid]


def draw_seed_points() -> None:
    context = bpy.context
    if not context.space_data.overlay.show_overlays:
        return
    clouds = [obj for obj in context.visible_objects if obj.type == "POINTCLOUD"]
    # Unselected seed points are hidden once splats exist, which they would obscure.
    has_splats = any(map(is_splat_object, clouds))
    for obj in clouds:
        if seed_objects.SEED_OBJECT_KEY not in obj or (has_splats and not obj.select_get()):  # type: ignore[operator]
            continue
        shader = gpu.shader.from_builtin("POINT_FLAT_COLOR")
        if batch := _get_point_batch(obj, context.evaluated_depsgraph_get(), shader):
            gpu.state.depth_test_set("LESS_EQUAL")
            gpu.state.depth_mask_set(True)
            gpu.state.point_size_set(_POINT_SIZE_PIXELS * context.preferences.system.ui_scale)
            with gpu.matrix.push_pop():  # type: ignore[attr-defined]
                gpu.matrix.multiply_matrix(obj.matrix_world)
                batch.draw(shader)
            gpu.state.depth_mask_set(False)
            gpu.state.depth_test_set("NONE")


@persistent  # type: ignore[untyped-decorator]
def invalidate_changed_batches(_: object, depsgraph: bpy.types.Depsgraph) -> None:
    for update in depsgraph.updates if _batches else ():
        if update.is_updated_geometry:
            _batches.pop(update.id.original.session_uid, None)


@persistent  # type: ignore[untyped-decorator]
def clear_batches(*_: object) -> None:
    _batches.clear()
