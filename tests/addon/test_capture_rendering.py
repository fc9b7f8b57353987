import itertools

import bpy
import numpy as np
import OpenImageIO
import pytest
from bl_ext.user_default.splatsmith import jobs
from bl_ext.user_default.splatsmith.jobs import monitor
from bl_ext.user_default.splatsmith.scene.cameras import capture_sources
from bl_ext.user_default.splatsmith.scene.splats import splat_data
from bl_ext.user_default.splatsmith.splatsmith import captures
from job_support import wait_until
from synthetic_captures import write_image


@pytest.fixture
def scene():
    """A scene with an orange emissive sphere of radius 1 at (3, 0, 0)."""
    scene = bpy.context.scene
    scene.render.engine, scene.view_settings.view_transform = "CYCLES", "Standard"
    scene.cycles.samples, scene.cycles.use_denoising = 8, False
    bpy.ops.mesh.primitive_uv_sphere_add(location=(3, 0, 0))
    material = bpy.data.materials.new("Glow")
    emission = material.node_tree.nodes.new("ShaderNodeEmission")
    emission.inputs["Color"].default_value = (1, 0.2159, 0, 1)
    material.node_tree.links.new(
        emission.outputs[0], material.node_tree.nodes["Material Output"].inputs[0]
    )
    bpy.context.object.data.materials.append(material)
    return scene


@pytest.fixture
def export_capture(tmp_path):
    """A function that exports the capture, and returns it with the number of views rendered."""
    numbers = itertools.count()

    def export_capture():
        bpy.ops.splatsmith.export_capture(
            filepath=str(output_directory := tmp_path / str(next(numbers)))
        )
        rendered_count = jobs.get_visible_jobs(bpy.context.scene, "views")[
            -1
        ].monitor.status.summary["rendered"]
        return captures.read_capture(output_directory), rendered_count

    return export_capture


def read_straight_alpha_pixels(path):
    config = OpenImageIO.ImageSpec()
    config["oiio:UnassociatedAlpha"] = 1
    return OpenImageIO.ImageBuf(str(path), 0, 0, config).get_pixels("uint8")


def add_black_compositor(scene):
    tree = bpy.data.node_groups.new("Black", "CompositorNodeTree")
    tree.interface.new_socket("Image", in_out="OUTPUT", socket_type="NodeSocketColor")
    tree.nodes.new("NodeGroupOutput")
    if bpy.app.version < (5, 3):
        scene.compositing_node_group = tree
        return
    for name in ("First", "Second"):
        scene.compositor_effects.new(name).node_group = tree
    scene.compositor_effects[0].is_active = True


def test_views_have_straight_alpha_and_seeds_lie_on_surface(scene, export_capture):
    add_black_compositor(scene)
    bpy.ops.splatsmith.add_rig(count=3, size=40)
    before = len(bpy.data.objects), scene.render.film_transparent, scene.render.resolution_x
    capture, _ = export_capture()
    pixels = read_straight_alpha_pixels(capture.photos[0].path)
    edge = (pixels[..., 3] > 0) & (pixels[..., 3] < 255)
    assert edge.sum() > 50 and pixels[0, 0, 3] == 0
    assert np.abs(pixels[edge][:, :3] - np.array([255, 128, 0])).max() <= 1
    assert np.abs(np.linalg.norm(capture.points - (3, 0, 0), axis=1) - 1).max() < 0.06
    assert (
        len(capture.points) > 1000 and np.abs(capture.colors - np.array([255, 128, 0])).max() <= 1
    )
    assert before == (
        len(bpy.data.objects),
        scene.render.film_transparent,
        scene.render.resolution_x,
    )


def test_only_invalidated_views_are_rendered_again(scene, export_capture, tmp_path):
    tree = bpy.data.materials["Glow"].node_tree
    texture = tree.nodes.new("ShaderNodeTexImage")
    write_image(tmp_path / "skin.png", np.full((2, 2, 3), 50, np.uint8))
    texture.image = bpy.data.images.load(str(tmp_path / "skin.png"))
    tree.links.new(texture.outputs[0], tree.nodes["Emission"].inputs[0])
    bpy.ops.splatsmith.add_rig(count=3, size=24)
    assert export_capture()[1] == 3

    bpy.ops.object.select_all(action="INVERT")
    scene.splatsmith_train.steps = 7
    bpy.data.objects["Sphere View 001"].location.z += 0.1
    bpy.ops.object.camera_add()
    assert export_capture()[1] == 1

    write_image(tmp_path / "skin.png", np.full((2, 2, 3), 200, np.uint8))
    assert export_capture()[1] == 3
    bpy.data.meshes["Sphere"].vertices[0].co.x += 0.1
    assert export_capture()[1] == 3
    scene.view_settings.exposure = -1
    assert export_capture()[1] == 3

    scene.view_settings.exposure = 0
    texture.image.pixels = [0, 1, 0, 1] * 4  # Modified in memory and not saved.
    assert read_straight_alpha_pixels(export_capture()[0].photos[1].path)[12, 12].tolist() == [
        0,
        255,
        0,
        255,
    ]


def test_scene_to_splats_trains_and_reuses_cached_views(scene):
    scene.splatsmith_train.steps, scene.splatsmith_train.splats = 40, 300
    for _ in range(2):
        bpy.ops.splatsmith.scene_to_splats(count=6, size=32)
    result = splat_data.read_splats(bpy.context.object.data)
    assert np.median(np.linalg.norm(result.means - (3, 0, 0), axis=1)) == pytest.approx(1, abs=0.2)
    assert jobs.get_visible_jobs(scene, "views")[-1].monitor.status.summary == {
        "rendered": 0,
        "kept": 6,
    }
    assert len(bpy.data.cameras) == 6


def test_invisible_geometry_raises_error_and_leaves_scene_unchanged(scene):
    bpy.context.object.visible_camera = False
    with pytest.raises(RuntimeError, match="The cameras see nothing"):
        bpy.ops.splatsmith.scene_to_splats(count=2, size=16)
    assert len(bpy.data.objects) == 1 and scene.splatsmith_capture.source == "SCENE"


@pytest.mark.parametrize("shape", ["DOME", "SPHERE", "RINGS"])
def test_exterior_rig_frames_selection(scene, shape):
    bpy.ops.mesh.primitive_cube_add(location=(40, 5, 7))
    bpy.context.object.scale = (3, 1, 0.5)
    corners = np.array([*itertools.product((37, 43), (4, 6), (6.5, 7.5))])
    bpy.ops.splatsmith.add_rig(shape=shape, count=20)
    cameras = [
        view.camera for view in capture_sources.read_scene_capture(bpy.context).pending_views
    ]
    assert len(cameras) == 20 and all(camera.is_in_frustum(corners).all() for camera in cameras)
    assert max(np.ptp(camera.project_points(corners)[0], axis=0).max() for camera in cameras) > 700
    assert all(camera.center[2] > 7 for camera in cameras) == (shape == "DOME")


def test_interior_rig_is_inside_walls_and_outside_obstacles(scene):
    bpy.ops.mesh.primitive_cube_add(location=(3, 0, 0), scale=(4, 3, 1.5))
    bpy.ops.splatsmith.add_rig(shape="ROOM", count=60)
    cameras = [
        view.camera for view in capture_sources.read_scene_capture(bpy.context).pending_views
    ]
    centers = np.array([camera.center for camera in cameras]) - (3, 0, 0)
    assert len(cameras) == 60 and (np.abs(centers) < (4, 3, 1.5)).all()
    assert np.linalg.norm(centers, axis=1).min() > 1
    walls = np.concatenate([np.diag([4, 3, 1.5]), -np.diag([4, 3, 1.5])]) + np.array([3, 0, 0])
    assert sum(camera.is_in_frustum(walls) for camera in cameras).min() >= 3


def test_opaque_world_is_seeded_on_distant_sphere(scene, export_capture):
    bpy.ops.splatsmith.add_rig(count=3, size=24, cut_out=False)
    capture, _ = export_capture()
    distances = np.linalg.norm(capture.points - (3, 0, 0), axis=1)
    assert read_straight_alpha_pixels(capture.photos[0].path)[0, 0, 3] == 255
    assert (distances < 1.1).sum() > 500 and (distances > 5).sum() > 200
    assert not ((distances > 1.1) & (distances < 5)).any()


def test_cancel_stops_rendering_and_starts_no_training(scene, monkeypatch):
    monkeypatch.setattr(monitor, "should_block", lambda: False)
    bpy.ops.splatsmith.scene_to_splats(count=1000, size=64)
    (tracked_job,) = jobs.get_visible_jobs(scene, "views")

    def poll_and_check(condition):
        monitor.poll_jobs()
        return condition()

    wait_until(
        lambda: poll_and_check(
            lambda: "Rendering view" in tracked_job.monitor.status.progress_event.get("stage", "")
        )
    )
    bpy.ops.splatsmith.cancel_job(job=tracked_job.job.id)
    wait_until(lambda: poll_and_check(lambda: not tracked_job.monitor.is_running))
    assert tracked_job.monitor.status.state == "cancelled" and not jobs.get_visible_jobs(
        scene, "train"
    )
