"""Structure from motion on photos or videos. Blender imports this module, but not the solver."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from ...core.errors import SplatsmithError
from ..path_resolution import IMAGE_SUFFIXES, is_photo_filename

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".mxf", ".mpg")
DEFAULT_FRAME_COUNT = 300
MAX_IMAGES = 5_000
MIN_IMAGES = 3

_EXCLUDED_DIRECTORY_PREFIXES = ("mask", "depth", "thumb", "images_", ".", "__", "@")

# Called with a stage and its completed fraction, if known. It may raise to abort the solve.
StageProgressCallback = Callable[[str, float | None], None]
NoticeCallback = Callable[[str], None]


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _list_media_files(directory: Path) -> list[Path]:
    """Return a directory tree's photos, or its videos if it has fewer than MIN_IMAGES photos."""
    media_files: list[Path] = []
    for root, subdirectories, names in os.walk(directory):
        subdirectories[:] = sorted(
            name
            for name in subdirectories
            if not name.lower().startswith(_EXCLUDED_DIRECTORY_PREFIXES)
        )
        paths = (
            Path(root, name)
            for name in sorted(names, key=_compute_natural_sort_key)
            if name[0] != "."
        )
        media_files += [path for path in paths if is_photo_filename(path.name) or is_video(path)]
        if len(media_files) > 2 * MAX_IMAGES:
            break
    photos = [path for path in media_files if not is_video(path)]
    return photos if len(photos) >= MIN_IMAGES else [*filter(is_video, media_files)] or photos


def _compute_natural_sort_key(name: str) -> list[int | str]:
    """Sort frame2 before frame10, which keeps consecutive images adjacent."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]


def list_input_files(input_paths: Sequence[Path]) -> list[Path]:
    """Return the absolute paths of the photos and videos. A single photo selects its directory."""
    files: list[Path] = []
    for path in map(Path.absolute, input_paths):
        if not path.exists():
            raise SplatsmithError(f"{path} does not exist.")
        if path.is_dir():
            files += _list_media_files(path)
        elif path.suffix.lower() in IMAGE_SUFFIXES:
            files += _list_media_files(path.parent) if len(input_paths) == 1 else [path]
        elif is_video(path):
            files.append(path)
        else:
            raise SplatsmithError(f"{path.name} is neither a photo nor a video of a known kind.")
    files = list(dict.fromkeys(files))
    if len(files) > MAX_IMAGES:
        raise SplatsmithError(f"The input has over {MAX_IMAGES:,} photos. Solve a subset.")
    if len(files) < MIN_IMAGES and not any(map(is_video, files)):
        raise SplatsmithError(
            f"Solving needs a video or at least {MIN_IMAGES} photos, and "
            f"{derive_capture_name(input_paths)} has {len(files)}. "
            "Take 30 or more, from all around the subject."
        )
    return files


def derive_capture_name(input_paths: Sequence[Path]) -> str:
    first = input_paths[0].resolve()
    if is_video(first):
        return first.stem
    directory = first if first.is_dir() else first.parent
    return (
        directory.parent if directory.name.lower() in ("images", "input") else directory
    ).name or "Photos"
