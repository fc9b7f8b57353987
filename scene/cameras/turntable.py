"""A camera that orbits splats: a pivot empty, a child camera and one editable F-curve."""

import math
from collections.abc import Sequence
from typing import cast

import bpy
import numpy as np

from ...splatsmith.core.camera_orbits import Orbit, fit_orbit_to_points
from ...splatsmith.core.cameras import Camera
from ...splatsmith.core.errors import SplatsmithError
from ..instances import GeometryInstance
from ..splats import splat_data
from . import camera_conversion

_MAX_SAMPLE_COUNT = 200_000  # Means sampled to locate the subject.
_INLIER_QUANTILE = 0.9  # The opacity-weighted distance quantile that defines the subject radius.
_OUTLIER_DISTANCE_FACTOR = 1.75  # Splats beyond this many subject radii are outliers.


def _compute_weighted_quantiles(
    values: np.ndarray, weights: np.ndarray, *quantiles: float
) -> np.ndarray:
    return np.quantile(values, quantiles, axis=0, weights=weights, method="inverted_cdf")


def sample_subject_points(instances: Sequence[GeometryInstance]) -> np.ndarray:
    """Return sampled world-space means (N, 3), without transparent splats and outliers."""
    clouds = {
        data: splat_data.read_splats(cast("bpy.types.PointCloud", data), max_degree=0)
        for data in {instance.data for instance in instances}
    }
    step = max(1, sum(len(clouds[instance.data]) for instance in instances) // _MAX_SAMPLE_COUNT)
    rows = [np.empty((0, 4))]
    for instance in instances:
        sample = clouds[instance.data][::step]
        with np.errstate(invalid="ignore"):
            means = sample.means @ instance.matrix[:3, :3].T + instance.matrix[:3, 3]
        rows.append(np.column_stack([means, sample.opacities]))
    table = np.concatenate(rows)
    table = table[np.isfinite(table).all(axis=1) & (table[:, 3] > 0)]
    if not len(table):
        raise SplatsmithError("There are no visible splats to frame. Select a splat object first.")
    means, weights = table[:, :3], table[:, 3]
    distances = np.linalg.norm(means - _compute_weighted_quantiles(means, weights, 0.5), axis=1)
    is_inlier = distances <= _OUTLIER_DISTANCE_FACTOR * _compute_weighted_quantiles(
        distances, weights, _INLIER_QUANTILE
    )
    # Clamp the remaining low-opacity floaters.
    low, high = _compute_weighted_quantiles(means[is_inlier], weights[is_inlier], 0.001, 0.999)
    return cast("np.ndarray", means[is_inlier].clip(low, high))


def _compute_half_fov_tangents(scene: bpy.types.Scene, focal_length: float) -> np.ndarray:
    """Return the tangents (2,) of half the horizontal and vertical fields of view."""
    width, height, aspect = camera_conversion.get_scene_resolution(scene)
    sides = np.array([width, height * aspect])
    return cast(
        "np.ndarray", sides / sides.max() * camera_conversion.SENSOR_WIDTH_MM / 2 / focal_length
    )


def fit_orbit(
    scene: bpy.types.Scene, points: np.ndarray, elevation: float, focal_length: float
) -> Orbit:
    return fit_orbit_to_points(points, elevation, _compute_half_fov_tangents(scene, focal_length))


def match_focal_length(scene: bpy.types.Scene, photo_cameras: Sequence[Camera]) -> float:
    """Return the focal length that matches the photos' field of view on the shorter side."""
    half_fov_tangent = np.median(
        [min(camera.width / camera.fx, camera.height / camera.fy) / 2 for camera in photo_cameras]
    )
    return float(_compute_half_fov_tangents(scene, 1).min() / half_fov_tangent)


def _insert_orbit_keyframes(
    pivot: bpy.types.Object, orbit: Orbit, start_frame: int, frame_count: int
) -> None:
    """Key a full turn or an oscillating arc. The last key is one frame past the end, to loop."""
    is_full_turn = orbit.sweep_angle >= math.tau
    keys = orbit.azimuth + orbit.sweep_angle * np.array(
        (0, 1) if is_full_turn else (-0.5, 0.5, -0.5)
    )
    for frame, angle in zip(
        np.linspace(start_frame, start_frame + frame_count, len(keys)), keys, strict=True
    ):
        pivot.rotation_euler.z = angle
        pivot.keyframe_insert("rotation_euler", index=2, frame=frame)
    pivot.rotation_euler.z = keys[0]
    curve = pivot.animation_data.action.fcurve_ensure_for_datablock(
        pivot, "rotation_euler", index=2
    )
    curve.extrapolation = "LINEAR"
    for key in curve.keyframe_points:
        key.interpolation, key.easing = "LINEAR" if is_full_turn else "SINE", "EASE_IN_OUT"
    if not is_full_turn:
        curve.modifiers.new("CYCLES")


def add_turntable_rig(
    scene: bpy.types.Scene, orbit: Orbit, frame_count: int, focal_length: float, subject_size: float
) -> None:
    """Add the orbiting scene camera, and set the frame range to `frame_count` frames."""
    pivot, radius = bpy.data.objects.new("Turntable", None), orbit.distance or subject_size or 1.0
    pivot.location, pivot.empty_display_size = orbit.center, radius / 20  # type: ignore[assignment]
    camera = bpy.data.objects.new("Turntable Camera", bpy.data.cameras.new("Turntable Camera"))
    camera.parent = pivot
    camera.data.lens, camera.data.sensor_width = focal_length, camera_conversion.SENSOR_WIDTH_MM
    camera.location = orbit.compute_eye_position(0) - orbit.center
    camera.rotation_euler = (math.pi / 2 - orbit.elevation, 0, 0)
    camera.data.clip_start, camera.data.clip_end = radius / 100, radius * 1000
    camera.data.display_size = radius / 10
    camera.data.dof.focus_object = pivot if orbit.distance else None
    for obj in (pivot, camera):
        scene.collection.objects.link(obj)
    _insert_orbit_keyframes(pivot, orbit, scene.frame_start, frame_count)
    scene.camera = camera
    scene.frame_end = scene.frame_start + frame_count - 1
