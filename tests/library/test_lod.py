import json

import numpy as np
from synthetic_data import compute_psnr, create_orbit_cameras, create_random_gaussians

from splatsmith import formats, raster
from splatsmith.cli import main
from splatsmith.core.settings import Settings
from splatsmith.job_types.stream import compute_lod_counts
from splatsmith.pruning import distillation
from splatsmith.pruning.lod import LodBuilder
from splatsmith.raster.devices import select_device

SOURCE = create_random_gaussians(800, 1, antialiased=True)


def test_lod_counts_halve_to_400k_splats():
    assert compute_lod_counts(1000) == [1000, 500, 250, 125]
    assert 200_000 < compute_lod_counts(50_000_000)[-1] <= 400_000
    assert compute_lod_counts(3, 5) == [3, 1]


def test_lod_psnr_exceeds_subsampling(tmp_path, monkeypatch):
    monkeypatch.setenv("SPLATSMITH_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    formats.write_splats("in.ply", SOURCE)
    options = "--levels 3 --steps 150 --max-size 64 --device cpu"
    assert main(f"convert in.ply web/lod-meta.json {options}".split()) == 0
    metadata = json.loads((tmp_path / "web" / "lod-meta.json").read_text())
    assert (metadata["counts"], metadata["model"]) == ([800, 400, 200], "antialiased")
    camera = create_orbit_cameras(1, 64, 64)[0]
    full_image = raster.render_image(SOURCE, camera, "cpu")
    for level_index in (1, 2):
        level = formats.read_splats(tmp_path / "web" / metadata["filenames"][level_index])
        pruned, subsampled = (
            raster.render_image(splats, camera, "cpu")
            for splats in (level, SOURCE[:: 2**level_index])
        )
        assert compute_psnr(pruned, full_image) > compute_psnr(subsampled, full_image) + 3


def test_lod_builder_resumes_from_checkpoint_in_second_level():
    settings, device = Settings(steps=20, max_size=32, device="cpu"), select_device("cpu")
    views = distillation.create_teacher_views(SOURCE, device.model_class, "around", 200, settings)
    uninterrupted, restored = (
        LodBuilder(settings, views, SOURCE, [400, 200], device) for _ in range(2)
    )
    for _ in range(27):
        uninterrupted.run_step()
    assert len(uninterrupted.completed_levels) == 1
    restored.restore_state(uninterrupted.get_state())
    for builder in (uninterrupted, restored):
        while not builder.is_done:
            builder.run_step()
    for expected, actual in zip(
        uninterrupted.completed_levels, restored.completed_levels, strict=True
    ):
        np.testing.assert_allclose(expected.means, actual.means, atol=1e-4)
