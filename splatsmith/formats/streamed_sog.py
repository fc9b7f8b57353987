"""Streamed SOG: lod-meta.json holds a k-d tree whose leaves have several levels of detail.

A viewer fetches the level of each leaf that suits its distance. The splats are stored in unbundled
SOG directories (chunks), each with consecutive leaves at one level.
"""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core import atomic_files
from ..core.gaussians import Gaussians
from . import packing, sog, spatial_sort
from .file_contents import (
    FormatError,
    SplatFileContents,
    SplatFilePart,
    resolve_referenced_file,
    validate_splat_count,
)
from .format_registry import MAX_SPLATS_PER_STREAMED_FILE, SOG_INDEX_FILENAME
from .sog_encoding import encode_sog_files

_MAX_SPLATS_PER_LEAF = 1 << 14  # At the finest level.
_BOUNDS_EXTENT_SIGMAS = 2  # The standard deviations that a leaf's bounding box includes.
_CHUNK_DIRECTORY_PATTERN = re.compile(r"(chunks-[0-9a-f]{12})/")

LodTreeNode = dict[str, Any]


def _iter_leaves(tree: LodTreeNode) -> Iterator[LodTreeNode]:
    if "lods" in tree:
        yield tree
    for child in tree.get("children", ()):
        yield from _iter_leaves(child)


def read_file(path: Path) -> SplatFileContents:
    """Read the finest level of detail and the environment as one part."""
    index = json.loads(path.read_bytes())
    if index.get("version", 1) != 1:
        raise FormatError(
            f"is Streamed SOG version {index['version']}; only version 1 is supported"
        )
    ranges_by_file: dict[Path, list[tuple[int, int]]] = {}
    files = [resolve_referenced_file(path, name) for name in index["filenames"]]
    for leaf in _iter_leaves(index["tree"]):
        if lod_range := leaf["lods"].get("0"):
            ranges_by_file.setdefault(files[lod_range["file"]], []).append(
                (lod_range["offset"], lod_range["count"])
            )
    splat_count = validate_splat_count(
        sum(row_count for row_ranges in ranges_by_file.values() for _, row_count in row_ranges)
    )
    if index.get("counts", [splat_count])[0] != splat_count:
        raise FormatError(
            f"is corrupt: counts[0] differs from the {splat_count:,} splats in its leaves"
        )
    splat_sets: list[Gaussians] = []
    notices: dict[str, str] = {}  # Keyed by the text without counts, which differ between chunks.

    def read_chunk(chunk_path: Path) -> Gaussians:
        try:
            contents = sog.read_file(chunk_path)
        except FormatError as error:
            raise FormatError(f"has a chunk, {chunk_path.parent.name}, that {error}") from error
        for notice in contents.notices:
            notices.setdefault(re.sub(r"[\d,]", "", notice), notice)
        return contents.merge_parts()

    for file, row_ranges in ranges_by_file.items():
        splats = read_chunk(file)
        if not all(
            0 <= start <= start + row_count <= len(splats) for start, row_count in row_ranges
        ):
            raise FormatError(
                f"refers to rows outside the {len(splats):,} splats of chunk {file.parent.name}"
            )
        splat_sets += [splats[start : start + row_count] for start, row_count in row_ranges]
    if index.get("environment"):
        splat_sets.append(read_chunk(resolve_referenced_file(path, index["environment"])))
    antialiased = index["model"] == "antialiased" if "model" in index else splat_sets[0].antialiased
    merged = Gaussians.concatenate_sets(
        [replace(splats, antialiased=antialiased) for splats in splat_sets]
    )
    return SplatFileContents(
        f"Streamed SOG, finest of {index['lodLevels']} levels",
        [SplatFilePart(merged)],
        list(notices.values()),
    )


def write_file(
    path: Path,
    gaussians: Gaussians,
    coarser_levels: Sequence[Gaussians] | None = None,
    progress: Callable[[float], object] = bool,
) -> list[str]:
    """Write `gaussians` as level 0, followed by `coarser_levels` from fine to coarse.

    `progress` receives the completed fraction. The chunks are written to a new directory and the
    index is replaced last, so an existing scene remains valid until the new one is complete.
    """
    levels = [gaussians, *(level.drop_non_finite() for level in coarser_levels or ())]
    leaves: list[tuple[LodTreeNode, list[np.ndarray]]] = []
    tree = _build_kd_tree(levels, [np.arange(len(level)) for level in levels], leaves)
    counts = [len(level) for level in levels]
    old_directory_names = _list_chunk_directories(path)
    chunk_root = path.parent / f"chunks-{os.urandom(6).hex()}"
    chunk_root.mkdir(parents=True)
    try:
        filenames: list[str] = []
        written_count = 0
        for level_index, level in enumerate(levels):
            for file_index, rows in enumerate(
                _assign_leaves_to_files(leaves, level_index, len(filenames))
            ):
                progress(written_count / sum(counts))
                written_count += len(rows)
                chunk_directory = chunk_root / f"{level_index}_{file_index}"
                chunk_directory.mkdir()
                for name, data in encode_sog_files(level[rows]).items():
                    (chunk_directory / name).write_bytes(data)
                filenames.append(f"{chunk_root.name}/{chunk_directory.name}/{SOG_INDEX_FILENAME}")
        index = {
            "version": 1,
            "asset": {"generator": "Splatsmith"},
            "count": sum(counts),
            **({"model": "antialiased"} if gaussians.antialiased else {}),
            "counts": counts,
            "lodLevels": len(levels),
            "filenames": filenames,
            "tree": tree,
        }
        with atomic_files.open_atomic_writer(path) as stream:
            stream.write(json.dumps(index, separators=(",", ":")).encode())
    except BaseException:
        shutil.rmtree(chunk_root, ignore_errors=True)
        raise
    for name in old_directory_names:
        shutil.rmtree(path.parent / name, ignore_errors=True)
    return ["has only one level of detail"] if coarser_levels is None else []


def _list_chunk_directories(path: Path) -> set[str]:
    """List the chunk directories that Splatsmith wrote for the existing index at `path`."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        matches = map(_CHUNK_DIRECTORY_PATTERN.match, json.loads(path.read_bytes())["filenames"])
        return {match[1] for match in matches if match}
    return set()


def _build_kd_tree(
    levels: list[Gaussians],
    level_indices: list[np.ndarray],
    leaves: list[tuple[LodTreeNode, list[np.ndarray]]],
) -> LodTreeNode:
    """Build the tree over `level_indices`, the row indices of each level, by median splits.

    Appends each leaf, with its row indices in Hilbert order, to `leaves`.
    """
    means = [
        level.means.take(rows, axis=0) for level, rows in zip(levels, level_indices, strict=True)
    ]
    if len(means[0]) > _MAX_SPLATS_PER_LEAF:
        sample = means[0][:: len(means[0]) // 4096 + 1]
        axis = np.subtract(*np.quantile(sample, (0.95, 0.05), axis=0)).argmax()
        left_masks = [points[:, axis] < np.median(sample[:, axis]) for points in means]
        if left_masks[0].any():
            halves = (
                [
                    rows[left_mask == is_left]
                    for rows, left_mask in zip(level_indices, left_masks, strict=True)
                ]
                for is_left in (True, False)
            )
            children = [_build_kd_tree(levels, half, leaves) for half in halves]
            corners = [corner for child in children for corner in child["bound"].values()]
            return {"bound": _serialize_bounds(np.array(corners)), "children": children}
    extents = np.concatenate(
        [
            abs(level.scales[rows]).max(axis=1)
            for level, rows in zip(levels, level_indices, strict=True)
        ]
    )
    centers, extents = np.concatenate(means), _BOUNDS_EXTENT_SIGMAS * extents[:, None]
    leaf = {
        "bound": _serialize_bounds(np.vstack([centers - extents, centers + extents])),
        "lods": {},
    }
    sorted_indices = [
        rows[spatial_sort.compute_hilbert_order(points)] if len(rows) else rows
        for rows, points in zip(level_indices, means, strict=True)
    ]
    leaves.append((leaf, sorted_indices))
    return leaf


def _serialize_bounds(points: np.ndarray) -> dict[str, list[float]]:
    low, high = packing.compute_bounds(points)
    return {"min": low.tolist(), "max": high.tolist()}


def _assign_leaves_to_files(
    leaves: list[tuple[LodTreeNode, list[np.ndarray]]], level_index: int, first_file_index: int
) -> list[np.ndarray]:
    """Return the row indices of each file of a level, and record each leaf's range in "lods"."""
    files: list[list[np.ndarray]] = []
    file_row_count = MAX_SPLATS_PER_STREAMED_FILE
    for leaf, level_indices in leaves:
        if row_count := len(level_indices[level_index]):
            if file_row_count + row_count > MAX_SPLATS_PER_STREAMED_FILE:
                files.append([])
                file_row_count = 0
            lod_range = {
                "file": first_file_index + len(files) - 1,
                "offset": file_row_count,
                "count": row_count,
            }
            leaf["lods"][str(level_index)] = lod_range
            files[-1].append(level_indices[level_index])
            file_row_count += row_count
    return [np.concatenate(index_arrays) for index_arrays in files]
