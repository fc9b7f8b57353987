"""Resolves Blender's images and movie clips to files and frame indices."""

import hashlib
import re
from pathlib import Path

import bpy

from ... import preferences
from ...splatsmith.core.atomic_files import open_atomic_writer

FootageFrame = tuple[Path, int | None]  # A file, and for a video the frame in it, from 0.

_FRAME_NUMBER_PATTERN = re.compile(r"(.*?)(\d+)(\D*)")


def get_absolute_path(datablock: bpy.types.Image | bpy.types.MovieClip) -> Path:
    return Path(bpy.path.abspath(datablock.filepath, library=datablock.library)).absolute()


def _get_sequence_frame_path(path: Path, frame_number: int, *, relative_to_first: bool) -> Path:
    match = _FRAME_NUMBER_PATTERN.fullmatch(path.stem)
    if match is None:
        return path
    head, digits, tail = match.groups()
    frame_number += int(digits) - 1 if relative_to_first else 0
    return path.with_stem(f"{head}{frame_number:0{len(digits)}}{tail}")


def resolve_clip_frame(clip: bpy.types.MovieClip, frame: int) -> FootageFrame:
    """Return the file and video frame index of `frame`, which is 1-based like the tracks."""
    number = frame + clip.frame_offset
    if clip.source == "MOVIE":
        return get_absolute_path(clip), max(number - 1, 0)
    return _get_sequence_frame_path(get_absolute_path(clip), number, relative_to_first=True), None


def _extract_packed_image(image: bpy.types.Image) -> Path:
    content = image.packed_file.data
    name = hashlib.sha256(content).hexdigest()[:32] + (Path(image.filepath).suffix or ".png")
    path = preferences.get_data_directory() / "views" / "packed" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_atomic_writer(path) as file:
        file.write(content)
    return path


def resolve_image_frame(
    image: bpy.types.Image, image_user: bpy.types.ImageUser, scene_frame: int
) -> FootageFrame:
    if image.source == "FILE":
        return _extract_packed_image(image) if image.packed_file else get_absolute_path(image), None
    frame, length = scene_frame - image_user.frame_start, max(image_user.frame_duration, 1)
    number = (frame % length if image_user.use_cyclic else min(max(frame, 0), length - 1)) + 1
    number += image_user.frame_offset
    if image.source == "MOVIE":
        return get_absolute_path(image), max(number - 1, 0)
    return _get_sequence_frame_path(get_absolute_path(image), number, relative_to_first=False), None
