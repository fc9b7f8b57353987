"""glTF with KHR_gaussian_splatting: the scene's splat primitives and their node transforms."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core import harmonics, rotations, srgb
from ..core.gaussians import Gaussians
from . import gltf_document, packing
from .file_contents import (
    FormatError,
    SplatFileContents,
    SplatFilePart,
    clamp_opacities,
    validate_sh_degree,
    validate_splat_count,
)
from .gltf_document import GltfDocument

_SPLAT_EXTENSION = "KHR_gaussian_splatting"
_ROTATION_ATTRIBUTE, _SCALE_ATTRIBUTE, _OPACITY_ATTRIBUTE = (
    f"{_SPLAT_EXTENSION}:{name}" for name in ("ROTATION", "SCALE", "OPACITY")
)
_SH_ATTRIBUTES = [
    f"{_SPLAT_EXTENSION}:SH_DEGREE_{degree}_COEF_{index}"
    for degree in range(5)
    for index in range(2 * degree + 1)
]
_SRGB_COLOR_SPACE, _LINEAR_COLOR_SPACE = "srgb_rec709_display", "lin_rec709_display"
# Required extensions that do not affect how splats are stored.
_ALLOWED_EXTENSION_PREFIXES = (
    _SPLAT_EXTENSION,
    "KHR_mesh_quantization",
    "KHR_materials_",
    "KHR_texture_",
    "KHR_lights_",
)


def read_file(path: Path) -> SplatFileContents:
    """Read one part for each instance of a splat primitive. Instances share their arrays."""
    document = GltfDocument(path)
    for name in document.json.get("extensionsRequired", ()):
        if not name.startswith(_ALLOWED_EXTENSION_PREFIXES) or name.startswith(
            f"{_SPLAT_EXTENSION}_"
        ):
            raise FormatError(f"requires the unsupported extension {name}")
    instances = list(_iter_splat_primitives(document.json))
    if not instances:
        raise FormatError(
            f"contains no {_SPLAT_EXTENSION} primitive. Use Blender's glTF importer instead"
        )
    primitives = {id(primitive): primitive for primitive, _, _ in instances}
    accessors = document.json["accessors"]
    notices: list[str] = []
    for primitive in primitives.values():
        _check_primitive_supported(primitive, accessors, notices)
    total_count = 0
    for primitive, _, _ in instances:
        position_accessor = primitive["attributes"]["POSITION"]
        counts = (
            accessors[index]["count"]
            for index in (position_accessor, primitive.get("indices", position_accessor))
        )
        total_count += max(map(validate_splat_count, counts))
    validate_splat_count(total_count)
    decoded = {
        key: _decode_primitive(document, entry, notices) for key, entry in primitives.items()
    }
    if any((splats.scales < 0).any() for splats in decoded.values()):
        notices.append(
            "has negative scales, so all were read as log scales, as in the draft specification"
        )
        for splats in decoded.values():
            np.exp(splats.scales, out=splats.scales)
    parts = [
        SplatFilePart(decoded[id(primitive)], matrix, name) for primitive, matrix, name in instances
    ]
    return SplatFileContents("glTF", parts, list(dict.fromkeys(notices)))


def _iter_splat_primitives(
    gltf: dict[str, Any],
) -> Iterator[tuple[dict[str, Any], np.ndarray, str]]:
    """Yield (primitive, world matrix (4, 4), node name) for the scene's splat primitives."""
    nodes = gltf.get("nodes", [])
    if gltf.get("scenes"):
        roots = gltf["scenes"][gltf.get("scene", 0)].get("nodes", [])
    else:
        children = {child for node in nodes for child in node.get("children", ())}
        roots = [index for index in range(len(nodes)) if index not in children]
    stack, visited = [(index, np.eye(4)) for index in reversed(roots)], set()
    while stack:
        index, parent_matrix = stack.pop()
        if index in visited:
            raise FormatError(f"is corrupt: node {index} has two parents or is part of a cycle")
        visited.add(index)
        node = nodes[index]
        matrix = parent_matrix @ _compute_node_matrix(node)
        stack += [(child, matrix) for child in reversed(node.get("children", ()))]
        for primitive in gltf["meshes"][node["mesh"]]["primitives"] if "mesh" in node else ():
            if _SPLAT_EXTENSION in primitive.get("extensions", ()):
                if "EXT_mesh_gpu_instancing" in node.get("extensions", ()):
                    raise FormatError("requires the unsupported extension EXT_mesh_gpu_instancing")
                yield primitive, matrix, str(node.get("name", ""))


def _compute_node_matrix(node: dict[str, Any]) -> np.ndarray:
    """Return the node's local-to-parent matrix (4, 4)."""
    if "matrix" in node:
        matrix = np.array(node["matrix"], float).reshape(4, 4).T
    else:
        matrix = np.eye(4)
        rotation = rotations.convert_quats_to_matrices(
            np.roll(np.array(node.get("rotation", (0, 0, 0, 1.0))), 1)
        )
        matrix[:3, :3], matrix[:3, 3] = rotation * node.get("scale", 1), node.get("translation", 0)
    if not np.isfinite(matrix).all():
        raise FormatError("is corrupt: a node transform contains NaN or infinite values")
    return matrix


def _check_primitive_supported(
    primitive: dict[str, Any], accessors: list[dict[str, Any]], notices: list[str]
) -> None:
    """Raise `FormatError` if `primitive` cannot be decoded, and add a notice for each fallback.

    An extension that is not in extensionsRequired may be ignored, provided that the accessors have
    data without it.
    """
    settings = primitive["extensions"][_SPLAT_EXTENSION]
    for name in settings.get("extensions", ()):
        if "bufferView" not in accessors[primitive["attributes"]["POSITION"]]:
            raise FormatError(f"requires the unsupported extension {name}")
        notices.append(f"uses the optional extension {name}, which was ignored")
    for key, supported_values in (
        ("kernel", ("ellipse",)),
        ("colorSpace", (_SRGB_COLOR_SPACE, _LINEAR_COLOR_SPACE)),
    ):
        if settings.get(key, supported_values[0]) not in supported_values:
            notices.append(
                f"has splats with the unsupported {key} {settings[key]}, which was read as "
                f"{supported_values[0]}"
            )
    for name in (_ROTATION_ATTRIBUTE, _SCALE_ATTRIBUTE):
        if name not in primitive["attributes"]:
            raise FormatError(
                f"lacks the attribute {name}; it may follow an early draft specification"
            )


def _decode_primitive(
    document: GltfDocument, primitive: dict[str, Any], notices: list[str]
) -> Gaussians:
    attributes = primitive["attributes"]
    sh_attribute_count = sum(name in attributes for name in _SH_ATTRIBUTES)
    sh_degree = validate_sh_degree(max(int(sh_attribute_count**0.5) - 1, 0), notices)
    names = [
        "POSITION",
        _ROTATION_ATTRIBUTE,
        _SCALE_ATTRIBUTE,
        _OPACITY_ATTRIBUTE if _OPACITY_ATTRIBUTE in attributes else "COLOR_0",
    ]
    names += (
        _SH_ATTRIBUTES[: harmonics.count_coefficients(sh_degree)]
        if sh_attribute_count
        else ["COLOR_0"]
    )
    columns = [document.read_accessor(attributes[name]) for name in names]
    if len({len(values) for values, _ in columns}) > 1:
        raise FormatError("is corrupt: the attributes of a primitive have different counts")
    is_linear = primitive["extensions"][_SPLAT_EXTENSION].get("colorSpace") == _LINEAR_COLOR_SPACE
    if is_linear:
        notices.append("has splats in a linear colour space, which were converted to sRGB")

    def decode_chunk(rows: slice) -> Gaussians:
        means, quats, scales, alphas, *colors = (
            values[rows] if divisor == 1 else np.maximum(values[rows] / np.float32(divisor), -1)
            for values, divisor in columns
        )
        sh = np.stack([color[:, :3] for color in colors], axis=1, dtype=np.float32)
        if not sh_attribute_count:
            sh = harmonics.convert_rgb_to_sh_dc(sh)
        if is_linear or not sh_attribute_count:  # COLOR_0 is always linear.
            sh = _convert_sh_to_srgb(sh)
        return Gaussians(means, np.roll(quats, 1, axis=1), scales, alphas[:, -1], sh)

    extras = primitive.get("extras")
    antialiased = isinstance(extras, dict) and extras.get("antialiased") is True
    gaussians = Gaussians.assemble_from_chunks(
        decode_chunk, validate_splat_count(len(columns[0][0])), sh_degree, antialiased
    )
    clamp_opacities(gaussians.opacities, notices)
    if "indices" in primitive:
        return gaussians[document.read_accessor(primitive["indices"])[0][:, 0]]
    return gaussians


def _convert_sh_to_srgb(sh: np.ndarray) -> np.ndarray:
    """Convert `sh` (N, K, 3) from linear colour to sRGB, to first order about the mean colour."""
    linear_rgb = harmonics.convert_sh_dc_to_rgb(sh[:, :1])
    clamped_rgb = np.maximum(linear_rgb, srgb.LINEAR_SEGMENT_THRESHOLD)
    srgb_sh: np.ndarray = (
        sh
        * (
            srgb.convert_linear_to_srgb(clamped_rgb * 1.01)
            - srgb.convert_linear_to_srgb(clamped_rgb)
        )
        / (clamped_rgb * 0.01)
    )
    srgb_sh[:, :1] = harmonics.convert_rgb_to_sh_dc(srgb.convert_linear_to_srgb(linear_rgb))
    return srgb_sh


def _copy_sh_coefficient(sh: np.ndarray, coefficient_index: int, rows: slice) -> np.ndarray:
    """Return a contiguous copy (rows, 3). Viewing three floats as one item copies much faster."""
    return sh[rows, coefficient_index].view("V12").copy().view(np.float32)


def write_file(path: Path, gaussians: Gaussians) -> None:
    """Write `gaussians` as one point primitive with float32 splat attributes."""
    srgb_to_linear_lut = packing.round_to_uint8(
        srgb.convert_srgb_to_linear(np.linspace(0, 1, 1024)) * 255
    )

    def compute_fallback_colors(rows: slice) -> np.ndarray:
        """Return linear RGBA bytes (rows, 4), for viewers that draw the primitive as points."""
        codes = (harmonics.convert_sh_dc_to_rgb(gaussians.sh[rows, 0]) * 1023 + 0.5).clip(0, 1023)
        alphas = packing.round_to_uint8(gaussians.opacities[rows] * 255)
        return np.column_stack([srgb_to_linear_lut.take(codes.astype(np.int16)), alphas])

    attribute_getters: dict[str, gltf_document.AttributeGetter] = {
        "POSITION": lambda rows: gaussians.means[rows],
        "COLOR_0": compute_fallback_colors,
        _ROTATION_ATTRIBUTE: lambda rows: np.roll(
            rotations.normalize_quats(gaussians.quats[rows]), -1, axis=1
        ),
        _SCALE_ATTRIBUTE: lambda rows: np.abs(gaussians.scales[rows]),
        _OPACITY_ATTRIBUTE: lambda rows: gaussians.opacities[rows, None].clip(0, 1),
    }
    for index, name in enumerate(_SH_ATTRIBUTES[: gaussians.sh.shape[1]]):
        attribute_getters[name] = partial(_copy_sh_coefficient, gaussians.sh, index)
    primitive = {
        "mode": 0,
        "attributes": {name: index for index, name in enumerate(attribute_getters)},
        "extensions": {_SPLAT_EXTENSION: {"kernel": "ellipse", "colorSpace": _SRGB_COLOR_SPACE}},
        **({"extras": {"antialiased": True}} if gaussians.antialiased else {}),
    }
    low, high = packing.compute_bounds(gaussians.means)
    gltf = {
        "asset": {"version": "2.0", "generator": "Splatsmith"},
        "extensionsUsed": [_SPLAT_EXTENSION],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0, "name": path.stem}],
        "meshes": [{"primitives": [primitive]}],
        **gltf_document.build_buffer_layout(list(attribute_getters.values()), len(gaussians)),
    }
    gltf["accessors"][0].update(min=low.tolist(), max=high.tolist())
    gltf_document.write_document(path, gltf, list(attribute_getters.values()), len(gaussians))
