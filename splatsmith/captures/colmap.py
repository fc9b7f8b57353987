"""The reader of COLMAP's text and binary models.

Rigs and frames are ignored, because each image has its own pose.
"""

import math
import mmap
import struct
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..core.errors import SplatsmithError
from ..core.rotations import convert_quats_to_matrices
from . import lens_distortion
from .capture import Capture, Photo, create_cube_face_photos, create_validated_camera
from .path_resolution import PathResolver, convert_to_posix_path

# Model name -> (focal length count, parameter count), in the order of COLMAP's model ids.
CAMERA_MODELS = {
    "SIMPLE_PINHOLE": (1, 3),
    "PINHOLE": (2, 4),
    "SIMPLE_RADIAL": (1, 4),
    "RADIAL": (1, 5),
    "OPENCV": (2, 8),
    "OPENCV_FISHEYE": (2, 8),
    "FULL_OPENCV": (2, 12),
    "FOV": (2, 5),
    "SIMPLE_RADIAL_FISHEYE": (1, 4),
    "RADIAL_FISHEYE": (1, 5),
    "THIN_PRISM_FISHEYE": (2, 12),
    "RAD_TAN_THIN_PRISM_FISHEYE": (2, 16),
    "SIMPLE_DIVISION": (1, 4),
    "DIVISION": (2, 5),
    "SIMPLE_FISHEYE": (1, 3),
    "FISHEYE": (2, 4),
    "EUCM": (2, 6),
    lens_distortion.EQUIRECTANGULAR_MODEL: (0, 2),
}
COUNT_STRUCT = struct.Struct("<Q")
CAMERA_STRUCT = struct.Struct("<IiQQ")
IMAGE_STRUCT = struct.Struct("<I7dI")
POINT_DTYPE = np.dtype(
    [("id", "<u8"), ("xyz", "<f8", 3), ("rgb", "u1", 3), ("error", "<f8"), ("track", "<u8")]
)


class ColmapModel(NamedTuple):
    cameras_path: Path
    images_path: Path
    points_path: Path | None


class _ColmapCamera(NamedTuple):
    model: str
    width: int
    height: int
    params: tuple[float, ...]


class _ColmapImage(NamedTuple):
    name: str
    camera_id: int
    pose: tuple[float, ...]  # World to camera: the wxyz quaternion, then the translation.


def _create_unknown_model_error(path: Path, model: str | int) -> SplatsmithError:
    return SplatsmithError(
        f"{path} has the unknown camera model {model}. Undistort the capture with COLMAP first."
    )


def _iter_data_lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for line_number, line in enumerate(map(str.strip, file), start=1):
            if line and not line.startswith("#"):
                yield line_number, line


def _create_line_error(path: Path, line_number: int, line: str, expected: str) -> SplatsmithError:
    return SplatsmithError(
        f"Line {line_number} of {path} must contain {expected}, not {line[:60]!r}."
    )


def _parse_text_cameras(path: Path) -> dict[int, _ColmapCamera]:
    cameras: dict[int, _ColmapCamera] = {}
    for line_number, line in _iter_data_lines(path):
        try:
            camera_id, model, width, height, *params = line.split()
            camera = _ColmapCamera(
                model.upper(), int(width), int(height), tuple(map(float, params))
            )
            existing_camera = cameras.setdefault(int(camera_id), camera)
        except ValueError:
            raise _create_line_error(
                path, line_number, line, "an id, a model, a size and parameters"
            ) from None
        if camera.model not in CAMERA_MODELS:
            raise _create_unknown_model_error(path, model)
        if len(params) != CAMERA_MODELS[camera.model][1]:
            raise _create_line_error(
                path, line_number, line, f"{CAMERA_MODELS[camera.model][1]} parameters"
            )
        if existing_camera is not camera and existing_camera != camera:
            raise _create_line_error(path, line_number, line, "a unique camera id")
    return cameras


def _is_observation_line(line: str) -> bool:
    """Distinguish a list of (x, y, point id) from an image line, whose name may be numeric too."""
    tokens = line.split(maxsplit=12)[:12]
    try:
        values = [float(token) for token in tokens]
    except ValueError:
        return False
    starts_with_id_and_unit_quaternion = (
        len(tokens) >= 9 and tokens[0].isdecimal() and abs(math.hypot(*values[1:5]) - 1) < 1e-3
    )
    return len(tokens) != 10 and not starts_with_id_and_unit_quaternion


def _parse_text_images(path: Path) -> list[_ColmapImage]:
    """Parse images.txt. Lines are classified by content, as editors add or remove blank lines."""
    images, follows_image_line = [], False
    for line_number, line in _iter_data_lines(path):
        if follows_image_line and _is_observation_line(line):
            follows_image_line = False
            continue
        tokens = line.split(maxsplit=9)
        try:
            images.append(_ColmapImage(tokens[9], int(tokens[8]), tuple(map(float, tokens[1:8]))))
        except (ValueError, IndexError):
            raise _create_line_error(
                path, line_number, line, "an id, a pose, a camera and a name"
            ) from None
        follows_image_line = True
    return images


def _parse_text_points(path: Path) -> tuple[np.ndarray, np.ndarray]:
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns about an empty file.
            table = np.loadtxt(
                (line for _, line in _iter_data_lines(path)), usecols=range(1, 7), ndmin=2
            )
    except ValueError as error:
        raise SplatsmithError(f"{path} is not a list of points: {error}") from None
    return table[:, :3], np.nan_to_num(table[:, 3:]).clip(0, 255).astype(np.uint8)


def _parse_binary_cameras(path: Path) -> dict[int, _ColmapCamera]:
    data, offset, cameras = path.read_bytes(), COUNT_STRUCT.size, {}
    for _ in range(COUNT_STRUCT.unpack_from(data)[0]):
        camera_id, model_id, width, height = CAMERA_STRUCT.unpack_from(data, offset)
        if not 0 <= model_id < len(CAMERA_MODELS):
            raise _create_unknown_model_error(path, model_id)
        model = list(CAMERA_MODELS)[model_id]
        params = struct.unpack_from(
            f"<{CAMERA_MODELS[model][1]}d", data, offset + CAMERA_STRUCT.size
        )
        cameras[camera_id] = _ColmapCamera(model, width, height, params)
        offset += CAMERA_STRUCT.size + 8 * len(params)
    return cameras


def _parse_binary_images(path: Path) -> list[_ColmapImage]:
    # Most of the file is 2D observations, which are skipped and never paged in.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        offset, images = COUNT_STRUCT.size, []
        for _ in range(COUNT_STRUCT.unpack_from(data)[0]):
            _, *pose, camera_id = IMAGE_STRUCT.unpack_from(data, offset)
            name_end = data.find(b"\0", offset + IMAGE_STRUCT.size)
            if name_end < 0:
                raise ValueError
            name = data[offset + IMAGE_STRUCT.size : name_end].decode(errors="surrogateescape")
            images.append(_ColmapImage(name, camera_id, tuple(pose)))
            offset = (
                name_end
                + 1
                + COUNT_STRUCT.size
                + 24 * COUNT_STRUCT.unpack_from(data, name_end + 1)[0]
            )
    return images


def _parse_binary_points(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions (N, 3) float64 and the colours (N, 3) uint8."""
    data = path.read_bytes()
    (point_count,), record_size = COUNT_STRUCT.unpack_from(data), POINT_DTYPE.itemsize
    # Variable-length tracks separate the records, so the offsets are sequential.
    if len(data) == COUNT_STRUCT.size + point_count * record_size:
        records = np.frombuffer(data, POINT_DTYPE, offset=COUNT_STRUCT.size)
    else:
        record_offsets, offset, unpack_track_length = (
            [],
            COUNT_STRUCT.size,
            struct.Struct(f"<{record_size - 8}xQ").unpack_from,
        )
        for _ in range(point_count):
            record_offsets.append(offset)
            offset += record_size + 8 * unpack_track_length(data, offset)[0]
        windows = np.lib.stride_tricks.sliding_window_view(
            np.frombuffer(data, np.uint8), record_size
        )
        records = windows[record_offsets].view(POINT_DTYPE)[:, 0]
    return records["xyz"].copy(), records["rgb"].copy()


def find_model(
    directory: Path, path_resolver: PathResolver, preferred_suffix: str = ".bin"
) -> ColmapModel | None:
    """Find the model files directly in `directory`, preferring `preferred_suffix`."""
    for suffix in (preferred_suffix, ".bin", ".txt"):
        cameras_path, images_path = (
            path_resolver.find_child(directory, part + suffix) for part in ("cameras", "images")
        )
        if cameras_path and images_path:
            points_names = (
                f"points3D{points_suffix}" for points_suffix in (suffix, ".bin", ".txt")
            )
            return ColmapModel(
                cameras_path, images_path, path_resolver.find_child(directory, *points_names)
            )
    return None


def read_images(path: Path) -> list[_ColmapImage]:
    return _parse_model_file(path, _parse_text_images, _parse_binary_images)


def _parse_model_file[T](
    path: Path, parse_text: Callable[[Path], T], parse_binary: Callable[[Path], T]
) -> T:
    try:
        return parse_text(path) if path.suffix.lower() == ".txt" else parse_binary(path)
    except (struct.error, ValueError, OverflowError):
        raise SplatsmithError(f"{path} is truncated or corrupt. Export the model again.") from None


def read_model(cameras_path: Path, images_path: Path, points_path: Path | None) -> Capture:
    """Read a model. Each photo's path is the unresolved image name from the model."""
    cameras = _parse_model_file(cameras_path, _parse_text_cameras, _parse_binary_cameras)
    entries = read_images(images_path)
    pose_values = np.array([entry.pose for entry in entries]).reshape(-1, 7)
    poses = np.tile(np.eye(4), (len(entries), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = (
        convert_quats_to_matrices(pose_values[:, :4]),
        pose_values[:, 4:],
    )
    photos = []
    for entry, pose in zip(entries, poses, strict=True):
        name = str(convert_to_posix_path(entry.name))
        if entry.camera_id not in cameras:
            raise SplatsmithError(
                f"{name} uses camera {entry.camera_id}, which {cameras_path} lacks."
            )
        if not any(entry.pose[:4]):
            raise SplatsmithError(
                f"{name} has no rotation in {images_path}: its quaternion is zero, so the image is "
                "not registered."
            )
        model, width, height, params = cameras[entry.camera_id]
        if model == lens_distortion.EQUIRECTANGULAR_MODEL:
            photos += create_cube_face_photos(name, Path(name), pose, width)
            continue
        focal_count = CAMERA_MODELS[model][0]
        intrinsics = (params[0], params[focal_count - 1], *params[focal_count : focal_count + 2])
        camera = create_validated_camera(name, pose, intrinsics, width, height)
        photos.append(
            Photo(
                name,
                camera,
                Path(name),
                lens_distortion.create_distortion(model, params[focal_count + 2 :]),
            )
        )
    if points_path is None:
        return Capture(photos)
    return Capture(
        photos, *_parse_model_file(points_path, _parse_text_points, _parse_binary_points)
    )
