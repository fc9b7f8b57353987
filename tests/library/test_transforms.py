from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from splat_assertions import assert_appearance_close, compute_appearance, create_skewed_transform
from synthetic_data import create_random_gaussians

from splatsmith.core import axes, rotations
from splatsmith.core.errors import SplatsmithError
from splatsmith.core.gaussians import Gaussians
from splatsmith.core.transforms import convert_to_local_space, transform_gaussians


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6), st.integers(0, 3), st.sampled_from([None, 2.5, -0.3]))
def test_baked_transform_preserves_appearance(seed, degree, uniform_scale):
    source, matrix = create_random_gaussians(40, degree, seed), create_skewed_transform(seed)
    if uniform_scale:
        matrix[:3, :3] = uniform_scale * rotations.convert_quats_to_matrices(
            source.quats[0].astype(float)
        )
    assert_appearance_close(
        compute_appearance(transform_gaussians(source, matrix)), compute_appearance(source, matrix)
    )


def test_transform_preserves_short_axes_of_anisotropic_splats():
    source = create_random_gaussians(200)
    source = replace(source, scales=source.scales * np.float32([1, 1e-3, 1e-5]))
    transformed = transform_gaussians(source, create_skewed_transform())
    round_tripped = transform_gaussians(transformed, np.linalg.inv(create_skewed_transform()))
    np.testing.assert_allclose(np.sort(round_tripped.scales), np.sort(source.scales), rtol=1e-3)


@pytest.mark.parametrize("scale", [(1, 0, 2), (0, 0, 1), (0, 0, 0)])
def test_singular_transform_yields_finite_values(scale):
    source, matrix = create_random_gaussians(20, 0), np.diag([*scale, 1.0])
    source.scales[0] = 0
    result = transform_gaussians(source, matrix)
    assert result.compute_finite_mask().all()
    np.testing.assert_allclose(
        compute_appearance(result)[1], compute_appearance(source, matrix)[1], atol=1e-7
    )


def test_convert_to_local_space_preserves_appearance():
    source, source_matrix, target_matrix = (
        create_random_gaussians(40),
        create_skewed_transform(1),
        create_skewed_transform(2),
    )
    assert_appearance_close(
        compute_appearance(
            convert_to_local_space(source, source_matrix, target_matrix), target_matrix
        ),
        compute_appearance(source, source_matrix),
    )


@pytest.mark.parametrize("up_axis", axes.UP_AXES)
def test_axis_conversion_rotates_up_axis_to_z(up_axis):
    direction = np.eye(3)["XYZ".index(up_axis[-1])] * (-1 if up_axis[0] == "-" else 1)
    rotation = axes.compute_axis_conversion(up_axis, axes.BLENDER_UP_AXIS)[:3, :3]
    assert (rotation @ direction).tolist() == [0, 0, 1]
    assert np.linalg.det(rotation) == pytest.approx(1)


def test_concatenate_pads_sh_and_rejects_mixed_antialiasing():
    low_degree, high_degree = create_random_gaussians(3, 1), create_random_gaussians(4, 3)
    joined = Gaussians.concatenate_sets([low_degree, high_degree])
    assert joined.sh_degree == 3
    assert_appearance_close(compute_appearance(joined[:3]), compute_appearance(low_degree))
    with pytest.raises(SplatsmithError, match="Antialiased"):
        Gaussians.concatenate_sets([low_degree, replace(high_degree, antialiased=True)])
