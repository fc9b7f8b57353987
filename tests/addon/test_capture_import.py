import bpy
import numpy as np
import pytest
from bl_ext.user_default.splatsmith.scene.cameras import capture_sources
from bl_ext.user_default.splatsmith.scene.splats import splat_data
from mathutils import Matrix
from synthetic_captures import write_capture, write_image, write_text_model
from synthetic_data import create_orbit_cameras, create_random_gaussians

from splatsmith.captures import poses

POINTS = np.random.default_rng(0).uniform(-0.4, 0.4, (30, 3))


def import_and_read_capture(path, **options):
    bpy.ops.splatsmith.import_capture(filepath=str(path), **options)
    return capture_sources.read_scene_capture(bpy.context).capture


def assert_projections_match(capture, cameras, points=POINTS):
    for photo, camera in zip(capture.photos, cameras, strict=True):
        actual = photo.camera.project_points(capture.points)[0]
        expected = camera.project_points(points)[0]
        np.testing.assert_allclose(actual, expected, atol=0.01)


def test_capture_round_trips_without_loading_pixels(tmp_path):
    cameras = write_capture(tmp_path, points=POINTS)
    names = [f"photo{index}.png" for index in range(8)]
    write_text_model(tmp_path / "sparse/0", cameras, names, POINTS, ("OPENCV", (0.1, 0, 0, 0.01)))
    write_image(mask := tmp_path / "masks/photo0.png", np.zeros((48, 64, 3), np.uint8))
    capture = import_and_read_capture(tmp_path)
    assert_projections_match(capture, cameras)
    np.testing.assert_allclose(capture.points, POINTS, atol=1e-6)
    assert capture.colors.tolist() == [[200, 100, index + 1] for index in range(30)]
    first = capture.photos[0]
    assert (first.path, first.mask) == (tmp_path / "images/photo0.png", mask)
    assert first.lens.params == (0.1, 0, 0, 0.01)
    assert len(bpy.data.images) == 8 and not any(image.has_data for image in bpy.data.images)


def test_edits_to_hidden_cameras_are_read(tmp_path):
    cameras = write_capture(tmp_path, points=POINTS)
    import_and_read_capture(tmp_path)
    bpy.data.objects.remove(bpy.data.objects["photo0.png"])
    bpy.data.objects["photo1.png"].hide_render = True
    bpy.data.collections[tmp_path.name].hide_viewport = True
    matrix = Matrix.LocRotScale((1, 2, 3), Matrix.Rotation(1, 3, "X"), (2, 2, 2))
    bpy.data.objects[tmp_path.name].matrix_basis = matrix
    capture = capture_sources.read_scene_capture(bpy.context).capture
    assert_projections_match(capture, cameras[2:])
    np.testing.assert_allclose(
        capture.points.mean(axis=0), np.array(matrix)[:3] @ [*POINTS.mean(axis=0), 1], atol=1e-5
    )
    bpy.data.objects["photo2.png"].data.lens *= 2
    capture = capture_sources.read_scene_capture(bpy.context).capture
    assert capture.photos[0].camera.fx == pytest.approx(2 * cameras[2].fx)


def test_tilted_georeferenced_capture_is_upright_and_recentered(tmp_path):
    georeference = poses.compute_shortest_rotation(np.array([0.0, 0, 1]), np.array([0.6, -0.8, 0]))
    georeference[:3, 3] = (4e5, 5.6e6, 300)
    cameras = [poses.transform_camera(camera, georeference) for camera in create_orbit_cameras(8)]
    points = POINTS @ georeference[:3, :3].T + georeference[:3, 3]
    write_capture(tmp_path, cameras=cameras, points=points)
    capture = import_and_read_capture(tmp_path)
    assert_projections_match(capture, cameras, points)
    assert np.abs(capture.points).max() < 3
    assert max(abs(photo.camera.rotation[0, 2]) for photo in capture.photos) < 0.01
    assert list(bpy.data.objects[tmp_path.name]["splatsmith_offset"]) == pytest.approx(
        georeference[:3, 3], abs=2
    )


def test_second_capture_uses_only_its_own_points(tmp_path):
    write_capture(tmp_path / "a", points=POINTS)
    write_capture(tmp_path / "b", points=())
    import_and_read_capture(tmp_path / "a")
    capture = import_and_read_capture(tmp_path / "b")
    assert (len(capture.photos), len(capture.points), capture.name) == (8, 0, "b")


def test_missing_photos_keep_cameras_and_are_not_rendered(tmp_path):
    write_capture(tmp_path)
    (tmp_path / "images/photo3.png").unlink()
    capture = import_and_read_capture(tmp_path)
    assert (
        len(bpy.data.cameras) == 8
        and not capture_sources.read_scene_capture(bpy.context).pending_views
    )
    assert capture.notices == ("1 of 8 photos are missing and left out: photo3.png.",)


def test_invalid_capture_leaves_scene_unchanged(tmp_path):
    with pytest.raises(RuntimeError, match="No cameras were found"):
        import_and_read_capture(tmp_path)
    assert not bpy.data.objects and not bpy.data.collections


def test_seed_modes_read_mesh_splats_or_no_points(tmp_path):
    write_capture(tmp_path, points=POINTS)
    import_and_read_capture(tmp_path)
    scene = bpy.context.scene
    settings = scene.splatsmith_capture
    bpy.ops.mesh.primitive_cube_add(location=(5, 0, 0))
    color_attribute = bpy.context.object.data.color_attributes.new("Paint", "BYTE_COLOR", "CORNER")
    color_attribute.data.foreach_set("color_srgb", [1, 0.4, 0, 1] * 24)
    settings.seeds, settings.seed_object = "OBJECT", bpy.context.object
    capture = capture_sources.read_scene_capture(bpy.context).capture
    assert capture.colors.tolist() == [[255, 102, 0]] * 8
    assert capture.points.mean(axis=0) == pytest.approx((5, 0, 0))
    assert capture_sources.read_initial_splats(scene) is None

    source = create_random_gaussians(20)
    settings.seed_object = splat_data.add_splat_object(scene.collection, "Old", source)
    settings.seed_object.location.z = 2
    np.testing.assert_allclose(
        capture_sources.read_initial_splats(scene).means - source.means, [(0, 0, 2)] * 20, atol=1e-6
    )

    settings.seeds = "RANDOM"
    assert not len(capture_sources.read_scene_capture(bpy.context).capture.points)
