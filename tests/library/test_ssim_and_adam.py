"""The CPU backend's SSIM against scikit-image, and its Adam against torch.optim.Adam."""

import numpy as np
import pytest
import torch
from skimage.metrics import structural_similarity
from synthetic_data import create_orbit_cameras, create_random_gaussians

from splatsmith.core.cameras import View
from splatsmith.core.rotations import convert_quats_to_matrices
from splatsmith.raster import columns
from splatsmith.raster.cpu.model import CpuModel
from splatsmith.raster.model import StepParameters
from splatsmith.raster.torch_model import compute_mean_ssim

WINDOW_RADIUS = 5  # scikit-image's radius for sigma=1.5.
LEARNING_RATE = 0.01


def compute_skimage_ssim(x, y):
    """Return scikit-image's mean SSIM of two images (H, W, 3) with zero padding.

    scikit-image reflects the borders, then omits WINDOW_RADIUS pixels on each side from the mean.
    After padding by that radius, it averages the original pixels and reads no reflected value.
    """
    padding = [(WINDOW_RADIUS, WINDOW_RADIUS)] * 2 + [(0, 0)]
    return structural_similarity(
        np.pad(x.astype(float), padding),
        np.pad(y.astype(float), padding),
        data_range=1,
        channel_axis=2,
        gaussian_weights=True,
        sigma=1.5,
        use_sample_covariance=False,
    )


def create_noisy_view(model, camera, noise_sigma):
    """Return an opaque view of the model's rendering over black, plus Gaussian noise."""
    image = model.render_image(camera)
    image += np.random.default_rng(0).normal(0, noise_sigma, image.shape)
    image[..., 3] = 1
    return View("noisy", camera, (image.clip(0, 1) * 255).round().astype(np.uint8))


@pytest.mark.parametrize(("width", "height"), [(7, 5), (32, 32), (97, 70)])
@pytest.mark.parametrize("noise_sigma", [0.02, 0.3])
def test_ssim_matches_scikit_image(width, height, noise_sigma):
    model = CpuModel.create_from_gaussians(create_random_gaussians(60, size=0.2))
    camera = create_orbit_cameras(3, width, height, distance=1.5)[0]
    view = create_noisy_view(model, camera, noise_sigma)
    rendered, target = model.render_image(camera)[..., :3].clip(max=1), view.pixels[..., :3] / 255
    expected = compute_skimage_ssim(rendered, target)
    assert 0.01 < expected < 0.9999

    assert model.evaluate_view(view).ssim == pytest.approx(expected, abs=2e-5)
    tensors = [torch.tensor(image).double().permute(2, 0, 1) for image in (rendered, target)]
    assert compute_mean_ssim(*tensors).item() == pytest.approx(expected, abs=1e-10)


def compute_gradients(model, view):
    """Return the 13 gradients (N, 13) and the visibility (N,) of the splats, on a copy."""
    copy = CpuModel(model.count, model.degree, model.antialiased)
    copy.write_columns(0, model.read_columns(0, columns.PARAMETER_COUNT))
    copy.train_step(view, StepParameters(beta1=0.0))  # The first moment is then the gradient.
    gradients = copy.read_columns(columns.FIRST_MOMENT, columns.GRADIENT_COUNT)
    return gradients, copy.read_column(columns.VISIBLE_COUNT) > 0


def compute_local_deltas(before, after):
    """Return the update (N, 13) between two parameter tables, in the order of the gradients.

    The translation and the rotation vector are in each splat's local frame before the update.
    """
    before, after = before.astype(float), after.astype(float)
    axes, next_axes = (
        convert_quats_to_matrices(table[:, columns.QUAT : columns.LOG_SCALE])
        for table in (before, after)
    )
    difference = after - before
    translations = np.einsum("nij,ni->nj", axes, difference[:, columns.MEAN : columns.QUAT])
    # The rotation of the quaternion (1, θ/2) has θ = 2·vee(R − Rᵀ) / (1 + trace R).
    rotations = axes.mT @ next_axes
    angles = 2 * (rotations - rotations.mT)[:, [2, 0, 1], [1, 2, 0]]
    angles /= 1 + np.linalg.trace(rotations)[:, None]
    return np.hstack([translations, angles, difference[:, columns.LOG_SCALE : columns.SH + 3]])


@pytest.mark.parametrize("betas", [(0.7, 0.97), (0.9, 0.999)])
def test_adam_matches_torch_with_one_step_count_per_splat(betas):
    """Each splat is one torch parameter, whose gradient is None in the views that cull it."""
    splats = create_random_gaussians(40, degree=0, size=0.08)
    splats.sh[:] = splats.sh.clip(min=-1)  # Above the lower bound of the DC coefficients.
    model = CpuModel.create_from_gaussians(splats)
    views = [
        create_noisy_view(model, camera, 0.3) for camera in create_orbit_cameras(12, distance=0.9)
    ]
    step = StepParameters(
        mean_size_rate=LEARNING_RATE,
        mean_distance_rate=LEARNING_RATE,
        rotation_rate=LEARNING_RATE,
        scale_rate=LEARNING_RATE,
        opacity_rate=LEARNING_RATE,
        sh_dc_rate=LEARNING_RATE,
        beta1=betas[0],
        beta2=betas[1],
    )
    parameters = [torch.zeros(columns.GRADIENT_COUNT).double() for _ in range(len(splats))]
    optimizer = torch.optim.Adam(parameters, LEARNING_RATE, betas, eps=1e-15)

    for view in views:
        gradients, is_visible = compute_gradients(model, view)
        for index, parameter in enumerate(parameters):
            parameter.zero_()
            parameter.grad = torch.tensor(gradients[index]).double() if is_visible[index] else None
        optimizer.step()
        expected = torch.stack(parameters).numpy()
        current = model.get_gaussians()
        distances = np.linalg.norm(current.means - view.camera.center, axis=1, keepdims=True)
        expected[:, columns.GRAD_MEAN : columns.GRAD_ROTATION] *= current.scales + distances

        before = model.read_columns(0, columns.PARAMETER_COUNT)
        model.train_step(view, step)
        actual = compute_local_deltas(before, model.read_columns(0, columns.PARAMETER_COUNT))
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)

    step_counts = model.read_column(columns.VISIBLE_COUNT)
    assert step_counts.max() == len(views) and len(np.unique(step_counts)) > 2
