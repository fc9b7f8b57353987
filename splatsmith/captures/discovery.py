"""Locates a capture's cameras, photos and masks from any of its files or directories."""

import json
import os
import re
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path, PureWindowsPath

import numpy as np

from ..core.errors import SplatsmithError
from . import colmap, transforms_json
from .capture import Capture, Photo, format_name_list
from .colmap_writer import METADATA_FILENAME
from .path_resolution import IMAGE_SUFFIXES, PathResolver, is_photo_filename
from .seed_points import read_seed_points

_MAX_SEARCH_DEPTH = 3  # The maximum depth of a model or photo below the capture's root.
_SPLIT_FILENAME_PATTERN = re.compile(r"transforms_(train|test|val)\.json", re.IGNORECASE)
_TRANSFORMS_FILENAMES = ("transforms_train.json", "transforms.json")
_FALLBACK_MODEL_DIRECTORIES = (
    "colmap/sparse",
    "dense/sparse",
    "dense/0/sparse",
    "distorted/sparse",
    "colmap",
)
_MODEL_DIRECTORY_PATTERN = re.compile(r"\d+|sparse.*|colmap.*|distorted|model|te?xt", re.IGNORECASE)
_CAPTURE_SUBDIRECTORY_PATTERN = re.compile(
    r"(images|masks|depths?)(_\d+)?|sparse|colmap|input|stereo|val", re.IGNORECASE
)
_POINT_CLOUD_FILENAMES = ("points3D.ply", "sparse_pc.ply", "init.ply", "input.ply")
_MIN_REGISTERED_FRACTION = 0.5  # A model with cameras for fewer of the photos gets a notice.
_DYNAMIC_MASKS_NOTICE = (
    "instant-ngp's dynamic_mask files are not used. "
    "Invert them, and put them in masks/ under the names of their photos."
)

_CameraSource = colmap.ColmapModel | Path


def read_capture(path: Path | str) -> Capture:
    """Read the capture that contains `path`, without the photos whose files are missing."""
    return read_capture_cameras(path).drop_missing_photos()


def read_capture_cameras(path: Path | str) -> Capture:
    """Read the capture that contains `path`, including cameras whose photos are missing."""
    selected_path = Path(os.path.abspath(path))  # noqa: PTH100  Preserves symlinks.
    path_resolver = PathResolver()
    if not selected_path.exists():
        raise SplatsmithError(f"{path} does not exist.")
    directory = selected_path if selected_path.is_dir() else selected_path.parent
    if source := _find_selected_source(selected_path, path_resolver) or _find_camera_source(
        directory, path_resolver
    ):
        return _read_camera_source(source, selected_path, path_resolver)
    for root in directory.parents[:_MAX_SEARCH_DEPTH]:
        if source := _find_camera_source(root, path_resolver):
            capture = _read_camera_source(source, selected_path, path_resolver)
            # Reject a sibling directory that is not part of the capture.
            if _CAPTURE_SUBDIRECTORY_PATTERN.fullmatch(directory.relative_to(root).parts[0]) or any(
                photo.path.is_relative_to(directory) for photo in capture.photos
            ):
                return capture
            break
    nested_sources = {
        child.name: child_source
        for child in _list_subdirectories(selected_path)
        if (child_source := _find_camera_source(child, path_resolver))
    }
    if len(nested_sources) > 1:
        raise SplatsmithError(
            f"{path} contains several captures. Select one of "
            f"{format_name_list([*nested_sources])}."
        )
    if nested_sources:
        return _read_camera_source(nested_sources.popitem()[1], selected_path, path_resolver)
    raise SplatsmithError(
        f"No cameras were found for {path}: it needs a COLMAP model (cameras and images, as .bin "
        "or .txt) or a transforms.json. For plain photos or a video, solve the cameras first."
    )


def _list_subdirectories(directory: Path) -> list[Path]:
    return (
        sorted(child for child in directory.iterdir() if child.is_dir())
        if directory.is_dir()
        else []
    )


def _find_selected_source(selected_path: Path, path_resolver: PathResolver) -> _CameraSource | None:
    suffix = selected_path.suffix.lower()
    if suffix == ".json" and selected_path.is_file():
        has_camera_filename = selected_path.name.lower().startswith(("transforms", "cameras"))
        return (
            selected_path
            if has_camera_filename or not _find_camera_source(selected_path.parent, path_resolver)
            else None
        )
    return (
        colmap.find_model(selected_path.parent, path_resolver, suffix) if suffix == ".txt" else None
    )


def _find_largest_model(directory: Path, path_resolver: PathResolver) -> colmap.ColmapModel | None:
    """Find the model with the most images. COLMAP's submodel 0 is not always the largest."""
    if model := colmap.find_model(directory, path_resolver):
        return model
    models = [
        model
        for child in _list_subdirectories(directory)
        if (model := colmap.find_model(child, path_resolver))
    ]
    if len(models) > 1:
        return max(models, key=lambda model: len(colmap.read_images(model.images_path)))
    return models[0] if models else None


def _find_camera_source(directory: Path, path_resolver: PathResolver) -> _CameraSource | None:
    sparse_directory = (
        directory
        if directory.name.lower() == "sparse"
        else path_resolver.resolve_path(directory, "sparse")
    )
    fallback_models = (
        _find_largest_model(path_resolver.resolve_path(directory, name), path_resolver)
        for name in _FALLBACK_MODEL_DIRECTORIES
    )
    return (
        colmap.find_model(directory, path_resolver)
        or _find_largest_model(sparse_directory, path_resolver)
        or path_resolver.find_child(directory, *_TRANSFORMS_FILENAMES)
        or next(filter(None, fallback_models), None)
        or path_resolver.find_child(directory, "cameras.json")
    )


def _read_nerf_splits(json_path: Path, path_resolver: PathResolver) -> Capture:
    """Read NeRF's training and test files as one capture, whichever of them `json_path` is."""
    train_path = _SPLIT_FILENAME_PATTERN.fullmatch(json_path.name) and path_resolver.find_child(
        json_path.parent, "transforms_train.json"
    )
    capture = transforms_json.read_camera_json(train_path or json_path, path_resolver)
    if train_path and (
        test_path := path_resolver.find_child(
            json_path.parent, "transforms_test.json", "transforms_val.json"
        )
    ):
        train_names = {photo.name for photo in capture.photos}
        test_photos = [
            photo
            for photo in transforms_json.read_camera_json(test_path, path_resolver).photos
            if photo.name not in train_names
        ]
        return replace(
            capture, photos=capture.photos + [replace(photo, test=True) for photo in test_photos]
        )
    return capture


def _read_camera_source(
    source: _CameraSource, selected_path: Path, path_resolver: PathResolver
) -> Capture:
    if isinstance(source, Path):
        capture, source_directory = _read_nerf_splits(source, path_resolver), source.parent
    else:
        capture, source_directory = colmap.read_model(*source), source.images_path.parent
    if not capture.photos:
        raise SplatsmithError(
            f"The capture in {source_directory} lists no cameras. Solve it again."
        )
    roots = [source_directory]
    while len(roots) <= _MAX_SEARCH_DEPTH and _MODEL_DIRECTORY_PATTERN.fullmatch(roots[-1].name):
        roots.append(roots[-1].parent)
    root, photos = _locate_photos(capture.photos, roots, selected_path, path_resolver)
    # The cameras of input/ are in distorted/, if that exists.
    input_directory = path_resolver.resolve_path(root, "input")
    distorted_directory = path_resolver.resolve_path(root, "distorted/sparse")
    if (
        isinstance(source, colmap.ColmapModel)
        and not source_directory.is_relative_to(distorted_directory.parent)
        and any(
            path.is_relative_to(input_directory)
            for path in (selected_path, *(photo.path for photo in photos))
        )
        and (distorted_model := _find_largest_model(distorted_directory, path_resolver))
    ):
        return _read_camera_source(distorted_model, selected_path, path_resolver)
    points, colors = capture.points, capture.colors
    if not len(points) and (
        points_path := path_resolver.find_child(source_directory, *_POINT_CLOUD_FILENAMES)
    ):
        points, colors = read_seed_points(points_path)
    is_finite = np.isfinite(points).all(axis=1)
    photos.sort(key=lambda photo: photo.name)
    points, colors = points[is_finite], colors[is_finite]
    notices = (*capture.notices, *_list_unmatched_mask_notices(photos, root, path_resolver))
    if any(
        path_resolver.find_child(photo.path.parent, f"dynamic_mask_{photo.path.stem}.png")
        for photo in photos
    ):
        notices += (_DYNAMIC_MASKS_NOTICE,)
    if isinstance(source, colmap.ColmapModel):
        notices += tuple(_list_partial_model_notices(photos, source_directory, root, path_resolver))
    return Capture(photos, points, colors, notices, root.name, _read_up_axis(root))


def _count_photo_files(directories: set[Path], path_resolver: PathResolver) -> int:
    """Count the photos directly in `directories`. Files with one stem count once."""
    return sum(
        len(
            {
                name.rpartition(".")[0]
                for name in path_resolver.list_directory(directory).values()
                if is_photo_filename(name)
            }
        )
        for directory in directories
    )


def _list_partial_model_notices(
    photos: list[Photo], model_directory: Path, root_directory: Path, path_resolver: PathResolver
) -> list[str]:
    """Return notices if the model registers few of the photos, or another model registers more."""
    photo_paths, notices = {photo.path for photo in photos}, []
    file_count = max(
        _count_photo_files({path.parent for path in photo_paths}, path_resolver),
        _count_photo_files({path_resolver.resolve_path(root_directory, "input")}, path_resolver),
    )
    if len(photo_paths) < _MIN_REGISTERED_FRACTION * file_count:
        notices.append(
            f"Only {len(photo_paths):,} of {file_count:,} photos have a camera in the model. "
            "Solve the cameras again to use the others."
        )
    image_counts = {}
    for name in ("sparse", "colmap/sparse", "distorted/sparse"):
        sparse_directory = path_resolver.resolve_path(root_directory, name)
        for directory in (sparse_directory, *_list_subdirectories(sparse_directory)):
            if directory != model_directory and (
                model := colmap.find_model(directory, path_resolver)
            ):
                with suppress(SplatsmithError, OSError):  # That model is not the one being read.
                    image_counts[directory] = len(colmap.read_images(model.images_path))
    largest_directory = max(image_counts, key=image_counts.__getitem__, default=None)
    if largest_directory and image_counts[largest_directory] > len(photo_paths):
        notices.append(
            f"The model in {largest_directory.relative_to(root_directory).as_posix()} has "
            f"{image_counts[largest_directory]:,} cameras, and the one that is used has "
            f"{len(photo_paths):,}. Select that directory to use the larger model."
        )
    return notices


def _read_up_axis(root_directory: Path) -> str | None:
    try:
        return str(json.loads((root_directory / METADATA_FILENAME).read_bytes())["up"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _strip_images_prefix(photo_path: Path) -> Path:
    """Remove the images directory, or another machine's absolute path, from `photo_path`."""
    parts = [part.lower() for part in photo_path.parts[:-1]]
    starts = [index + 1 for index, part in enumerate(parts) if re.fullmatch(r"images(_\d+)?", part)]
    if starts:
        return Path(*photo_path.parts[starts[-1] :])
    return (
        Path(photo_path.name)
        if photo_path.is_absolute() or PureWindowsPath(photo_path).drive
        else photo_path
    )


def _list_name_variants(photos: list[Photo]) -> list[list[str]]:
    """List the relative names of `photos` to look up, as one list per variant, best first.

    The variants are the literal names, the names without an images directory, and the names below
    their common directory. A variant that gives two different files one name is omitted.
    """
    paths = [photo.path for photo in photos]
    stripped_paths = [_strip_images_prefix(path) for path in paths]
    is_relative = not any(path.anchor or PureWindowsPath(path).drive for path in paths)
    variants = [paths, stripped_paths] if is_relative else [stripped_paths]
    prefixes = {
        path.parts[: len(path.parts) - len(stripped_path.parts)]
        for path, stripped_path in zip(paths, stripped_paths, strict=True)
    }
    if len(prefixes) > 1:
        levels = zip(*(path.parts[:-1] for path in paths), strict=False)
        common_depth = len(list(takewhile(lambda parts: len(set(parts)) == 1, levels)))
        variants.append([Path(*path.parts[common_depth:]) for path in paths])
    file_count = len(set(paths))
    return [
        [path.as_posix() for path in variant]
        for variant in dict.fromkeys(map(tuple, variants))
        if len(set(variant)) == file_count
    ]


def _locate_photos(
    photos: list[Photo],
    root_directories: list[Path],
    selected_path: Path,
    path_resolver: PathResolver,
) -> tuple[Path, list[Photo]]:
    """Return the capture's root directory, and `photos` with resolved image and mask paths."""
    # If the model is in distorted/, images/ has the undistorted photos of another model.
    is_distorted = any(root.name.lower() == "distorted" for root in root_directories)
    candidates = [
        (root, directory)
        for root in root_directories
        for directory in (
            *path_resolver.list_downscaled_directories(root, "input" if is_distorted else "images"),
            root,
        )
    ]
    # Only another resolution may be selected: the fallbacks below can hold the distorted originals.
    selected_candidates = [
        (root, directory)
        for root, directory in candidates
        if directory != root and selected_path.is_relative_to(directory)
    ]
    top_directory = root_directories[-1]
    fallback_candidates = [
        (top_directory, path_resolver.resolve_path(top_directory, name))
        for name in ("input", "rgb", "photos")
    ] + [
        (top_directory.parent, directory)
        for directory in path_resolver.list_downscaled_directories(top_directory.parent, "images")
    ]
    candidates += sorted(
        fallback_candidates, key=lambda candidate: not selected_path.is_relative_to(candidate[1])
    )
    name_variants = _list_name_variants(photos)
    searches = [(*candidate, names) for candidate in selected_candidates for names in name_variants]
    searches += [(*candidate, names) for names in name_variants for candidate in candidates]

    # The paths in a transforms file apply, unless an image directory was selected.
    declared_paths = [
        photo.path if photo.path.is_absolute() and photo.path.is_file() else None
        for photo in photos
    ]
    root, best_paths = (
        root_directories[-1],
        [None] * len(photos) if selected_candidates else declared_paths,
    )
    for candidate_root, directory, names in searches:
        if all(best_paths):
            break
        if path_resolver.list_directory(directory):
            candidate_paths = [path_resolver.find_image(directory, name) for name in names]
            if sum(map(bool, candidate_paths)) > sum(map(bool, best_paths)):
                root, best_paths = candidate_root, candidate_paths
    mask_directories, photo_paths = _list_mask_directories(root, path_resolver), set(best_paths)
    located_photos = []
    for photo, path, declared_path, *names in zip(
        photos, best_paths, declared_paths, *name_variants, strict=True
    ):
        expected_path = root / ("" if len(photo.path.parts) > 1 else "images") / photo.path
        path = path or declared_path or expected_path
        mask = photo.mask or _find_mask(path, names, mask_directories, path_resolver)
        if not photo.mask and mask in photo_paths:  # A registered photo such as face_mask.jpg.
            mask = None
        located_photos.append(replace(photo, path=path, mask=mask))
    return root, located_photos


def _list_mask_directories(root_directory: Path, path_resolver: PathResolver) -> list[Path]:
    return [
        *path_resolver.list_downscaled_directories(root_directory, "masks"),
        *path_resolver.list_downscaled_directories(root_directory, "mask"),
    ]


def _find_mask(
    photo_path: Path, names: list[str], mask_directories: list[Path], path_resolver: PathResolver
) -> Path | None:
    """Find the mask of one of the photo's `names` in `mask_directories`, or beside `photo_path`."""
    for directory in mask_directories:
        for name in names:
            if mask := path_resolver.find_image(directory, name) or path_resolver.find_marked_mask(
                directory, name
            ):
                return mask
    return path_resolver.find_marked_mask(photo_path.parent, photo_path.name)


def _list_unmatched_mask_notices(
    photos: list[Photo], root_directory: Path, path_resolver: PathResolver
) -> list[str]:
    """Return a notice if no photo has a mask although a masks directory contains images."""
    if any(photo.mask for photo in photos):
        return []
    for directory in _list_mask_directories(root_directory, path_resolver):
        for path in directory.rglob("*"):
            if path.suffix.lower() in IMAGE_SUFFIXES:
                return [
                    f"No mask is used: no file in {directory.name}/, such as {path.name}, matches "
                    f"a photo. Name each mask after its photo, as in {photos[0].path.name}.png."
                ]
    return []
