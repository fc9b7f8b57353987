"""A clip that was solved in Motion Tracking: its cameras, footage, lens and track points."""

from collections.abc import Sequence
from typing import cast

import bpy
import numpy as np

from ...splatsmith.captures import LensDistortion, Photo, lens_distortion, poses
from ...splatsmith.core.cameras import Camera
from ...splatsmith.core.errors import SplatsmithError
from . import camera_conversion, footage


def _read_distortion(
    tracking_camera: bpy.types.MovieTrackingCamera, width: int, height: int
) -> LensDistortion | None:
    def get_coefficients(prefix: str, names: str) -> list[float]:
        return [getattr(tracking_camera, prefix + name) for name in names.split()]

    match tracking_camera.distortion_model:
        case "POLYNOMIAL":
            return lens_distortion.create_distortion(
                "BROWN", [tracking_camera.k1, tracking_camera.k2, 0, 0, tracking_camera.k3]
            )
        case "DIVISION":
            return lens_distortion.create_distortion(
                "FULL_OPENCV", [0] * 5 + get_coefficients("division_", "k1 k2") + [0]
            )
        case "BROWN":
            # The tracker's p1 and p2 are swapped relative to OpenCV's, and its y axis points up.
            k1, k2, k3, k4, p1, p2 = get_coefficients("brown_", "k1 k2 k3 k4 p1 p2")
            return lens_distortion.create_distortion("BROWN", [k1, k2, -p2, p1, k3, k4])
        case "NUKE":
            params = get_coefficients("nuke_", "k1 k2 p1 p2")
            unit = (
                2
                * tracking_camera.focal_length_pixels
                / max(width, height / tracking_camera.pixel_aspect)
            )
            return LensDistortion("NUKE", (*params, unit)) if any(params) else None
    raise SplatsmithError(
        f"The lens model {tracking_camera.distortion_model} of the clip is not known."
    )


def read_clip_photo(
    clip: bpy.types.MovieClip, frame: int, world_to_camera: np.ndarray, name: str
) -> Photo:
    """Return the clip's 1-based `frame` as a Photo with the tracker's intrinsics and distortion."""
    tracking_camera, (width, height) = clip.tracking.camera, cast("Sequence[int]", clip.size)
    if not width:
        raise SplatsmithError(
            f"The footage of {clip.name} is missing: {footage.get_absolute_path(clip)}."
        )
    focal, (cx, cy) = (
        tracking_camera.focal_length_pixels,
        cast("Sequence[float]", tracking_camera.principal_point_pixels),
    )
    # The solver works on a frame of square pixels, whose height it rounds down.
    fy = focal * height / int(np.float32(height) * (1 / np.float32(tracking_camera.pixel_aspect)))
    camera = Camera(world_to_camera, focal, fy, cx, height - cy, width, height)
    path, index = footage.resolve_clip_frame(clip, frame)
    return Photo(
        name,
        camera,
        path,
        _read_distortion(cast("bpy.types.MovieTrackingCamera", tracking_camera), width, height),
        frame=index,
    )


def _get_solved_tracking_object(clip: bpy.types.MovieClip) -> bpy.types.MovieTrackingObject:
    tracking_object = next(entry for entry in clip.tracking.objects if entry.is_camera)
    if not tracking_object.reconstruction.is_valid or not tracking_object.reconstruction.cameras:
        raise SplatsmithError(
            f"The camera of {clip.name} is not solved. "
            "Press Solve Camera Motion in the Movie Clip Editor."
        )
    return tracking_object


def _get_camera_solver_clip(
    obj: bpy.types.Object, scene: bpy.types.Scene
) -> bpy.types.MovieClip | None:
    for constraint in obj.constraints:
        if isinstance(constraint, bpy.types.CameraSolverConstraint) and constraint.enabled:
            return scene.active_clip if constraint.use_active_clip else constraint.clip
    return None


def _get_reconstruction_to_world(
    clip: bpy.types.MovieClip, depsgraph: bpy.types.Depsgraph
) -> np.ndarray:
    """Return the transform (4, 4) of the Camera Solver camera: floor, origin and scale."""
    scene = depsgraph.scene
    for obj in filter(None, (scene.camera, *scene.objects)):
        if (
            obj.type == "CAMERA"
            and _get_camera_solver_clip(obj, cast("bpy.types.Scene", scene)) == clip
        ):
            return camera_conversion.compute_unconstrained_matrix(obj, depsgraph)
    return np.eye(4)


def read_clip_photos(
    clip: bpy.types.MovieClip, depsgraph: bpy.types.Depsgraph, frame_step: int
) -> list[Photo]:
    reconstruction_to_world = _get_reconstruction_to_world(clip, depsgraph)
    return [
        read_clip_photo(
            clip,
            solved.frame,
            poses.convert_from_opengl(reconstruction_to_world @ np.array(solved.matrix)),
            f"{clip.name} {solved.frame:06}",
        )
        for solved in list(_get_solved_tracking_object(clip).reconstruction.cameras)[::frame_step]
    ]


def read_track_points(clip: bpy.types.MovieClip, depsgraph: bpy.types.Depsgraph) -> np.ndarray:
    """Return the world positions (N, 3) of the tracks that have a bundle."""
    reconstruction_to_world = _get_reconstruction_to_world(clip, depsgraph)
    bundles = [
        track.bundle for track in _get_solved_tracking_object(clip).tracks if track.has_bundle
    ]
    return cast(
        "np.ndarray",
        np.array(bundles, float).reshape(-1, 3) @ reconstruction_to_world[:3, :3].T
        + reconstruction_to_world[:3, 3],
    )
