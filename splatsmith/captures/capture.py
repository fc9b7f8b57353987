"""The capture types: posed photos, and the seed points that initialise training."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ..core.cameras import Camera
from ..core.errors import SplatsmithError
from .lens_distortion import LensDistortion, create_cube_faces

DEFAULT_POINT_GRAY = 128  # The sRGB value of points that have no colour.


@dataclass(frozen=True, eq=False)
class Photo:
    name: str
    camera: Camera  # The file's resolution may differ from the camera's by a uniform scale.
    path: Path
    lens: LensDistortion | None = None
    mask: Path | None = None  # Black where the photo is to be ignored.
    test: bool = False  # True if it is in the capture's own test split.
    frame: int | None = None  # The zero-based frame index, if `path` is a video.


@dataclass(frozen=True, eq=False)
class Capture:
    photos: list[Photo]
    points: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))  # (N, 3) float64
    colors: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.uint8))  # (N, 3) sRGB
    notices: tuple[str, ...] = ()  # Warnings for the user, such as missing photos.
    name: str = "Capture"
    up_axis: str | None = None  # One of `core.axes.UP_AXES`, if the files declare it.

    def split_train_test(self, holdout_interval: int) -> tuple[list[Photo], list[Photo]]:
        """Return the training and the test photos, sorted by name.

        The capture's own test split has priority. Otherwise every `holdout_interval`-th photo is
        held out, starting with the first; 0 holds out none.
        """
        photos = sorted(self.photos, key=lambda photo: photo.name)
        test_photos = {photo for photo in photos if photo.test}
        if not test_photos and holdout_interval:
            test_photos = set(photos[::holdout_interval])
        if len(test_photos) == len(photos):
            raise SplatsmithError(
                f"All {len(photos):,} photos of {self.name} are held out, so none is left to "
                f"train on (holdout={holdout_interval}). Hold out fewer photos."
            )
        train_photos = [photo for photo in photos if photo not in test_photos]
        return train_photos, [photo for photo in photos if photo in test_photos]

    def find_missing_photos(self) -> list[Photo]:
        return [photo for photo in self.photos if not photo.path.is_file()]

    def drop_missing_photos(self) -> "Capture":
        """Return the capture without the photos whose files are missing, and add a notice."""
        missing_photos = self.find_missing_photos()
        if not missing_photos:
            return self
        if len(missing_photos) == len(self.photos):
            raise SplatsmithError(
                f"None of the {len(missing_photos):,} photos of {self.name} was found. "
                f"The first is expected at {missing_photos[0].path}."
            )
        missing_set = set(missing_photos)
        notice = (
            f"{len(missing_photos):,} of {len(self.photos):,} photos are missing and left out: "
            f"{format_name_list([photo.name for photo in missing_photos])}."
        )
        photos = [photo for photo in self.photos if photo not in missing_set]
        return replace(self, photos=photos, notices=(*self.notices, notice))


def format_name_list(names: Sequence[str], max_count: int = 10) -> str:
    """Join the first `max_count` of `names` for a message, and count the remainder."""
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder


def create_validated_camera(
    name: str, pose: np.ndarray, intrinsics: Sequence[float], width: float, height: float
) -> Camera:
    """Create a camera from a world-to-camera `pose` (4, 4) and `intrinsics` (fx, fy, cx, cy)."""
    if not np.isfinite([*pose.flat, *intrinsics, width, height]).all():
        raise SplatsmithError(f"The camera of {name} has a pose or intrinsics that are not finite.")
    fx, fy, cx, cy = map(float, intrinsics)
    if min(fx, fy) <= 0 or min(width, height) < 1:
        raise SplatsmithError(
            f"The camera of {name} must have a positive focal length and size, but has fx={fx:g}, "
            f"fy={fy:g}, width={width:g}, height={height:g}."
        )
    return Camera(pose, fx, fy, cx, cy, round(width), round(height))


def create_cube_face_photos(name: str, path: Path, pose: np.ndarray, width: int) -> list[Photo]:
    """Return the six cube faces of an equirectangular panorama that is `width` pixels wide."""
    faces = create_cube_faces(pose, width).items()
    return [Photo(f"{name} {face}", camera, path, lens) for face, (camera, lens) in faces]
