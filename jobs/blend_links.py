"""Links jobs to the .blend files that await them, so that reopening a file restores its jobs.

A record in the data directory names the file, which covers a file that was not saved after the job
started. The file also stores its job ids, which covers a file that was moved.
"""

import json
from collections.abc import Mapping, Sized
from contextlib import suppress
from pathlib import Path
from typing import cast

import bpy

from .. import properties
from ..preferences import get_data_directory
from ..splatsmith.core.errors import SplatsmithError
from ..splatsmith.jobs import store
from ..splatsmith.jobs.directory import Job, write_json
from .registry import get_job_type
from .tracked_jobs import TRACKED_JOBS, TrackedJob, track_job

FORMAT_VERSION = 1  # Of all the data that Splatsmith stores on a scene.


def get_version_error(scene: bpy.types.Scene) -> str:
    if properties.get_job_record(scene).version <= FORMAT_VERSION:
        return ""
    return f"{scene.name} was saved by a newer Splatsmith. Update the add-on to work on it."


def write_link(tracked: TrackedJob) -> None:
    record = store.get_link_record_path(get_data_directory(), tracked.job)
    record.parent.mkdir(parents=True, exist_ok=True)
    scene = tracked.scene
    owner = {"blend": bpy.data.filepath, "scene": scene.name} if scene else {}
    write_json(record, {"folder": str(tracked.job.directory), **owner})


def remove_link(job: Job) -> None:
    store.get_link_record_path(get_data_directory(), job).unlink(missing_ok=True)


def _has_settings(scene: bpy.types.Scene) -> bool:
    """Blender creates a property group on first read, so only a non-empty group counts."""
    groups = cast(Mapping[str, Sized], scene.bl_system_properties_get() or {})
    return any(name.startswith("splatsmith_") and len(group) for name, group in groups.items())


def update_scene_records() -> None:
    """Store each scene's pending job ids. A scene without Splatsmith data gets no record."""
    for scene in bpy.data.scenes:
        pending_jobs = [t for t in TRACKED_JOBS.values() if t.scene == scene and not t.is_delivered]
        if (
            (pending_jobs or _has_settings(scene))
            and scene.is_editable
            and not get_version_error(scene)
        ):
            properties.get_job_record(scene).version = FORMAT_VERSION
            properties.get_job_record(scene).jobs = " ".join(
                tracked.job.id for tracked in pending_jobs
            )


def update_links_after_save() -> None:
    """Remove the links of delivered jobs, whose results the file now holds, and update the rest."""
    for tracked in TRACKED_JOBS.values():
        if tracked.is_delivered:
            remove_link(tracked.job)
        elif tracked.scene:
            write_link(tracked)


def _find_owner_scene(job: Job, link: dict[str, str]) -> bpy.types.Scene | None:
    for scene in bpy.data.scenes:
        if job.id in properties.get_job_record(scene).jobs.split():
            return scene
    if bpy.data.filepath and link.get("blend") == bpy.data.filepath:
        return bpy.data.scenes.get(link["scene"], bpy.context.scene)
    return None


def track_linked_jobs() -> None:
    """Track the open file's jobs, and all others that are running or need no scene."""
    for record in sorted((get_data_directory() / "links").glob("*.json")):
        with suppress(SplatsmithError, OSError, ValueError, KeyError):
            link = json.loads(record.read_bytes())
            job = Job.open_directory(Path(link["folder"]))
            scene = _find_owner_scene(job, link)
            if scene is not None and not get_version_error(scene):
                track_job(job, scene)
            elif not get_job_type(job.kind).requires_scene:
                track_job(job, None).deliver_when_finished = True
            elif job.is_running():
                owner_file = link.get("blend") or "a file that was never saved"
                track_job(
                    job, None
                ).detached_reason = f"Another file is open. This job belongs to {owner_file}."
