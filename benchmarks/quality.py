"""Held-out PSNR of the pruning methods, with the standard preset.

    python benchmarks/quality.py BENCHMARK CAPTURE [--max-size PIXELS] [--splats N]

ablation   each setting of the sparsifier, changed alone
baselines  GaussianSpa against one-shot pruning, and against densifying only to the final count
losses     --no-prune against a fifth and a tenth of its splats
dormancy   the time of the pruning stage, with and without dormant splats

Runs with the same densification stage start from one checkpoint. With --max-size, held-out photos
are downscaled too.
"""

import argparse
import sys
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from splatsmith import captures
from splatsmith.captures.view_loading import load_views
from splatsmith.core.settings import Settings
from splatsmith.training.evaluation import evaluate_gaussians
from splatsmith.training.trainer import Trainer

ABLATION_OVERRIDES = [
    {},
    {"score": "weight"},
    {"score": "gradient"},
    {"score": "opacity"},
    {"schedule": "cosine"},
    {"schedule": "constant"},
    {"penalty": 0.0},
    {"penalty": 0.1},
    {"regions": True},
    {"dormancy": False},
]


class QualityBenchmark:
    def __init__(self, capture_path, settings):
        self.capture, self.settings = captures.read_capture(capture_path), settings
        photos = self.capture.split_train_test(8)
        self.views, self.held_out_views = (load_views(part, settings.max_size) for part in photos)
        self.densified_state = None

    def create_trainer(self, **overrides):
        settings, capture = replace(self.settings, **overrides), self.capture
        return Trainer.create_from_points(settings, self.views, capture.points, capture.colors)

    def create_trainer_from_checkpoint(self, **overrides):
        if self.densified_state is None:
            trainer = self.create_trainer()
            while (
                trainer.get_status().step
                < trainer.schedule.densify_until * trainer.schedule.step_count
            ):
                trainer.run_step()
            self.densified_state = trainer.get_state()
        trainer = self.create_trainer(**overrides)
        trainer.restore_state(self.densified_state)
        return trainer

    def train_and_evaluate(self, name, trainer, **schedule_overrides):
        trainer.schedule = trainer.schedule.replace_fields(**schedule_overrides)
        start = time.process_time()
        while not trainer.is_done:
            trainer.run_step()
        cpu_seconds, result = time.process_time() - start, trainer.get_gaussians()
        psnr, ssim, *_ = evaluate_gaussians(result, self.held_out_views, "cpu")
        metrics = (
            f"{len(result):9,} splats {psnr:6.2f} dB  SSIM {ssim:.4f} {cpu_seconds:5.0f} core-s"
        )
        print(f"{self.capture.name:11}{name:26}{metrics}", flush=True)

    def benchmark_ablation(self):
        for overrides in ABLATION_OVERRIDES:
            name = " ".join(f"{key} {value}" for key, value in overrides.items()) or "defaults"
            self.train_and_evaluate(name, self.create_trainer_from_checkpoint(**overrides))

    def benchmark_baselines(self):
        schedule = self.create_trainer_from_checkpoint().schedule
        self.train_and_evaluate("GaussianSpa", self.create_trainer_from_checkpoint())
        for name, progress in (
            ("one early cut", schedule.prune_from),
            ("one late cut", schedule.prune_until),
        ):
            self.train_and_evaluate(
                name,
                self.create_trainer_from_checkpoint(),
                prune_from=progress,
                prune_until=progress,
            )
        self.train_and_evaluate(
            "capped from the start", self.create_trainer(splats=schedule.final_count, prune=False)
        )

    def benchmark_losses(self):
        max_count = self.create_trainer_from_checkpoint().schedule.max_count
        for name, divisor in (("not pruned", 1), ("a fifth", 5), ("a tenth", 10)):
            self.train_and_evaluate(
                name, self.create_trainer_from_checkpoint(), final_count=max_count // divisor
            )

    def benchmark_dormancy(self):
        """Interleave the two runs, so that variations in machine speed affect both equally."""
        trainers = [
            self.create_trainer_from_checkpoint(dormancy=is_enabled) for is_enabled in (True, False)
        ]
        cpu_seconds = [0.0, 0.0]
        while trainers[0].get_status().stage != "Fine-tuning":
            is_pruning = trainers[0].get_status().stage == "Pruning"
            for index, trainer in enumerate(trainers):
                start = time.process_time()
                for _ in range(10):
                    trainer.run_step()
                cpu_seconds[index] += is_pruning * (time.process_time() - start)
        print("Pruning: {:.1f} core-s with dormancy, {:.1f} without".format(*cpu_seconds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("benchmark", choices=("ablation", "baselines", "losses", "dormancy"))
    parser.add_argument("capture", type=Path)
    parser.add_argument("--max-size", type=int, default=Settings.max_size)
    parser.add_argument("--splats", type=int)
    arguments = parser.parse_args()
    settings = Settings(max_size=arguments.max_size, splats=arguments.splats, device="cpu")
    getattr(QualityBenchmark(arguments.capture, settings), f"benchmark_{arguments.benchmark}")()
