"""Invalid data, size limits, cache invalidation, and machines without a display or a GPU driver."""

import os
import subprocess
import sys
from unittest.mock import patch

import bpy
import numpy as np
import pytest
from bl_ext.user_default.splatsmith.engine import final_render, instance_table, shaders
from bl_ext.user_default.splatsmith.scene import display
from bl_ext.user_default.splatsmith.scene.instances import collect_splat_instances
from bl_ext.user_default.splatsmith.scene.splats import splat_data
from render_support import (
    add_plane,
    add_splat_object,
    configure_render_scene,
    link_object,
    load_image_pixels,
    render_linear_frame,
    render_reference_image,
    render_srgb_frame,
)
from synthetic_data import compute_psnr, create_random_gaussians

from splatsmith.core.gaussians import Gaussians

NO_VULKAN = {"VK_ICD_FILENAMES": os.devnull, "VK_DRIVER_FILES": os.devnull}
NO_OPENGL = {"__EGL_VENDOR_LIBRARY_FILENAMES": os.devnull}
linux_only = pytest.mark.skipif(
    sys.platform != "linux", reason="hides drivers with Linux loader variables"
)


def test_empty_scene_renders_transparent():
    configure_render_scene()
    assert not render_srgb_frame().any()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_splats_are_culled(value):
    configure_render_scene()
    source = create_random_gaussians(100)
    valid_splats = source[np.arange(5, 100)]
    for row, field_name in enumerate(("means", "quats", "scales", "opacities", "sh")):
        getattr(source, field_name)[row] = value
    add_splat_object(source)
    assert compute_psnr(render_srgb_frame(), render_reference_image(valid_splats)) > 55


def test_invalid_objects_do_not_affect_valid_objects():
    configure_render_scene()
    valid_splats = create_random_gaussians(100)
    add_splat_object(valid_splats)
    add_splat_object(valid_splats[:0])
    add_splat_object(create_random_gaussians(20, seed=1)).scale = (0, 0, 0)
    add_splat_object(create_random_gaussians(20, seed=2)).location.x = np.nan
    link_object(bpy.data.objects.new("Points", bpy.data.pointclouds.new("Points"))).data.resize(10)
    link_object(bpy.data.objects.new("No faces", bpy.data.meshes.new("No faces")))
    assert compute_psnr(render_srgb_frame(), render_reference_image(valid_splats)) > 55


@pytest.mark.parametrize(("name", "field_name"), [("scale", "scales"), ("rotation", "quats")])
def test_missing_attribute_reads_as_zeros(name, field_name):
    configure_render_scene()
    source = create_random_gaussians(100)
    attributes = add_splat_object(source).data.attributes
    attributes.remove(attributes[name])
    getattr(source, field_name)[:] = 0
    assert compute_psnr(render_srgb_frame(), render_reference_image(source)) > 55


def test_engine_specific_output_and_shader_typed_color_input_render():
    configure_render_scene(eye=(0, -2, 0))
    tree = add_plane(color=(0, 1, 0)).active_material.node_tree
    output = tree.get_output_node("ALL")
    output.target = "CYCLES"
    np.testing.assert_allclose(render_linear_frame()[32, 48], (0, 1, 0, 1), atol=1e-4)

    group = tree.nodes.new("ShaderNodeGroup")
    group.node_tree = bpy.data.node_groups.new("Shader Color Input", "ShaderNodeTree")
    for name, direction in (("Color", "INPUT"), ("Shader", "OUTPUT")):
        group.node_tree.interface.new_socket(name, in_out=direction, socket_type="NodeSocketShader")
    tree.links.new(tree.nodes["Emission"].outputs[0], group.inputs[0])
    tree.links.new(group.outputs[0], output.inputs["Surface"])
    np.testing.assert_allclose(render_linear_frame()[32, 48], (0, 1, 0, 1), atol=1e-4)


def test_splat_count_above_limit_raises_error(monkeypatch):
    configure_render_scene()
    add_splat_object(create_random_gaussians(100))
    monkeypatch.setattr(instance_table, "MAX_RENDERED_SPLATS", 99)
    with pytest.raises(RuntimeError, match="shows 100 splats"):
        render_srgb_frame()


def test_panoramic_camera_raises_error():
    configure_render_scene().camera.data.type = "PANO"
    with pytest.raises(RuntimeError, match="perspective and orthographic"):
        render_srgb_frame()


def test_metal_packing_functions_match_reference(monkeypatch):
    configure_render_scene()
    source = create_random_gaussians(100)
    add_splat_object(source)
    monkeypatch.setitem(shaders._GLSL_DEFINES, "GPU_METAL", 1)
    assert compute_psnr(render_srgb_frame(), render_reference_image(source)) > 55


def test_cloud_larger_than_one_chunk_matches_reference():
    configure_render_scene()
    visible = create_random_gaussians(100, degree=1)
    transparent = create_random_gaussians(300_000, degree=1, seed=1)
    transparent.opacities[:] = 0
    add_splat_object(Gaussians.concatenate_sets([visible[:50], transparent, visible[50:]]))
    assert compute_psnr(render_srgb_frame(), render_reference_image(visible)) > 55


def test_unchanged_clouds_are_not_uploaded_or_sorted_again():
    scene = configure_render_scene()
    large, small = create_random_gaussians(3000, size=0.01), create_random_gaussians(40, seed=1)
    large.opacities[60:] = 0
    first, second = add_splat_object(large), add_splat_object(small)
    render_srgb_frame()
    pool = final_render.render_state.renderer.pool
    sorter = final_render.render_state.render_targets.sorter
    assert (pool.uploaded_splat_count, sorter.sort_count) == (3040, 1)

    scene.camera.location *= 1.2
    first.splatsmith_look.degree = 2
    render_srgb_frame()
    assert (pool.uploaded_splat_count, sorter.sort_count) == (3040, 1)

    # Replacing the small cloud with a larger one grows the pool, without a second upload of
    # `large`.
    first.splatsmith_look.degree = 3
    larger = create_random_gaussians(5000, seed=2)
    larger.opacities[40:] = 0
    splat_data.write_splats(second.data, larger)
    expected = render_reference_image(Gaussians.concatenate_sets([large[:60], larger[:40]]))
    assert compute_psnr(render_srgb_frame(), expected) > 55
    assert (pool.uploaded_splat_count, sorter.sort_count) == (8040, 2)
    assert pool.texture.width * pool.texture.height * 16 < 8000 * 128 * 1.3

    bpy.data.objects.remove(first)
    bpy.data.objects.remove(second)
    assert not render_srgb_frame().any()
    assert pool.texture is None


@pytest.mark.parametrize("has_frame_handler", [False, True])
def test_animation_rereads_splats_only_with_frame_handler(has_frame_handler, tmp_path):
    scene = configure_render_scene()
    scene.frame_end, scene.render.filepath = 3, f"{tmp_path}/"
    scene.render.use_lock_interface = True
    cloud = add_splat_object(create_random_gaussians(50)).data

    def replace_splats(scene, _):
        splat_data.write_splats(cloud, create_random_gaussians(50, seed=scene.frame_current))

    with patch.object(splat_data, "read_splats", wraps=splat_data.read_splats) as read_splats:
        bpy.app.handlers.frame_change_pre.extend([replace_splats] * has_frame_handler)
        bpy.ops.render.render(animation=True)
        if has_frame_handler:
            bpy.app.handlers.frame_change_pre.remove(replace_splats)
    assert read_splats.call_count == (3 if has_frame_handler else 1)
    first_image, last_image = (load_image_pixels(tmp_path / f"000{frame}.png") for frame in (1, 3))
    assert np.array_equal(first_image, last_image) != has_frame_handler


def test_render_matches_reference_after_undo_load_and_reenable(tmp_path):
    configure_render_scene()
    source = create_random_gaussians(60)
    add_splat_object(source)
    expected = render_reference_image(source)
    bpy.ops.ed.undo_push()
    splat_data.write_splats(bpy.data.objects["Splats"].data, create_random_gaussians(60, seed=1))
    bpy.ops.ed.undo_push()
    assert compute_psnr(render_srgb_frame(), expected) < 40
    bpy.ops.ed.undo()
    assert compute_psnr(render_srgb_frame(), expected) > 55

    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "shot.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "shot.blend"))
    assert compute_psnr(render_srgb_frame(), expected) > 55

    bpy.ops.preferences.addon_disable(module="bl_ext.user_default.splatsmith")
    was_released = final_render.render_state is None
    bpy.ops.preferences.addon_enable(module="bl_ext.user_default.splatsmith")
    assert was_released and compute_psnr(render_srgb_frame(), expected) > 55


def test_baked_appearance_matches_render():
    configure_render_scene()
    source = create_random_gaussians(80)
    appearance = add_splat_object(source).splatsmith_look
    appearance.tint, appearance.opacity, appearance.size, appearance.degree = (
        (1.2, 0.5, 0.1),
        0.7,
        1.3,
        2,
    )
    (instance,) = collect_splat_instances(bpy.context.evaluated_depsgraph_get())
    baked = display.bake_appearance(source, instance)
    assert compute_psnr(render_srgb_frame(), render_reference_image(Gaussians(**vars(baked)))) > 55


def render_in_subprocess(tmp_path, **variables):
    """Render a saved turntable in a second Blender process that has the add-on and no trainer."""
    configure_render_scene(32, 24).render.filepath = "//frame_"
    add_splat_object(create_random_gaussians(50))
    bpy.ops.splatsmith.turntable(frames=2)
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "shot.blend"))
    script = """
import sys, bpy, addon_utils
addon_utils.enable("bl_ext.user_default.splatsmith")
bpy.ops.wm.open_mainfile(filepath=sys.argv[1])
bpy.ops.render.render(animation=True)
"""
    command = [sys.executable, "-c", script, tmp_path / "shot.blend"]
    variables = os.environ | {"SPLATSMITH_PYTHON": "", "DISPLAY": ""} | variables
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def test_headless_render_needs_no_display_or_trainer(tmp_path):
    result = render_in_subprocess(tmp_path)
    assert result.returncode == 0 and "Traceback" not in result.stderr
    assert sorted(path.name for path in tmp_path.glob("*.png")) == [
        f"frame_000{number}.png" for number in "12"
    ]


@linux_only
def test_missing_gpu_driver_exits_with_error_message(tmp_path):
    result = render_in_subprocess(tmp_path, **NO_VULKAN, **NO_OPENGL)
    assert result.returncode == 1
    assert "found no OpenGL or Vulkan driver" in result.stderr
    assert not list(tmp_path.glob("*.png"))


@linux_only
@pytest.mark.skipif(bpy.app.version < (5, 3), reason="OpenGL is already the default")
def test_reference_image_tests_pass_on_opengl():
    command = [sys.executable, "-m", "pytest", "-qx", "tests/addon/test_engine_image.py"]
    result = subprocess.run(command, env=os.environ | NO_VULKAN, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
