"""Synthetic splats and cameras, for the library tests and the add-on tests."""

import numpy as np

from splatsmith.core.cameras import Camera
from splatsmith.core.gaussians import Gaussians


def create_random_gaussians(count, degree=3, seed=0, size=0.1, antialiased=False):
    """Return randomly rotated, anisotropic splats in the unit cube around the origin."""
    rng = np.random.default_rng(seed)
    quats = rng.normal(size=(count, 4))
    sh = rng.normal(size=(count, (degree + 1) ** 2, 3)) * 0.15
    sh[:, 0] = rng.uniform(-1.5, 1.5, (count, 3))
    parts = (
        rng.uniform(-0.5, 0.5, (count, 3)),
        quats / np.linalg.norm(quats, axis=1, keepdims=True),
        size * np.exp(rng.uniform(-1.5, 0, (count, 3))),
        rng.uniform(0.1, 0.95, count),
        sh,
    )
    return Gaussians(*(part.astype(np.float32) for part in parts), antialiased)


def create_orbit_cameras(count, width=64, height=48, distance=2.5):
    """Return cameras on a Fibonacci spiral around the origin, looking at it with z up."""
    azimuths = np.arange(count) * 2.39996
    heights = np.linspace(-0.7, 0.7, count + 2)[1:-1]
    radii = np.sqrt(1 - heights**2)
    eyes = distance * np.column_stack([radii * np.cos(azimuths), radii * np.sin(azimuths), heights])
    return [
        Camera.create_look_at(eye, (0, 0, 0), (0, 0, 1), 1.2 * width, width, height) for eye in eyes
    ]


def compute_psnr(a, b):
    return -10 * np.log10(np.mean((np.asarray(a, float) - b) ** 2) + 1e-20)
