"""Invalid input raises an error that names the file, and a failed write preserves the old file."""

import gzip
import json
import re
import shutil
import struct
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic_data import create_random_gaussians

from splatsmith import formats
from splatsmith.core.errors import SplatsmithError
from splatsmith.formats import webp

FILENAMES = ["a.ply", "a.compressed.ply", "a.sog", "a.spz", "4.spz", "a.glb", "a.gltf", "a.splat"]
SOURCE = create_random_gaussians(300, 1)


@pytest.fixture(scope="module")
def valid_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("valid_files")
    for name in FILENAMES:
        formats.write_splats(
            directory / name, SOURCE, **({"version": 4} if name == "4.spz" else {})
        )
    return {name: (directory / name).read_bytes() for name in FILENAMES}


def assert_read_rejected(path, data=None, expected_message=""):
    if data is not None:
        path.write_bytes(data)
    with pytest.raises(
        SplatsmithError, match=rf"^{re.escape(path.name)} .*{expected_message}.*\.$"
    ):
        formats.read_splats(path)


@pytest.mark.parametrize("name", FILENAMES)
def test_empty_truncated_and_foreign_files_are_rejected(tmp_path, valid_files, name):
    path, data = tmp_path / name, valid_files[name]
    assert_read_rejected(path, b"", "empty")
    for size in (1, 3, 17, 101, len(data) // 2 | 1, len(data) - 5):
        assert_read_rejected(path, data[:size])
    for foreign_data in (b"<html>Not Found</html>          " * 8, bytes(3200), b"[]", b"{}"):
        assert_read_rejected(path, foreign_data)
    assert_read_rejected(path, np.random.default_rng(0).bytes(3200))
    for other_name in FILENAMES:
        if (
            formats.detect_format(other_name).reader_module
            != formats.detect_format(name).reader_module
        ):
            assert_read_rejected(
                path, valid_files[other_name][: len(valid_files[other_name]) // 32 * 32]
            )


@pytest.mark.parametrize("name", FILENAMES)
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(-1500, 2500), st.integers(0, 255)), min_size=1, max_size=4))
def test_mutated_bytes_give_finite_splats_or_a_user_error(
    tmp_path_factory, valid_files, name, mutations
):
    path, data = tmp_path_factory.getbasetemp() / name, bytearray(valid_files[name])
    for offset, value in mutations:
        data[offset] = value
    path.write_bytes(data)
    try:
        result = formats.read_splats(path)
    except SplatsmithError as error:
        assert str(error).startswith(name)
    else:
        assert result.compute_finite_mask().all()


def write_modified_sog(tmp_path, valid_files, modify_bundle):
    (tmp_path / "a.sog").write_bytes(valid_files["a.sog"])
    with zipfile.ZipFile(tmp_path / "a.sog") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    metadata = json.loads(files["meta.json"])
    modify_bundle(metadata, files)
    with zipfile.ZipFile(tmp_path / "a.sog", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in (files | {"meta.json": json.dumps(metadata)}).items():
            archive.writestr(name, data)
    return tmp_path / "a.sog"


@pytest.mark.parametrize("splat_count", [0, 20, 1000, 40_000_000, 4_000_000_000])
def test_incorrect_splat_count_is_rejected(tmp_path, valid_files, splat_count):
    for name in ("a.ply", "a.compressed.ply"):
        assert_read_rejected(
            tmp_path / name, valid_files[name].replace(b"vertex 300", b"vertex %d" % splat_count)
        )
    version_3_data, version_4_data = gzip.decompress(valid_files["a.spz"]), valid_files["4.spz"]
    assert_read_rejected(
        tmp_path / "a.spz",
        gzip.compress(version_3_data[:8] + struct.pack("<I", splat_count) + version_3_data[12:]),
    )
    assert_read_rejected(
        tmp_path / "4.spz",
        version_4_data[:8] + struct.pack("<I", splat_count) + version_4_data[12:],
    )
    if splat_count != 20:  # glTF may use only part of a buffer view, and SOG part of a texture.
        assert_read_rejected(
            tmp_path / "a.gltf",
            valid_files["a.gltf"].replace(b'"count": 300', b'"count": %d' % splat_count),
        )
        assert_read_rejected(
            write_modified_sog(
                tmp_path, valid_files, lambda metadata, _: metadata.update(count=splat_count)
            )
        )


def test_ascii_ply_with_missing_rows_is_rejected(tmp_path, valid_files):
    header = valid_files["a.ply"].split(b"end_header")[0].replace(b"binary_little_endian", b"ascii")
    assert_read_rejected(
        tmp_path / "a.ply",
        header + b"end_header\n" + b"0 " * 26 + b"\n",
        "less data than its header declares",
    )


def test_os_error_on_open_is_reported(tmp_path, valid_files):
    resource = pytest.importorskip("resource")
    (path := tmp_path / "a.ply").write_bytes(valid_files["a.ply"])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))  # Permissions do not apply to root.
    try:
        assert_read_rejected(path, expected_message="cannot be read: Too many open files")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_decompression_bombs_are_rejected(tmp_path, valid_files):
    header = b"NGSP" + struct.pack("<IIBBBB", 3, 2_000_000, 0, 12, 0, 0)
    assert_read_rejected(
        tmp_path / "a.spz",
        gzip.compress(header + bytes(40_000_000), 1),
        "maximum compression ratio",
    )
    oversized_member = {"quats.webp": bytes(22_000_000)}
    assert_read_rejected(
        write_modified_sog(tmp_path, valid_files, lambda _, files: files.update(oversized_member)),
        expected_message="exceeds the size limit",
    )
    oversized_texture = {"quats.webp": webp.encode_image(np.zeros((2100, 2100, 3), np.uint8))}
    assert_read_rejected(
        write_modified_sog(tmp_path, valid_files, lambda _, files: files.update(oversized_texture)),
        expected_message="exceeds the limit of .* pixels",
    )


@pytest.mark.parametrize("reference_type", ["relative", "absolute", "link"])
def test_reference_outside_the_directory_is_rejected(tmp_path, valid_files, reference_type):
    (tmp_path / "a.sog").write_bytes(valid_files["a.sog"])
    directory = tmp_path / "scene"
    shutil.unpack_archive(tmp_path / "a.sog", directory, "zip")
    outside_path = (directory / "quats.webp").rename(tmp_path / "outside.webp")
    name = {"relative": "../outside.webp", "absolute": str(outside_path), "link": "link.webp"}[
        reference_type
    ]
    if reference_type == "link":
        (directory / name).symlink_to(outside_path)
    metadata = json.loads((directory / "meta.json").read_text())
    metadata["quats"]["files"] = [name]
    gltf = json.loads(valid_files["a.gltf"])
    gltf["buffers"][0]["uri"] = name
    index = {"lodLevels": 1, "filenames": [name], "tree": {}}
    for file, content in (("meta.json", metadata), ("a.gltf", gltf), ("lod-meta.json", index)):
        assert_read_rejected(
            directory / file, json.dumps(content).encode(), "outside its directory"
        )


def test_gltf_with_unsupported_extension_or_node_cycle_is_rejected(tmp_path, valid_files):
    gltf = json.loads(valid_files["a.gltf"])
    with_extension = gltf | {"extensionsRequired": ["EXT_meshopt_compression"]}
    assert_read_rejected(
        tmp_path / "a.gltf", json.dumps(with_extension).encode(), "EXT_meshopt_compression"
    )
    with_cycle = gltf | {"nodes": [{"mesh": 0, "children": [0]}]}
    assert_read_rejected(tmp_path / "a.gltf", json.dumps(with_cycle).encode(), "two parents")


@pytest.mark.parametrize("name", [*FILENAMES, "lod-meta.json"])
def test_failed_write_preserves_the_existing_file(tmp_path, name):
    resource = pytest.importorskip("resource")
    formats.write_splats(tmp_path / name, SOURCE)
    original_files = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        with pytest.raises(SplatsmithError, match=f"{name} was not written"):
            formats.write_splats(tmp_path / name, create_random_gaussians(3000, 1))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert original_files == {
        path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")
    }


def test_check_output_path_rejects_invalid_paths(tmp_path):
    (tmp_path / "directory.ply").mkdir()
    (tmp_path / "in.ply").touch()
    for name, expected_message in (
        ("a.obj", "does not end like"),
        ("missing/a.ply", "no folder"),
        ("directory.ply", "is a directory"),
        ("meta.json", "read-only format"),
        ("directory.ply/../in.ply", "is the input"),
    ):
        with pytest.raises(SplatsmithError, match=expected_message):
            formats.check_output_path(tmp_path / name, tmp_path / "in.ply")
