"""Torch replacements for gsplat's CUDA kernels, so that its Python layer runs on the CPU."""

from gsplat.cuda import _torch_impl, _wrapper


def _project_gaussians(
    means,
    covars,
    quats,
    scales,
    view_matrices,
    intrinsics,
    width,
    height,
    eps2d,
    near,
    far,
    *other_arguments,
):
    _, antialiased, camera_model, _ = other_arguments
    covars, _ = _torch_impl._quat_scale_to_covar_preci(quats, scales, compute_preci=False)
    return _torch_impl._fully_fused_projection(
        means,
        covars,
        view_matrices,
        intrinsics,
        width,
        height,
        eps2d,
        near,
        far,
        antialiased,
        camera_model,
    )


def _compute_tile_intersections(centers, radii, depths, *_):
    """Return one depth order for all tiles, with the attribute `is_visible` for unculled splats."""
    order = depths[0].argsort(stable=True)
    order.is_visible = (radii[0, order] > 0).all(dim=1)
    return None, order, order


def _rasterize_to_pixels(
    centers, conics, colors, opacities, background, masks, width, height, *other_arguments
):
    """Evaluate gsplat's RasterizeToPixels3DGSFwd.cu for all splats and pixels at once."""
    _, _, order, absgrad = other_arguments
    assert background is None and masks is None
    x, y = (centers.new_ones(size).cumsum(0) - 0.5 for size in (width, height))
    per_pixel_centers = centers[0, :, :, None, None].expand(-1, -1, height, width)
    if absgrad:
        per_pixel_centers.register_hook(
            lambda grad: setattr(centers, "absgrad", grad.abs().sum((2, 3))[None])
        )
    dx, dy = per_pixel_centers[order, 0] - x, per_pixel_centers[order, 1] - y[:, None]
    a, b, c = conics[0, order].T[..., None, None]
    sigma = (a * dx * dx + c * dy * dy) / 2 + b * dx * dy
    alpha = (opacities[0, order, None, None] * (-sigma.clamp(min=0)).exp()).clamp(max=0.999)
    alpha = alpha * ((sigma >= 0) & (alpha >= 1 / 255) & order.is_visible[:, None, None])
    transmittance = (1 - alpha).log().cumsum(dim=0).exp()
    weights = (alpha * transmittance / (1 - alpha) * (transmittance > 1e-4)).permute(1, 2, 0)
    return (weights @ colors[0, order])[None], weights.sum(dim=2, keepdim=True)[None]


def install_cpu_kernels(monkeypatch):
    kernels = {
        "intersect_tile": _compute_tile_intersections,
        "intersect_offset": lambda keys, image_count, tile_count_x, tile_count_y: keys.new_zeros(
            image_count, tile_count_y, tile_count_x
        ),
    }
    monkeypatch.setattr(_wrapper, "_make_lazy_cuda_func", kernels.__getitem__)
    monkeypatch.setattr(_wrapper._FullyFusedProjection, "apply", _project_gaussians)
    monkeypatch.setattr(_wrapper._RasterizeToPixels, "apply", _rasterize_to_pixels)
    monkeypatch.setattr(
        _wrapper._SphericalHarmonics,
        "apply",
        lambda degree, rays, sh, masks: _torch_impl._spherical_harmonics(degree, rays, sh),
    )
