"""The base classes of the editing operators, and their access to the selection."""

from typing import cast

import bpy
import numpy as np

from ...properties import SceneContext
from ...scene.splats import object_transforms, point_attributes, splat_data
from ...splatsmith.core.errors import SplatsmithError
from ...splatsmith.core.gaussians import Gaussians
from ..base import BaseOperator


class EditOperator(BaseOperator):
    """An operator that requires an editable, non-empty active splat object."""

    supported_modes: tuple[str, ...] = ("OBJECT",)

    @classmethod
    def get_disabled_reason(cls, context: SceneContext) -> str:
        obj = context.active_object
        if not splat_data.is_splat_object(obj) or not len(obj.data.points):
            return "Select a splat object."
        if not obj.is_editable:
            return "The splat object is linked from another file. Make it local."
        return "" if obj.mode in cls.supported_modes else "Switch to Object Mode."


def get_active_object(context: bpy.types.Context) -> bpy.types.Object:
    """Return the active object, which `EditOperator.poll` guarantees."""
    return cast(bpy.types.Object, context.active_object)


def get_selected_splat_objects(context: bpy.types.Context) -> list[bpy.types.Object]:
    """Return the active splat object, followed by the other selected ones."""
    active = get_active_object(context)
    others = (obj for obj in context.selected_editable_objects if obj != active)
    return [active, *filter(splat_data.is_splat_object, others)]


def read_visible_splats(context: bpy.types.Context) -> Gaussians:
    """Return the active object's finite splats in world space, after its crops."""
    obj, depsgraph = get_active_object(context), context.evaluated_depsgraph_get()
    gaussians = object_transforms.read_world_splats(obj, depsgraph).drop_non_finite()
    if not len(gaussians):
        raise SplatsmithError(f"{obj.name} has 0 visible splats. Enlarge or remove its crop.")
    return gaussians


def get_selected_positions(context: bpy.types.Context) -> np.ndarray | None:
    """Return the world positions (N, 3) of the Edit Mode selection; None if it is all or none."""
    obj = get_active_object(context)
    if obj.mode != "EDIT":
        return None
    selection_mask = point_attributes.get_selection_mask(cast(bpy.types.PointCloud, obj.data))
    if not selection_mask.any() or selection_mask.all():
        return None
    positions: np.ndarray = object_transforms.read_world_splats(obj).means[selection_mask]
    return positions
