"""Splat PLY: the layout of the reference 3DGS implementation, and the dialects derived from it."""

from pathlib import Path

import numpy as np

from ..core import atomic_files, harmonics, parallel
from ..core.gaussians import Gaussians
from . import compressed_ply, ply_elements
from .file_contents import (
    FormatError,
    PlainPointCloudError,
    SplatFileContents,
    SplatFilePart,
    clamp_opacities,
    compute_log_scales,
    validate_sh_degree,
    validate_splat_count,
)
from .ply_elements import PlyFile, extract_columns, list_sh_rest_properties

_POSITION_PROPERTIES = ["x", "y", "z"]
_SH_DC_PROPERTIES = ["f_dc_0", "f_dc_1", "f_dc_2"]
_COLOR_PROPERTIES = ["red", "green", "blue"]
_SCALE_PROPERTIES = ["scale_0", "scale_1", "scale_2"]
_QUAT_PROPERTIES = ["rot_0", "rot_1", "rot_2", "rot_3"]
_MIP_FILTER_PROPERTY = "filter_3d"  # filter_3D; `PlyFile` converts the header to lower case.
# Relative to a 2DGS disk's minor radius: invisibly thin, but with a finite logarithm.
_DISK_THICKNESS_RATIO = 1e-4
_LOGIT_LIMITS = (-80, 20)  # In float32, their sigmoids are visually equal to 0 and 1.
_MAX_NORMALIZED_COLOR = 4  # Trained colours are unclamped, so a 0 to 1 range can exceed 1.
_RECENTER_DISTANCE_THRESHOLD = 10_000  # Beyond this, float32 loses millimetre precision.


def read_file(path: Path) -> SplatFileContents:
    """Read any splat PLY. A compressed PLY is detected by its header, whatever its name."""
    ply_file = PlyFile(path)
    property_names = ply_file.get_property_names("vertex")
    if "packed_position" in property_names:
        return compressed_ply.decode_compressed_ply(ply_file)
    if not set(_POSITION_PROPERTIES) <= set(property_names):
        raise FormatError("has no vertex element with the properties x, y and z")
    opacity_property = "opacity_linear" if "opacity_linear" in property_names else "opacity"
    if not {opacity_property, *_SCALE_PROPERTIES, *_QUAT_PROPERTIES} & set(property_names):
        raise PlainPointCloudError(
            f"{path.name} is a plain point cloud, with no opacity or scale. "
            "Import it as seed points and train instead."
        )
    color_properties = (
        _COLOR_PROPERTIES
        if _SH_DC_PROPERTIES[0] not in property_names and _COLOR_PROPERTIES[0] in property_names
        else _SH_DC_PROPERTIES
    )
    if missing_properties := [
        name
        for name in (*color_properties, opacity_property, *_SCALE_PROPERTIES[:2], *_QUAT_PROPERTIES)
        if name not in property_names
    ]:
        raise FormatError(f"lacks the splat properties {', '.join(missing_properties)}")
    is_2dgs = (
        _SCALE_PROPERTIES[2] not in property_names or "splatrendermode:2dgs" in ply_file.comments
    )
    notices: list[str] = []
    stored_sh_degree = ply_elements.infer_sh_degree(property_names)
    sh_degree = validate_sh_degree(stored_sh_degree, notices)
    sh_rest_properties = list_sh_rest_properties(harmonics.count_coefficients(stored_sh_degree) - 1)
    splat_count = validate_splat_count(ply_file.elements["vertex"].count)
    vertices = ply_file.read_element("vertex")
    offset = _compute_origin_offset(vertices)
    if offset.any():
        notices.append(
            f"is far from its origin, so the offset {offset.tolist()} was subtracted from its "
            "positions"
        )
    # If all properties have one dtype, create one view; otherwise convert each chunk.
    groups = (
        _POSITION_PROPERTIES,
        color_properties,
        _SCALE_PROPERTIES[: 2 if is_2dgs else 3],
        _QUAT_PROPERTIES,
        sh_rest_properties or color_properties,
    )
    has_uniform_dtype = len({vertices.dtype[name] for name in property_names}) == 1
    table = (
        extract_columns(vertices, property_names, vertices.dtype["x"])
        if has_uniform_dtype
        else None
    )
    group_columns = [_find_column_indices(property_names, group) for group in groups]
    opacity_dtype = vertices.dtype[opacity_property]
    max_color_value = (
        _infer_max_color_value(vertices, notices) if color_properties is _COLOR_PROPERTIES else 1
    )

    def decode_chunk(rows: slice) -> Gaussians:
        block = (
            table[rows]
            if table is not None
            else extract_columns(vertices[rows], property_names, float)
        )
        means, colors, scales, quats, sh_rest = (block[:, columns] for columns in group_columns)
        sh = np.empty((len(block), harmonics.count_coefficients(sh_degree), 3), np.float32)
        sh[:, 0] = (
            colors
            if color_properties is _SH_DC_PROPERTIES
            else harmonics.convert_rgb_to_sh_dc(colors / max_color_value)
        )
        if sh_degree:
            ply_elements.copy_sh_rest_interleaved(sh_rest.reshape(len(block), 3, -1), sh)
        scales = np.exp(np.ascontiguousarray(scales, np.float32))
        opacities = block[:, property_names.index(opacity_property)].astype(np.float32)
        if opacity_dtype.kind == "u":  # Normalised and linear, as mesh2splat writes it.
            opacities /= np.iinfo(opacity_dtype).max
        elif opacity_property == "opacity":
            opacities = 1 / (1 + np.exp(-opacities))
        if _MIP_FILTER_PROPERTY in property_names:
            filter_sizes = block[:, property_names.index(_MIP_FILTER_PROPERTY)]
            scales, opacities = _apply_mip_filter(scales, opacities, filter_sizes)
        if is_2dgs:
            scales = np.column_stack([scales, scales.min(axis=1) * _DISK_THICKNESS_RATIO])
        return Gaussians(means - offset if offset.any() else means, quats, scales, opacities, sh)

    gaussians = Gaussians.assemble_from_chunks(
        decode_chunk, splat_count, sh_degree, ply_file.antialiased
    )
    clamp_opacities(gaussians.opacities, notices)
    dialect = "PLY (2DGS)" if is_2dgs else "PLY"
    return SplatFileContents(dialect, [SplatFilePart(gaussians)], notices, tuple(offset.tolist()))


def _apply_mip_filter(
    scales: np.ndarray, opacities: np.ndarray, filter_sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `scales` (N, 2 or 3) and `opacities` (N,) after Mip-Splatting's 3D smoothing filter.

    The filter is a convolution with an isotropic Gaussian of standard deviation `filter_sizes`
    (N,), so the variances add and each splat's integral is unchanged.
    """
    filtered_scales = np.hypot(scales, filter_sizes[:, None])
    ratios = np.where(filtered_scales > 0, scales / filtered_scales, 1)
    return filtered_scales, opacities * ratios.prod(axis=1)


def _find_column_indices(property_names: list[str], selected_names: list[str]) -> slice | list[int]:
    """Return the columns of `selected_names`, as a slice (no copy) if they are adjacent."""
    indices = [property_names.index(name) for name in selected_names]
    adjacent_indices = range(indices[0], indices[0] + len(indices))
    return (
        slice(adjacent_indices.start, adjacent_indices.stop)
        if indices == list(adjacent_indices)
        else indices
    )


def _infer_max_color_value(vertices: np.ndarray, notices: list[str]) -> int:
    """Return the value of red, green and blue that represents white: 1, 255 or 65535.

    Only uint8 determines the range. Wider types are classified by a sample of their values.
    """
    dtype = vertices.dtype[_COLOR_PROPERTIES[0]]
    if dtype == np.uint8:
        return 255
    sample = extract_columns(vertices[:: len(vertices) // 10_000 + 1], _COLOR_PROPERTIES, float)
    sample = np.nan_to_num(sample, posinf=0, neginf=0)
    if dtype.kind != "f":
        return 65535 if sample.max() > 255 else 255
    has_integer_codes = sample.max() > 1 and (sample == sample.round()).all()
    if has_integer_codes or np.quantile(sample, 0.95) > _MAX_NORMALIZED_COLOR:
        notices.append("has floating-point colours above 1, which were read as 0 to 255")
        return 255
    return 1


def _compute_origin_offset(vertices: np.ndarray) -> np.ndarray:
    """Return the offset (3,) to subtract from georeferenced float64 positions, or zeros.

    Subtracting it preserves their precision in float32.
    """
    if vertices.dtype["x"].itemsize < 8:
        return np.zeros(3)
    sample = np.nan_to_num(
        extract_columns(vertices[:: len(vertices) // 1000 + 1], _POSITION_PROPERTIES, float)
    )
    median = np.median(sample, axis=0)
    is_distant = np.abs(median).max() > max(
        _RECENTER_DISTANCE_THRESHOLD, 100 * np.median(np.abs(sample - median))
    )
    return median.round() if is_distant else np.zeros(3)


def write_file(path: Path, gaussians: Gaussians) -> None:
    """Write the reference 3DGS properties, including the zero normals that some importers need."""
    sh_rest_count = gaussians.sh.shape[1] - 1
    property_names = [
        *_POSITION_PROPERTIES,
        "nx",
        "ny",
        "nz",
        *_SH_DC_PROPERTIES,
        *list_sh_rest_properties(sh_rest_count),
        "opacity",
        *_SCALE_PROPERTIES,
        *_QUAT_PROPERTIES,
    ]

    def encode_chunk(rows: slice) -> np.ndarray:
        splats = gaussians[rows]
        table = np.empty((len(splats), len(property_names)), "<f4")
        table[:, :3], table[:, 3:6], table[:, 6:9] = splats.means, 0, splats.sh[:, 0]
        for channel in range(3):
            start = 9 + channel * sh_rest_count
            table[:, start : start + sh_rest_count] = splats.sh[:, 1:, channel]
        opacities = splats.opacities.clip(0, 1)
        table[:, -8] = np.log(opacities / (1 - opacities)).clip(*_LOGIT_LIMITS)
        table[:, -7:-4], table[:, -4:] = compute_log_scales(splats.scales), splats.quats
        return table

    with atomic_files.open_atomic_writer(path) as stream:
        elements = {"vertex": (len(gaussians), "float", property_names)}
        stream.write(ply_elements.build_header(elements, gaussians.antialiased))
        for table in parallel.iter_row_chunks(encode_chunk, len(gaussians)):
            stream.write(table.data)
