"""The table of splat formats, format detection by file name, and file sizes."""

import json
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import SplatsmithError
from ..core.harmonics import MAX_DEGREE, count_coefficients
from .file_contents import resolve_referenced_file

STREAMED_INDEX_FILENAME = "lod-meta.json"
SOG_INDEX_FILENAME = "meta.json"
MAX_PALETTE_SIZE = 1 << 16  # The maximum number of entries in a SOG's SH palette.
MAX_SPLATS_PER_STREAMED_FILE = 1 << 18


@dataclass(frozen=True)
class SplatFormat:
    label: str
    suffix: str
    description: str
    reader_module: str  # The module with `read_file(path)`, imported on first use.
    writer_module: str | None  # The module with `write_file(path, gaussians)`.
    # The bytes per splat at SH degree 0, and per additional scalar SH coefficient.
    bytes_per_splat_and_coefficient: tuple[float, float] = (0, 0)
    up_axis: str = "-Y"
    max_sh_degree: int = MAX_DEGREE

    @property
    def display_name(self) -> str:
        return f"{self.label} ({self.suffix})"

    def estimate_file_size(self, splat_count: int, sh_degree: int) -> int:
        """Estimate the size in bytes. For SPZ and SOG it is that of a typical scene."""
        base_bytes, coefficient_bytes = self.bytes_per_splat_and_coefficient
        sh_rest_bytes = (
            coefficient_bytes * 3 * (count_coefficients(min(sh_degree, self.max_sh_degree)) - 1)
        )
        # Each chunk file of a Streamed SOG has its own palette.
        palette_count = {
            "sog": 1,
            "streamed_sog": -(-splat_count // MAX_SPLATS_PER_STREAMED_FILE),
        }.get(self.reader_module)
        if palette_count and sh_degree and splat_count > palette_count * MAX_PALETTE_SIZE:
            return round(
                splat_count * (base_bytes + 2) + palette_count * MAX_PALETTE_SIZE * sh_rest_bytes
            )
        return round(splat_count * (base_bytes + sh_rest_bytes))


FORMATS = (
    SplatFormat("PLY", ".ply", "Exact and large; every tool reads it", "ply", "ply", (68, 4)),
    SplatFormat(
        "Compressed PLY",
        ".compressed.ply",
        "A quarter of a PLY, for SuperSplat and PlayCanvas",
        "ply",
        "compressed_ply",
        (16.3, 1),
    ),
    SplatFormat("SOG", ".sog", "The smallest, for the web", "sog", "sog", (12.5, 0.4)),
    SplatFormat("SPZ", ".spz", "Small, and widely read", "spz", "spz", (15, 0.25), up_axis="Y"),
    SplatFormat("glTF", ".glb", "Exact, for engines", "gltf", "gltf", (60, 4), up_axis="Y"),
    SplatFormat(
        "glTF", ".gltf", "As text, a third larger", "gltf", "gltf", (80, 16 / 3), up_axis="Y"
    ),
    SplatFormat(
        "Splat",
        ".splat",
        "For early web viewers; colour does not change with the view",
        "splat",
        "splat",
        (32, 0),
        max_sh_degree=0,
    ),
    SplatFormat(
        "Streamed SOG",
        STREAMED_INDEX_FILENAME,
        "Chunks at several levels of detail, which the trainer makes; for large scenes and phones",
        "streamed_sog",
        "streamed_sog",
        (12.5, 0.4),
    ),
    SplatFormat("SOG", SOG_INDEX_FILENAME, "Unbundled files in a directory", "sog", None),
)


def _match_format(filename: str) -> SplatFormat | None:
    matches = [entry for entry in FORMATS if filename.lower().endswith(entry.suffix)]
    return max(matches, key=lambda entry: len(entry.suffix), default=None)


def detect_format(path: str | Path) -> SplatFormat:
    """Return the format with the longest suffix that matches `path`, ignoring case."""
    name = resolve_entry_file(path).name
    if splat_format := _match_format(name):
        return splat_format
    suffixes = ", ".join(entry.suffix for entry in FORMATS)
    raise SplatsmithError(
        f"{name or 'The name'} does not end like a splat file. Use one of the suffixes {suffixes}."
    )


def resolve_entry_file(path: str | Path) -> Path:
    """Return the index file if `path` is an unbundled or Streamed SOG directory, else `path`."""
    indexes = (Path(path, name) for name in (STREAMED_INDEX_FILENAME, SOG_INDEX_FILENAME))
    return next((index for index in indexes if index.is_file()), Path(path))


def get_display_name(path: Path) -> str:
    """Return the file name without its format suffix, or the directory name for an index file."""
    splat_format = _match_format(path.name)
    stem = path.name[: -len(splat_format.suffix)] if splat_format else path.name
    return stem or path.absolute().parent.name


def measure_file_size(path: str | Path) -> int:
    """Return the size in bytes. A JSON index includes the files that it references."""
    path = resolve_entry_file(path)
    if path.suffix.lower() != ".json":
        return path.stat().st_size
    index = json.loads(path.read_bytes())
    sections = (section for section in index.values() if isinstance(section, dict))
    names = [
        *index.get("filenames", ()),
        *(name for section in sections for name in section.get("files", ())),
    ]
    return path.stat().st_size + sum(
        measure_file_size(resolve_referenced_file(path, name)) for name in names
    )


def format_file_size(size_bytes: int) -> str:
    """Format a size in decimal units, such as "1.5 MB"."""
    for unit, factor in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size_bytes >= factor:
            return f"{size_bytes / factor:.{int(size_bytes < 100 * factor)}f} {unit}"
    return f"{size_bytes} bytes"
