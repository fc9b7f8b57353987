"""Blender's side of the Streamed SOG export, whose levels of detail the trainer builds."""

from dataclasses import replace
from pathlib import Path

import bpy

from .. import jobs, preferences, properties
from ..splatsmith import formats
from ..splatsmith.core import axes
from ..splatsmith.core.gaussians import Gaussians
from ..splatsmith.core.harmonics import MAX_DEGREE
from ..splatsmith.job_types import stream
from ..splatsmith.jobs import store

JOB_TYPE = jobs.BlenderJobType(
    stream.JOB_TYPE.name, lambda job, _: stream.JOB_TYPE.read_result(job).format_message()
)


def start_stream_job(
    scene: bpy.types.Scene, splats: Gaussians, output_path: Path, level_count: int, up_axis: str
) -> None:
    """Prune the levels with the Prune panel's settings, but keep the splats' SH degree."""
    settings = replace(
        properties.read_settings(properties.get_pruning_settings(scene), "prune"), degree=MAX_DEGREE
    )
    spec = stream.StreamJobSpec(level_count, axes.get_up_vector(up_axis).tolist(), settings)
    with jobs.submit_job(scene, JOB_TYPE.name, formats.get_display_name(output_path), spec) as job:
        stream.save_inputs(job, splats)
        store.record_output_path(preferences.get_data_directory(), job, output_path)
