"""The writer of a COLMAP directory: images/, masks/ and a binary model in sparse/0/."""

import json
import os
import re
import shutil
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ..core.errors import SplatsmithError
from ..core.rotations import convert_matrices_to_quats
from .capture import Capture, Photo
from .colmap import CAMERA_MODELS, CAMERA_STRUCT, COUNT_STRUCT, IMAGE_STRUCT, POINT_DTYPE
from .path_resolution import IMAGE_SUFFIXES, convert_to_posix_path

METADATA_FILENAME = "splatsmith.json"  # Stores the up axis, which a COLMAP model cannot.


def check_output_directory(output_directory: Path) -> None:
    """Raise `SplatsmithError` unless `output_directory` is new or empty, and can be written."""
    if output_directory.exists() and (
        not output_directory.is_dir() or any(output_directory.iterdir())
    ):
        raise SplatsmithError(
            f"A capture needs a new or empty folder, and {output_directory} is neither."
        )
    parent = next(parent for parent in output_directory.absolute().parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise SplatsmithError(
            f"{output_directory} cannot be written: {parent} is not a writable directory. Choose "
            "another location."
        )


@contextmanager
def open_staging_directory(output_directory: Path) -> Iterator[Path]:
    """Yield a temporary directory, whose contents move to `output_directory` on success."""
    check_output_directory(output_directory)
    output_directory = output_directory.resolve()
    staging_directory = output_directory.with_name(f".{os.urandom(6).hex()}.partial")
    (staging_directory / "images").mkdir(parents=True)
    try:
        yield staging_directory
        # It may be a shell's working directory, so move files into it instead of replacing it.
        check_output_directory(output_directory)
        output_directory.mkdir(exist_ok=True)
        for entry in sorted(staging_directory.iterdir()):
            shutil.move(entry, output_directory / entry.name)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


class FilenameAllocator:
    """Allocates portable file name stems that are unique, ignoring case and image suffix."""

    def __init__(self) -> None:
        self._used_stems: set[str] = set()

    def allocate_stem(self, name: str) -> str:
        path = convert_to_posix_path(name)
        name = str(path.with_suffix("")) if path.suffix.lower() in IMAGE_SUFFIXES else name
        # COLMAP's text format ends a name at the first space.
        stem = base_stem = (
            re.sub(r'[\s<>:"/\\|?*\x00-\x1f]', "_", name).strip("._")[-60:] or "image"
        )
        serial_number = len(self._used_stems)
        while stem.casefold() in self._used_stems:
            stem, serial_number = f"{base_stem}_{serial_number}", serial_number + 1
        self._used_stems.add(stem.casefold())
        return stem


def _get_colmap_intrinsics(photo: Photo) -> tuple[str, int, int, tuple[float, ...]]:
    camera, lens = photo.camera, photo.lens
    model, params = (lens.model, lens.params) if lens else ("PINHOLE", ())
    focal_lengths = (camera.fx, camera.fy)[: CAMERA_MODELS[model][0]]
    return model, camera.width, camera.height, (*focal_lengths, camera.cx, camera.cy, *params)


def write_model(capture: Capture, output_directory: Path) -> None:
    """Write the binary model. All photos must be inside `output_directory`/images."""
    camera_ids: dict[tuple[str, int, int, tuple[float, ...]], int] = {}
    image_records = [COUNT_STRUCT.pack(len(capture.photos))]
    for image_id, photo in enumerate(capture.photos, start=1):
        camera_id = camera_ids.setdefault(_get_colmap_intrinsics(photo), len(camera_ids) + 1)
        pose = (
            *convert_matrices_to_quats(photo.camera.rotation),
            *photo.camera.world_to_camera[:3, 3],
        )
        name = (
            photo.path.relative_to(output_directory / "images")
            .as_posix()
            .encode(errors="surrogateescape")
        )
        image_records += [
            IMAGE_STRUCT.pack(image_id, *pose, camera_id),
            name,
            b"\0",
            COUNT_STRUCT.pack(0),
        ]
    camera_records = [COUNT_STRUCT.pack(len(camera_ids))]
    for (model, width, height, params), camera_id in camera_ids.items():
        camera_records.append(
            CAMERA_STRUCT.pack(camera_id, list(CAMERA_MODELS).index(model), width, height)
        )
        camera_records.append(struct.pack(f"<{len(params)}d", *params))
    points = np.zeros(len(capture.points), POINT_DTYPE)
    points["id"] = np.arange(len(points)) + 1
    points["xyz"], points["rgb"] = capture.points, capture.colors

    model_directory = output_directory / "sparse" / "0"
    model_directory.mkdir(parents=True)
    (model_directory / "cameras.bin").write_bytes(b"".join(camera_records))
    (model_directory / "images.bin").write_bytes(b"".join(image_records))
    (model_directory / "points3D.bin").write_bytes(
        COUNT_STRUCT.pack(len(points)) + points.tobytes()
    )
    (output_directory / METADATA_FILENAME).write_text(
        json.dumps({"up": capture.up_axis}), encoding="utf-8"
    )
