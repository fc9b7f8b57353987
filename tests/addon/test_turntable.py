import bpy
import numpy as np
import pytest
from bl_ext.user_default.splatsmith.scene.cameras import capture_sources, photo_poses
from mathutils import Matrix, Vector
from render_support import (
    add_splat_object,
    configure_render_scene,
    get_scene_camera,
    render_srgb_frame,
)
from synthetic_captures import write_capture
from synthetic_data import compute_psnr, create_random_gaussians

from splatsmith.core.cameras import Camera
from splatsmith.core.gaussians import Gaussians
from splatsmith.core.transforms import transform_gaussians


def compute_ndc_extents(points, frames):
    """Return the largest absolute NDC coordinate of `points` at each frame; 1 is the image edge."""
    extents = []
    for frame in frames:
        bpy.context.scene.frame_set(frame)
        camera = get_scene_camera()
        pixels, _ = camera.project_points(points)
        extents.append(np.abs(2 * pixels / (camera.width, camera.height) - 1).max())
    return np.array(extents)


@pytest.mark.parametrize(("size", "shape"), [((96, 54), (1, 1, 3)), ((54, 96), (4, 1, 1))])
def test_subject_fills_frame_and_outliers_are_ignored(size, shape):
    configure_render_scene(*size)
    matrix = Matrix.LocRotScale((30, -5, 2), None, shape)
    subject, outliers = create_random_gaussians(2000), create_random_gaussians(60, seed=1)
    outliers.means[:] *= 200
    outliers.means[0] = np.nan
    add_splat_object(Gaussians.concatenate_sets([subject, outliers]), matrix)
    bpy.ops.splatsmith.turntable(frames=24)
    extents = compute_ndc_extents(transform_gaussians(subject, matrix).means, range(1, 25))
    assert 0.85 < extents.max() < 1


def test_only_selected_splats_are_framed():
    configure_render_scene()
    source = create_random_gaussians(200)
    add_splat_object(source).select_set(True)
    add_splat_object(source, Matrix.Translation((50, 0, 0)))
    bpy.ops.splatsmith.turntable(frames=8)
    assert 0.8 < compute_ndc_extents(source.means, range(1, 9)).max() < 1


def test_loop_is_seamless():
    scene = configure_render_scene()
    scene.frame_start = 10
    add_splat_object(create_random_gaussians(100))
    bpy.ops.splatsmith.turntable(frames=6)
    assert scene.frame_end == 15
    positions, images = [], []
    for frame in range(10, 17):
        scene.frame_set(frame)
        positions.append(get_scene_camera().center)
        images.append(render_srgb_frame())
    steps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    np.testing.assert_allclose(steps, steps[0], rtol=1e-4)
    assert compute_psnr(images[0], images[-1]) > 60 > compute_psnr(images[0], images[-2])


def add_trained_capture(capture_directory, degrees, outward=False):
    """Import cameras at distance 3 from (0, 0, 1) and 30° elevation, with widespread splats."""
    azimuths = np.radians(degrees)
    eyes = np.column_stack([2.598 * np.cos(azimuths), 2.598 * np.sin(azimuths), 2.5 + 0 * azimuths])
    targets = 2 * eyes - (0, 0, 2.5) if outward else [(0, 0, 1)] * len(eyes)
    eye_target_pairs = zip(eyes, targets, strict=True)
    write_capture(
        capture_directory,
        cameras=[Camera.create_look_at(*pair, (0, 0, 1), 60, 64, 48) for pair in eye_target_pairs],
    )
    bpy.ops.splatsmith.import_capture(filepath=str(capture_directory), upright=False)
    floaters = create_random_gaussians(300)
    floaters.means[:] *= 40
    add_splat_object(floaters).parent = bpy.data.objects[capture_directory.name]


def read_loop_cameras(frame_count):
    """Return the cameras of frames 1 to `frame_count` + 1, asserting that the loop closes."""
    cameras = []
    for frame in range(1, frame_count + 2):
        bpy.context.scene.frame_set(frame)
        cameras.append(get_scene_camera())
    np.testing.assert_allclose(cameras[0].world_to_camera, cameras[-1].world_to_camera, atol=1e-4)
    return cameras


@pytest.mark.parametrize(("first_degrees", "last_degrees"), [(0, 340), (100, 220)])
def test_orbit_follows_photo_cameras(tmp_path, first_degrees, last_degrees):
    configure_render_scene()
    add_trained_capture(tmp_path, np.arange(first_degrees, last_degrees + 1, 20))
    bpy.ops.splatsmith.turntable(frames=24)
    cameras = read_loop_cameras(24)
    x, y, z = np.array([camera.center for camera in cameras]).T
    np.testing.assert_allclose([np.hypot(x, y), z], [[2.598] * 25, [2.5] * 25], atol=0.05)
    assert cameras[0].fy == pytest.approx(60, abs=0.1)
    degrees = np.degrees(np.arctan2(y, x)) % 360
    assert np.ptp(degrees) > 0.6 * (last_degrees - first_degrees)
    assert last_degrees == 340 or first_degrees < degrees.min() < degrees.max() < last_degrees

    bpy.ops.splatsmith.turntable(follow_photos=False)
    assert np.linalg.norm(get_scene_camera().center) > 30


def test_outward_facing_capture_rotates_about_fixed_position(tmp_path):
    configure_render_scene()
    add_trained_capture(tmp_path, np.arange(0, 360, 20), outward=True)
    bpy.ops.splatsmith.turntable(frames=4)
    cameras = read_loop_cameras(4)
    np.testing.assert_allclose([camera.center for camera in cameras], [(0, 0, 2.5)] * 5, atol=0.01)
    assert cameras[0].rotation[2] @ cameras[2].rotation[2] == pytest.approx(-1, abs=0.01)


def test_distant_viewport_is_aligned_to_central_photo(tmp_path):
    add_trained_capture(tmp_path, np.arange(100, 221, 20))
    photo_cameras = [
        photo.camera for photo in capture_sources.read_scene_capture(bpy.context).capture.photos
    ]
    areas = bpy.context.window_manager.windows[0].screen.areas
    view = next(area for area in areas if area.type == "VIEW_3D").spaces.active.region_3d
    photo_poses.align_viewports_to_cameras(bpy.context.scene, photo_cameras)
    eye = view.view_location + view.view_rotation @ Vector((0, 0, view.view_distance))
    np.testing.assert_allclose(
        [eye, view.view_location], [photo_cameras[3].center, (0, 0, 1)], atol=0.05
    )


def test_turntable_renders_to_video(tmp_path):
    render_settings = configure_render_scene().render
    add_splat_object(create_random_gaussians(100))
    bpy.ops.splatsmith.turntable(frames=4)
    render_settings.image_settings.media_type = "VIDEO"
    render_settings.filepath = str(tmp_path / "turn_")
    bpy.ops.render.render(animation=True)
    (video,) = tmp_path.iterdir()
    assert bpy.data.movieclips.load(str(video)).frame_duration == 4


def test_no_splats_raises_error_and_leaves_scene_unchanged():
    with pytest.raises(RuntimeError, match="no visible splats"):
        bpy.ops.splatsmith.turntable()
    assert not bpy.data.objects
    assert bpy.context.scene.render.engine != "SPLATSMITH"
