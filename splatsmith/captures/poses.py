"""Conversion between camera conventions, and estimation of a capture's up direction."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core import axes
from ..core.cameras import Camera
from ..core.rotations import convert_quats_to_matrices
from .capture import Photo
from .lens_distortion import EQUIRECTANGULAR_MODEL
from .path_resolution import read_image_orientation

# Blender's and NeRF's cameras look along -z with +y up.
_OPENGL_AXIS_FLIP = np.array([1.0, -1.0, -1.0])
_MIN_CAMERAS_FOR_UP_ESTIMATE = 6  # Fewer cameras do not constrain the up direction.
_MIN_LEVEL_COSINE = np.cos(np.radians(3))
# The clockwise 90° rotations that bring a stored image's scene upright, by EXIF orientation.
_QUARTER_TURNS_BY_ORIENTATION = {3: 2, 4: 2, 5: 1, 6: 1, 7: 3, 8: 3}
_ORIENTATION_SAMPLE_COUNT = 50
# An overhead capture has nearly parallel view directions, but right axes that cancel out. These
# bound the lengths of the two mean vectors. A mix of portrait and landscape photos gives 0.71.
_MIN_OVERHEAD_FORWARD_NORM = 0.7
_MAX_OVERHEAD_RIGHT_NORM = 0.62
_OVERHEAD_PRIOR_SCALE = 2  # Between parallel lanes, only the prior constrains the pitch.


def convert_from_opengl(camera_to_world: np.ndarray) -> np.ndarray:
    """Convert a Blender or NeRF `camera_to_world` to a rigid world-to-camera matrix (4, 4).

    The result has OpenCV's camera axes. Scale is discarded.
    """
    u, _, vt = np.linalg.svd(camera_to_world[:3, :3] * _OPENGL_AXIS_FLIP)
    pose = np.eye(4)
    pose[:3, :3] = (u @ vt).T
    pose[:3, 3] = -pose[:3, :3] @ camera_to_world[:3, 3]
    return pose


def convert_to_opengl(camera: Camera) -> np.ndarray:
    """Return the camera-to-world matrix (4, 4) for OpenGL's axes: -z forward, +y up."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = camera.rotation.T * _OPENGL_AXIS_FLIP, camera.center
    return matrix


def transform_camera(camera: Camera, similarity: np.ndarray) -> Camera:
    """Return the camera with the same view after `similarity` (4, 4) is applied to the world."""
    return replace(
        camera, world_to_camera=convert_from_opengl(similarity @ convert_to_opengl(camera))
    )


def _read_quarter_turn_count(photo: Photo) -> int:
    """Return the clockwise 90° rotations from the photo's camera to the photo as displayed."""
    if photo.frame is not None or (photo.lens and photo.lens.model == EQUIRECTANGULAR_MODEL):
        return 0
    orientation, (width, height) = read_image_orientation(photo.path) or (1, (1, 1))
    is_transposed = (width - height) * (photo.camera.width - photo.camera.height) < 0
    # A transposed camera shows that the solver has already applied the orientation.
    return 0 if is_transposed else _QUARTER_TURNS_BY_ORIENTATION.get(orientation, 0)


def list_displayed_cameras(photos: Sequence[Photo]) -> list[Camera]:
    """Return the cameras of `photos`, each rolled by its EXIF orientation, for estimating up.

    COLMAP poses a portrait photo as it is stored, on its side. The intrinsics are not changed.
    """
    cameras = [photo.camera for photo in photos]
    sample_indices = np.random.default_rng(0).permutation(len(photos))[:_ORIENTATION_SAMPLE_COUNT]
    if not any(_read_quarter_turn_count(photos[index]) for index in sample_indices):
        return cameras  # The up estimate is robust to the few rolled photos that a sample misses.
    quarter_turn = np.eye(4)
    quarter_turn[:2, :2] = (0, -1), (1, 0)
    return [
        replace(
            camera,
            world_to_camera=np.linalg.matrix_power(quarter_turn, _read_quarter_turn_count(photo))
            @ camera.world_to_camera,
        )
        for photo, camera in zip(photos, cameras, strict=True)
    ]


def _estimate_up_prior(rotations: np.ndarray) -> np.ndarray:
    """Return a rough up vector (3,) from `rotations` (N, 3, 3). Its squared length is its weight.

    It is the mean camera up axis, except in an overhead capture, where those axes are horizontal.
    """
    mean_right, mean_down, mean_forward = rotations.mean(axis=0)
    if (
        np.linalg.norm(mean_forward) < _MIN_OVERHEAD_FORWARD_NORM
        or np.linalg.norm(mean_right) > _MAX_OVERHEAD_RIGHT_NORM
    ):
        return np.asarray(-mean_down)
    # Opposite headings get equal weight, so that their horizontal components cancel.
    right_axes = rotations[:, 0]
    is_reversed = right_axes @ np.linalg.eigh(right_axes.T @ right_axes)[1][:, -1] < 0
    groups = [group for group in (rotations[is_reversed], rotations[~is_reversed]) if len(group)]
    _, down, forward = np.mean([group.mean(axis=0) for group in groups], axis=0)
    is_facing_upward = down @ forward < -0.1  # As under a ceiling.
    return np.asarray((forward if is_facing_upward else -forward) * _OVERHEAD_PRIOR_SCALE)


def estimate_up_vector(cameras: Sequence[Camera]) -> np.ndarray:
    """Estimate the world's unit up vector (3,) as the direction normal to the cameras' x axes.

    Handheld cameras have arbitrary pitch but little roll. The fit uses iteratively reweighted least
    squares.
    """
    rotations = np.array([camera.rotation for camera in cameras])
    right_axes, prior_up = rotations[:, 0], _estimate_up_prior(rotations)
    up = prior_up / max(np.linalg.norm(prior_up), 1e-9)
    for _ in range(6):
        rolls = right_axes @ up
        weights = 1 / (1 + (rolls / 0.15) ** 2)  # Cauchy weights suppress rolled photos.
        weights /= weights.sum()
        # The prior regularises the solution where the right axes are degenerate, as when all
        # cameras face one way. Its weight needs only to exceed the roll noise.
        prior_weight = 0.001 + 2 * weights @ rolls**2
        up = np.linalg.eigh(
            (right_axes.T * weights) @ right_axes - prior_weight * np.outer(prior_up, prior_up)
        )[1][:, 0]
    oriented_up: np.ndarray = up if up @ prior_up >= 0 else -up
    return oriented_up


def compute_shortest_rotation(
    source_direction: np.ndarray, target_direction: np.ndarray
) -> np.ndarray:
    """Return the shortest rotation (4, 4) between two unit vectors that are not antiparallel."""
    matrix = np.eye(4)
    matrix[:3, :3] = convert_quats_to_matrices(
        np.r_[1 + source_direction @ target_direction, np.cross(source_direction, target_direction)]
    )
    return matrix


def compute_upright_rotation(cameras: Sequence[Camera], declared_up_axis: str | None) -> np.ndarray:
    """Return the rotation (4, 4) that maps the declared or estimated up direction to +Z."""
    if declared_up_axis in axes.UP_AXES:
        return axes.compute_axis_conversion(declared_up_axis, axes.BLENDER_UP_AXIS)
    if len(cameras) < _MIN_CAMERAS_FOR_UP_ESTIMATE:
        return np.eye(4)
    up = estimate_up_vector(cameras)
    # A right-angle rotation is exact, and is sufficient if the capture is nearly level.
    axis_rotation = axes.compute_axis_conversion(
        axes.find_nearest_up_axis(up), axes.BLENDER_UP_AXIS
    )
    rotated_up = axis_rotation[:3, :3] @ up
    return (
        axis_rotation
        if rotated_up[2] > _MIN_LEVEL_COSINE
        else compute_shortest_rotation(rotated_up, np.array([0.0, 0, 1])) @ axis_rotation
    )
