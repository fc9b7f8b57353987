"""Blender's side of the training job: starting it, and delivering its splat object."""

import bpy
import numpy as np
from mathutils import Matrix

from .. import jobs, properties
from ..scene.splats.object_transforms import OFFSET_KEY
from ..scene.splats.splat_data import add_splat_object, select_only
from ..splatsmith import captures, formats
from ..splatsmith.core import axes
from ..splatsmith.core.gaussians import Gaussians
from ..splatsmith.job_types import train
from ..splatsmith.jobs.directory import Job


def start_train_job(
    scene: bpy.types.Scene,
    capture: captures.Capture,
    title: str,
    initial_splats: Gaussians | None = None,
) -> None:
    """Train on a world-space capture, from `initial_splats` if given, else from its points."""
    settings = properties.read_settings(properties.get_training_settings(scene), "train")
    spec = train.TrainJobSpec(
        settings, in_world_space=True, capture_root=_find_capture_root(scene, capture)
    )
    inputs = train.TrainJobInputs(capture, initial_splats)
    inputs.validate_spec(spec)
    with jobs.submit_job(scene, JOB_TYPE.name, title, spec) as job:
        inputs.save_to_job(job)


def _find_capture_root(
    scene: bpy.types.Scene, capture: captures.Capture
) -> train.CaptureRoot | None:
    """Return the imported capture's empty, if it is the parent of all the capture's cameras."""
    names = {photo.name for photo in capture.photos}
    parents = {obj.parent for obj in scene.objects if obj.type == "CAMERA" and obj.name in names}
    root = parents.pop() if len(parents) == 1 else None
    if root is None or root.get(OFFSET_KEY) is None:
        return None
    return train.CaptureRoot(root.name, np.array(root.matrix_world).tolist())


def _set_result_transform(job: Job, scene: bpy.types.Scene, obj: bpy.types.Object) -> str:
    """Parent the splats to their capture, so that both move together. Return a message suffix."""
    spec = train.JOB_TYPE.read_spec(job)
    stored_root = spec.capture_root
    if stored_root and (root := scene.objects.get(stored_root.name)):
        obj.parent, obj.matrix_parent_inverse = root, Matrix(stored_root.matrix).inverted_safe()
    elif stored_root:
        return f" {stored_root.name} was deleted or renamed, so the splats have no parent."
    elif not spec.in_world_space:  # The command line trains in the capture's own space.
        root = scene.objects.get(job.title)
        if root and OFFSET_KEY in root:
            obj.parent, obj.location = root, -np.array(root[OFFSET_KEY])
        else:
            upright = axes.compute_axis_conversion(
                formats.detect_format(job.result_path).up_axis, axes.BLENDER_UP_AXIS
            )
            obj.matrix_world = Matrix(upright.tolist())
    return ""


def _deliver_result(job: Job, scene: bpy.types.Scene) -> str:
    message = train.JOB_TYPE.read_result(job).format_message()
    obj = add_splat_object(
        scene.collection, f"{job.title} Splats", formats.read_splats(job.result_path)
    )
    message += _set_result_transform(job, scene, obj)
    if scene == bpy.context.scene and bpy.context.mode == "OBJECT":
        select_only(bpy.context, [obj])
    return message


JOB_TYPE = jobs.BlenderJobType(
    train.JOB_TYPE.name,
    _deliver_result,
    runs_optimizer=True,
    set_preview_transform=_set_result_transform,
)
