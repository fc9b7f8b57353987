"""Operators that prune a splat object and show its pruning report."""

from typing import cast

import bpy

from .. import jobs, preferences
from ..jobs import blend_links, prune_job
from ..properties import SceneContext
from ..scene.splats import crop
from .base import BaseOperator


class PruneSplats(BaseOperator):
    """Create a copy of the active splat object with fewer splats and minimal image error"""

    bl_idname = "splatsmith.prune"
    bl_label = "Prune"
    # No UNDO: the scene changes on delivery of the result, which pushes its own undo step.
    bl_options = set()

    @classmethod
    def get_disabled_reason(cls, context: SceneContext) -> str:
        if not crop.get_active_splat_object(context):
            return "Select a splat object."
        if jobs.has_running_job(context.scene, "prune"):
            return "A pruning job is already running for this scene."
        return blend_links.get_version_error(context.scene) or preferences.get_trainer_error()

    def run_operation(self, context: SceneContext) -> None:
        obj = cast(bpy.types.Object, crop.get_active_splat_object(context))
        prune_job.start_prune_job(context, obj)


class ShowPruneReport(BaseOperator):
    """Show a view before and after pruning, its error and the job's plot in the Image Editor"""

    bl_idname = "splatsmith.show_report"
    bl_label = "Show Report Image"
    bl_options = set()

    @classmethod
    def get_disabled_reason(cls, context: SceneContext) -> str:
        has_image = prune_job.get_report_image(context.active_object) is not None
        return "" if has_image and context.window else "Select a pruned object."

    def run_operation(self, context: SceneContext) -> None:
        windows = context.window_manager.windows
        editors = [
            (window, area)
            for window in windows
            for area in window.screen.areas
            if area.ui_type == "IMAGE_EDITOR"
        ]
        if not editors:
            bpy.ops.wm.window_new()
            editors = [(windows[-1], windows[-1].screen.areas[0])]
        window, area = editors[0]
        area.ui_type = "IMAGE_EDITOR"
        area.spaces.active.image = prune_job.get_report_image(context.active_object)
        region = next(region for region in area.regions if region.type == "WINDOW")
        with context.temp_override(window=window, area=area, region=region):
            bpy.ops.image.view_all(fit_view=True)
