"""Passes the scene's capture to a train or export job, after a views job renders missing views."""

from dataclasses import replace
from pathlib import Path
from typing import cast

import bpy

from .. import jobs, preferences, properties
from ..scene.cameras import capture_sources, photo_poses
from ..scene.cameras.camera_rigs import RIG_KEY
from ..splatsmith import captures
from ..splatsmith.core.errors import SplatsmithError
from ..splatsmith.job_types import export
from ..splatsmith.jobs import store
from ..splatsmith.jobs.directory import Job
from ..splatsmith.jobs.serialization import deserialize_record
from ..splatsmith.jobs.status import JobStatus
from . import train_job
from .views import job_inputs
from .views.records import ViewsJobResult, ViewsJobSpec


def _start_training(scene: bpy.types.Scene, capture: captures.Capture) -> None:
    train_job.start_train_job(
        scene, capture, capture.name, capture_sources.read_initial_splats(scene)
    )


def _start_export(
    scene: bpy.types.Scene, capture: captures.Capture, output_directory: Path
) -> None:
    with jobs.submit_job(scene, export.JOB_TYPE.name, capture.name, export.ExportJobSpec()) as job:
        captures.save_capture(capture, job.capture_directory)
        store.record_output_path(preferences.get_data_directory(), job, output_directory)


def start_capture_job(
    context: bpy.types.Context, type_name: str, output_directory: Path | None = None
) -> list[str]:
    """Start a "train" job, or an "export" job into `output_directory`. Return the notices."""
    scene = cast(bpy.types.Scene, context.scene)
    scene_capture = capture_sources.read_scene_capture(context)
    capture, settings = scene_capture.capture, properties.get_capture_settings(scene)
    if settings.source == "COLLECTION":
        capture = replace(capture, name=settings.collection.get(RIG_KEY, capture.name))
    if output_directory is not None:
        export.CAPTURE_OUTPUT.check_path(output_directory)
    # Rendered views need no converting, so the Blender that renders them also exports them.
    exports_itself = type_name == "export" and not capture.photos
    if not exports_itself:
        preferences.get_trainer_python()
    if type_name == "train" and len(capture.photos) + len(scene_capture.pending_views) < 2:
        raise SplatsmithError(
            "One view is not enough to train from. Import a capture or add a rig; for a moving "
            "camera, set Cameras to Animation or Tracked Clip."
        )
    if scene_capture.pending_views:
        spec = ViewsJobSpec("" if exports_itself else type_name, scene_capture.use_surface_seeds)
        with jobs.submit_job(scene, "views", capture.name, spec) as job:
            job_inputs.write_inputs(job, context, capture, scene_capture.pending_views)
            if output_directory is not None:
                store.record_output_path(preferences.get_data_directory(), job, output_directory)
    elif output_directory is not None:
        _start_export(scene, capture, output_directory)
    else:
        _start_training(scene, capture)
        if not bpy.app.background:
            photo_poses.align_viewports_to_cameras(
                scene, [photo.camera for photo in capture.photos]
            )
    return list(capture.notices)


def _deliver_export_result(job: Job, _: bpy.types.Scene) -> str:
    return export.JOB_TYPE.read_result(job).format_message()


def _deliver_rendered_views(job: Job, scene: bpy.types.Scene) -> str:
    next_type_name = deserialize_record(ViewsJobSpec, job.parameters).next_type_name
    if not next_type_name:
        return _deliver_export_result(job, scene)
    capture = captures.load_capture(job_inputs.get_rendered_capture_path(job))
    if next_type_name == "train":
        _start_training(scene, capture)
    elif output_directory := store.get_output_path(preferences.get_data_directory(), job):
        _start_export(scene, capture, output_directory)
    return deserialize_record(ViewsJobResult, JobStatus.read_from_job(job).summary).format_message()


JOB_TYPES = (
    jobs.BlenderJobType(
        "views", _deliver_rendered_views, build_command=job_inputs.build_blender_command
    ),
    jobs.BlenderJobType(export.JOB_TYPE.name, _deliver_export_result),
)
