"""Saves a capture as capture.json and points.npz, for example in a job directory."""

import json
import os
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.atomic_files import open_atomic_writer
from ..core.cameras import Camera
from ..core.errors import SplatsmithError
from .capture import Capture, Photo
from .lens_distortion import LensDistortion

_FORMAT_VERSION = 1
_INDEX_FILENAME = "capture.json"
_POINTS_FILENAME = "points.npz"


def _write_index(capture: Capture, capture_directory: Path) -> None:
    def serialize_path(path: Path) -> str:
        return (
            path.relative_to(capture_directory) if path.is_relative_to(capture_directory) else path
        ).as_posix()

    photos = [
        vars(photo)
        | {
            "camera": vars(photo.camera)
            | {"world_to_camera": photo.camera.world_to_camera.tolist()},
            "path": serialize_path(photo.path),
            "lens": photo.lens and asdict(photo.lens),
            "mask": photo.mask and serialize_path(photo.mask),
        }
        for photo in capture.photos
    ]
    index = {"version": _FORMAT_VERSION, "name": capture.name, "notices": capture.notices}
    with open_atomic_writer(capture_directory / _INDEX_FILENAME) as file:
        file.write(
            json.dumps(index | {"photos": photos}, default=lambda scalar: scalar.item()).encode()
        )


def save_capture(capture: Capture, capture_directory: Path) -> None:
    """Write the cameras and points. Photos are only referenced; `collect_photos` copies them."""
    capture_directory.mkdir(parents=True, exist_ok=True)
    with open_atomic_writer(capture_directory / _POINTS_FILENAME) as file:
        np.savez(file, points=capture.points, colours=capture.colors)
    _write_index(capture, capture_directory.absolute())


def _deserialize_photo(entry: dict[str, Any], capture_directory: Path) -> Photo:
    camera, lens, mask = entry["camera"], entry["lens"], entry["mask"]
    decoded_fields = {
        "camera": Camera(**camera | {"world_to_camera": np.array(camera["world_to_camera"])}),
        "path": capture_directory / entry["path"],
        "lens": lens and LensDistortion(lens["model"], tuple(lens["params"])),
        "mask": mask and capture_directory / mask,
    }
    return Photo(**entry | decoded_fields)


def load_capture(capture_directory: Path) -> Capture:
    try:
        index = json.loads((capture_directory / _INDEX_FILENAME).read_bytes())
        if index["version"] > _FORMAT_VERSION:
            raise SplatsmithError(
                f"{capture_directory} has capture format version {index['version']}, but the "
                f"newest supported is {_FORMAT_VERSION}. Update Splatsmith."
            )
        photos = [
            _deserialize_photo(entry, capture_directory.absolute()) for entry in index["photos"]
        ]
        with np.load(capture_directory / _POINTS_FILENAME) as arrays:
            points, colors = arrays["points"], arrays["colours"]
        return Capture(photos, points, colors, tuple(index["notices"]), index["name"])
    except (ValueError, KeyError, TypeError):
        raise SplatsmithError(
            f"The cameras in {capture_directory} are damaged: {_INDEX_FILENAME} or "
            f"{_POINTS_FILENAME} cannot be parsed. Start a new job."
        ) from None


def collect_photos(capture_directory: Path) -> Capture:
    """Hard-link or copy a saved capture's photos into its directory, making it relocatable."""
    capture_directory = capture_directory.absolute()
    capture, collected_paths = load_capture(capture_directory), dict[Path, Path]()

    def link_or_copy_file(path: Path) -> Path:
        if path.is_relative_to(capture_directory) or not path.is_file():
            return path
        if path not in collected_paths:
            collected_paths[path] = target = (
                capture_directory / "photos" / f"{len(collected_paths):06}{path.suffix}"
            )
            target.parent.mkdir(exist_ok=True)
            target.unlink(missing_ok=True)
            try:
                os.link(path.resolve(), target)
            except OSError:  # A different file system, or one without hard links.
                shutil.copyfile(path, target)
        return collected_paths[path]

    photos = [
        replace(
            photo,
            path=link_or_copy_file(photo.path),
            mask=photo.mask and link_or_copy_file(photo.mask),
        )
        for photo in capture.photos
    ]
    capture = replace(capture, photos=photos)
    if collected_paths:
        _write_index(capture, capture_directory)
    return capture
