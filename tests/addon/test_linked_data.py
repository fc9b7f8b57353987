"""Operators on splat objects that are linked, or are library overrides."""

import bpy
import pytest
from bl_ext.user_default.splatsmith.scene.splats import splat_data
from render_support import add_splat_object
from splat_objects import get_evaluated_appearance
from synthetic_data import create_random_gaussians

SOURCE = create_random_gaussians(300)
ops = bpy.ops.splatsmith


@pytest.fixture
def linked_collection(tmp_path):
    """A linked collection with a cropped splat object, in the scene."""
    collection = bpy.data.collections.new("Asset")
    splat_data.select_only(bpy.context, [add_splat_object(SOURCE)])
    ops.add_crop()
    for obj in bpy.data.objects:
        collection.objects.link(obj)
    bpy.data.libraries.write(path := str(tmp_path / "asset.blend"), {collection})
    bpy.ops.wm.read_homefile(use_empty=True)
    with bpy.data.libraries.load(path, link=True) as (_, data_to):
        data_to.collections = ["Asset"]
    bpy.context.scene.collection.children.link(data_to.collections[0])
    return data_to.collections[0]


@pytest.fixture
def override_object(linked_collection):
    """The selected library override of the linked collection's splat object."""
    scene_and_layer = bpy.context.scene, bpy.context.view_layer
    obj = linked_collection.override_hierarchy_create(
        *scene_and_layer, do_fully_editable=True
    ).objects["Splats"]
    splat_data.select_only(bpy.context, [obj])
    return obj


def assert_rejected(message_pattern, operator, **options):
    with pytest.raises(RuntimeError, match=message_pattern) as error:
        operator(**options)
    assert "Traceback" not in str(error.value)


def test_import_with_linked_active_collection_uses_scene_collection(linked_collection, tmp_path):
    scene, layer = bpy.context.scene, bpy.context.view_layer
    layer.active_layer_collection = layer.layer_collection.children[0]
    ops.export_splats(filepath=str(tmp_path / "a.ply"))
    ops.import_splats(filepath=str(tmp_path / "a.ply"))
    ops.import_seed_points(filepath=str(tmp_path / "a.ply"))
    assert len(scene.collection.objects) == 2


def test_linked_objects_reject_end_crop_and_set_size(linked_collection):
    splat_data.select_only(bpy.context, [linked_collection.objects["Splats"]])
    assert_rejected("part of a linked file", ops.end_crop)
    child = add_splat_object(SOURCE)
    child.parent = linked_collection.objects["Splats"]
    splat_data.select_only(bpy.context, [child])
    assert_rejected("would move along", ops.set_size)


def test_override_accepts_local_crop_and_keeps_library_crop(override_object):
    initial_count = len(get_evaluated_appearance()[0])
    assert_rejected("part of a linked file", ops.end_crop)
    ops.add_crop()
    bpy.context.object.scale = 0.3, 0.3, 0.3
    assert 0 < len(get_evaluated_appearance()[0]) < initial_count
    assert_rejected("Make it local", ops.end_crop, modifier="Crop.001", apply=True)
    ops.end_crop(modifier="Crop.001")
    assert len(get_evaluated_appearance()[0]) == initial_count


def test_data_override_rejects_edits(override_object):
    override_object.data = override_object.data.override_create()
    for operator in (ops.remove_floaters, ops.apply_transform):
        assert_rejected("keeps no changes", operator)
    splat_data.select_only(bpy.context, [override_object, add_splat_object(SOURCE)])
    assert_rejected("Make it local", ops.join)
