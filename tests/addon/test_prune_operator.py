"""The Prune operator, with a real trainer process."""

import bpy
import numpy as np
import pytest
from bl_ext.user_default.splatsmith.jobs import prune_job
from bl_ext.user_default.splatsmith.scene.splats import crop, object_transforms, splat_data
from job_support import write_sphere_capture
from synthetic_data import create_random_gaussians

ops = bpy.ops.splatsmith


@pytest.fixture
def prune_settings():
    prune_settings = bpy.context.scene.splatsmith_prune
    prune_settings.steps, prune_settings.max_size = 100, 64
    return prune_settings


@pytest.fixture
def dense_object():
    obj = splat_data.add_splat_object(
        bpy.context.collection, "Dense", create_random_gaussians(1000, 1)
    )
    obj.location, obj.rotation_euler, obj.scale = (5, 1, 2), (0.3, 0, 1), (2, -1, 1)
    bpy.context.view_layer.update()
    splat_data.select_only(bpy.context, [obj])
    return obj


def test_result_inherits_transform_and_original_is_hidden(prune_settings, dense_object, tmp_path):
    before = splat_data.read_splats(dense_object.data)
    prune_settings.degree = 0
    assert ops.prune() == {"FINISHED"}
    result = bpy.context.active_object
    assert (result.name, len(result.data.points), splat_data.get_sh_degree(result.data)) == (
        "Dense Pruned",
        200,
        0,
    )
    assert result.matrix_world == dense_object.matrix_world
    assert np.median(object_transforms.read_world_splats(result).means, axis=0) == pytest.approx(
        (5, 1, 2), abs=0.2
    )
    np.testing.assert_array_equal(splat_data.read_splats(dense_object.data).sh, before.sh)
    assert dense_object.hide_get() and dense_object.hide_render and not result.hide_render

    bpy.ops.wm.save_mainfile(filepath=str(tmp_path / "kept.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "kept.blend"))
    result = bpy.data.objects["Dense Pruned"]
    assert prune_job.get_report(result).after.psnr > 22
    assert prune_job.get_report_image(result).size[0] > 1000


@pytest.mark.parametrize("shape", ["BOX", "SPHERE"])
def test_cropped_splats_are_excluded_from_budget(prune_settings, dense_object, shape):
    ops.add_crop(shape=shape)
    bpy.context.active_object.scale *= 0.6
    visible_count = len(
        dense_object.evaluated_get(bpy.context.evaluated_depsgraph_get()).data.points
    )
    ops.prune()
    result = bpy.context.active_object
    assert 100 < prune_job.get_report(result).before.splat_count == visible_count < 900
    assert len(result.data.points) == round(visible_count / 5) and not result.modifiers
    assert len(dense_object.data.points) == 1000 and len(dense_object.modifiers) == 1


def test_animated_crop_is_copied_to_result(prune_settings, dense_object):
    ops.add_crop()
    original_shape = bpy.context.active_object
    original_shape.keyframe_insert("location")
    ops.prune()
    result = bpy.context.active_object
    result.location.x += 10
    bpy.context.view_layer.update()
    (copied_shape,) = crop.get_shape_objects(result)
    assert len(result.data.points) == 200 and crop.get_shape_objects(dense_object) == [
        original_shape
    ]
    offset = copied_shape.matrix_world.translation - original_shape.matrix_world.translation
    assert tuple(offset) == pytest.approx((10, 0, 0), abs=1e-4)


@pytest.mark.parametrize("protect", ["SELECTION", "REGION"])
def test_protected_region_keeps_more_splats(prune_settings, dense_object, protect):
    is_upper = splat_data.read_splats(dense_object.data).means[:, 2] > 0.25
    dense_object.data.attributes.new(".selection", "BOOLEAN", "POINT").data.foreach_set(
        "value", is_upper
    )
    prune_settings.protect, prune_settings.region = protect, bpy.data.objects.new("Region", None)
    bpy.context.collection.objects.link(prune_settings.region)
    prune_settings.region.parent, prune_settings.region.location = dense_object, (0, 0, 1.25)
    bpy.context.view_layer.update()
    ops.prune()
    assert (splat_data.read_splats(bpy.context.active_object.data).means[:, 2] > 0.2).mean() > 0.55


def test_shot_views_require_visible_splats(prune_settings, dense_object):
    bpy.ops.object.camera_add(location=(5, 1, 9), rotation=(np.pi, 0, 0))
    scene = bpy.context.scene
    scene.camera, scene.frame_end = bpy.context.object, 3
    splat_data.select_only(bpy.context, [dense_object])
    prune_settings.views = "shot"
    with pytest.raises(RuntimeError, match="sees none of the splats"):
        ops.prune()
    assert len(scene.objects) == 2
    scene.camera.rotation_euler = 0, 0, 0
    ops.prune()
    assert prune_job.get_report(bpy.context.active_object).view_source == "shot"


def test_trained_splats_are_pruned_against_photos(prune_settings, tmp_path):
    ops.import_capture(filepath=str(write_sphere_capture(tmp_path / "ball")))
    train_settings = bpy.context.scene.splatsmith_train
    train_settings.steps, train_settings.splats, prune_settings.keep, prune_settings.count = (
        150,
        600,
        "count",
        250,
    )
    ops.train()
    ops.prune()
    report = prune_job.get_report(bpy.context.active_object)
    assert (report.view_source, report.after.splat_count) == ("photos", 250)
    assert report.after.psnr > report.before.psnr - 3


@pytest.mark.parametrize(("count", "message_pattern"), [(0, "zero"), (1001, "more than the 1,000")])
def test_invalid_count_leaves_scene_unchanged(prune_settings, dense_object, count, message_pattern):
    prune_settings.keep, prune_settings.count = "count", count
    with pytest.raises(RuntimeError, match=message_pattern):
        ops.prune()
    assert list(bpy.context.scene.objects) == [dense_object]
    assert dense_object.visible_get()
