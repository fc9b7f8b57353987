"""PlayCanvas's compressed PLY: 16 bytes per splat, quantised to the bounds of 256-splat chunks."""

from pathlib import Path

import numpy as np

from ..core import atomic_files, harmonics, parallel
from ..core.gaussians import Gaussians
from . import packing, ply_elements, spatial_sort
from .file_contents import (
    FormatError,
    SplatFileContents,
    SplatFilePart,
    compute_log_scales,
    validate_sh_degree,
    validate_splat_count,
)
from .ply_elements import PlyFile, extract_columns, list_sh_rest_properties

_SPLATS_PER_CHUNK = 256
_PACKED_PROPERTIES = ["packed_position", "packed_rotation", "packed_scale", "packed_color"]
_BOUNDS_PROPERTIES = [
    f"{end}_{axis}"
    for axes in ("xyz", ("scale_x", "scale_y", "scale_z"), "rgb")
    for end in ("min", "max")
    for axis in axes
]
_VECTOR_BIT_WIDTHS = (11, 10, 11)
_ROTATION_BIT_WIDTHS = (2, 10, 10, 10)
_COLOR_BIT_WIDTHS = (8, 8, 8, 8)
# The largest code (9, 1) of the components that have chunk bounds: position, scale and colour.
_MAX_CODES = (
    2 ** np.array([*_VECTOR_BIT_WIDTHS, *_VECTOR_BIT_WIDTHS, *_COLOR_BIT_WIDTHS[:3]], np.float32)
    - 1
)[:, None]
_SH_REST_DEQUANTIZATION_TABLE = np.array([-4, *((np.arange(1, 255) + 0.5) / 32 - 4), 4], np.float32)
_SQRT_2 = np.float32(2**0.5)
_LOG_SCALE_LIMIT = 20


def decode_compressed_ply(ply_file: PlyFile) -> SplatFileContents:
    """Dequantise the chunk, vertex and sh elements of `ply_file`."""
    splat_count = validate_splat_count(ply_file.elements["vertex"].count)
    notices: list[str] = []
    stored_sh_degree = ply_elements.infer_sh_degree(ply_file.get_property_names("sh"))
    sh_degree = validate_sh_degree(stored_sh_degree, notices)
    sh_properties = list_sh_rest_properties(harmonics.count_coefficients(stored_sh_degree) - 1)
    packed_words = ply_file.read_element("vertex")
    sh_rows = ply_file.read_element("sh") if sh_degree else packed_words
    if (
        ply_file.elements["chunk"].count != -(-splat_count // _SPLATS_PER_CHUNK)
        or len(sh_rows) != splat_count
    ):
        raise FormatError(
            f"is corrupt: its chunk or sh element count does not match its {splat_count:,} splats"
        )
    # Early files have no colour bounds; their colours range from 0 to 1.
    bounds_properties = (
        _BOUNDS_PROPERTIES
        if "min_r" in ply_file.get_property_names("chunk")
        else _BOUNDS_PROPERTIES[:12]
    )
    chunk_bounds = np.tile(
        np.repeat(np.arange(2, dtype=np.float32), 3), (ply_file.elements["chunk"].count, 3)
    )
    chunk_bounds[:, : len(bounds_properties)] = extract_columns(
        ply_file.read_element("chunk"), bounds_properties
    )
    low, high = chunk_bounds.reshape(-1, 3, 2, 3).transpose(2, 1, 3, 0).reshape(2, 9, -1)
    step = (high - low) / _MAX_CODES

    def decode_chunk(rows: slice) -> Gaussians:
        position, rotation, scale, color = (
            packed_words[name][rows].copy() for name in _PACKED_PROPERTIES
        )
        *rgb, alpha = packing.unpack_bit_fields(color, _COLOR_BIT_WIDTHS)
        codes = [
            *packing.unpack_bit_fields(position, _VECTOR_BIT_WIDTHS),
            *packing.unpack_bit_fields(scale, _VECTOR_BIT_WIDTHS),
            *rgb,
        ]
        chunk_indices = np.arange(rows.start, rows.stop) // _SPLATS_PER_CHUNK
        values = low.take(chunk_indices, 1) + np.array(codes, np.float32) * step.take(
            chunk_indices, 1
        )
        largest_indices, *component_codes = packing.unpack_bit_fields(
            rotation, _ROTATION_BIT_WIDTHS
        )
        components = (np.array(component_codes, np.float32) / 1023 - 0.5) * _SQRT_2
        sh = np.empty((len(chunk_indices), harmonics.count_coefficients(sh_degree), 3), np.float32)
        sh[:, 0] = harmonics.convert_rgb_to_sh_dc(values[6:].T)
        if sh_degree:
            sh_rest = _SH_REST_DEQUANTIZATION_TABLE.take(
                extract_columns(sh_rows[rows], sh_properties, np.uint8)
            ).reshape(len(sh), 3, -1)
            ply_elements.copy_sh_rest_interleaved(sh_rest, sh)
        quats = packing.decode_smallest_three(components, largest_indices)
        return Gaussians(values[:3].T, quats, np.exp(values[3:6]).T, alpha / 255, sh)

    gaussians = Gaussians.assemble_from_chunks(
        decode_chunk, splat_count, sh_degree, ply_file.antialiased
    )
    return SplatFileContents("compressed PLY", [SplatFilePart(gaussians)], notices)


def write_file(path: Path, gaussians: Gaussians) -> None:
    """Write `gaussians` in Hilbert order, which gives each chunk tight bounds."""
    splat_count, sh_rest_count = len(gaussians), gaussians.sh.shape[1] - 1
    chunk_count = -(-splat_count // _SPLATS_PER_CHUNK)
    # y has one bit less than x and z, so chunks should have half the extent along y.
    order = spatial_sort.compute_hilbert_order(
        gaussians.means * np.array([0.5, 1, 0.5], np.float32)
    )
    order = np.pad(order, (0, -splat_count % _SPLATS_PER_CHUNK), "edge")
    chunk_bounds = np.empty((chunk_count, 3, 2, 3), "<f4")
    packed_words = np.empty((len(order), 4), "<u4")
    sh_rest_codes = np.empty((len(order), 3, sh_rest_count), np.uint8)

    def encode_chunk(rows: slice) -> None:
        splats = gaussians[order[rows]]
        log_scales = compute_log_scales(splats.scales).clip(-_LOG_SCALE_LIMIT, _LOG_SCALE_LIMIT)
        values = np.array([*splats.means.T, *log_scales.T, *splats.sh[:, 0].T]).reshape(
            9, -1, _SPLATS_PER_CHUNK
        )
        values[6:] = harmonics.convert_sh_dc_to_rgb(values[6:])
        low, high = values.min(axis=2), values.max(axis=2)
        bounds = np.reshape((low, high), (2, 3, 3, -1)).transpose(3, 1, 0, 2)
        chunk_bounds[rows.start // _SPLATS_PER_CHUNK : rows.stop // _SPLATS_PER_CHUNK] = bounds
        factor = _MAX_CODES / np.maximum(high - low, 1e-30)
        codes = np.rint((values - low[..., None]) * factor[..., None]).reshape(9, -1)
        rotation_codes = np.rint(
            (packing.encode_smallest_three(splats.quats) / _SQRT_2 + 0.5) * 1023
        )
        alpha = packing.round_to_uint8(splats.opacities * 255)
        packed_words[rows, 0] = packing.pack_bit_fields(codes[:3], _VECTOR_BIT_WIDTHS)
        packed_words[rows, 1] = packing.pack_bit_fields(rotation_codes, _ROTATION_BIT_WIDTHS[1:])
        packed_words[rows, 2] = packing.pack_bit_fields(codes[3:6], _VECTOR_BIT_WIDTHS)
        packed_words[rows, 3] = packing.pack_bit_fields(
            np.array([*codes[6:], alpha]), _COLOR_BIT_WIDTHS
        )
        if sh_rest_count:
            sh = (splats.sh * 32 + 128).clip(0, 255).astype(np.uint8)
            for channel in range(3):
                sh_rest_codes[rows, channel] = sh[:, 1:, channel]

    parallel.map_row_chunks(encode_chunk, len(order))
    elements = {
        "chunk": (chunk_count, "float", _BOUNDS_PROPERTIES),
        "vertex": (splat_count, "uint", _PACKED_PROPERTIES),
    }
    if sh_rest_count:
        elements["sh"] = (splat_count, "uchar", list_sh_rest_properties(sh_rest_count))
    with atomic_files.open_atomic_writer(path) as stream:
        stream.write(ply_elements.build_header(elements, gaussians.antialiased))
        for table in (chunk_bounds, packed_words[:splat_count], sh_rest_codes[:splat_count]):
            stream.write(table.ravel().data)
