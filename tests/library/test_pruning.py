import json
from dataclasses import replace

import numpy as np
import pytest
from job_support import write_sphere_capture
from PIL import Image
from synthetic_data import compute_psnr, create_orbit_cameras, create_random_gaussians
from training_fixtures import create_settings, run_to_completion

from splatsmith import formats, raster
from splatsmith.cli import main
from splatsmith.core.cameras import Camera
from splatsmith.core.errors import SplatsmithError
from splatsmith.core.gaussians import Gaussians
from splatsmith.core.goal import PruningGoal
from splatsmith.pruning import distillation
from splatsmith.pruning.pruner import create_pruner
from splatsmith.raster.devices import select_device

CPU = select_device("cpu")
FAST_SETTINGS = create_settings(steps=200, max_size=64)


@pytest.fixture(autouse=True)
def set_data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SPLATSMITH_DATA", str(tmp_path / "data"))


def create_sphere_splats(count, radius, size, seed=0):
    """Return splats on a sphere, with smoothly varying colours."""
    splats = create_random_gaussians(count, 1, seed)
    directions = np.random.default_rng(seed).normal(size=(count, 3)).astype(np.float32)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    splats.sh[:, 0], splats.sh[:, 1:] = 1.4 * np.sin(5 * directions), 0
    return replace(splats, means=radius * directions, scales=np.full_like(directions, size))


SPHERE_SPLATS = create_sphere_splats(3000, 0.6, 0.035)


def prune_by_distillation(splats, goal, view_source="auto", protected_mask=None):
    views = distillation.create_teacher_views(
        splats, CPU.model_class, view_source, 300, FAST_SETTINGS
    )
    return run_to_completion(
        create_pruner(
            FAST_SETTINGS, views, splats, PruningGoal.parse_text(goal), CPU, protected_mask
        )
    ), views


def compute_render_psnr(a, b, camera):
    return compute_psnr(
        raster.render_image(a, camera, "cpu"), raster.render_image(b, camera, "cpu")
    )


def run_prune_command(capsys, *arguments):
    status = main(["prune", *map(str, arguments), "--steps", "150", "--max-size", "64"])
    return status, *capsys.readouterr()


@pytest.mark.parametrize(
    ("text", "count"),
    [("300", 300), ("1,000", 1000), (" 10 % ", 300), ("2,5%", 75), ("35dB", None)],
)
def test_goal_parses_counts_percentages_and_psnr(text, count):
    assert PruningGoal.parse_text(text).compute_target_count(3000) == count


def test_distillation_psnr_exceeds_truncation():
    result, views = prune_by_distillation(SPHERE_SPLATS, "10%")
    assert (len(result), result.sh_degree, views.source) == (300, 1, "around")
    camera = create_orbit_cameras(5)[2]
    assert (
        compute_render_psnr(result, SPHERE_SPLATS, camera)
        > compute_render_psnr(SPHERE_SPLATS[:300], SPHERE_SPLATS, camera) + 12
    )


def test_pruning_is_invariant_to_units():
    tiny = replace(
        SPHERE_SPLATS, means=SPHERE_SPLATS.means * 1e-4, scales=SPHERE_SPLATS.scales * 1e-4
    )
    scores = [
        views.evaluate_held_out(result, CPU)[..., 0].mean()
        for result, views in (
            prune_by_distillation(splats, "10%") for splats in (SPHERE_SPLATS, tiny)
        )
    ]
    assert scores[1] == pytest.approx(scores[0], abs=1)


def test_interior_scene_gets_interior_views():
    interior_splats = Gaussians.concatenate_sets(
        [
            create_sphere_splats(6000, 3, 0.08),
            create_sphere_splats(400, 3.6, 0.6, 1),
            create_sphere_splats(1500, 0.5, 0.03, 2),
        ]
    )
    views = distillation.create_teacher_views(
        interior_splats, CPU.model_class, "auto", 300, FAST_SETTINGS
    )
    assert views.source == "inside"
    assert (
        np.mean([np.linalg.norm(camera.center) < 3 for camera in views.training_views.cameras])
        > 0.95
    )


def test_shot_pruning_removes_invisible_splats():
    out_of_frustum = replace(SPHERE_SPLATS, means=SPHERE_SPLATS.means + np.float32([30, 0, 0]))
    shot = [Camera.create_look_at((x, -3, 0), (0, 0, 0), (0, 0, 1), 70, 64, 48) for x in (-1, 0, 1)]
    result, _ = prune_by_distillation(
        Gaussians.concatenate_sets([SPHERE_SPLATS, out_of_frustum]), "5000", shot
    )
    assert len(result) <= 3000
    assert result.means[:, 0].max() < 2
    assert compute_render_psnr(result, SPHERE_SPLATS, shot[1]) > 35


def test_protected_splats_keep_more_detail():
    def count_top_splats(splats):
        return (splats.means[:, 2] > 0.3).sum()

    unprotected, protected = (
        prune_by_distillation(SPHERE_SPLATS, "10%", protected_mask=mask)[0]
        for mask in (None, SPHERE_SPLATS.means[:, 2] > 0.3)
    )
    assert count_top_splats(protected) > 1.5 * count_top_splats(unprotected)


def test_restored_count_search_reaches_target_psnr():
    views = distillation.create_teacher_views(
        SPHERE_SPLATS, CPU.model_class, "around", 300, FAST_SETTINGS
    )
    interrupted, restored = (
        create_pruner(FAST_SETTINGS, views, SPHERE_SPLATS, PruningGoal("quality", 32), CPU)
        for _ in range(2)
    )
    for _ in range(270):
        interrupted.run_step()
    restored.restore_state(interrupted.get_state())
    result = run_to_completion(restored)
    assert len(result) < 1000
    assert 32 <= views.evaluate_held_out(result, CPU)[..., 0].mean(axis=0).min() < 35


def test_empty_views_are_rejected():
    averted_cameras = [Camera.create_look_at((0, -3, 0), (0, -9, 0), (0, 0, 1), 70, 64, 48)]
    with pytest.raises(SplatsmithError, match="sees none"):
        prune_by_distillation(SPHERE_SPLATS, "10%", averted_cameras)
    with pytest.raises(SplatsmithError, match="see nothing"):
        prune_by_distillation(replace(SPHERE_SPLATS, opacities=SPHERE_SPLATS.opacities * 0), "10%")


def test_prune_command_converts_format_and_writes_report_and_events(tmp_path, capsys):
    source, output, job = tmp_path / "ball.ply", tmp_path / "small.glb", tmp_path / "job"
    formats.write_splats(
        source, replace(SPHERE_SPLATS, means=SPHERE_SPLATS.means + np.float32([0, -2, 0]))
    )
    options = ("--keep", "10%", "--degree", "0", "--report", tmp_path / "r.png", "--job", job)
    status, stdout, _ = run_prune_command(capsys, source, "-o", output, *options)
    result = formats.read_splats(output)
    assert (status, len(result), result.sh_degree) == (0, 300, 0)
    assert result.means[:, 1].mean() == pytest.approx(2, abs=0.2)  # Still above the origin.
    assert stdout.splitlines()[1].split() == ["Splats", "3,000", "300"]
    assert float(stdout.splitlines()[3].split()[2]) > 25  # Over white; over black it is above 26.
    assert np.asarray(Image.open(tmp_path / "r.png")).std() > 20
    events = [json.loads(line) for line in (job / "events.jsonl").read_text().splitlines() if line]
    assert any(
        event.get("loss") and event.get("gradient_norm") and event.get("count") for event in events
    )


def test_prune_command_evaluates_input_and_output_on_held_out_photos(tmp_path, capsys):
    capture, dense = write_sphere_capture(tmp_path / "ball"), tmp_path / "dense.ply"
    options = ("--steps", "200", "--splats", "1000", "--no-prune")
    main(["train", str(capture), "-o", str(dense), *options])
    capsys.readouterr()
    status, stdout, _ = run_prune_command(
        capsys, dense, "-o", tmp_path / "o.ply", "--keep", "400", "--capture", capture
    )
    _, before, _, after, _ = stdout.splitlines()[3].split()
    assert status == 0
    assert float(after) > float(before) - 2
    assert "2 held-out photos" in stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--keep", "3001"], "more than the 3,000"),
        (["--keep", "0"], "zero"),
        (["--keep", "0.001%"], "zero"),
        (["--keep", "0.5"], "Give a count"),
        (["--protect", "9", "9", "9", "1"], "No splat lies within"),
    ],
)
def test_invalid_options_print_one_line_and_write_no_output(tmp_path, capsys, options, message):
    formats.write_splats(tmp_path / "ball.ply", SPHERE_SPLATS)
    status, _, error = run_prune_command(
        capsys, tmp_path / "ball.ply", "-o", tmp_path / "o.ply", *options
    )
    assert (status, error.count("\n")) == (1, 1)
    assert message in error
    assert not (tmp_path / "o.ply").exists()
