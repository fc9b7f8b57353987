from dataclasses import replace

import numpy as np
import pytest
from splat_assertions import create_ground_scene, create_planar_patch
from synthetic_data import create_random_gaussians

from splatsmith import raster
from splatsmith.core import rotations
from splatsmith.core.cameras import Camera
from splatsmith.core.errors import SplatsmithError
from splatsmith.core.gaussians import Gaussians
from splatsmith.core.transforms import transform_gaussians
from splatsmith.editing import ground_plane
from splatsmith.editing.floaters import find_floaters
from splatsmith.editing.visibility_culling import compute_visibility_mask


@pytest.mark.parametrize("seed", range(4))
def test_ground_plane_is_leveled_at_any_rotation_and_scale(seed):
    matrix, unit = np.eye(4), 100.0 ** (seed - 1)
    matrix[:3, :3] = unit * rotations.convert_quats_to_matrices(
        np.random.default_rng(seed).normal(size=4)
    )
    matrix[:3, 3] = 3 * unit
    tilted = transform_gaussians(create_ground_scene(), matrix)
    levelled = transform_gaussians(
        tilted, ground_plane.compute_leveling_matrix(*ground_plane.find_ground_plane(tilted))
    )
    np.testing.assert_allclose(
        levelled.means[:, 2] / unit, create_ground_scene().means[:, 2], atol=0.01
    )


def test_uniform_cloud_has_no_ground_plane():
    with pytest.raises(SplatsmithError, match="No ground"):
        ground_plane.find_ground_plane(create_random_gaussians(5000, 0))


def test_find_floaters_excludes_sparse_background():
    scene, floaters, sky = (
        create_ground_scene(),
        create_random_gaussians(6, 0, size=0.02),
        create_planar_patch(12, 200),
    )
    floaters = replace(
        floaters, means=floaters.means * np.float32([4, 4, 1]) + np.float32([0, 0, 4])
    )
    sky.means[:, 2] = 100
    is_floater = find_floaters(Gaussians.concatenate_sets([scene, floaters, sky]), 5, 8)
    assert np.flatnonzero(is_floater).tolist() == list(range(len(scene), len(scene) + 6))


def test_frustum_and_occlusion_culling_preserve_image():
    layers = [create_planar_patch(30, 1) for _ in range(2)]
    layers[1].means[:, 2] = -0.01
    background = create_random_gaussians(3000, 0, size=0.01)
    background = replace(
        background, means=background.means * np.float32([8, 2, 0.1]) - np.float32([0, 0, 1])
    )
    scene = Gaussians.concatenate_sets([background, *layers])
    camera = Camera.create_look_at((0, 0, 2), (0, 0, 0), (0, 1, 0), 150, 160, 120)
    is_in_frustum, is_visible = (
        compute_visibility_mask(scene, [camera], occlusion) for occlusion in (False, True)
    )
    x, y, _ = abs(background.means.T)
    assert not is_in_frustum[:3000][x > 2].any()
    assert is_in_frustum[:3000][x < 1.5].all()
    assert not is_visible[:3000][(x < 0.5) & (y < 0.5)].any()
    assert is_visible[:3000][(x > 0.8) & (x < 1.5)].all()
    before, after = (
        raster.render_image(splats, camera, "cpu") for splats in (scene, scene[is_visible])
    )
    assert abs(before - after).max() < 0.004
