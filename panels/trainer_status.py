"""The trainer's installation status, for the preferences and the panels that need a trainer."""

import bpy

from .. import jobs, preferences
from ..jobs import trainer_installation
from ..properties import SceneContext
from ..splatsmith.core.errors import SplatsmithError
from .base import draw_primary_button, draw_wrapped_label
from .jobs import draw_jobs


def _draw_install_button(layout: bpy.types.UILayout, context: SceneContext) -> None:
    """Draw the download size, and the button that installs, updates or repairs the trainer."""
    from ..splatsmith.install.machine import detect_machine

    try:
        state = preferences.get_trainer_environment().get_state()
    except SplatsmithError:
        return
    if trainer_installation.needs_network():
        draw_wrapped_label(layout, context, detect_machine().describe_download())
        if not bpy.app.online_access:
            draw_wrapped_label(
                layout, context, trainer_installation.OFFLINE_MESSAGE, "INTERNET_OFFLINE"
            )
            layout.operator("screen.userpref_show", text="Open Preferences").section = "SYSTEM"
    text = {"missing": "Install Trainer", "outdated": "Update Trainer"}.get(state, "Repair Trainer")
    draw_primary_button(layout, "splatsmith.install_trainer", "IMPORT", text)


def draw_trainer_status(layout: bpy.types.UILayout, context: SceneContext) -> bool:
    """Draw the installation's progress or button. Return whether the trainer is unavailable."""
    draw_jobs(layout, context, *trainer_installation.JOB_TYPE_NAMES)
    error_message = preferences.get_trainer_error()
    if error_message and not jobs.has_running_job(
        context.scene, *trainer_installation.JOB_TYPE_NAMES
    ):
        box = layout.box()
        draw_wrapped_label(box, context, error_message, "INFO")
        _draw_install_button(box, context)
    return bool(error_message)
