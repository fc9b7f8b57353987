"""Operators that level, scale, bake and join splat objects."""

import math

import bpy
import numpy as np
from bpy.props import BoolProperty, EnumProperty, FloatProperty

from ...properties import SceneContext
from ...scene import libraries
from ...scene.splats import object_transforms
from ...splatsmith.core.errors import SplatsmithError
from ...splatsmith.editing import ground_plane
from ..base import OperatorResult
from .base import (
    EditOperator,
    get_active_object,
    get_selected_positions,
    get_selected_splat_objects,
    read_visible_splats,
)

_OUTLIER_QUANTILE = 0.001  # Excluded from the bounds at each end of each axis.


class LevelOnGround(EditOperator):
    """Align the ground plane of the splats with Z = 0, also moving parents and other selected \
objects. In Edit Mode, fit the plane to the selected splats"""

    bl_idname = "splatsmith.level"
    bl_label = "Level on Ground"
    supported_modes = ("OBJECT", "EDIT")

    def run_operation(self, context: SceneContext) -> None:
        gaussians, ground_points = read_visible_splats(context), get_selected_positions(context)
        if ground_points is None:
            origin, normal = ground_plane.find_ground_plane(gaussians)
        else:
            origin, normal = ground_plane.fit_plane(ground_points, gaussians.means)
        objects = [get_active_object(context), *context.selected_editable_objects]
        object_transforms.transform_hierarchies(
            objects, ground_plane.compute_leveling_matrix(origin, normal)
        )
        self.report({"INFO"}, f"Rotated by {math.degrees(math.acos(normal[2].clip(-1, 1))):.1f}°.")


class SetSize(EditOperator):
    """Scale the splats to a known size, also scaling parents and other selected objects. \
In Edit Mode, set the distance between two selected splats"""

    bl_idname = "splatsmith.set_size"
    bl_label = "Set Real Size"
    supported_modes = ("OBJECT", "EDIT")

    measure: EnumProperty(
        name="Measure",
        description="Dimension to set in Object Mode",
        items=(
            ("X", "Width", "Along the global X axis"),
            ("Y", "Depth", "Along the global Y axis"),
            ("Z", "Height", "Along the global Z axis"),
        ),
        default="Z",
    )
    size: FloatProperty(name="Size", subtype="DISTANCE", default=1, min=1e-6, soft_min=0.001)

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> OperatorResult:
        return context.window_manager.invoke_props_dialog(self)

    def draw(self, context: bpy.types.Context) -> None:
        self.layout.use_property_split, self.layout.use_property_decorate = True, False
        if context.mode == "OBJECT":
            self.layout.prop(self, "measure")
        self.layout.prop(self, "size", text="Size" if context.mode == "OBJECT" else "Distance")

    def run_operation(self, context: SceneContext) -> None:
        means = read_visible_splats(context).means
        quantiles = (_OUTLIER_QUANTILE, 1 - _OUTLIER_QUANTILE)
        low, high = np.quantile(
            means[:: len(means) // 200_000 + 1], quantiles, axis=0, method="nearest"
        )
        if context.mode == "OBJECT":
            current_size = (high - low)["XYZ".index(self.measure)]
        elif (selected_points := get_selected_positions(context)) is not None and len(
            selected_points
        ) > 1:
            endpoint = selected_points[
                np.linalg.norm(selected_points - selected_points[0], axis=1).argmax()
            ]
            current_size = np.linalg.norm(selected_points - endpoint, axis=1).max()
        else:
            raise SplatsmithError("Select at least 2 splats, but not all, to measure a distance.")
        if current_size <= 0:
            raise SplatsmithError(
                f"The measured size of {context.active_object.name} is 0, so it cannot be scaled. "
                "Measure another axis, or select other splats."
            )
        factor = self.size / float(current_size)
        # The pivot is the XY centre of the bounds, at Z = 0 clamped to the bounds.
        pivot = np.array([*(low + high)[:2] / 2, np.clip(0, low[2], high[2])])
        delta_matrix = np.diag([factor, factor, factor, 1])
        delta_matrix[:3, 3] = pivot * (1 - factor)
        object_transforms.transform_hierarchies(
            [get_active_object(context), *context.selected_editable_objects], delta_matrix
        )
        self.report({"INFO"}, f"Scaled by {factor:.4g}.")


class ApplyTransform(EditOperator):
    """Bake the objects' transforms into their splats' centers, scales, rotations and harmonics"""

    bl_idname = "splatsmith.apply_transform"
    bl_label = "Apply Transform to Splats"

    location: BoolProperty(name="Location", default=True)
    rotation: BoolProperty(name="Rotation", default=True)
    scale: BoolProperty(name="Scale", default=True)

    def run_operation(self, context: SceneContext) -> None:
        objects = get_selected_splat_objects(context)
        for obj in objects:
            libraries.require_no_data_override(obj)
            if not object_transforms.is_invertible(object_transforms.get_world_matrix(obj)):
                raise SplatsmithError(f"{obj.name} has a scale of 0. Set a non-zero scale first.")
        for obj in objects:
            object_transforms.apply_transform(obj, self.location, self.rotation, self.scale)


class JoinSplats(EditOperator):
    """Join the selected splat objects into the active one, preserving their appearance"""

    bl_idname = "splatsmith.join"
    bl_label = "Join Splats"

    def run_operation(self, context: SceneContext) -> None:
        target, *others = get_selected_splat_objects(context)
        if not others:
            raise SplatsmithError("Only 1 splat object is selected. Select 2 or more to join.")
        object_transforms.join_objects(context.scene, target, others)
