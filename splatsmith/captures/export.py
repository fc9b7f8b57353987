"""Exports a capture for other trainers: pinhole cameras, and JPEG or PNG files of their size."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from ..core.cameras import View
from ..core.errors import SplatsmithError
from .capture import Capture, Photo, format_name_list
from .colmap_writer import FilenameAllocator, open_staging_directory, write_model
from .metadata import copy_without_metadata

ProgressCallback = Callable[[int, int], None]


def _can_copy_unchanged(photo: Photo) -> bool:
    """Return whether the photo is an undistorted, unmasked JPEG or PNG of its camera's size."""
    from .images import DECODING_ERRORS, open_image

    if photo.lens or photo.mask or photo.path.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        return False
    try:
        with open_image(photo.path) as image:
            size = photo.camera.width, photo.camera.height
            is_supported = image.format in ("JPEG", "MPO", "PNG") and image.mode in ("RGB", "RGBA")
            return is_supported and image.size == size
    except DECODING_ERRORS:
        return False


def _save_view(view: View, photo: Photo, output_directory: Path, stem: str) -> Photo:
    from PIL import Image

    size = view.camera.width, view.camera.height
    image = Image.frombytes("RGBa", size, view.pixels.tobytes()).convert("RGBA")
    if view.has_alpha:
        image.save(path := output_directory / "images" / f"{stem}.png", compress_level=3)
    else:
        path = output_directory / "images" / f"{stem}.jpg"
        image.convert("RGB").save(path, quality=98, subsampling=0)
    if view.mask is not None:
        (output_directory / "masks").mkdir(exist_ok=True)
        Image.fromarray(view.mask).save(output_directory / "masks" / f"{path.name}.png")
    return Photo(photo.name, view.camera, path)


def _iter_decoded_views(photos: list[Photo]) -> Iterator[View | SplatsmithError]:
    from .view_decoding import decode_views

    yield from decode_views(photos, None)


def export_capture(
    capture: Capture,
    output_directory: Path,
    progress: ProgressCallback,
    skip_conversion: bool = False,
) -> Capture:
    """Write `capture` into a new or empty directory, and return the capture that was written.

    The images carry no metadata, such as GPS positions. `skip_conversion` asserts that every photo
    can be copied without decoding; then only NumPy is needed.
    """
    converted = [] if skip_conversion else [p for p in capture.photos if not _can_copy_unchanged(p)]
    views, convert, names = _iter_decoded_views(converted), set(converted), FilenameAllocator()
    photos, errors = [], []
    with open_staging_directory(output_directory) as staging_directory:
        for index, photo in enumerate(capture.photos):
            progress(index, len(capture.photos))
            stem = names.allocate_stem(photo.name)
            if photo not in convert:
                path = staging_directory / "images" / (stem + photo.path.suffix.lower())
                photos.append(replace(photo, path=copy_without_metadata(photo.path, path)))
            elif isinstance(view := next(views), View):
                photos.append(_save_view(view, photo, staging_directory, stem))
            else:
                errors.append(str(view))
        if not photos:
            raise SplatsmithError(f"No photo can be read: {format_name_list(errors, 3)}.")
        notices = (f"Left out: {format_name_list(errors)}.",) if errors else ()
        written = replace(capture, photos=photos, notices=notices, up_axis="Z")
        write_model(written, staging_directory)
    return written
