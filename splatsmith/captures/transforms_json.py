"""JSON cameras: the transforms of NeRF, instant-ngp and nerfstudio, and 3DGS's cameras.json."""

import json
import math
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ..core.errors import SplatsmithError
from . import lens_distortion, poses
from .capture import Capture, Photo, create_cube_face_photos, create_validated_camera
from .path_resolution import PathResolver, convert_to_posix_path, read_image_size
from .seed_points import read_seed_points

_DEFAULT_IMAGE_SIZE = (800, 800)  # Used if the file declares no size and no photo is found.
_PERSPECTIVE_MODELS = (
    "OPENCV",
    "PINHOLE",
    "SIMPLE_PINHOLE",
    "SIMPLE_RADIAL",
    "RADIAL",
    "PERSPECTIVE",
)
_DISTORTION_KEYS_BY_MODEL = {
    "OPENCV": "k1 k2 p1 p2",
    "BROWN": "k1 k2 p1 p2 k3 k4",
    "FULL_OPENCV": "k1 k2 p1 p2 k3 k4 k5 k6",
    "OPENCV_FISHEYE": "k1 k2 k3 k4",
    "RAD_TAN_THIN_PRISM_FISHEYE": "k1 k2 k3 k4 k5 k6 p1 p2 s1 s2 s3 s4",
}
# instant-ngp's keys for unsupported lenses. The rows of its "equirectangular" are uniform in
# height, not in latitude.
_UNSUPPORTED_LENS_KEYS = ("equirectangular", "orthographic", "ftheta_p0")


def _parse_distortion(
    values: Mapping[str, Any], model: str
) -> lens_distortion.LensDistortion | None:
    if "distortion_params" in values:
        if model == "FISHEYE624":
            names = _DISTORTION_KEYS_BY_MODEL["RAD_TAN_THIN_PRISM_FISHEYE"].split()
        else:
            names = ["k1", "k2", "k3", "k4", "p1", "p2"]
        values = {**values, **dict(zip(names, values["distortion_params"], strict=False))}
    if values.get("is_fisheye") or model == "FISHEYE":
        model = "OPENCV_FISHEYE"
    elif model == "FISHEYE624":
        model = "RAD_TAN_THIN_PRISM_FISHEYE"
    elif model in _PERSPECTIVE_MODELS:
        model = "BROWN" if values.get("k3") or values.get("k4") else "OPENCV"
    if model not in _DISTORTION_KEYS_BY_MODEL:
        raise ValueError(f"its camera_model, {model}, is not supported")
    return lens_distortion.create_distortion(
        model, [float(values.get(key, 0)) for key in _DISTORTION_KEYS_BY_MODEL[model].split()]
    )


def _parse_focal_length(values: Mapping[str, Any], axis: str, size_pixels: float) -> float | None:
    if f"fl_{axis}" in values:
        if not values[f"fl_{axis}"]:
            raise ValueError(f"its fl_{axis} is zero or null")
        return float(values[f"fl_{axis}"])
    if f"{axis}_fov" in values:
        return size_pixels / 2 / math.tan(math.radians(float(values[f"{axis}_fov"])) / 2)
    if f"camera_angle_{axis}" in values:
        return size_pixels / 2 / math.tan(float(values[f"camera_angle_{axis}"]) / 2)
    return None


def _parse_focal_lengths(
    values: ChainMap[str, Any], width: float, height: float
) -> tuple[float, float]:
    """Return (fx, fy). A frame with any focal length key inherits none from the top level."""
    for layer in values.maps:
        fx, fy = _parse_focal_length(layer, "x", width), _parse_focal_length(layer, "y", height)
        if focal_length := fx or fy:
            return fx or focal_length, fy or focal_length
    raise ValueError("it has neither fl_x nor camera_angle_x")


def _parse_pose(matrix_values: Any) -> np.ndarray:
    matrix = np.array(matrix_values, float).reshape(-1, 4)
    if len(matrix) < 3 or not np.isfinite(matrix).all() or not np.linalg.det(matrix[:3, :3]) > 0:
        raise ValueError("its transform_matrix is not a finite matrix with a positive determinant")
    return poses.convert_from_opengl(matrix)


def _parse_frame(values: ChainMap[str, Any], path: Path, size: tuple[float, float]) -> list[Photo]:
    name, pose = (
        str(convert_to_posix_path(values["file_path"])),
        _parse_pose(values["transform_matrix"]),
    )
    model = str(values.get("camera_model", "OPENCV")).strip().upper()
    width, height = size
    if model == lens_distortion.EQUIRECTANGULAR_MODEL or values.get("latlong"):
        return create_cube_face_photos(name, path, pose, round(width))
    for key in _UNSUPPORTED_LENS_KEYS:
        if values.get(key, False) is not False:
            raise ValueError(
                f"instant-ngp's lens {key} is not supported; use latlong for a 360° photo"
            )
    principal_point = float(values.get("cx", width / 2)), float(values.get("cy", height / 2))
    camera = create_validated_camera(
        name, pose, (*_parse_focal_lengths(values, width, height), *principal_point), width, height
    )
    return [Photo(name, camera, path, _parse_distortion(values, model))]


def _drop_null_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the nulls that mark unused keys. A null focal length is kept, so that it is an error."""
    return {
        key: value for key, value in values.items() if value is not None or key in ("fl_x", "fl_y")
    }


def _parse_test_split(json_path: Path, shared_values: dict[str, Any]) -> set[PurePosixPath]:
    """Return nerfstudio's test split, or else its validation split, minus the training split."""
    try:
        train, val, test = (
            {convert_to_posix_path(name) for name in shared_values.get(f"{split}_filenames", ())}
            for split in ("train", "val", "test")
        )
    except (TypeError, AttributeError):
        raise SplatsmithError(f"The splits in {json_path} are not lists of file names.") from None
    return (test or val) - train


def _parse_frames(
    json_path: Path, document: dict[str, Any], path_resolver: PathResolver
) -> list[Photo]:
    photos, size, shared_values = [], None, _drop_null_values(document)
    test_names = _parse_test_split(json_path, shared_values)
    for frame_number, frame in enumerate(document["frames"], start=1):
        try:
            values = ChainMap(_drop_null_values(frame), shared_values)
            name = convert_to_posix_path(values["file_path"])
            if not name.name:
                raise ValueError("its file_path names no file")
            image_path = path_resolver.find_image(json_path.parent, str(name))
            if "w" in values and "h" in values:
                size = float(values["w"]), float(values["h"])
            elif image_path:
                with suppress(SplatsmithError):  # Reported later, when the photos are decoded.
                    size = read_image_size(image_path)
            mask = values.get("mask_path")
            mask = mask and path_resolver.find_image(json_path.parent, mask)
            for photo in _parse_frame(
                values, image_path or Path(name), size or _DEFAULT_IMAGE_SIZE
            ):
                photos.append(replace(photo, mask=mask or None, test=name in test_names))
        except KeyError as error:
            raise SplatsmithError(
                f"Frame {frame_number} of {json_path} has no {error.args[0]}."
            ) from None
        except (ValueError, TypeError, AttributeError, ZeroDivisionError) as error:
            raise SplatsmithError(
                f"Frame {frame_number} of {json_path} cannot be used: {error}."
            ) from None
    return photos


def _parse_3dgs_cameras(json_path: Path, entries: list[Any]) -> list[Photo]:
    photos = []
    try:
        for entry in entries:
            name, width, height = (
                str(convert_to_posix_path(entry["img_name"])),
                entry["width"],
                entry["height"],
            )
            pose = np.eye(4)
            pose[:3, :3] = np.transpose(entry["rotation"])
            pose[:3, 3] = -pose[:3, :3] @ entry["position"]
            intrinsics = (entry["fx"], entry["fy"], width / 2, height / 2)
            photos.append(
                Photo(
                    name, create_validated_camera(name, pose, intrinsics, width, height), Path(name)
                )
            )
    except (KeyError, ValueError, TypeError, AttributeError):
        raise SplatsmithError(
            f"Entry {len(photos) + 1} of {json_path} is not a camera with img_name, width, height, "
            "position, rotation, fx and fy."
        ) from None
    return photos


def read_camera_json(json_path: Path, path_resolver: PathResolver) -> Capture:
    """Read the cameras of one JSON file. A photo that is not found has its name as its path."""
    try:
        document = json.loads(json_path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise SplatsmithError(f"{json_path} is not valid JSON: {error}.") from None
    if isinstance(document, list):
        return Capture(_parse_3dgs_cameras(json_path, document))
    if not isinstance(document, dict) or not isinstance(document.get("frames"), list):
        raise SplatsmithError(f"{json_path} has no list of frames, so it is not a transforms file.")
    photos = _parse_frames(json_path, document, path_resolver)
    if not document.get("ply_file_path"):
        return Capture(photos)
    # nerfstudio has already applied applied_transform to these points, as to the cameras.
    points_path = path_resolver.resolve_path(
        json_path.parent, convert_to_posix_path(str(document["ply_file_path"]))
    )
    if not points_path.is_file():
        return Capture(photos, notices=(f"The seed points, {points_path.name}, are missing.",))
    return Capture(photos, *read_seed_points(points_path))
