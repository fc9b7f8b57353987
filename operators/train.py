"""Operators that start training, and install, test or remove the trainer."""

import bpy

from .. import jobs, preferences
from ..jobs import blend_links, trainer_installation
from ..jobs.export_job import start_capture_job
from ..properties import SceneContext
from .base import BaseOperator, OperatorResult


class TrainSplats(BaseOperator):
    """Train splats on the scene's cameras and points, prune them, and add them to the scene"""

    bl_idname = "splatsmith.train"
    bl_label = "Train"
    # No UNDO: the scene changes on delivery of the result, which pushes its own undo step.
    bl_options = set()

    @classmethod
    def get_disabled_reason(cls, context: SceneContext) -> str:
        if error_message := blend_links.get_version_error(context.scene):
            return error_message
        if jobs.has_running_job(context.scene, "views", "train"):
            return "A training job is already running for this scene."
        return preferences.get_trainer_error()

    def run_operation(self, context: SceneContext) -> None:
        start_capture_job(context, "train")


class _TrainerOperator(BaseOperator):
    bl_options = set()

    @classmethod
    def get_unmet_requirement(cls) -> str:
        raise NotImplementedError

    @classmethod
    def get_disabled_reason(cls, context: SceneContext) -> str:
        if jobs.has_running_job(context.scene, *trainer_installation.JOB_TYPE_NAMES):
            return "The trainer is being installed, tested or removed."
        return cls.get_unmet_requirement()


class InstallTrainer(_TrainerOperator):
    """Install or repair the trainer's Python environment. Blender's Python is not modified"""

    bl_idname = "splatsmith.install_trainer"
    bl_label = "Install Trainer"

    @classmethod
    def get_unmet_requirement(cls) -> str:
        return (
            trainer_installation.OFFLINE_MESSAGE
            if trainer_installation.needs_network() and not bpy.app.online_access
            else ""
        )

    def run_operation(self, context: SceneContext) -> None:
        trainer_installation.start_install_job(context.scene)


class InstallGsplat(_TrainerOperator):
    """Add PyTorch and gsplat, an optional rasterizer for NVIDIA GPUs. Downloads about 3 GB"""

    bl_idname = "splatsmith.install_gsplat"
    bl_label = "Install gsplat"

    @classmethod
    def get_unmet_requirement(cls) -> str:
        return trainer_installation.get_gsplat_disabled_reason()

    def run_operation(self, context: SceneContext) -> None:
        trainer_installation.install_gsplat(context.scene)


class CheckTrainer(_TrainerOperator):
    """Compile the kernels, verify the results of each device, and list the findings"""

    bl_idname = "splatsmith.test_trainer"
    bl_label = "Test Trainer"

    @classmethod
    def get_unmet_requirement(cls) -> str:
        return preferences.get_trainer_error()

    def run_operation(self, context: SceneContext) -> None:
        trainer_installation.start_self_test_job(context.scene)


class RemoveTrainer(_TrainerOperator):
    """Delete the private trainer and its downloads. Jobs are kept"""

    bl_idname = "splatsmith.remove_trainer"
    bl_label = "Remove Trainer"

    @classmethod
    def get_unmet_requirement(cls) -> str:
        return (
            ""
            if preferences.get_trainer_environment().has_marker_file()
            else "No private trainer is installed."
        )

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> OperatorResult:
        message = "Reinstalling it requires a new download."
        return context.window_manager.invoke_confirm(
            self, event, message=message, confirm_text="Remove", icon="WARNING"
        )

    def run_operation(self, context: SceneContext) -> None:
        trainer_installation.start_remove_job(context.scene)
