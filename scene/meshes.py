"""Reads meshes, materials and the world, reduced to the inputs of the engine's mesh shader."""

from dataclasses import dataclass
from typing import cast

import bpy
import numpy as np

from .instances import GeometryInstance
from .splats.point_attributes import read_property_array

_COLOR_INPUT_NAMES = ("Base Color", "Color")


@dataclass(frozen=True, eq=False)
class TriangleArrays:
    """A mesh's face corners, in its object's space."""

    positions: np.ndarray  # (C, 3)
    normals: np.ndarray  # (C, 3)
    uvs: np.ndarray  # (C, 2)
    colors: np.ndarray  # (C, 4), of the default colour attribute; white if there is none
    indices_by_material: dict[int, np.ndarray]  # Corner indices (T, 3) per material slot in use.


@dataclass(frozen=True)
class MaterialShading:
    base_color: tuple[float, ...] = (0.8, 0.8, 0.8)  # In the working space.
    image: bpy.types.Image | None = None
    use_color_attribute: bool = False  # Whether the colour attribute shows.
    use_alpha_clip: bool = False  # Whether the image's alpha cuts holes.
    is_lit: bool = True


def _read_mesh_triangles(mesh: bpy.types.Mesh) -> TriangleArrays:
    vertices = read_property_array(mesh.loops, "vertex_index", 1, "i4")[:, 0]
    uvs, colors = np.zeros((len(vertices), 2), "f4"), np.ones((len(vertices), 4), "f4")
    for layer in mesh.uv_layers:
        if layer.active_render:
            uvs = read_property_array(layer.uv, "vector", 2, "f4")
    if color_attribute := mesh.color_attributes.get(mesh.color_attributes.default_color_name):
        colors = read_property_array(color_attribute.data, "color", 4, "f4")
        colors = colors[vertices] if color_attribute.domain == "POINT" else colors
    corners = read_property_array(mesh.loop_triangles, "loops", 3, "i4")
    slots = np.zeros(len(corners), "i4")
    if "material_index" in mesh.attributes:
        faces = read_property_array(mesh.loop_triangle_polygons, "value", 1, "i4")[:, 0]
        slots = read_property_array(mesh.attributes["material_index"].data, "value", 1, "i4")[  # type: ignore[attr-defined]
            faces, 0
        ]
    return TriangleArrays(
        read_property_array(mesh.vertices, "co", 3, "f4")[vertices],
        read_property_array(mesh.corner_normals, "vector", 3, "f4"),
        uvs,
        colors,
        {int(slot): corners[slots == slot] for slot in np.unique(slots)},
    )


def read_triangles(instance: GeometryInstance) -> TriangleArrays:
    if not instance.data.is_editmode:
        return _read_mesh_triangles(cast("bpy.types.Mesh", instance.data))
    try:  # An Edit Mode mesh has no arrays until it is converted.
        return _read_mesh_triangles(cast("bpy.types.Mesh", instance.source.to_mesh()))
    finally:
        instance.source.to_mesh_clear()


def _find_upstream_nodes(socket: bpy.types.NodeSocket) -> list[bpy.types.Node]:
    """Return the nodes upstream of `socket`, in breadth-first order."""
    nodes: list[bpy.types.Node] = []
    sockets = [socket]
    for current in sockets:
        for link in current.links:
            if link.is_valid and not link.is_muted and link.from_node not in nodes:
                nodes.append(cast("bpy.types.Node", link.from_node))
                # Skip scalar inputs such as a mix factor.
                inputs = link.from_node.inputs
                sockets += [
                    node_input for node_input in inputs if node_input.type in {"SHADER", "RGBA"}
                ]
    return nodes


def _find_shader_node(
    owner: bpy.types.Material | bpy.types.World,
) -> tuple[bpy.types.Node, bpy.types.NodeSocket] | None:
    """Return the first shader node that has a colour input, and that input."""
    tree = owner.node_tree
    # Each of these falls back on the output for all engines.
    output = tree and (tree.get_output_node("EEVEE") or tree.get_output_node("CYCLES"))
    for node in _find_upstream_nodes(output.inputs["Surface"]) if output else ():
        for name in _COLOR_INPUT_NAMES:
            if name in node.inputs and node.inputs[name].type == "RGBA":
                return node, node.inputs[name]
    return None


def _get_constant_color(socket: bpy.types.NodeSocket) -> np.ndarray:
    nodes = [node for node in _find_upstream_nodes(socket) if node.type == "RGB"]
    return np.array((nodes[0].outputs[0] if nodes else socket).default_value[:3])  # type: ignore[attr-defined]


def read_material_shading(material: bpy.types.Material | None) -> MaterialShading:
    if material is None:
        return MaterialShading()
    shader = _find_shader_node(material)
    if shader is None:
        return MaterialShading(material.diffuse_color[:3])  # type: ignore[index]
    node, socket = shader
    is_lit = node.type not in {"EMISSION", "BACKGROUND"}
    strength = 1 if is_lit else node.inputs["Strength"].default_value  # type: ignore[attr-defined]
    sources = _find_upstream_nodes(socket)
    images = [
        source.image.original  # type: ignore[attr-defined]
        for source in sources
        if source.type == "TEX_IMAGE" and source.image  # type: ignore[attr-defined]
    ]
    use_color_attribute = any(source.type in {"VERTEX_COLOR", "ATTRIBUTE"} for source in sources)
    color = np.ones(3) if images or use_color_attribute else _get_constant_color(socket)
    use_alpha_clip = "Alpha" in node.inputs and node.inputs["Alpha"].is_linked
    return MaterialShading(
        tuple(color * strength),
        images[0] if images else None,
        use_color_attribute,
        use_alpha_clip,
        is_lit,
    )


def get_slot_material(instance: GeometryInstance, slot_index: int) -> bpy.types.Material | None:
    materials, slots = instance.data.materials, instance.source.material_slots
    slot_index = max(0, min(slot_index, len(materials) - 1))
    if slot_index < len(slots) and slots[slot_index].link == "OBJECT":
        return slots[slot_index].material
    return materials[slot_index] if materials else None


def get_world_color(world: bpy.types.World | None) -> tuple[float, ...]:
    """Return the background colour times its strength, in the working space."""
    shader = world and _find_shader_node(world)
    if not shader:
        return world.color[:] if world and not world.node_tree else (0.0, 0.0, 0.0)
    node, socket = shader
    strength = node.inputs["Strength"].default_value if "Strength" in node.inputs else 1  # type: ignore[attr-defined]
    return tuple(_get_constant_color(socket) * strength)
