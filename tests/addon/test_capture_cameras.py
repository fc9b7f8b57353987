"""Exported and imported cameras project a marker to the pixel at which Blender renders it."""

from dataclasses import replace

import bpy
import numpy as np
import OpenImageIO
import pytest
from bl_ext.user_default.splatsmith.scene.cameras import capture_sources
from bl_ext.user_default.splatsmith.splatsmith import captures
from bl_ext.user_default.splatsmith.splatsmith.core.errors import SplatsmithError
from synthetic_captures import compute_centroid, write_capture, write_image
from synthetic_data import create_orbit_cameras

MARKER = np.array([[0.13, 0.2, -0.11]])


@pytest.fixture
def scene():
    scene = bpy.context.scene
    scene.render.engine, scene.render.film_transparent = "CYCLES", True
    scene.cycles.samples, scene.cycles.use_denoising = 32, False
    scene.cycles.use_adaptive_sampling, scene.cycles.max_bounces = False, 0
    scene.render.resolution_x, scene.render.resolution_y = 72, 48
    bpy.ops.mesh.primitive_uv_sphere_add(radius=0.06, location=MARKER[0])
    return scene


def add_camera(name="Camera", location=(0.2, -3, 0.4), **data):
    bpy.ops.object.camera_add(location=location, rotation=(1.45, 0.2, 0.05))
    obj = bpy.context.scene.camera = bpy.context.object
    obj.name = name
    for key, value in data.items():
        setattr(obj.data, key, value)
    return obj


def locate_marker(path):
    return compute_centroid(OpenImageIO.ImageBuf(str(path)).get_pixels()[..., 3])


def render_marker_position(scene, tmp_path):
    scene.render.filepath = str(tmp_path / "blender.png")
    bpy.ops.render.render(write_still=True)
    return locate_marker(scene.render.filepath)


def assert_projects_to(camera, expected_pixel, point=MARKER):
    assert np.linalg.norm(camera.project_points(point)[0][0] - expected_pixel) < 0.1


def assert_round_trip(scene, tmp_path, marker_pixels):
    """Export and import the cameras; `marker_pixels` are Blender's, ordered by camera name."""
    bpy.ops.splatsmith.export_capture(filepath=str(tmp_path / "out"))
    for photo, expected_pixel in zip(
        captures.read_capture(tmp_path / "out").photos, marker_pixels, strict=True
    ):
        assert_projects_to(photo.camera, expected_pixel)
        assert_projects_to(photo.camera, locate_marker(photo.path))
    scene.timeline_markers.clear()
    bpy.ops.splatsmith.import_capture(filepath=str(tmp_path / "out"))
    imported = sorted(capture_sources.get_camera_objects(bpy.context), key=lambda obj: obj.name)
    for obj, expected_pixel in zip(imported, marker_pixels, strict=True):
        bpy.context.view_layer.objects.active = obj
        bpy.ops.splatsmith.look_through()
        assert np.linalg.norm(render_marker_position(scene, tmp_path) - expected_pixel) < 0.1


@pytest.mark.parametrize(
    "resolution",
    [(72, 48, 100, 1, 1), (97, 145, 50, 1, 1), (60, 48, 100, 1, 1.5), (48, 60, 100, 2, 1)],
)
def test_sensor_fit_shift_and_pixel_aspect_round_trip(scene, tmp_path, resolution):
    names = (
        "resolution_x",
        "resolution_y",
        "resolution_percentage",
        "pixel_aspect_x",
        "pixel_aspect_y",
    )
    for name, value in zip(names, resolution, strict=True):
        setattr(scene.render, name, value)
    marker_pixels = []
    for fit in ("AUTO", "HORIZONTAL", "VERTICAL"):
        add_camera(fit, sensor_fit=fit, shift_x=0.07, shift_y=-0.05, lens=45).scale = (2, 3, 1)
        marker_pixels.append(render_marker_position(scene, tmp_path))
    assert_round_trip(scene, tmp_path, marker_pixels)


def test_constraints_zoom_and_marker_switches_round_trip(scene, tmp_path):
    bpy.ops.curve.primitive_bezier_circle_add(radius=3)
    path = bpy.context.object
    for frame in (1, 5):
        path.data.eval_time = frame * 10
        path.data.keyframe_insert("eval_time", frame=frame)
    moving, fixed = add_camera("Flying", (0, 0, 0.5)), add_camera("Fixed")
    moving.constraints.new("FOLLOW_PATH").target = path
    moving.constraints.new("TRACK_TO").target = path
    for frame in (1, 5):
        moving.data.lens = 30 + 8 * frame
        moving.data.keyframe_insert("lens", frame=frame)
    scene.timeline_markers.new("a", frame=2).camera = moving
    scene.timeline_markers.new("b", frame=4).camera = fixed
    scene.frame_end, scene.splatsmith_capture.source = 6, "ANIMATION"
    marker_pixels = []
    for frame in (1, 2, 3, 4):  # The camera is static from frame 4.
        scene.frame_set(frame)
        marker_pixels.append(render_marker_position(scene, tmp_path))
    moving.data.lens = 11  # Not keyframed, so a frame change would discard it.
    assert len(capture_sources.read_scene_capture(bpy.context).pending_views) == 4
    assert (scene.frame_current, moving.data.lens, len(bpy.data.scenes)) == (4, 11, 1)
    assert_round_trip(scene, tmp_path, marker_pixels)


def test_rig_resolution_overrides_scene_resolution(scene, tmp_path):
    bpy.ops.splatsmith.add_rig(count=2, size=40)
    bpy.data.objects["Sphere Rig"].scale = (4, 4, 4)
    bpy.data.objects["Sphere Rig"].location.z += 0.03
    marker_pixels = []
    for obj in capture_sources.get_camera_objects(bpy.context):
        bpy.context.view_layer.objects.active = obj
        bpy.ops.splatsmith.look_through()
        marker_pixels.append(render_marker_position(scene, tmp_path))
    scene.render.resolution_x = 300
    assert_round_trip(scene, tmp_path, marker_pixels)


def test_imported_camera_renders_marker_at_projected_position(scene, tmp_path):
    camera = replace(create_orbit_cameras(3)[0], fx=95, fy=80, cx=25.25, cy=30.5)
    write_capture(tmp_path, cameras=[camera])
    bpy.ops.splatsmith.import_capture(filepath=str(tmp_path))
    assert_projects_to(camera, render_marker_position(scene, tmp_path))


def test_unsupported_cameras_are_reported_with_reason(scene):
    add_camera("Flat", type="ORTHO")
    add_camera("Round", type="PANO")
    add_camera("Mirror").scale.x = -1
    with pytest.raises(SplatsmithError, match="No camera can be used: Flat is orthographic"):
        capture_sources.read_scene_capture(bpy.context)
    add_camera("Good")
    add_camera("Off").hide_render = True
    scene_capture = capture_sources.read_scene_capture(bpy.context)
    assert [view.name for view in scene_capture.pending_views] == ["Good"]
    notices = " ".join(scene_capture.capture.notices)
    assert "Round is panoramic" in notices and "Mirror is mirrored" in notices
    scene.splatsmith_capture.source = "SELECTED"
    with pytest.raises(SplatsmithError, match="No cameras are selected"):
        capture_sources.read_scene_capture(bpy.context)


@pytest.mark.parametrize(
    ("method", "fx", "fy"), [("FIT", 75, 75), ("CROP", 50, 50), ("STRETCH", 50, 75)]
)
def test_background_frame_method_determines_intrinsics(scene, tmp_path, method, fx, fy):
    write_image(tmp_path / "square.png", np.zeros((36, 36, 3), np.uint8))
    background = add_camera().data.background_images.new()
    background.image, background.frame_method = (
        bpy.data.images.load(str(tmp_path / "square.png")),
        method,
    )
    background.image.pack()
    (tmp_path / "square.png").unlink()
    (photo,) = capture_sources.read_scene_capture(bpy.context).capture.photos
    assert list(vars(photo.camera).values())[1:] == pytest.approx([fx, fy, 18, 18, 36, 36])
