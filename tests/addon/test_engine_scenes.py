"""Mesh occlusion, colour management, render passes, depth of field and display modes."""

from dataclasses import replace

import bpy
import numpy as np
import pytest
from render_support import (
    add_plane,
    add_splat_object,
    configure_render_scene,
    create_isotropic_splat,
    encode_srgb,
    get_scene_camera,
    load_image_pixels,
    render_linear_frame,
    render_reference_image,
    render_srgb_frame,
    set_world_background,
)
from synthetic_data import compute_psnr, create_random_gaussians

from splatsmith.core.gaussians import Gaussians

FRONT_EYE = (0, -2, 0)
CENTER_PIXEL = (32, 48)


def create_separated_splats():
    """Return small splats that do not intersect the plane y = 0."""
    source = create_random_gaussians(200, size=0.04)
    return source[np.abs(source.means[:, 1]) > 0.2]


def test_mesh_occludes_only_splats_behind_it():
    configure_render_scene(eye=FRONT_EYE)
    source = create_separated_splats()
    add_splat_object(source)
    add_plane(10, color=(0.1, 0.5, 0.2))
    front = render_reference_image(source[source.means[:, 1] < 0])
    expected = front + (1 - front[..., 3:]) * (*encode_srgb(np.array([0.1, 0.5, 0.2])), 1)
    assert compute_psnr(render_srgb_frame(), expected) > 55


def test_flat_splat_intersects_mesh_per_pixel():
    configure_render_scene(eye=(0, -2, 1))
    # A horizontal disc centred at y = 0, which the vertical plane intersects.
    add_splat_object(replace(create_isotropic_splat(), scales=np.float32([[0.5, 0.5, 0.001]])))
    add_plane(10, location=(0, 0.01, 0), color=(0, 0, 1))
    image = render_srgb_frame()
    assert image[36, 48, 0] > 0.8  # The disc in front of the plane.
    assert image[28, 48, 0] < 0.01  # The disc behind the plane.


def test_mesh_edges_are_antialiased():
    configure_render_scene(eye=FRONT_EYE)
    add_plane(0.7).rotation_euler.y = 0.3
    assert len(np.unique(render_srgb_frame()[..., 3].round(2))) == 9


def test_meshes_render_base_color_and_image_texture():
    configure_render_scene(eye=FRONT_EYE)
    left, right = add_plane(0.5, (-0.4, 0, 0)), add_plane(0.5, (0.4, 0, 0), color=(1, 1, 1))
    left.data.materials.append(bpy.data.materials.new("Green"))
    left.active_material.node_tree.nodes["Principled BSDF"].inputs[0].default_value = (0, 1, 0, 1)
    tree = right.active_material.node_tree
    node = tree.nodes.new("ShaderNodeTexImage")
    node.image = bpy.data.images.new("Halves", 32, 32)
    node.image.pixels = [0.5, 0, 0, 1] * 512 + [0, 0, 1, 1] * 512
    tree.links.new(node.outputs[0], tree.nodes["Emission"].inputs["Color"])
    image = render_srgb_frame()
    red, green, blue, _ = image[32, 26]
    assert green > 0.7 and red == blue == 0
    np.testing.assert_allclose(image[38, 69], (0.5, 0, 0, 1), atol=0.01)
    np.testing.assert_allclose(image[26, 69], (0, 0, 1, 1), atol=0.01)


@pytest.mark.parametrize("by_collection", [False, True])
def test_holdout_mesh_masks_splats_and_world(by_collection):
    scene = configure_render_scene(eye=FRONT_EYE)
    set_world_background((0.3, 0.3, 0.3))
    source = create_separated_splats()
    add_splat_object(source)
    if by_collection:
        scene.collection.children.link(bpy.data.collections.new("Mattes"))
        layer = bpy.context.view_layer
        layer.active_layer_collection = layer.layer_collection.children[0]
        layer.active_layer_collection.holdout = True
    add_plane(10).is_holdout = not by_collection
    expected = render_reference_image(source[source.means[:, 1] < 0])
    assert compute_psnr(render_srgb_frame(), expected) > 55


def test_holdout_splats_attenuate_by_their_alpha():
    configure_render_scene(eye=FRONT_EYE)
    behind = create_random_gaussians(100)
    matte = create_isotropic_splat((0, -1, 0), size=0.1, opacity=0.9)
    add_splat_object(behind)
    add_splat_object(matte).is_holdout = True
    expected = render_reference_image(behind) * (1 - render_reference_image(matte)[..., 3:])
    assert compute_psnr(render_srgb_frame(), expected) > 55


def test_splats_composite_over_world_color():
    configure_render_scene()
    set_world_background((0.1, 0.2, 0.4), strength=2)
    source = create_random_gaussians(100)
    add_splat_object(source)
    foreground = render_reference_image(source)
    background = (*encode_srgb(np.array([0.2, 0.4, 0.8])), 1)
    expected = foreground + (1 - foreground[..., 3:]) * background
    assert compute_psnr(render_srgb_frame(), expected) > 55


@pytest.mark.parametrize("working_space", ["Linear Rec.709", "Linear Rec.2020", "ACEScg"])
def test_turntable_from_factory_settings_matches_reference(working_space, tmp_path):
    bpy.ops.wm.read_homefile(use_factory_startup=True)
    bpy.data.objects.remove(bpy.data.objects["Cube"])
    bpy.ops.wm.set_working_color_space(working_space=working_space)
    source = create_random_gaussians(150, degree=0)
    add_splat_object(source)
    bpy.ops.splatsmith.turntable()
    render_settings = bpy.context.scene.render
    render_settings.resolution_percentage, render_settings.film_transparent = 5, True
    render_settings.filepath = str(tmp_path / "frame.png")
    bpy.ops.render.render(write_still=True)
    saved = load_image_pixels(tmp_path / "frame.png")
    saved[..., :3] *= saved[..., 3:]
    assert compute_psnr(saved, render_reference_image(source)) > 52


def test_float_output_preserves_values_above_one():
    configure_render_scene(eye=FRONT_EYE)
    add_splat_object(create_isotropic_splat(color=(2, 2, 2), size=2))
    assert render_linear_frame()[CENTER_PIXEL][0] == pytest.approx(4.95, rel=0.01)


def add_compositor_tree(pass_name, node_type=None):
    """Route a render pass to the compositor output, through a `node_type` node if given."""
    tree = bpy.data.node_groups.new("Compositor", "CompositorNodeTree")
    tree.interface.new_socket("Image", in_out="OUTPUT", socket_type="NodeSocketColor")
    socket = tree.nodes.new("CompositorNodeRLayers").outputs[pass_name]
    if node_type:
        node = tree.nodes.new(node_type)
        tree.links.new(socket, node.inputs["Color"])
        socket = node.outputs[0]
    tree.links.new(socket, tree.nodes.new("NodeGroupOutput").inputs[0])
    bpy.context.scene.compositing_node_group = tree
    bpy.context.scene.render.compositor_device = "CPU"
    return tree


@pytest.mark.parametrize("camera_type", ["PERSP", "ORTHO"])
def test_depth_pass_holds_splat_and_mesh_depths(camera_type):
    camera = configure_render_scene(eye=FRONT_EYE).camera.data
    camera.type, camera.ortho_scale = camera_type, 2
    add_splat_object(create_isotropic_splat((0, -0.5, 0), size=0.05))
    add_plane(0.8, location=(0, 0.25, 0))
    bpy.context.view_layer.use_pass_z = True
    add_compositor_tree("Depth")
    depth = render_linear_frame()[..., 0]
    assert depth[CENTER_PIXEL] == pytest.approx(1.5, abs=1e-3)
    assert depth[32, 62] == pytest.approx(2.25, abs=1e-3)
    assert depth[0, 0] > 1e9


def test_compositor_runs_and_is_not_modified():
    configure_render_scene(eye=FRONT_EYE)
    set_world_background((0, 0, 0))
    add_splat_object(create_isotropic_splat(size=2))
    tree = add_compositor_tree("Image", "CompositorNodeInvert")
    bpy.ops.splatsmith.use_engine()
    np.testing.assert_allclose(render_linear_frame()[CENTER_PIXEL], (0, 1, 1, 1), atol=0.01)
    assert bpy.context.scene.compositing_node_group == tree and len(tree.nodes) == 3


def compute_alpha_deviation(image):
    """Return the horizontal standard deviation of an image's alpha, in pixels."""
    weights, columns = image[..., 3].sum(axis=0), np.arange(image.shape[1])
    return np.sqrt(np.cov(columns, aweights=weights, ddof=0))


def test_depth_of_field_matches_thin_lens_model():
    dof = configure_render_scene(eye=FRONT_EYE).camera.data.dof
    add_splat_object(create_isotropic_splat(size=0.04))
    sharp = render_srgb_frame()
    dof.use_dof, dof.aperture_fstop, dof.focus_distance = True, 0.1, 2
    assert compute_psnr(render_srgb_frame(), sharp) > 60
    dof.focus_distance = 1
    blurred = render_srgb_frame()
    radius = 0.040 / (2 * 0.1) * get_scene_camera().fx * (1 / 1 - 1 / 2)
    assert compute_alpha_deviation(blurred) == pytest.approx(
        np.hypot(compute_alpha_deviation(sharp), radius / 2), rel=0.03
    )
    assert blurred[..., 3].sum() == pytest.approx(sharp[..., 3].sum(), rel=0.02)


def test_display_modes_render_expected_values():
    settings = configure_render_scene(eye=FRONT_EYE).splatsmith_display
    source = create_isotropic_splat(size=0.1, opacity=0.6)
    obj = add_splat_object(source)
    deviation = 0.1 * get_scene_camera().fx / 2

    settings.mode = "CENTRES"
    assert np.argwhere(render_srgb_frame()[..., 3]).tolist() == [
        [31, 47],
        [31, 48],
        [32, 47],
        [32, 48],
    ]

    settings.mode = "OUTLINES"
    rows, columns = np.nonzero(render_srgb_frame()[..., 3] > 0.3)
    assert len(rows) > 50
    np.testing.assert_allclose(np.hypot(rows - 31.5, columns - 47.5), 2 * deviation, atol=0.8)

    settings.mode = "ALPHA"
    assert compute_psnr(render_srgb_frame()[..., 0], render_reference_image(source)[..., 3]) > 55

    settings.mode = "OVERDRAW"
    single_splat_image = render_srgb_frame()
    add_splat_object(Gaussians.concatenate_sets([source] * 999))
    assert (
        single_splat_image[CENTER_PIXEL][2] > 0.6 > single_splat_image[CENTER_PIXEL][0]
        and not single_splat_image[0, 0, :3].any()
    )
    np.testing.assert_allclose(render_srgb_frame()[CENTER_PIXEL], 1, atol=0.01)

    settings.mode = "DEPTH"
    bpy.data.batch_remove([obj, bpy.data.objects["Splats.001"]])
    add_splat_object(
        Gaussians.concatenate_sets(
            [
                create_isotropic_splat((-0.4, 0, 0), size=0.1),
                create_isotropic_splat((0.6, 1, 0), size=0.15),
            ]
        )
    )
    depth = render_srgb_frame()
    assert depth[32, 26, 0] > 0.9 and 0.05 < depth[32, 69, 0] < 0.15


def test_stereo_disparity_is_zero_at_convergence_distance(tmp_path):
    scene = configure_render_scene(eye=FRONT_EYE)
    add_splat_object(
        Gaussians.concatenate_sets(
            [
                create_isotropic_splat((0, 0, 0.3), size=0.03),
                create_isotropic_splat((0, -1, -0.15), size=0.015),
            ]
        )
    )
    scene.render.use_multiview, scene.render.filepath = True, str(tmp_path / "eye.png")
    scene.camera.data.stereo.convergence_distance = 2
    scene.camera.data.stereo.interocular_distance = 0.2
    bpy.ops.render.render(write_still=True)
    halves = [
        load_image_pixels(tmp_path / f"eye_{side}.png")[..., 3].reshape(2, 32, 96) for side in "LR"
    ]
    left, right = (half.sum(axis=1) @ np.arange(96) / half.sum(axis=(1, 2)) for half in halves)
    np.testing.assert_allclose(left - right, (0, 0.1 * get_scene_camera().fx), atol=0.1)
