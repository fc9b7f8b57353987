"""Reads a camera object as a Photo if it has a background image, or else as a PendingView."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import bpy

from ...splatsmith.captures import LensDistortion, Photo
from ...splatsmith.captures.lens_distortion import EQUIRECTANGULAR_MODEL
from ...splatsmith.captures.path_resolution import read_image_size
from ...splatsmith.core.cameras import Camera
from ...splatsmith.core.errors import SplatsmithError
from . import camera_conversion, footage, motion_tracking


@dataclass(frozen=True)
class PendingView:
    name: str
    camera: Camera
    clip_range: tuple[float, float]
    film_transparent: bool


def get_background_image(camera_data: bpy.types.Camera) -> bpy.types.CameraBackgroundImage | None:
    """Return the background that holds the photo, preferring one that is displayed."""
    backgrounds = [b for b in camera_data.background_images if b.source == "MOVIE_CLIP" or b.image]
    return max(backgrounds, key=lambda entry: entry.show_background_image, default=None)


def _fit_camera_to_background(
    camera: Camera, pixel_aspect: float, size: tuple[int, int], frame_method: str
) -> Camera:
    """Return the intrinsics of an image of `size` that `frame_method` maps to the frame."""
    aspect_ratio = size[0] / size[1] * camera.height * pixel_aspect / camera.width
    scale_x = scale_y = 1.0
    if frame_method != "STRETCH":
        scale_x, scale_y = (
            (1, 1 / aspect_ratio)
            if (aspect_ratio > 1) == (frame_method == "FIT")
            else (aspect_ratio, 1)
        )
    fx, cx = camera.fx / scale_x, (camera.cx - camera.width / 2) / scale_x + camera.width / 2
    fy, cy = camera.fy / scale_y, (camera.cy - camera.height / 2) / scale_y + camera.height / 2
    return replace(camera, fx=fx, fy=fy, cx=cx, cy=cy).resize_viewport(*size)


def read_camera_view(
    obj: bpy.types.Object, depsgraph: bpy.types.Depsgraph, scene: bpy.types.Scene, frame: int
) -> Photo | PendingView:
    own_resolution, metadata = (
        camera_conversion.get_camera_resolution(camera_conversion.get_camera_data(obj)),
        obj.data.get(camera_conversion.CAMERA_PROPERTY_KEY, {}),
    )
    resolution = own_resolution or camera_conversion.get_scene_resolution(scene)
    camera, background = (
        camera_conversion.read_camera(obj, depsgraph, resolution),
        get_background_image(camera_conversion.get_camera_data(obj)),
    )
    if background is None:
        data = obj.evaluated_get(depsgraph).data
        return PendingView(
            obj.name, camera, (data.clip_start, data.clip_end), "cut_out" in metadata
        )
    if background.source == "MOVIE_CLIP":
        clip = scene.active_clip if background.use_camera_clip else background.clip
        if clip is None:
            raise camera_conversion.UnsupportedCameraError(
                f"{obj.name} has a movie clip as background, but no clip is set"
            )
        return motion_tracking.read_clip_photo(
            clip, frame - clip.frame_start + 1, camera.world_to_camera, obj.name
        )
    if background.image.source not in ("FILE", "SEQUENCE", "MOVIE"):
        raise camera_conversion.UnsupportedCameraError(
            f"the background image of {obj.name} is not saved in a file"
        )
    transform_deltas = (  # type: ignore[misc]
        *background.offset,
        background.scale - 1,
        background.rotation,
        background.use_flip_x,
        background.use_flip_y,
    )
    if any(transform_deltas):
        raise camera_conversion.UnsupportedCameraError(
            f"the photo of {obj.name} is offset, scaled, rotated or flipped"
        )
    path, index = footage.resolve_image_frame(
        cast("bpy.types.Image", background.image), background.image_user, frame
    )
    if own_resolution is None and path.is_file():
        try:
            size = read_image_size(path) if index is None else tuple(background.image.size)  # type: ignore[arg-type]
        except SplatsmithError as error:
            raise camera_conversion.UnsupportedCameraError(
                f"the photo of {obj.name}, {error}"
            ) from None
        camera = (
            _fit_camera_to_background(camera, resolution[2], size, background.frame_method)
            if all(size)
            else camera
        )
    lens = (
        LensDistortion(metadata["lens"], tuple(metadata["distortion"]))
        if "lens" in metadata
        else None
    )
    mask = Path(bpy.path.abspath(metadata["mask"])) if "mask" in metadata else None
    return Photo(obj.name, camera, path, lens, mask, "test" in metadata, index)


def attach_photo(camera_data: bpy.types.Camera, photo: Photo, image: bpy.types.Image) -> None:
    """Attach `photo` and its metadata to a camera that `write_camera` has configured."""
    metadata = camera_data[camera_conversion.CAMERA_PROPERTY_KEY]
    if photo.lens:
        metadata["lens"], metadata["distortion"] = photo.lens.model, list(photo.lens.params)
    if photo.mask:
        metadata["mask"] = str(photo.mask)
    if photo.test:
        metadata["test"] = True
    background = camera_data.background_images.new()
    background.image, background.frame_method, background.alpha = image, "FIT", 0.5
    # An equirectangular image does not match the cube face that this camera sees.
    camera_data.show_background_images = (
        photo.lens is None or photo.lens.model != EQUIRECTANGULAR_MODEL
    )
