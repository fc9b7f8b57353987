"""Converts photos to training views: decoding, orientation, downscaling and undistortion."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ..core.cameras import Camera, View
from ..core.errors import SplatsmithError
from ..core.parallel import map_in_threads
from .capture import Photo
from .color_profiles import convert_to_srgb
from .images import (
    DECODING_ERRORS,
    EXIF_ORIENTATION_TAG,
    convert_to_8bit,
    create_decoding_error,
    open_image,
)
from .lens_distortion import EQUIRECTANGULAR_MODEL

_ASPECT_TOLERANCE = 0.01
# The EXIF orientations that swap width and height, and their inverses.
_INVERSE_ORIENTATIONS = {5: 5, 6: 8, 7: 7, 8: 6}


def compute_downscaled_size(width: int, height: int, max_size: int | None) -> tuple[int, int]:
    """Return the size scaled down uniformly so that neither side exceeds `max_size`."""
    factor = min(1, (max_size or np.inf) / max(width, height))
    return max(round(width * factor), 1), max(round(height * factor), 1)


def _has_camera_aspect_ratio(size: tuple[int, int], camera: Camera) -> bool:
    """Return whether `size` is a uniformly scaled and rounded copy of the camera's size."""
    expected = size[0] * camera.height / camera.width
    return abs(size[1] - expected) <= max(2, _ASPECT_TOLERANCE * expected)


def _orient_and_downscale(
    image: Image.Image, name: str, photo: Photo, max_size: int | None, is_mask: bool = False
) -> Image.Image:
    """Orient `image` to match its camera, downscale it and premultiply its alpha."""
    if photo.lens and photo.lens.model == EQUIRECTANGULAR_MODEL:
        max_size = max_size and round(max_size * np.pi)
    elif not _has_camera_aspect_ratio(image.size, photo.camera):
        # COLMAP ignores the EXIF orientation; other solvers apply it before solving.
        image = ImageOps.exif_transpose(image)
        if not _has_camera_aspect_ratio(image.size, photo.camera):
            raise SplatsmithError(
                f"{name} is {image.width}×{image.height}, which does not match the aspect ratio of "
                "its camera, "
                f"{photo.camera.width}×{photo.camera.height}"
            )
    size = compute_downscaled_size(*image.size, max_size)
    draft = image.draft(None, size) if size != image.size else None
    image = convert_to_8bit(image) if is_mask else convert_to_srgb(image)
    if image.mode == "RGBA":
        image = image.convert("RGBa")
    if image.size == size and not draft:
        return image
    return image.resize(size, Image.Resampling.BICUBIC, box=draft[1] if draft else None)


def _convert_to_rgba_array(image: Image.Image) -> np.ndarray:
    """Return a writable array (H, W, 4) uint8."""
    if image.mode == "RGB":
        image.putalpha(255)
    return np.array(image)


def _get_fallback_mask_orientation(image: Image.Image, camera: Camera) -> int:
    """Return the EXIF orientation that takes a transposed mask of the photo `image` to `camera`.

    The mask is as displayed if the photo is posed as stored, and the other way round.
    """
    orientation: int = image.getexif().get(EXIF_ORIENTATION_TAG, 1)
    if _has_camera_aspect_ratio(image.size, camera):
        return _INVERSE_ORIENTATIONS.get(orientation, 1)
    return orientation


def _load_mask(
    path: Path, photo: Photo, size: tuple[int, int], fallback_orientation: int
) -> np.ndarray:
    """Load a binary mask at `size`, as (H, W, 4) uint8 with four equal channels."""
    name = f"the mask {path.name}"
    try:
        with open_image(path) as mask_image:
            if (exif := mask_image.getexif()).get(EXIF_ORIENTATION_TAG, 1) == 1:
                exif[EXIF_ORIENTATION_TAG] = fallback_orientation
            image = _orient_and_downscale(mask_image, name, photo, max(size), is_mask=True).resize(
                size
            )
            values = _convert_to_rgba_array(image)[..., 3 if image.mode == "RGBa" else slice(3)]
    except DECODING_ERRORS as error:
        raise create_decoding_error(name, error) from None
    values = values if values.ndim == 2 else np.maximum.reduce(np.moveaxis(values, -1, 0))
    # Threshold at half the maximum: masks may be 0/1, 0/255, or JPEGs with compression noise.
    is_included = values > values.max() // 2
    return np.repeat(is_included[..., None] * np.uint8(255), 4, axis=-1)


def create_view(image: Image.Image, photo: Photo, max_size: int | None) -> View:
    mask_orientation = _get_fallback_mask_orientation(image, photo.camera) if photo.mask else 1
    image = _orient_and_downscale(image, photo.name, photo, max_size)
    pixels = _convert_to_rgba_array(image)
    mask = _load_mask(photo.mask, photo, image.size, mask_orientation) if photo.mask else None
    camera = photo.camera.resize_viewport(*image.size)
    if photo.lens:
        from .undistort import undistort_image

        if photo.lens.model == EQUIRECTANGULAR_MODEL:
            camera = photo.camera.resize_viewport(*[max(round(image.width / np.pi), 1)] * 2)
        mask = None if mask is None else undistort_image(mask, camera, photo.lens)[0]
        pixels, camera = undistort_image(pixels, camera, photo.lens)
    mask = None if mask is None else (mask[..., 3] > 127) * np.uint8(255)
    return View(photo.name, camera, pixels, image.mode == "RGBa", mask)


def _iter_photos_with_frames(
    photos: Iterable[Photo],
) -> Iterator[tuple[Photo, Image.Image | Exception | None]]:
    """Yield each photo with its decoded frame or error if it is in a video, else with None.

    Video frames can only be decoded sequentially, so this runs before the thread pool.
    """
    frames: Iterator[tuple[int, Any]] = iter(())
    video_path, requested_index, frame_index, frame = None, -1, -1, None
    for photo in photos:
        if photo.frame is None:
            yield photo, None
            continue
        from . import video

        try:
            if photo.path != video_path or photo.frame < requested_index:
                frames, video_path, frame_index = (
                    video.iter_indexed_frames(photo.path),
                    photo.path,
                    -1,
                )
            requested_index = photo.frame
            while frame_index < photo.frame:
                frame_index, frame = next(frames)
            if frame_index == photo.frame:
                # The camera was posed against the frame that Blender displays.
                yield photo, video.convert_frame_to_image(frame, apply_mirroring=False)
            else:
                yield photo, SplatsmithError(f"{photo.name} (frame {photo.frame}) is damaged")
        except StopIteration:
            yield (
                photo,
                SplatsmithError(
                    f"{photo.name} (frame {photo.frame}) is beyond the end of the video"
                ),
            )
        except SplatsmithError:
            yield photo, SplatsmithError(f"{photo.path.name} is missing or cannot be decoded")


def _decode_view(
    photo: Photo, frame: Image.Image | Exception | None, max_size: int | None
) -> View | SplatsmithError:
    try:
        if isinstance(frame, Exception):
            raise frame
        with frame or open_image(photo.path) as image:
            return create_view(image, photo, max_size)
    except SplatsmithError as error:
        return error
    except DECODING_ERRORS as error:
        return create_decoding_error(photo.name, error)


def decode_views(photos: Iterable[Photo], max_size: int | None) -> Iterator[View | SplatsmithError]:
    """Decode `photos` in parallel. Yields, in order, each photo's view or its error."""
    return map_in_threads(
        lambda photo_and_frame: _decode_view(*photo_and_frame, max_size),
        _iter_photos_with_frames(photos),
    )
