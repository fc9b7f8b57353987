"""Non-destructive cropping: a Geometry Nodes modifier that deletes splats outside an empty.

It uses only built-in nodes, so it applies to every engine and exporter, even without the add-on.
"""

from itertools import takewhile
from typing import Any, Protocol, cast

import bpy
import numpy as np
from mathutils import Matrix

from ...splatsmith.core.errors import SplatsmithError
from .. import libraries
from . import object_transforms, splat_data

_NODE_GROUP_KEY = "splatsmith_crop"
_INPUT_NAMES = ("Shape", "Sphere", "Invert")
_OUTLIER_QUANTILE = 0.02  # Excluded at each end of each axis when a new crop is fitted.


class ModifierInput(Protocol):
    """An input of a Geometry Nodes modifier, whose RNA type Blender generates at run time."""

    value: Any  # An Object or a bool, depending on the socket.


def get_crop_modifiers(obj: bpy.types.Object) -> list[bpy.types.NodesModifier]:
    return [
        modifier
        for modifier in obj.modifiers
        if isinstance(modifier, bpy.types.NodesModifier)
        and modifier.node_group
        and _NODE_GROUP_KEY in modifier.node_group  # type: ignore[operator]
    ]


def find_cropped_object(obj: bpy.types.Object | None) -> bpy.types.Object | None:
    """Return `obj` if it has a crop, or its parent if `obj` is the shape of a crop on that."""
    if obj is None or get_crop_modifiers(obj):
        return obj
    crops = get_crop_modifiers(obj.parent) if obj.parent else []
    return (
        obj.parent
        if any(get_modifier_input(entry, "Shape").value == obj for entry in crops)
        else None
    )


def get_active_splat_object(context: bpy.types.Context) -> bpy.types.Object | None:
    """Return the active splat object, or the one whose crop shape is active."""
    obj = find_cropped_object(context.active_object) or context.active_object
    return obj if splat_data.is_splat_object(obj) else None


def get_modifier_input(modifier: bpy.types.NodesModifier, name: str) -> ModifierInput:
    """Return the input "Shape", "Sphere" or "Invert", whose `value` can be set and drawn."""
    socket = modifier.node_group.interface.items_tree[name]
    return cast("ModifierInput", getattr(modifier.properties.inputs, socket.identifier))


def get_shape_objects(obj: bpy.types.Object) -> list[bpy.types.Object]:
    """Return the crop shapes that are children of `obj`."""
    shapes = (get_modifier_input(modifier, "Shape").value for modifier in get_crop_modifiers(obj))
    return [shape for shape in shapes if shape and shape.parent == obj]


def get_static_crops(obj: bpy.types.Object) -> list[bpy.types.NodesModifier]:
    """Return the unanimated crops at the start of the modifier stack."""
    crops, shapes = get_crop_modifiers(obj), get_shape_objects(obj)

    def is_static(modifier: bpy.types.Modifier) -> bool:
        if modifier not in crops:
            return False
        shape = get_modifier_input(modifier, "Shape").value
        return shape in shapes and not shape.animation_data and not shape.constraints

    enabled_modifiers = (modifier for modifier in obj.modifiers if modifier.show_viewport)
    return list(takewhile(is_static, enabled_modifiers))  # type: ignore[arg-type]


def compute_inside_mask(
    shape_to_world: np.ndarray, points: np.ndarray, is_sphere: bool
) -> np.ndarray:
    """Return which world `points` (N, 3) are in the transformed cube or sphere of radius 1."""
    inverse = np.linalg.pinv(shape_to_world)
    local = points @ inverse[:3, :3].T + inverse[:3, 3]
    return cast("np.ndarray", np.linalg.norm(local, 2 if is_sphere else np.inf, axis=1) <= 1)


def compute_visible_mask(modifier: bpy.types.NodesModifier, points: np.ndarray) -> np.ndarray:
    """Return which world `points` (N, 3) the crop `modifier` keeps."""
    shape, sphere, invert = (get_modifier_input(modifier, name).value for name in _INPUT_NAMES)
    return cast(
        "np.ndarray",
        compute_inside_mask(object_transforms.get_world_matrix(shape), points, sphere) != invert,
    )


def copy_shape_objects(copy: bpy.types.Object, original: bpy.types.Object) -> None:
    """Give `copy` its own crop shapes, so that they move with it and not with `original`."""
    for modifier in get_crop_modifiers(copy):
        if (shape := get_modifier_input(modifier, "Shape").value) in get_shape_objects(original):
            shape = get_modifier_input(modifier, "Shape").value = shape.copy()
            parent_inverse = shape.matrix_parent_inverse.copy()  # Setting a parent clears it.
            shape.parent, shape.matrix_parent_inverse = copy, parent_inverse
            copy.users_collection[0].objects.link(shape)


def add_crop(
    context: bpy.types.Context, obj: bpy.types.Object, is_sphere: bool
) -> bpy.types.Object:
    """Add a crop whose shape is a child empty fitted to the inlier splats; return the empty."""
    means = object_transforms.read_world_splats(obj).means
    sample = means[:: len(means) // 100_000 + 1]
    low, high = np.nanquantile(sample, (_OUTLIER_QUANTILE, 1 - _OUTLIER_QUANTILE), axis=0)
    half_extents = (high - low) * 0.6
    half_extents = np.maximum(half_extents, half_extents.max() * (1 if is_sphere else 0.01) or 1)
    shape = bpy.data.objects.new(f"{obj.name} Crop", None)
    shape.empty_display_type, shape.empty_display_size = "SPHERE" if is_sphere else "CUBE", 1
    shape.location, shape.scale, shape.show_in_front = (low + high) / 2, half_extents, True
    shape.parent, shape.matrix_parent_inverse = obj, Matrix(obj.matrix_world).inverted_safe()  # type: ignore[arg-type]
    libraries.get_target_collection(context, sibling_object=obj).objects.link(shape)
    modifier = cast("bpy.types.NodesModifier", obj.modifiers.new("Crop", "NODES"))
    modifier.node_group = (
        next((t for t in bpy.data.node_groups if _NODE_GROUP_KEY in t), None)  # type: ignore[operator]
        or _create_node_group()
    )
    get_modifier_input(modifier, "Shape").value = shape
    get_modifier_input(modifier, "Sphere").value = is_sphere
    return shape


def remove_crop(
    context: bpy.types.Context, obj: bpy.types.Object, modifier_name: str, apply_modifier: bool
) -> None:
    """Remove a crop and its unused empty. `apply_modifier` deletes the cropped splats."""
    shape = get_modifier_input(
        cast("bpy.types.NodesModifier", obj.modifiers[modifier_name]), "Shape"
    ).value
    if not obj.is_editable or (
        obj.modifiers[modifier_name].is_override_data and obj.override_library
    ):
        raise SplatsmithError(
            f"{modifier_name} is part of a linked file. Make {obj.name} local first."
        )
    if apply_modifier:
        libraries.require_local_object(obj)
        libraries.require_no_data_override(obj)
        with context.temp_override(object=obj, active_object=obj):
            bpy.ops.object.modifier_apply(modifier=modifier_name, single_user=True)
    else:
        obj.modifiers.remove(obj.modifiers[modifier_name])
    in_use = [
        get_modifier_input(entry, "Shape").value
        for other in bpy.data.objects
        for entry in get_crop_modifiers(other)
    ]
    if shape and shape.parent == obj and shape not in in_use and not shape.children:
        bpy.data.objects.remove(shape)


def _create_node_group() -> bpy.types.NodeTree:
    tree = cast(
        "bpy.types.NodeTree", bpy.data.node_groups.new("Splatsmith Crop", "GeometryNodeTree")
    )
    tree[_NODE_GROUP_KEY] = tree.is_modifier = True  # type: ignore[attr-defined]
    tree.interface.new_socket("Geometry", in_out="OUTPUT", socket_type="NodeSocketGeometry")  # type: ignore[arg-type]
    for name, socket_type, description in (
        ("Geometry", "Geometry", ""),
        ("Shape", "Object", "The object whose unit cube or sphere holds the splats to keep"),
        ("Sphere", "Bool", "Crop to a sphere, not a box"),
        ("Invert", "Bool", "Hide the splats inside, not those outside"),
    ):
        tree.interface.new_socket(
            name,
            description=description,
            socket_type=f"NodeSocket{socket_type}",  # type: ignore[arg-type]
        )

    def add_node(node_type: str, *inputs: object, **settings: str) -> bpy.types.NodeOutputs:
        node = tree.nodes.new(node_type)
        node.location = 200 * len(tree.nodes), 0
        for key, value in settings.items():
            setattr(node, key, value)
        for socket, source in zip(node.inputs, inputs, strict=False):
            if isinstance(source, bpy.types.NodeSocket):
                tree.links.new(source, socket)
            else:
                socket.default_value = source  # type: ignore[attr-defined]
        return node.outputs

    geometry, shape, sphere, invert = add_node("NodeGroupInput")[:4]
    shape_matrix = add_node("GeometryNodeObjectInfo", shape, transform_space="RELATIVE")[
        "Transform"
    ]
    inverse = add_node("FunctionNodeInvertMatrix", shape_matrix)[0]
    point = add_node(
        "FunctionNodeTransformPoint", add_node("GeometryNodeInputPosition")[0], inverse
    )[0]
    x, y, z = add_node(
        "ShaderNodeSeparateXYZ", add_node("ShaderNodeVectorMath", point, operation="ABSOLUTE")[0]
    )
    box_distance = add_node("ShaderNodeMath", x, y, operation="MAXIMUM")[0]
    box_distance = add_node("ShaderNodeMath", box_distance, z, operation="MAXIMUM")[0]
    sphere_distance = add_node("ShaderNodeVectorMath", point, operation="LENGTH")["Value"]
    distance = add_node(
        "GeometryNodeSwitch", sphere, box_distance, sphere_distance, input_type="FLOAT"
    )[0]
    outside = add_node("ShaderNodeMath", distance, 1.0, operation="GREATER_THAN")[0]
    hidden = add_node("FunctionNodeBooleanMath", outside, invert, operation="XOR")[0]
    add_node("NodeGroupOutput", add_node("GeometryNodeDeleteGeometry", geometry, hidden)[0])
    return tree
