"""The registry of job types, with what Blender needs to launch and deliver each."""

from collections.abc import Callable
from dataclasses import dataclass

import bpy

from ..splatsmith.core.errors import SplatsmithError
from ..splatsmith.jobs.directory import Job


@dataclass(frozen=True)
class BlenderJobType:
    name: str
    # Adds a finished job's result (`JobType.read_result`) to the scene, and returns a message, or
    # "" to remove the job from the panel at once. It may start the next job.
    deliver_result: Callable[[Job, bpy.types.Scene], str]
    # The program that runs the job, if that is not the trainer's Python. Its working directory
    # is a snapshot of the library.
    build_command: Callable[[Job], list[str]] | None = None
    # Enables Pause, Finish Now and, with `supports_preview`, the live preview.
    runs_optimizer: bool = False
    supports_preview: bool = True
    # Gives a new preview object the result's transform, if that is not the identity.
    set_preview_transform: Callable[[Job, bpy.types.Scene, bpy.types.Object], object] | None = None
    # False for a job that belongs to no scene, such as the trainer's installation.
    requires_scene: bool = True


_JOB_TYPES: dict[str, BlenderJobType] = {}


def register_job_type(job_type: BlenderJobType) -> None:
    _JOB_TYPES[job_type.name] = job_type


def unregister_job_type(job_type: BlenderJobType) -> None:
    del _JOB_TYPES[job_type.name]


def get_job_type(name: str) -> BlenderJobType:
    if name not in _JOB_TYPES:
        raise SplatsmithError(
            f"This Splatsmith cannot open a job of type {name!r}. Update Splatsmith."
        )
    return _JOB_TYPES[name]
