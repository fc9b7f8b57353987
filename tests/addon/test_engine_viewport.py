"""Viewport drawing and picking."""

from unittest.mock import patch

import bpy
import numpy as np
from bl_ext.user_default.splatsmith.engine import (
    bounds_override,
    picking,
    region_renderer,
    viewport,
)
from bl_ext.user_default.splatsmith.scene.splats import splat_data
from mathutils import Matrix
from offscreen_viewport import wrap_in_gpu_context
from render_support import (
    add_splat_object,
    create_isotropic_splat,
    encode_srgb,
    render_reference_image,
)
from synthetic_data import compute_psnr, create_random_gaussians

from splatsmith.core.cameras import Camera


@wrap_in_gpu_context
def test_viewport_matches_reference(offscreen):
    source = create_random_gaussians(100, size=0.05)
    add_splat_object(source)
    image = offscreen.draw_region()
    width, height = offscreen.size
    focal_length = offscreen.region_3d.window_matrix[0][0] * width / 2
    left, top = width // 2 - 100, height // 2 - 100
    world_to_camera = np.diag([1, -1, -1, 1]) @ np.array(offscreen.region_3d.view_matrix)
    camera = Camera(
        world_to_camera, focal_length, focal_length, width / 2 - left, height / 2 - top, 200, 200
    )
    patch_pixels = image[top + 70 : top + 130, left + 70 : left + 130]
    alpha = patch_pixels[..., 3:]
    colors = encode_srgb(patch_pixels[..., :3] / np.maximum(alpha, 1e-9)) * alpha
    assert alpha.mean() > 0.05
    expected = render_reference_image(source, camera)[70:130, 70:130]
    assert compute_psnr(np.dstack([colors, alpha]), expected) > 55


@wrap_in_gpu_context
def test_solid_shading_depth_buffer_occludes_splats(offscreen):
    add_splat_object(create_isotropic_splat())
    assert offscreen.draw_center_pixel(is_rendered_shading=False)[0] > 0.9
    region_renderer.refine_idle_regions()
    assert offscreen.draw_center_pixel(is_rendered_shading=False, depth=0.5).max() < 1e-6


@wrap_in_gpu_context
def test_viewport_updates_after_edits_and_visibility_changes(offscreen):
    obj = add_splat_object(create_isotropic_splat())
    assert offscreen.draw_center_pixel()[0] > 0.9
    splat_data.write_splats(obj.data, create_isotropic_splat(color=(0, 1, 0)))
    assert offscreen.draw_center_pixel()[1] > 0.9
    obj.location.x, obj.hide_render = 0.01, True
    assert offscreen.draw_center_pixel()[1] > 0.9
    assert viewport.renderer.pool.uploaded_splat_count == 2
    obj.splatsmith_look.tint = (1, 0, 1)
    assert offscreen.draw_center_pixel()[1] == 0
    bpy.context.scene.splatsmith_display.mode = "ALPHA"
    assert offscreen.draw_center_pixel()[1] > 0.9
    bpy.context.scene.splatsmith_display.mode = "PICTURE"
    obj.hide_set(True)
    assert not offscreen.draw_center_pixel().any()


@wrap_in_gpu_context
@patch.multiple(region_renderer, _MAX_INTERACTIVE_SPLATS=100, _MAX_INTERACTIVE_SPLATS_SOFTWARE=100)
def test_large_scene_is_subsampled_while_moving_and_refined_when_idle(offscreen):
    add_splat_object(create_random_gaussians(300, size=0.01))
    full_image = offscreen.draw_region()
    offscreen.region_3d.view_distance = 3
    offscreen.draw_region()
    offscreen.region_3d.view_distance = 2
    assert compute_psnr(offscreen.draw_region(), full_image) < 60
    renderer = viewport.get_region_renderer(bpy.context)
    assert renderer.quality.splat_stride == 3
    region_renderer.refine_idle_regions()
    np.testing.assert_array_equal(offscreen.draw_region(), full_image)
    assert (
        renderer.render_targets.sorter.sort_count
        == renderer.render_targets.subset_sorter.sort_count
        == 1
    )


@wrap_in_gpu_context
def test_picking_returns_nearest_object_and_depth(offscreen):
    add_splat_object(create_isotropic_splat(size=0.2), Matrix.Translation((0, 1, 0)), "Behind")
    add_splat_object(create_isotropic_splat(size=0.02), name="Front")
    offscreen.draw_region(is_rendered_shading=False)
    x, y = (side // 2 for side in offscreen.size)
    hits = [picking.pick_object(bpy.context, x + dx, y) for dx in (0, 50, 400)]
    assert [hit and (hit[0].name, round(hit[1], 1)) for hit in hits] == [
        ("Front", 2),
        ("Behind", 3),
        None,
    ]


def test_bounds_override_changes_only_evaluated_object():
    obj = add_splat_object(create_isotropic_splat())
    depsgraph = bpy.context.evaluated_depsgraph_get()
    overridden_uids = bounds_override.update_bounds_display(depsgraph, set(), is_enabled=True)
    assert obj.evaluated_get(depsgraph).display_type == "BOUNDS"
    assert obj.display_type == "TEXTURED" and obj.visible_camera
    bounds_override.update_bounds_display(depsgraph, overridden_uids, is_enabled=False)
    assert obj.evaluated_get(depsgraph).display_type == "TEXTURED"
