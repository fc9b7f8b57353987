"""Blender's tracker solves clips whose markers were projected with our lens distortion models."""

import bpy
import numpy as np
import OpenImageIO
import pytest
from bl_ext.user_default.splatsmith.scene.cameras import capture_sources, motion_tracking
from bl_ext.user_default.splatsmith.splatsmith import captures
from bl_ext.user_default.splatsmith.splatsmith.core.errors import SplatsmithError
from synthetic_captures import compute_centroid, create_gaussian_spot_image, write_image

from splatsmith.core.cameras import Camera

WIDTH, HEIGHT, FRAME_COUNT = 320, 200, 6
POINTS = np.random.default_rng(0).uniform(-0.8, 0.8, (14, 3))
DISTORTION_PARAMETERS = {
    "POLYNOMIAL": {"k1": -0.2, "k2": 0.1, "k3": 0.05, "pixel_aspect": 1.2},
    "DIVISION": {"division_k1": 0.2, "division_k2": -0.1},
    "BROWN": {"brown_k1": 0.2, "brown_k4": 0.3, "brown_p1": 0.03, "brown_p2": -0.02},
    "NUKE": {"nuke_k1": 0.08, "nuke_k2": 0.02, "nuke_p1": 0.05, "nuke_p2": -0.04},
}


def project_with_distortion(photo, points):
    camera = photo.camera
    rays = (camera.project_points(points)[0] - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
    return np.transpose(photo.lens.project_to_pixels(camera, *rays.T))


def create_tracked_clip(tmp_path, model):
    """Return a clip whose footage shows POINTS[0], and its marker pixels (frames, points, 2)."""
    files = [tmp_path / f"shot_{number:04}.png" for number in range(11, 11 + FRAME_COUNT)]
    for file in files:
        write_image(file, np.zeros((HEIGHT, WIDTH, 3), np.uint8))
    clip = bpy.context.scene.active_clip = bpy.data.movieclips.load(str(files[0]))
    tracking_camera = clip.tracking.camera
    tracking_camera.distortion_model, tracking_camera.focal_length_pixels = model, 260
    tracking_camera.principal_point_pixels = (152, 108)
    for name, value in DISTORTION_PARAMETERS[model].items():
        setattr(tracking_camera, name, value)
    tracks, markers = [clip.tracking.tracks.new(frame=1) for _ in POINTS], []
    for frame, file in enumerate(files, start=1):
        eye = (3.5 * np.sin(frame / 7), -3.5 * np.cos(frame / 7), frame / 9)
        world_to_camera = Camera.create_look_at(eye, (0, 0, 0), (0, 0, 1), 1, 1, 1).world_to_camera
        markers.append(
            project_with_distortion(
                motion_tracking.read_clip_photo(clip, frame, world_to_camera, ""), POINTS
            )
        )
        write_image(file, create_gaussian_spot_image(WIDTH, HEIGHT, markers[-1][0], 2.5))
        for track, (x, y) in zip(tracks, markers[-1], strict=True):
            track.markers.insert_frame(frame, co=(x / WIDTH, 1 - y / HEIGHT))
    return clip, markers


def solve_clip(clip):
    tracking_object = clip.tracking.objects[0]
    tracking_object.keyframe_a, tracking_object.keyframe_b = 1, FRAME_COUNT
    area = bpy.context.window_manager.windows[0].screen.areas[0]
    area.type = "CLIP_EDITOR"
    area.spaces.active.clip = clip
    with bpy.context.temp_override(area=area):
        bpy.ops.clip.solve_camera()


@pytest.mark.parametrize("model", DISTORTION_PARAMETERS)
def test_solved_tracks_reproject_to_markers(tmp_path, model):
    clip, markers = create_tracked_clip(tmp_path, model)
    bpy.context.scene.splatsmith_capture.source = "CLIP"
    with pytest.raises(SplatsmithError, match="is not solved"):
        capture_sources.read_scene_capture(bpy.context)
    solve_clip(clip)
    capture = capture_sources.read_scene_capture(bpy.context).capture
    assert [photo.path.name for photo in capture.photos[:2]] == ["shot_0011.png", "shot_0012.png"]
    for photo, expected_pixels in zip(capture.photos, markers, strict=True):
        assert np.abs(project_with_distortion(photo, capture.points) - expected_pixels).max() < 0.02


def test_exported_clip_follows_camera_solver_transform(tmp_path):
    scene, (clip, _) = bpy.context.scene, create_tracked_clip(tmp_path, "DIVISION")
    solve_clip(clip)
    bpy.ops.object.camera_add(location=(1, 2, 3), rotation=(1, 0.2, 0.3))
    scene.camera = obj = bpy.context.object
    obj.scale = (2, 2, 2)
    obj.constraints.new("CAMERA_SOLVER")
    scene.splatsmith_capture.source, clip.frame_start = "CLIP", 10
    bpy.ops.splatsmith.export_capture(filepath=str(tmp_path / "out"))
    capture = captures.read_capture(tmp_path / "out")
    for frame, photo in enumerate(capture.photos, start=10):
        scene.frame_set(frame)
        np.testing.assert_allclose(photo.camera.center, obj.matrix_world.translation, atol=1e-4)
        pixels = OpenImageIO.ImageBuf(str(photo.path)).get_pixels()[..., 0]
        expected_pixel = photo.camera.project_points(capture.points)[0][0]
        assert np.linalg.norm(compute_centroid(pixels * (pixels > 0.02)) - expected_pixel) < 0.1
