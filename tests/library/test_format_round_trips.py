import gzip
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from splat_assertions import (
    assert_appearance_close,
    compute_appearance,
    compute_max_errors,
    reorder_to_match,
)
from synthetic_data import compute_psnr, create_orbit_cameras, create_random_gaussians

from splatsmith import formats, raster
from splatsmith.core.errors import SplatsmithError
from splatsmith.formats import quantization, sog_encoding, spatial_sort, streamed_sog

# The maximum errors of mean, covariance (relative), opacity and colour.
TOLERANCES = {
    "a.ply": (0, 2e-6, 2e-7, 0),
    "a.glb": (0, 2e-6, 0, 0),
    "a.gltf": (0, 2e-6, 0, 0),
    "a.compressed.ply": (6e-4, 0.01, 0.002, 0.06),
    "a.spz": (2e-4, 0.08, 0.002, 0.25),
    "a.sog": (2e-5, 0.06, 0.002, 0.06),
    "lod-meta.json": (2e-5, 0.06, 0.002, 0.06),
    "a.splat": (0, 0.04, 0.002, 0.002),
}


@pytest.mark.parametrize("name", TOLERANCES)
@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 600), st.integers(0, 3), st.integers(0, 10**6), st.booleans())
def test_round_trip_preserves_splats_within_tolerance(
    tmp_path_factory, name, splat_count, sh_degree, seed, antialiased
):
    path = tmp_path_factory.mktemp("round_trip") / name
    source = create_random_gaussians(splat_count, sh_degree, seed, antialiased=antialiased)
    warnings = formats.write_splats(path, source)
    result = formats.read_splats(path)
    if name == "a.splat":
        assert len(warnings) == (sh_degree > 0) + antialiased
        source = replace(source.convert_to_sh_degree(0), antialiased=False)
    assert (len(result), result.sh_degree) == (splat_count, source.sh_degree)
    assert result.antialiased == source.antialiased
    assert_appearance_close(
        compute_appearance(reorder_to_match(result, source)),
        compute_appearance(source),
        TOLERANCES[name],
    )


@pytest.mark.parametrize("name", TOLERANCES)
def test_round_trip_render_psnr_exceeds_38_db(tmp_path, name):
    source = create_random_gaussians(9000, 3, size=0.05)
    formats.write_splats(tmp_path / name, source)
    result = formats.read_splats(tmp_path / name)
    for camera in create_orbit_cameras(2, 96, 96, 1.6):
        expected = raster.render_image(source.convert_to_sh_degree(result.sh_degree), camera, "cpu")
        assert (
            compute_psnr(raster.render_image(result, camera, "cpu")[..., :3], expected[..., :3])
            > 38
        )


@pytest.mark.parametrize("name", TOLERANCES)
def test_extreme_splats_are_written_as_finite_values(tmp_path, name):
    source = create_random_gaussians(8, 1)
    source.opacities[:2], source.scales[2], source.quats[3], source.sh[4] = (0, 1), 0, 0, 50
    source.means[5] = np.nan
    assert any("NaN" in warning for warning in formats.write_splats(tmp_path / name, source))
    contents = formats.load_contents(tmp_path / name)
    assert len(contents.merge_parts()) == 7
    assert not contents.notices


@pytest.mark.parametrize("sh_degree", [0, 2])
def test_spz_defaults_to_version_3_and_version_4_is_equivalent(tmp_path, sh_degree):
    source = create_random_gaussians(300, sh_degree)
    formats.write_splats(tmp_path / "3.spz", source)
    formats.write_splats(tmp_path / "4.spz", source, version=4)
    assert gzip.decompress((tmp_path / "3.spz").read_bytes())[:5] == b"NGSP\3"
    assert (tmp_path / "4.spz").read_bytes()[:5] == b"NGSP\4"
    assert_appearance_close(
        *(compute_appearance(formats.read_splats(tmp_path / name)) for name in ("3.spz", "4.spz")),
        0,
    )


@pytest.mark.parametrize("scene_scale", [0.05, 1, 20_000])
def test_spz_position_precision_adapts_to_scene_scale(tmp_path, scene_scale):
    source = create_random_gaussians(200, 0, size=0.002)
    source = replace(source, means=source.means * scene_scale, scales=source.scales * scene_scale)
    formats.write_splats(tmp_path / "a.spz", source)
    result = reorder_to_match(formats.read_splats(tmp_path / "a.spz"), source)
    assert (
        compute_max_errors(compute_appearance(result), compute_appearance(source))[0]
        < 1e-3 * scene_scale
    )


def test_spz_rejects_out_of_range_positions_and_scales(tmp_path):
    source = create_random_gaussians(20, 0, size=0.01)
    with pytest.raises(SplatsmithError, match="too far from its origin"):
        formats.write_splats(tmp_path / "a.spz", replace(source, means=source.means + 5e6))
    with pytest.raises(SplatsmithError, match="too small"):
        formats.write_splats(
            tmp_path / "a.spz",
            replace(source, means=source.means / 1e4, scales=source.scales / 1e4),
        )


@pytest.mark.parametrize(
    ("row_count", "factor", "expected_message"), [(1, 1e5, "too large"), (100, 1e-4, "too small")]
)
def test_spz_rejects_a_minority_of_visibly_clamped_splats(
    tmp_path, row_count, factor, expected_message
):
    source = create_random_gaussians(1000, 0, size=0.05)
    source.scales[:row_count] *= factor
    source.means[:row_count] *= min(factor, 1)
    with pytest.raises(SplatsmithError, match=expected_message):
        formats.write_splats(tmp_path / "a.spz", source)
    source.opacities[:row_count] = 0
    assert not formats.write_splats(tmp_path / "a.spz", source)


@pytest.mark.parametrize("antialiased", [False, True])
def test_spz_render_matches_with_subpixel_splats_below_the_minimum_scale(tmp_path, antialiased):
    source = create_random_gaussians(500, 0, size=0.02, antialiased=antialiased)
    means = np.rint(source.means / 50 * 4096) / 4096  # Exact in SPZ's fixed point.
    source = replace(source, means=means, scales=source.scales / 50)
    source.scales[100:] = np.maximum(source.scales[100:], 2e-4)
    source.scales[:100] = 1e-7
    (warning,) = formats.write_splats(tmp_path / "a.spz", source)
    assert "enlarges splats (100)" in warning
    result = formats.read_splats(tmp_path / "a.spz")
    # Render at the original size, so that the near plane does not cull the splats.
    (camera,) = create_orbit_cameras(1, 64, 64, 2)
    actual, expected = (
        raster.render_image(
            replace(splats, means=splats.means * 50, scales=splats.scales * 50), camera, "cpu"
        )
        for splats in (result, source)
    )
    assert compute_psnr(actual, expected) > 40
    assert np.count_nonzero(result.opacities == 0) == (100 if antialiased else 0)


def test_spz_clamps_the_thickness_of_flat_splats_without_a_warning(tmp_path):
    source = create_random_gaussians(100, 0)
    source.scales[:, 2] = 1e-9
    assert not formats.write_splats(tmp_path / "a.spz", source)


def test_unbundled_and_rezipped_sog_match_the_bundle(tmp_path):
    formats.write_splats(tmp_path / "a.sog", create_random_gaussians(100))
    shutil.unpack_archive(tmp_path / "a.sog", tmp_path / "loose", "zip")
    shutil.move(shutil.make_archive(tmp_path / "b", "zip", tmp_path, "loose"), tmp_path / "B.SOG")
    for name in ("loose", "loose/meta.json", "B.SOG"):
        actual, expected = (
            compute_appearance(formats.read_splats(tmp_path / entry)) for entry in (name, "a.sog")
        )
        assert_appearance_close(actual, expected, 0)


@pytest.mark.parametrize("name", ["a.sog", "lod-meta.json"])
@pytest.mark.parametrize(("sh_degree", "palette_size"), [(0, 65536), (2, 65536), (3, 512)])
def test_sog_reexport_is_lossless_in_any_row_order(
    tmp_path, monkeypatch, name, sh_degree, palette_size
):
    monkeypatch.setattr(sog_encoding, "MAX_PALETTE_SIZE", palette_size)
    source = create_random_gaussians(2000, sh_degree)
    source.scales[:5, 0], source.opacities[5] = 1e-20, 0
    formats.write_splats(tmp_path / name, source)
    actual = expected = formats.read_splats(tmp_path / name)
    for seed in range(3):
        formats.write_splats(tmp_path / name, actual[np.random.default_rng(seed).permutation(2000)])
        actual = reorder_to_match(formats.read_splats(tmp_path / name), expected)
        np.testing.assert_allclose(actual.means, expected.means, rtol=0, atol=2e-7)
        is_visible = expected.opacities > 0  # WebP discards the colour of a transparent texel.
        for attribute in ("quats", "scales", "opacities", "sh"):
            np.testing.assert_array_equal(
                getattr(actual, attribute)[is_visible], getattr(expected, attribute)[is_visible]
            )


def test_vector_quantization_finds_clusters_and_favors_high_weights():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(200, 9))[rng.integers(200, size=6000)]
    vectors = (vectors + rng.normal(size=vectors.shape) * 0.05).astype(np.float32)
    weights = np.where(np.arange(6000) < 300, 100, 1).astype(np.float32)
    entries, labels = quantization.quantize_vectors(vectors, weights, 1024)
    errors = np.linalg.norm(entries[labels] - vectors, axis=1)
    assert len(entries) <= 1024
    assert errors.mean() < 0.16
    assert errors[:300].mean() < errors[300:].mean() / 2


def test_hilbert_order_visits_adjacent_cells():
    cells = np.indices((16, 16, 16)).reshape(3, -1).T.astype(np.float32)
    order = spatial_sort.compute_hilbert_order(np.vstack([cells + 0.5, [[0, 0, 0], [16, 16, 16]]]))
    assert abs(np.diff(cells[order[order < len(cells)]], axis=0)).sum(axis=1).max() == 1


def test_streamed_sog_leaf_bounds_contain_their_splats_at_every_lod(tmp_path, monkeypatch):
    monkeypatch.setattr(streamed_sog, "_MAX_SPLATS_PER_LEAF", 300)
    monkeypatch.setattr(streamed_sog, "MAX_SPLATS_PER_STREAMED_FILE", 700)
    source, path = create_random_gaussians(2000, 1, size=0.01), tmp_path / "web" / "lod-meta.json"
    formats.write_splats(path, source)
    (path.parent / "index.html").touch()
    assert not formats.write_splats(path, source, coarser_levels=[source[::2], source[::500]])
    assert len(list(path.parent.iterdir())) == 3  # Only the old chunk directory was deleted.
    index = json.loads(path.read_text())
    chunks = [formats.read_splats(path.parent / name) for name in index["filenames"]]
    counts = [0, 0, 0]
    for leaf in streamed_sog._iter_leaves(index["tree"]):
        for level, lod_range in leaf["lods"].items():
            means = chunks[lod_range["file"]].means[lod_range["offset"] :][: lod_range["count"]]
            assert ((means > leaf["bound"]["min"]) & (means < leaf["bound"]["max"])).all()
            counts[int(level)] += len(means)
    assert counts == index["counts"] == [2000, 1000, 4]
    assert sum(map(len, chunks)) == index["count"]
    assert len(formats.read_splats(path.parent)) == 2000
    sizes = [file.stat().st_size for file in path.parent.rglob("*") if file.is_file()]
    assert formats.measure_file_size(path) == sum(sizes)


@pytest.mark.parametrize("name", [name for name in TOLERANCES if name.startswith("a.")])
def test_estimated_file_size_matches_actual_size(tmp_path, name):
    formats.write_splats(tmp_path / name, create_random_gaussians(5000, 2))
    expected = formats.detect_format(name).estimate_file_size(5000, 2)
    tolerance = 0.35 if name in ("a.sog", "a.spz") else 0.02
    assert expected == pytest.approx((tmp_path / name).stat().st_size, rel=tolerance)
