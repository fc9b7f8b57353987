"""The add-on's page in Blender's preferences."""

from typing import cast

import bpy

from .. import jobs, preferences
from ..jobs import trainer_installation
from ..properties import SceneContext
from ..splatsmith.jobs import store
from .base import Icon, draw_wrapped_label
from .trainer_status import draw_trainer_status

_SEVERITY_ICONS: dict[str, Icon] = {"ok": "CHECKMARK", "note": "INFO", "problem": "ERROR"}


class SplatsmithPreferences(preferences.PreferencesMixin, bpy.types.AddonPreferences):
    def draw(self, context: bpy.types.Context) -> None:
        layout, context = self.layout, cast(SceneContext, context)
        is_trainer_unavailable = draw_trainer_status(layout, context)
        if not jobs.has_running_job(context.scene, *trainer_installation.JOB_TYPE_NAMES):
            for severity, text in trainer_installation.read_self_test_findings():
                draw_wrapped_label(layout, context, text, _SEVERITY_ICONS[severity])
        row = layout.row(align=True)
        row.operator("splatsmith.test_trainer")
        if not is_trainer_unavailable and not self.python:
            row.operator("splatsmith.install_trainer", text="Repair Trainer")
        row.operator("splatsmith.install_gsplat")
        row.operator("splatsmith.remove_trainer")

        column = layout.column()
        column.use_property_split = True
        column.prop(self, "python", placeholder="The private trainer")
        column.prop(self, "data_folder", placeholder=str(store.get_data_directory()))
        column.prop(self, "package_index", placeholder="PyPI")
        column.prop(self, "torch_index", placeholder="Automatic")
        column.prop(self, "preview")
