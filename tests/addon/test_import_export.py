"""The import and export operators."""

import json
from importlib import import_module
from itertools import product
from operator import attrgetter

import bpy
import numpy as np
import pytest
from bl_ext.user_default.splatsmith.jobs import preview
from bl_ext.user_default.splatsmith.scene.splats import splat_data
from bl_ext.user_default.splatsmith.splatsmith import formats
from bl_ext.user_default.splatsmith.splatsmith.jobs import arrays
from bl_ext.user_default.splatsmith.splatsmith.jobs.directory import Job
from render_support import add_splat_object, configure_render_scene, render_srgb_frame
from splat_assertions import (
    assert_appearance_close,
    compute_appearance,
    concatenate_appearances,
    reorder_to_match,
)
from splat_objects import add_skewed_splat_object, get_evaluated_appearance
from synthetic_data import compute_psnr, create_random_gaussians

SOURCE = create_random_gaussians(300)
SUFFIXES = [".ply", ".compressed.ply", ".sog", ".spz", ".glb", ".gltf", ".splat"]
ops = bpy.ops.splatsmith


def export_and_reimport(path, **options):
    ops.export_splats(filepath=str(path), **options)
    for obj in list(bpy.data.objects):
        if obj.type != "CAMERA":
            bpy.data.objects.remove(obj)
    ops.import_splats(filepath=str(path))
    return bpy.context.object


def test_ply_import_is_upright_and_round_trip_is_lossless(tmp_path):
    formats.write_splats(tmp_path / "Küche 1.ply", SOURCE)
    ops.import_splats(filepath=str(tmp_path / "Küche 1.ply"))
    obj = bpy.context.object
    assert obj.name == "Küche 1"
    np.testing.assert_array_equal(splat_data.read_splats(obj.data).means, SOURCE.means)
    np.testing.assert_allclose(get_evaluated_appearance()[0][:, 2], -SOURCE.means[:, 1], atol=1e-6)
    ops.export_splats(filepath=str(tmp_path / "out.ply"))
    result = formats.read_splats(tmp_path / "out.ply")
    for attribute_name in ("means", "quats", "sh"):
        np.testing.assert_array_equal(
            getattr(result, attribute_name), getattr(SOURCE, attribute_name)
        )


def test_up_axis_can_be_overridden(tmp_path):
    add_splat_object(SOURCE)
    ops.export_splats(filepath=str(tmp_path / "a.ply"), up="Z")
    np.testing.assert_array_equal(formats.read_splats(tmp_path / "a.ply").means, SOURCE.means)
    ops.import_splats(filepath=str(tmp_path / "a.ply"), up="Z")
    np.testing.assert_array_equal(bpy.context.object.matrix_world, np.eye(4))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_round_trip_preserves_world_positions(tmp_path, suffix):
    add_splat_object(SOURCE)
    obj = export_and_reimport(tmp_path / f"a{suffix}")
    assert obj.name == "a"
    distances = np.linalg.norm(SOURCE.means[:, None] - get_evaluated_appearance()[0], axis=2)
    assert distances.min(axis=1).max() < 1e-3


def test_export_bakes_transform_and_appearance(tmp_path):
    configure_render_scene()
    appearance = add_skewed_splat_object(SOURCE).splatsmith_look
    appearance.tint, appearance.opacity, appearance.size = (1, 0.6, 0.8), 0.8, 1.2
    before = render_srgb_frame()
    assert before[..., 3].mean() > 0.05
    export_and_reimport(tmp_path / "a.ply")
    assert compute_psnr(render_srgb_frame(), before) > 45


def test_export_merges_instances_and_skips_hidden_or_unselected(tmp_path):
    first, second = (
        add_skewed_splat_object(SOURCE),
        add_splat_object(create_random_gaussians(50, 1, seed=1)),
    )
    add_splat_object(SOURCE).hide_set(True)
    collection = bpy.data.collections.new("Parts")
    collection.objects.link(second)
    instancer = bpy.data.objects.new("Copy", None)
    instancer.instance_type, instancer.instance_collection, instancer.location = (
        "COLLECTION",
        collection,
        (3, 0, 0),
    )
    bpy.context.collection.objects.link(instancer)
    splat_data.select_only(bpy.context, [first, instancer])
    low_degree_splats = splat_data.read_splats(second.data)
    expected = concatenate_appearances(
        compute_appearance(SOURCE, first.matrix_world),
        compute_appearance(low_degree_splats, instancer.matrix_basis),
    )
    ops.export_splats(filepath=str(tmp_path / "a.ply"), use_selection=True, up="Z")
    result = formats.read_splats(tmp_path / "a.ply")
    nearest_indices = np.linalg.norm(expected[0][:, None] - result.means, axis=2).argmin(axis=1)
    assert len(result) == 350
    assert_appearance_close(compute_appearance(result[nearest_indices]), expected)
    ops.export_splats(filepath=str(tmp_path / "a.ply"), degree=0)
    result = formats.read_splats(tmp_path / "a.ply")
    assert (len(result), result.sh_degree) == (400, 0)


def test_mixed_antialiasing_requires_override(tmp_path):
    add_splat_object(SOURCE).name = "Plain"
    add_splat_object(create_random_gaussians(9, antialiased=True)).name = "Smooth"
    with pytest.raises(RuntimeError, match="Smooth is antialiased and Plain is not"):
        ops.export_splats(filepath=str(tmp_path / "a.ply"))
    assert not list(tmp_path.iterdir())
    obj = export_and_reimport(tmp_path / "a.ply", antialiasing="ON")
    assert obj.data.use_splatsmith_antialiasing


def test_multi_file_import_skips_invalid_file(tmp_path):
    for name in ("a.ply", "b.spz"):
        formats.write_splats(tmp_path / name, SOURCE)
    (tmp_path / "c.ply").write_bytes((tmp_path / "a.ply").read_bytes()[:5000])
    with pytest.raises(RuntimeError, match=r"c\.ply is cut off"):
        ops.import_splats(filepath=str(tmp_path / "c.ply"))
    assert not bpy.data.objects
    assert not bpy.data.pointclouds
    names = [{"name": name} for name in ("a.ply", "c.ply", "b.spz")]
    ops.import_splats(directory=str(tmp_path), files=names)
    assert sorted(obj.name for obj in bpy.context.selected_objects) == ["a", "b"]


def test_streamed_export_generates_lod_levels(tmp_path):
    add_splat_object(SOURCE)
    settings, path = bpy.context.scene.splatsmith_prune, tmp_path / "web" / "lod-meta.json"
    settings.steps, settings.max_size, settings.device = 10, 32, "cpu"
    obj = export_and_reimport(path, levels=2)
    assert json.loads(path.read_text())["counts"] == [300, 150]
    assert obj.name == "web"
    assert (
        np.linalg.norm(SOURCE.means[:, None] - get_evaluated_appearance()[0], axis=2)
        .min(axis=1)
        .max()
        < 1e-3
    )


@pytest.mark.filterwarnings("error")
def test_paths_can_be_relative_to_blend_file(tmp_path):
    add_splat_object(SOURCE)
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "a.blend"))
    assert len(export_and_reimport("//a.ply").data.points) == len(SOURCE)
    assert (tmp_path / "a.ply").exists()


def test_missing_file_error_names_file(tmp_path):
    with pytest.raises(RuntimeError, match=r"missing\.ply cannot be used: no such file"):
        ops.import_seed_points(filepath=str(tmp_path / "missing.ply"))


def test_failed_export_preserves_existing_file(tmp_path):
    (tmp_path / "a.ply").write_text("old")
    with pytest.raises(RuntimeError, match="no visible splats"):
        ops.export_splats(filepath=str(tmp_path / "a.ply"))
    assert (tmp_path / "a.ply").read_text() == "old"


def test_plain_point_cloud_imports_as_seed_points(tmp_path):
    header = "ply\nformat ascii 1.0\nelement vertex 2\n"
    properties = "".join(f"property float {axis}\n" for axis in "xyz")
    (tmp_path / "scan.ply").write_text(f"{header}{properties}end_header\n0 0 0\n0 -2 0\n")
    with pytest.raises(RuntimeError, match="seed points"):
        ops.import_splats(filepath=str(tmp_path / "scan.ply"))
    ops.import_seed_points(filepath=str(tmp_path / "scan.ply"))
    obj = bpy.context.object
    assert not splat_data.is_splat_object(obj)
    assert tuple(obj.matrix_world @ obj.data.points[1].co) == pytest.approx((0, 0, 2), abs=1e-6)


@pytest.mark.parametrize("channels", [3, 4])
def test_webp_codecs_are_lossless_and_compatible(channels):
    package = "bl_ext.user_default.splatsmith.splatsmith.formats"
    codecs = [import_module(f"{package}.webp_{name}") for name in ("oiio", "imbuf")]
    texels = np.random.default_rng(0).integers(1, 256, (12, 20, channels), np.uint8)
    for writer, reader in product(codecs, codecs):
        np.testing.assert_array_equal(
            reader.decode_image(writer.encode_image(texels))[..., :channels], texels
        )


def test_versioning_sets_native_type_only_for_old_files(tmp_path):
    cloud = add_splat_object(SOURCE).data
    if not hasattr(cloud, "type"):
        pytest.skip("Blender 5.2 has no native splat type")
    cloud.type = cloud.bl_rna.properties["type"].enum_items[0].identifier
    assert cloud.type != "GAUSSIAN_SPLAT"
    current_path, old_path = tmp_path / "chosen.blend", tmp_path / "old.blend"
    bpy.ops.wm.save_as_mainfile(filepath=str(current_path), compress=False)
    content = current_path.read_bytes()
    old_path.write_bytes(
        content[:13] + b"0502" + content[17:]
    )  # The version field of the .blend header.
    bpy.ops.wm.open_mainfile(filepath=str(old_path))
    assert bpy.data.pointclouds[0].type == "GAUSSIAN_SPLAT"

    bpy.ops.wm.open_mainfile(filepath=str(current_path))
    with bpy.data.libraries.load(str(old_path)) as (_, data_to):
        data_to.objects = ["Splats"]
    assert data_to.objects[0].data.type == "GAUSSIAN_SPLAT"
    assert bpy.data.objects["Splats"].data.type != "GAUSSIAN_SPLAT"


@pytest.mark.skipif(bpy.app.version < (5, 3), reason="Blender 5.2 imports no splats")
@pytest.mark.parametrize(
    ("name", "importer", "tolerances"),
    [
        ("a.glb", "import_scene.gltf", 2e-5),
        ("a.gltf", "import_scene.gltf", 2e-5),
        ("a.spz", "wm.spz_import", (2e-4, 0.08, 0.002, 0.15)),
    ],
)
def test_builtin_importers_read_exports_upright(tmp_path, name, importer, tolerances):
    obj = add_splat_object(SOURCE)
    ops.export_splats(filepath=str(tmp_path / name))
    bpy.data.objects.remove(obj)
    attrgetter(importer)(bpy.ops)(filepath=str(tmp_path / name))
    result = splat_data.read_splats(bpy.data.objects[0].data)
    assert_appearance_close(
        compute_appearance(reorder_to_match(result, SOURCE)), compute_appearance(SOURCE), tolerances
    )


def test_export_skips_job_preview(tmp_path):
    job = Job.create_in_directory(tmp_path / "job", "train", "Half Done", {})
    arrays.save_preview(job.preview_path, create_random_gaussians(7))
    preview.LivePreview().load_preview(job, bpy.context.scene)
    add_splat_object(SOURCE)
    assert len(bpy.data.pointclouds) == 2
    ops.export_splats(filepath=str(tmp_path / "out.ply"))
    assert len(formats.read_splats(tmp_path / "out.ply")) == len(SOURCE)
