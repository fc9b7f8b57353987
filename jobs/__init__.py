"""Blender's side of jobs: started from a scene, polled by a timer, delivered into the scene."""

from .monitor import submit_job
from .registry import BlenderJobType
from .tracked_jobs import TrackedJob, get_visible_jobs, has_running_job

__all__ = [
    "BlenderJobType",
    "TrackedJob",
    "get_visible_jobs",
    "has_running_job",
    "submit_job",
]
