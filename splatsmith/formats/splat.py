"""antimatter15's .splat: 32 bytes per splat, with no header and SH degree 0 only."""

from pathlib import Path

import numpy as np

from ..core import atomic_files, harmonics, parallel, rotations
from ..core.gaussians import Gaussians
from .file_contents import FormatError, SplatFileContents, SplatFilePart, validate_splat_count
from .packing import round_to_uint8

_ROW_DTYPE = np.dtype(
    [("mean", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("quat", "u1", 4)]
)
_SAMPLE_COUNT = 1000


def read_file(path: Path) -> SplatFileContents:
    splat_count, remainder = divmod(path.stat().st_size, _ROW_DTYPE.itemsize)
    if remainder:
        raise FormatError(
            "is truncated or is not a .splat file: its size is not a multiple of 32 bytes"
        )
    table = np.asarray(np.memmap(path, _ROW_DTYPE, "r", shape=validate_splat_count(splat_count)))
    # The format has no header, so validate it by checking that its quaternions have unit length.
    quat_norms = np.linalg.norm(
        table["quat"][:: splat_count // _SAMPLE_COUNT + 1] / 127.5 - 1, axis=1
    )
    if np.mean(abs(quat_norms - 1) < 0.05) < 0.75:
        raise FormatError("is not a .splat file: its rotation fields are not unit quaternions")

    def decode_chunk(rows: slice) -> Gaussians:
        records = table[rows]
        rgba = records["rgba"] / np.float32(255)
        quats = rotations.normalize_quats(records["quat"] - np.float32(127.5))
        sh = harmonics.convert_rgb_to_sh_dc(rgba[:, None, :3])
        return Gaussians(records["mean"], quats, records["scale"], rgba[:, 3], sh)

    return SplatFileContents(
        ".splat",
        [SplatFilePart(Gaussians.assemble_from_chunks(decode_chunk, splat_count, 0, False))],
    )


def write_file(path: Path, gaussians: Gaussians) -> list[str]:
    """Write `gaussians` at SH degree 0. Returns a warning for each property that is lost."""

    def encode_chunk(rows: slice) -> np.ndarray:
        splats = gaussians[rows]
        table = np.empty(len(splats), _ROW_DTYPE)
        table["mean"], table["scale"] = splats.means, np.abs(splats.scales)
        table["rgba"][:, :3] = round_to_uint8(harmonics.convert_sh_dc_to_rgb(splats.sh[:, 0]) * 255)
        table["rgba"][:, 3] = round_to_uint8(splats.opacities * 255)
        table["quat"] = round_to_uint8(rotations.normalize_quats(splats.quats) * 127.5 + 127.5)
        return table

    with atomic_files.open_atomic_writer(path) as stream:
        for table in parallel.iter_row_chunks(encode_chunk, len(gaussians)):
            stream.write(table.data)
    warnings = {
        "cannot store view-dependent colour (SH degree above 0)": gaussians.sh_degree > 0,
        "cannot store the antialiased flag": gaussians.antialiased,
    }
    return [warning for warning, applies in warnings.items() if applies]
