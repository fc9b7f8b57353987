"""Click selection of splat objects in the viewport."""

from typing import cast

import bpy
from bpy_extras import view3d_utils
from mathutils import Vector

from ..engine import picking
from .base import OperatorResult


def _compute_view_depth(context: bpy.types.Context, point: Vector) -> float:
    return -(context.region_data.view_matrix @ point).z


def _has_nearer_object(context: bpy.types.Context, pixel: tuple[int, int], depth: float) -> bool:
    """Return whether Blender's own picking finds an object at `pixel` nearer than `depth`."""
    objects, previous_selection = context.view_layer.objects, context.selected_objects
    active = objects.active
    for obj in previous_selection:
        obj.select_set(False)
    bpy.ops.view3d.select(location=pixel)
    picked_objects = context.selected_objects
    for obj in {*picked_objects, *previous_selection}:
        obj.select_set(obj in previous_selection)
    objects.active = active
    if not picked_objects or picked_objects[0].type == "POINTCLOUD":
        return False
    position = picked_objects[0].matrix_world.translation
    if picked_objects[0].type not in {
        "CAMERA",
        "LIGHT",
        "LIGHT_PROBE",
        "SPEAKER",
        "ARMATURE",
        "LATTICE",
    }:
        region = cast(bpy.types.Region, context.region)
        region_data = cast(bpy.types.RegionView3D, context.region_data)
        origin = view3d_utils.region_2d_to_origin_3d(region, region_data, pixel)
        direction = view3d_utils.region_2d_to_vector_3d(region, region_data, pixel)
        hit = context.scene.ray_cast(context.evaluated_depsgraph_get(), origin, direction)
        position = hit[1] if hit[0] else position
    return _compute_view_depth(context, position) < depth


class SelectSplats(bpy.types.Operator):
    """Select the splat object under the mouse"""

    bl_idname = "splatsmith.select"
    bl_label = "Select Splats"
    bl_options = {"UNDO", "INTERNAL"}

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return context.mode == "OBJECT" and context.region_data is not None

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> OperatorResult:
        keymap_preferences = context.window_manager.keyconfigs.active.preferences
        if event.type != f"{getattr(keymap_preferences, 'select_mouse', 'LEFT')}MOUSE":
            return {"PASS_THROUGH"}
        pixel = (event.mouse_region_x, event.mouse_region_y)
        hit = picking.pick_object(context, *pixel)
        if hit is None or _has_nearer_object(context, pixel, hit[1]):
            return {"PASS_THROUGH"}
        obj, objects = hit[0], context.view_layer.objects
        if not event.shift:
            for other in context.selected_objects:
                other.select_set(False)
        obj.select_set(not (obj.select_get() and obj == objects.active))
        objects.active = obj
        return {"FINISHED"}
