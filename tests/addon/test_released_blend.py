"""A .blend file and a job written by release 0.1.0 still open. They are never regenerated."""

import json
import shutil
from pathlib import Path

import bpy
import numpy as np
import pytest
from bl_ext.user_default.splatsmith.jobs import prune_job
from bl_ext.user_default.splatsmith.splatsmith import captures, formats
from bl_ext.user_default.splatsmith.splatsmith.jobs.serialization import serialize_record

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "release_0_1_0"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_bytes())["blend"]
PRUNED_NAME = "ball Splats Pruned"


@pytest.fixture(autouse=True)
def open_blend_file(empty_file, tmp_path):
    shutil.copytree(FIXTURE_DIRECTORY / "ball", tmp_path / "ball")
    shutil.copy(FIXTURE_DIRECTORY / "scan.blend", tmp_path)
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "scan.blend"))


def read_expected_array(key):
    with np.load(FIXTURE_DIRECTORY / "expected.npz") as arrays:
        return arrays[key]


def assert_matches_array(actual, key):
    np.testing.assert_allclose(actual, read_expected_array(key), rtol=1e-5, atol=1e-5, err_msg=key)


def read_properties(group, names):
    """Return the properties `names` of `group` as JSON values, with data-blocks as their names."""
    values = {}
    for name in names:
        value = getattr(group, name)
        if isinstance(value, bpy.types.ID):
            value = value.name
        elif getattr(group.bl_rna.properties[name], "is_array", False):
            value = list(value)
        values[name] = value
    return values


def test_objects_keep_their_types_parents_and_transforms():
    actual = {
        obj.name: {"type": obj.type, "parent": obj.parent and obj.parent.name}
        for obj in bpy.data.objects
    }
    assert actual == EXPECTED["objects"]
    for obj in bpy.data.objects:
        assert_matches_array(obj.matrix_world, f"blend/{obj.name}/matrix_world")


@pytest.mark.parametrize("group_name", EXPECTED["settings"])
def test_scene_settings_keep_their_values(group_name):
    expected = EXPECTED["settings"][group_name]
    assert read_properties(getattr(bpy.context.scene, group_name), expected) == expected


@pytest.mark.parametrize("name", EXPECTED["splats"])
def test_splat_object_keeps_its_count_look_and_crop(name):
    obj, expected = bpy.data.objects[name], EXPECTED["splats"][name]
    assert len(obj.data.points) == expected["count"]
    assert obj.hide_get() == expected["hidden"]
    assert read_properties(obj.splatsmith_look, expected["look"]) == expected["look"]

    (modifier,) = obj.modifiers
    for input_name, value in expected["crop"].items():
        identifier = modifier.node_group.interface.items_tree[input_name].identifier
        socket = getattr(modifier.properties.inputs, identifier)
        assert read_properties(socket, ["value"]) == {"value": value}

    obj.hide_set(False)
    bpy.context.view_layer.objects.active = obj
    assert bpy.ops.splatsmith.end_crop(apply=True) == {"FINISHED"}
    assert len(obj.data.points) == expected["cropped_count"]


def test_pruned_object_keeps_its_report():
    obj = bpy.data.objects[PRUNED_NAME]
    assert serialize_record(prune_job.get_report(obj)) == EXPECTED["report"]
    assert list(prune_job.get_report_image(obj).size) == EXPECTED["report_picture_size"]


def test_turntable_keeps_its_animation():
    scene = bpy.context.scene
    assert scene.render.engine == EXPECTED["engine"]
    assert (scene.camera.name, scene.frame_end) == (EXPECTED["camera"], EXPECTED["frame_end"])
    scene.frame_set(4)
    assert_matches_array(scene.camera.matrix_world, "blend/turntable_frame_4")


def test_splats_export_as_in_the_release(tmp_path):
    assert bpy.ops.splatsmith.export_splats(filepath=str(tmp_path / "scan.ply")) == {"FINISHED"}
    splats = formats.read_splats(tmp_path / "scan.ply")
    assert len(splats) == EXPECTED["export_count"]
    for name in ("means", "quats", "scales", "opacities", "sh"):
        assert_matches_array(getattr(splats, name), f"blend/export/{name}")


def test_cameras_keep_their_photos_intrinsics_and_poses(tmp_path):
    assert bpy.ops.splatsmith.export_capture(filepath=str(tmp_path / "exported")) == {"FINISHED"}
    exported, source = (
        captures.read_capture(tmp_path / name).photos for name in ("exported", "ball")
    )
    root_location = np.array(bpy.data.objects["ball"].location)
    for actual, expected in zip(exported, source, strict=True):
        assert actual.path.read_bytes() == expected.path.read_bytes()
        for name in ("width", "height", "fx", "fy", "cx", "cy"):
            assert getattr(actual.camera, name) == pytest.approx(getattr(expected.camera, name))
        np.testing.assert_allclose(actual.camera.rotation, expected.camera.rotation, atol=1e-5)
        expected_position = expected.camera.center + root_location
        np.testing.assert_allclose(actual.camera.center, expected_position, atol=1e-5)


def test_open_job_folder_loads_the_finished_result(tmp_path):
    job_directory = shutil.copytree(FIXTURE_DIRECTORY / "finished_job", tmp_path / "finished_job")
    assert bpy.ops.splatsmith.open_job(directory=str(job_directory)) == {"FINISHED"}
    (obj,) = [obj for obj in bpy.data.objects if obj.name not in EXPECTED["objects"]]
    assert obj.parent == bpy.data.objects["ball"]
    assert_matches_array([point.co for point in obj.data.points], "finished_job/result.ply/means")
