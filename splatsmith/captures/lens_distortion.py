"""Lens distortion models, with COLMAP's names and parameter orders.

Each model maps normalised pinhole coordinates (x/z, y/z) to distorted coordinates, which the focal
length and the principal point then map to pixels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.cameras import Camera

PlaneCoordinates = tuple[np.ndarray, np.ndarray]

EQUIRECTANGULAR_MODEL = "EQUIRECTANGULAR"
# Undistortion widens the field of view to this half-angle at most.
_MAX_HALF_FOV_TANGENT = np.tan(np.radians(60))


def _evaluate_radial_polynomial(r2: np.ndarray, coefficients: Sequence[float]) -> np.ndarray:
    """Evaluate 1 + k1·r² + k2·r⁴ + … at the squared radii `r2`."""
    return np.polyval([*reversed(coefficients), 1.0], r2)


def _scale_coordinates(x: np.ndarray, y: np.ndarray, factor: np.ndarray) -> PlaneCoordinates:
    return x * factor, y * factor


def _distort_radial(x: np.ndarray, y: np.ndarray, *k: float) -> PlaneCoordinates:
    return _scale_coordinates(x, y, _evaluate_radial_polynomial(x * x + y * y, k))


def _apply_tangential_distortion(
    x: np.ndarray, y: np.ndarray, radial_factor: np.ndarray, p1: float, p2: float
) -> PlaneCoordinates:
    r2 = x * x + y * y
    return (
        x * radial_factor + 2 * p1 * x * y + p2 * (r2 + 2 * x * x),
        y * radial_factor + 2 * p2 * x * y + p1 * (r2 + 2 * y * y),
    )


def _distort_brown_conrady(
    x: np.ndarray,
    y: np.ndarray,
    k1: float,
    k2: float,
    p1: float,
    p2: float,
    *higher_order_coefficients: float,
) -> PlaneCoordinates:
    return _apply_tangential_distortion(
        x,
        y,
        _evaluate_radial_polynomial(x * x + y * y, (k1, k2, *higher_order_coefficients)),
        p1,
        p2,
    )


def _distort_rational(x: np.ndarray, y: np.ndarray, *params: float) -> PlaneCoordinates:
    k1, k2, p1, p2, k3, *denominator_coefficients = params
    r2 = x * x + y * y
    return _apply_tangential_distortion(
        x,
        y,
        _evaluate_radial_polynomial(r2, (k1, k2, k3))
        / _evaluate_radial_polynomial(r2, denominator_coefficients),
        p1,
        p2,
    )


def _compute_radius(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    radius: np.ndarray = np.maximum(np.hypot(x, y), 1e-12)
    return radius


def _distort_fisheye(x: np.ndarray, y: np.ndarray, *k: float) -> PlaneCoordinates:
    r = _compute_radius(x, y)
    return _distort_radial(*_scale_coordinates(x, y, np.arctan(r) / r), *k)


def _distort_fov(x: np.ndarray, y: np.ndarray, omega: float) -> PlaneCoordinates:
    r = _compute_radius(x, y)
    return (
        _scale_coordinates(x, y, np.arctan(2 * r * np.tan(omega / 2)) / (r * omega))
        if omega
        else (x, y)
    )


def _distort_thin_prism(x: np.ndarray, y: np.ndarray, *params: float) -> PlaneCoordinates:
    x, y = _distort_fisheye(x, y)
    u, v = _distort_brown_conrady(x, y, *params[:6])
    r2 = x * x + y * y
    return u + params[6] * r2, v + params[7] * r2


def _distort_rad_tan_thin_prism(x: np.ndarray, y: np.ndarray, *params: float) -> PlaneCoordinates:
    p0, p1, s0, s1, s2, s3 = params[6:]
    x, y = _distort_fisheye(x, y, *params[:6])
    u, v = _distort_brown_conrady(x, y, 0, 0, p1, p0)
    r2 = x * x + y * y
    return u + (s0 + s1 * r2) * r2, v + (s2 + s3 * r2) * r2


def _distort_division(x: np.ndarray, y: np.ndarray, k: float) -> PlaneCoordinates:
    return _scale_coordinates(x, y, 2 / (1 + np.sqrt(1 - 4 * k * (x * x + y * y))))


def _distort_eucm(x: np.ndarray, y: np.ndarray, alpha: float, beta: float) -> PlaneCoordinates:
    return _scale_coordinates(x, y, 1 / (alpha * np.sqrt(beta * (x * x + y * y) + 1) + 1 - alpha))


def _distort_nuke(x: np.ndarray, y: np.ndarray, *params: float) -> PlaneCoordinates:
    """Invert Nuke's model, which maps distorted to undistorted, by fixed-point iteration.

    `params` is (k1, k2, p1, p2, unit); `unit` scales normalised coordinates to Nuke's.
    """
    k1, k2, p1, p2, unit = params
    u, v = x, y
    for _ in range(50):
        u2, v2 = (u * unit) ** 2, (v * unit) ** 2
        radial = _evaluate_radial_polynomial(u2 + v2, (k1, k2))
        u, v = (u + x * (radial + p1 * v2)) / 2, (v + y * (radial + p2 * u2)) / 2
    return u, v


def compute_cube_face_rotation(yaw: float, pitch: float) -> np.ndarray:
    """Return the rotation (3, 3) from panorama to cube-face camera space.

    `yaw` is positive to the right and `pitch` upwards, both in radians.
    """
    forward = np.array([np.sin(yaw) * np.cos(pitch), -np.sin(pitch), np.cos(yaw) * np.cos(pitch)])
    right = np.array([np.cos(yaw), 0, -np.sin(yaw)])
    return np.array([right, np.cross(forward, right), forward])


def _project_equirectangular(
    x: np.ndarray, y: np.ndarray, yaw: float, pitch: float
) -> PlaneCoordinates:
    """Map cube-face coordinates to (longitude, latitude). Both ranges are normalised to ±1."""
    a, b, c = np.moveaxis(
        np.stack([x, y, np.ones_like(x)], -1) @ compute_cube_face_rotation(yaw, pitch), -1, 0
    )
    return np.arctan2(a, c) / np.pi, np.arctan2(b, np.hypot(a, c)) / (np.pi / 2)


_DISTORTION_FUNCTIONS: dict[str, Callable[..., PlaneCoordinates]] = {
    "SIMPLE_RADIAL": _distort_radial,
    "RADIAL": _distort_radial,
    "OPENCV": _distort_brown_conrady,
    "FULL_OPENCV": _distort_rational,
    "FOV": _distort_fov,
    "SIMPLE_DIVISION": _distort_division,
    "DIVISION": _distort_division,
    "EUCM": _distort_eucm,
    "SIMPLE_FISHEYE": _distort_fisheye,
    "FISHEYE": _distort_fisheye,
    "SIMPLE_RADIAL_FISHEYE": _distort_fisheye,
    "RADIAL_FISHEYE": _distort_fisheye,
    "OPENCV_FISHEYE": _distort_fisheye,
    "THIN_PRISM_FISHEYE": _distort_thin_prism,
    "RAD_TAN_THIN_PRISM_FISHEYE": _distort_rad_tan_thin_prism,
    EQUIRECTANGULAR_MODEL: _project_equirectangular,
    # The following models are not in COLMAP.
    "BROWN": _distort_brown_conrady,  # k1 k2 p1 p2 k3 k4; k4 is the coefficient of r⁸.
    "NUKE": _distort_nuke,
}


@dataclass(frozen=True)
class LensDistortion:
    model: str
    params: tuple[float, ...]  # Excludes the focal length and the principal point.

    def distort_coordinates(self, x: np.ndarray, y: np.ndarray) -> PlaneCoordinates:
        with np.errstate(all="ignore"):
            return _DISTORTION_FUNCTIONS[self.model](x, y, *self.params)

    def project_to_pixels(self, camera: Camera, x: np.ndarray, y: np.ndarray) -> PlaneCoordinates:
        """Project the camera-space rays (x, y, 1) to pixel coordinates in the distorted photo."""
        x, y = self.distort_coordinates(x, y)
        return x * camera.fx + camera.cx, y * camera.fy + camera.cy

    def compute_undistorted_camera(self, camera: Camera) -> Camera:
        """Return the widest pinhole camera of the same size that the photo covers entirely."""
        if self.model == EQUIRECTANGULAR_MODEL:
            return camera
        edge_samples, edge_ends = np.linspace(0, 1, 17), np.repeat([0.0, 1.0], 17)
        x = (np.r_[edge_samples, edge_samples, edge_ends] * camera.width - camera.cx) / camera.fx
        y = (np.r_[edge_ends, edge_samples, edge_samples] * camera.height - camera.cy) / camera.fy
        max_scale = np.clip(_MAX_HALF_FOV_TANGENT / max(np.abs(x).max(), np.abs(y).max()), 1, 1.5)
        scales = np.arange(100, 200 * max_scale + 0.5)[:, None] / 200
        u, v = self.project_to_pixels(camera, x * scales, y * scales)
        is_inside = (u > -0.5) & (u < camera.width + 0.5) & (v > -0.5) & (v < camera.height + 0.5)
        # At large radii a polynomial stops being monotonic and maps rays back into the photo.
        is_inside[1:] &= np.diff(np.hypot(u - camera.cx, v - camera.cy), axis=0) >= 0
        valid_scale_count = np.logical_and.accumulate(is_inside.all(axis=1)).sum()
        scale = float(scales[max(valid_scale_count - 1, 0), 0])
        return replace(camera, fx=camera.fx / scale, fy=camera.fy / scale)


def create_distortion(model: str, params: Sequence[float]) -> LensDistortion | None:
    """Return the distortion of a `model`, or None if it is the identity."""
    if not any(params) and "FISHEYE" not in model:
        return None
    return LensDistortion(model, tuple(map(float, params)))


def create_cube_faces(pose: np.ndarray, width: int) -> dict[str, tuple[Camera, LensDistortion]]:
    """Return the six cube-face cameras, by name, of a panorama that is `width` pixels wide.

    `pose` (4, 4) is the panorama's world-to-camera matrix.
    """
    quarter_turns = {"front": (0, 0), "right": (1, 0), "back": (2, 0), "left": (3, 0)}
    face_size, faces = max(round(width / np.pi), 1), {}
    for name, (yaw, pitch) in (quarter_turns | {"up": (0, 1), "down": (0, -1)}).items():
        angles = (yaw * np.pi / 2, pitch * np.pi / 2)
        face_pose = pose.copy()
        face_pose[:3] = compute_cube_face_rotation(*angles) @ pose[:3]
        half_size = face_size / 2
        faces[name] = (
            Camera(face_pose, half_size, half_size, half_size, half_size, face_size, face_size),
            LensDistortion(EQUIRECTANGULAR_MODEL, angles),
        )
    return faces
