"""Operators that add, apply and remove crop modifiers."""

from typing import cast

import bpy
from bpy.props import BoolProperty, EnumProperty, StringProperty

from ...properties import SceneContext
from ...scene.splats import crop, splat_data
from ...splatsmith.core.errors import SplatsmithError
from ..base import BaseOperator
from .base import EditOperator, get_active_object


class AddCrop(EditOperator):
    """Hide the splats outside a shape that you can move, rotate, scale and animate"""

    bl_idname = "splatsmith.add_crop"
    bl_label = "Add Crop"

    shape: EnumProperty(name="Shape", items=(("BOX", "Box", ""), ("SPHERE", "Sphere", "")))

    def run_operation(self, context: SceneContext) -> None:
        shape = crop.add_crop(context, get_active_object(context), self.shape == "SPHERE")
        splat_data.select_only(context, [shape])


class EndCrop(BaseOperator):
    bl_idname = "splatsmith.end_crop"
    bl_label = "End Crop"

    modifier: StringProperty(
        description="Name of the crop modifier. If empty, the first", options={"HIDDEN"}
    )
    apply: BoolProperty(name="Apply", description="Delete the splats that the crop hides")

    @classmethod
    def description(
        cls, context: bpy.types.Context, properties: bpy.types.OperatorProperties
    ) -> str:
        if properties.apply:
            return "Delete the splats that this crop hides, and remove the crop"
        return "Remove this crop, and show its splats again"

    @classmethod
    def get_disabled_reason(cls, context: SceneContext) -> str:
        if context.mode == "OBJECT" and crop.find_cropped_object(context.active_object):
            return ""
        return "Select a cropped splat object in Object Mode."

    def run_operation(self, context: SceneContext) -> None:
        obj = cast(bpy.types.Object, crop.find_cropped_object(context.active_object))
        names = [modifier.name for modifier in crop.get_crop_modifiers(obj)]
        name = self.modifier or names[0]
        if name not in names:
            raise SplatsmithError(
                f"{obj.name} has no crop named {name}. Set modifier to one of {names}."
            )
        if self.apply and not obj.modifiers[name].show_viewport:
            raise SplatsmithError(f"{name} is disabled in the viewport. Enable it to apply it.")
        splat_data.select_only(context, [obj])
        crop.remove_crop(context, obj, name, self.apply)
