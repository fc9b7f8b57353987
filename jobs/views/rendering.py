"""The views job, which runs in a background Blender and caches its rendered views."""

import hashlib
import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...splatsmith import captures
from ...splatsmith.core.atomic_files import open_atomic_writer
from ...splatsmith.core.cameras import Camera
from ...splatsmith.core.errors import SplatsmithError
from ...splatsmith.job_types.export import deliver_capture
from ...splatsmith.jobs import arrays
from ...splatsmith.jobs.context import JobContext, JobStopped, JobSummary, execute_job
from ...splatsmith.jobs.directory import Job
from ...splatsmith.jobs.serialization import deserialize_record, serialize_record
from . import fingerprint, job_inputs, scene_renderer
from .records import ViewsJobResult, ViewsJobSpec

MAX_CACHE_BYTES = 5 * 10**9
SEED_COUNT = 60_000
_SKY_SEED_COUNT = 3_000
_SKY_DISTANCE_FACTOR = 10  # Times the radius of the cameras and the surfaces.
_TIMEOUT_SECONDS = 24 * 3600.0  # One view can take hours.


def _compute_cache_key(camera: Camera, options: dict[str, Any]) -> str:
    pose, *rest = vars(camera).values()
    return hashlib.sha256(pose.tobytes() + repr((rest, options)).encode()).hexdigest()[:24]


def _trim_cache(cache_directory: Path, current_directory: Path) -> None:
    """Evict the least recently used scene versions above MAX_CACHE_BYTES."""
    directories = [
        directory
        for directory in cache_directory.glob("?" * len(current_directory.name))
        if directory != current_directory
    ]
    total = 0
    for directory in [
        current_directory,
        *sorted(directories, key=lambda directory: -directory.stat().st_mtime),
    ]:
        total += sum(file.stat().st_size for file in directory.iterdir())
        if total > MAX_CACHE_BYTES and directory != current_directory:
            shutil.rmtree(directory, ignore_errors=True)


def _sample_seed_points(photos: list[captures.Photo]) -> tuple[np.ndarray, np.ndarray]:
    """Return equally many points and colours per view; background samples go on a far sphere."""
    samples_per_view, views = -(-SEED_COUNT // len(photos)), []
    for photo in photos:
        view = arrays.load_arrays(photo.path.with_suffix(".npz"))
        view["eyes"] = np.broadcast_to(photo.camera.center, view["points"].shape)
        views.append(
            [view[name][:samples_per_view] for name in ("points", "colours", "sky", "eyes")]
        )
    points, colors, sky, eyes = map(np.concatenate, zip(*views, strict=True))
    if not len(points):
        return points, colors
    near = np.concatenate([points[~sky], eyes])
    radius = np.percentile(np.linalg.norm(near - np.median(near, axis=0), axis=1), 95) or 1
    rays = points[sky] - eyes[sky]
    points[sky] = (
        eyes[sky] + rays / np.linalg.norm(rays, axis=1)[:, None] * _SKY_DISTANCE_FACTOR * radius
    )
    keep = ~sky | (np.cumsum(sky) % (sky.sum() // _SKY_SEED_COUNT + 1) == 0)
    return points[keep], colors[keep]


def _run_views_job(data_directory: Path, job_context: JobContext) -> JobSummary:
    job, job_context.timeout_seconds = job_context.job, _TIMEOUT_SECONDS
    job_context.report_progress("Opening the scene")
    scene, view_layer, requested_views = job_inputs.open_scene(job)
    for notice in scene_renderer.prepare_scene(scene, view_layer):
        job_context.report_notice(notice)
    temporary_directory = job.directory / "scratch"
    temporary_directory.mkdir(exist_ok=True)
    cache = (
        data_directory
        / "views"
        / fingerprint.hash_scene(scene, view_layer, temporary_directory / "scene.blend")
    )
    cache.mkdir(parents=True, exist_ok=True)
    os.utime(cache)
    _trim_cache(cache.parent, cache)

    photos = [
        replace(p, path=cache / f"{_compute_cache_key(p.camera, options)}.png")
        for p, options in requested_views
    ]
    uncached_views = {
        photo.path: (photo.camera, options)
        for photo, (_, options) in zip(photos, requested_views, strict=True)
        if not (photo.path.exists() and photo.path.with_suffix(".npz").exists())
    }
    view_renderer = scene_renderer.SceneViewRenderer(scene, view_layer, temporary_directory)
    for index, (path, (camera, options)) in enumerate(uncached_views.items()):
        job_context.report_progress(
            f"Rendering view {index + 1:,} of {len(uncached_views):,}", index / len(uncached_views)
        )
        image_path = view_renderer.render_view(camera, **options)
        arrays.save_arrays(
            path.with_suffix(".npz"),
            view_renderer.sample_surface_points(camera, options["clip"][1]),
        )
        with open_atomic_writer(path) as file:
            file.write(image_path.read_bytes())
    shutil.rmtree(temporary_directory)

    capture, (points, colors) = (
        captures.load_capture(job.capture_directory),
        _sample_seed_points(photos),
    )
    if not len(points) and not capture.photos and view_renderer.has_depth:
        raise SplatsmithError("The cameras see nothing. Point them at an object that is rendered.")
    spec = deserialize_record(ViewsJobSpec, job.parameters)
    if spec.use_surface_seeds:
        points = np.concatenate([capture.points, points])
        capture = replace(capture, points=points, colors=np.concatenate([capture.colors, colors]))
    capture = replace(capture, photos=capture.photos + photos)
    summary = serialize_record(
        ViewsJobResult(len(uncached_views), len(photos) - len(uncached_views))
    )
    if spec.next_type_name:
        captures.save_capture(capture, job_inputs.get_rendered_capture_path(job))
    else:
        summary |= serialize_record(deliver_capture(job_context, capture, skip_conversion=True))
    job_inputs.discard_scene(job)
    return summary


def main(job_directory: Path, data_directory: Path) -> int:
    try:
        execute_job(Job.open_directory(job_directory), partial(_run_views_job, data_directory))
    except JobStopped:
        pass
    except SplatsmithError:
        return 1
    return 0
