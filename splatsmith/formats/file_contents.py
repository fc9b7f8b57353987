"""The readers' result types, their exceptions, and the validation that they share."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..core.errors import SplatsmithError
from ..core.gaussians import Gaussians
from ..core.settings import MAX_SPLATS
from ..core.transforms import transform_gaussians

TRUNCATED_MESSAGE = "is cut off: it contains less data than its header declares"
EXCESS_DATA_MESSAGE = "is corrupt: it contains more data than its splat count allows"
# `compute_log_scales` clamps scales to [1 / MAX_SCALE, MAX_SCALE].
MAX_SCALE = 1e30
_MAX_COMPRESSION_RATIO = 200
_RATIO_CHECK_THRESHOLD_BYTES = 1 << 25


class FormatError(Exception):
    """Invalid or unsupported data. The caller prefixes the message with the file name."""


class PlainPointCloudError(SplatsmithError):
    """The file contains points without splat attributes. They can still seed training."""


@dataclass(frozen=True, eq=False)
class SplatFilePart:
    """Splats in their stored coordinates, and the `matrix` (4, 4) from those to file space."""

    gaussians: Gaussians
    matrix: np.ndarray = field(default_factory=lambda: np.eye(4))
    name: str = ""


@dataclass(frozen=True, eq=False)
class SplatFileContents:
    format_variant: str  # Such as "SPZ 3".
    parts: list[SplatFilePart]
    notices: list[str] = field(default_factory=list)  # Sentence fragments, as in `FormatError`.
    # Subtracted from positions to preserve float32 precision.
    offset: tuple[float, ...] = (0, 0, 0)

    def merge_parts(self) -> Gaussians:
        """Apply each part's matrix and concatenate the parts, in the file's coordinate space."""
        return Gaussians.concatenate_sets(
            [transform_gaussians(part.gaussians, part.matrix) for part in self.parts]
        )


def validate_splat_count(splat_count: int) -> int:
    """Return `splat_count`, or raise `FormatError` unless it is an integer in [1, MAX_SPLATS]."""
    if not isinstance(splat_count, int) or splat_count < 0:
        raise FormatError(
            f"is corrupt: its splat count, {splat_count!r:.40}, is not a non-negative integer"
        )
    if splat_count == 0:
        raise FormatError("contains no splats")
    if splat_count > MAX_SPLATS:
        raise FormatError(f"declares {splat_count:,} splats; the limit is {MAX_SPLATS:,}")
    return splat_count


def check_compression_ratio(compressed_size: int, uncompressed_size: int) -> None:
    """Reject a decompression bomb. Real splat data has compression ratios of 3 to 20."""
    if uncompressed_size > max(
        _RATIO_CHECK_THRESHOLD_BYTES, compressed_size * _MAX_COMPRESSION_RATIO
    ):
        raise FormatError(
            f"would decompress from {compressed_size:,} to {uncompressed_size:,} bytes, which "
            f"exceeds the maximum compression ratio of {_MAX_COMPRESSION_RATIO}"
        )


def resolve_referenced_file(path: Path, name: str) -> Path:
    """Resolve `name` relative to the directory of `path`. The result must be inside it."""
    directory = path.parent.resolve()
    # Check the path lexically before resolving symlinks, so that no outside path is accessed.
    is_inside = Path(os.path.normpath(directory / name)).is_relative_to(directory)
    if not is_inside or not (directory / name).resolve().is_relative_to(directory):
        raise FormatError(f"refers to {name}, which is outside its directory")
    if not (directory / name).is_file():
        raise FormatError(f"refers to {name}, which is missing")
    return directory / name


def validate_sh_degree(sh_degree: int, notices: list[str]) -> int:
    """Return the SH degree to read. Degree 4, which a few tools write, is truncated to 3."""
    if sh_degree not in range(5):
        raise FormatError(f"is corrupt: its SH degree is {sh_degree}, but must be from 0 to 4")
    if sh_degree == 4:
        notices.append("has SH degree 4, which was truncated to degree 3")
    return min(sh_degree, 3)


def clamp_opacities(opacities: np.ndarray, notices: list[str]) -> None:
    """Clamp `opacities` (N,) to [0, 1] in place. Some tools exceed 1 for merged splats."""
    if clamped_count := np.count_nonzero(opacities > 1):
        notices.append(f"has opacities above 1 ({clamped_count:,}), which were clamped to 1")
    opacities.clip(0, 1, out=opacities)


def compute_log_scales(scales: np.ndarray) -> np.ndarray:
    """Return the natural logarithm of `abs(scales)`, clamped so that it is finite."""
    log_scales: np.ndarray = np.log(np.abs(scales).clip(1 / MAX_SCALE, MAX_SCALE))
    return log_scales
