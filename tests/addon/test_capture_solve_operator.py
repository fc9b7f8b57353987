"""The Solve Cameras operator, with a real solver process."""

import bpy
import numpy as np
import pytest
from bl_ext.user_default.splatsmith.scene.cameras import capture_sources
from bl_ext.user_default.splatsmith.scene.splats import splat_data
from synthetic_captures import render_box_interior_views, write_image


def solve_and_train(image_directory, images):
    for index, image in enumerate(images):
        write_image(image_directory / f"{index}.png", image)
    bpy.context.scene.splatsmith_train.steps = 10
    bpy.ops.splatsmith.solve(filepath=str(image_directory / "0.png"), train=True)


def test_solve_imports_upright_cameras_and_starts_training(tmp_path):
    cameras, images = render_box_interior_views(5)
    bpy.ops.object.camera_add()
    scene = bpy.context.scene
    scene.camera = scene_camera = bpy.context.object
    solve_and_train(tmp_path, images)
    assert (scene.camera, scene.render.resolution_x) == (scene_camera, 1920)
    for photo, expected_camera in zip(
        capture_sources.read_scene_capture(bpy.context).capture.photos, cameras, strict=True
    ):
        assert photo.camera.rotation[:, 2] == pytest.approx(expected_camera.rotation[:, 2], abs=0.1)
    assert splat_data.is_splat_object(bpy.context.object)


def test_failed_solve_does_not_start_training(tmp_path):
    with pytest.raises(RuntimeError, match="only 0 of 3 images could be placed"):
        solve_and_train(tmp_path, np.zeros((3, 40, 40, 3), np.uint8))
    assert not bpy.data.objects
