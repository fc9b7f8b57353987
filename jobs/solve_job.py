"""Blender's side of the solving job: starting it, and importing its capture."""

import time
from pathlib import Path

import bpy

from .. import jobs, preferences
from ..scene.cameras import capture_import
from ..splatsmith import captures
from ..splatsmith.captures.solve import derive_capture_name
from ..splatsmith.job_types import solve
from ..splatsmith.jobs import store
from ..splatsmith.jobs.directory import Job
from . import export_job


def start_solve_job(
    scene: bpy.types.Scene,
    input_paths: list[Path],
    output_directory: Path | None,
    max_frame_count: int,
    train_after_solve: bool,
) -> None:
    """By default the capture goes to captures/ in the data directory, which is never cleared."""
    spec = solve.SolveJobSpec.create_from_paths(
        input_paths, max_frame_count, train_after_solve=train_after_solve
    )
    title = derive_capture_name(input_paths)
    data_directory = preferences.get_data_directory()
    output_directory = (
        output_directory or data_directory / "captures" / time.strftime("%Y%m%d-%H%M%S") / title
    )
    solve.CAPTURE_OUTPUT.check_path(output_directory)
    with jobs.submit_job(scene, JOB_TYPE.name, title, spec) as job:
        store.record_output_path(data_directory, job, output_directory)


def _deliver_result(job: Job, scene: bpy.types.Scene) -> str:
    capture_directory = store.get_output_path(
        preferences.get_data_directory(), job
    ) or solve.CAPTURE_OUTPUT.get_default_path(job)
    # A scene that has a camera keeps it, and its resolution.
    capture_import.add_capture(
        scene, captures.read_capture_cameras(capture_directory), set_camera=scene.camera is None
    )
    if solve.JOB_TYPE.read_spec(job).train_after_solve:
        with bpy.context.temp_override(scene=scene, view_layer=scene.view_layers[0]):
            export_job.start_capture_job(bpy.context, "train")
    return solve.JOB_TYPE.read_result(job).format_message()


JOB_TYPE = jobs.BlenderJobType(solve.JOB_TYPE.name, _deliver_result)
