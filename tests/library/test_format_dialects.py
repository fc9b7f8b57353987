"""The format variants that other tools write."""

import base64
import gzip
import json
import os
import shutil
import struct
import subprocess
import zipfile

import numpy as np
import plyfile
import pytest
from PIL import Image
from splat_assertions import (
    SAMPLES_DIRECTORY,
    assert_appearance_close,
    compute_appearance,
    create_skewed_transform,
    needs_samples,
    reorder_to_match,
)
from synthetic_data import create_random_gaussians

from splatsmith import formats
from splatsmith.core import axes, harmonics
from splatsmith.core.errors import SplatsmithError
from splatsmith.core.transforms import transform_gaussians
from splatsmith.formats import webp
from splatsmith.formats.file_contents import PlainPointCloudError

SOURCE = create_random_gaussians(30, 2)
SPLAT_TRANSFORM = os.environ.get("SPLAT_TRANSFORM") or shutil.which("splat-transform")
needs_splat_transform = pytest.mark.skipif(
    not SPLAT_TRANSFORM, reason="splat-transform is not installed"
)


def build_ply_columns(splats=SOURCE):
    sh_rest = splats.sh[:, 1:].transpose(0, 2, 1).reshape(len(splats), -1)
    groups = {"f_dc": splats.sh[:, 0], "f_rest": sh_rest, "scale": np.log(splats.scales)}
    columns = dict(zip("xyz", splats.means.T, strict=True))
    for name, values in (groups | {"rot": splats.quats}).items():
        columns |= {f"{name}_{index}": column for index, column in enumerate(values.T)}
    return columns | {"opacity": np.log(splats.opacities / (1 - splats.opacities))}


def write_ply(directory, columns, *extra_elements, **options):
    rows = np.rec.fromarrays(list(columns.values()), names=list(columns))
    elements = [plyfile.PlyElement.describe(rows, "vertex"), *extra_elements]
    plyfile.PlyData(elements, **options).write(directory / "a.ply")
    return directory / "a.ply"


@pytest.mark.parametrize("options", [{}, {"text": True}, {"byte_order": ">"}])
@pytest.mark.parametrize("mixed_dtypes", [False, True])
def test_ply_accepts_any_property_order_dtype_and_encoding(tmp_path, options, mixed_dtypes):
    columns = list(build_ply_columns().items())
    np.random.default_rng(1).shuffle(order := np.arange(len(columns)))
    shuffled = {
        columns[index][0]: columns[index][1].astype(float if mixed_dtypes and index % 3 else "f4")
        for index in order
    }
    shuffled["label"] = np.arange(30, dtype="u1" if mixed_dtypes else "f4")
    faces = np.array([([0, 1, 2],)], [("vertex_indices", "i4", 3)])
    path = write_ply(tmp_path, shuffled, plyfile.PlyElement.describe(faces, "face"), **options)
    assert_appearance_close(
        compute_appearance(formats.read_splats(path)), compute_appearance(SOURCE)
    )


@pytest.mark.parametrize("text", [False, True])
def test_ply_accepts_crlf_blank_lines_and_non_ascii_comments(tmp_path, text):
    path = write_ply(tmp_path, build_ply_columns(), text=text)
    header, body = path.read_bytes().split(b"end_header\n")
    header = header.replace(b"element", "comment café\n\nelement".encode()) + b"end_header \n"
    body = body.replace(b"\n", b"\r\n\r\n") if text else body
    (tmp_path / "B.PLY").write_bytes(header.replace(b"\n", b"\r\n") + body)
    assert_appearance_close(
        compute_appearance(formats.read_splats(tmp_path / "B.PLY")), compute_appearance(SOURCE)
    )


@pytest.mark.parametrize(
    ("comments", "antialiased"),
    [
        (["SplatRenderMode: mip"], True),
        (["Postshot v1.1", "postshot.anti_aliasing=1"], True),
        (["postshot.anti_aliasing=1", "SplatRenderMode: default"], False),
        ([], False),
    ],
)
def test_ply_comments_set_the_antialiased_flag(tmp_path, comments, antialiased):
    assert (
        formats.read_splats(write_ply(tmp_path, build_ply_columns(), comments=comments)).antialiased
        == antialiased
    )


def test_ply_with_two_scales_is_read_as_2dgs_disks(tmp_path):
    columns = build_ply_columns()
    del columns["scale_2"]
    scales = formats.read_splats(write_ply(tmp_path, columns)).scales
    np.testing.assert_allclose(scales[:, :2], SOURCE.scales[:, :2], rtol=1e-6)
    assert (scales[:, 2] < 1e-3 * scales[:, 0]).all()


def test_ply_infinite_logits_and_linear_opacities_are_clamped(tmp_path):
    columns = build_ply_columns()
    columns["opacity"][:2] = np.inf, -np.inf
    assert formats.read_splats(write_ply(tmp_path, columns)).opacities[:2].tolist() == [1, 0]
    columns["opacity_linear"] = np.float32([1.5] + [0.25] * 29)
    contents = formats.load_contents(write_ply(tmp_path, columns))
    assert contents.merge_parts().opacities[:2].tolist() == [1, 0.25]
    assert "above 1" in contents.notices[0]


def test_ply_accepts_uint8_colors_and_truncates_sh_degree_4(tmp_path):
    columns = {
        key: column for key, column in build_ply_columns().items() if not key.startswith("f_")
    }
    columns |= {name: np.full(30, 51, "u1") for name in ("red", "green", "blue")}
    columns |= {f"f_rest_{index}": np.full(30, index, "f4") for index in range(72)}
    sh = formats.read_splats(write_ply(tmp_path, columns)).sh
    np.testing.assert_allclose(harmonics.convert_sh_dc_to_rgb(sh[:, 0]), 0.2, rtol=1e-6)
    assert sh[0, [1, 15]].tolist() == [[0, 24, 48], [14, 38, 62]]


@pytest.mark.parametrize("property_name", ["opacity", "opacity_linear"])
@pytest.mark.parametrize(("dtype", "code_factor"), [("u1", 1), ("u2", 257)])
def test_ply_unsigned_opacity_is_normalized(tmp_path, property_name, dtype, code_factor):
    codes = np.array([0, 13, 128, 255])
    columns = build_ply_columns(SOURCE[:4]) | {property_name: (codes * code_factor).astype(dtype)}
    opacities = formats.read_splats(write_ply(tmp_path, columns)).opacities
    np.testing.assert_allclose(opacities, codes / 255, rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "max_value"),
    [("f4", 1), ("f4", 255), ("f8", 255), ("i4", 255), ("u2", 255), ("u2", 65535)],
)
def test_ply_color_range_is_inferred_from_the_values(tmp_path, dtype, max_value):
    expected = np.random.default_rng(0).random((30, 3))
    expected[0] = 6 if max_value == 1 else 1  # An overexposed splat must not change the range.
    columns = {
        key: column for key, column in build_ply_columns().items() if not key.startswith("f_")
    }
    columns |= zip(("red", "green", "blue"), (expected.T * max_value).astype(dtype), strict=True)
    contents = formats.load_contents(write_ply(tmp_path, columns))
    actual = harmonics.convert_sh_dc_to_rgb(contents.merge_parts().sh[:, 0])
    np.testing.assert_allclose(actual, expected, atol=1 / 255)
    assert len(contents.notices) == (dtype.startswith("f") and max_value == 255)


def test_ply_filter_3d_is_baked_into_scales_and_opacities(tmp_path):
    columns = build_ply_columns(SOURCE[:2]) | {"filter_3D": np.float32([0.04, 0])}
    columns |= {f"scale_{axis}": np.full(2, np.log(0.03), "f4") for axis in range(3)}
    actual = formats.read_splats(write_ply(tmp_path, columns))
    np.testing.assert_allclose(actual.scales, [[0.05] * 3, [0.03] * 3], rtol=1e-5)
    np.testing.assert_allclose(actual.opacities, SOURCE.opacities[:2] * (0.6**3, 1), rtol=1e-5)


def test_ply_georeferenced_float64_positions_are_recentered(tmp_path):
    columns = build_ply_columns()
    columns |= {axis: columns[axis].astype(float) + 5e6 for axis in "xyz"}
    contents = formats.load_contents(write_ply(tmp_path, columns))
    assert contents.offset == (5e6, 5e6, 5e6)
    assert_appearance_close(compute_appearance(contents.merge_parts()), compute_appearance(SOURCE))


def test_plain_point_cloud_error_suggests_seed_points(tmp_path):
    with pytest.raises(PlainPointCloudError, match=r"a\.ply is a plain point cloud.*seed points"):
        formats.read_splats(write_ply(tmp_path, dict(zip("xyz", SOURCE.means.T, strict=True))))


def test_compressed_ply_is_detected_by_its_header(tmp_path):
    formats.write_splats(tmp_path / "a.compressed.ply", SOURCE)
    path = (tmp_path / "a.compressed.ply").rename(tmp_path / "a.ply")
    assert formats.load_contents(path).format_variant == "compressed PLY"


def write_unbundled_sog(directory):
    """Write `SOURCE` to `directory` as a.sog and as unbundled files, and return the metadata."""
    formats.write_splats(directory / "a.sog", SOURCE)
    with zipfile.ZipFile(directory / "a.sog") as archive:
        archive.extractall(directory)
    return json.loads((directory / "meta.json").read_text())


def assert_unbundled_sog_matches_bundle(directory):
    actual, expected = map(formats.read_splats, (directory / "meta.json", directory / "a.sog"))
    assert_appearance_close(compute_appearance(actual), compute_appearance(expected), 0)


@pytest.mark.parametrize("edge_length", [8, 1100])
def test_sog_trailing_pixels_are_ignored(tmp_path, edge_length):
    write_unbundled_sog(tmp_path)
    for path in set(tmp_path.glob("*.webp")) - {tmp_path / "shN_centroids.webp"}:
        texels = np.full((edge_length**2, 4), 255, np.uint8)
        texels[:30] = webp.decode_image(path.read_bytes(), 64).reshape(-1, 4)[:30]
        texels[30:64] = np.random.default_rng(0).integers(256, size=(34, 4))
        path.write_bytes(webp.encode_image(texels.reshape(edge_length, edge_length, 4)))
    assert_unbundled_sog_matches_bundle(tmp_path)


def test_sog_accepts_png_textures(tmp_path):
    metadata = write_unbundled_sog(tmp_path)
    for path in list(tmp_path.glob("*.webp")):
        Image.open(path).save(path.with_suffix(".png"))
        path.unlink()
    (tmp_path / "meta.json").write_text(json.dumps(metadata).replace(".webp", ".png"))
    assert_unbundled_sog_matches_bundle(tmp_path)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
def test_png_color_types_decode_to_unassociated_rgba(tmp_path, mode):
    texels = np.random.default_rng(0).integers(256, size=(6, 10, 4), dtype=np.uint8)
    image = Image.fromarray(texels).convert(mode)
    image.save(tmp_path / "a.png")
    actual = webp.decode_image((tmp_path / "a.png").read_bytes(), 60)
    np.testing.assert_array_equal(actual, image.convert("RGBA"))


@pytest.mark.parametrize("name", ["meta.json", "lod-meta.json"])
def test_sog_3_reports_each_kind_of_dropped_data(tmp_path, name):
    metadata = write_unbundled_sog(tmp_path)
    fields = [{"name": "segment_id", "type": "u8"}]
    metadata.update(version=3, extras={"rig": 4}, blind=[{"files": ["sh0.webp"], "fields": fields}])
    metadata["shN"]["count"] = 70_000
    (tmp_path / "meta.json").write_text(json.dumps(metadata))
    tree = {"lods": {"0": {"file": 0, "offset": 0, "count": 30}}}
    index = {"lodLevels": 1, "filenames": ["meta.json"], "tree": tree}
    (tmp_path / "lod-meta.json").write_text(json.dumps(index))
    notices = formats.load_contents(tmp_path / name).notices
    expected_phrases = ("blind data (segment_id)", "extras", "70,000 entries", "above 1")
    for notice, expected_phrase in zip(notices, expected_phrases, strict=True):
        assert expected_phrase in notice


def test_sog_codebook_accepts_a_leading_null(tmp_path):
    metadata = write_unbundled_sog(tmp_path)
    metadata["scales"]["codebook"][0] = None
    (tmp_path / "meta.json").write_text(json.dumps(metadata))
    second_scale = np.exp(metadata["scales"]["codebook"][1])
    expected = np.maximum(formats.read_splats(tmp_path / "a.sog").scales, second_scale)
    np.testing.assert_allclose(formats.read_splats(tmp_path).scales, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("coordinate_system", "signed_axes"),  # The file's axes (from 1) that point right, up and back.
    [
        (0, (1, 2, 3)),
        (6, (1, -2, -3)),
        (7, (-1, 2, -3)),
        (9, (-1, -3, -2)),
        (10, (1, -3, -2)),
        (11, (-1, 3, -2)),
        (12, (1, 3, -2)),
        (13, (-1, -3, 2)),
        (14, (1, -3, 2)),
        (15, (-1, 3, 2)),
        (16, (1, 3, 2)),
    ],
)
def test_spz_coordinate_system_extension_is_applied(tmp_path, coordinate_system, signed_axes):
    matrix = np.eye(4)
    matrix[:3, :3] = np.eye(3)[np.abs(signed_axes) - 1] * np.sign(signed_axes)[:, None]
    formats.write_splats(tmp_path / "a.spz", SOURCE)
    data = bytearray(gzip.decompress((tmp_path / "a.spz").read_bytes()))
    data[14] |= 2
    # Two extension records: one of an unknown type, and one that declares the axes.
    data += struct.pack("<6I", 0x12345678, 4, 0, 0xADBE0003, 4, coordinate_system)
    (tmp_path / "b.spz").write_bytes(gzip.compress(data))
    expected = compute_appearance(formats.read_splats(tmp_path / "a.spz"), matrix)
    assert_appearance_close(compute_appearance(formats.read_splats(tmp_path / "b.spz")), expected)


def test_gltf_accepts_nested_instances_and_an_external_buffer(tmp_path):
    path = tmp_path / "a.gltf"
    formats.write_splats(path, SOURCE)
    gltf = json.loads(path.read_text())
    (tmp_path / "my data.bin").write_bytes(
        base64.b64decode(gltf["buffers"][0]["uri"].split(",")[1])
    )
    gltf["buffers"][0]["uri"] = "my%20data.bin"
    child = {"mesh": 0, "translation": [1, 2, 3], "rotation": [0, 0, 1, 0], "scale": [2, 2, 2]}
    gltf["nodes"] = [
        {"mesh": 0, "matrix": create_skewed_transform().T.ravel().tolist(), "children": [1]},
        child,
    ]
    path.write_text(json.dumps(gltf), encoding="utf-8-sig")
    child_matrix = np.diag([-2.0, -2, 2, 1])
    child_matrix[:3, 3] = 1, 2, 3
    result = formats.read_splats(path)
    assert_appearance_close(
        compute_appearance(result[:30]), compute_appearance(SOURCE, create_skewed_transform())
    )
    assert_appearance_close(
        compute_appearance(result[30:]),
        compute_appearance(SOURCE, create_skewed_transform() @ child_matrix),
    )


def test_gltf_nested_extension_is_ignored_unless_it_is_required(tmp_path):
    path = tmp_path / "a.gltf"
    formats.write_splats(path, SOURCE)
    gltf = json.loads(path.read_text())
    gltf["meshes"][0]["primitives"][0]["extensions"]["KHR_gaussian_splatting"].update(
        kernel="box", extensions={"EXT_box_kernel": {}}
    )
    path.write_text(json.dumps(gltf))
    contents = formats.load_contents(path)
    assert_appearance_close(compute_appearance(contents.merge_parts()), compute_appearance(SOURCE))
    assert "EXT_box_kernel, which was ignored" in contents.notices[0]
    assert "kernel box, which was read as ellipse" in contents.notices[1]
    accessors_without_data = [{"count": 30}] * len(gltf["accessors"])
    for fields in (
        {"extensionsRequired": ["EXT_box_kernel"]},
        {"accessors": accessors_without_data},
    ):
        path.write_text(json.dumps(gltf | fields))
        with pytest.raises(SplatsmithError, match="unsupported extension EXT_box_kernel"):
            formats.read_splats(path)


UNSUPPORTED_SAMPLE_EXTENSIONS = {
    "cesium_spz_basic.glb": "KHR_gaussian_splatting_compression_spz_2",
}
SAMPLE_PATHS = [path for path in sorted(SAMPLES_DIRECTORY.rglob("*.*")) if path.suffix != ".webp"]


def read_with_splat_transform(path, directory):
    subprocess.run([SPLAT_TRANSFORM, "-q", "-w", path, directory / "peer.ply"], check=True)
    # splat-transform converts the axes of glTF only.
    axis_conversion = axes.compute_axis_conversion("-Y", "Y" if path.suffix == ".glb" else "-Y")
    return transform_gaussians(formats.read_splats(directory / "peer.ply"), axis_conversion)


@needs_samples
def test_samples_are_read_or_rejected_with_the_extension_name():
    for path in SAMPLE_PATHS:
        if path.name in UNSUPPORTED_SAMPLE_EXTENSIONS:
            with pytest.raises(
                SplatsmithError, match=f"{path.name}.*{UNSUPPORTED_SAMPLE_EXTENSIONS[path.name]}"
            ):
                formats.read_splats(path)
        else:
            assert len(formats.read_splats(path))


@needs_samples
@needs_splat_transform
def test_samples_agree_with_splat_transform(tmp_path):
    for path in SAMPLE_PATHS:
        # splat-transform cannot read a glTF with several primitives.
        if path.name not in UNSUPPORTED_SAMPLE_EXTENSIONS and path.parent.name != "bevy_khr":
            actual, expected = formats.read_splats(path), read_with_splat_transform(path, tmp_path)
            assert (len(actual), actual.antialiased) == (len(expected), expected.antialiased)
            assert_appearance_close(
                compute_appearance(actual[::7]), compute_appearance(expected[::7])
            )


@needs_splat_transform
@pytest.mark.parametrize(
    "name",
    ["a.ply", "a.compressed.ply", "a.sog", "a.spz", "4.spz", "a.glb", "a.splat", "lod-meta.json"],
)
def test_written_files_decode_identically_in_splat_transform(tmp_path, name):
    options = {"version": 4} if name == "4.spz" else {}
    formats.write_splats(tmp_path / name, create_random_gaussians(700), **options)
    actual, expected = (
        formats.read_splats(tmp_path / name),
        read_with_splat_transform(tmp_path / name, tmp_path),
    )
    assert_appearance_close(
        compute_appearance(reorder_to_match(expected, actual)), compute_appearance(actual)
    )
