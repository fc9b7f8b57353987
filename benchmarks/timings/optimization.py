"""The time per step in each stage of training and pruning."""

from pathlib import Path

from splatsmith import captures, formats
from splatsmith.captures.view_loading import load_views
from splatsmith.core.goal import PruningGoal
from splatsmith.core.settings import Settings
from splatsmith.jobs import arrays
from splatsmith.pruning import distillation
from splatsmith.pruning.pruner import create_pruner
from splatsmith.raster.devices import select_device
from splatsmith.training.evaluation import evaluate_gaussians
from splatsmith.training.trainer import SplatOptimizer, Trainer

from .inputs import write_rendered_capture
from .measurement import INPUT_SCALE, TimingTable


def compile_kernels() -> None:
    write_rendered_capture(Path("warm_up"), 4, 64, 48, 500)
    capture = captures.read_capture(Path("warm_up"))
    views = load_views(capture.photos, None)
    trainer = Trainer.create_from_points(Settings(steps=20), views, capture.points, capture.colors)
    while not trainer.is_done:
        trainer.run_step()


def _time_stages(table: TimingTable, optimizer: SplatOptimizer) -> None:
    with table.measure_row("First step, which loads the kernels"):
        optimizer.run_step()
    while not optimizer.is_done:
        stage = optimizer.get_status().stage
        with table.measure_row(f'A step of "{stage}"', repeat_count=0) as row:
            while not optimizer.is_done and optimizer.get_status().stage == stage:
                optimizer.run_step()
                row["repeats"] += 1


def benchmark_training() -> None:
    table = TimingTable(
        "16 photos of 400×266 (tenfold in pixels); 10,000 seeds, 20,000 splats, 5,000 kept"
    )
    settings = Settings(steps=100, splats=5000 * INPUT_SCALE)
    with table.measure_row("Read the capture and its photos"):
        capture = captures.read_capture(Path("large_photos"))
        views = load_views(capture.photos, None)
    schedule_overrides = {
        "max_count": 20_000 * INPUT_SCALE,
        "downscale_factor": 1,
        "densify_interval": 15,
        "prune_interval": 10,
    }
    with table.measure_row("Make the first splats"):
        trainer = Trainer.create_from_points(
            settings, views, capture.points, capture.colors, **schedule_overrides
        )
    with table.measure_row("Write a checkpoint of them"):
        arrays.save_arrays(Path("checkpoint.npz"), trainer.get_state(), durable=True)
    _time_stages(table, trainer)
    with table.measure_row("Score a photo", len(views)):
        evaluate_gaussians(trainer.get_gaussians(), views, settings.device)


def benchmark_pruning() -> None:
    table, settings = TimingTable("20,000 splats to a fifth, without photos"), Settings(steps=40)
    splats, device = formats.read_splats(Path("few_splats.ply")), select_device(settings.device)
    final_count = len(splats) // 5
    with table.measure_row("Place the views"):
        views = distillation.create_teacher_views(
            splats, device.model_class, "auto", final_count, settings
        )
    with table.measure_row("Set up the pruner"):
        pruner = create_pruner(settings, views, splats, PruningGoal("count", final_count), device)
    _time_stages(table, pruner)
