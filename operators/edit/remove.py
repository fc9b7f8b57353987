"""Operators that delete splats by neighbour count, value or visibility."""

from typing import cast

import bpy
import numpy as np
from bpy.props import BoolProperty, EnumProperty, FloatProperty, IntProperty

from ...properties import SceneContext
from ...scene import libraries
from ...scene.cameras import visibility_cameras
from ...scene.splats import object_transforms, point_attributes
from ...splatsmith.core.errors import SplatsmithError
from ...splatsmith.core.gaussians import Gaussians
from ...splatsmith.editing.floaters import find_floaters
from ...splatsmith.editing.visibility_culling import compute_visibility_mask
from ...splatsmith.formats.packing import transpose_to_planar
from ..base import OperatorResult
from .base import EditOperator, get_selected_splat_objects


class _RemoveOperator(EditOperator):
    """Deletes the non-finite splats, and those that `compute_removal_mask` selects."""

    def compute_removal_mask(
        self, context: SceneContext, obj: bpy.types.Object, gaussians: Gaussians
    ) -> np.ndarray:
        """Return a boolean mask (N,) of the world-space `gaussians` to delete."""
        raise NotImplementedError

    def run_operation(self, context: SceneContext) -> None:
        # For a point cloud that several selected objects share, the masks are intersected.
        objects = get_selected_splat_objects(context)
        masks: dict[bpy.types.PointCloud, np.ndarray] = {}
        for obj in objects:
            libraries.require_no_data_override(obj)
            cloud = cast(bpy.types.PointCloud, obj.data)
            if not cloud.is_editable:
                raise SplatsmithError(
                    f"The splats of {obj.name} are linked from another file. Make its data local."
                )
            gaussians = object_transforms.read_world_splats(obj)
            if (is_finite := gaussians.compute_finite_mask()).any():
                mask = ~is_finite
                mask[is_finite] = self.compute_removal_mask(context, obj, gaussians[is_finite])
                masks[cloud] = mask & masks.get(cloud, True)
        for cloud, mask in masks.items():
            if mask.all():
                raise SplatsmithError(
                    f"These settings would remove every splat of {cloud.name} ({len(mask):,}). "
                    "Relax the thresholds, or select other cameras."
                )
        for cloud, mask in masks.items():
            if mask.any():
                users = [obj for obj in objects if obj.data == cloud]
                point_attributes.filter_points(point_attributes.make_single_user(users), ~mask)
        removed_count = sum(map(np.count_nonzero, masks.values()))
        total_count = sum(map(len, masks.values()))
        self.report({"INFO"}, f"Removed {removed_count:,} of {total_count:,} splats.")


class RemoveFloaters(_RemoveOperator):
    """Delete isolated splats and small clusters"""

    bl_idname = "splatsmith.remove_floaters"
    bl_label = "Remove Floaters"

    distance: FloatProperty(
        name="Distance",
        description="Neighbor search radius, in splat sizes. Lower values remove more",
        default=5,
        min=0.1,
        soft_min=1,
        soft_max=20,
    )
    neighbours: IntProperty(
        name="Neighbors",
        description="Splats with fewer neighbors than this are removed",
        default=8,
        min=1,
        soft_max=200,
    )

    def compute_removal_mask(
        self, context: SceneContext, obj: bpy.types.Object, gaussians: Gaussians
    ) -> np.ndarray:
        return find_floaters(gaussians, self.distance, self.neighbours)


class RemoveByValue(_RemoveOperator):
    """Delete the splats whose opacity or size is outside a range"""

    bl_idname = "splatsmith.remove_by_value"
    bl_label = "Remove by Opacity or Size"

    min_opacity: FloatProperty(
        name="Min Opacity",
        description="Remove splats with a lower opacity",
        subtype="FACTOR",
        default=0.02,
        min=0,
        max=1,
    )
    min_size: FloatProperty(
        name="Min Size",
        description="Remove splats whose largest standard deviation in world space is lower",
        subtype="DISTANCE",
        min=0,
        precision=4,
        step=0.1,
    )
    max_size: FloatProperty(
        name="Max Size",
        description="Remove splats whose largest standard deviation is higher. 0 sets no limit",
        subtype="DISTANCE",
        min=0,
        precision=4,
        step=1,
    )

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> OperatorResult:
        return context.window_manager.invoke_props_dialog(self)

    def compute_removal_mask(
        self, context: SceneContext, obj: bpy.types.Object, gaussians: Gaussians
    ) -> np.ndarray:
        sizes = transpose_to_planar(np.abs(gaussians.scales)).max(axis=0)
        is_too_large = sizes > (self.max_size or np.inf)
        is_too_faint = gaussians.opacities < self.min_opacity
        mask: np.ndarray = is_too_faint | (sizes < self.min_size) | is_too_large
        return mask


class RemoveUnseen(_RemoveOperator):
    """Delete the splats that are not visible from any of the cameras"""

    bl_idname = "splatsmith.remove_unseen"
    bl_label = "Remove Unseen"

    cameras: EnumProperty(
        name="Cameras",
        items=(
            ("ALL", "All", "Every camera of the scene that is enabled in renders"),
            ("SELECTED", "Selected", "The cameras that are selected along with the splats"),
            ("SHOT", "Shot", "The scene camera, over the frame range"),
        ),
    )
    step: IntProperty(name="Frame Step", description="Frames between views", default=1, min=1)
    occlusion: BoolProperty(
        name="Occlusion",
        description="Also remove splats inside the frustum that opaque splats occlude",
        default=True,
    )

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> OperatorResult:
        if any(obj.type == "CAMERA" for obj in context.selected_objects):
            self.cameras = "SELECTED"
        return context.window_manager.invoke_props_dialog(self)

    def draw(self, context: bpy.types.Context) -> None:
        layout = self.layout
        layout.use_property_split, layout.use_property_decorate = True, False
        layout.prop(self, "cameras")
        if self.cameras == "SHOT":
            layout.prop(self, "step")
        layout.prop(self, "occlusion")

    def compute_removal_mask(
        self, context: SceneContext, obj: bpy.types.Object, gaussians: Gaussians
    ) -> np.ndarray:
        if self.cameras == "SHOT":
            cameras = visibility_cameras.read_shot_cameras(context.scene, obj, self.step)
        else:
            cameras = visibility_cameras.read_scene_cameras(context, self.cameras == "SELECTED")
        # A modifier may hide or move an occluder, which invalidates the occlusion test.
        has_modifiers = any(modifier.show_viewport for modifier in obj.modifiers)
        if self.occlusion and has_modifiers:
            self.report({"WARNING"}, f"{obj.name} has modifiers, so occluded splats were kept.")
        return ~compute_visibility_mask(gaussians, cameras, self.occlusion and not has_modifiers)
