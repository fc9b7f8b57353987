"""The editing operators, and the repair of Blender's own Apply Transform and Join."""

from dataclasses import replace

import bpy
import numpy as np
import pytest
from bl_ext.user_default.splatsmith.scene.splats import crop, point_attributes, splat_data
from render_support import add_splat_object, link_object
from splat_assertions import assert_appearance_close, create_ground_scene
from splat_objects import add_skewed_splat_object, get_evaluated_appearance
from synthetic_data import create_random_gaussians

SOURCE = create_random_gaussians(300, antialiased=True)
ops = bpy.ops.splatsmith


def add_selected_splats(gaussians):
    obj = add_splat_object(gaussians)
    splat_data.select_only(bpy.context, [obj])
    return obj


def add_empty(parent=None):
    obj = bpy.data.objects.new("Empty", None)
    bpy.context.collection.objects.link(obj)
    obj.parent = parent
    return obj


def enter_edit_mode(obj, selected_indices):
    selection_mask = np.zeros(len(obj.data.points), bool)
    selection_mask[selected_indices] = True
    point_attributes.write_attribute(obj.data, ".selection", "BOOLEAN", selection_mask)
    bpy.ops.object.mode_set(mode="EDIT")


def add_index_attribute(obj):
    point_attributes.write_attribute(
        obj.data, "source_index", "INT", np.arange(len(obj.data.points), dtype=np.int32)
    )
    return obj


def read_index_attribute(obj):
    return point_attributes.read_attribute(obj.data.attributes["source_index"])[:, 0].tolist()


@pytest.mark.parametrize("operator", [ops.apply_transform, bpy.ops.object.transform_apply])
@pytest.mark.parametrize("components", ["lrs", "r", "s", "l", "rs"])
def test_apply_transform_preserves_appearance(operator, components):
    obj = add_skewed_splat_object(SOURCE)
    obj.parent = add_empty()
    obj.parent.scale, obj.parent.rotation_euler = (1, 2, 0.5), (0.3, 0, 0)
    child = add_empty(obj)
    before, child_matrix = get_evaluated_appearance(), np.array(child.matrix_world)
    operator(location="l" in components, rotation="r" in components, scale="s" in components)
    assert_appearance_close(get_evaluated_appearance(), before, 1e-4)
    np.testing.assert_allclose(child.matrix_world.translation, child_matrix[:3, 3], atol=1e-5)
    assert (obj.scale[:] == (1, 1, 1)) == ("s" in components)


@pytest.mark.parametrize("operator", [ops.apply_transform, bpy.ops.object.transform_apply])
def test_apply_point_reflection_transforms_harmonics_once(operator):
    source = replace(SOURCE, quats=np.tile(np.float32([1, 0, 0, 0]), (300, 1)))
    add_selected_splats(source).scale = -1, -1, -1
    before = get_evaluated_appearance()
    operator()
    assert_appearance_close(get_evaluated_appearance(), before)


def test_builtin_apply_on_shared_data_is_repaired_once():
    obj = add_skewed_splat_object(SOURCE)
    obj.scale = 2, 2, 2
    duplicate = bpy.data.objects.new("Duplicate", obj.data)
    bpy.context.collection.objects.link(duplicate)
    duplicate.matrix_basis = obj.matrix_basis
    duplicate.select_set(True)
    before = get_evaluated_appearance()
    bpy.ops.object.transform_apply(isolate_users=True)
    assert_appearance_close(get_evaluated_appearance(), before)


def test_apply_transform_preserves_other_data_users():
    obj = add_skewed_splat_object(SOURCE)
    bpy.context.collection.objects.link(bpy.data.objects.new("Duplicate", obj.data))
    before = get_evaluated_appearance()
    ops.apply_transform()
    assert_appearance_close(get_evaluated_appearance(), before)


def test_builtin_apply_is_repaired_after_undo_and_redo():
    add_skewed_splat_object(SOURCE)
    before = get_evaluated_appearance()
    bpy.ops.ed.undo_push()
    bpy.ops.object.transform_apply("EXEC_DEFAULT", True)
    bpy.ops.ed.undo()
    assert bpy.data.objects[0].scale[0] != 1
    assert_appearance_close(get_evaluated_appearance(), before)
    bpy.ops.ed.redo()
    assert bpy.data.objects[0].scale[0] == 1
    assert_appearance_close(get_evaluated_appearance(), before)


def test_position_edit_does_not_trigger_repair():
    obj = add_skewed_splat_object(SOURCE)
    obj.scale = 1, 1, 1
    point_attributes.write_attribute(obj.data, "position", "FLOAT_VECTOR", SOURCE.means * 2)
    obj.data.update_tag()
    bpy.context.view_layer.update()
    np.testing.assert_array_equal(splat_data.read_splats(obj.data).scales, SOURCE.scales)


@pytest.mark.parametrize("operator", [ops.join, bpy.ops.object.join])
def test_join_preserves_appearance_and_attributes(operator):
    gaussian_sets = [create_random_gaussians(20 + seed, 3 - seed, seed) for seed in range(3)]
    objects = [
        add_skewed_splat_object(gaussians, angle) for angle, gaussians in enumerate(gaussian_sets)
    ]
    add_index_attribute(objects[1])
    before = get_evaluated_appearance()
    splat_data.select_only(bpy.context, objects[::-1])
    operator()
    assert len(bpy.data.objects) == 1
    assert_appearance_close(get_evaluated_appearance(), before)
    assert read_index_attribute(objects[0]) == [0] * 20 + list(range(21)) + [0] * 22


def test_join_bakes_appearance_and_rejects_mixed_antialiasing():
    plain, first, second = (
        add_splat_object(create_random_gaussians(5)),
        add_splat_object(SOURCE),
        add_splat_object(SOURCE),
    )
    splat_data.select_only(bpy.context, [plain, first])
    with pytest.raises(RuntimeError, match="Antialiased"):
        ops.join()
    first.splatsmith_look.opacity = 0.5
    splat_data.select_only(bpy.context, [second, first])
    ops.join()
    assert first.splatsmith_look.opacity == 1
    expected = [*SOURCE.opacities / 2, *SOURCE.opacities]
    np.testing.assert_allclose(splat_data.read_splats(first.data).opacities, expected)


def test_join_keeps_object_in_other_scenes():
    first, second, other = (
        add_splat_object(SOURCE),
        add_splat_object(SOURCE),
        bpy.data.scenes.new("Other"),
    )
    other.collection.objects.link(second)
    splat_data.select_only(bpy.context, [second, first])
    ops.join()
    assert list(bpy.context.scene.objects) == [first]
    assert [len(obj.data.points) for obj in (first, *other.objects)] == [600, 300]


def test_level_and_set_size_transform_sibling_cameras():
    obj, root = add_selected_splats(create_ground_scene()), add_empty()
    obj.parent, camera = root, add_empty(root)
    camera.location, root.rotation_euler, root.location = (0, 0, 3), (2.5, 0.4, 1), (1, 2, 3)
    ops.level()
    np.testing.assert_allclose(
        get_evaluated_appearance()[0][:, 2], create_ground_scene().means[:, 2], atol=0.01
    )
    ops.set_size(measure="Z", size=2)
    np.testing.assert_allclose(
        get_evaluated_appearance()[0][:, 2], create_ground_scene().means[:, 2] * 2, atol=0.03
    )
    assert camera.matrix_world.translation.z == pytest.approx(6, abs=0.05)


def test_level_and_set_size_use_edit_mode_selection():
    obj = add_selected_splats(create_ground_scene())
    obj.rotation_euler = 0.5, 0.3, 0
    enter_edit_mode(obj, [0, 49, 2499])
    ops.level()
    ops.set_size(size=10)
    centers = get_evaluated_appearance()[0]
    np.testing.assert_allclose(centers[:2500, 2], 0, atol=1e-4)
    assert np.linalg.norm(centers[0] - centers[2499]) == pytest.approx(10, rel=1e-5)


def test_level_in_edit_mode_supports_undo_and_redo():
    obj = add_selected_splats(create_ground_scene())
    obj.rotation_euler = 0.5, 0, 0
    enter_edit_mode(obj, [0, 49, 2499])
    bpy.ops.object.mode_set(mode="OBJECT")
    bpy.ops.ed.undo_push()
    bpy.ops.object.editmode_toggle("EXEC_DEFAULT", True)
    ops.level("EXEC_DEFAULT", True)
    for step, angle in ((bpy.ops.ed.undo, 0.5), (bpy.ops.ed.redo, 0)):
        step()
        assert bpy.data.objects[0].rotation_euler.x == pytest.approx(angle, abs=1e-4)
        assert bpy.data.objects[0].mode == "EDIT"


@pytest.mark.parametrize(("shape", "norm"), [("BOX", np.inf), ("SPHERE", 2)])
def test_crop_is_evaluated_exported_and_applied(tmp_path, shape, norm):
    obj = add_index_attribute(add_skewed_splat_object(SOURCE))
    centers = get_evaluated_appearance()[0]
    ops.add_crop(shape=shape)
    shape_object = bpy.context.object
    shape_object.location, shape_object.rotation_euler, shape_object.scale = (
        (0.2, 0.2, 0),
        (0, 0, 0.5),
        (0.5, 0.3, 0.4),
    )
    world_to_shape = np.array(shape_object.matrix_basis.inverted())
    inside = (
        np.linalg.norm(centers @ world_to_shape[:3, :3].T + world_to_shape[:3, 3], norm, axis=1)
        <= 1
    )
    assert 20 < inside.sum() < 280
    np.testing.assert_allclose(get_evaluated_appearance()[0], centers[inside], atol=1e-6)
    ops.export_splats(filepath=str(tmp_path / "a.ply"))
    header = (tmp_path / "a.ply").read_bytes()[:200]
    assert b"vertex %d\n" % inside.sum() in header
    assert b"mip" in header
    crop.get_modifier_input(obj.modifiers[0], "Invert").value = True
    obj.update_tag()
    assert (len(get_evaluated_appearance()[0]), len(obj.data.points)) == (300 - inside.sum(), 300)
    ops.end_crop(apply=True)
    assert read_index_attribute(obj) == np.flatnonzero(~inside).tolist()
    assert splat_data.is_antialiased(obj.data)
    assert list(bpy.data.objects) == [obj]
    assert not obj.modifiers


def test_crop_survives_apply_transform_and_is_removable():
    obj = add_skewed_splat_object(SOURCE)
    ops.add_crop()
    bpy.context.object.scale = 0.3, 0.3, 0.3
    before = get_evaluated_appearance()
    splat_data.select_only(bpy.context, [obj])
    ops.apply_transform()
    assert_appearance_close(get_evaluated_appearance(), before)
    ops.end_crop()
    assert len(get_evaluated_appearance()[0]) == 300 > len(before[0])


def test_remove_by_value_uses_world_size_and_supports_undo():
    obj = add_index_attribute(add_selected_splats(SOURCE))
    obj.scale = 2, 2, 2
    bpy.ops.ed.undo_push()
    with pytest.raises(RuntimeError, match="every splat"):
        ops.remove_by_value(min_opacity=1)
    ops.remove_by_value("EXEC_DEFAULT", True, min_opacity=0.3, min_size=0.1, max_size=0.18)
    sizes = 2 * SOURCE.scales.max(axis=1)
    keep_mask = (SOURCE.opacities >= 0.3) & (sizes >= 0.1) & (sizes <= 0.18)
    assert read_index_attribute(obj) == np.flatnonzero(keep_mask).tolist()
    np.testing.assert_array_equal(splat_data.read_splats(obj.data).sh, SOURCE.sh[keep_mask])
    bpy.ops.ed.undo()
    np.testing.assert_array_equal(splat_data.read_splats(bpy.data.objects[0].data).sh, SOURCE.sh)


def test_remove_preserves_unselected_linked_duplicate():
    objects = [add_splat_object(SOURCE)]
    objects += [link_object(objects[0].copy()) for _ in range(2)]
    splat_data.select_only(bpy.context, objects[:2])
    ops.remove_by_value(min_opacity=0.5)
    remaining_count = np.count_nonzero(SOURCE.opacities >= 0.5)
    assert [len(obj.data.points) for obj in objects] == [remaining_count, remaining_count, 300]
    assert objects[0].data == objects[1].data


def test_remove_floaters_deletes_isolated_and_non_finite_splats():
    gaussians = create_ground_scene()
    gaussians.means[-2:] = (0, 0, 4), (np.nan, 0, 0)
    obj = add_index_attribute(add_selected_splats(gaussians))
    ops.remove_floaters()
    assert read_index_attribute(obj) == list(range(len(gaussians) - 2))


def test_remove_unseen_uses_all_selected_or_shot_cameras():
    scene, gaussians = bpy.context.scene, create_random_gaussians(5, size=0.01)
    gaussians.means[:] = [(10 * index, 0, 0) for index in range(5)]
    obj = add_index_attribute(add_selected_splats(gaussians))
    with pytest.raises(RuntimeError, match="No camera"):
        ops.remove_unseen()
    cameras = [bpy.data.objects.new("Camera", bpy.data.cameras.new("Camera")) for _ in range(4)]
    for index, camera in enumerate(cameras):
        scene.collection.objects.link(camera)
        camera.location = 10 * index, 0, 3
    ops.remove_unseen()
    assert read_index_attribute(obj) == [0, 1, 2, 3]
    splat_data.select_only(bpy.context, [*cameras[:3], obj])
    ops.remove_unseen(cameras="SELECTED")
    assert read_index_attribute(obj) == [0, 1, 2]
    scene.camera, scene.frame_end = cameras[0], 2
    for frame, x in ((2, -20), (1, 0)):
        obj.location.x = x
        obj.keyframe_insert("location", frame=frame)
    ops.remove_unseen(cameras="SHOT")
    assert read_index_attribute(obj) == [0, 2]
    assert (scene.frame_current, len(bpy.data.scenes), obj.location.x) == (1, 1, 0)


def test_edit_mode_delete_and_separate_preserve_appearance():
    obj = add_skewed_splat_object(SOURCE)
    before = get_evaluated_appearance()
    enter_edit_mode(obj, slice(250, None))
    bpy.ops.pointcloud.delete()
    bpy.ops.object.mode_set(mode="OBJECT")
    enter_edit_mode(obj, slice(200, None))
    bpy.ops.pointcloud.separate()
    bpy.ops.object.mode_set(mode="OBJECT")
    assert [len(result.data.points) for result in bpy.data.objects] == [200, 50]
    assert all(splat_data.is_antialiased(result.data) for result in bpy.data.objects)
    assert_appearance_close(get_evaluated_appearance(), tuple(array[:250] for array in before))
