"""Resolves the file names in a capture that may have been created on another system."""

import os
import re
import unicodedata
from pathlib import Path, PurePosixPath

from ..core.errors import SplatsmithError

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".webp", ".bmp", ".heic", ".heif", ".avif"),
    *(".tif", ".tiff", ".exr", ".hdr", ".tga", ".dpx"),
)
_MARKED_MASK_PATTERN = re.compile(
    rf"(.+)[._-]mask(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})", re.IGNORECASE
)


def _normalize_filename(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def is_photo_filename(filename: str) -> bool:
    """Return whether `filename` names an image that is not hidden and has no mask marker."""
    return (
        filename.lower().endswith(IMAGE_SUFFIXES)
        and not filename.startswith(".")
        and not _MARKED_MASK_PATTERN.fullmatch(filename)
    )


def convert_to_posix_path(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))


class PathResolver:
    """Looks up names ignoring case, Unicode normalisation and separators. Caches listings."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, str]] = {}
        self._marked_masks: dict[Path, dict[str, str]] = {}

    def list_directory(self, directory: Path) -> dict[str, str]:
        """Map each entry's exact and normalised name to its exact name. Empty on an OSError."""
        if directory not in self._listings:
            try:
                names = sorted(os.listdir(directory))  # noqa: PTH208  10× faster than Path.
            except OSError:
                names = []
            self._listings[directory] = {_normalize_filename(name): name for name in names} | {
                name: name for name in names
            }
        return self._listings[directory]

    def find_child(self, directory: Path, *names: str) -> Path | None:
        """Return the path of the first of `names` that exists in `directory`."""
        listing = self.list_directory(directory)
        for name in names if listing else ():
            if exact_name := listing.get(name) or listing.get(_normalize_filename(name)):
                return directory / exact_name
        return None

    def resolve_path(self, directory: Path, relative_path: str | PurePosixPath) -> Path:
        """Return `directory / relative_path`, with each existing component spelled as on disk."""
        for part in PurePosixPath(relative_path).parts:
            directory = self.find_child(directory, part) or directory / part
        return directory

    def find_image(self, directory: Path, name: str) -> Path | None:
        """Find the image `name`, or else that name with an image suffix appended or replaced."""
        relative = convert_to_posix_path(name)
        directory = self.resolve_path(directory, relative.parent)
        if not self.list_directory(directory):
            return None
        has_image_suffix = relative.suffix.lower() in IMAGE_SUFFIXES
        stems = (relative.name, relative.stem) if has_image_suffix else (relative.name,)
        return (
            (self.find_child(directory, relative.name) if has_image_suffix else None)
            or self.find_child(
                directory, *(stem + suffix for stem in stems for suffix in IMAGE_SUFFIXES)
            )
            or self.find_child(directory, relative.name)
        )

    def find_marked_mask(self, directory: Path, photo_name: str) -> Path | None:
        """Find the image whose name is `photo_name`, or its stem, followed by a mask marker."""
        relative = convert_to_posix_path(photo_name)
        directory = self.resolve_path(directory, relative.parent)
        if directory not in self._marked_masks:
            self._marked_masks[directory] = {
                _normalize_filename(match[1]): name
                for name in self.list_directory(directory).values()
                if (match := _MARKED_MASK_PATTERN.fullmatch(name))
            }
        has_image_suffix = relative.suffix.lower() in IMAGE_SUFFIXES
        for stem in (relative.name, relative.stem) if has_image_suffix else (relative.name,):
            if mask_name := self._marked_masks[directory].get(_normalize_filename(stem)):
                return directory / mask_name
        return None

    def list_downscaled_directories(self, root_directory: Path, base_name: str) -> list[Path]:
        """List directories such as images, images_2 and images_4, by ascending downscale factor."""
        directories_by_factor = {}
        for name in self.list_directory(root_directory).values():
            stem, _, factor = name.lower().partition("_")
            if stem == base_name and (not factor or factor.isdecimal()):
                directories_by_factor[int(factor or 1)] = root_directory / name
        return [directories_by_factor[factor] for factor in sorted(directories_by_factor)]


def read_image_size(path: Path) -> tuple[int, int]:
    """Return the image's (width, height). OpenImageIO, if present, reads only the header."""
    read_error = SplatsmithError(f"{path.name} is corrupt or has an unsupported image format")
    try:
        import OpenImageIO
    except ImportError:  # Linux distributions build Blender without it.
        import imbuf

        try:
            return imbuf.load(str(path)).size
        except (OSError, ValueError):
            raise read_error from None
    image = OpenImageIO.ImageInput.open(str(path))
    if image is None:
        OpenImageIO.geterror()  # Clear the error, or it is printed at exit.
        raise read_error
    spec = image.spec()
    size = spec.full_width, spec.full_height
    image.close()
    return size


def read_image_orientation(path: Path) -> tuple[int, tuple[int, int]] | None:
    """Return the EXIF orientation and the stored (width, height), or None on an error."""
    try:
        import OpenImageIO
    except ImportError:
        return None
    image = OpenImageIO.ImageInput.open(str(path)) if path.is_file() else None
    if image is None:
        OpenImageIO.geterror()  # Clear the error, or it is printed at exit.
        return None
    spec = image.spec()
    header = spec.get_int_attribute("Orientation", 1), (spec.full_width, spec.full_height)
    image.close()
    return header
