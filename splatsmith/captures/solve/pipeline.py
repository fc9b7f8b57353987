"""Solves photos or videos to a capture that is upright and centred on the origin."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.cameras import Camera
from ...core.errors import SplatsmithError
from .. import lens_distortion, poses
from ..capture import Capture, Photo, format_name_list
from ..colmap_writer import open_staging_directory, write_model
from . import MIN_IMAGES, NoticeCallback, StageProgressCallback, image_preparation
from .image_preparation import SfmImage
from .sfm_solver import SfmSolver

_TARGET_CAMERA_DISTANCE = 4.0  # Median distance of the cameras from the median point.
_TARGET_REGISTERED_FRACTION = 0.95
_MIN_REGISTERED_FRACTION = 0.5
_MIN_POINTS_PER_IMAGE = 15  # 3D points that an image must observe to count as registered.
_MIN_TRIANGULATION_ANGLE = np.radians(1.5)
_PURE_ROTATION_MESSAGE = (
    "The solve failed: the camera turns but hardly moves, so nothing has depth. "
    "Walk around the subject."
)
_COLMAP_UP_VECTOR = np.array([0.0, -1, 0])  # Also that of the splats trained on a COLMAP model.


def _collect_registered_photos(model: Any, sfm_images: list[SfmImage]) -> dict[int, Photo]:
    """Return the photos with a pose, enough points and a plausible focal length, by image index."""
    indices = {sfm_image.working_path.name: index for index, sfm_image in enumerate(sfm_images)}
    registered = {}
    for image in model.images.values() if model else ():
        if not image.has_pose or image.num_points3D < _MIN_POINTS_PER_IMAGE:
            continue
        sfm_image, (focal, cx, cy, k) = sfm_images[indices[image.name]], image.camera.params
        if not 0.15 < focal / max(sfm_image.working_size) < 30:
            continue
        pose = np.vstack([image.cam_from_world().matrix(), (0, 0, 0, 1)])
        camera = Camera(pose, focal, focal, cx, cy, *sfm_image.working_size).resize_viewport(
            *sfm_image.size
        )
        lens = lens_distortion.create_distortion("OPENCV", (k, 0, 0, 0))
        registered[indices[image.name]] = Photo(sfm_image.name, camera, sfm_image.path, lens)
    return dict(sorted(registered.items()))


def _compute_median_triangulation_angle(model: Any) -> float:
    """Return the median of each point's largest angle between two of its rays, in radians."""
    angles, points = [], list(model.points3D.values())
    for point in points[:: len(points) // 300 + 1]:
        centers = [model.image(seen.image_id).projection_center() for seen in point.track.elements]
        rays = (centers - point.xyz) / np.linalg.norm(centers - point.xyz, axis=1, keepdims=True)
        angles.append(np.arccos(np.clip((rays @ rays.T).min(), -1, 1)))
    return float(np.median(angles))


def _reconstruct_best_model(
    sfm_images: list[SfmImage], work_directory: Path, report_progress: StageProgressCallback
) -> Any:
    """Run global mapping on few pairs; match more, then map incrementally, while images are
    missing.
    """
    solver = SfmSolver(sfm_images, work_directory, report_progress)
    all_indices = list(range(len(sfm_images)))
    solver.extract_features()
    solver.match_images(all_indices, retrieval_count=8, sequential_overlap=2)
    if solver.is_pure_rotation():
        raise SplatsmithError(_PURE_ROTATION_MESSAGE)
    best = solver.run_global_mapping()

    def list_unregistered_indices(model: Any) -> list[int]:
        return sorted({*all_indices} - {*_collect_registered_photos(model, sfm_images)})

    def is_incomplete(model: Any) -> bool:
        return len(list_unregistered_indices(model)) > (1 - _TARGET_REGISTERED_FRACTION) * len(
            sfm_images
        )

    if is_incomplete(best) and solver.match_images(
        list_unregistered_indices(best), retrieval_count=40, sequential_overlap=6
    ):
        best = min(
            best,
            solver.run_global_mapping(),
            key=lambda model: len(list_unregistered_indices(model)),
        )
    if is_incomplete(best):
        best = min(
            best,
            solver.run_incremental_mapping(),
            key=lambda model: len(list_unregistered_indices(model)),
        )
    return best


def _compute_normalization_transform(photos: list[Photo], points: np.ndarray) -> np.ndarray:
    """Return the similarity (4, 4) that makes -Y up, centres the points and sets the scale."""
    cameras = [photo.camera for photo in photos]
    up, median_point = poses.estimate_up_vector(cameras), np.median(points, axis=0)
    # Flip first, because the shortest rotation between opposite vectors has no unique axis.
    flip = np.diag([1.0, -1, -1, 1]) if up @ _COLMAP_UP_VECTOR < 0 else np.eye(4)
    matrix: np.ndarray = (
        poses.compute_shortest_rotation(flip[:3, :3] @ up, _COLMAP_UP_VECTOR) @ flip
    )
    matrix[:3, :3] *= _TARGET_CAMERA_DISTANCE / np.median(
        [np.linalg.norm(c.center - median_point) for c in cameras]
    )
    matrix[:3, 3] = -matrix[:3, :3] @ median_point
    return matrix


def _create_capture(model: Any, sfm_images: list[SfmImage]) -> Capture:
    photos = list(_collect_registered_photos(model, sfm_images).values())
    if len(photos) < max(MIN_IMAGES, _MIN_REGISTERED_FRACTION * len(sfm_images)):
        raise SplatsmithError(
            f"The solve failed: only {len(photos):,} of {len(sfm_images):,} images could be "
            "placed. Shoot one static subject with visible texture, keep it sharp, and move in "
            "small steps so that each image overlaps the last by two thirds."
        )
    if _compute_median_triangulation_angle(model) < _MIN_TRIANGULATION_ANGLE:
        raise SplatsmithError(_PURE_ROTATION_MESSAGE)
    model_points = model.points3D.values()
    points, colors = (
        np.array([p.xyz for p in model_points]),
        np.array([p.color for p in model_points], np.uint8),
    )
    matrix = _compute_normalization_transform(photos, points)
    photos = [
        replace(photo, camera=poses.transform_camera(photo.camera, matrix)) for photo in photos
    ]
    return Capture(photos, points @ matrix[:3, :3].T + matrix[:3, 3], colors, up_axis="-Y")


def solve_cameras(
    input_paths: list[Path],
    output_directory: Path,
    work_directory: Path,
    max_frame_count: int,
    report_progress: StageProgressCallback,
    report_notice: NoticeCallback,
) -> tuple[int, int]:
    """Write a capture into a new or empty directory. Return the registered and total image counts.

    `work_directory` holds temporary files, and is deleted before and after the solve.
    """
    shutil.rmtree(work_directory, ignore_errors=True)
    (work_directory / "images").mkdir(parents=True)
    try:
        with open_staging_directory(output_directory) as staging_directory:
            sfm_images = image_preparation.prepare_images(
                input_paths,
                max_frame_count,
                staging_directory / "images",
                work_directory / "images",
                report_progress,
                report_notice,
            )
            model = _reconstruct_best_model(sfm_images, work_directory, report_progress)
            capture = _create_capture(model, sfm_images)
            registered_paths = {photo.path for photo in capture.photos}
            if unregistered := [each for each in sfm_images if each.path not in registered_paths]:
                names = format_name_list([sfm_image.name for sfm_image in unregistered])
                report_notice(f"Not placed: {names}.")
            for sfm_image in unregistered:
                sfm_image.path.unlink()
            write_model(capture, staging_directory)
    finally:
        shutil.rmtree(work_directory, ignore_errors=True)
    return len(registered_paths), len(sfm_images)
