"""The base classes of the add-on's panels, and shared layout helpers."""

import textwrap
from typing import TYPE_CHECKING, cast

import bpy

from ..properties import SceneContext

if TYPE_CHECKING:
    from bpy.stub_internal.rna_enums import IconItems

type Icon = IconItems

_CHARACTER_WIDTH_PIXELS = 6.2  # At UI scale 1.
_MARGIN_PIXELS = 75


class BasePanel(bpy.types.Panel):
    def draw_contents(self, layout: bpy.types.UILayout, context: SceneContext) -> None:
        raise NotImplementedError

    def draw(self, context: bpy.types.Context) -> None:
        self.draw_contents(cast(bpy.types.UILayout, self.layout), cast(SceneContext, context))


class SidebarPanel(BasePanel):
    bl_space_type = "VIEW_3D"
    bl_region_type = "UI"
    bl_category = "Splatsmith"


def draw_wrapped_label(
    layout: bpy.types.UILayout, context: bpy.types.Context, text: str, icon: Icon = "NONE"
) -> None:
    """Draw `text` wrapped to the region's width. `UILayout.label` would truncate it."""
    width = context.region.width / (context.preferences.system.ui_scale or 1) - _MARGIN_PIXELS
    lines = textwrap.wrap(text, max(16, int(width / _CHARACTER_WIDTH_PIXELS)))
    column = layout.column(align=True)
    column.scale_y = 0.8
    continuation_icon: Icon = "NONE" if icon == "NONE" else "BLANK1"
    for line_index, line in enumerate(lines):
        column.label(text=line, icon=continuation_icon if line_index else icon)


def draw_primary_button(
    layout: bpy.types.UILayout, operator_id: str, icon: Icon, text: str | None = None
) -> None:
    """Draw the enlarged main button of a workflow stage."""
    row = layout.row()
    row.scale_y = 1.4
    if text is None:
        row.operator(operator_id, icon=icon)
    else:
        row.operator(operator_id, text=text, icon=icon)


def draw_settings(
    layout: bpy.types.UILayout, group: bpy.types.PropertyGroup, names: list[str]
) -> None:
    """Draw properties whose labels are too long for `use_property_split` at the sidebar's width."""
    for name in names:
        definition = group.bl_rna.properties[name]
        if definition.type == "ENUM":
            row = layout.split(factor=0.55)
            row.label(text=definition.name)
            row.prop(group, name, text="")
        else:
            layout.prop(group, name)
