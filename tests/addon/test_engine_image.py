"""Final renders compared with the reference rasteriser."""

from dataclasses import replace

import bpy
import numpy as np
import pytest
from mathutils import Euler, Matrix
from render_support import (
    add_splat_object,
    configure_render_scene,
    link_object,
    load_image_pixels,
    render_reference_image,
    render_srgb_frame,
)
from synthetic_data import compute_psnr, create_random_gaussians

from splatsmith.core.gaussians import Gaussians
from splatsmith.core.transforms import transform_gaussians

RIGID_TRANSFORM = Matrix.LocRotScale((0.1, 0.2, -0.1), Euler((0.4, -0.7, 1.1)), None)


def assert_render_matches_reference(gaussians):
    expected = render_reference_image(gaussians)
    assert expected[..., 3].mean() > 0.02
    assert compute_psnr(render_srgb_frame(), expected) > 55


@pytest.mark.parametrize("antialiased", [False, True])
@pytest.mark.parametrize("degree", range(4))
def test_sh_degrees_match_reference(degree, antialiased):
    configure_render_scene()
    source = create_random_gaussians(150, degree, size=0.06, antialiased=antialiased)
    add_splat_object(source)
    assert_render_matches_reference(source)


@pytest.mark.parametrize("scale", [(1, 1, 1), (1.6, 0.5, 1), (-1, 1, 1), (1.3, -0.6, 0.9)])
def test_object_transforms_match_reference(scale):
    configure_render_scene()
    source, matrix = create_random_gaussians(150), RIGID_TRANSFORM @ Matrix.Diagonal((*scale, 1))
    add_splat_object(source, matrix)
    assert_render_matches_reference(transform_gaussians(source, matrix))


@pytest.mark.parametrize(
    ("camera", "render_settings"),
    [
        ({"shift_x": 0.2, "shift_y": -0.1}, {}),
        ({"sensor_fit": "VERTICAL", "shift_x": 0.1}, {}),
        ({"sensor_fit": "HORIZONTAL"}, {"resolution_x": 45, "resolution_y": 77}),
        ({"shift_y": 0.1}, {"pixel_aspect_x": 2, "resolution_percentage": 75}),
        ({"lens": 10}, {"pixel_aspect_y": 1.7}),
        ({"type": "ORTHO", "ortho_scale": 2}, {}),
        ({"type": "ORTHO", "ortho_scale": 1.5, "shift_x": -0.2}, {"pixel_aspect_y": 2}),
    ],
)
def test_camera_settings_match_reference(camera, render_settings):
    scene = configure_render_scene(eye=(0.7, -1.2, 0.5))
    scene.camera.scale = (2, 2, 2)
    for owner, settings in ((scene.camera.data, camera), (scene.render, render_settings)):
        for name, value in settings.items():
            setattr(owner, name, value)
    source = create_random_gaussians(150)
    add_splat_object(source)
    assert_render_matches_reference(source)


def test_anisotropic_and_screen_filling_splats_match_reference():
    scene = configure_render_scene(eye=(0.1, -0.2, 0.05))
    scene.camera.data.clip_start = 0.001
    source = create_random_gaussians(200)
    source.scales[::2] = (0.6, 1e-4, 1e-4)
    source.opacities[::7] = 0.005
    add_splat_object(source)
    assert_render_matches_reference(source)


@pytest.mark.parametrize("scene_scale", [1e-1, 1e4])
def test_scene_scale_does_not_affect_accuracy(scene_scale):
    scene = configure_render_scene(eye=np.array([1.2, -2.0, 0.8]) * scene_scale)
    scene.camera.data.clip_end = 100 * scene_scale
    source = transform_gaussians(
        create_random_gaussians(150), np.diag([scene_scale, scene_scale, scene_scale, 1])
    )
    add_splat_object(source)
    assert_render_matches_reference(source)


@pytest.mark.parametrize("camera_type", ["PERSP", "ORTHO"])
def test_clip_range_culls_by_splat_center(camera_type):
    camera = configure_render_scene(eye=(0, -2, 0)).camera.data
    camera.type, camera.ortho_scale, camera.clip_start, camera.clip_end = camera_type, 2, 1.8, 2.2
    source = create_random_gaussians(200)
    add_splat_object(source)
    assert_render_matches_reference(source[np.abs(source.means[:, 1]) < 0.2])


def test_render_region_equals_crop_of_full_frame():
    render_settings = configure_render_scene(100, 60).render
    source = create_random_gaussians(150, size=0.3)
    add_splat_object(source)
    render_settings.use_border = render_settings.use_crop_to_border = True
    render_settings.border_min_x, render_settings.border_max_x = 0.335, 0.715
    render_settings.border_min_y, render_settings.border_max_y = 0.11, 0.61
    assert compute_psnr(render_srgb_frame(), render_reference_image(source)[24:54, 33:71]) > 55


def test_splats_of_several_objects_are_sorted_together():
    configure_render_scene()
    sources = [create_random_gaussians(70, degree, seed=degree) for degree in (3, 0, 1)]
    matrices = [Matrix(), RIGID_TRANSFORM, Matrix.Scale(-1, 4, (0, 1, 0))]
    for source, matrix in zip(sources, matrices, strict=True):
        add_splat_object(source, matrix)
    assert_render_matches_reference(
        Gaussians.concatenate_sets(list(map(transform_gaussians, sources, matrices)))
    )


def test_animated_shearing_parent_matches_reference():
    scene = configure_render_scene()
    source = create_random_gaussians(100)
    obj = add_splat_object(source, RIGID_TRANSFORM)
    obj.parent = link_object(bpy.data.objects.new("Parent", None))
    for frame, scale in ((1, (1, 1, 1)), (11, (2, 0.3, 1))):
        obj.parent.scale = scale
        obj.parent.keyframe_insert("scale", frame=frame)
    for frame in (1, 7):
        scene.frame_set(frame)
        assert_render_matches_reference(transform_gaussians(source, obj.matrix_world))


def test_collection_instances_match_reference():
    configure_render_scene()
    source = create_random_gaussians(80)
    obj, collection = add_splat_object(source), bpy.data.collections.new("Kit")
    bpy.context.scene.collection.objects.unlink(obj)
    collection.objects.link(obj)
    matrices = [RIGID_TRANSFORM, Matrix.Translation((0.3, 0, 0))]
    for matrix in matrices:
        empty = link_object(bpy.data.objects.new("Copy", None))
        empty.instance_type, empty.instance_collection = "COLLECTION", collection
        empty.matrix_world = matrix
    assert_render_matches_reference(
        Gaussians.concatenate_sets([transform_gaussians(source, matrix) for matrix in matrices])
    )


def add_node_modifier(obj, node_type, input_name):
    """Add a Geometry Nodes modifier with one node; return the tree and the node."""
    tree = bpy.data.node_groups.new("Nodes", "GeometryNodeTree")
    for direction in ("INPUT", "OUTPUT"):
        tree.interface.new_socket("Geometry", in_out=direction, socket_type="NodeSocketGeometry")
    node = tree.nodes.new(node_type)
    tree.links.new(tree.nodes.new("NodeGroupInput").outputs[0], node.inputs[input_name])
    tree.links.new(node.outputs[0], tree.nodes.new("NodeGroupOutput").inputs[0])
    obj.modifiers.new("Nodes", "NODES").node_group = tree
    return tree, node


@pytest.mark.parametrize("as_instance", [False, True])
def test_geometry_nodes_instances_match_reference(as_instance):
    configure_render_scene()
    source, positions = create_random_gaussians(50), [(0.4, 0, 0), (-0.4, 0, 0), (0, 0.2, 0.3)]
    obj = add_splat_object(source)
    obj.hide_render = True
    mesh = bpy.data.meshes.new("Positions")
    mesh.from_pydata(positions, [], [])
    scatter = link_object(bpy.data.objects.new("Scatter", mesh))
    tree, node = add_node_modifier(scatter, "GeometryNodeInstanceOnPoints", "Points")
    info = tree.nodes.new("GeometryNodeObjectInfo")
    info.inputs["Object"].default_value = obj
    info.inputs["As Instance"].default_value = as_instance
    tree.links.new(info.outputs["Geometry"], node.inputs["Instance"])
    assert_render_matches_reference(
        Gaussians.concatenate_sets(
            [transform_gaussians(source, Matrix.Translation(position)) for position in positions]
        )
    )


def test_modifier_output_matches_reference():
    configure_render_scene()
    source = create_random_gaussians(80)
    _, node = add_node_modifier(add_splat_object(source), "GeometryNodeSetPosition", "Geometry")
    for z_offset in (0.3, -0.2):
        node.inputs["Offset"].default_value = (0, 0, z_offset)
        assert_render_matches_reference(
            transform_gaussians(source, Matrix.Translation((0, 0, z_offset)))
        )


def test_animated_modifier_is_reevaluated_each_frame(tmp_path):
    scene = configure_render_scene()
    source = create_random_gaussians(80, degree=0)
    _, node = add_node_modifier(add_splat_object(source), "GeometryNodeSetPosition", "Geometry")
    for frame in (1, 2):
        node.inputs["Offset"].default_value = (0, 0, 0.1 * frame)
        node.inputs["Offset"].keyframe_insert("default_value", frame=frame)
    scene.frame_end, scene.render.filepath = 2, f"{tmp_path}/"
    bpy.ops.render.render(animation=True)
    expected = render_reference_image(transform_gaussians(source, Matrix.Translation((0, 0, 0.2))))
    assert compute_psnr(load_image_pixels(tmp_path / "0002.png")[..., 3], expected[..., 3]) > 55


def test_only_render_visibility_flags_hide_objects():
    configure_render_scene()
    source = create_random_gaussians(80)
    add_splat_object(source).hide_viewport = True
    add_splat_object(create_random_gaussians(80, seed=1)).hide_render = True
    add_splat_object(create_random_gaussians(80, seed=2)).visible_camera = False
    assert_render_matches_reference(source)


def test_animated_appearance_matches_reference():
    scene = configure_render_scene()
    source = create_random_gaussians(120)
    appearance = add_splat_object(source).splatsmith_look
    for frame, values in ((2, (0.5, 0.6, 1, (1, 0.5, 0.25))), (1, (1, 1, 3, (1, 1, 1)))):
        for name, value in zip(("opacity", "size", "degree", "tint"), values, strict=True):
            setattr(appearance, name, value)
            appearance.keyframe_insert(name, frame=frame)
    scene.frame_set(2)
    changed = replace(source, opacities=source.opacities / 2, scales=source.scales * 0.6)
    expected = render_reference_image(changed.convert_to_sh_degree(1)) * (1, 0.5, 0.25, 1)
    assert compute_psnr(render_srgb_frame(), expected) > 55


@pytest.mark.skipif(bpy.app.version < (5, 3), reason="Blender imports splats from 5.3 on")
def test_natively_imported_splats_match_reference(tmp_path):
    from bl_ext.user_default.splatsmith.splatsmith import formats

    configure_render_scene()
    source = create_random_gaussians(120)
    formats.write_splats(tmp_path / "splats.ply", source)
    bpy.ops.wm.ply_import(filepath=str(tmp_path / "splats.ply"))
    assert_render_matches_reference(transform_gaussians(source, bpy.context.object.matrix_world))
