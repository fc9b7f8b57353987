"""Prepares SfM input: upright images, and downscaled copies for feature extraction."""

import errno
import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

from PIL import ExifTags, Image, ImageOps

from ...core.errors import SplatsmithError
from ...core.parallel import map_in_threads
from .. import video
from ..capture import format_name_list
from ..colmap_writer import FilenameAllocator
from ..color_profiles import convert_to_srgb
from ..images import (
    DECODING_ERRORS,
    EXIF_ORIENTATION_TAG,
    convert_to_8bit,
    create_decoding_error,
    open_image,
)
from ..metadata import copy_without_metadata
from ..view_decoding import compute_downscaled_size
from . import MIN_IMAGES, NoticeCallback, StageProgressCallback, is_video

WORKING_SIZE = 1600
_FULL_FRAME_DIAGONAL = math.hypot(36, 24)
_COPYABLE_FORMATS = ("JPEG", "MPO", "PNG")  # Pillow's names. MPO is JPEG with appended images.
# The tags from which SfM tools derive a focal length prior. No other tag is written.
_CAMERA_MODEL_TAGS = (ExifTags.Base.Make, ExifTags.Base.Model)
_FOCAL_LENGTH_TAGS = (
    ExifTags.Base.FocalLength,
    ExifTags.Base.FocalLengthIn35mmFilm,
    ExifTags.Base.FocalPlaneXResolution,
    ExifTags.Base.FocalPlaneYResolution,
    ExifTags.Base.FocalPlaneResolutionUnit,
)


@dataclass(frozen=True)
class SfmImage:
    name: str  # The name in messages.
    path: Path  # The full-resolution file in the capture.
    size: tuple[int, int]
    working_path: Path  # Named by index, because COLMAP mishandles spaces and non-ASCII names.
    working_size: tuple[int, int]
    intrinsics_key: tuple[object, ...]  # Images with an equal key and size share intrinsics.
    relative_focal_length: float | None  # A fraction of the image diagonal, if EXIF has it.


# (path, name, the decoded image if it is a video frame)
_ImageSource = tuple[Path, str, Image.Image | None]


def _iter_image_sources(
    input_paths: list[Path],
    max_frame_count: int,
    report_progress: StageProgressCallback,
    report_notice: NoticeCallback,
) -> Iterator[_ImageSource]:
    """Yield each photo, and each video's keyframes. The videos share `max_frame_count` equally."""
    video_count = sum(map(is_video, input_paths))
    for input_index, path in enumerate(input_paths):
        if not is_video(path):
            report_progress("Reading photos", input_index / len(input_paths))
            yield path, path.name, None
            continue
        frames_per_video = max(max_frame_count // video_count, MIN_IMAGES)
        keyframe_indices = set(
            video.select_keyframes(
                path,
                frames_per_video,
                lambda fraction: report_progress("Choosing frames", fraction),
                report_notice,
            )
        )
        last_index, pixel_aspect_ratio = max(keyframe_indices), video.read_pixel_aspect_ratio(path)
        for index, frame in video.iter_indexed_frames(path):
            report_progress("Taking frames", index / (last_index + 1))
            if index in keyframe_indices:
                yield (
                    path,
                    f"{path.stem[:40]}_{index:06}",
                    video.convert_frame_to_image(frame, pixel_aspect_ratio),
                )
            if index >= last_index:
                break


def _encode_anonymous_exif(source_exif: Image.Exif) -> bytes:
    """Return an EXIF block for an upright image, with only the camera model and focal length."""
    exif, source_ifd = Image.Exif(), source_exif.get_ifd(ExifTags.IFD.Exif)
    for tag in _CAMERA_MODEL_TAGS:
        if isinstance(value := source_exif.get(tag), str):
            exif[tag] = value[:64]
    if focal_length_tags := {
        tag: value
        for tag in _FOCAL_LENGTH_TAGS
        if isinstance(value := source_ifd.get(tag), Real) and 0 < float(value) < 2**16
    }:
        exif[ExifTags.IFD.Exif] = focal_length_tags
    return exif.tobytes() if exif else b""


def _write_sfm_image(
    source_path: Path, name: str, image: Image.Image, output_stem_path: Path, working_path: Path
) -> SfmImage:
    """Write the upright image without identifying metadata, and its working copy."""
    exif = image.getexif()
    exif_ifd, tags = exif.get_ifd(ExifTags.IFD.Exif), ExifTags.Base
    focal_length_35mm = exif_ifd.get(tags.FocalLengthIn35mmFilm)
    lens_key = (exif.get(tags.Model), str(exif_ifd.get(tags.FocalLength)), focal_length_35mm)
    suffix, anonymous_exif = source_path.suffix.lower(), _encode_anonymous_exif(exif)
    if (
        suffix in (".jpg", ".jpeg", ".png")
        and image.format in _COPYABLE_FORMATS
        and exif.get(EXIF_ORIENTATION_TAG, 1) == 1
    ):
        size = image.size
        image.draft(None, compute_downscaled_size(*size, WORKING_SIZE))
        image = convert_to_srgb(image)
        image.load()
        path = copy_without_metadata(
            source_path, output_stem_path.with_name(output_stem_path.name + suffix), anonymous_exif
        )
    else:
        icc_profile = image.info.get("icc_profile") if image.mode in ("RGB", "RGBA") else None
        image = ImageOps.exif_transpose(image)
        image = convert_to_8bit(image) if icc_profile else convert_to_srgb(image)
        size, has_alpha = image.size, image.mode == "RGBA"
        path = output_stem_path.with_name(output_stem_path.name + (".png" if has_alpha else ".jpg"))
        image.info.clear()  # Pillow would write the source's comment.
        image.save(
            path,
            quality=97,
            subsampling=0,
            compress_level=3,
            exif=anonymous_exif,
            icc_profile=icc_profile,
        )
        image.info["icc_profile"] = icc_profile
        image = convert_to_srgb(image)  # The points take their colours from the working copy.
    working_image = image.resize(
        compute_downscaled_size(*size, WORKING_SIZE), Image.Resampling.LANCZOS
    )
    if working_image.mode == "RGBA":
        working_image = Image.alpha_composite(
            Image.new("RGBA", working_image.size, "black"), working_image
        ).convert("RGB")
    working_image.save(working_path, quality=98)
    relative_focal_length = (
        focal_length_35mm / _FULL_FRAME_DIAGONAL
        if isinstance(focal_length_35mm, int) and focal_length_35mm
        else None
    )
    return SfmImage(
        name,
        path,
        size,
        working_path,
        working_image.size,
        (source_path,) if is_video(source_path) else lens_key,
        relative_focal_length,
    )


def prepare_images(
    input_paths: list[Path],
    max_frame_count: int,
    image_directory: Path,
    working_image_directory: Path,
    report_progress: StageProgressCallback,
    report_notice: NoticeCallback,
) -> list[SfmImage]:
    """Write each photo and keyframe to `image_directory`, and a working copy for SfM.

    Working copies are at most `WORKING_SIZE` pixels per side. Unreadable images are skipped with a
    notice.
    """
    filename_allocator = FilenameAllocator()

    def prepare_image(entry: tuple[int, str, _ImageSource]) -> SfmImage | SplatsmithError:
        image_index, stem, (path, name, frame) = entry
        try:
            with frame or open_image(path) as image:
                return _write_sfm_image(
                    path,
                    name,
                    image,
                    image_directory / stem,
                    working_image_directory / f"{image_index:06}.jpg",
                )
        except DECODING_ERRORS as error:
            if getattr(error, "errno", None) == errno.ENOSPC:
                raise
            return create_decoding_error(name, error)

    sources = enumerate(
        _iter_image_sources(input_paths, max_frame_count, report_progress, report_notice)
    )
    results = list(
        map_in_threads(
            prepare_image,
            (
                (source_index, filename_allocator.allocate_stem(source[1]), source)
                for source_index, source in sources
            ),
        )
    )
    sfm_images = [result for result in results if isinstance(result, SfmImage)]
    error_messages = [str(result) for result in results if not isinstance(result, SfmImage)]
    if len(sfm_images) < MIN_IMAGES:
        cause = (
            format_name_list(error_messages, 3)
            if error_messages
            else "the camera hardly moves. Walk around the subject"
        )
        raise SplatsmithError(f"There are fewer than {MIN_IMAGES} usable images: {cause}.")
    if error_messages:
        report_notice(f"Skipped unreadable images: {format_name_list(error_messages)}.")
    return sfm_images
